# Mounts the client secrets of providers that insist on one. Signing in needs nothing else: see docs/sign-in.md.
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
                  - name: POSTERN_CLIENT_SECRETS
                    value: /etc/postern/client-secrets
                volumeMounts:
                  - name: client-secrets
                    mountPath: /etc/postern/client-secrets
                    readOnly: true
            volumes:
              - name: client-secrets
                secret:
                  secretName: postern-client-secrets
                  optional: true
