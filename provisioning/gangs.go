package provisioning

import (
	"cmp"
	"maps"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/internal/clock"
	"github.com/fleetpack/fleetpack/provisioning/internal/podindex"
)

// stragglerShare is the part of the join timeout that a gang's node may lag behind its like.
const stragglerShare = 3

// gangs keeps the nodes that were bought for gangs from opening until they are all ready,
// and gives back those that no whole gang wants. The instances say that they are a gang's,
// and the Nodes that they have not opened, so a restart loses nothing but the plan.
type gangs struct {
	// planned has the gangs of the latest plan.
	planned []packing.PlannedGang
	// joinedAt is when each machine that is kept from opening was first seen to be ready.
	joinedAt map[*machine]clock.Instant
}

// assembly is a planned gang, with the machines that its pods are meant for.
type assembly struct {
	packing.PlannedGang
	machines []*machine
	// ready is true once enough of its pods could run.
	ready bool
}

func newGangs() *gangs { return &gangs{joinedAt: map[*machine]clock.Instant{}} }

func (g *gangs) clone(twins twins) *gangs {
	return &gangs{g.planned, lo.MapKeys(g.joinedAt, func(_ clock.Instant, m *machine) *machine { return twins.of(m) })}
}

// assembling reports whether the machine was bought for a gang, and has been of no use yet.
func (m *machine) assembling(v *view) bool {
	return m.intent.Gang && m.phase < open && !m.initialized && !m.occupied(v)
}

// awaitsGang reports whether the machine has done its part. No deadline of its own holds then.
func (m *machine) awaitsGang(v *view) bool { return m.assembling(v) && m.lacks(v, nil) == "" }

func (g *gangs) assemblies(v *view, assigned *assignments) []assembly {
	return lo.Map(g.planned, func(gang packing.PlannedGang, _ int) assembly {
		a, ready := assembly{PlannedGang: gang}, 0
		for at, pods := range lo.GroupBy(gang.Pods, assigned.placeOf) {
			m := at.machine
			if at.name() == "" {
				continue
			}
			if m == nil || !m.booting(v) || m.usable(v) && m.lacks(v, pods) == "" && v.Elapsed(m.inheritedAt, overlap) {
				ready += len(pods)
			}
			if m != nil {
				a.machines = append(a.machines, m)
			}
		}
		slices.SortFunc(a.machines, compareMachines)
		a.ready = ready >= gang.Needed
		return a
	})
}

// stragglers returns the machines that have joined and, to be replaced, those that lag far
// behind their like. The whole gang is paid for while one waits out its own timeout.
func (g *gangs) stragglers(v *view, out *report, fleet *tracker, assigned *assignments) (findings []finding) {
	maps.DeleteFunc(g.joinedAt, func(m *machine, _ clock.Instant) bool { return !m.awaitsGang(v) })
	for _, m := range fleet.all() {
		if g.joinedAt[m] == 0 && m.awaitsGang(v) {
			g.joinedAt[m], findings = v.Now, append(findings, finding{machine: m, joined: true})
		}
	}
	if len(g.joinedAt) == 0 {
		return findings
	}
	for _, a := range g.assemblies(v, assigned) {
		slowest := map[string]clock.Instant{}
		for _, m := range a.machines {
			if g.joinedAt[m] != 0 {
				slowest[m.typeName()] = max(slowest[m.typeName()], g.joinedAt[m]-m.bornAt)
			}
		}
		for _, m := range a.machines {
			took, compared := slowest[m.typeName()]
			if !compared || g.joinedAt[m] != 0 || !m.assembling(v) || m.instance == nil || !m.booting(v) {
				continue
			}
			deadline := (max(m.bornAt, m.shiftedAt) + took).Add(v.options.JoinTimeout / stragglerShare)
			if out.wakeAt(deadline); v.Now >= deadline {
				const lag = "the other nodes of its gang have long been ready"
				findings = append(findings, finding{machine: m, reason: DisruptionNeverJoined, cause: lag, failure: "the instance has not joined, and " + lag})
			}
		}
	}
	return lo.UniqBy(findings, func(f finding) *machine { return f.machine })
}

