apiVersion: apps/v1
kind: Deployment
metadata:
  name: postern
spec:
  template:
    metadata:
      labels:
        app: ferry-tunnel # what ferry's Services select
    spec:
      containers:
        - name: postern
          env:
            - name: POSTERN_FERRY_COMPAT
              value: "true"
            - name: POSTERN_IDENTITY
              value: /var/ferry/ssh/identity
            # HUB=SHA256:... for each hub that this one dials, comma-separated.
            - name: POSTERN_HOST_KEY
              value: ""
          ports:
            - name: tunnel
              containerPort: 31087
          volumeMounts:
            - name: ferry-identity
              mountPath: /var/ferry/ssh
              readOnly: true
      volumes:
        - name: ferry-identity
          secret:
            secretName: ferry-tunnel
