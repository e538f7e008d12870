# Runs two replicas, on different nodes where possible, and lets only one be evicted at a time.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - budget.yaml
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: postern
      spec:
        replicas: 2
        template:
          spec:
            topologySpreadConstraints:
              - topologyKey: kubernetes.io/hostname
                maxSkew: 1
                whenUnsatisfiable: ScheduleAnyway
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: postern
                # Pods that a rollout is about to remove should not count.
                matchLabelKeys: [pod-template-hash]
