package metrics

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/fleetpack/fleetpack/cloudprovider"
)

// errorKinds has first what a person must mend, since a launch can fail in several ways at once.
var errorKinds = []struct {
	name string
	kind error
}{
	{"Permission", cloudprovider.ErrPermission},
	{"Configuration", cloudprovider.ErrConfiguration},
	{"Quota", cloudprovider.ErrQuota},
	{"SubnetFull", cloudprovider.ErrSubnetFull},
	{"Throttled", cloudprovider.ErrThrottled},
	{"NoCapacity", cloudprovider.ErrNoCapacity},
	{"Timeout", context.DeadlineExceeded},
}

const otherError = "Other"

func errorName(err error) string {
	for _, known := range errorKinds {
		if errors.Is(err, known.kind) {
			return known.name
		}
	}
	return otherError
}

func errorNames() []string {
	names := []string{otherError}
	for _, known := range errorKinds {
		names = append(names, known.name)
	}
	return names
}

// operation is the name of a provider's method.
type operation string

const (
	launch        operation = "Launch"
	list          operation = "List"
	terminate     operation = "Terminate"
	instanceTypes operation = "InstanceTypes"
	interruptions operation = "Interruptions"
	acknowledge   operation = "Acknowledge"
)

// calls counts and times calls to providers. It needs no lock.
type calls struct {
	duration *prometheus.HistogramVec
	errors   *prometheus.CounterVec
}

func newCalls(v *vectors) *calls {
	return &calls{
		duration: v.histogram("fleetpack_cloud_call_seconds", "Calls to the cloud provider, each with its retries. A cache answers some.",
			[]float64{0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60}, "operation"),
		errors: v.counter("fleetpack_cloud_errors_total", "Calls to the cloud provider that failed, and launches that fell short.", "operation", "error"),
	}
}

func (c *calls) start(operations ...operation) {
	for _, op := range operations {
		c.duration.WithLabelValues(string(op))
		for _, name := range errorNames() {
			c.errors.WithLabelValues(string(op), name)
		}
	}
}

// done does not blame the cloud for a call that its caller gave up, as at shutdown.
func (c *calls) done(op operation, began time.Time, err error) {
	c.duration.WithLabelValues(string(op)).Observe(time.Since(began).Seconds())
	if err != nil && !errors.Is(err, context.Canceled) {
		c.errors.WithLabelValues(string(op), errorName(err)).Inc()
	}
}
