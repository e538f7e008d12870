apiVersion: apps/v1
kind: Deployment
metadata:
  name: postern-gateway-api
  labels:
    app.kubernetes.io/name: postern-gateway-api
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: postern-gateway-api
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/name: postern-gateway-api
    spec:
      serviceAccountName: postern-gateway-api
      # Service links would set POSTERN_* variables, which postern reads as flags.
      enableServiceLinks: false
      # Covers the shutdown delay and the 20 s of --drain-timeout.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: postern
          image: postern-haproxy
          args: [gateway-api]
          # Flags are set here rather than in args, because patches to env add up.
          env:
            - name: POSTERN_POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POSTERN_SERVICE_NAME
              value: postern-gateway-api
            # Nodes keep sending connections for a moment after SIGTERM.
            - name: POSTERN_SHUTDOWN_DELAY
              value: 5s
          # HAProxy also listens on a port for each listener, from 20000 up.
          ports:
            - name: admin
              containerPort: 8080
          readinessProbe:
            httpGet:
              path: /readyz
              port: admin
            periodSeconds: 2
          livenessProbe:
            httpGet:
              path: /healthz
              port: admin
            timeoutSeconds: 5
          # For postern and HAProxy together. No CPU limit: throttling would stall every request.
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
            limits:
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: run
              mountPath: /run/postern
      volumes:
        # In memory, so that the listeners' private keys stay off the node's disk.
        - name: run
          emptyDir:
            medium: Memory
            sizeLimit: 64Mi
