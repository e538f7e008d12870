apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: postern
  labels:
    app.kubernetes.io/name: postern
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: postern
