package provisioning

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/internal/clock"
	"github.com/fleetpack/fleetpack/provisioning/internal/stored"
)

const (
	// maxChecksPerRound keeps a large scale-down from delaying launches: each check plans the cluster.
	maxChecksPerRound = 16
	// blockerPatience is how long a retirement waits for a blocker that may pass.
	blockerPatience = time.Minute
)

var keepRests = clock.Rests{First: 2 * time.Minute, Longest: time.Hour}

// terminator gives nodes back. They are tainted at once, so that no new pod undoes the
// decision, and drain when their replacements are ready and it has been checked again.
type terminator struct {
	// kept has the machines whose retirement was called off, so that it is not proposed again at once.
	kept   map[*machine]reprieve
	drains map[*machine]drain
	// terminatedAt is the time of the latest termination, and strayTerminatedAt
	// that of the latest one for an instance with no Node.
	terminatedAt, strayTerminatedAt clock.Instant
}

type reprieve struct {
	clock.Backoff
	cause string
}

// retirement gives back a set of nodes together.
type retirement struct {
	policy
	// record is what the Nodes show. since and drainingSince are its times on our clock.
	record               stored.Departure
	since, drainingSince clock.Instant
	// cause is in words. After a restart it is lost.
	cause string
	// proposal is what scale-down proposed. After a restart it is lost.
	proposal     *packing.Proposal
	replacements []*machine
	// blockedAt is when a check first met a blocker that may pass, and checkedAt the latest check.
	blockedAt, checkedAt clock.Instant
}

// party is a retirement with its machines.
type party struct {
	*retirement
	members []*machine
}

func newRetirement(c clock.Clock, reason packing.DisruptionReason, grace time.Duration) *retirement {
	seconds := int64((grace + time.Second - 1) / time.Second)
	return &retirement{policy: policies[reason], since: c.Now, record: stored.Departure{Reason: reason, Since: c.Time(), GraceSeconds: seconds}}
}

// undecided reports whether the retirement can still be called off.
func (r *retirement) undecided() bool { return r != nil && r.voluntary && r.drainingSince == 0 }

// waitEnds is when a voluntary retirement is called off, and another drains without its replacements.
func (r *retirement) waitEnds(options *Options) clock.Instant {
	if r.voluntary {
		return r.since.Add(2*options.JoinTimeout + options.HoldTimeout)
	}
	return r.since.Add(options.JoinTimeout)
}

// graceEnds is when the drain ends with the pods that are left, or zero for never.
func (r *retirement) graceEnds() clock.Instant {
	if r.record.GraceSeconds <= 0 {
		return 0
	}
	return r.drainingSince.Add(time.Duration(min(r.record.GraceSeconds, 1<<30)) * time.Second)
}

// marked reports whether the snapshot shows the retirement as it stands. Only then
// is the scheduler kept away, and would a new process know how far we have come.
func (m *machine) marked() bool { return m.node != nil && m.retirement.record.ShownBy(m.node) }

func newTerminator() *terminator {
	return &terminator{kept: map[*machine]reprieve{}, drains: map[*machine]drain{}}
}

func (t *terminator) clone(twins twins) *terminator {
	c := newTerminator()
	for m, kept := range t.kept {
		c.kept[twins.of(m)] = kept
	}
	return c
}

// parties returns the retirements under way in a fixed order.
func parties(fleet *tracker) (list []party) {
	places := map[*retirement]int{}
	for _, m := range fleet.all() {
		if m.retirement == nil {
			continue
		}
		if _, seen := places[m.retirement]; !seen {
			places[m.retirement], list = len(list), append(list, party{retirement: m.retirement})
		}
		p := &list[places[m.retirement]]
		p.members = append(p.members, m)
	}
	return list
}

func partyOf(fleet *tracker, r *retirement) party {
	return party{r, fleet.where(func(m *machine) bool { return m.retirement == r })}
}

func (p party) begin(out *report, cause string) {
	p.cause = cause
	for _, m := range p.members {
		m.retirement = p.retirement
		m.enter(leaving, out)
		out.emitFor(m, EventRetiring, p.record.Reason, "giving the node back: "+cause)
	}
}

