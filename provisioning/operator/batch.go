package operator

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// batch holds new pending pods back until no more come, since a plan for many pods
// is cheaper than many plans for few. Rounds go on meanwhile for all other pods.
type batch struct {
	idle, max time.Duration
	// closed says of each pending pod that has joined a batch, or has been served, whether it waits no longer.
	closed         map[types.UID]bool
	opened, joined time.Time
}

// admits holds back only the pods of the open batch. A Provisioner also asks about pods that no
// scheduler has marked, for their gang or their ProvisioningRequest. Those join no batch later,
// which would take them away from the nodes that they have got.
func (b *batch) admits(pod *corev1.Pod) bool {
	if _, known := b.closed[pod.UID]; !known {
		b.closed[pod.UID] = true
	}
	return b.closed[pod.UID]
}

// update returns when the open batch closes, or zero if none is open.
func (b *batch) update(pods []*corev1.Pod, now time.Time) time.Time {
	closed := map[types.UID]bool{}
	for _, pod := range pods {
		if pod.Spec.NodeName != "" {
			continue
		}
		done, known := b.closed[pod.UID]
		if !done && !turnedAway(pod) {
			continue
		}
		// After a restart, nodes may be held for the pods that are already there.
		closed[pod.UID] = done || b.closed == nil
		if !known && b.closed != nil {
			if b.joined = now; b.opened.IsZero() {
				b.opened = now
			}
		}
	}
	b.closed = closed
	closes := b.joined.Add(b.idle)
	if latest := b.opened.Add(b.max); latest.Before(closes) {
		closes = latest
	}
	if now.Before(closes) {
		return closes
	}
	for uid := range closed {
		closed[uid] = true
	}
	b.opened = time.Time{}
	return time.Time{}
}

// turnedAway reports whether the pod's scheduler has found it no node. A gated pod joins a
// batch only once it is let through, together with the rest of its job.
func turnedAway(pod *corev1.Pod) bool {
	return pod.CreationTimestamp.IsZero() || slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable
	})
}
