# Only for -gangs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetpack-gangs
rules:
  - apiGroups: [scheduling.k8s.io]
    resources: [workloads, podgroups]
    verbs: [list, watch]
  - apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fleetpack-gangs
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fleetpack-gangs}
subjects:
  - {kind: ServiceAccount, name: fleetpack, namespace: fleetpack}
