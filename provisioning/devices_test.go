package provisioning_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/fake/fakecluster"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

// deviceRig is a cluster whose GPU nodes, with one GPU or with four, run NVIDIA's DRA driver.
type deviceRig struct {
	*fakecluster.Cluster
	t      *testing.T
	cloud  *fake.Cloud
	events []provisioning.Event
	// unheld turns hand-over off from the next start on.
	unheld bool
}

func newDeviceRig(t *testing.T, driverStartup time.Duration) *deviceRig {
	withGPUs := func(name string, count int64, cents instancetypes.Price) instancetypes.InstanceType {
		sold := instanceType(name, 4*count, cents)
		sold.Accelerated, sold.Capacity[gpu], sold.Allocatable[gpu] = true, *resource.NewQuantity(count, resource.DecimalSI), *resource.NewQuantity(count, resource.DecimalSI)
		sold.Labels[instancetypes.LabelGPUManufacturer], sold.Labels[instancetypes.LabelGPUCount] = "nvidia", strconv.FormatInt(count, 10)
		return sold
	}
	r := &deviceRig{t: t, Cluster: &fakecluster.Cluster{Pools: []packing.Pool{onDemandPool("general")}, DriverStartup: driverStartup}}
	r.cloud = lo.Must(fake.NewCloud(fake.Options{Now: r.Now, InstanceTypes: map[string][]instancetypes.InstanceType{
		"linux": {withGPUs("four", 4, 300), withGPUs("one", 1, 100), instanceType("small", 2, 11)},
	}}))
	r.Cloud, r.DeviceClasses = r.cloud, fake.DeviceClasses()
	r.start(true)
	return r
}

func (r *deviceRig) start(first bool) {
	r.Operator = lo.Must(provisioning.New(r.cloud, r.cloud, provisioning.Options{
		Owner: owner(), FirstStart: first, HandOver: !r.unheld, ScaleDown: &packing.ScaleDownOptions{}, Packing: packing.Options{Spread: packing.Spread{MinNodes: 1}},
		OnEvent: func(event provisioning.Event) { r.events = append(r.events, event) },
	}))
}

func (r *deviceRig) run(d time.Duration) { r.t.Helper(); require.NoError(r.t, r.Run(r.t.Context(), d)) }

func (r *deviceRig) bought() int {
	return len(lo.Uniq(lo.FlatMap(r.cloud.Calls(fake.Launch), func(call fake.Call, _ int) []string { return call.ProviderIDs })))
}

func (r *deviceRig) messages(kind provisioning.EventKind) []string {
	return lo.FilterMap(r.events, func(event provisioning.Event, _ int) (string, bool) { return event.Message, event.Kind == kind })
}

func claimingGPUs(name string, count int64) fake.Workload {
	return fake.Workload{Name: name, MilliCPU: 100, Claims: map[string]int64{"gpu.nvidia.com": count}}
}

func TestALimitOnADeviceClassHoldsAndShowsItsUse(t *testing.T) {
	const class = corev1.ResourceName(resourcev1.ResourceDeviceClassPrefix + "gpu.nvidia.com")
	r := newDeviceRig(t, time.Minute)
	r.Pools[0].Limits = corev1.ResourceList{class: resource.MustParse("5")}
	r.Scale(claimingGPUs("train", 1), 8)
	r.run(time.Hour)
	assert.Len(t, r.Pending(), 3)
	used := r.Operator.(*provisioning.Provisioner).Status().Pools[0].Used[class]
	assert.EqualValues(t, 5, used.Value())
}

func TestALimitThatCannotCountItsDevicesIsReported(t *testing.T) {
	r := newDeviceRig(t, time.Minute)
	r.DeviceClasses[0].Spec.ExtendedResourceName = new("example.com/gpu")
	for name, reported := range map[corev1.ResourceName]bool{
		"example.com/gpu": true, "deviceclass.resource.kubernetes.io/mig.nvidia.com": true,
		"example.com/other": false, "deviceclass.resource.kubernetes.io/neuron.aws.com": false, gpu: false,
	} {
		r.Pools[0].Limits = corev1.ResourceList{name: resource.MustParse("2")}
		_, err := r.Operator.Provision(t.Context(), provisioning.Snapshot{Cluster: packing.Cluster{DeviceClasses: r.DeviceClasses}, Pools: r.Pools, Now: r.Now()})
		if reported {
			require.ErrorContains(t, err, `pool "general": limits: `+string(name)+": limits nothing")
		} else {
			require.NoError(t, err, name)
		}
	}
}

func TestASlowDriverCostsNoSecondNode(t *testing.T) {
	for name, test := range map[string]struct {
		workload fake.Workload
		restart  bool
	}{
		"claims":             {workload: claimingGPUs("train", 1)},
		"through a restart":  {claimingGPUs("train", 1), true},
		"extended resources": {workload: fake.Workload{Name: "train", Devices: map[corev1.ResourceName]int64{gpu: 1}}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newDeviceRig(t, 8*time.Minute)
			r.DeviceClasses[0].Spec.ExtendedResourceName = new(string(gpu))
			r.Scale(test.workload, 4)
			if r.run(2 * time.Minute); test.restart {
				r.start(false)
			}
			r.run(6 * time.Minute)
			assert.Len(t, r.Pending(), 4)
			assert.Empty(t, r.messages(provisioning.EventNodeReady))
			r.run(2 * time.Minute)
			assert.Empty(t, r.Pending())
			assert.Equal(t, 1, r.bought())
		})
	}
}

