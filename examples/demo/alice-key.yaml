# Who may log in. A login alone gives no access: see alice-web.yaml.
apiVersion: v1
kind: ConfigMap
metadata:
  name: alice-key
  labels:
    postern.dev/config: authorized
data:
  user: alice
  groups: team
  # Replace this key with your own. The demo puts in one that it has just made.
  authorized_keys: |
    ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIHg/K95ONF9YW0jEfmfFejhyDLLScV/38ytNzG64l6KR alice@laptop
