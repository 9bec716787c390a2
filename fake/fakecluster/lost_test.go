package fakecluster_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/fake/fakecluster"
	"github.com/fleetpack/fleetpack/provisioning"
)

func TestPodsThatGoWithNoEvictionAreLost(t *testing.T) {
	for name, test := range map[string]struct {
		end             func(*fakecluster.Cluster) error
		lost, evictions int
	}{
		"terminated": {lost: 3, end: func(c *fakecluster.Cluster) error {
			return c.Operator.Terminate(t.Context(), []provisioning.Termination{{ProviderID: c.Nodes[0].Spec.ProviderID}})
		}},
		"deleted": {lost: 3, end: func(c *fakecluster.Cluster) error {
			return c.Apply(provisioning.Actions{DeleteNodes: c.Nodes})
		}},
		"drained": {evictions: 3, end: func(c *fakecluster.Cluster) error {
			c.Pools = onDemand()
			c.Pools[0].Name = "another"
			return nil
		}},
	} {
		c, _ := operated(t, scalingDown())
		c.DaemonSets = append(c.DaemonSets, fake.Workload{Name: "agent", MilliCPU: 10}.DaemonSet())
		c.Scale(web(100), 3)
		require.NoError(t, c.Settle(t.Context()), name)
		require.Len(t, c.Nodes, 1, name)
		require.NoError(t, test.end(c), name)
		require.NoError(t, c.Settle(t.Context()), name)
		assert.Equal(t, []int{test.lost, test.evictions}, []int{c.Lost(), c.Evictions()}, name)
	}
}

func TestAGatedPodCannotBeBound(t *testing.T) {
	c := withNodes("a")
	c.Scale(web(100), 1, func(pod *corev1.Pod) {
		pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "example.com/quota"}}
	})
	c.Advance(time.Second)
	require.NoError(t, c.Apply(provisioning.Actions{Bind: []provisioning.Binding{{Pod: c.Pods[0], NodeName: "a"}}}))
	assert.Len(t, c.Pending(), 1)
}
