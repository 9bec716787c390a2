package provisioning

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/internal/eviction"
	"github.com/fleetpack/fleetpack/packing"
)

const (
	// stuckPodGrace is how long past its deletion time a pod may hold a drain up.
	stuckPodGrace = time.Minute
	// detachTimeout bounds the wait for volumes. A daemon's never detach.
	detachTimeout = 2 * time.Minute
	// criticalPriority is that of system-cluster-critical.
	criticalPriority = 2_000_000_000
)

// podsToEvict returns the pods that stand between a node and its termination. A pod
// that came during the drain despite the taint would only come back again.
func (r *round) podsToEvict(m *machine) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(r.podsOn[m.node.Name]), func(pod *corev1.Pod) bool {
		t := m.retirement
		return !eviction.Needed(pod) ||
			t != nil && t.draining() && pod.CreationTimestamp.After(t.DrainingSince) && !eviction.Protected(pod, r.now) &&
				tolerates(&pod.Spec, []corev1.Taint{noSchedule(TaintLeaving)})
	})
}

func (r *round) drain() {
	for _, m := range r.sortedMachines() {
		t := m.retirement
		if t == nil || !t.draining() || t.Reason == packing.DisruptionGone || m.node == nil || m.terminated() || !m.marked() {
			continue
		}
		pods := r.podsToEvict(m)
		stopping := slices.ContainsFunc(r.podsOn[m.node.Name], func(pod *corev1.Pod) bool {
			return pod.DeletionTimestamp != nil && !eviction.Finished(pod) && !eviction.PartOfNode(pod) &&
				!r.elapsed(pod.DeletionTimestamp.Time, stuckPodGrace)
		})
		switch {
		case len(pods) > 0 || stopping:
			m.drainedAt = time.Time{}
			r.evict(t, pods)
		case m.drainedAt.IsZero():
			m.drainedAt = r.now
		}
		r.wakeAt(t.deadline())
	}
}

// evict takes the critical pods last, since the others may need them to stop.
func (r *round) evict(t *retirement, pods []*corev1.Pod) {
	critical := func(pod *corev1.Pod) bool { return pod.Spec.Priority != nil && *pod.Spec.Priority >= criticalPriority }
	othersLeft := slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return !critical(pod) })
	for _, pod := range pods {
		switch {
		case r.outOfTime(t, pod):
			r.result.Actions.DeletePods = append(r.result.Actions.DeletePods, pod)
		case !t.Reason.Forced() && (critical(pod) && othersLeft || r.spares(t, pod)):
		default:
			r.result.Actions.Evict = append(r.result.Actions.Evict, pod)
			if controller := controllerOf(pod); controller != "" && t.Reason == packing.DisruptionUnderutilized {
				if r.moved[controller] == nil {
					r.moved[controller] = &movedWorkload{}
				}
				r.moved[controller].at = r.now
			}
		}
	}
}

// outOfTime reports whether the pod must stop now to have its own grace period
// before the node's ends. Half of the node's is always left to eviction, so that a
// pod that is slow to stop does not bypass its disruption budget at once.
func (r *round) outOfTime(t *retirement, pod *corev1.Pod) bool {
	seconds := int64(corev1.DefaultTerminationGracePeriodSeconds)
	if pod.Spec.TerminationGracePeriodSeconds != nil {
		seconds = *pod.Spec.TerminationGracePeriodSeconds
	}
	deadline := t.deadline()
	return !deadline.IsZero() && r.elapsed(deadline, -time.Duration(min(seconds, t.GraceSeconds/2))*time.Second)
}

// spares reports whether the drain waits for the pod to end by itself. A job that
// slipped in after the last check is still not killed to save money.
func (r *round) spares(t *retirement, pod *corev1.Pod) bool {
	saving := t.Reason == packing.DisruptionEmpty || t.Reason == packing.DisruptionUnderutilized
	if saving && eviction.RunsToCompletion(pod) && !eviction.Permitted(pod) {
		return r.options.ScaleDown == nil || !r.options.ScaleDown.ConsolidateJobs || eviction.Protected(pod, r.now)
	}
	return eviction.Protected(pod, r.now)
}

// drained reports whether a retiring machine with a Node may be terminated.
func (r *round) drained(m *machine) bool {
	t := m.retirement
	switch {
	case t.Reason == packing.DisruptionGone:
		return true
	case !t.draining() || !m.marked():
		return false
	case !t.deadline().IsZero() && r.elapsed(t.deadline(), 0):
		return true
	}
	return !m.drainedAt.IsZero() && (len(m.node.Status.VolumesAttached) == 0 || r.elapsed(m.drainedAt, detachTimeout))
}
