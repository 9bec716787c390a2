# Only for -provisioning-requests.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetpack-provisioning-requests
rules:
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [list, watch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fleetpack-provisioning-requests
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fleetpack-provisioning-requests}
subjects:
  - {kind: ServiceAccount, name: fleetpack, namespace: fleetpack}
