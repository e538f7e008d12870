# A dashboard, labelled for Grafana's sidecar to load.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: postern-dashboard
    files: [postern.json]
    options:
      disableNameSuffixHash: true
      labels:
        grafana_dashboard: "1"
