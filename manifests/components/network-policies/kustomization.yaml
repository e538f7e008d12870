# Maintains NetworkPolicies in the gateway's namespace. For further ones, see ../../network-policy-rights.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: postern
      spec:
        template:
          spec:
            containers:
              - name: postern
                env:
                  - name: POSTERN_NETWORK_POLICIES
                    value: "true"
