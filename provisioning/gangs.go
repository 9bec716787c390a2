package provisioning

import (
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/internal/clock"
	"github.com/fleetpack/fleetpack/provisioning/internal/podindex"
)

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
			if m == nil || m.progress == open || m.usable(v) && m.lacks(v, pods) == "" && v.Elapsed(m.inheritedAt, overlap) {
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

// joined returns the machines that have become ready since the last round, though they do not open yet.
func (g *gangs) joined(v *view, fleet *tracker) (findings []finding) {
	maps.DeleteFunc(g.joinedAt, func(m *machine, _ clock.Instant) bool { return !m.awaitsGang(v) })
	for _, m := range fleet.all() {
		if g.joinedAt[m] == 0 && m.awaitsGang(v) {
			g.joinedAt[m], findings = v.Now, append(findings, finding{machine: m, joined: true})
		}
	}
	return findings
}

// unwanted returns the machines of the gangs that the latest plan places elsewhere or not at all.
// partial is true if the plan lacks pods only for the moment.
func (g *gangs) unwanted(v *view, fleet *tracker, assigned *assignments, partial bool) (findings []finding) {
	machines := fleet.where(func(m *machine) bool { return m.assembling(v) && m.instance != nil })
	if len(machines) == 0 || !fleet.settled(v) || v.blind && v.podless() {
		return nil
	}
	wanted := lo.Keyify(lo.Map(assigned.vacancies, func(vacant vacancy, _ int) *machine { return vacant.machine }))
	for _, gang := range g.planned {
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
	if len(r.machines) > 0 {
		// Any other pod would keep its node from being given back, if the gang cannot start.
		for id, at := range assigned.places {
			if r.machines[at.machine] {
				r.pods[id] = true
			}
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

// gangMayFinish reports whether the machine runs a gang's pod, and its maintenance is further off than a replacement and a drain take.
func (m *machine) gangMayFinish(v *view) bool {
	return m.maintenanceAt().Sub(v.Time()) > v.options.JoinTimeout+time.Hour && m.runsGang(v)
}

func (m *machine) runsGang(v *view) bool {
	return m.node != nil && slices.ContainsFunc(v.pods.On(m.node.Name), func(pod *corev1.Pod) bool { return kube.Drainable(pod) && v.groups.Of(pod).Inseparable() })
}
