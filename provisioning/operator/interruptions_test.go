package operator_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/provisioning"
)

func (r *rig) leaving(node corev1.Node) bool {
	require.NoError(r.t, r.client.Get(r.t.Context(), client.ObjectKeyFromObject(&node), &node))
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == provisioning.TaintLeaving })
}

func TestANoticeOutlivesAConflictAndARestart(t *testing.T) {
	r := newRig(t)
	r.options.Interruptions = r.cloud
	r.deploy(fake.Workload{MilliCPU: 500, OnePerNode: true}, 2)
	r.run(time.Minute)
	warned := r.nodes()
	require.Len(t, warned, 2)
	for _, node := range warned {
		r.cloud.Interrupt(node.Spec.ProviderID, cloudprovider.InterruptionSpot)
	}
	require.NoError(t, r.Listen(t.Context()))

	// The first node's kubelet reports between the snapshot and the patch.
	r.onList = func(all client.ObjectList) error {
		if _, ok := all.(*corev1.NodeList); !ok {
			return nil
		}
		r.onList = nil
		return r.client.Status().Update(t.Context(), &warned[0])
	}
	r.round(time.Second)
	require.False(t, r.leaving(warned[0]))
	require.True(t, r.leaving(warned[1]))
	assert.Equal(t, 1, r.cloud.PendingNotices())

	r.Operator = nil
	r.round(time.Second)
	require.NoError(t, r.Listen(t.Context()))
	r.round(time.Second)
	assert.True(t, r.leaving(warned[0]))
	assert.Zero(t, r.cloud.PendingNotices())
}

func TestANewProcessActsOnANoticeThoughItCannotList(t *testing.T) {
	for _, kind := range []cloudprovider.InterruptionKind{cloudprovider.InterruptionSpot, cloudprovider.InterruptionMaintenance, cloudprovider.InterruptionStopped} {
		r := newRig(t)
		r.options.Interruptions = r.cloud
		r.deploy(fake.Workload{MilliCPU: 500, OnePerNode: true}, 2)
		r.run(time.Minute)
		nodes := r.nodes()
		r.Operator, r.options.Provisioning.FirstStart = nil, false
		r.cloud.Throttle(fake.List)
		_, err := r.try(time.Second)
		require.ErrorIs(t, err, cloudprovider.ErrThrottled)

		r.cloud.Interrupt(nodes[0].Spec.ProviderID, kind)
		require.NoError(t, r.Listen(t.Context()))
		_, err = r.try(time.Second)
		require.ErrorIs(t, err, cloudprovider.ErrThrottled)
		assert.True(t, r.leaving(nodes[0]), kind)
		assert.False(t, r.leaving(nodes[1]), kind)
		assert.Zero(t, r.cloud.PendingNotices(), kind)
	}
}
