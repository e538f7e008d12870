# Exposes the SSH port through a load balancer.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: v1
      kind: Service
      metadata:
        name: postern
      spec:
        type: LoadBalancer
        # Keeps the client's address, for from= and the audit log.
        externalTrafficPolicy: Local
