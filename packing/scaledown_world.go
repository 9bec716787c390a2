package packing

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/eviction"
	"github.com/fleetpack/fleetpack/internal/nodelabels"
	"github.com/fleetpack/fleetpack/packing/internal/rehearsal"
)

// shrinkWorld is the cluster that trials start from. Nothing is pending in it:
// each pod that is on its way has a stand-in bound where it is going, and each
// node that is on its way has a stand-in that takes no more.
//
// The nodes of accepted proposals stay in it, closed, beside their replacements.
// So a later proposal holds whether or not the earlier ones are carried out.
type shrinkWorld struct {
	pods   []*corev1.Pod
	coming []*corev1.Node
	// standIns names the stand-ins of launching nodes, by provider ID.
	standIns map[string]string
	types    map[string][]instancetypes.InstanceType
	// moved is true once a proposal moves pods, and tangled once one moves pods
	// with topology rules that reach beyond a node. Room can be set aside, but
	// such rules hold for only one outcome, so that proposal must be the only move.
	moved, tangled bool
	// shrunk is true once there is any proposal. Even an empty node has daemons,
	// which a pod with affinity may be counting on.
	shrunk bool
}

func (w *shrinkWorld) defers(n *shrinkNode, reason DisruptionReason) bool {
	return n.needsPlan(reason) && (w.tangled || w.moved && n.tangled()) || w.shrunk && slices.ContainsFunc(n.evicted, shrinkNeedsPartner)
}

func shrinkNeedsPartner(pod *corev1.Pod) bool {
	affinity := pod.Spec.Affinity
	return affinity != nil && affinity.PodAffinity != nil && len(affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0
}

func (n *shrinkNode) needsPlan(reason DisruptionReason) bool {
	return reason != DisruptionGone && (len(n.evicted) > 0 || n.request(reason) != nil)
}

func (n *shrinkNode) tangled() bool {
	return slices.ContainsFunc(n.evicted, func(pod *corev1.Pod) bool {
		hard := func(c corev1.TopologySpreadConstraint) bool { return c.WhenUnsatisfiable != corev1.ScheduleAnyway }
		wide := func(t corev1.PodAffinityTerm) bool { return t.TopologyKey != corev1.LabelHostname }
		affinity := pod.Spec.Affinity
		return slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, hard) || shrinkNeedsPartner(pod) ||
			affinity != nil && affinity.PodAntiAffinity != nil && slices.ContainsFunc(affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, wide)
	})
}

// departed reports whether the node is left out of the world, its pods having
// been given room elsewhere.
func (n *shrinkNode) departed() bool { return n.leaving || n.facts.Gone }

// view returns the Node as a trial sees it.
func (n *shrinkNode) view(closed bool) *corev1.Node {
	if !closed {
		return n.Node
	}
	if n.shut == nil {
		n.shut = shrinkFull(n.Node)
		// Spreads do not wait for a node with this taint. If they did, two nodes in a
		// zone that their pool has left could each keep the other for ever.
		if n.drift != "" || n.starting {
			n.shut.Spec.Taints = append(slices.Clip(n.Spec.Taints), corev1.Taint{Key: nodelabels.LeavingTaint, Effect: corev1.TaintEffectPreferNoSchedule})
		}
	}
	return n.shut
}

// shrinkFull returns a copy of the node with no room for a pod. It still counts for
// topology and limits, and is too old for Pack to expect more of it.
func shrinkFull(node *corev1.Node) *corev1.Node {
	full := *node
	full.CreationTimestamp = metav1.Unix(1, 0)
	full.Status.Allocatable = corev1.ResourceList{}
	maps.Copy(full.Status.Allocatable, node.Status.Allocatable)
	full.Status.Allocatable[corev1.ResourcePods] = resource.Quantity{}
	return &full
}

// settle builds the world, by planning the pods that need room whatever we decide.
func (s *shrinker) settle(ctx context.Context) error {
	input := s.input
	input.Cluster.Nodes, input.Leaving = nil, nil
	input.Assignments = map[types.NamespacedName]string{}
	for _, proposal := range s.underWay {
		proposal.assign(input.Assignments, proposal.Launched)
	}
	maps.Copy(input.Assignments, s.input.Assignments)
	for _, n := range s.nodes {
		input.Cluster.Nodes = append(input.Cluster.Nodes, n.view(n.closed))
		if n.departed() {
			input.Leaving = append(input.Leaving, n.Name)
		} else {
			s.world.pods = append(s.world.pods, n.pods...)
		}
	}
	plan, err := Pack(ctx, input)
	if err != nil {
		return err
	}
	s.world.types, s.world.standIns = s.input.InstanceTypes, map[string]string{}
	for _, launching := range s.input.Launching {
		s.expectLaunching(launching)
	}
	for _, skipped := range plan.Skipped {
		if skipped.Reason.Code == ReasonNominated {
			s.expectPods(skipped.Pod.Status.NominatedNodeName, []*corev1.Pod{skipped.Pod})
		}
	}
	s.expect(plan.Existing, plan.Nodes)
	return nil
}