// The fake cluster refuses a binding of a pod whose claims are not allocated.
func TestHandOverLeavesClaimsToTheScheduler(t *testing.T) {
	r := newDeviceRig(t, 20*time.Second)
	r.DeviceClasses[0].Spec.ExtendedResourceName = new(string(gpu))
	r.Scale(claimingGPUs("claims", 1), 2)
	r.Scale(fake.Workload{Name: "mapped", Devices: map[corev1.ResourceName]int64{gpu: 1}}, 2)
	r.Scale(fake.Workload{Name: "plain", MilliCPU: 1000}, 3)
	r.run(2 * time.Minute)
	assert.Empty(t, r.Pending())
	assert.Len(t, r.ResourceClaims, 4)
	assert.Equal(t, 1, r.bought())
}

func TestANodeWithASliceMissingIsNotReady(t *testing.T) {
	r, complete := newDeviceRig(t, 0), false
	r.OnSnapshot = func(snapshot *provisioning.Snapshot) {
		if all := snapshot.Cluster.ResourceSlices; len(all) > 0 && !complete {
			partial := all[0].DeepCopy()
			partial.Spec.Pool.ResourceSliceCount = 2
			snapshot.Cluster.ResourceSlices = []*resourcev1.ResourceSlice{partial}
		}
	}
	r.Scale(claimingGPUs("train", 1), 4)
	r.run(4 * time.Minute)
	assert.Len(t, r.Pending(), 4)
	complete = true
	r.run(30 * time.Second)
	assert.Empty(t, r.Pending())
	assert.Equal(t, 1, r.bought())
}

func TestANodeWhoseDriverNeverStartsIsGivenBack(t *testing.T) {
	r := newDeviceRig(t, 1000*time.Hour)
	r.Scale(claimingGPUs("train", 1), 1)
	for range 40 {
		r.run(time.Minute)
		assert.LessOrEqual(t, len(r.cloud.Machines()), 1)
	}
	assert.Equal(t, "the node has no complete ResourceSlices for device class gpu.nvidia.com", r.messages(provisioning.EventJoinFailed)[0])
}

func TestADriftedNodeKeepsItsPodsUntilTheNextHasDevices(t *testing.T) {
	r := newDeviceRig(t, 0)
	r.Scale(claimingGPUs("train", 1), 4)
	r.PodDisruptionBudgets = []*policyv1.PodDisruptionBudget{{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "train"}, Spec: policyv1.PodDisruptionBudgetSpec{
		MaxUnavailable: new(intstr.FromInt(1)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "train"}},
	}}}
	r.run(20 * time.Minute)
	r.DriverStartup = 2 * time.Minute
	require.NoError(t, r.cloud.Revise("linux", instancetypes.AspectImage))
	var down time.Duration
	for range 300 {
		r.run(2 * time.Second)
		down += time.Duration(len(r.Pending())) * 2 * time.Second
	}
	assert.Equal(t, 4, r.Evictions())
	assert.Equal(t, 2, r.bought())
	assert.Less(t, down, 30*time.Second, "no pod waits for the driver, or for the hold to end")
}

func TestASharedClaimDriftsOnlyIfItsBudgetLetsAllItsPodsStop(t *testing.T) {
	for unavailable, evictions := range map[int]int{1: 0, 2: 2} {
		r, template := newDeviceRig(t, 0), claimingGPUs("gpu", 1).ResourceClaimTemplate()
		r.ResourceClaims = []*resourcev1.ResourceClaim{{ObjectMeta: template.ObjectMeta, Spec: template.Spec.Spec}}
		r.Scale(fake.Workload{Name: "serve", MilliCPU: 100}, 2, func(pod *corev1.Pod) {
			pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimName: new("gpu")}}
		})
		r.PodDisruptionBudgets = []*policyv1.PodDisruptionBudget{{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "serve"}, Spec: policyv1.PodDisruptionBudgetSpec{
			MaxUnavailable: new(intstr.FromInt(unavailable)), Selector: &metav1.LabelSelector{},
		}}}
		r.run(20 * time.Minute)
		require.NoError(t, r.cloud.Revise("linux", instancetypes.AspectImage))
		r.run(20 * time.Minute)
		assert.Empty(t, r.Pending())
		assert.Len(t, r.cloud.Machines(), 1)
		assert.Equal(t, evictions, r.Evictions())
	}
}

func TestPropertyClaimsRunAndTheirNodesGo(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 5))
			r := newDeviceRig(t, time.Duration(random.IntN(200))*time.Second)
			r.unheld = seed%2 == 1
			r.start(true)
			workloads := []fake.Workload{claimingGPUs("one", 1), claimingGPUs("two", 2), claimingGPUs("three", 3), {Name: "plain", MilliCPU: 900}}
			for range 10 {
				switch random.IntN(6) {
				case 0:
					r.start(false)
				case 1:
					require.NoError(t, r.cloud.Revise("linux", instancetypes.AspectImage))
				default:
					r.Scale(workloads[random.IntN(len(workloads))], random.IntN(6))
				}
				r.run(time.Duration(random.IntN(600)) * time.Second)
			}
			require.NoError(t, r.Settle(t.Context()))
			assert.Empty(t, r.messages(provisioning.EventJoinFailed))
			for _, workload := range workloads {
				r.Scale(workload, 0)
			}
			require.NoError(t, r.Settle(t.Context()))
			assert.Zero(t, r.Bill())
		})
	}
}
