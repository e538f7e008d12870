# The cluster with a public address. It shares postgres, and imports west's api.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: postern
resources:
  - ../../../manifests/base
  - configmaps.yaml
components:
  - ../../../manifests/components/load-balancer
  - ../../../manifests/components/two-replicas
images:
  - name: postern
    newName: FILL-IN-IMAGE
