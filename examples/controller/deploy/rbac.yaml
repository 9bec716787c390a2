# All that the controller may do in the cluster. Flags that need more have a file each.
apiVersion: v1
kind: Namespace
metadata:
  name: fleetpack
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fleetpack
  namespace: fleetpack
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetpack
rules:
  # The snapshot.
  - apiGroups: [""]
    resources: [pods, nodes, namespaces, persistentvolumes, persistentvolumeclaims, limitranges]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes]
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  # The actions.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch, delete]
  - apiGroups: [""]
    resources: [pods/binding, pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fleetpack
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fleetpack}
subjects:
  - {kind: ServiceAccount, name: fleetpack, namespace: fleetpack}
---
# Leader election.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fleetpack
  namespace: fleetpack
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fleetpack
  namespace: fleetpack
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fleetpack}
subjects:
  - {kind: ServiceAccount, name: fleetpack, namespace: fleetpack}
