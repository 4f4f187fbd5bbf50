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
      # The image's group, so that it may write to the cache.
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      containers:
        - name: tonari
          image: localhost/tonari:0.1.0
          args:
            - serve
            - s3://my-bucket/indexes/shop
            - --cache=/cache
            # The workers share this much of the index, and read the rest from the cache.
            - --memory=1GB
            - --listen=0.0.0.0:50051
            - --workers=2
          # The cloud's usual variables, such as AWS_ACCESS_KEY_ID.
          envFrom:
            - secretRef: {name: tonari-bucket}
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
          # A server listens only once it has fetched and opened the index: here within an hour.
          startupProbe:
            grpc: {port: 50051}
            periodSeconds: 2
            failureThreshold: 1800
          readinessProbe:
            grpc: {port: 50051}
            periodSeconds: 2
          # A worker that has lost its place is unready, and may hold what its store has lost.
          livenessProbe:
            grpc: {port: 50051, service: liveness}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "2", memory: 2Gi, ephemeral-storage: 40Gi}
            # --memory, and room for the workers themselves.
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: cache, mountPath: /cache}
      volumes:
        # Room for two versions. It outlasts a restart of the container, but not the pod.
        - name: cache
          emptyDir: {sizeLimit: 40Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tonari
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: tonari}
