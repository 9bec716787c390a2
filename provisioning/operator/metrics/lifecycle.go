package metrics

import (
	"errors"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

var disruptionReasons = []packing.DisruptionReason{
	packing.DisruptionEmpty, packing.DisruptionUnderutilized, packing.DisruptionDrifted, packing.DisruptionExpired,
	packing.DisruptionSurplus, packing.DisruptionUnhealthy, packing.DisruptionInterrupted, packing.DisruptionGone,
	provisioning.DisruptionNeverJoined, provisioning.DisruptionUnfit, provisioning.DisruptionNodeDeleted,
	provisioning.DisruptionMaintenance, provisioning.DisruptionReleased, provisioning.DisruptionPartialGang,
}

// lifeCycle counts and times what happens to machines.
type lifeCycle struct {
	events, launches, failures, disruptions, terminations, notices *prometheus.CounterVec
	toLaunch, toReady                                              *prometheus.HistogramVec
}

func newLifeCycle(v *vectors) *lifeCycle {
	l := &lifeCycle{
		events:       v.counter("fleetpack_events_total", "Launches, failures, terminations and other steps.", "kind", "pool", "reason"),
		launches:     v.counter("fleetpack_launches_total", "Instances launched.", "pool", "capacity_type"),
		failures:     v.counter("fleetpack_launch_failures_total", "Planned nodes that a launch did not start, whether or not a fallback did.", "pool", "error"),
		disruptions:  v.counter("fleetpack_disruptions_total", "Nodes that began to be given back.", "pool", "reason"),
		terminations: v.counter("fleetpack_terminations_total", "Instances terminated.", "pool", "reason"),
		notices:      v.counter("fleetpack_interruption_notices_total", "Notices from the cloud, repeats and those for other owners included.", "kind"),
		toLaunch:     v.histogram("fleetpack_node_launch_seconds", "Time from the creation of a node's oldest pending pod to the end of the round that launched it.", waitBuckets, "pool"),
		toReady:      v.histogram("fleetpack_node_ready_seconds", "Time from a launch until its node is open to the scheduler.", waitBuckets, "pool"),
	}
	for _, kind := range []cloudprovider.InterruptionKind{
		cloudprovider.InterruptionSpot, cloudprovider.InterruptionReservation, cloudprovider.InterruptionMaintenance,
		cloudprovider.InterruptionStopped, cloudprovider.InterruptionRebalance,
	} {
		l.notices.WithLabelValues(string(kind))
	}
	return l
}

func (l *lifeCycle) start(pool string) {
	l.events.WithLabelValues(string(provisioning.EventJoinFailed), pool, "")
	l.events.WithLabelValues(string(provisioning.EventDriftLoop), pool, string(packing.DisruptionDrifted))
	l.toLaunch.WithLabelValues(pool)
	l.toReady.WithLabelValues(pool)
	for _, capacityType := range capacityTypes {
		l.launches.WithLabelValues(pool, string(capacityType))
	}
	for _, name := range errorNames() {
		l.failures.WithLabelValues(pool, name)
	}
	for _, reason := range disruptionReasons {
		l.disruptions.WithLabelValues(pool, string(reason))
		l.terminations.WithLabelValues(pool, string(reason))
	}
}

func (l *lifeCycle) event(e provisioning.Event) {
	reason := label(e.Reason)
	l.events.WithLabelValues(string(e.Kind), e.Pool, reason).Inc()
	switch e.Kind {
	case provisioning.EventLaunched:
		l.launches.WithLabelValues(e.Pool, label(e.CapacityType)).Inc()
	case provisioning.EventNodeReady:
		l.toReady.WithLabelValues(e.Pool).Observe(max(e.Age.Seconds(), 0))
	case provisioning.EventRetiring:
		l.disruptions.WithLabelValues(e.Pool, reason).Inc()
	case provisioning.EventTerminated:
		l.terminations.WithLabelValues(e.Pool, reason).Inc()
	}
}

func (l *lifeCycle) observe(round *Round) {
	for _, launched := range round.Result.Launched {
		if since, waited := pendingSince(launched.Planned.Pods); waited {
			l.toLaunch.WithLabelValues(label(launched.Planned.Pool)).Observe(seconds(since, round.Status.Time.Add(round.Took)))
		}
	}
	for _, failed := range round.Result.Failed {
		if failed.Unknown || errors.Is(failed.Err, provisioning.ErrStalePlan) {
			continue // The instances may exist, or were not needed.
		}
		name := errorName(failed.Err)
		for _, node := range failed.Planned {
			l.failures.WithLabelValues(label(node.Pool), name).Inc()
		}
	}
	for _, notice := range round.Snapshot.Interruptions {
		l.notices.WithLabelValues(label(notice.Kind)).Inc()
	}
}

// pendingSince leaves out headroom, and the running pods that a replacement is for: neither waits.
func pendingSince(pods []*corev1.Pod) (since time.Time, waited bool) {
	var created []time.Time
	for _, pod := range pods {
		if pod != nil && pod.Spec.NodeName == "" && !pod.CreationTimestamp.IsZero() {
			created = append(created, pod.CreationTimestamp.Time)
		}
	}
	if len(created) == 0 {
		return time.Time{}, false
	}
	return slices.MinFunc(created, time.Time.Compare), true
}