func (p party) beginDrain(c clock.Clock, out *report) {
	p.drainingSince, p.record.DrainingSince = c.Now, c.Time()
	for _, m := range p.members {
		m.enter(draining, out)
	}
}

// force retires a machine for a reason that is not scale-down's.
func (t *terminator) force(v *view, out *report, fleet *tracker, f finding) {
	m, rules := f.machine, policies[f.reason]
	if old := m.retirement; old.undecided() {
		others := partyOf(fleet, old)
		others.members = slices.DeleteFunc(others.members, func(other *machine) bool { return other == m })
		t.giveUp(v, out, fleet, others, "one of its nodes is lost")
	} else if old != nil && (!rules.atOnce || old.record.Reason == f.reason || old.record.Reason == packing.DisruptionGone) {
		return
	}
	if pool := v.pools[m.pool]; pool != nil && !rules.forced {
		rules.grace = cmp.Or(rules.grace, pool.Disruption.TerminationGracePeriod)
	}
	p := party{newRetirement(v.Clock, f.reason, cmp.Or(f.grace, rules.grace)), []*machine{m}}
	if p.begin(out, f.cause); rules.atOnce {
		p.beginDrain(v.Clock, out)
	}
}

func (t *terminator) callOff(v *view, out *report, p party, cause string) {
	for _, m := range p.members {
		kept := reprieve{t.kept[m].Backoff, "giving it back was called off: " + cause}
		kept.Strike(v.Now, keepRests)
		t.kept[m], m.retirement = kept, nil
		delete(t.drains, m)
		m.enter(m.progress, out)
		out.emitFor(m, EventKept, p.record.Reason, kept.cause)
	}
}

// resume takes up what another process has written on the Nodes. For a machine that we have
// kept the memory counts, since a stale snapshot may show the retirement that was called off.
func (t *terminator) resume(v *view, out *report, fleet *tracker) {
	maps.DeleteFunc(t.kept, func(m *machine, _ reprieve) bool { return m.phase == forgotten })
	resumed := map[string]*retirement{}
	for _, m := range fleet.all() {
		if m.phase == draining && m.retirement.record.Reason == packing.DisruptionGone && m.running() {
			// An earlier listing was wrong, or the instance was started again.
			t.kept[m], m.retirement = reprieve{}, nil
			m.enter(m.progress, out)
		}
		if _, kept := t.kept[m]; kept || m.node == nil || !m.staying() {
			continue
		}
		record := stored.DepartureOf(m.node)
		if record.Reason == "" || record.Reason == packing.DisruptionGone && m.running() {
			continue
		}
		if resumed[record.String()] == nil {
			resumed[record.String()] = &retirement{policy: policies[record.Reason], record: record, since: v.At(record.Since)}
		}
		m.retirement = resumed[record.String()]
		if m.enter(leaving, out); !record.DrainingSince.IsZero() {
			m.retirement.drainingSince = v.At(record.DrainingSince)
			m.enter(draining, out)
		}
	}
}

// review calls off the retirements that can no longer be carried out.
func (t *terminator) review(v *view, out *report, fleet *tracker) {
	for _, p := range parties(fleet) {
		switch {
		case p.voluntary && p.record.Reason == packing.DisruptionEmpty && !p.undecided():
			// The snapshot's pods lagged behind its nodes.
			p.members = slices.DeleteFunc(p.members, func(m *machine) bool {
				return m.phase != draining || !m.occupied(v) || !slices.ContainsFunc(v.pods.On(m.node.Name), func(pod *corev1.Pod) bool {
					return kube.Drainable(pod) && !p.cameBack(v, pod)
				})
			})
			t.giveUp(v, out, fleet, p, "the node is not empty after all")
		case !p.undecided():
		case v.options.ScaleDown == nil:
			t.callOff(v, out, p, "scale-down is off")
		case slices.ContainsFunc(p.replacements, func(m *machine) bool { return !m.staying() || m.node == nil && !m.booting(v) }):
			t.giveUp(v, out, fleet, p, "a replacement was lost")
		case v.Now >= p.waitEnds(v.options):
			t.giveUp(v, out, fleet, p, "it took too long")
		}
	}
}

