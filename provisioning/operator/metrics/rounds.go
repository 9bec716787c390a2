package metrics

import "github.com/prometheus/client_golang/prometheus"

// rounds is the health of the loop itself.
type rounds struct {
	duration *prometheus.HistogramVec
	errors   *prometheus.CounterVec
	last     *prometheus.GaugeVec
}

func newRounds(v *vectors) *rounds {
	r := &rounds{
		duration: v.histogram("fleetpack_round_seconds", "Time from a snapshot to the end of its actions.", prometheus.DefBuckets),
		errors:   v.counter("fleetpack_round_errors_total", "Rounds that could not begin, or of which a part failed."),
		last:     v.gauge("fleetpack_last_round_timestamp_seconds", "When the latest round that ran took its snapshot."),
	}
	r.duration.WithLabelValues()
	r.errors.WithLabelValues()
	return r
}

func (r *rounds) observe(round *Round) {
	r.duration.WithLabelValues().Observe(round.Took.Seconds())
	r.last.WithLabelValues().Set(float64(round.Status.Time.Unix()))
}
