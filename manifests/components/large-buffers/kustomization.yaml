# Lets the pod's TCP buffers grow to 32 MiB, so that one stream can fill a long link. The first two sizes are Linux's
# defaults. Kubelets before 1.32 refuse a pod that sets these sysctls.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: postern
      spec:
        template:
          spec:
            securityContext:
              sysctls:
                - name: net.ipv4.tcp_wmem
                  value: 4096 16384 33554432
                - name: net.ipv4.tcp_rmem
                  value: 4096 131072 33554432
