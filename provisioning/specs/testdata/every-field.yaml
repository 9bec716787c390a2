# Every field once, though some cannot be set together.
pool:
  nodeClass: default
  weight: 10
  requirements:
  - {key: karpenter.k8s.aws/instance-family, operator: In, values: [m7g, m7i], minValues: 2}
  labels: {team: ci}
  annotations: {example.com/owner: ci}
  taints: [{key: ci, value: "true", effect: NoSchedule}]
  startupTaints: [{key: node.cilium.io/agent-not-ready, effect: NoExecute}]
  limits: {cpu: "500", memory: 2Ti, nodes: "40"}
  maxPremiumPercent: 0
  replicas: 3
  disruption:
    consolidation: WhenEmpty
    consolidateAfter: 1m30s
    expireAfter: 720h
    terminationGracePeriod: 30m
    budgets:
    - {nodes: 10%, schedule: 0 9 * * 1-5, duration: 8h, reasons: [Drifted]}
nodeClass:
  family: AL2023
  images:
  - {alias: al2023@latest, id: ami-1, ssmParameter: /images/node, name: node-*, owner: self, tags: {a: b}}
  subnets: [{id: subnet-1, tags: {a: b}}]
  securityGroups: [{id: sg-1, name: nodes, tags: {a: b}}]
  capacityReservations: [{id: cr-1, tags: {a: b}, ownerID: "111122223333", instanceMatchCriteria: open}]
  placementGroup: {id: pg-1, name: close}
  role: nodes
  instanceProfile: nodes
  disks:
  - deviceName: /dev/xvda
    holdsPods: true
    sizeGiB: 200
    type: gp3
    iops: 4000
    throughputMiBps: 250
    encrypted: true
    kmsKeyID: alias/disks
    snapshotID: snap-1
    deleteOnTermination: false
    initializationMiBps: 100
  instanceStore: RAID0
  metadataOptions: {disabled: true, allowIMDSv1: true, ipv6: true, hopLimit: 2}
  tags: {team: ci}
  detailedMonitoring: true
  fleetContext: abc
  tenancy: dedicated
  nestedVirtualization: true
  enclaves: true
  interfaces: [{card: 1, deviceIndex: 1, efaOnly: true}]
  publicAddress: false
  ipPrefixCount: 1
  connectionTracking: {tcpEstablished: 1h, udpStream: 2m, udp: 30s}
  podNetwork: PrefixDelegation
  reservedENIs: 1
  trunkInterface: true
  kubelet:
    maxPods: 110
    podsPerCore: 10
    kubeReserved: {cpu: 250m}
    systemReserved: {memory: 1Gi}
    evictionHard: {memory.available: 5%}
    evictionSoft: {memory.available: 10%}
    evictionSoftGracePeriod: {memory.available: 1m}
    evictionMaxPodGracePeriod: 60
    imageGCHighThresholdPercent: 80
    imageGCLowThresholdPercent: 70
    cpuCFSQuota: false
    clusterDNS: [10.0.0.10]
  userData: "#!/bin/bash\ntrue\n"
  generation: "2"
  launchTemplates: [{id: lt-1, name: nodes, version: "7", architectures: [arm64]}]
