# What this operator needs beside the rights of ../../controller/deploy/rbac.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetpack-pools
rules:
  - apiGroups: [nodes.example.com]
    resources: [pools, nodeclasses]
    verbs: [list, watch]
  - apiGroups: [nodes.example.com]
    resources: [pools/status]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fleetpack-pools
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fleetpack-pools}
subjects:
  - {kind: ServiceAccount, name: fleetpack, namespace: fleetpack}
