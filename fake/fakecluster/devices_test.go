package fakecluster_test

import (
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

func claiming() fake.Workload {
	return fake.Workload{Name: "train", MilliCPU: 100, Claims: map[string]int64{"gpu.nvidia.com": 1}}
}

func TestClaimsFromPendingToScaledDown(t *testing.T) {
	for _, handOver := range []bool{false, true} {
		options := scalingDown()
		options.HandOver = handOver
		c, cloud := operated(t, options)
		c.DeviceClasses, c.DriverStartup = fake.DeviceClasses(), time.Minute
		c.Scale(claiming(), 2)
		require.NoError(t, c.Settle(t.Context()))
		require.Len(t, c.ResourceSlices, 2)
		assert.Len(t, c.ResourceClaims, 2)
		assert.Equal(t, 2, lo.SumBy(cloud.Calls(fake.Launch), func(call fake.Call) int { return len(call.ProviderIDs) }), "a late driver buys nothing more")
		assert.NotContains(t, c.Nodes[0].Status.Allocatable, instancetypes.ResourceNVIDIAGPU)
		assert.Equal(t, "train-0-devices", *c.Pods[0].Status.ResourceClaimStatuses[0].ResourceClaimName)

		c.Scale(claiming(), 0)
		require.NoError(t, c.Settle(t.Context()))
		assert.Zero(t, len(c.Nodes)+len(c.ResourceSlices)+len(c.ResourceClaims))
	}
}

func TestADeviceServesOnePodAtATime(t *testing.T) {
	c, _ := operated(t, scalingDown())
	c.DeviceClasses = fake.DeviceClasses()
	c.DeviceClasses[0].Spec.ExtendedResourceName = new(string(instancetypes.ResourceNVIDIAGPU))
	c.Scale(claiming(), 1)
	require.NoError(t, c.Settle(t.Context()))
	node := c.Nodes[0].Name

	c.Scale(fake.Workload{Name: "legacy", Devices: map[corev1.ResourceName]int64{instancetypes.ResourceNVIDIAGPU: 1}}, 1)
	c.Advance(0)
	require.Equal(t, []string{"-"}, places(c, "legacy"))
	require.ErrorContains(t, c.Apply(provisioning.Actions{Bind: []provisioning.Binding{{Pod: c.Pending()[0], NodeName: node}}}), "only the scheduler allocates")

	c.Gangs = []packing.Gang{{Name: "train", Selector: selecting("train")}}
	c.Scale(claiming(), 0)
	c.Scale(claiming(), 2, func(pod *corev1.Pod) { pod.Spec.Priority = new(int32(1)) })
	c.Advance(0)
	assert.Equal(t, []string{"-", "-"}, places(c, "train"))
	assert.Equal(t, []string{node}, places(c, "legacy"), "half a gang holds no device")
}
