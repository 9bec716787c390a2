apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: linux}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: linux}
      requirements:
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, g, m, r]}
        - {key: karpenter.k8s.aws/instance-cpu, operator: In, values: ["2", "4"]}
  disruption:
    budgets: [{nodes: "2"}]
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: linux}
spec:
  role: linux-node
  amiSelectorTerms: [{alias: al2023@latest}]
  subnetSelectorTerms: [{tags: {karpenter.sh/discovery: fake}}]
  securityGroupSelectorTerms: [{tags: {karpenter.sh/discovery: fake}}]
