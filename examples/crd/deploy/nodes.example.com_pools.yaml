---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.20.1
  name: pools.nodes.example.com
spec:
  group: nodes.example.com
  names:
    kind: Pool
    listKind: PoolList
    plural: pools
    singular: pool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.bill
      name: Bill
      type: string
    - jsonPath: .status.fault
      name: Fault
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: |-
          Pool says what kind of nodes may be launched. Deleting it gives its nodes back,
          but not while there is no pool at all, which is likelier a mistake.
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
            description: Pool says what kind of nodes may be launched.
            properties:
              annotations:
                additionalProperties:
                  type: string
                description: Annotations are put on each node.
                type: object
              disruption:
                description: Disruption says when nodes may be given back.
                properties:
                  budgets:
                    description: Budgets all apply, so the strictest active one decides.
                      None means 10%.
                    items:
                      description: Budget limits how many of a pool's nodes are disrupted
                        at one time.
                      properties:
                        duration:
                          description: Duration is how long the budget is active after
                            each time that the schedule names.
                          pattern: ^(0|[0-9]{1,6}(\.[0-9]{1,9})?(h|m|s|ms)([0-9]{1,6}(\.[0-9]{1,9})?(m|s|ms)){0,3})$
                          type: string
                        nodes:
                          description: Nodes is a count, such as "5", or a share of
                            the pool, such as "10%".
                          pattern: ^[0-9]+%?$
                          type: string
                        reasons:
                          description: Reasons limits the budget to these reasons.
                            None means all but Unhealthy.
                          items:
                            description: DisruptionReason says why a node is given
                              back. Later releases may add reasons.
                            enum:
                            - Empty
                            - Underutilized
                            - Drifted
                            - Expired
                            - Surplus
                            - Unhealthy
                            type: string
                          type: array
                        schedule:
                          description: Schedule is a cron expression in UTC. Without
                            one the budget is always active.
                          type: string
                      required:
                      - nodes
                      type: object
                    type: array
                  consolidateAfter:
                    description: ConsolidateAfter is how long a node's pods must have
                      been unchanged.
                    pattern: ^(0|[0-9]{1,6}(\.[0-9]{1,9})?(h|m|s|ms)([0-9]{1,6}(\.[0-9]{1,9})?(m|s|ms)){0,3})$
                    type: string
                  consolidation:
                    description: Consolidation says which nodes may go to save money.
                      The default is WhenEmptyOrUnderutilized.
                    enum:
                    - WhenEmptyOrUnderutilized
                    - Balanced
                    - WhenEmpty
                    - Never
                    type: string
                  expireAfter:
                    description: ExpireAfter is the longest that a node may live.
                      The default is for ever.
                    pattern: ^(0|[0-9]{1,6}(\.[0-9]{1,9})?(h|m|s|ms)([0-9]{1,6}(\.[0-9]{1,9})?(m|s|ms)){0,3})$
                    type: string
                  terminationGracePeriod:
                    description: TerminationGracePeriod is the longest that a drain
                      may take. The default is no limit.
                    pattern: ^(0|[0-9]{1,6}(\.[0-9]{1,9})?(h|m|s|ms)([0-9]{1,6}(\.[0-9]{1,9})?(m|s|ms)){0,3})$
                    type: string
                type: object
              labels:
                additionalProperties:
                  type: string
                description: Labels are put on each node.
                type: object
              limits:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                  x-kubernetes-int-or-string: true
                description: Limits cap the total capacity of the nodes. The key "nodes"
                  caps their number.
                type: object
              maxPremiumPercent:
                description: MaxPremiumPercent caps how much dearer than a node's
                  first choice its alternatives may be.
                minimum: 0
                type: integer
              nodeClass:
                description: NodeClass names the class that says how the nodes are
                  built.
                type: string
              replicas:
                description: 'Replicas makes the pool static: it keeps that many nodes,
                  and never grows for pods.'
                minimum: 0
                type: integer
              requirements:
                description: Requirements narrow the instance types and offerings.
                items:
                  description: Requirement is a condition on one node label.
                  properties:
                    key:
                      type: string
                    minValues:
                      description: MinValues is the least number of values of the
                        label among each node's alternatives.
                      minimum: 0
                      type: integer
                    operator:
                      description: Operator compares a label with a requirement's
                        values.
                      enum:
                      - In
                      - NotIn
                      - Exists
                      - DoesNotExist
                      - Gt
                      - Lt
                      - Gte
                      - Lte
                      type: string
                    values:
                      items:
                        type: string
                      type: array
                  required:
                  - key
                  - operator
                  type: object
                type: array
              startupTaints:
                description: StartupTaints are removed by something on the node, so
                  pods need not tolerate them.
                items:
                  description: |-
                    The node this Taint is attached to has the "effect" on
                    any pod that does not tolerate the Taint.
                  properties:
                    effect:
                      description: |-
                        Required. The effect of the taint on pods
                        that do not tolerate the taint.
                        Valid effects are NoSchedule, PreferNoSchedule and NoExecute.
                      type: string
                    key:
                      description: Required. The taint key to be applied to a node.
                      type: string
                    timeAdded:
                      description: TimeAdded represents the time at which the taint
                        was added.
                      format: date-time
                      type: string
                    value:
                      description: The taint value corresponding to the taint key.
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                type: array
              taints:
                description: Taints are put on each node.
                items:
                  description: |-
                    The node this Taint is attached to has the "effect" on
                    any pod that does not tolerate the Taint.
                  properties:
                    effect:
                      description: |-
                        Required. The effect of the taint on pods
                        that do not tolerate the taint.
                        Valid effects are NoSchedule, PreferNoSchedule and NoExecute.
                      type: string
                    key:
                      description: Required. The taint key to be applied to a node.
                      type: string
                    timeAdded:
                      description: TimeAdded represents the time at which the taint
                        was added.
                      format: date-time
                      type: string
                    value:
                      description: The taint value corresponding to the taint key.
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                type: array
              weight:
                description: 'Weight orders pools: a pod goes to the heaviest that
                  can take it.'
                type: integer
            type: object
          status:
            description: PoolStatus is what the pool has, and what that costs.
            properties:
              bill:
                type: string
              fault:
                description: Fault says why the pool cannot be used.
                type: string
              nodes:
                format: int64
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
