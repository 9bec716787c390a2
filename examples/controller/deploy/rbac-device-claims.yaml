# Only for -device-claims.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetpack-device-claims
rules:
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates, resourceslices, deviceclasses]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fleetpack-device-claims
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fleetpack-device-claims}
subjects:
  - {kind: ServiceAccount, name: fleetpack, namespace: fleetpack}
