# Runs the image that the Dockerfile beside this file builds. First store the database's URL:
#
#   kubectl create secret generic notes --from-literal=database-url=postgres://USER:PASSWORD@HOST/DATABASE
apiVersion: v1
kind: ConfigMap
metadata:
  name: notes
data:
  sillo.toml: |
    [apps.notes]
    component = "/apps/notes.wasm"
    required = true
    # The replicas also coordinate through this database, so each tick of a schedule runs once.
    databases.main = { env = "DATABASE_URL" }
    # The default queue is a local file, which a pod can neither write, share nor keep.
    job_queue = "main"
    # To share channels and rate limits too, add REDIS_URL to `env` below, and uncomment this line.
    # replicas = { env = "REDIS_URL" }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: notes
spec:
  # Each replica has an app.state of its own.
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      app: notes
  template:
    metadata:
      labels:
        app: notes
    spec:
      # This exceeds --grace-period, so that the host exits before SIGKILL.
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: notes
          image: &image notes:0.1.0
          args:
            - run
            - --config=/etc/sillo-host/sillo.toml
            - --listen=0.0.0.0:8000
            - --admin=0.0.0.0:9000
            - --log-format=json
            - --grace-period=25s
            # Requests keep arriving until every proxy has removed the pod from its endpoints.
            - --shutdown-delay=5s
            - --readiness-timeout=2s
          ports:
            - name: http
              containerPort: 8000
            - name: admin
              containerPort: 9000
          env: &env
            - name: DATABASE_URL
              valueFrom:
                secretKeyRef:
                  name: notes
                  key: database-url
          # /healthz also responds during startup and the drain, so no startup probe is needed.
          livenessProbe:
            httpGet:
              path: /healthz
              port: admin
          readinessProbe:
            httpGet:
              path: /readyz
              port: admin
            periodSeconds: 2
            # This exceeds --readiness-timeout.
            timeoutSeconds: 3
          resources:
            requests:
              cpu: 250m
              memory: 1Gi
            # The host's memory budget for apps is half of this limit.
            limits:
              memory: 1Gi
          securityContext: &security-context
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts: &volume-mounts
            - name: compile-cache
              mountPath: /tmp
            - name: config
              mountPath: /etc/sillo-host
              readOnly: true
      # Pods that start together apply each migration once, under a lock.
      initContainers:
        - name: migrate
          image: *image
          args:
            - migrate
            - --config=/etc/sillo-host/sillo.toml
            - --log-format=json
          env: *env
          securityContext: *security-context
          volumeMounts: *volume-mounts
      volumes:
        - name: compile-cache
          emptyDir: {}
        - name: config
          configMap:
            name: notes
---
# The admin port stays out of the Service.
apiVersion: v1
kind: Service
metadata:
  name: notes
spec:
  selector:
    app: notes
  ports:
    - name: http
      port: 80
      targetPort: http
