# Lets the gateway read the Services of every namespace. For a few namespaces, see ../../service-rights.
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
                  - name: POSTERN_SERVICE_NAMESPACES
                    value: "*"
