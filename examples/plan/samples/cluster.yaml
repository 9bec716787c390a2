# A dump of a small EKS cluster with two managed node groups and no NodePool, cut down to what plan reads.
#   plan -f samples/cluster.yaml
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Node
  metadata:
    name: web-1
    labels:
      <<: &common
        kubernetes.io/arch: amd64
        kubernetes.io/os: linux
        topology.kubernetes.io/region: us-east-1
        eks.amazonaws.com/capacityType: ON_DEMAND
      eks.amazonaws.com/nodegroup: web
      node.kubernetes.io/instance-type: m5.2xlarge
      topology.kubernetes.io/zone: us-east-1a
      kubernetes.io/hostname: web-1
  status: &web
    allocatable: {cpu: 7910m, memory: 29317Mi, pods: 58}
    conditions: [{type: Ready, status: "True"}]
- apiVersion: v1
  kind: Node
  metadata:
    name: web-2
    labels:
      <<: *common
      eks.amazonaws.com/nodegroup: web
      node.kubernetes.io/instance-type: m5.2xlarge
      topology.kubernetes.io/zone: us-east-1b
      kubernetes.io/hostname: web-2
  status: *web
- apiVersion: v1
  kind: Node
  metadata:
    name: web-3
    labels:
      <<: *common
      eks.amazonaws.com/nodegroup: web
      node.kubernetes.io/instance-type: m5.2xlarge
      topology.kubernetes.io/zone: us-east-1c
      kubernetes.io/hostname: web-3
  status: *web
- apiVersion: v1
  kind: Node
  metadata:
    name: data-1
    labels:
      <<: *common
      eks.amazonaws.com/nodegroup: data
      node.kubernetes.io/instance-type: r5.2xlarge
      topology.kubernetes.io/zone: us-east-1a
      kubernetes.io/hostname: data-1
  status: &data
    allocatable: {cpu: 7910m, memory: 59627Mi, pods: 58}
    conditions: [{type: Ready, status: "True"}]
- apiVersion: v1
  kind: Node
  metadata:
    name: data-2
    labels:
      <<: *common
      eks.amazonaws.com/nodegroup: data
      node.kubernetes.io/instance-type: r5.2xlarge
      topology.kubernetes.io/zone: us-east-1b
      kubernetes.io/hostname: data-2
  status: *data
- apiVersion: apps/v1
  kind: DaemonSet
  metadata: {name: logs, namespace: kube-system}
  spec:
    template:
      spec:
        containers: &logs [{name: main, resources: {requests: {cpu: 100m, memory: 200Mi}}}]
- apiVersion: v1
  kind: Pod
  metadata: &logs-meta
    name: logs-0
    namespace: kube-system
    ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: logs, uid: logs, controller: true}]
  spec: &logs-spec
    nodeName: web-1
    containers: *logs
- {apiVersion: v1, kind: Pod, metadata: {<<: *logs-meta, name: logs-1}, spec: {<<: *logs-spec, nodeName: web-2}}
- {apiVersion: v1, kind: Pod, metadata: {<<: *logs-meta, name: logs-2}, spec: {<<: *logs-spec, nodeName: web-3}}
- {apiVersion: v1, kind: Pod, metadata: {<<: *logs-meta, name: logs-3}, spec: {<<: *logs-spec, nodeName: data-1}}
- {apiVersion: v1, kind: Pod, metadata: {<<: *logs-meta, name: logs-4}, spec: {<<: *logs-spec, nodeName: data-2}}
- apiVersion: v1
  kind: Pod
  metadata: &web-meta
    name: web-0
    namespace: shop
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: web, controller: true}]
  spec: &web-spec
    nodeName: web-1
    nodeSelector: {eks.amazonaws.com/nodegroup: web}
    containers: [{name: main, resources: {requests: {cpu: 1500m, memory: 2Gi}}}]
- {apiVersion: v1, kind: Pod, metadata: {<<: *web-meta, name: web-1}, spec: {<<: *web-spec, nodeName: web-2}}
- {apiVersion: v1, kind: Pod, metadata: {<<: *web-meta, name: web-2}, spec: {<<: *web-spec, nodeName: web-3}}
- {apiVersion: v1, kind: Pod, metadata: {<<: *web-meta, name: web-3}, spec: {<<: *web-spec, nodeName: web-1}}
- {apiVersion: v1, kind: Pod, metadata: {<<: *web-meta, name: web-4}, spec: {<<: *web-spec, nodeName: web-2}}
- {apiVersion: v1, kind: Pod, metadata: {<<: *web-meta, name: web-5}, spec: {<<: *web-spec, nodeName: web-3}}
- apiVersion: v1
  kind: Pod
  metadata: &billing-meta
    name: billing-0
    namespace: shop
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: billing, uid: billing, controller: true}]
  spec: &billing-spec
    nodeName: web-1
    nodeSelector: {kubernetes.io/arch: amd64}
    containers: [{name: main, resources: {requests: {cpu: 900m, memory: 3Gi}}}]
- {apiVersion: v1, kind: Pod, metadata: {<<: *billing-meta, name: billing-1}, spec: {<<: *billing-spec, nodeName: web-2}}
- apiVersion: v1
  kind: Pod
  metadata: &index-meta
    name: index-0
    namespace: search
    ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: index, uid: index, controller: true}]
  spec: &index-spec
    nodeName: data-1
    nodeSelector: {eks.amazonaws.com/nodegroup: data}
    containers: [{name: main, resources: {requests: {cpu: 2, memory: 24Gi}}}]
- {apiVersion: v1, kind: Pod, metadata: {<<: *index-meta, name: index-1}, spec: {<<: *index-spec, nodeName: data-2}}
