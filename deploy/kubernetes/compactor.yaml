# Give this account the bucket's policy, through your cloud's pod identity.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hooklake-compactor
---
# Any number of replicas is safe. One is enough: events stay queryable while it is away.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hooklake-compactor
spec:
  replicas: 1
  selector:
    matchLabels: { app: hooklake-compactor }
  template:
    metadata:
      labels: { app: hooklake-compactor }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "8002" }
    spec:
      serviceAccountName: hooklake-compactor
      securityContext: { runAsNonRoot: true }
      containers:
        - name: compactor
          image: hooklake
          args: [compactor]
          ports:
            - { name: admin, containerPort: 8002 }
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            initialDelaySeconds: 15
            timeoutSeconds: 10
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 2Gi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/hooklake }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: hooklake } }
        - { name: scratch, emptyDir: { sizeLimit: 10Gi } }
