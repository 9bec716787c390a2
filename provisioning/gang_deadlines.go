package provisioning

import (
	"cmp"
	"slices"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/provisioning/internal/clock"
)

// stragglerShare is the part of the join timeout that a gang's node may lag, and that its replacement should have.
const stragglerShare = 3

// delays is what has not joined in time: the machines to give back, and the gangs that must start over.
type delays struct {
	findings []finding
	gangs    []types.NamespacedName
}

func (d *delays) giveUp(gang types.NamespacedName, machines []*machine) {
	d.gangs = append(d.gangs, gang)
	for _, m := range machines {
		d.findings = append(d.findings, finding{machine: m, reason: DisruptionPartialGang, cause: "the nodes of gang " + gang.String() + " did not all join in time"})
	}
}

// stragglers finds the machines to replace early, since a whole gang is paid for while one waits out its timeout.
func (g *gangs) stragglers(v *view, out *report, assigned *assignments) (d delays) {
	if len(g.joinedAt) == 0 {
		return d
	}
	for _, a := range g.assemblies(v, assigned) {
		machines := slices.DeleteFunc(a.machines, func(m *machine) bool { return !m.assembling(v) || m.instance == nil || m.shifted() })
		joined, awaited := lo.FilterReject(machines, func(m *machine, _ int) bool { return g.joinedAt[m] != 0 })
		if len(joined) == 0 {
			continue
		}
		for _, m := range awaited {
			deadline, early := g.patienceWith(v, m, joined, awaited)
			if out.wakeAt(deadline); v.Now < deadline {
				continue
			}
			if early {
				const lag = "the other nodes of its gang have long been ready"
				d.findings = append(d.findings, finding{machine: m, reason: DisruptionNeverJoined, cause: lag, failure: "the instance has not joined, and " + lag})
			} else if !a.ready {
				d.giveUp(a.Name, joined)
				break
			}
		}
	}
	return d
}

// patienceWith returns when to give up on a machine, and whether that leaves time to replace it. With no like
// to go by, its type may just be slow, which is worth finding out unless it is the cheaper part of the gang.
func (g *gangs) patienceWith(v *view, m *machine, joined, awaited []*machine) (deadline clock.Instant, early bool) {
	start, lag := max(m.bornAt, m.shiftedAt), v.options.JoinTimeout/stragglerShare
	if like := lo.Filter(joined, func(other *machine, _ int) bool { return other.typeName() == m.typeName() }); len(like) > 0 {
		slowest := lo.Max(lo.Map(like, func(other *machine, _ int) clock.Instant { return g.joinedAt[other] - other.bornAt }))
		return min((start + slowest).Add(lag), m.joinDeadline(v)), true
	}
	price := func(m *machine) instancetypes.Price { return m.offering(v).Price }
	if lo.SumBy(awaited, price) < lo.SumBy(joined, price) {
		return m.joinDeadline(v).Add(-lag), true
	}
	return m.joinDeadline(v), false
}

// overdue finds the gangs that have had nodes ready for a join timeout, and still cannot start.
func (g *gangs) overdue(v *view, out *report, assigned *assignments) (d delays) {
	for _, a := range g.assemblies(v, assigned) {
		machines := slices.DeleteFunc(a.machines, func(m *machine) bool { return !m.assembling(v) || m.instance == nil })
		deadline := assemblyDeadline(v, machines)
		if out.wakeAt(deadline); !a.ready && deadline != 0 && v.Now >= deadline {
			d.giveUp(a.Name, machines)
		}
	}
	return d
}

// assemblyDeadline is zero until a node is ready. It leaves the first launch its own time, and
// some to a first replacement that is late because no round has run.
func assemblyDeadline(v *view, machines []*machine) clock.Instant {
	var readyAt, replacedAt clock.Instant
	for _, m := range machines {
		if m.awaitsGang(v) {
			readyAt = min(cmp.Or(readyAt, m.registeredAt), m.registeredAt)
		}
	}
	if readyAt == 0 {
		return 0
	}
	deadline := readyAt.Add(v.options.JoinTimeout)
	for _, m := range machines {
		if m.bornAt > readyAt {
			replacedAt = min(cmp.Or(replacedAt, m.bornAt), m.bornAt)
		} else if !m.awaitsGang(v) {
			deadline = max(deadline, m.joinDeadline(v))
		}
	}
	if replacedAt > deadline {
		return replacedAt.Add(v.options.JoinTimeout / stragglerShare)
	}
	return deadline
}
