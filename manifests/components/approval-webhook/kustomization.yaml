# Posts each request for approval to the URL under the key url of the Secret postern-approval-webhook: see docs/approval.md.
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
            containers:
              - name: postern
                env:
                  - name: POSTERN_APPROVAL_WEBHOOK_FILE
                    value: /etc/postern/approval-webhook/url
                volumeMounts:
                  - name: approval-webhook
                    mountPath: /etc/postern/approval-webhook
                    readOnly: true
            volumes:
              - name: approval-webhook
                secret:
                  secretName: postern-approval-webhook
                  optional: true # a missing Secret must not keep the gateway from starting
