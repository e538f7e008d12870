# The cluster behind NAT, which makes the link. It shares api, and imports east's postgres.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: postern
resources:
  - ../../../manifests/base
  - configmaps.yaml
components:
  - ../../../manifests/components/two-replicas
images:
  - name: postern
    newName: FILL-IN-IMAGE
