apiVersion: apps/v1
kind: Deployment
metadata:
  name: postern-http-facts
  labels:
    app.kubernetes.io/name: postern-http-facts
spec:
  # Not the gateway's label: its Service would send SSH here.
  selector:
    matchLabels:
      app.kubernetes.io/name: postern-http-facts
  # One writer at a time. The facts survive a restart.
  strategy:
    type: Recreate
  template:
    metadata:
      labels:
        app.kubernetes.io/name: postern-http-facts
    spec:
      serviceAccountName: postern-http-facts
      # Service links would set POSTERN_* variables, which are read as flags.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: http-facts
          image: postern
          args: [http-facts]
          env:
            # Private CAs, which are trusted beside the image's public ones.
            - name: SSL_CERT_DIR
              value: /etc/http-facts-ca
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
            limits:
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: token
              mountPath: /etc/http-facts
              readOnly: true
            - name: ca
              mountPath: /etc/http-facts-ca
              readOnly: true
      volumes:
        - name: token
          secret:
            secretName: postern-http-facts
            optional: true
        - name: ca
          secret:
            secretName: postern-http-facts-ca
            optional: true
