apiVersion: nodes.example.com/v1
kind: NodeClass
metadata:
  name: linux
spec:
  images: [{alias: al2023@latest}]
  role: my-cluster-nodes
  subnets: [{tags: {karpenter.sh/discovery: my-cluster}}]
  securityGroups: [{tags: {karpenter.sh/discovery: my-cluster}}]
  disks: [{deviceName: /dev/xvda, sizeGiB: 100, type: gp3, encrypted: true}]
---
apiVersion: nodes.example.com/v1
kind: Pool
metadata:
  name: general
spec:
  nodeClass: linux
  requirements:
    - {key: karpenter.sh/capacity-type, operator: In, values: [spot, on-demand]}
  labels: {team: web}
  limits: {cpu: 200, memory: 800Gi}
  disruption:
    consolidateAfter: 30s
    expireAfter: 720h
    budgets:
      - nodes: 20%
      - {nodes: "0", schedule: 0 9 * * 1-5, duration: 8h, reasons: [Drifted]}
