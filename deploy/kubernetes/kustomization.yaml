apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [receiver.yaml, compactor.yaml]
images:
  - name: hooklake
    newName: registry.example.com/hooklake  # where you pushed the Dockerfile's image
    newTag: 0.1.0
configMapGenerator:
  - name: hooklake
    files: [hooklake.toml]
    options:
      disableNameSuffixHash: true  # the services follow the file, so no rollout is needed
