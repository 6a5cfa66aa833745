apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base, gateway.yaml]
images:
  # Build deploy/Dockerfile, push it to your registry and name it here.
  - {name: spanbrake, newName: registry.example.com/spanbrake, newTag: 0.1.0}