// assign records where the proposal's pods go, given its replacements' IDs.
func (p Proposal) assign(assignments map[types.NamespacedName]string, ids []string) {
	for _, existing := range p.Existing {
		for _, pod := range existing.Pods {
			assignments[eviction.Name(pod)] = existing.Name
		}
	}
	for i, id := range ids[:min(len(ids), len(p.Replacements))] {
		for _, pod := range p.Replacements[i].Pods {
			assignments[eviction.Name(pod)] = id
		}
	}
}

// expect adds a plan's outcome to the world.
func (s *shrinker) expect(existing []ExistingNode, nodes []Node) {
	for _, node := range existing {
		name := node.Name
		if name == "" {
			name = s.world.standIns[node.ProviderID]
		}
		s.expectPods(name, node.Pods)
	}
	for _, planned := range nodes {
		node := s.standIn(planned.launching(""))
		for _, alternative := range planned.Alternatives {
			for name, amount := range alternative.InstanceType.Capacity {
				if amount.Cmp(node.Status.Capacity[name]) > 0 {
					node.Status.Capacity[name] = amount
				}
			}
		}
		s.world.coming = append(s.world.coming, shrinkFull(node))
		s.expectPods(node.Name, planned.Pods)
		s.world.reserve(planned)
	}
}

func (s *shrinker) expectPods(name string, pods []*corev1.Pod) {
	n := s.byID[name]
	for _, pod := range pods {
		standIn := *pod
		standIn.Name, standIn.UID, standIn.Spec.NodeName = fmt.Sprintf("%s.expected-%d", pod.Name, len(s.world.pods)), "", name
		s.world.pods = append(s.world.pods, &standIn)
		if n != nil {
			n.awaited, n.used = true, n.used.Plus(rehearsal.Requests(pod))
		}
	}
}

func (s *shrinker) expectLaunching(launching LaunchingNode) {
	node := s.standIn(launching)
	if n := s.byID[launching.ProviderID]; n != nil {
		// The Node may lack the labels and capacity by which its pool is charged.
		node.Name = n.Name
		node.Labels[corev1.LabelHostname] = n.Name
		maps.Copy(node.Labels, n.Labels)
		n.shut = shrinkFull(node)
		return
	}
	s.world.standIns[launching.ProviderID] = node.Name
	s.world.coming = append(s.world.coming, shrinkFull(node))
}

func (n Node) launching(id string) LaunchingNode {
	return LaunchingNode{ProviderID: id, Pool: n.Pool, InstanceType: n.InstanceType, Offering: n.Offering, Labels: n.Labels}
}

// standIn returns the Node that a launch will become.
func (s *shrinker) standIn(launching LaunchingNode) *corev1.Node {
	name := fmt.Sprintf("expected-%d.fleetpack.io", len(s.world.coming))
	labels := map[string]string{corev1.LabelHostname: name, instancetypes.LabelNodePool: launching.Pool, nodelabels.Owner: s.input.OwnerID}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}
	node.Status.Capacity = corev1.ResourceList{}
	if launching.InstanceType != nil {
		maps.Copy(labels, launching.InstanceType.Labels)
		maps.Copy(node.Status.Capacity, launching.InstanceType.Capacity)
		node.Status.Allocatable = launching.InstanceType.Allocatable
		for _, key := range []string{corev1.LabelTopologyZone, instancetypes.LabelZoneID, instancetypes.LabelCapacityType, instancetypes.LabelReservationID} {
			if value, present := shrinkLabel(launching.InstanceType, launching.Offering, key); present {
				labels[key] = value
			}
		}
	}
	maps.Copy(labels, launching.Labels)
	if pool := s.pools[launching.Pool]; pool != nil {
		node.Spec.Taints = pool.Taints
	}
	return node
}

// reserve takes one instance off each reservation that the node may use.
func (w *shrinkWorld) reserve(node Node) {
	if node.Offering.CapacityType != instancetypes.Reserved {
		return
	}
	ids := map[string]bool{}
	for _, alternative := range node.Alternatives {
		for _, offering := range alternative.Offerings {
			ids[offering.ReservationID] = true
		}
	}
	used := func(o instancetypes.Offering) bool {
		return o.CapacityType == instancetypes.Reserved && ids[o.ReservationID] && o.ReservationFree > 0
	}
	w.types = maps.Clone(w.types)
	for class, all := range w.types {
		all = slices.Clone(all)
		w.types[class] = all
		for i := range all {
			if !slices.ContainsFunc(all[i].Offerings, used) {
				continue
			}
			all[i].Offerings = slices.Clone(all[i].Offerings)
			for j, offering := range all[i].Offerings {
				if used(offering) {
					all[i].Offerings[j].ReservationFree--
				}
			}
		}
	}
}
