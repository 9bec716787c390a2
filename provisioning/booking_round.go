package provisioning

import (
	"context"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/internal/clock"
	"github.com/fleetpack/fleetpack/provisioning/internal/podindex"
)

// maxCapacityChecks keeps a long queue from delaying launches: each check plans the cluster.
const maxCapacityChecks = 8

var capacityCheckRests = clock.Rests{First: 10 * time.Second, Longest: time.Minute}

// seatBookings gives the booked requests their room before anything else is planned, so
// that they keep it after a restart, and when the scheduler has put pods elsewhere than we did.
func (r *round) seatBookings(ctx context.Context) {
	var standIns, consumers []*corev1.Pod
	for _, b := range r.bookings.list {
		if standIns = append(standIns, lo.Ternary(b.holdsRoom(), b.lacking, nil)...); b.bookedAt != 0 {
			consumers = append(consumers, b.consumers...)
		}
	}
	if len(standIns)+len(consumers) == 0 {
		return
	}
	pods := slices.Concat(standIns, consumers)
	plan, err := packing.Pack(ctx, r.inputWithoutBuying(pods, func(place) bool { return true }))
	if err != nil {
		return // The round's own plan meets the same error, and reports it.
	}
	r.seat(pods, plan)
	r.waiting.add(slices.DeleteFunc(standIns, func(pod *corev1.Pod) bool { return r.assignments.placeOf(pod).name() != "" }), lostRoom())
}

// inputWithoutBuying asks where the pods fit beside those that have a place which counts.
func (r *round) inputWithoutBuying(pods []*corev1.Pod, counts func(place) bool) packing.Input {
	dropped := lo.Keyify(pods)
	for _, pod := range r.view.pending {
		if at := r.assignments.placeOf(pod); at.name() == "" || !counts(at) || lo.HasKey(r.waiting.pods, pod) {
			dropped[pod] = struct{}{}
		}
	}
	input := r.input()
	// A gang that has lost pods here would give up the places of the others, so no pod is in one.
	input.Gangs = lo.Map(lo.UniqMap(slices.Concat(r.view.pending, pods), func(pod *corev1.Pod, _ int) string { return kube.Namespace(pod.Namespace) }),
		func(namespace string, _ int) packing.Gang {
			return packing.Gang{Namespace: namespace, Name: "none", Selector: &metav1.LabelSelector{}, MinCount: 1}
		})
	input.Cluster.Pods, input.Unavailable = slices.Concat(without(r.view.cluster.Pods, dropped), pods), []packing.Unavailability{{}}
	return input
}

// seat gives the pods the places that they have in the plan, or none.
func (r *round) seat(pods []*corev1.Pod, plan *packing.Plan) {
	own := lo.Keyify(pods)
	for _, pod := range pods {
		delete(r.assignments.places, podindex.IDOf(pod))
	}
	for _, node := range plan.Existing {
		r.assignments.assign(placeFor(r.tracker, node), lo.Filter(node.Pods, func(pod *corev1.Pod, _ int) bool { return lo.HasKey(own, pod) })...)
	}
}

// answerRequests gives each request its verdict, by the round's last plan.
func (r *round) answerRequests(ctx context.Context) {
	if len(r.bookings.list) == 0 {
		return
	}
	var fates fates
	if r.latestPlan != nil {
		fates = r.fatesIn(r.latestPlan)
	}
	checks := 0
	for _, b := range r.bookings.list {
		switch {
		case !b.open() || b.bookedAt != 0 || r.latestPlan == nil:
		case b.buying():
			b.verdict = fates.ofScaleUp(b.lacking)
		case b.found && fates.ready(b.lacking):
			b.verdict = capacityFound()
		case b.retry.Active(r.view.Now):
			r.out.wakeAt(b.retry.Until)
		case checks == maxCapacityChecks:
			r.out.wakeIn(soon)
		default:
			checks, b.verdict = checks+1, r.checkCapacity(ctx, b)
		}
		if update, changed := b.update(r.view.Time()); changed {
			r.out.result.Actions.UpdateRequests = append(r.out.result.Actions.UpdateRequests, update)
		}
	}
}

