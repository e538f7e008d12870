apiVersion: v1
kind: ConfigMap
metadata:
  name: relay
  labels: {postern.dev/config: rules}
data:
  tunnel: |
    - bind: [":10001"]
      proxy: ["unix:///run/postern/sockets/postgres", "ssh://west@FILL-IN-RELAY-ADDRESS:2222?host_key=FILL-IN-RELAY-FINGERPRINT"]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: import-postgres
  labels: {postern.dev/config: service}
data:
  import_service_name: postgres
  ports: '[{"name": "pg", "port": 5432, "targetPort": 10001}]'
