# Routers in front of shards.yaml.
#
# Headless, so that a client sees every pod and balances its calls among them.
apiVersion: v1
kind: Service
metadata:
  name: tonari-router
spec:
  clusterIP: None
  selector: {app: tonari-router}
  ports:
    - {name: grpc, port: 50051}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tonari-router
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  # Time for clients to find a new pod before the next old one stops.
  minReadySeconds: 10
  selector:
    matchLabels: {app: tonari-router}
  template:
    metadata:
      labels: {app: tonari-router}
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
            - route
            - tonari-a-0.tonari-shard:50051,tonari-b-0.tonari-shard:50051
            - tonari-a-1.tonari-shard:50051,tonari-b-1.tonari-shard:50051
            - tonari-a-2.tonari-shard:50051,tonari-b-2.tonari-shard:50051
            - tonari-a-3.tonari-shard:50051,tonari-b-3.tonari-shard:50051
            - --listen=0.0.0.0:50051
            - --workers=2
          env:
            - name: TONARI_READ_TOKEN
              valueFrom:
                secretKeyRef: {name: tonari, key: read-token}
            - name: TONARI_WRITE_TOKEN
              valueFrom:
                secretKeyRef: {name: tonari, key: write-token}
            - name: TONARI_TOKEN
              valueFrom:
                secretKeyRef: {name: tonari, key: shard-token}
          ports:
            - {name: grpc, containerPort: 50051}
          # A router is not ready while every shard is down, but a restart would not help it.
          readinessProbe:
            grpc: {port: 50051}
            periodSeconds: 2
          livenessProbe:
            grpc: {port: 50051, service: liveness}
            initialDelaySeconds: 10
            timeoutSeconds: 5
          resources:
            requests: {cpu: "2", memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tonari-router
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: tonari-router}
