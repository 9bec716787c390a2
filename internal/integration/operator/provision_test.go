package operator_test

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/fake/fakeaws"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/provisioning"
	"github.com/fleetpack/fleetpack/provisioning/operator"
)

const (
	mixedPools = "testdata/mixed.yaml"
	smallPool  = "testdata/small.yaml"
)

func onLinux(more ...string) map[string]string {
	selector := map[string]string{corev1.LabelOSStable: "linux"}
	for pair := range slices.Chunk(more, 2) {
		selector[pair[0]] = pair[1]
	}
	return selector
}

func tolerateAll() []corev1.Toleration {
	return []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
}

// mixedWorkloads are 1,000 pods: both architectures, Windows, GPUs and spread.
func mixedWorkloads() map[*fake.Workload]int32 {
	return map[*fake.Workload]int32{
		{Name: "web", MilliCPU: 450, MemoryMiB: 700, NodeSelector: onLinux()}:                                                        300,
		{Name: "cache", MilliCPU: 300, MemoryMiB: 3300, NodeSelector: onLinux()}:                                                     150,
		{Name: "arm", MilliCPU: 1100, MemoryMiB: 1500, NodeSelector: onLinux(corev1.LabelArchStable, "arm64")}:                       160,
		{Name: "intel", MilliCPU: 1700, MemoryMiB: 5000, NodeSelector: onLinux(corev1.LabelArchStable, "amd64")}:                     150,
		{Name: "spread", MilliCPU: 700, MemoryMiB: 1900, NodeSelector: onLinux(), SpreadOver: []string{corev1.LabelTopologyZone}}:    150,
		{Name: "single", MilliCPU: 900, MemoryMiB: 900, NodeSelector: onLinux(), OnePerNode: true}:                                   10,
		{Name: "windows", MilliCPU: 900, MemoryMiB: 2000, NodeSelector: map[string]string{corev1.LabelOSStable: "windows"}}:          60,
		{Name: "train", MilliCPU: 3000, MemoryMiB: 9000, Devices: map[corev1.ResourceName]int64{instancetypes.ResourceNVIDIAGPU: 1}}: 20,
	}
}

func mixedDaemon() fake.Workload {
	return fake.Workload{Name: "agent", MilliCPU: 100, MemoryMiB: 128, NodeSelector: onLinux(), Tolerations: tolerateAll()}
}

func (r *rig) deployMixed() {
	r.deployDaemon(mixedDaemon())
	for workload, replicas := range mixedWorkloads() {
		r.deploy(*workload, replicas)
	}
	r.waitUnschedulable(1000)
}

// This also takes the same cluster down to 100 pods and to none, since building it is the slow part.
func TestAThousandPodsWithHandOver(t *testing.T) {
	r := newRig(t)
	r.deployMixed()
	r.start(mixedPools)
	r.settle(1000)
	r.requireStill()
	require.Len(t, r.plans(), 1)
	require.Equal(t, r.plans()[0], r.bill())
	t.Logf("with hand-over: %d nodes at %s, and GPU nodes cost %s of that", r.bought(), r.bill(), r.gpuBill())
	scaleIn(t, r)
}

func TestAThousandPodsWithoutHandOver(t *testing.T) {
	r := newRig(t)
	r.deployMixed()
	r.start(mixedPools, "-hand-over=false")
	r.settle(1000)
	r.requireStill()
	planned := r.plans()[0]
	t.Logf("without hand-over: %d nodes at %s after %d plans, %.1f%% above the first plan's %s",
		r.bought(), r.bill(), len(r.plans()), 100*(r.bill().Dollars()/planned.Dollars()-1), planned)
	t.Logf("GPU nodes cost %s of that", r.gpuBill())
	assert.Less(t, r.bill(), planned*2)
}

// large fills a node of the small pool.
func large() fake.Workload { return fake.Workload{Name: "large", MilliCPU: 3500} }

