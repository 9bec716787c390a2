package plancheck

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

// offer is a node that a pool could launch.
type offer struct {
	node packing.Node
	host *Host
}

// offers lists every empty node that the pools' requirements allow, for sale or not.
func (s *snapshot) offers() []offer {
	if s.offered != nil {
		return s.offered
	}
	s.offered = []offer{}
	for i := range s.Pools {
		pool := &s.Pools[i]
		for _, labels := range s.labelChoices(pool) {
			for j := range s.InstanceTypes[pool.NodeClass] {
				s.addOffers(pool, labels, &s.InstanceTypes[pool.NodeClass][j])
			}
		}
	}
	return s.offered
}

func (s *snapshot) addOffers(pool *packing.Pool, labels map[string]string, t *instancetypes.InstanceType) {
	for _, offering := range t.Offerings {
		if !pool.Requirements.Matches(NodeLabels("offered", labels, t, offering)) {
			continue
		}
		node := packing.Node{
			Pool: pool.Name, NodeClass: pool.NodeClass, Labels: labels, InstanceType: t, Offering: offering,
			Alternatives: []instancetypes.Alternative{{InstanceType: t, Offerings: []instancetypes.Offering{offering}}},
		}
		if host := s.newHost("offered", &node, t, offering); checkLabels(pool, &node, host) == nil {
			s.offered = append(s.offered, offer{node, host})
		}
	}
}

// labelChoices returns a pool's labels with each combination of values for its open labels.
func (s *snapshot) labelChoices(pool *packing.Pool) []map[string]string {
	choices := []map[string]string{s.poolLabels(pool)}
	for _, requirement := range pool.Requirements {
		values := s.openValues(requirement)
		if _, set := choices[0][requirement.Key]; set || len(values) == 0 {
			continue
		}
		var extended []map[string]string
		for _, labels := range choices {
			for _, value := range values {
				labels = maps.Clone(labels)
				labels[requirement.Key] = value
				extended = append(extended, labels)
			}
		}
		choices = extended
	}
	return choices
}

// openValues returns values for a label that a requirement leaves open: those
// that it lists, or else those that pods select, and one more.
func (s *snapshot) openValues(requirement instancetypes.Requirement) []string {
	switch {
	case s.isCloudLabel(requirement.Key):
		return nil
	case requirement.Operator == instancetypes.In:
		return requirement.Values
	case requirement.Operator != instancetypes.Exists:
		return nil
	}
	values := sets.New("unlisted")
	for _, pod := range s.pending {
		if value, ok := pod.Spec.NodeSelector[requirement.Key]; ok {
			values.Insert(value)
		}
	}
	return sets.List(values)
}

// isCloudLabel reports whether instance types or offerings decide a label's value.
func (s *snapshot) isCloudLabel(key string) bool {
	full := instancetypes.Offering{Zone: "any", ZoneID: "any", CapacityType: instancetypes.Reserved, ReservationID: "any"}
	for _, class := range s.InstanceTypes {
		for i := range class {
			if _, ok := NodeLabels("any", nil, &class[i], full)[key]; ok {
				return true
			}
		}
	}
	return false
}

// reachableNodes returns offered nodes whose domains the spreads of a pod must
// count. It errs towards fewer: a domain that the pod may never reach need not count.
func (s *snapshot) reachableNodes(pod *corev1.Pod) []*corev1.Node {
	if len(hardSpreads(pod)) == 0 || len(affinityTerms(pod))+len(antiAffinityTerms(pod)) > 0 {
		return nil
	}
	nodes, known := s.reachable[pod]
	if !known {
		for _, offer := range s.sureOffers(pod) {
			if !s.hasUnlistedValues(s.pool(offer.node.Pool), pod) {
				nodes = append(nodes, offer.host.Node)
			}
		}
		s.reachable[pod] = nodes
	}
	return nodes
}

// hasUnlistedValues reports whether a pod spreads on a label to which a pool can give any value.
func (s *snapshot) hasUnlistedValues(pool *packing.Pool, pod *corev1.Pod) bool {
	return slices.ContainsFunc(pool.Requirements, func(r instancetypes.Requirement) bool {
		return r.Operator == instancetypes.Exists && !s.isCloudLabel(r.Key) &&
			slices.ContainsFunc(hardSpreads(pod), func(c corev1.TopologySpreadConstraint) bool { return c.TopologyKey == r.Key })
	})
}

