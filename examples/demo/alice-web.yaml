# What alice may reach. Removing the label closes her open connections.
apiVersion: v1
kind: ConfigMap
metadata:
  name: alice-web
  labels:
    postern.dev/config: allows
data:
  # In a cluster, write a Service, such as web:80. The demo puts in its own server's port.
  allows: |
    alice:
      dial: [127.0.0.1:8000]
