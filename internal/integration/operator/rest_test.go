package operator_test

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/fake/fakecluster"
	"github.com/fleetpack/fleetpack/provisioning"
	"github.com/fleetpack/fleetpack/provisioning/manifests"
	"github.com/fleetpack/fleetpack/provisioning/operator"
)

// Where scaleIn comes to rest takes too long to see on a real control plane. The seed picks the pods that stay.
func TestScalingInComesToRest(t *testing.T) {
	fresh := mixedCluster(t, 10).Bill()
	t.Log("a fresh plan costs", fresh)
	for seed := range uint64(12) {
		c := mixedCluster(t, 1)
		kept := map[string]int32{}
		for workload, replicas := range mixedWorkloads() {
			kept[workload.Name] = replicas / 10
		}
		pods := slices.Clone(c.Pods)
		rand.New(rand.NewPCG(seed, 1)).Shuffle(len(pods), func(i, j int) { pods[i], pods[j] = pods[j], pods[i] })
		c.Pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
			left, scaled := kept[pod.Labels["app"]]
			if left > 0 {
				kept[pod.Labels["app"]]--
			}
			return scaled && left == 0
		})
		aboveAfter := func(d time.Duration) float64 {
			require.NoError(t, c.Run(t.Context(), d))
			return 100 * (c.Bill().Dollars()/fresh.Dollars() - 1)
		}
		early, later, last := aboveAfter(5*time.Minute), aboveAfter(25*time.Minute), aboveAfter(90*time.Minute)
		t.Logf("seed %d: %.0f%% above a fresh plan after 5 minutes, %.0f%% after 30, and %.0f%% after 120", seed, early, later, last)
		assert.LessOrEqual(t, last, 15.0, "seed %d", seed)
		assert.Empty(t, c.Pending(), "seed %d", seed)
		assert.Zero(t, c.Lost(), "seed %d", seed)
	}
}

// mixedCluster runs the mixed workloads, divided by a number, on the nodes of one plan.
func mixedCluster(t *testing.T, divisor int32) *fakecluster.Cluster {
	set, err := manifests.Load(manifests.Path(mixedPools))
	require.NoError(t, err)
	c := &fakecluster.Cluster{Pools: set.Pools}
	cloud, err := fake.NewCloud(fake.Options{Now: c.Now, NodeClasses: set.NodeClasses})
	require.NoError(t, err)
	options := operator.Recommended("fake")
	options.FirstStart, options.ScaleDown.MinNodeAge = true, -1
	options.MaxConcurrentLaunches = 1 // Or the instances' IDs, which break ties, would differ from run to run.
	c.Cloud, c.DaemonSets = cloud, []*appsv1.DaemonSet{mixedDaemon().DaemonSet()}
	c.Operator, err = provisioning.New(cloud, cloud, options)
	require.NoError(t, err)
	workloads := mixedWorkloads()
	for _, workload := range slices.SortedFunc(maps.Keys(workloads), func(a, b *fake.Workload) int { return cmp.Compare(a.Name, b.Name) }) {
		c.Scale(*workload, int(workloads[workload]/divisor))
	}
	require.NoError(t, c.Run(t.Context(), time.Minute))
	require.Empty(t, c.Pending())
	return c
}
