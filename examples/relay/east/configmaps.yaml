apiVersion: v1
kind: ConfigMap
metadata:
  name: relay
  labels: {postern.dev/config: rules}
data:
  tunnel: |
    - bind: ["unix:///run/postern/sockets/postgres", "ssh://east@FILL-IN-RELAY-ADDRESS:2222?host_key=FILL-IN-RELAY-FINGERPRINT"]
      proxy: ["postgres.db.svc:5432"]
