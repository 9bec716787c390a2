package provisioning

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/internal/clock"
	"github.com/fleetpack/fleetpack/provisioning/internal/podindex"
)

// overlap is how long a leader may go on acting after the next has started, and so how
// long a node that another process launched is left to it. Two that bound different pods
// to one node would overfill it.
const overlap = 15 * time.Second

// handOver binds the pods of held nodes, and decides which nodes to open to the
// scheduler. A hold is lifted only after a snapshot shows its pods bound, so no
// action has to wait for another.
type handOver struct {
	// offered has the machine that we last proposed to bind each pending pod to.
	offered map[podindex.ID]*machine
	// boundAt is the latest round that proposed to bind a pod to each held machine.
	boundAt map[*machine]clock.Instant
}

// arrival is a machine whose Node is not yet open.
type arrival struct {
	*machine
	pods []*corev1.Pod
	// receiving is true if pods may be bound to it now, and busy if it must stay held for some.
	receiving, busy bool
	// contested is true while another process may be binding to it.
	contested bool
	// restrained is true while it waits for the other nodes of a gang.
	restrained bool
}

func newHandOver() *handOver {
	return &handOver{offered: map[podindex.ID]*machine{}, boundAt: map[*machine]clock.Instant{}}
}

func (r *round) handOverPods(ctx context.Context) {
	v, out := r.view, r.out
	restrained := r.gangs.restrain(v, r.tracker, r.assignments)
	arrivals := r.handOver.arrivals(v, out, r.tracker, r.assignments, restrained.machines)
	var opened []string
	for _, a := range arrivals {
		if a.receiving {
			opened = append(opened, a.node.Name)
		}
	}
	if len(opened) > 0 {
		// Binding checks nothing, so the planner checks the pods again on the real nodes.
		input, unplaced := r.input(), maps.Clone(r.waiting.pods)
		for _, pod := range v.pending {
			if r.assignments.placeOf(pod).name() == "" {
				unplaced[pod] = packing.Reason{}
			}
		}
		input.Cluster.Pods, input.Opened, input.Unavailable = without(v.cluster.Pods, unplaced), opened, []packing.Unavailability{{}}
		plan, err := packing.Pack(ctx, input)
		if err != nil {
			out.fail("check pods before binding", err)
			return
		}
		r.handOver.bind(v, out, r.assignments, arrivals, plan, restrained.pods)
	}
	r.dispatch(r.handOver.open(v, out, arrivals))
}

func (h *handOver) arrivals(v *view, out *report, fleet *tracker, assigned *assignments, restrained map[*machine]bool) (arrivals []*arrival) {
	maps.DeleteFunc(h.offered, func(id podindex.ID, _ *machine) bool { return !v.needsNode(id, nil) })
	maps.DeleteFunc(h.boundAt, func(m *machine, _ clock.Instant) bool { return m.phase != registered })
	machines := fleet.where(func(m *machine) bool { return m.phase < open && m.node != nil })
	if len(machines) == 0 {
		return nil
	}
	awaiting, vacant := assigned.awaiting(v, fleet.leaving()), map[*machine]bool{}
	for _, vacancy := range assigned.vacancies {
		vacant[vacancy.machine] = true
	}
	for _, m := range machines {
		if restrained[m] && m.intent.Gang {
			m.restrainedAt = v.Now
		}
		if m.phase == registered && (!m.held() || m.pastDeadline(v)) {
			m.enter(unheld, out)
		}
		a := &arrival{machine: m, pods: awaiting[m], contested: !v.Elapsed(m.inheritedAt, overlap), restrained: restrained[m]}
		a.receiving = m.phase == registered && !a.contested && len(a.pods) > 0 && m.usable(v)
		// The successors of the pods that are to be evicted need the room too.
		a.busy = vacant[m] || slices.ContainsFunc(a.pods, func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" })
		// But one with claims would stay down for as long as the hold lasts, and a disruption budget may wait for it.
		a.busy = a.busy && !slices.ContainsFunc(a.pods, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" && v.devices.needAllocation(pod, m.node) })
		arrivals = append(arrivals, a)
	}
	return arrivals
}

// open lifts the holds that have done their work, and returns the machines whose start has ended.
func (h *handOver) open(v *view, out *report, arrivals []*arrival) (findings []finding) {
	for _, a := range arrivals {
		m, lacks, usable := a.machine, a.lacks(v, a.pods), a.usable(v)
		if m.phase == registered && h.done(v, out, a, lacks, usable) {
			m.enter(unheld, out)
		}
		switch booting := m.booting(v); {
		case m.phase == registered:
			out.wakeAt(m.deadline(v))
		case booting && (a.restrained || !m.described(v)), m.shifted():
		case usable && lacks == "":
			m.enter(open, out)
			age := time.Duration(v.Now - m.bornAt).Round(time.Second)
			out.emitFor(m, EventNodeReady, "", fmt.Sprintf("the node is ready, %s after its launch", age))
			findings = append(findings, finding{machine: m, joined: true})
		case !booting && m.ready():
			if m.enter(open, out); lacks != "" {
				findings = append(findings, m.incomplete(v, lacks))
			}
		}
	}
	return findings
}

// incomplete returns the finding for a ready node that still lacks something at the end of its
// time. If pods run on it, it is of use as it is, unless its devices are what is paid for.
func (m *machine) incomplete(v *view, lacks string) finding {
	f := finding{machine: m, failure: "the node " + lacks}
	if m.instance != nil && (!m.occupied(v) || m.missingDevice(v, nil) != "") && !m.vetoed(v) {
		f.reason, f.cause = DisruptionUnfit, "it "+lacks
	}
	return f
}

// done reports whether the hold has no more use.
func (h *handOver) done(v *view, out *report, a *arrival, lacks string, usable bool) bool {
	// Kubernetes takes its own taint off a ready node within seconds, with no daemon's help.
	if a.contested || a.ready() && kube.HasTaint(a.node, corev1.TaintNodeNotReady) {
		return false
	}
	if lacks != "" {
		return (usable || !a.ready()) && h.boundAt[a.machine] != v.Now && a.holdsUpDaemon(v)
	}
	// The scheduler may learn of a lifted hold before it learns of our bindings, and
	// overfill the node with the pods that other nodes are about to get.
	crowded := len(out.result.Actions.Bind) > 0 && !v.Elapsed(h.boundAt[a.machine], settleLimit)
	return usable && !a.busy && !a.restrained && !crowded
}