// unwanted takes in a new plan, and returns the machines of the gangs that it places elsewhere or not at all.
// partial is true if the plan lacks pods only for the moment.
func (g *gangs) unwanted(v *view, fleet *tracker, assigned *assignments, plan *packing.Plan, partial bool) (findings []finding) {
	g.planned = plan.Gangs
	machines := fleet.where(func(m *machine) bool { return m.assembling(v) && m.instance != nil })
	if len(machines) == 0 || !fleet.settled(v) || v.blind && v.podless() {
		return nil
	}
	wanted := lo.Keyify(lo.Map(assigned.vacancies, func(vacant vacancy, _ int) *machine { return vacant.machine }))
	for _, gang := range plan.Gangs {
		for _, pod := range gang.Pods {
			wanted[assigned.placeOf(pod).machine] = struct{}{}
		}
	}
	anyWaits := slices.ContainsFunc(v.pending, func(pod *corev1.Pod) bool { return v.groups.Of(pod) != nil })
	for _, m := range machines {
		// An earlier process's instance may run a gang, on a Node that the snapshot lacks.
		unseen := m.node == nil && (m.progress >= registered || m.inheritedAt != 0 && !anyWaits) || m.shifted()
		if !lo.HasKey(wanted, m) && !unseen && (!partial || v.Elapsed(m.bornAt, v.options.JoinTimeout)) {
			findings = append(findings, finding{machine: m, reason: DisruptionPartialGang, cause: "it was bought for a gang that cannot start on it"})
		}
	}
	return findings
}

// overdue returns the gangs that have had nodes ready for a join timeout and still cannot start, and their machines.
func (g *gangs) overdue(v *view, out *report, assigned *assignments) (late []types.NamespacedName, findings []finding) {
	for _, a := range g.assemblies(v, assigned) {
		machines := slices.DeleteFunc(a.machines, func(m *machine) bool { return !m.assembling(v) || m.instance == nil })
		deadline := assemblyDeadline(v, machines)
		if out.wakeAt(deadline); a.ready || deadline == 0 || v.Now < deadline {
			continue
		}
		late = append(late, a.Name)
		for _, m := range machines {
			findings = append(findings, finding{machine: m, reason: DisruptionPartialGang, cause: "the nodes of gang " + a.Name.String() + " did not all join in time"})
		}
	}
	return late, lo.UniqBy(findings, func(f finding) *machine { return f.machine })
}

// assemblyDeadline leaves the first launch its own time, and the first replacement some. It is zero until a node is ready.
func assemblyDeadline(v *view, machines []*machine) clock.Instant {
	var readyAt, replacedAt, deadline clock.Instant
	for _, m := range machines {
		if m.awaitsGang(v) {
			readyAt = min(cmp.Or(readyAt, m.registeredAt), m.registeredAt)
		}
	}
	if readyAt == 0 {
		return 0
	}
	for _, m := range machines {
		if m.bornAt > readyAt {
			replacedAt = min(cmp.Or(replacedAt, m.bornAt), m.bornAt)
		} else if !m.awaitsGang(v) {
			deadline = max(deadline, m.joinDeadline(v))
		}
	}
	return max(deadline, readyAt.Add(v.options.JoinTimeout), replacedAt.Add(v.options.JoinTimeout/stragglerShare))
}

// restraint is what must wait for the rest of a gang: pods to be bound, and machines to be opened.
type restraint struct {
	pods     map[podindex.ID]bool
	machines map[*machine]bool
}

func (g *gangs) restrain(v *view, fleet *tracker, assigned *assignments) restraint {
	r := restraint{map[podindex.ID]bool{}, map[*machine]bool{}}
	for _, m := range fleet.where(func(m *machine) bool { return m.assembling(v) }) {
		r.machines[m] = true
	}
	ready, unready := lo.FilterReject(g.assemblies(v, assigned), func(a assembly, _ int) bool { return a.ready })
	for _, a := range ready {
		for _, m := range a.machines {
			delete(r.machines, m)
		}
	}
	for _, a := range unready {
		for _, pod := range a.Pods {
			r.pods[podindex.IDOf(pod)] = true
		}
		// A ready gang that shares a node must not wait for this one, unless we can bind it there.
		for _, m := range a.machines {
			r.machines[m] = r.machines[m] || m.held()
		}
	}
	return r
}
