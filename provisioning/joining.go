package provisioning

import (
	"fmt"
	"slices"

	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/internal/suspect"
)

// joining keeps launches away from where nodes fail to join, and tries there again with one node.
type joining struct{ record *suspect.Record }

func (m *machine) scope(v *view) suspect.Scope {
	var labels map[string]string
	if t := m.instanceType(v); t != nil {
		labels = t.Labels
	}
	return suspect.ScopeOf(m.pool, m.offering(v).Zone, labels)
}

// note takes in which machines have joined, and which have failed to.
func (j joining) note(v *view, out *report, fleet *tracker, findings []finding) {
	for _, f := range findings {
		m := f.machine
		if f.joined {
			j.record.Joined(m.scope(v), m.bornAt)
		}
		if f.failure != "" {
			out.emitFor(m, EventJoinFailed, "", f.failure)
			// One that failed before our time says little of the pool as it is now.
			if m.joinDeadline(v) >= fleet.startedAt {
				j.record.Failed(m.scope(v), m.bornAt)
			}
		}
	}
	for _, s := range j.record.Review(v.Now) {
		if code, message := describeSuspect(v, s); code == ReasonPoolPaused {
			out.emit(Event{Kind: EventPoolPaused, Pool: s.Pool, Message: "the pool is " + message})
		} else {
			out.emit(Event{Kind: EventAvoiding, Reason: string(code), Pool: s.Pool, Message: "some of the pool's offerings are " + message})
		}
	}
}

func describeSuspect(v *view, s suspect.Suspect) (packing.ReasonCode, string) {
	until, nodes := "while one node tries again", counted(s.Failures, "node")
	if s.Rest.Active(v.Now) {
		until = "until " + v.Format(s.Rest.Until)
	}
	if len(s.Requirements()) == 0 {
		return ReasonPoolPaused, fmt.Sprintf("paused %s: %s in a row failed to join", until, nodes)
	}
	return ReasonJoinFailures, fmt.Sprintf("avoided %s: %s (%s) failed to join", until, nodes, s.Scope)
}

// closed reports whether the suspect is resting, or has its one node on the way.
func closed(v *view, fleet *tracker, s suspect.Suspect) bool {
	return s.Rest.Active(v.Now) || s.Conclusive() && slices.ContainsFunc(fleet.all(), func(m *machine) bool {
		return m.phase < open && m.booting(v) && s.Contains(m.scope(v))
	})
}

func (j joining) resting(v *view, fleet *tracker) (list []resting) {
	for _, s := range j.record.Suspects() {
		if closed(v, fleet, s) {
			code, message := describeSuspect(v, s)
			list = append(list, resting{packing.Unavailability{Pool: s.Pool, Requirements: s.Requirements(), Code: code, Message: message}, s.Rest.Until})
		}
	}
	return list
}

func (j joining) unavailable(v *view, fleet *tracker) []packing.Unavailability {
	return lo.Map(j.resting(v, fleet), func(r resting, _ int) packing.Unavailability { return r.Unavailability })
}

func (j joining) avoided(v *view, fleet *tracker) []Avoidance {
	return lo.Map(j.resting(v, fleet), func(r resting, _ int) Avoidance { return r.avoidance(v) })
}

// relent opens what is avoided on thin evidence, if the plan leaves something waiting
// for it, and reports whether it did.
func (j joining) relent(v *view, plan *packing.Plan) (found bool) {
	if len(j.record.Suspects()) == 0 {
		return false
	}
	excuse := func(reason packing.Reason) {
		for _, pool := range reason.Pools {
			// A spread that lacks the avoided zone is blamed on the spread.
			if slices.ContainsFunc(pool.Misses, func(miss packing.Miss) bool {
				return miss.Code == ReasonJoinFailures || miss.Code == packing.ReasonTopology
			}) {
				found = j.record.Excuse(v.Now, pool.Pool) || found
			}
		}
	}
	for _, left := range plan.Unschedulable {
		excuse(left.Reason)
	}
	for _, unmet := range plan.Unmet {
		excuse(unmet.Reason)
	}
	return found
}

// excuseAll opens all that is avoided on thin evidence, and reports whether there was any.
func (j joining) excuseAll(v *view) (found bool) {
	for _, pool := range v.poolList {
		found = j.record.Excuse(v.Now, pool.Name) || found
	}
	return found
}

// gate returns a function that is asked, for one set of nodes after another, whether
// they may be launched. Only the first set that may land in a conclusive suspect can.
func (j joining) gate() func(nodes ...packing.Node) bool {
	probed := map[suspect.Scope]bool{}
	return func(nodes ...packing.Node) bool {
		touched := slices.DeleteFunc(slices.Clone(j.record.Suspects()), func(s suspect.Suspect) bool {
			return !s.Conclusive() || !slices.ContainsFunc(nodes, func(node packing.Node) bool { return mayLandIn(s.Scope, node) })
		})
		if slices.ContainsFunc(touched, func(s suspect.Suspect) bool { return probed[s.Scope] }) {
			return false
		}
		for _, s := range touched {
			probed[s.Scope] = true
		}
		return true
	}
}

func mayLandIn(scope suspect.Scope, node packing.Node) bool {
	return slices.ContainsFunc(node.Alternatives, func(a instancetypes.Alternative) bool {
		return slices.ContainsFunc(a.Offerings, func(o instancetypes.Offering) bool {
			return scope.Contains(suspect.ScopeOf(node.Pool, o.Zone, a.InstanceType.Labels))
		})
	})
}

func (j joining) wakeAfterRests(out *report) {
	for _, s := range j.record.Suspects() {
		out.wakeAt(s.Rest.Until)
	}
}
