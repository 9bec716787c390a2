package provisioning

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/packing"
)

const (
	// brokenNodeGrace bounds the drain of a node whose kubelet may never finish a pod.
	brokenNodeGrace = 2 * time.Minute
	// maxChecksPerRound keeps a large scale-down from delaying launches: each check plans the cluster.
	maxChecksPerRound = 16
)

// retirement gives back a set of nodes. They are tainted at once, so that no new
// pod undoes the decision. They drain when their replacements are ready and the
// decision has been checked again.
type retirement struct {
	retirementRecord
	// proposal is what scale-down proposed. After a restart it is lost.
	proposal     *packing.Proposal
	replacements []*machine
	// blockedAt is when a check first met a blocker that may pass, and checkedAt the latest check.
	blockedAt, checkedAt time.Time
}

func (t *retirement) draining() bool { return !t.DrainingSince.IsZero() }

// voluntary reports whether scale-down proposed the retirement, which can then be
// called off until it drains.
func (t *retirement) voluntary() bool {
	switch t.Reason {
	case packing.DisruptionEmpty, packing.DisruptionUnderutilized, packing.DisruptionDrifted,
		packing.DisruptionExpired, packing.DisruptionSurplus, packing.DisruptionUnhealthy:
		return true
	}
	return false
}

func (t *retirement) undecided() bool { return t.voluntary() && !t.draining() }

// deadline is when the drain ends with the pods that are left, or zero for never.
func (t *retirement) deadline() time.Time {
	if t.GraceSeconds <= 0 {
		return time.Time{}
	}
	return t.DrainingSince.Add(time.Duration(t.GraceSeconds) * time.Second)
}

func markRetirement(node *corev1.Node, t *retirement) {
	if t == nil {
		if record, ok := retirementRecordOf(node); ok && !record.DrainingSince.IsZero() {
			delete(node.Labels, corev1.LabelNodeExcludeBalancers)
		}
		node.Spec.Taints = withoutTaint(node.Spec.Taints, TaintLeaving)
		delete(node.Annotations, annotationRetirement)
		return
	}
	node.Spec.Taints = withTaint(node.Spec.Taints, noSchedule(TaintLeaving))
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, annotationRetirement, t.String())
	if t.draining() {
		metav1.SetMetaDataLabel(&node.ObjectMeta, corev1.LabelNodeExcludeBalancers, "true")
	}
}

// marked reports whether the snapshot shows the retirement as it stands. Only then
// is the scheduler kept away, and would a new process know how far we have come.
func (m *machine) marked() bool {
	return hasTaint(m.node, TaintLeaving) && m.node.Annotations[annotationRetirement] == m.retirement.String()
}

func (r *round) gracePeriodOf(m *machine) time.Duration {
	if pool := r.pools[m.pool]; pool != nil {
		return pool.Disruption.TerminationGracePeriod
	}
	return 0
}

func (r *round) retire(machines []*machine, reason packing.DisruptionReason, message string, grace time.Duration) *retirement {
	t := &retirement{retirementRecord: retirementRecord{
		Reason: reason, Since: r.now, GraceSeconds: int64((grace + time.Second - 1) / time.Second),
	}}
	for _, m := range machines {
		if m.retirement != nil && m.retirement.undecided() {
			r.cancel(m.retirement, "one of its nodes is lost")
		}
		m.retirement = t
		r.emitFor(m, EventRetiring, string(reason), "giving the node back: "+message)
	}
	return t
}

// retireAtOnce does not wait for replacements. It overrides any other retirement.
func (r *round) retireAtOnce(m *machine, reason packing.DisruptionReason, message string, grace time.Duration) {
	if m.retirement == nil || m.retirement.Reason != reason && m.retirement.Reason != packing.DisruptionGone {
		r.retire([]*machine{m}, reason, message, grace).DrainingSince = r.now
	}
}

// cancel calls a retirement off, and lets its nodes rest so that it is not proposed again at once.
func (r *round) cancel(t *retirement, cause string) {
	for _, m := range r.sortedMachines() {
		if m.retirement != t {
			continue
		}
		m.retirement, m.keepReason = nil, "giving it back was called off: "+cause
		m.keep.strike(r.now, keepRests())
		r.emitFor(m, EventKept, string(t.Reason), m.keepReason)
		if m.node != nil {
			for _, pod := range r.podsOn[m.node.Name] {
				delete(r.pods, keyOf(pod))
			}
		}
	}
}

