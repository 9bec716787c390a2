package compile

import (
	"maps"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/internal/podgroup"
	"github.com/fleetpack/fleetpack/packing/internal/constraint"
	"github.com/fleetpack/fleetpack/packing/internal/device"
	"github.com/fleetpack/fleetpack/packing/internal/reason"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// Cluster is an input, compiled.
type Cluster struct {
	Setting
	*NodeList
	Input *Input
	// Pending holds the pods that have no node, sorted by name.
	Pending []*Pod
	bound   *constraint.Index
	// stored has all the pods, in no order and with gaps.
	stored []*Pod
	groups *podgroup.Directory
	fleet  func() *device.Fleet
}

// With returns the cluster with further nodes, whose indexes follow the others'.
func (c *Cluster) With(nodes ...*Node) *Cluster {
	grown, index := *c, maps.Clone(c.index)
	for i, n := range nodes {
		if n.ProviderID != "" {
			index[n.ProviderID] = len(c.Nodes) + i
		}
	}
	grown.NodeList = newNodeList(slices.Concat(c.Nodes, nodes), index)
	return &grown
}

// State is the part that a node has in a plan.
type State int8

// The states.
const (
	// Open nodes take pods, unless they are broken or marked for removal.
	Open State = iota
	// Closed nodes take none, and count for topology and limits.
	Closed
	// Leaving nodes are gone, and those of their pods that come back must be placed.
	Leaving
	// Gone nodes are gone with their pods.
	Gone
)

// Change is a question about a cluster: where would these pods go, with the nodes in these states?
type Change struct {
	// States has that of each node.
	States []State
	// Pending is sorted by name.
	Pending     []*Pod
	Assignments map[types.NamespacedName]string
	Requests    []NodeRequest
	// Arrivals are pods that have been given room already.
	Arrivals          []Arrival
	IgnorePreferences bool
	// Optional is true for a move that only saves money. It must leave no pod worse off
	// than it is now, and may leave one out instead. Nothing may be pending beside it.
	Optional bool
}

// Arrival is a pod on its way to a node.
type Arrival struct {
	Pod  *Pod
	Node int
}

// AsItIs returns the change that the input itself asks about.
func (c *Cluster) AsItIs() Change {
	change := Change{
		States: make([]State, len(c.Nodes)), Pending: c.Pending, Assignments: c.Input.Assignments, Requests: c.Input.Requests,
		IgnorePreferences: c.Options.IgnorePreferences,
	}
	for i, n := range c.Nodes {
		if n.Object != nil && n.Object.DeletionTimestamp != nil {
			// Another owner finds room for the pods of its own nodes.
			if change.States[i] = Gone; n.Owned {
				change.States[i] = Leaving
			}
		}
	}
	for _, name := range c.Input.Leaving {
		if at, found := c.Find(name); found {
			change.States[at] = Leaving
		}
	}
	return change
}

// LeftOut is a pod that gets no node.
type LeftOut struct {
	Pod    *Pod
	Reason *reason.Reason
}

// triage returns the pods to place, and those that need no node from us.
func (c *Cluster) triage(change Change) (pods []*Pod, skipped []LeftOut, nominated []Arrival, err error) {
	pods = slices.Clone(change.Pending)
	for i, state := range change.States {
		if state != Leaving {
			continue
		}
		for _, pod := range c.Nodes[i].Residents.Pods {
			if pod.ComesBack {
				pods = append(pods, pod)
			}
		}
	}
	if len(pods) > len(change.Pending) {
		slices.SortFunc(pods, ComparePods)
		err = checkDistinct(pods)
	}
	pods = slices.DeleteFunc(pods, func(pod *Pod) bool {
		why := reasonToSkip(pod)
		if name := pod.Object.Status.NominatedNodeName; why == nil && name != "" && pod.Object.Spec.NodeName == "" {
			if at, found := c.Find(name); found && change.States[at] != Leaving {
				why = &reason.Reason{Code: reason.Nominated, Temporary: true, Message: "the scheduler is making room on node " + name}
				nominated = append(nominated, Arrival{pod, at})
			}
		}
		if why != nil {
			skipped = append(skipped, LeftOut{pod, why})
		}
		return why != nil
	})
	return pods, skipped, nominated, err
}

func reasonToSkip(pod *Pod) *reason.Reason {
	switch object := pod.Object; {
	case kube.Finished(object):
		return &reason.Reason{Code: reason.Finished, Message: "the pod has finished"}
	case object.DeletionTimestamp != nil:
		return &reason.Reason{Code: reason.Deleting, Message: "the pod is being deleted"}
	case len(object.Spec.SchedulingGates) > 0:
		return &reason.Reason{Code: reason.Gated, Temporary: true, Message: "the pod waits for scheduling gate " + object.Spec.SchedulingGates[0].Name}
	case kube.DaemonSetOf(object) != "":
		return &reason.Reason{Code: reason.Daemon, Message: "a DaemonSet's pod belongs to a node that exists"}
	}
	return nil
}

// nodeOf finds the nodes of bound pods, among those whose state is at most last.
func (c *Cluster) nodeOf(states []State, last State) func(*constraint.Pod) (int, bool) {
	return func(pod *constraint.Pod) (int, bool) {
		at, found := c.Find(pod.Object.Spec.NodeName)
		return at, found && states[at] <= last
	}
}

// surroundings returns what the kinds of constraint may look at.
func (c *Cluster) surroundings(change Change, pods []*Pod, running constraint.Running) *constraint.Surroundings {
	around := &constraint.Surroundings{
		Pending: lo.Map(pods, func(pod *Pod, _ int) *constraint.Pod { return &pod.Pod }), Running: running, Storage: c.storage,
		Devices: device.NewDemands(c.devices), IgnorePreferences: change.IgnorePreferences, Optional: change.Optional, MinNodes: c.Options.MinNodes,
		Draining: slices.ContainsFunc(change.States, func(s State) bool { return s >= Leaving }),
		Home: func(pod *constraint.Pod) *target.Node {
			if at, found := c.Find(pod.Object.Spec.NodeName); found {
				return &c.Nodes[at].Node
			}
			return nil
		},
		Promised: func(pod *constraint.Pod) bool {
			at, _ := c.Find(pod.Object.Spec.NodeName)
			_, assigned := c.Find(change.Assignments[kube.Name(pod.Object)])
			return assigned && c.Nodes[at].Closed
		},
		Stays: func(node string) bool {
			at, found := c.Find(node)
			return found && change.States[at] < Leaving
		},
		AnyOpen: func(conditions target.Conditions) bool {
			return lo.SomeBy(lo.Range(len(c.Nodes)), func(i int) bool {
				return change.States[i] == Open && !c.Nodes[i].Closed && c.Nodes[i].Suits(conditions, []corev1.Toleration{{Operator: corev1.TolerationOpExists}})
			})
		},
	}
	if change.Optional && !change.IgnorePreferences {
		running.NodeOf = c.nodeOf(change.States, Leaving)
		around.Before = &constraint.Before{Running: running, Node: func(i int) *target.Node { return &c.Nodes[i].Node }}
	}
	return around
}

// running returns the pods on the nodes that stay, and what those that are on their way take.
func (c *Cluster) running(states []State, arrivals []Arrival) (constraint.Running, map[int]*kube.Amounts) {
	running := constraint.Running{
		Bound: c.bound, NodeOf: c.nodeOf(states, Closed),
		Arriving: &constraint.Index{}, Destinations: make(map[*constraint.Pod]int, len(arrivals)), Moving: map[*constraint.Pod]bool{},
	}
	requests, attached := map[int]*kube.Amounts{}, map[int]map[string]bool{}
	for _, a := range arrivals {
		if states[a.Node] >= Leaving {
			continue
		}
		// A pod may be expected on a node while it still runs on another.
		twin := new(a.Pod.Pod)
		running.Arriving.Add(twin)
		running.Moving[&a.Pod.Pod] = true
		if running.Destinations[twin] = a.Node; requests[a.Node] == nil {
			requests[a.Node] = &kube.Amounts{}
		}
		if requests[a.Node].Add(&a.Pod.Requests); !a.Pod.usesStorage {
			continue
		}
		if attached[a.Node] == nil {
			attached[a.Node] = map[string]bool{}
			maps.Copy(attached[a.Node], c.Nodes[a.Node].attached)
		}
		c.storage.Attach(requests[a.Node], twin, attached[a.Node])
	}
	return running, requests
}
