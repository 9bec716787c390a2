package metrics_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/fake/fakecluster"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
	"github.com/fleetpack/fleetpack/provisioning/operator/metrics"
)

// observed is a Provisioner whose rounds are observed, and whose evictions all succeed.
type observed struct {
	*provisioning.Provisioner
	metrics *metrics.Metrics
}

func (o observed) Provision(ctx context.Context, snapshot provisioning.Snapshot) (provisioning.Result, error) {
	result, err := o.Provisioner.Provision(ctx, snapshot)
	for _, pod := range result.Actions.Evict {
		o.metrics.ObserveEviction(pod, nil)
	}
	err = errors.Join(err, o.Terminate(ctx, result.Actions.Terminate))
	result.Actions.Terminate = nil
	o.metrics.ObserveRound(metrics.Round{Snapshot: snapshot, Result: result, Status: o.Status(), Took: 2 * time.Second, Err: err})
	return result, err
}

type rig struct {
	*fakecluster.Cluster
	*scraper
	cloud       *fake.Cloud
	provisioner *provisioning.Provisioner
}

func newRig(t *testing.T, pools ...packing.Pool) *rig {
	t.Helper()
	r := &rig{Cluster: &fakecluster.Cluster{Pools: pools}}
	var err error
	r.cloud, err = fake.NewCloud(fake.Options{Now: r.Now})
	require.NoError(t, err)
	r.restart(t)
	return r
}

func (r *rig) restart(t *testing.T) {
	t.Helper()
	var err error
	r.scraper = newScraper(t)
	r.provisioner, err = provisioning.New(r.metrics.Cloud(r.cloud), r.metrics.InstanceTypes(r.cloud), provisioning.Options{
		Owner: cloudprovider.Owner{Cluster: "test"}, FirstStart: true, ScaleDown: &packing.ScaleDownOptions{}, OnEvent: r.metrics.ObserveEvent,
	})
	require.NoError(t, err)
	r.Cloud, r.Operator = r.cloud, observed{r.provisioner, r.metrics}
}

func (r *rig) run(d time.Duration) {
	r.t.Helper()
	require.NoError(r.t, r.Run(r.t.Context(), d))
}

type scraper struct {
	t        *testing.T
	metrics  *metrics.Metrics
	registry *prometheus.Registry
}

func newScraper(t *testing.T) *scraper {
	s := &scraper{t, metrics.New(), prometheus.NewPedanticRegistry()}
	s.registry.MustRegister(s.metrics)
	return s
}

type sample struct {
	name   string
	labels map[string]string
	value  float64
}

// scrape gives a histogram as its _count and _sum.
func (s *scraper) scrape() (samples []sample) {
	s.t.Helper()
	families, err := s.registry.Gather()
	require.NoError(s.t, err)
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			labels := map[string]string{}
			for _, pair := range metric.GetLabel() {
				labels[pair.GetName()] = pair.GetValue()
			}
			if h := metric.GetHistogram(); h != nil {
				samples = append(samples, sample{family.GetName() + "_count", labels, float64(h.GetSampleCount())}, sample{family.GetName() + "_sum", labels, h.GetSampleSum()})
			} else {
				samples = append(samples, sample{family.GetName(), labels, metric.GetCounter().GetValue() + metric.GetGauge().GetValue()})
			}
		}
	}
	return samples
}

// series returns the values that match a selector such as "nodes pool=web phase=Open". The name * matches all.
func (s *scraper) series(selector string) (values []float64) {
	s.t.Helper()
	words := strings.Fields(selector)
	for _, sample := range s.scrape() {
		matches := words[0] == "*" || sample.name == "fleetpack_"+words[0]
		for _, word := range words[1:] {
			name, want, _ := strings.Cut(word, "=")
			value, has := sample.labels[name]
			matches = matches && has && value == want
		}
		if matches {
			values = append(values, sample.value)
		}
	}
	return values
}

// is checks the sum of the series that match, of which there must be one at least.
func (s *scraper) is(want float64, selector string) {
	s.t.Helper()
	values, sum := s.series(selector), 0.0
	require.NotEmpty(s.t, values, selector)
	for _, value := range values {
		sum += value
	}
	require.InDelta(s.t, want, sum, 1e-9, selector)
}
