package metrics

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/provisioning"
)

// Metrics is a [prometheus.Collector] for one Provisioner. It is safe for concurrent use.
// A scrape waits for no round, and never sees one half applied.
//
// To report several Provisioners, register each through [prometheus.WrapRegistererWith].
type Metrics struct {
	calls *calls

	mu        sync.Mutex
	vectors   *vectors
	rounds    *rounds
	fleet     *fleet
	lifeCycle *lifeCycle
	pending   *pending
	drains    *drains
}

// Round is what [Metrics.ObserveRound] needs to know of a round. For one that could not
// begin, set only Err: the gauges then stay as they were.
type Round struct {
	Snapshot provisioning.Snapshot
	Result   provisioning.Result
	// Status is the Provisioner's, once the actions have been carried out.
	Status provisioning.Status
	// Took runs from the snapshot to the end of the actions.
	Took time.Duration
	// Err is whatever failed, in the round or in its actions.
	Err error
}

// New returns metrics that are not registered anywhere.
func New() *Metrics {
	v := &vectors{pools: map[string]time.Time{}}
	return &Metrics{
		vectors: v, calls: newCalls(v), rounds: newRounds(v), fleet: newFleet(v),
		lifeCycle: newLifeCycle(v), pending: newPending(v), drains: newDrains(v),
	}
}

// ObserveEvent counts an event. It suits [provisioning.Options.OnEvent].
func (m *Metrics) ObserveEvent(event provisioning.Event) {
	m.mu.Lock()
	defer m.mu.Unlock()
	event.Pool = label(event.Pool)
	m.notePool(event.Pool, event.Time)
	m.lifeCycle.event(event)
	m.drains.event(event)
}

// ObserveEviction counts a call to the eviction API for a pod of [provisioning.Actions.Evict],
// by the error that the client returned. It shows after the next ObserveRound, which knows the reason.
func (m *Metrics) ObserveEviction(pod *corev1.Pod, err error) { m.observeRemoval(pod, evicted, err) }

// ObserveDeletion is ObserveEviction for a pod of [provisioning.Actions.DeletePods].
func (m *Metrics) ObserveDeletion(pod *corev1.Pod, err error) { m.observeRemoval(pod, deleted, err) }

func (m *Metrics) observeRemoval(pod *corev1.Pod, success result, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.drains.removal(pod.Spec.NodeName, success, err)
}

// ObserveRound brings the gauges up to date, and counts the rest of what the round did.
// It keeps nothing of the round's memory.
func (m *Metrics) ObserveRound(round Round) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if round.Err != nil {
		m.rounds.errors.WithLabelValues().Inc()
	}
	status := &round.Status
	if status.Time.IsZero() {
		return
	}
	for _, pool := range status.Pools {
		m.notePool(label(pool.Name), status.Time)
	}
	m.vectors.beginRound(status.Time)
	m.rounds.observe(&round)
	m.fleet.observe(status)
	m.lifeCycle.observe(&round)
	m.pending.observe(&round)
	m.drains.observe(status)
}

// notePool starts a new pool's series at zero, since rate and increase miss a series' first value.
func (m *Metrics) notePool(pool string, now time.Time) {
	if m.vectors.sawPool(pool, now) {
		m.lifeCycle.start(pool)
		m.pending.start(pool)
		m.drains.start(pool)
	}
}

// Describe implements [prometheus.Collector].
func (m *Metrics) Describe(to chan<- *prometheus.Desc) {
	for _, vector := range m.vectors.all {
		vector.Describe(to)
	}
}

// Collect implements [prometheus.Collector].
func (m *Metrics) Collect(to chan<- prometheus.Metric) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, vector := range m.vectors.all {
		vector.Collect(to)
	}
}