// sureOffers lists the plain offers that would take a pod alone, from pools that nothing holds back.
func (s *snapshot) sureOffers(pod *corev1.Pod) []offer {
	var sure []offer
	world := s.emptyWorld()
	for _, offer := range s.offers() {
		pool, t, offering := s.pool(offer.node.Pool), offer.node.InstanceType, offer.node.Offering
		held := len(pool.Limits) > 0 || pool.Replicas != nil || offering.CapacityType == instancetypes.Reserved || hasMinValues(pool)
		if !held && !isLastResort(t) && s.checkPurchase(&offer.node, t, offering) == nil && world.localRefusal(pod, offer.host) == nil {
			sure = append(sure, offer)
		}
	}
	return sure
}

// Overlooked looks for an obvious place for the pods that a sound plan calls
// unschedulable: an existing node or one more node, with the rest of the plan
// left as it is. It returns the first that it finds as an error.
func Overlooked(in packing.Input, plan *packing.Plan) error {
	s := newSnapshot(in)
	w := s.newWorld(plan, FirstChoices)
	for _, step := range w.Steps {
		w.Bind(step.Pod, step.Host)
	}
	for i, left := range plan.Unschedulable {
		if AwaitsVolume(in, plan, left.Pod) {
			continue
		}
		rest := *plan
		rest.Unschedulable = slices.Delete(slices.Clone(plan.Unschedulable), i, i+1)
		rest.Order = append(slices.Clone(plan.Order), left.Pod)
		if place := w.findPlace(left.Pod, rest); place != nil {
			return fmt.Errorf("pod %s fits on %s of pool %q, but is left out: %s", Key(left.Pod), place, place.pool, left.Reason)
		}
	}
	return nil
}

// AwaitsVolume reports whether a pod shares an unbound claim with one that a plan
// places. Where else that volume can be used is not known until it exists.
func AwaitsVolume(in packing.Input, plan *packing.Plan, pod *corev1.Pod) bool {
	w := (&snapshot{Input: in}).emptyWorld()
	return slices.ContainsFunc(w.claimsOf(pod), func(claim *corev1.PersistentVolumeClaim) bool {
		return claim.Spec.VolumeName == "" &&
			slices.ContainsFunc(plan.Order, func(other *corev1.Pod) bool { return slices.Contains(w.claimsOf(other), claim) })
	})
}

// findPlace tries to complete a plan that has the pod in its order, but on no node.
func (w *World) findPlace(pod *corev1.Pod, plan packing.Plan) *Host {
	// A spread may count any domain that is on offer, so a place is obvious only if it holds with all.
	var offered []*corev1.Node
	for _, offer := range w.offers() {
		offered = append(offered, offer.host.Node)
	}
	for _, host := range w.Hosts[:len(w.Hosts)-len(plan.Nodes)] {
		usable := isReady(host.Node) && !host.Node.Spec.Unschedulable
		if usable && w.refusal(w.admitted(pod), host, offered) == nil && Check(w.Input, withPodOn(plan, pod, host, w.Hosts)) == nil {
			return host
		}
	}
	for _, offer := range w.offers() {
		node := offer.node
		node.Pods = []*corev1.Pod{pod}
		if w.pool(node.Pool).Replicas != nil || offer.host.isOverrun() || w.refusal(w.admitted(pod), offer.host, offered) != nil {
			continue
		}
		node.Requested = w.requested(&node)
		larger := plan
		larger.Nodes = append(slices.Clone(plan.Nodes), node)
		if w.checkLimits(*w.pool(node.Pool), &larger) == nil && w.checkNode(&node) == nil && Check(w.Input, priced(larger)) == nil {
			return offer.host
		}
	}
	return nil
}

func withPodOn(plan packing.Plan, pod *corev1.Pod, host *Host, hosts []*Host) *packing.Plan {
	plan.Existing = slices.Clone(plan.Existing)
	for i, node := range plan.Existing {
		if hostOf(hosts, node) == host {
			plan.Existing[i].Pods = append(slices.Clone(node.Pods), pod)
			return &plan
		}
	}
	plan.Existing = append(plan.Existing, packing.ExistingNode{Name: host.Node.Name, Pods: []*corev1.Pod{pod}})
	return &plan
}

// isOverrun reports whether a host's pods already ask for more than it has.
func (h *Host) isOverrun() bool {
	return (&Host{Node: h.Node}).lacks(Requests(h.Pods...)) != nil
}
