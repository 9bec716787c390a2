# Only for -cloud=memory, where the controller also stands in for the kubelets.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetpack-memory
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [create]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fleetpack-memory
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fleetpack-memory}
subjects:
  - {kind: ServiceAccount, name: fleetpack, namespace: fleetpack}
