package packing

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
)

// ResourceNodes is the key in [Pool.Limits] that limits the number of nodes.
const ResourceNodes corev1.ResourceName = "nodes"

// Pool says what kind of nodes may be launched. It mirrors Karpenter's NodePool.
type Pool struct {
	Name string
	// NodeClass is the key of the pool's types in [Input.InstanceTypes].
	NodeClass string
	// Weight orders pools: a pod goes to the heaviest that can take it, and pools
	// of equal weight compete on price.
	Weight int
	// Requirements narrow the instance types and offerings. With none on the capacity
	// type a pool buys spot, and with none on the architecture it buys either.
	// One on a custom label leaves it open: each node takes the value that its pods need.
	// MinValues does not bind a reserved node, whose capacity is certain.
	Requirements instancetypes.Requirements
	// Labels, Annotations and Taints are put on each of the pool's nodes.
	Labels      map[string]string
	Annotations map[string]string
	Taints      []corev1.Taint
	// StartupTaints are removed by something on the node, so pods need not tolerate them.
	StartupTaints []corev1.Taint
	// Limits cap the total capacity of the pool's nodes. A planned node is charged
	// for its largest alternative, and one that does not report a device for its
	// type's. The device classes gpu.nvidia.com and neuron.aws.com count as
	// nvidia.com/gpu and aws.amazon.com/neuron. No other class is counted.
	Limits corev1.ResourceList
	// MaxPremiumPercent caps how much dearer than a node's first choice its
	// alternatives may be. When it is nil, they cost up to 50% more, and beyond
	// that only as far as it takes to give EC2 a few choices.
	MaxPremiumPercent *int
	// Replicas makes the pool static: it keeps that many nodes, and never grows for pods.
	Replicas   *int
	Disruption Disruption
}