func TestSpotRunsOutMidway(t *testing.T) {
	r := newRig(t)
	r.account.LimitCapacity(cloudprovider.Scope{CapacityType: instancetypes.Spot}, 4)
	r.deploy(large(), 10)
	r.waitUnschedulable(10)
	r.start(smallPool)
	r.settle(10)
	markets := map[instancetypes.CapacityType]int{}
	for _, machine := range r.account.Machines() {
		markets[machine.Instance.CapacityType]++
	}
	assert.Equal(t, map[instancetypes.CapacityType]int{instancetypes.Spot: 4, instancetypes.OnDemand: 6}, markets)
	assert.NotContains(t, r.controller.Output(), "event=Unschedulable", "no round ended with a pod left waiting")
}

func TestKilledAfterALaunchWhileTheListingLags(t *testing.T) {
	r := newRig(t)
	r.account.LagListing(time.Hour)
	r.bootAs(fake.NeverJoins)
	r.deploy(large(), 5)
	r.waitUnschedulable(5)

	killed := make(chan struct{})
	r.onCall.Store(new(func(call fakeaws.Call) {
		if call.Action == fakeaws.CreateFleet && !call.DryRun {
			<-killed // The reply never arrives.
		}
	}))
	r.start(smallPool)
	r.waitUntil("each zone's request has had its effect", func() bool { return r.bought() == 5 })
	r.controller.Kill()
	close(killed)

	r.start(smallPool, "-listing-lag=5m")
	r.waitRounds(3)
	r.account.Heal()
	r.waitRounds(2)
	r.bootAs(fake.Ready)
	r.settle(5)
	r.requireStill()
	assert.Equal(t, 5, r.bought())
}