func capacityFound() verdict {
	return verdict{ConditionProvisioned, true, "CapacityIsFound", "running nodes have room for all the pods"}
}

// checkCapacity books room on ready nodes, if all the request's pods fit. It comes after
// the round's plan, so that it takes no room from a real pod and causes no launch.
func (r *round) checkCapacity(ctx context.Context, b *booking) verdict {
	v := r.view
	input := r.inputWithoutBuying(b.lacking, func(at place) bool { return at.machine == nil || !at.machine.booting(v) })
	for i := range input.Launching {
		input.Launching[i].Closed = true
	}
	plan, err := packing.Pack(ctx, input)
	if err != nil {
		r.out.fail("check the capacity for ProvisioningRequest "+b.key().String(), err)
		return verdict{}
	}
	fates := r.fatesIn(plan)
	if b.found = fates.ready(b.lacking); b.found {
		r.seat(b.lacking, plan)
		v.addStandIns(b.lacking)
		return capacityFound()
	}
	r.seat(b.lacking, &packing.Plan{})
	b.retry.Strike(v.Now, capacityCheckRests)
	r.out.wakeAt(b.retry.Until)
	if refusal, invalid := fates.invalid(b.lacking); invalid {
		return refusal
	}
	homeless := lo.CountBy(b.lacking, func(pod *corev1.Pod) bool { return !fates[podindex.IDOf(pod)].ready })
	message := "running nodes have no room for " + counted(homeless, "pod") + " of the request"
	// A cache that has not filled must not end a request.
	if _, noRetry, _ := b.terms(); noRetry && !v.blind {
		return failure("CapacityIsNotFound", message)
	}
	return notYet("CapacityIsNotFound", message)
}

// fates say what a plan does with the stand-ins. One that is to get a new node has none.
type fates map[podindex.ID]fate

type fate struct {
	// ready is true for a pod that has room on a node which the scheduler can use now.
	ready bool
	// reason is set for one that is left out, and waits is true if that is only until a wait of ours ends.
	reason *packing.Reason
	waits  bool
}

func (r *round) fatesIn(plan *packing.Plan) fates {
	v, all := r.view, fates{}
	nodes := lo.KeyBy(v.cluster.Nodes, func(node *corev1.Node) string { return node.Name })
	for _, existing := range plan.Existing {
		node, m := nodes[existing.Name], placeFor(r.tracker, existing).machine
		ready := node != nil && !kube.NotReady(node) && (m == nil || m.phase == open && !m.booting(v)) &&
			!slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return kube.MarksBooting(taint, nil) })
		for _, pod := range lo.Compact(existing.Pods) {
			all[podindex.IDOf(pod)] = fate{ready: ready}
		}
	}
	for i, left := range slices.Concat(plan.Skipped, plan.Unschedulable) {
		all[podindex.IDOf(left.Pod)] = fate{reason: &left.Reason, waits: i < len(plan.Skipped)}
	}
	return all
}

func (f fates) ready(pods []*corev1.Pod) bool {
	return lo.EveryBy(pods, func(pod *corev1.Pod) bool { return f[podindex.IDOf(pod)].ready })
}

// invalid has a failure if no change to the cluster could give the pods a node.
func (f fates) invalid(pods []*corev1.Pod) (verdict, bool) {
	for _, pod := range pods {
		if reason := f[podindex.IDOf(pod)].reason; reason != nil && (reason.Code == packing.ReasonInvalidPod || reason.Code == packing.ReasonUnsupported) {
			return failure("InvalidRequest", reason.String()), true
		}
	}
	return verdict{}, false
}

func (f fates) ofScaleUp(pods []*corev1.Pod) verdict {
	if f.ready(pods) {
		return verdict{ConditionProvisioned, true, "CapacityIsProvisioned", "ready nodes have room for all the pods"}
	}
	if refusal, invalid := f.invalid(pods); invalid {
		return refusal
	}
	for _, pod := range pods {
		if fate := f[podindex.IDOf(pod)]; fate.reason != nil {
			return notYet(lo.Ternary(fate.waits, "Provisioning", "CapacityIsNotFound"), fate.reason.String())
		}
	}
	return notYet("Provisioning", "waiting for the nodes to be ready")
}
