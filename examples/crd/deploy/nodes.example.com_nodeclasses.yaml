---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.20.1
  name: nodeclasses.nodes.example.com
spec:
  group: nodes.example.com
  names:
    kind: NodeClass
    listKind: NodeClassList
    plural: nodeclasses
    singular: nodeclass
  scope: Cluster
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        description: NodeClass says how the nodes of the pools that name it are built.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: NodeClass says how a pool's nodes are built.
            properties:
              capacityReservations:
                description: CapacityReservations selects whatever matches any one
                  selector.
                items:
                  description: ReservationSelector selects capacity reservations,
                    by ID or by all the other fields that are set.
                  properties:
                    id:
                      type: string
                    instanceMatchCriteria:
                      enum:
                      - open
                      - targeted
                      type: string
                    ownerID:
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      type: object
                  type: object
                type: array
              connectionTracking:
                description: ConnectionTracking holds the idle timeouts of the network
                  interfaces.
                properties:
                  tcpEstablished:
                    pattern: ^(0|[0-9]{1,6}(\.[0-9]{1,9})?(h|m|s|ms)([0-9]{1,6}(\.[0-9]{1,9})?(m|s|ms)){0,3})$
                    type: string
                  udp:
                    pattern: ^(0|[0-9]{1,6}(\.[0-9]{1,9})?(h|m|s|ms)([0-9]{1,6}(\.[0-9]{1,9})?(m|s|ms)){0,3})$
                    type: string
                  udpStream:
                    pattern: ^(0|[0-9]{1,6}(\.[0-9]{1,9})?(h|m|s|ms)([0-9]{1,6}(\.[0-9]{1,9})?(m|s|ms)){0,3})$
                    type: string
                type: object
              detailedMonitoring:
                type: boolean
              disks:
                description: Disks replaces the family's default disks.
                items:
                  description: Disk is an EBS volume that is made with the instance.
                  properties:
                    deleteOnTermination:
                      type: boolean
                    deviceName:
                      description: DeviceName is as in "/dev/xvda".
                      type: string
                    encrypted:
                      type: boolean
                    holdsPods:
                      description: HoldsPods marks the volume whose size is the node's
                        ephemeral storage.
                      type: boolean
                    initializationMiBps:
                      description: InitializationMiBps is the rate at which the snapshot
                        is fetched.
                      type: integer
                    iops:
                      type: integer
                    kmsKeyID:
                      type: string
                    sizeGiB:
                      description: SizeGiB may be left out when there is a snapshot.
                      format: int64
                      type: integer
                    snapshotID:
                      type: string
                    throughputMiBps:
                      type: integer
                    type:
                      description: Type is an EBS volume type, such as "gp3".
                      type: string
                  required:
                  - deviceName
                  type: object
                type: array
              enclaves:
                description: Enclaves lets nodes run Nitro Enclaves.
                type: boolean
              family:
                description: |-
                  Family decides the format of the user data and the default disks. The default is
                  the family of the alias in images, or AL2023.
                enum:
                - AL2
                - AL2023
                - Bottlerocket
                - Windows2019
                - Windows2022
                - Windows2025
                - Custom
                type: string
              fleetContext:
                description: FleetContext is the Context of Fleet requests, a value
                  that AWS gives to some accounts.
                type: string
              generation:
                description: Generation is any text, and changing it makes the class's
                  nodes drift.
                type: string
              images:
                description: Images selects the images to boot. The default is the
                  family's latest.
                items:
                  description: 'ImageSelector selects images: by alias, ID or SSM
                    parameter, or by name, owner and tags.'
                  properties:
                    alias:
                      description: Alias is a family and a release, as in "al2023@latest".
                      type: string
                    id:
                      type: string
                    name:
                      description: Name may have the wildcards * and ?.
                      type: string
                    owner:
                      description: Owner is an account ID, "self", "amazon" or "aws-marketplace".
                      type: string
                    ssmParameter:
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      type: object
                  type: object
                type: array
              instanceProfile:
                description: InstanceProfile names an existing profile, in place of
                  a role.
                type: string
              instanceStore:
                description: InstanceStore says what to do with a type's local disks.
                  By default they are left alone.
                enum:
                - RAID0
                type: string
              interfaces:
                description: Interfaces are the network interfaces that every node
                  starts with.
                items:
                  description: InterfaceSlot places one network interface. The primary
                    one is {}.
                  properties:
                    card:
                      type: integer
                    deviceIndex:
                      type: integer
                    efaOnly:
                      description: EFAOnly makes it an EFA that carries no IP traffic.
                      type: boolean
                  type: object
                type: array
              ipPrefixCount:
                description: IPPrefixCount is the number of address prefixes that
                  the primary interface starts with.
                type: integer
              kubelet:
                description: Kubelet holds the kubelet settings of every type.
                properties:
                  clusterDNS:
                    items:
                      type: string
                    type: array
                  cpuCFSQuota:
                    type: boolean
                  evictionHard:
                    additionalProperties:
                      type: string
                    type: object
                  evictionMaxPodGracePeriod:
                    type: integer
                  evictionSoft:
                    additionalProperties:
                      type: string
                    type: object
                  evictionSoftGracePeriod:
                    additionalProperties:
                      pattern: ^(0|[0-9]{1,6}(\.[0-9]{1,9})?(h|m|s|ms)([0-9]{1,6}(\.[0-9]{1,9})?(m|s|ms)){0,3})$
                      type: string
                    type: object
                  imageGCHighThresholdPercent:
                    type: integer
                  imageGCLowThresholdPercent:
                    type: integer
                  kubeReserved:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    description: ResourceList is a set of (resource name, quantity)
                      pairs.
                    type: object
                  maxPods:
                    type: integer
                  podsPerCore:
                    type: integer
                  systemReserved:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    description: ResourceList is a set of (resource name, quantity)
                      pairs.
                    type: object
                type: object
              launchTemplates:
                description: LaunchTemplates are your own templates, used in place
                  of generated ones.
                items:
                  description: CustomTemplate is a launch template that you keep.
                    It has an ID or a name.
                  properties:
                    architectures:
                      description: Architectures are those that the template's image
                        runs on.
                      items:
                        description: Architecture is a value of the kubernetes.io/arch
                          label.
                        enum:
                        - amd64
                        - arm64
                        type: string
                      type: array
                    id:
                      type: string
                    name:
                      type: string
                    version:
                      description: Version is a number, "$Latest" or "$Default", which
                        is the default.
                      type: string
                  required:
                  - architectures
                  type: object
                type: array
              metadataOptions:
                description: Metadata configures the instance metadata service. Its
                  JSON name leaves "metadata" to the object.
                properties:
                  allowIMDSv1:
                    type: boolean
                  disabled:
                    type: boolean
                  hopLimit:
                    description: HopLimit is from 1 to 64. Pods need 2 to reach the
                      service.
                    type: integer
                  ipv6:
                    type: boolean
                type: object
              nestedVirtualization:
                description: NestedVirtualization lets nodes run virtual machines.
                type: boolean
              placementGroup:
                description: PlacementGroup selects an existing group to launch in.
                properties:
                  id:
                    type: string
                  name:
                    type: string
                type: object
              podNetwork:
                description: PodNetwork says how pods get addresses. The default is
                  the VPC CNI with one address for each.
                enum:
                - PrefixDelegation
                - OtherCNI
                type: string
              publicAddress:
                description: PublicAddress says whether nodes get a public IPv4 address.
                  By default the subnet decides.
                type: boolean
              reservedENIs:
                description: ReservedENIs is the number of network interfaces that
                  carry no pods.
                type: integer
              role:
                description: Role names the nodes' IAM role, for which the provider
                  keeps an instance profile.
                type: string
              securityGroups:
                description: SecurityGroups selects whatever matches any one selector.
                items:
                  description: SecurityGroupSelector selects security groups, by one
                    of ID, name and tags.
                  properties:
                    id:
                      type: string
                    name:
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      type: object
                  type: object
                type: array
              subnets:
                description: Subnets selects whatever matches any one selector. A
                  launch needs at least one.
                items:
                  description: SubnetSelector selects subnets, by ID or by tags. The
                    tag value "*" matches any.
                  properties:
                    id:
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      type: object
                  type: object
                type: array
              tags:
                additionalProperties:
                  type: string
                description: Tags go on instances, and on their volumes and network
                  interfaces.
                type: object
              tenancy:
                description: Tenancy says whether instances share their hosts with
                  other accounts.
                enum:
                - default
                - dedicated
                type: string
              trunkInterface:
                description: TrunkInterface says that the VPC CNI has ENABLE_POD_ENI
                  on.
                type: boolean
              userData:
                description: UserData is merged with what joins the node to the cluster.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
