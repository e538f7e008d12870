# Behind NAT. It shares postgres through the relay.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: postern
resources:
  - ../../../manifests/base
  - configmaps.yaml
images:
  - name: postern
    newName: FILL-IN-IMAGE
