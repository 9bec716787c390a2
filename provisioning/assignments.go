package provisioning

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/internal/clock"
	"github.com/fleetpack/fleetpack/provisioning/internal/podindex"
)

// vacancyLife is how long a moved pod's place waits for its successor, once the pod is gone.
const vacancyLife = 15 * time.Second

// assignments remember where the plans have put the pods that need a node.
type assignments struct {
	places    map[podindex.ID]assignment
	vacancies []vacancy
	// recovered holds the inherited machines whose pods we have looked for.
	recovered map[*machine]bool
}

// place is one of our machines, or another's node.
type place struct {
	machine *machine
	node    string
}

// name returns what the planner knows the place as, or "" if it is no more.
func (p place) name() string {
	switch {
	case p.machine == nil:
		return p.node
	case !p.machine.staying():
		return ""
	case p.machine.instance == nil && p.machine.node != nil:
		return p.machine.node.Name
	}
	return p.machine.id
}

type assignment struct {
	place
	// movingFor is the controller of a pod that is running, and is to be evicted.
	movingFor types.UID
}

// vacancy is the place of an evicted pod. Its successor has another name, and
// inherits the place, since a tight plan cannot be found twice.
type vacancy struct {
	assignment
	pod    podindex.ID
	seenAt clock.Instant
}

func newAssignments() *assignments { return &assignments{places: map[podindex.ID]assignment{}} }

func (a *assignments) clone(twins twins) *assignments {
	c := &assignments{places: maps.Clone(a.places), vacancies: slices.Clone(a.vacancies), recovered: map[*machine]bool{}}
	for id, at := range c.places {
		at.machine = twins.of(at.machine)
		c.places[id] = at
	}
	for i, v := range c.vacancies {
		c.vacancies[i].machine = twins.of(v.machine)
	}
	for m := range a.recovered {
		c.recovered[twins.of(m)] = true
	}
	return c
}

// follow drops the pods that need no node any more, and passes the places of evicted pods on.
func (a *assignments) follow(v *view, leaving map[string]*machine) {
	var vacated []vacancy
	for id, at := range a.places {
		// A snapshot with no pods may be a faulty one, and the plan is hard to find again.
		if v.needsNode(id, leaving) || v.podless() && at.machine != nil && at.machine.booting(v) {
			continue
		}
		if pod := v.pods.Get(id); at.movingFor != "" && at.name() != "" && (pod == nil || !kube.Drainable(pod)) {
			vacated = append(vacated, vacancy{at, id, v.Now})
		}
		delete(a.places, id)
	}
	if len(a.places) == 0 {
		a.places = map[podindex.ID]assignment{} // A map keeps the size, and the cost, of its largest burst.
	}
	slices.SortFunc(vacated, func(a, b vacancy) int { return cmp.Compare(a.pod.String(), b.pod.String()) })
	if a.vacancies = append(a.vacancies, vacated...); len(a.vacancies) > 0 {
		a.fillVacancies(v)
	}
}

func (a *assignments) fillVacancies(v *view) {
	successors := map[types.UID][]*corev1.Pod{}
	for _, pod := range v.pending {
		if kube.Drainable(pod) && a.placeOf(pod).name() == "" {
			successors[kube.Controller(pod)] = append(successors[kube.Controller(pod)], pod)
		}
	}
	var unfilled []vacancy
	for _, vacant := range a.vacancies {
		if v.pods.Get(vacant.pod) != nil {
			vacant.seenAt = v.Now // A StatefulSet makes the successor only when the pod is gone.
		}
		switch waiting := successors[vacant.movingFor]; {
		case vacant.name() == "" || v.Elapsed(vacant.seenAt, vacancyLife):
		case len(waiting) > 0:
			a.assign(vacant.place, waiting[0])
			successors[vacant.movingFor] = waiting[1:]
		default:
			unfilled = append(unfilled, vacant)
		}
	}
	a.vacancies = unfilled
}

func (a *assignments) placeOf(pod *corev1.Pod) place { return a.places[podindex.IDOf(pod)].place }

func (a *assignments) assign(to place, pods ...*corev1.Pod) {
	for _, pod := range pods {
		at := assignment{place: to}
		if pod.Spec.NodeName != "" {
			at.movingFor = kube.Controller(pod)
		}
		a.places[podindex.IDOf(pod)] = at
	}
}

func placeFor(fleet *tracker, node packing.ExistingNode) place {
	if m := cmp.Or(fleet.machines[node.ProviderID], fleet.machines[anonymousID(node.Name)]); m != nil {
		return place{machine: m}
	}
	return place{node: node.Name}
}

func (a *assignments) assignExisting(fleet *tracker, existing []packing.ExistingNode) {
	for _, node := range existing {
		a.assign(placeFor(fleet, node), node.Pods...)
	}
}

// replace puts a new plan's places in place of all that the snapshot's pods had.
func (a *assignments) replace(v *view, fleet *tracker, plan *packing.Plan) {
	maps.DeleteFunc(a.places, func(id podindex.ID, _ assignment) bool { return v.has(id) })
	a.assignExisting(fleet, plan.Existing)
}

func (a *assignments) byName() map[types.NamespacedName]string {
	names := make(map[types.NamespacedName]string, len(a.places))
	for id, at := range a.places {
		if name := at.name(); name != "" {
			names[id.NamespacedName] = name
		}
	}
	return names
}

// awaiting returns the snapshot's pods that are meant for each machine, by name.
func (a *assignments) awaiting(v *view, leaving map[string]*machine) map[*machine][]*corev1.Pod {
	awaiting := map[*machine][]*corev1.Pod{}
	for id, at := range a.places {
		if pod := v.pods.Get(id); pod != nil && at.machine != nil && v.needsNode(id, leaving) {
			awaiting[at.machine] = append(awaiting[at.machine], pod)
		}
	}
	for _, pods := range awaiting {
		slices.SortFunc(pods, podindex.Compare)
	}
	return awaiting
}

// wanted returns the machines that a pod or headroom is meant for.
func (a *assignments) wanted(v *view) map[*machine]bool {
	wanted := map[*machine]bool{}
	for id, at := range a.places {
		wanted[at.machine] = wanted[at.machine] || v.has(id)
	}
	return wanted
}
