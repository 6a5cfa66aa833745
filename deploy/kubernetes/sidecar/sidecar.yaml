# Your agent with spanbrake in the same pod. Needs Kubernetes 1.29 or later.
# A StatefulSet, so that the forwarding queue and the journal outlive the pod.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: agent
spec:
  serviceName: agent
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: agent}
    spec:
      enableServiceLinks: false
      securityContext: {fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch}
      initContainers:
        # It starts before the agent and stops after it, so the agent's last spans are counted.
        - name: spanbrake
          image: spanbrake
          restartPolicy: Always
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
            - {name: SPANBRAKE_GRPC, value: "127.0.0.1:4317"}
            - {name: SPANBRAKE_HTTP, value: "127.0.0.1:4318"}
          ports: [{name: brake-metrics, containerPort: 9464}]
          # No readiness probe: a store outage must not take the agent out of service.
          startupProbe: {httpGet: {path: /healthz, port: brake-metrics}, periodSeconds: 1, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: brake-metrics}, timeoutSeconds: 5}
          resources:
            requests: {cpu: 100m, memory: 192Mi}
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
      containers:
        - name: agent
          image: registry.example.com/your-agent:1.0
          env:
            - name: SPANBRAKE_TOKEN
              valueFrom: {secretKeyRef: {name: spanbrake, key: token}}
            - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://127.0.0.1:4318"}
            - {name: OTEL_EXPORTER_OTLP_PROTOCOL, value: http/protobuf}
            - {name: OTEL_EXPORTER_OTLP_HEADERS, value: "authorization=Bearer%20$(SPANBRAKE_TOKEN)"}
      volumes:
        - {name: spanbrake-config, configMap: {name: spanbrake-config}}
  volumeClaimTemplates:
    - metadata: {name: spanbrake-queue}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 2Gi}}
