# A training job: four workers that start together or not at all, in one placement group, with eight GPUs each.
#   plan -f samples/training.yaml --launch
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: training}
spec:
  role: training-nodes
  amiSelectorTerms: [{alias: al2023@latest}]
  subnetSelectorTerms: [{tags: {karpenter.sh/discovery: lab}}]
  securityGroupSelectorTerms: [{tags: {karpenter.sh/discovery: lab}}]
  placementGroupSelector: {name: training}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: training}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: training}
      requirements:
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
      - {key: karpenter.k8s.aws/instance-family, operator: In, values: [p4d, p5]}
  limits: {nodes: 4}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: eight-gpus, namespace: lab}
spec:
  spec:
    devices:
      requests:
      - {name: gpus, exactly: {deviceClassName: gpu.nvidia.com, count: 8}}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: pretrain
  namespace: lab
  annotations: {fleetpack.io/gang-topology-key: topology.kubernetes.io/zone}
spec: {minMember: 4}
---
apiVersion: batch/v1
kind: Job
metadata: {name: pretrain, namespace: lab}
spec:
  parallelism: 4
  completions: 4
  template:
    metadata: {labels: {scheduling.x-k8s.io/pod-group: pretrain}}
    spec:
      restartPolicy: Never
      resourceClaims: [{name: gpus, resourceClaimTemplateName: eight-gpus}]
      containers:
      - name: worker
        image: example.com/pretrain
        resources:
          requests: {cpu: 32, memory: 400Gi}
          claims: [{name: gpus}]
