# A small shop. Most of its images run on both architectures.
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: default}
spec:
  role: shop-nodes
  amiSelectorTerms: [{alias: al2023@latest}]
  subnetSelectorTerms: [{tags: {karpenter.sh/discovery: shop}}]
  securityGroupSelectorTerms: [{tags: {karpenter.sh/discovery: shop}}]
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: general}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
      - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
      - {key: karpenter.k8s.aws/instance-generation, operator: Gt, values: ["5"]}
      - {key: karpenter.k8s.aws/instance-cpu, operator: Lte, values: ["32"]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: logs, namespace: kube-system}
spec:
  selector: {matchLabels: {app: logs}}
  template:
    metadata: {labels: {app: logs}}
    spec:
      tolerations: [{operator: Exists}]
      containers:
      - {name: logs, image: example.com/logs, resources: {requests: {cpu: 100m, memory: 128Mi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 42
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
      - {name: web, image: example.com/web, resources: {requests: {cpu: 500m, memory: 768Mi}}}
---
# One to a zone.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: cache, namespace: shop}
spec:
  replicas: 3
  selector: {matchLabels: {app: cache}}
  template:
    metadata: {labels: {app: cache}}
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - {topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: {app: cache}}}
      containers:
      - {name: cache, image: example.com/cache, resources: {requests: {cpu: 250m, memory: 3Gi}}}
---
# Built for amd64 only.
apiVersion: apps/v1
kind: Deployment
metadata: {name: billing, namespace: shop}
spec:
  replicas: 4
  selector: {matchLabels: {app: billing}}
  template:
    metadata: {labels: {app: billing}}
    spec:
      nodeSelector: {kubernetes.io/arch: amd64}
      containers:
      - {name: billing, image: example.com/billing, resources: {requests: {cpu: 900m, memory: 3Gi}}}
---
# Larger than any type that the pool allows, so the plan says why it is left out.
apiVersion: batch/v1
kind: Job
metadata: {name: reindex, namespace: shop}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
      - {name: reindex, image: example.com/reindex, resources: {requests: {cpu: 8, memory: 400Gi}}}
