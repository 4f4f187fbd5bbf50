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
            - --memory=6GB
            - --shards=4
            - --listen=0.0.0.0:50051
            # Routers find this port by themselves, and call it for far less.
            - --http=0.0.0.0:8080
            - --workers=2
          # The cloud's usual variables, such as AWS_ACCESS_KEY_ID.
          envFrom:
            - secretRef: {name: tonari-bucket}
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
            requests: {cpu: "2", memory: 8Gi}
            # --memory, and room for the workers themselves.
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: cache, mountPath: /cache}
  volumeClaimTemplates:
    # Room for two versions of a shard. Queries read it, so choose a storage class of SSDs.
    - metadata: {name: cache}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 160Gi}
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
            - --memory=6GB
            - --shards=4
            - --listen=0.0.0.0:50051
            # Routers find this port by themselves, and call it for far less.
            - --http=0.0.0.0:8080
            - --workers=2
          # The cloud's usual variables, such as AWS_ACCESS_KEY_ID.
          envFrom:
            - secretRef: {name: tonari-bucket}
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
            requests: {cpu: "2", memory: 8Gi}
            # --memory, and room for the workers themselves.
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: cache, mountPath: /cache}
  volumeClaimTemplates:
    # Room for two versions of a shard. Queries read it, so choose a storage class of SSDs.
    - metadata: {name: cache}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 160Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tonari-shard
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: tonari-shard}
