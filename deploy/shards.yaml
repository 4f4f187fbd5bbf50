# Four shards, twice over. Each StatefulSet is one copy of the index, and its pod N serves shard N.
# Update one StatefulSet at a time, so that every shard keeps a server.
#
# Gives each pod a name of its own, such as tonari-a-0.tonari-shard.
apiVersion: v1
kind: Service
metadata:
  name: tonari-shard
spec:
  clusterIP: None
  # DNS caches may remember that a name was unknown for a while after its pod is ready.
  publishNotReadyAddresses: true
  selector: {app: tonari-shard}
  ports:
    - {name: grpc, port: 50051}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tonari-a
spec:
  serviceName: tonari-shard
  # The number of shards.
  replicas: 4
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: tonari-shard, copy: a}
  template:
    metadata:
      labels: {app: tonari-shard, copy: a}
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
            - --shards=4
            - --listen=0.0.0.0:50051
            # Routers find this port by themselves, and call it for far less.
            - --http=0.0.0.0:8080
            - --workers=2
          env:
            - name: TONARI_SHARD
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
            - name: TONARI_WRITE_TOKEN
              valueFrom:
                secretKeyRef: {name: tonari, key: shard-token}
            - name: TONARI_SETS
              valueFrom:
                secretKeyRef: {name: tonari, key: redis-url}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: http, containerPort: 8080}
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
            requests: {cpu: "2", memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: indexes, mountPath: /indexes, readOnly: true}
      volumes:
        - name: indexes
          persistentVolumeClaim: {claimName: tonari-indexes, readOnly: true}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tonari-b
spec:
  serviceName: tonari-shard
  # The number of shards.
  replicas: 4
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: tonari-shard, copy: b}
  template:
    metadata:
      labels: {app: tonari-shard, copy: b}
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
            - --shards=4
            - --listen=0.0.0.0:50051
            # Routers find this port by themselves, and call it for far less.
            - --http=0.0.0.0:8080
            - --workers=2
          env:
            - name: TONARI_SHARD
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
            - name: TONARI_WRITE_TOKEN
              valueFrom:
                secretKeyRef: {name: tonari, key: shard-token}
            - name: TONARI_SETS
              valueFrom:
                secretKeyRef: {name: tonari, key: redis-url}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: http, containerPort: 8080}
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
            requests: {cpu: "2", memory: 8Gi}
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
  name: tonari-shard
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: tonari-shard}
