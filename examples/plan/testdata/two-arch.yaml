# Fifteen pods fill an m5.2xlarge. The last fits either type, so its request has both architectures.
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: default}
spec:
  role: nodes
  amiSelectorTerms: [{alias: al2023@latest}]
  subnetSelectorTerms: [{tags: {network: test}}]
  securityGroupSelectorTerms: [{name: nodes}]
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: general}
spec:
  template:
    spec:
      nodeClassRef: {name: default}
      requirements:
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
      - {key: topology.kubernetes.io/zone, operator: In, values: [us-east-1a]}
      - {key: node.kubernetes.io/instance-type, operator: In, values: [m5.2xlarge, c6g.medium]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 16
  template:
    spec:
      containers: [{name: web, image: example.com/web, resources: {requests: {cpu: 500m, memory: 64Mi}}}]
