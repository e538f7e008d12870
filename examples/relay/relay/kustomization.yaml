# The only cluster with a public address. One replica, as both links must meet at one socket.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: postern
resources:
  - ../../../manifests/base
  - configmaps.yaml
components:
  - ../../../manifests/components/load-balancer
images:
  - name: postern
    newName: FILL-IN-IMAGE
