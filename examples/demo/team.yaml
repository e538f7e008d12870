# What alice and bob share, and what each needs the other's approval for.
apiVersion: v1
kind: ConfigMap
metadata:
  name: team
  labels:
    postern.dev/config: allows
data:
  # In a cluster, write Services, such as wiki.tools.svc:80. The demo's stand-ins listen on unix sockets.
  allows: |
    group:team:
      dial: [unix:///run/postern/sockets/wiki, unix:///run/postern/sockets/dashboards]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: orders-on-request
  labels:
    postern.dev/config: allows
data:
  allows: |
    group:team:
      dial: [unix:///run/postern/sockets/orders]
      approval: {by: [group:team], max: 4h}
