# Replicas of a whole index. docs/guides/scaling.md says what they need.
#
# Headless, so that a client sees every pod and balances its calls among them.
apiVersion: v1
kind: Service
metadata:
  name: tonari
spec:
  clusterIP: None
  selector: {app: tonari}
  ports:
    - {name: grpc, port: 50051}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tonari
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  # Time for clients to find a new pod before the next old one stops.
  minReadySeconds: 10
  selector:
    matchLabels: {app: tonari}
  template:
    metadata:
      labels: {app: tonari}
    spec:
      # Kubernetes would add variables that start with TONARI_, as Tonari's own options do.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # Longer than --grace.
      terminationGracePeriodSeconds: 40
      securityContext: {runAsNonRoot: true}
      containers:
        - name: tonari
          image: localhost/tonari:0.1.0
          args:
            - serve
            - /indexes/shop
            - --listen=0.0.0.0:50051
            - --workers=2
          env:
            - name: TONARI_READ_TOKEN
              valueFrom:
                secretKeyRef: {name: tonari, key: read-token}
            - name: TONARI_WRITE_TOKEN
              valueFrom:
                secretKeyRef: {name: tonari, key: write-token}
            - name: TONARI_SETS
              valueFrom:
                secretKeyRef: {name: tonari, key: redis-url}
          ports:
            - {name: grpc, containerPort: 50051}
          # A server listens only once it has checked every file.
          startupProbe:
            grpc: {port: 50051}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            grpc: {port: 50051}
            periodSeconds: 2
          # A worker that has lost its place is unready, and may hold what its store has lost.
          livenessProbe:
            grpc: {port: 50051, service: liveness}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: indexes, mountPath: /indexes, readOnly: true}
      volumes:
        - name: indexes
          persistentVolumeClaim: {claimName: tonari-indexes, readOnly: true}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tonari
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: tonari}
