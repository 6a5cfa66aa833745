# The ledger that every pod shares, so that a cap is not multiplied by the number of pods.
apiVersion: v1
kind: Service
metadata:
  name: spanbrake-valkey
spec:
  selector: {app.kubernetes.io/name: spanbrake-valkey}
  ports: [{name: valkey, port: 6379}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: spanbrake-valkey
spec:
  serviceName: spanbrake-valkey
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: spanbrake-valkey}
  template:
    metadata:
      labels: {app.kubernetes.io/name: spanbrake-valkey}
    spec:
      automountServiceAccountToken: false
      securityContext: {fsGroup: 1000}
      containers:
        - name: valkey
          image: valkey/valkey:8.1-alpine
          # An evicted key would be a forgiven budget, so a full Valkey refuses writes instead.
          args: [valkey-server, --requirepass, $(VALKEY_PASSWORD), --appendonly, "yes", --appendfsync, always,
                 --maxmemory, 1gb, --maxmemory-policy, noeviction]
          env:
            - name: VALKEY_PASSWORD
              valueFrom: {secretKeyRef: {name: spanbrake, key: valkey-password}}
          ports: [{name: valkey, containerPort: 6379}]
          readinessProbe: {tcpSocket: {port: valkey}}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 999
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 5Gi}}
