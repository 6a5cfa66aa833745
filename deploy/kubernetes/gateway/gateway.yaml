apiVersion: v1
kind: Service
metadata:
  name: spanbrake
spec:
  selector: {app.kubernetes.io/name: spanbrake}
  ports:
    - {name: grpc, port: 4317, appProtocol: grpc}
    - {name: http, port: 4318}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: spanbrake
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: spanbrake}
---
# A StatefulSet, so that a replica finds its forwarding queue and its journal again wherever it is rescheduled.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: spanbrake
spec:
  serviceName: spanbrake
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: spanbrake}
  template:
    metadata:
      labels: {app.kubernetes.io/name: spanbrake}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: spanbrake
          image: spanbrake
          envFrom: [{configMapRef: {name: spanbrake-env}}]
          env:
            - name: SPANBRAKE_TOKEN
              valueFrom: {secretKeyRef: {name: spanbrake, key: token}}
            - name: SPANBRAKE_ADMIN_TOKEN
              valueFrom: {secretKeyRef: {name: spanbrake, key: admin-token}}
            - name: VALKEY_PASSWORD
              valueFrom: {secretKeyRef: {name: spanbrake, key: valkey-password}}
            - name: SPANBRAKE_STORE
              value: redis://:$(VALKEY_PASSWORD)@spanbrake-valkey:6379/0
          ports:
            - {name: grpc, containerPort: 4317}
            - {name: http, containerPort: 4318}
            - {name: brake-metrics, containerPort: 9464}
          startupProbe: {httpGet: {path: /healthz, port: brake-metrics}, periodSeconds: 1, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: brake-metrics}, timeoutSeconds: 5}
          # Not /readyz, which fails in a store outage: replicas must go on taking spans into their journals.
          readinessProbe: {httpGet: {path: /healthz, port: brake-metrics}, timeoutSeconds: 5}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: spanbrake-config, mountPath: /etc/spanbrake, readOnly: true}
            - {name: spanbrake-queue, mountPath: /var/lib/spanbrake}
      volumes:
        - {name: spanbrake-config, configMap: {name: spanbrake-config}}
  volumeClaimTemplates:
    - metadata: {name: spanbrake-queue}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 2Gi}}
