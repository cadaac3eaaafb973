# Give this account the bucket's policy, through your cloud's pod identity.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hooklake-receiver
---
# Point the ingress here. The admin port has no authentication, so it is left out.
apiVersion: v1
kind: Service
metadata:
  name: hooklake
spec:
  selector: { app: hooklake-receiver }
  ports:
    - { name: hooks, port: 80, targetPort: hooks }
---
# A StatefulSet, so that a new pod finds the spool that the old one left.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: hooklake-receiver
spec:
  replicas: 2
  serviceName: hooklake
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: hooklake-receiver }
  template:
    metadata:
      labels: { app: hooklake-receiver }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "8001" }
    spec:
      serviceAccountName: hooklake-receiver
      terminationGracePeriodSeconds: 75
      securityContext: { runAsNonRoot: true, fsGroup: 10001 }
      containers:
        - name: receiver
          image: hooklake
          args: [receiver]
          ports:
            - { name: hooks, containerPort: 8000 }
            - { name: admin, containerPort: 8001 }
          lifecycle:
            # Serve on until the load balancer has stopped sending here.
            preStop: { exec: { command: [sleep, "30"] } }
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: hooks }
            initialDelaySeconds: 15
            timeoutSeconds: 10
          resources:
            requests: { cpu: 500m, memory: 256Mi }
            limits: { memory: 2Gi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/hooklake }
            - { name: secrets, mountPath: /run/secrets/hooklake }
            - { name: spool, mountPath: /var/lib/hooklake }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: hooklake } }
        - { name: secrets, secret: { secretName: hooklake } }
        - { name: scratch, emptyDir: {} }
  volumeClaimTemplates:
    - metadata: { name: spool }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 4Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hooklake-receiver
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: hooklake-receiver }
