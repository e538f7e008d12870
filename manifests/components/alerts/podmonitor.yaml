apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: postern
spec:
  # Makes job="postern", by which the rules find it.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: postern
  podMetricsEndpoints:
    - port: admin
      interval: 30s
