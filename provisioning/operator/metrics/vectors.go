package metrics

import (
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// poolAfterlife is how long the counters of a pool outlast it, so that its last terminations are scraped.
const poolAfterlife = 10 * time.Minute

// waitBuckets cover what takes from a second to an hour, and are finest where nodes boot.
var waitBuckets = []float64{1, 2.5, 5, 10, 20, 30, 45, 60, 90, 120, 180, 300, 600, 1200, 3600}

// vectors makes the metrics, and drops the series that are out of date.
type vectors struct {
	all    []*prometheus.MetricVec
	gauges []*prometheus.GaugeVec
	// pools has when each pool with a series was last heard of.
	pools map[string]time.Time
}

func (v *vectors) counter(name, help string, labels ...string) *prometheus.CounterVec {
	vector := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	v.all = append(v.all, vector.MetricVec)
	return vector
}

func (v *vectors) histogram(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
	vector := prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, labels)
	v.all = append(v.all, vector.MetricVec)
	return vector
}

// gauge returns a vector that each round fills anew. It is empty on a replica that is not the leader.
func (v *vectors) gauge(name, help string, labels ...string) *prometheus.GaugeVec {
	vector := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
	v.all, v.gauges = append(v.all, vector.MetricVec), append(v.gauges, vector)
	return vector
}

// sawPool reports whether the pool is new.
func (v *vectors) sawPool(pool string, now time.Time) bool {
	if pool == "" {
		return false
	}
	last, known := v.pools[pool]
	if !known || now.After(last) {
		v.pools[pool] = now
	}
	return !known
}

func (v *vectors) beginRound(now time.Time) {
	for _, gauge := range v.gauges {
		gauge.Reset()
	}
	for pool, last := range v.pools {
		if now.Sub(last) > poolAfterlife {
			delete(v.pools, pool)
			for _, vector := range v.all {
				vector.DeletePartialMatch(prometheus.Labels{"pool": pool})
			}
		}
	}
}

// label makes a value of text that comes from users or tags. The client panics on one that is not UTF-8.
func label[T ~string](text T) string { return strings.ToValidUTF8(string(text), "\uFFFD") }

// seconds allows for clocks that disagree.
func seconds(from, to time.Time) float64 { return max(to.Sub(from).Seconds(), 0) }