func TestKilledDuringAHandOver(t *testing.T) {
	r := newRig(t)
	r.deploy(fake.Workload{Name: "web", MilliCPU: 500}, 140)
	r.waitUnschedulable(140)
	r.start(smallPool)
	r.waitUntil("a pod is bound", func() bool {
		return slices.ContainsFunc(r.workloadPods(), func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" })
	})
	r.controller.Kill()
	planned := r.plans()[0]
	require.True(t, slices.ContainsFunc(r.ourNodes(), func(node *corev1.Node) bool { return hasTaint(node, provisioning.TaintHolding) }))

	r.start(smallPool)
	r.settle(140)
	r.requireStill()
	assert.Equal(t, planned, r.bill())
}

// The cases share a control plane, and each ends with no instance.
func TestNoLoopOrDeadlock(t *testing.T) {
	r := newRig(t)
	r.start(smallPool, "-scale-down=true")

	t.Log("jobs are cancelled while their node boots")
	r.bootAs(fake.NeverJoins)
	r.deploy(fake.Workload{Name: "job", MilliCPU: 3500}, 1)
	r.waitUntil("a node is launched", func() bool { return r.bought() == 1 })
	r.scale("job", 0)
	r.waitRounds(2)
	r.bootAs(fake.Ready)
	r.waitUntil("the node is given back", func() bool { return len(r.account.Machines()) == 0 })
	r.settle(0)
	require.Equal(t, 1, r.bought())

	t.Log("the device plugin does not tolerate the holding taint")
	r.bootWith(func(machine fakeaws.Machine) *corev1.Node {
		node := machine.Node(fake.Ready, time.Now())
		delete(node.Status.Allocatable, instancetypes.ResourceNVIDIAGPU)
		delete(node.Status.Capacity, instancetypes.ResourceNVIDIAGPU)
		return node
	})
	r.watch(r.runDevicePlugins)
	r.deployDaemon(fake.Workload{Name: "plugin", NodeSelector: map[string]string{instancetypes.LabelCategory: "g"}})
	r.deploy(fake.Workload{Name: "train", Devices: map[corev1.ResourceName]int64{instancetypes.ResourceNVIDIAGPU: 1}}, 1)
	r.settle(1)
	require.Equal(t, 2, r.bought())

	t.Log("nodes are smaller than estimated")
	r.bootAs(fake.Undersized)
	r.deploy(fake.Workload{Name: "tight", MilliCPU: 1900, NodeSelector: map[string]string{instancetypes.LabelCategory: "m"}}, 1)
	r.waitUntil("the node that was too small is given back", func() bool { return r.bought() > 3 && len(r.account.Machines()) == 2 })
	r.settle(2)
	r.requireStill()
	require.Equal(t, 4, r.bought())
}

// runDevicePlugins advertises a GPU on each node that runs the plugin.
func (r *rig) runDevicePlugins(ctx context.Context) {
	plugins, _ := r.pods.List(labels.SelectorFromSet(labels.Set{"app": "plugin"}))
	for _, plugin := range plugins {
		if node, err := r.nodes.Get(plugin.Spec.NodeName); err == nil && node.Status.Allocatable.Name(instancetypes.ResourceNVIDIAGPU, "").IsZero() {
			patch := []byte(`{"status":{"capacity":{"nvidia.com/gpu":"1"},"allocatable":{"nvidia.com/gpu":"1"}}}`)
			_, _ = r.Client.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
		}
	}
}

func TestTheInMemoryCloudWithLeaderElection(t *testing.T) {
	r := newRig(t)
	r.Apply(t, readFile(t, exampleDir+"/deploy/rbac-memory.yaml"))
	r.Apply(t, readFile(t, exampleDir+"/deploy/deployment.yaml"))
	probes := freeAddress(t)
	flags := []string{"-cloud=memory", "-leader-elect=true"}
	r.start(exampleDir+"/pools.yaml", append(flags, "-probe-address="+probes)...)
	r.deploy(fake.Workload{Name: "web", MilliCPU: 500}, 20)
	r.deploy(fake.Workload{Name: "huge", MemoryMiB: 1 << 30}, 1)

	r.waitUntil("the pods run", func() bool {
		return len(slices.DeleteFunc(r.workloadPods(), func(pod *corev1.Pod) bool { return pod.Status.Phase != corev1.PodRunning })) == 20
	})
	r.waitUntil("the pod that is too large has an event that says why", func() bool {
		events, err := r.Client.EventsV1().Events("default").List(t.Context(), metav1.ListOptions{FieldSelector: "reason=Unschedulable"})
		require.NoError(t, err)
		return len(events.Items) > 0 && strings.Contains(events.Items[0].Note, "too small (memory")
	})
	r.waitForText(r.metrics, "/metrics", `fleetpack_unschedulable_pods{reason="TooSmall"} 1`)
	r.waitForText(r.metrics, "/metrics", `fleetpack_events_total{kind="Launched",pool="fleetpack-general"`)
	r.waitForText(r.metrics, "/metrics", "fleetpack_round_seconds_count")
	r.waitForText(probes, "/readyz?verbose", "[+]fleetpack ok")
	r.waitForText(probes, "/healthz?verbose", "[+]fleetpack ok")
	_, err := r.Client.CoordinationV1().Leases("fleetpack").Get(t.Context(), "fleetpack-default", metav1.GetOptions{})
	require.NoError(t, err)

	r.waitRounds(1)
	status := r.status()
	assert.Len(t, status.Machines, len(r.ourNodes()))
	assert.Positive(t, status.Bill.Price)
	require.Len(t, status.Waiting, 1)
	assert.EqualValues(t, "TooSmall", status.Waiting[0].Code)
	r.waitUntil("the status has a lower bound", func() bool { return r.status().LowerBound != nil })

	t.Log("a second replica is ready, and runs no round")
	probes = freeAddress(t)
	r.start(exampleDir+"/pools.yaml", append(flags, "-probe-address="+probes)...)
	r.waitForText(probes, "/readyz?verbose", "[+]fleetpack ok")
	code, _ := r.get(r.metrics, operator.StatusPath)
	assert.Equal(t, http.StatusServiceUnavailable, code)
	assert.Empty(t, r.account.Calls())
}
