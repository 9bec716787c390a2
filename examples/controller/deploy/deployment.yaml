# Set the image, the region, and the cluster's name in both places. The pools come from:
#   kubectl -n fleetpack create configmap pools --from-file=pools.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fleetpack
  namespace: fleetpack
spec:
  replicas: 2
  selector:
    matchLabels: {app: fleetpack}
  template:
    metadata:
      labels: {app: fleetpack}
    spec:
      serviceAccountName: fleetpack
      priorityClassName: system-cluster-critical
      affinity:
        # provisioning.ControllerAffinity: never on a node that this installation made.
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: kubernetes.io/os, operator: In, values: [linux]}
                  - {key: fleetpack.io/owner, operator: NotIn, values: [default.my-cluster]}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: registry.example.com/fleetpack-controller:latest
          args:
            - -cloud=aws
            - -cluster=my-cluster
            - -pools=/etc/fleetpack/pools.yaml
            - -metrics-address=:8080
            - -probe-address=:8081
          env:
            - {name: AWS_REGION, value: us-east-1}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: probes, containerPort: 8081}
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            initialDelaySeconds: 60
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: pools, mountPath: /etc/fleetpack, readOnly: true}
      volumes:
        - name: pools
          configMap: {name: pools}
