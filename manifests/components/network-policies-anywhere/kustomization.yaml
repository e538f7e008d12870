# Maintains NetworkPolicies in every namespace. It needs no other component.
# The kustomization that uses this must set namespace, which the ClusterRoleBinding needs.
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
                  - name: POSTERN_NETWORK_POLICY_NAMESPACES
                    value: "*"
