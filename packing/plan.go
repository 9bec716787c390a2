package packing

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/instancetypes"
)

// Plan says what to launch and where each pending pod goes. Every pending pod is
// in exactly one of Nodes, Existing, Skipped and Unschedulable.
//
// A plan points to the pods and instance types of its input, and nodes that are
// alike share their slices and maps. Treat all of it as read-only.
type Plan struct {
	Nodes    []Node
	Existing []ExistingNode
	// Skipped pods need no node from us. Unschedulable pods need one and get none.
	Skipped       []LeftOut
	Unschedulable []LeftOut
	// Unmet lists the node requests that were not met in full.
	Unmet []UnmetRequest
	// Gangs lists the gangs that have pods in Nodes or Existing, the most urgent first.
	Gangs []PlannedGang

	// Order lists the pods of Nodes and Existing in an order in which the
	// scheduler accepts each on its node, once the nodes and their daemons are there.
	Order []*corev1.Pod

	// Cost is the price of the first choices, and MaxCost that of the dearest alternatives.
	Cost, MaxCost instancetypes.Price
	// LowerBound is proven: no set of new nodes that holds the pods of Nodes costs
	// less, if each pod keeps to pools of the weight that it got here and to the
	// instance types that it may use. Existing, reserved and requested nodes are
	// taken as given, with their pods.
	LowerBound instancetypes.Price
	// Estimated is true when a first choice has an estimated price.
	Estimated bool
}

// Node is a node to launch.
type Node struct {
	Pool      string
	NodeClass string
	// Request names the [NodeRequest] that the node is for, if any.
	Request string
	// InstanceType and Offering are the first choice.
	InstanceType *instancetypes.InstanceType
	Offering     instancetypes.Offering
	// Alternatives lists up to 60 types, cheapest first, starting with the first
	// choice. Every offering of each holds the pods and keeps every rule.
	Alternatives []instancetypes.Alternative
	// Labels are those that the node must get beside its type's and its offering's:
	// the pool's name and labels, the owner, and the values chosen for open labels.
	Labels map[string]string
	Pods   []*corev1.Pod
	// Gangs names those of the pods.
	Gangs []types.NamespacedName
	// Requested sums the requests of the pods, and of the first choice's daemons.
	Requested corev1.ResourceList
}

// ExistingNode is a running or launching node that has room for pending pods.
type ExistingNode struct {
	// Name is empty for a launching node that has not registered.
	Name       string
	ProviderID string
	Pods       []*corev1.Pod
}

// LeftOut is a pod that the plan gives no node.
type LeftOut struct {
	Pod    *corev1.Pod
	Reason Reason
}

// UnmetRequest is the part of a [NodeRequest] that the plan cannot launch.
type UnmetRequest struct {
	Name    string
	Missing int
	Reason  Reason
}
