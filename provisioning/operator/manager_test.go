package operator_test

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/provisioning/operator"
)

// noServer fails each request in process, so a manager never gets its lease.
type noServer struct{}

func (noServer) RoundTrip(*http.Request) (*http.Response, error) { return nil, errors.New("no server") }

func TestOnlyTheLeaderRunsRoundsWhateverTheManagersDefault(t *testing.T) {
	cloud, err := fake.NewCloud(fake.Options{})
	require.NoError(t, err)
	for _, electing := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			mgr, err := manager.New(&rest.Config{Host: "127.0.0.1", Transport: noServer{}}, manager.Options{
				LeaderElection: electing, LeaderElectionID: "test", LeaderElectionNamespace: "test", RetryPeriod: new(8 * time.Second),
				Controller: config.Controller{NeedLeaderElection: new(false), SkipNameValidation: new(true)},
				Metrics:    metricsserver.Options{BindAddress: "0"},
			})
			require.NoError(t, err)
			var ran atomic.Bool
			_, err = operator.Add(mgr, cloud, operator.Options{
				Provisioning: operator.Recommended("test"), Metrics: prometheus.NewRegistry(),
				Config: func(context.Context) (operator.Config, error) {
					ran.Store(true)
					return operator.Config{}, nil
				},
			})
			require.NoError(t, err)
			ctx, stop := context.WithTimeout(t.Context(), time.Minute)
			defer stop()
			require.NoError(t, mgr.Start(ctx))
			assert.Equal(t, !electing, ran.Load())
		})
	}
}
