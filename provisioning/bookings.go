package provisioning

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/internal/admission"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/internal/podindex"
)

// maxStandIns bounds the pods of all the requests that are served at one time.
const maxStandIns = 100_000

// bookings serves ProvisioningRequests. Each has stand-in pods, and its room is their
// assignments: so plans keep it from other pods and requests, and scale-down leaves it alone.
type bookings struct {
	// list has those that hold room first, and then the oldest.
	list []*booking
}

func (bs *bookings) clone() *bookings {
	return &bookings{lo.Map(bs.list, func(b *booking, _ int) *booking { return new(*b) })}
}

// receive takes in the snapshot's requests, and returns all their stand-ins.
func (bs *bookings) receive(v *view, out *report, snapshot *Snapshot) (pods []*corev1.Pod) {
	known, seen := lo.KeyBy(bs.list, (*booking).key), map[types.NamespacedName]bool{}
	bs.list = nil
	for i, request := range snapshot.ProvisioningRequests {
		key := request.key()
		switch {
		case request.Name == "":
			out.fail("snapshot", fmt.Errorf("ProvisioningRequests[%d] has no name", i))
		case seen[key]:
			out.fail("snapshot", fmt.Errorf("ProvisioningRequest %s is listed twice, and only its first entry counts", key))
		case request.live():
			b := &booking{}
			if old := known[key]; old != nil && old.UID == request.UID && old.CreatedAt.Equal(request.CreatedAt) {
				b = old
			}
			b.review(v, out, request)
			bs.list = append(bs.list, b)
		}
		seen[key] = true
	}
	slices.SortFunc(bs.list, func(a, b *booking) int {
		rank := func(b *booking) int { return lo.Ternary(b.holdsRoom(), 0, 1) }
		return cmp.Or(rank(a)-rank(b), cmp.Compare(a.createdAt, b.createdAt), cmp.Compare(a.key().String(), b.key().String()))
	})
	bs.queueLargest()
	rules := sync.OnceValue(func() *admission.Rules {
		c := &snapshot.Cluster
		rules := admission.NewRules(lo.Compact(c.LimitRanges), lo.Compact(c.RuntimeClasses), lo.Compact(c.PriorityClasses))
		rules.TolerateExtendedResources = v.options.Packing.TolerateExtendedResources
		return rules
	})
	for _, b := range bs.list {
		// A booking outlasts its templates.
		if complete := !slices.ContainsFunc(b.PodSets, func(set PodSet) bool { return set.Template == nil }); b.open() && complete && !b.standIns.madeFor(b.PodSets) {
			var err error
			if b.standIns, err = newStandIns(&b.ProvisioningRequest, v.Wall(b.createdAt), rules()); err != nil {
				b.verdict = failure("InvalidRequest", err.Error())
			}
		}
		if !b.open() {
			b.standIns, b.found = standIns{}, false
		}
		pods = append(pods, b.standIns.all()...)
	}
	return pods
}

// queueLargest keeps to maxStandIns. The smallest go first, or one vast request that
// can never be met would hold up all the others.
func (bs *bookings) queueLargest() {
	served := lo.Filter(bs.list, func(b *booking, _ int) bool { return b.open() })
	slices.SortStableFunc(served, func(a, b *booking) int {
		return lo.Ternary(a.holdsRoom(), 0, a.size()) - lo.Ternary(b.holdsRoom(), 0, b.size())
	})
	total := 0
	for _, b := range served {
		if total += b.size(); total > maxStandIns && !b.holdsRoom() {
			b.verdict = notYet("Queued", fmt.Sprintf("smaller requests are served first, %d pods at a time", maxStandIns))
		}
	}
}

// follow returns each stand-in, with whether it is to be planned for, and the real pods
// that are. It puts on the list those that must wait for their request.
func (bs *bookings) follow(v *view, assigned *assignments, list *waitlist) (planned map[podindex.ID]bool, consumers map[*corev1.Pod]bool) {
	if len(bs.list) == 0 {
		return nil, nil
	}
	planned, consumers = map[podindex.ID]bool{}, map[*corev1.Pod]bool{}
	for _, b := range bs.list {
		for _, pod := range b.standIns.all() {
			planned[podindex.IDOf(pod)] = false
		}
		if b.follow(v); b.holdsRoom() || b.buying() {
			for _, pod := range b.lacking {
				planned[podindex.IDOf(pod)] = true
			}
		}
		for _, pod := range b.consumers {
			if consumers[pod] = true; b.bookedAt == 0 {
				list.pods[pod] = packing.Reason{Code: ReasonProvisioningRequest, Temporary: true, Message: "waiting for ProvisioningRequest " + b.Name}
			}
		}
	}
	maps.DeleteFunc(assigned.places, func(id podindex.ID, _ assignment) bool {
		wanted, standIn := planned[id]
		return standIn && !wanted
	})
	return planned, consumers
}

// gangs makes each launch all or nothing: a MinCount of zero means all the pods. The other requests
// are declared too, with a MinCount of one, so that their stand-ins join no gang that their templates name.
func (bs *bookings) gangs() (gangs []packing.Gang) {
	for _, b := range bs.list {
		if len(b.lacking) > 0 {
			gang := packing.Gang{
				Namespace: b.Namespace, Name: "ProvisioningRequest/" + b.Name, MinCount: 1,
				Selector: &metav1.LabelSelector{MatchLabels: map[string]string{labelStandIn: standInKey(&b.ProvisioningRequest)}},
			}
			if b.buying() {
				gang.MinCount, gang.TopologyKey = 0, b.standIns.topologyKey()
			}
			gangs = append(gangs, gang)
		}
	}
	return gangs
}

// withhold puts on the list the booked stand-ins that the plan buys for, and reports whether there were any.
func (bs *bookings) withhold(plan *packing.Plan, list *waitlist) (found bool) {
	if len(bs.list) == 0 || len(plan.Nodes) == 0 {
		return false
	}
	bought := lo.Keyify(lo.FlatMap(plan.Nodes, func(node packing.Node, _ int) []*corev1.Pod { return node.Pods }))
	for _, b := range bs.list {
		needy := lo.Filter(b.lacking, func(pod *corev1.Pod, _ int) bool { return b.holdsRoom() && lo.HasKey(bought, pod) })
		list.add(needy, lostRoom())
		found = found || len(needy) > 0
	}
	return found
}

func lostRoom() packing.Reason {
	return packing.Reason{Code: ReasonProvisioningRequest, Temporary: true, Message: "the room that was booked is gone, and the real pod will get a node"}
}

// vetoes says why the machines that hold a request's room must stay. The planner would
// keep the room from consolidation by itself, but not from drift or expiry.
func (bs *bookings) vetoes(assigned *assignments) map[*machine]string {
	vetoes := map[*machine]string{}
	for _, b := range bs.list {
		for _, pod := range b.lacking {
			if m := assigned.placeOf(pod).machine; m != nil && vetoes[m] == "" {
				vetoes[m] = "it has room that is booked for ProvisioningRequest " + b.key().String()
			}
		}
	}
	return vetoes
}
