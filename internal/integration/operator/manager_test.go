package operator_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/operator"
)

// The caller's manager sees one namespace, whose ConfigMaps stand for a CRD of pools.
func TestInAManagerOfTheCallersOwn(t *testing.T) {
	r := newRig(t)
	log.SetLogger(logr.Discard())
	mgr, err := manager.New(r.Config, manager.Options{
		Cache:   cache.Options{DefaultNamespaces: map[string]cache.Config{"fleetpack": {}}},
		Metrics: metricsserver.Options{BindAddress: "0"}, Controller: config.Controller{SkipNameValidation: new(true)},
	})
	require.NoError(t, err)
	cloud, err := fake.NewCloud(fake.Options{})
	require.NoError(t, err)
	var served atomic.Pointer[corev1.Pod]
	options := operator.Options{
		Provisioning: operator.Recommended("fake"), Metrics: prometheus.NewRegistry(), Watch: []client.Object{&corev1.ConfigMap{}},

		Config: func(ctx context.Context) (config operator.Config, err error) {
			var pools corev1.ConfigMapList
			err = mgr.GetClient().List(ctx, &pools)
			for _, pool := range pools.Items {
				config.Pools = append(config.Pools, packing.Pool{Name: pool.Name, NodeClass: "linux"})
			}
			return config, err
		},
	}
	options.Provisioning.FirstStart = true
	options.Provisioning.Filter = func(pod *corev1.Pod) bool { served.Store(pod); return true }
	op, err := operator.Add(mgr, cloud, options)
	require.NoError(t, err)
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, mgr.Start(t.Context())) })
	t.Cleanup(running.Wait)

	t.Log("a new pool starts a round, well before the minute is up")
	r.waitUntil("a round has run", func() bool { return !op.Status().Time.IsZero() })
	time.Sleep(3 * time.Second) // The first lists start rounds of their own.
	pool := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "fleetpack", Name: "general"}, Data: map[string]string{"team": "web"}}
	require.NoError(t, mgr.GetClient().Create(t.Context(), pool))
	require.Eventually(t, func() bool { return len(op.Status().Pools) == 1 }, 40*time.Second, 100*time.Millisecond)

	t.Log("a pod of another namespace gets a node")
	r.deploy(fake.Workload{Name: "web", MilliCPU: 500}, 1)
	r.waitUntil("a node is launched", func() bool { return len(cloud.Machines()) == 1 })

	t.Log("only the operator's objects are trimmed")
	var cached corev1.ConfigMap
	require.NoError(t, mgr.GetClient().Get(t.Context(), client.ObjectKeyFromObject(pool), &cached))
	assert.NotEmpty(t, cached.ManagedFields)
	assert.Empty(t, served.Load().ManagedFields)
}
