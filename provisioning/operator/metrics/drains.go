package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetpack/fleetpack/provisioning"
)

// result is what came of an attempt to remove a pod.
type result string

const (
	evicted result = "Evicted"
	deleted result = "Deleted"
	refused result = "Refused"
	failed  result = "Failed"
)

// drains follows the nodes that are on their way out.
type drains struct {
	evictions *prometheus.CounterVec
	duration  *prometheus.HistogramVec
	longest   *prometheus.GaugeVec
	// removals are those since the last round, by node. since is by provider ID.
	removals map[string]map[result]int
	since    map[string]time.Time
}

func newDrains(v *vectors) *drains {
	return &drains{
		evictions: v.counter("fleetpack_evictions_total", "Attempts to remove a pod, by why its node goes and what came of them.", "pool", "reason", "result"),
		duration: v.histogram("fleetpack_node_leaving_seconds", "Time from the decision to give a node back until its termination.",
			[]float64{10, 30, 60, 120, 300, 600, 1800, 3600, 4 * 3600, 24 * 3600}, "pool"),
		longest:  v.gauge("fleetpack_oldest_leaving_node_seconds", "How long the slowest node has been on its way out.", "pool"),
		removals: map[string]map[result]int{},
		since:    map[string]time.Time{},
	}
}

func (d *drains) start(pool string) { d.duration.WithLabelValues(pool) }

func (d *drains) removal(node string, outcome result, err error) {
	switch {
	case apierrors.IsNotFound(err) || apierrors.IsConflict(err):
		return // The pod had gone already.
	case apierrors.IsTooManyRequests(err):
		outcome = refused
	case err != nil:
		outcome = failed
	}
	if d.removals[node] == nil {
		d.removals[node] = map[result]int{}
	}
	d.removals[node][outcome]++
}

func (d *drains) event(e provisioning.Event) {
	switch e.Kind {
	case provisioning.EventRetiring:
		if _, known := d.since[e.ProviderID]; !known {
			d.since[e.ProviderID] = e.Time
		}
		// Zeros for every reason would be 52 series a pool, so they begin with the reason's first node.
		for _, outcome := range []result{evicted, deleted, refused, failed} {
			d.evictions.WithLabelValues(e.Pool, label(e.Reason), string(outcome))
		}
	case provisioning.EventTerminated:
		if since, known := d.since[e.ProviderID]; known {
			d.duration.WithLabelValues(e.Pool).Observe(seconds(since, e.Time))
			delete(d.since, e.ProviderID)
		}
	}
}

func (d *drains) observe(status *provisioning.Status) {
	clear(d.since)
	longest := map[string]float64{}
	for i := range status.Machines {
		m := &status.Machines[i]
		for outcome, count := range d.removals[m.Node] {
			d.evictions.WithLabelValues(label(m.Pool), label(m.Reason), string(outcome)).Add(float64(count))
		}
		delete(d.removals, m.Node)
		if !m.LeavingSince.IsZero() && m.Phase != provisioning.PhaseTerminated {
			d.since[m.ProviderID] = m.LeavingSince
			longest[m.Pool] = max(longest[m.Pool], seconds(m.LeavingSince, status.Time))
		}
	}
	for pool, age := range longest {
		d.longest.WithLabelValues(label(pool)).Set(age)
	}
	for _, outcomes := range d.removals {
		for outcome, count := range outcomes {
			d.evictions.WithLabelValues("", "", string(outcome)).Add(float64(count))
		}
	}
	clear(d.removals)
}
