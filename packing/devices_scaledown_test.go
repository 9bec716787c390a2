package packing_test

import (
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

var trainer = fake.Workload{Name: "train", MilliCPU: 100, Claims: map[string]int64{neuronClass: 1}}

// deviceEstate has a large node, x, whose one pod claims one of its two devices, and an anchored one with none.
func deviceEstate(t *testing.T) *estate {
	e := newEstate()
	c := &e.Input.Cluster
	c.DeviceClasses, c.ResourceClaimTemplates = fake.DeviceClasses(), []*resourcev1.ResourceClaimTemplate{trainer.ResourceClaimTemplate()}
	e.node("x", "large")
	e.publish("x", "a", "b")
	scheduleOn(t, c, "x", e.pod("", trainer))
	e.anchor("spare")
	return e
}

func (e *estate) publish(node string, devices ...string) {
	slice := &resourcev1.ResourceSlice{ObjectMeta: metav1.ObjectMeta{Name: node}, Spec: resourcev1.ResourceSliceSpec{
		Driver: neuronClass, NodeName: &node, Pool: resourcev1.ResourcePool{Name: node, ResourceSliceCount: 1},
	}}
	for _, name := range devices {
		slice.Spec.Devices = append(slice.Spec.Devices, resourcev1.Device{Name: name})
	}
	e.Input.Cluster.ResourceSlices = append(e.Input.Cluster.ResourceSlices, slice)
}

func TestScaleDownMovesAPodOnlyToItsDevices(t *testing.T) {
	e := deviceEstate(t)
	assert.Empty(t, e.proposed(t), "neither the spare node nor a smaller type has the device")

	e.Input.Cluster.Nodes[1].CreationTimestamp = e.ago(6 * time.Minute)
	e.Input.Options.DeviceTemplates = []packing.DeviceTemplate{{Driver: neuronClass, Devices: []resourcev1.Device{{Name: "a"}}, Requirements: instancetypes.Requirements{
		{Key: corev1.LabelInstanceTypeStable, Operator: instancetypes.In, Values: []string{"large", "medium"}},
	}}}
	assert.Equal(t, []string{"Underutilized x -> medium"}, e.proposed(t), "a young node's driver may never come")

	e.publish("spare", "a")
	assert.Equal(t, []string{"Underutilized x"}, e.proposed(t))
}

func TestAMergerInStepsCountsTheDevicesThatNodesDoNotAdvertise(t *testing.T) {
	for _, name := range []string{string(instancetypes.ResourceNeuron), resourcev1.ResourceDeviceClassPrefix + neuronClass} {
		// Each type has one device. After the first step the pool has three small nodes beside the new one.
		for limit, want := range map[string][]string{"3": nil, "4": {"Underutilized 0 -> large"}} {
			e := crumbs()
			e.Options.MergeInSteps, e.pool().Limits, e.Input.Cluster.DeviceClasses = true, resources(name, limit), fake.DeviceClasses()
			for i := range e.Input.InstanceTypes["default"] {
				sold := &e.Input.InstanceTypes["default"][i]
				sold.Capacity = lo.Assign(sold.Capacity, resources(string(instancetypes.ResourceNeuron), "1"))
			}
			assert.Equal(t, want, e.proposed(t), "%s: %s", name, limit)
		}
	}
}

func TestTwoMovesDoNotCountOnOneDevice(t *testing.T) {
	e := deviceEstate(t)
	e.publish("spare", "a")
	e.node("y", "small")
	e.publish("y", "a")
	scheduleOn(t, &e.Input.Cluster, "y", e.pod("", trainer))
	e.outdate("x", "y")
	plan, err := packing.ScaleDown(t.Context(), e.ScaleDownInput)
	require.NoError(t, err)
	assert.Len(t, plan.Proposals, 2)
	assert.NoError(t, e.carryOut(0, plan.Proposals...))
}

func TestASharedClaimIsNotMovedForASaving(t *testing.T) {
	e := deviceEstate(t)
	c := &e.Input.Cluster
	e.publish("spare", "a", "b")
	c.ResourceClaims = append(c.ResourceClaims, &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Name: "shared"}, Spec: trainer.ResourceClaimTemplate().Spec.Spec})
	share := func() {
		pod := e.pod("", app("sharer", 100))
		pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "shared", ResourceClaimName: new("shared")}}
		scheduleOn(t, c, "x", pod)
	}
	share()
	assert.Equal(t, []string{"Underutilized x"}, e.proposed(t), "one pod takes its claim along")
	share()
	assert.Equal(t, []packing.BlockerCode{packing.BlockedNoRoom}, e.blocked(t, "x"))
	e.outdate("x")
	assert.Equal(t, []string{"Drifted x"}, e.proposed(t))
}

func TestRecheckWaitsForTheReplacementsDevices(t *testing.T) {
	e := deviceEstate(t)
	e.outdate("x")
	plan, err := packing.ScaleDown(t.Context(), e.ScaleDownInput)
	require.NoError(t, err)
	proposal := plan.Proposals[0]
	replacement := e.launch(&proposal)[0]
	blockers, err := packing.Recheck(t.Context(), e.ScaleDownInput, proposal)
	require.NoError(t, err)
	assert.NotEmpty(t, blockers)

	e.publish(replacement.Name, "a", "b")
	blockers, err = packing.Recheck(t.Context(), e.ScaleDownInput, proposal)
	require.NoError(t, err)
	assert.Empty(t, blockers)
}
