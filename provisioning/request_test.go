package provisioning_test

import (
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

// plannedByHand returns a rig with one pending pod that needs all that a request can carry, and its planned node.
func plannedByHand(t *testing.T) (*rig, packing.Node) {
	r := newRig(t, withScaleDown())
	pool := &r.Pools[0]
	pool.Labels, pool.Taints = map[string]string{"tier": "ml"}, []corev1.Taint{{Key: "ml", Value: "yes", Effect: corev1.TaintEffectNoSchedule}}
	pool.Requirements = append(pool.Requirements, only("team", "red", "blue"))
	r.Scale(fake.Workload{
		Devices: map[corev1.ResourceName]int64{gpu: 1}, NodeSelector: map[string]string{"team": "blue", "tier": "ml"},
		Tolerations: []corev1.Toleration{{Key: "ml", Operator: corev1.TolerationOpExists}},
	}, 1)
	return r, lo.Must(packing.Pack(t.Context(), packing.Input{Cluster: r.Cluster.Cluster, Pools: r.Pools, InstanceTypes: catalog()})).Nodes[0]
}

func TestALaunchRequestNeedsNoProvisioner(t *testing.T) {
	r, node := plannedByHand(t)
	request, err := provisioning.NewLaunchRequest(owner(), r.Pools[0], node)
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"tier": "ml", "team": "blue", instancetypes.LabelNodePool: "general", cloudprovider.LabelOwner: owner().ID()}, request.Labels)
	assert.Equal(t, []corev1.ResourceName{gpu}, request.Devices)
	assert.NotEqual(t, request.Key, lo.Must(provisioning.NewLaunchRequest(owner(), r.Pools[0], node)).Key)

	require.Len(t, lo.Must(r.cloud.Launch(t.Context(), request)).Instances, 1)
	r.Advance(time.Minute)
	assert.Empty(t, r.Pending())
	assert.Equal(t, r.Pools[0].Taints, r.Nodes[0].Spec.Taints)

	r.run(time.Hour)
	assert.Equal(t, 1, r.bought(), "a Provisioner adopts the node, and finds no drift")
	assert.Equal(t, provisioning.PhaseOpen, r.Status().Machines[0].Phase)
}

func TestALaunchRequestIsTheProvisioners(t *testing.T) {
	r, node := plannedByHand(t)
	r.Pools[0].StartupTaints = []corev1.Taint{{Key: "cni", Effect: corev1.TaintEffectNoExecute}, r.Pools[0].Taints[0]}
	r.run(time.Second)

	request, machine := lo.Must(provisioning.NewLaunchRequest(owner(), r.Pools[0], node)), r.cloud.Machines()[0]
	assert.Equal(t, []corev1.Taint{r.Pools[0].Taints[0], r.Pools[0].StartupTaints[0]}, request.Taints)
	assert.Equal(t, machine.Taints, request.Taints)
	assert.Equal(t, machine.Instance.Notes, request.Notes)
}

func TestALaunchRequestRefusesBadInput(t *testing.T) {
	r, node := plannedByHand(t)
	_, err := provisioning.NewLaunchRequest(owner(), onDemandPool("other"), node)
	require.ErrorContains(t, err, `planned in pool "general", and the pool given is "other"`)
	_, err = provisioning.NewLaunchRequest(cloudprovider.Owner{}, r.Pools[0], node)
	require.ErrorIs(t, err, cloudprovider.ErrConfiguration)
	node.Alternatives = nil
	_, err = provisioning.NewLaunchRequest(owner(), r.Pools[0], node)
	require.ErrorContains(t, err, "Alternatives is empty")
}
