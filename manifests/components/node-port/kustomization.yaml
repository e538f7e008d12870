# Exposes the SSH port on every node, at a port that the cluster chooses.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: v1
      kind: Service
      metadata:
        name: postern
      spec:
        type: NodePort