// callOffUnfit calls off each undecided retirement whose pods would need more nodes
// than it has launched, and reports whether there was one.
func (t *terminator) callOffUnfit(v *view, out *report, fleet *tracker, plan *packing.Plan) (found bool) {
	if len(plan.Nodes) == 0 {
		return false
	}
	leaving := fleet.leaving()
	for _, node := range plan.Nodes {
		for _, pod := range node.Pods {
			if m := leaving[pod.Spec.NodeName]; m != nil && m.retirement.undecided() {
				t.giveUp(v, out, fleet, partyOf(fleet, m.retirement), "pod "+kube.Name(pod).String()+" no longer fits elsewhere")
				found = true
			}
		}
	}
	return found
}

// advance lets the retirements drain whose replacements are ready, and that recheck finds nothing against.
func (t *terminator) advance(v *view, out *report, fleet *tracker, replaced func(party) bool, recheck func(party) ([]packing.Blocker, error)) {
	waiting := slices.DeleteFunc(parties(fleet), func(p party) bool { return p.drainingSince != 0 })
	slices.SortStableFunc(waiting, func(a, b party) int { return cmp.Compare(a.checkedAt, b.checkedAt) })
	checks := 0
	for _, p := range waiting {
		switch ready := replaced(p); {
		case !p.voluntary:
			if ready || v.Now >= p.waitEnds(v.options) {
				p.beginDrain(v.Clock, out)
			}
		case !ready:
		case checks == maxChecksPerRound:
			out.wakeIn(soon)
		default:
			checks, p.checkedAt = checks+1, v.Now
			if blockers, err := recheck(p); err != nil {
				out.fail("check a scale-down again", err)
			} else {
				t.judge(v, out, fleet, p, blockers)
			}
		}
	}
}

func (t *terminator) judge(v *view, out *report, fleet *tracker, p party, blockers []packing.Blocker) {
	if len(blockers) == 0 {
		p.beginDrain(v.Clock, out)
		return
	}
	// A disruption budget is briefly used up, or out of date, after each change to its
	// pods, and so is a pool's while a node that was interrupted goes.
	lasting := slices.IndexFunc(blockers, func(b packing.Blocker) bool {
		return b.Code != packing.BlockedPodBudget && b.Code != packing.BlockedBudget && b.Code != packing.BlockedNotReady
	})
	if p.blockedAt = cmp.Or(p.blockedAt, v.Now); lasting >= 0 || v.Elapsed(p.blockedAt, blockerPatience) {
		t.giveUp(v, out, fleet, p, blockers[max(lasting, 0)].Message)
	}
}

// replaced reports whether the nodes are tainted, and all that their pods wait for is ready.
func (p party) replaced(v *view, fleet *tracker, assigned *assignments, waiting *waitlist) bool {
	awaited, moving := slices.Clone(p.replacements), map[*machine][]*corev1.Pod{}
	if p.voluntary && p.proposal == nil {
		if !fleet.settled(v) {
			return false
		}
		awaited = fleet.inheritedBooting(v)
	}
	for _, m := range p.members {
		if !m.marked() {
			return m.node == nil && !p.voluntary
		}
		for _, pod := range v.pods.On(m.node.Name) {
			if _, waits := waiting.pods[pod]; waits {
				return false
			}
			if to := assigned.placeOf(pod).machine; to != nil {
				moving[to] = append(moving[to], pod)
			}
		}
		if name := v.requestName(m.pool, m.intent.Request); name != "" && p.refills {
			awaited = append(awaited, machinesByRequest(v, fleet)[name]...)
		}
	}
	return !slices.ContainsFunc(slices.AppendSeq(awaited, maps.Keys(moving)), func(m *machine) bool {
		return m.booting(v) && (!m.usable(v) || m.lacks(v, moving[m]) != "")
	})
}
