package main

import (
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/events"

	"github.com/fleetpack/fleetpack/provisioning"
)

// maxNoteBytes is the most that the API server takes as an event's note.
const maxNoteBytes = 1024

// reporter turns rounds into Kubernetes events and Prometheus metrics.
type reporter struct {
	recorder      events.EventRecorder
	events        *prometheus.CounterVec
	unschedulable *prometheus.GaugeVec
	duration      prometheus.Histogram
}

func newReporter(recorder events.EventRecorder, registry prometheus.Registerer) *reporter {
	metrics := promauto.With(registry)
	return &reporter{
		recorder: recorder,
		events: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "fleetpack_events_total", Help: "Launches, failures, terminations and other steps.",
		}, []string{"kind", "pool", "reason"}),
		unschedulable: metrics.NewGaugeVec(prometheus.GaugeOpts{
			Name: "fleetpack_unschedulable_pods", Help: "Pods that the last round found no node for.",
		}, []string{"reason"}),
		duration: metrics.NewHistogram(prometheus.HistogramOpts{
			Name: "fleetpack_round_seconds", Help: "Time from a snapshot to the end of its actions.",
		}),
	}
}

func (r *reporter) event(event provisioning.Event) {
	r.events.WithLabelValues(string(event.Kind), event.Pool, event.Reason).Inc()
	severity := corev1.EventTypeNormal
	if event.Kind.Warning() {
		severity = corev1.EventTypeWarning
	}
	note := strings.ToValidUTF8(event.Message[:min(len(event.Message), maxNoteBytes)], "")
	for _, pod := range event.Pods {
		r.recorder.Eventf(pod, nil, severity, string(event.Kind), "Provision", "%s", note)
	}
	if event.Node != nil {
		r.recorder.Eventf(event.Node, nil, severity, string(event.Kind), "Provision", "%s", note)
	}
}

func (r *reporter) round(result provisioning.Result, took time.Duration) {
	r.duration.Observe(took.Seconds())
	r.unschedulable.Reset()
	for _, left := range result.Unschedulable {
		r.unschedulable.WithLabelValues(string(left.Reason.Code)).Inc()
	}
}
