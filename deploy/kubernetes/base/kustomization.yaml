apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [valkey.yaml]
configMapGenerator:
  - name: spanbrake-config
    files: [spanbrake.yaml]
  - name: spanbrake-env
    literals:
      - SPANBRAKE_CONFIG=/etc/spanbrake/spanbrake.yaml
      # Your backend's OTLP address.
      - SPANBRAKE_FORWARD=http://otel-collector:4318
