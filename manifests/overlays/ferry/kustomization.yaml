# Replaces the pod of ferry's tunnel in place. ferry's Services, Secret and ConfigMaps stay as they
# are, and one of its rules opens the SSH port that peers know, 31087.
#
# ferry's rules pin no host key. Before applying this, fill in POSTERN_HOST_KEY in deployment.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ferry-tunnel-system
resources:
  - ../../base
components:
  - ../../components/import-anywhere
patches:
  - path: deployment.yaml
  # ferry's name and selector, which cannot be changed, so that this is a rolling update.
  - target:
      kind: Deployment
    patch: |
      - {op: replace, path: /metadata/name, value: ferry-tunnel}
      - {op: replace, path: /spec/selector/matchLabels, value: {app: ferry-tunnel}}
  # Adopting a Service of ferry's means deleting its Endpoints.
  - target:
      kind: ClusterRole
    patch: |
      - {op: add, path: /rules/-, value: {apiGroups: [""], resources: [endpoints], verbs: [delete]}}
  # The keys stay in ferry's Secret.
  - patch: |
      $patch: delete
      apiVersion: v1
      kind: Secret
      metadata:
        name: postern-identity