// retirements returns those under way in a fixed order, and their machines.
func (r *round) retirements() (order []*retirement, members map[*retirement][]*machine) {
	members = map[*retirement][]*machine{}
	for _, m := range r.sortedMachines() {
		if t := m.retirement; t != nil {
			if members[t] == nil {
				order = append(order, t)
			}
			members[t] = append(members[t], m)
		}
	}
	return order, members
}

func (r *round) leavingNodes() []string {
	var names []string
	for _, m := range r.machineOf {
		if !m.staying() {
			names = append(names, m.node.Name)
		}
	}
	slices.Sort(names)
	return names
}

// resumeRetirements takes up what an earlier process wrote on the Nodes. From then
// on the memory counts, since a stale snapshot may show a retirement that was called off.
func (r *round) resumeRetirements() {
	resumed := map[string]*retirement{}
	for _, m := range r.sortedMachines() {
		if m.node == nil || !m.firstSight {
			continue
		}
		m.firstSight = false
		if record, ok := retirementRecordOf(m.node); ok && m.retirement == nil {
			if resumed[record.String()] == nil {
				resumed[record.String()] = &retirement{retirementRecord: record}
			}
			m.retirement = resumed[record.String()]
		}
	}
}

func (r *round) cancelBrokenRetirements() {
	order, _ := r.retirements()
	for _, t := range order {
		switch {
		case !t.undecided():
		case r.options.ScaleDown == nil:
			r.cancel(t, "scale-down is off")
		case slices.ContainsFunc(t.replacements, func(m *machine) bool { return !m.staying() || m.node == nil && !r.booting(m) }):
			r.cancel(t, "a replacement was lost")
		case r.elapsed(t.Since, 2*r.options.JoinTimeout+r.options.HoldTimeout):
			r.cancel(t, "it took too long")
		}
	}
}

// cancelUnfitRetirements calls off each undecided retirement whose pods would need
// more nodes than it has launched, and reports whether there was one.
func (r *round) cancelUnfitRetirements(plan *packing.Plan) (found bool) {
	undecided := map[string]*machine{}
	for node, m := range r.machineOf {
		if m.retirement != nil && m.retirement.undecided() {
			undecided[node.Name] = m
		}
	}
	for _, node := range plan.Nodes {
		for _, pod := range node.Pods {
			if m := undecided[pod.Spec.NodeName]; m != nil && m.retirement != nil {
				r.cancel(m.retirement, "pod "+keyOf(pod).String()+" no longer fits elsewhere")
				found = true
			}
		}
	}
	return found
}

// advanceRetirements lets the retirements drain whose replacements are ready.
func (r *round) advanceRetirements(ctx context.Context) {
	order, members := r.retirements()
	slices.SortStableFunc(order, func(a, b *retirement) int { return a.checkedAt.Compare(b.checkedAt) })
	checks := 0
	for _, t := range order {
		if t.draining() || r.result.Plan == nil {
			continue
		}
		ready := r.replaced(t, members[t])
		switch {
		case !t.voluntary():
			if ready || r.elapsed(t.Since, r.options.JoinTimeout) {
				t.DrainingSince = r.now
			}
		case !ready:
		case checks == maxChecksPerRound:
			r.wakeIn(soon)
		default:
			checks++
			if t.checkedAt = r.now; r.recheck(ctx, t, members[t]) {
				t.DrainingSince = r.now
			}
		}
	}
}

// replaced reports whether the nodes are tainted, and all that their pods wait for is ready.
func (r *round) replaced(t *retirement, members []*machine) bool {
	awaited := slices.Clone(t.replacements)
	if t.voluntary() && t.proposal == nil {
		if !r.settled() {
			return false
		}
		awaited = r.inheritedBooting()
	}
	moving := map[*machine][]*corev1.Pod{}
	for _, m := range members {
		if m.node == nil {
			return !t.voluntary()
		}
		if !m.marked() {
			return false
		}
		for _, pod := range r.podsToEvict(m) {
			if _, waits := r.deferred[keyOf(pod)]; waits {
				return false
			}
			if to := r.placeOf(pod).machine; to != nil {
				awaited, moving[to] = append(awaited, to), append(moving[to], pod)
			}
		}
		if name := r.requestName(m.pool, m.intent.request); name != "" && t.Reason == DisruptionMaintenance {
			awaited = append(awaited, r.machinesByRequest()[name]...)
		}
	}
	checked := map[*machine]bool{}
	for _, m := range awaited {
		if !checked[m] && r.booting(m) && (!r.usable(m) || r.lacks(m, moving[m]) != "") {
			return false
		}
		checked[m] = true
	}
	return true
}
