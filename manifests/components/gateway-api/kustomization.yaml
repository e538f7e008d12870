# Serves the Gateways of one namespace with HAProxy. It needs the Gateway API's CRDs, and works with
# or without ../../base. The kustomization that uses this must set namespace, which the
# ClusterRoleBinding needs, and the image postern-haproxy (the Dockerfile's target haproxy).
#
# It can read no Secret until you bind the Role in secrets-role.yaml, which HTTPS listeners need.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
  - secrets-role.yaml
  - service.yaml
  - deployment.yaml
  - class.yaml
