apiVersion: apps/v1
kind: Deployment
metadata:
  name: postern
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: postern
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/name: postern
    spec:
      serviceAccountName: postern
      # Service links would set POSTERN_* variables, which the gateway reads as flags.
      enableServiceLinks: false
      # Covers the shutdown delay and the 20 s of --drain-timeout.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: postern
          image: postern
          args: [run]
          # Flags are set here rather than in args, because patches to env add up.
          env:
            - name: POSTERN_POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POSTERN_POD_UID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.uid
            - name: POSTERN_POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIPs
            - name: POSTERN_NODE_ADDRESS
              valueFrom:
                fieldRef:
                  fieldPath: status.hostIP
            # Time for peers to move and for every node to stop sending connections here.
            - name: POSTERN_SHUTDOWN_DELAY
              value: 5s
            # Keep at about 90% of the memory limit.
            - name: GOMEMLIMIT
              value: 900MiB
          ports:
            - name: ssh
              containerPort: 2222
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
          # No CPU limit: throttling would stall every stream.
          resources:
            requests:
              cpu: 50m
              memory: 64Mi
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
        - name: run
          emptyDir:
            sizeLimit: 1Mi
