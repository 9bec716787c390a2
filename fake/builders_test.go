package fake_test

import (
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
)

func gpuType() *instancetypes.InstanceType {
	room := corev1.ResourceList{"cpu": resource.MustParse("4"), "memory": resource.MustParse("10Gi"), "nvidia.com/gpu": resource.MustParse("1")}
	return &instancetypes.InstanceType{
		Name: "gpu", Capacity: room, Allocatable: room,
		Labels:    map[string]string{corev1.LabelOSStable: "linux", corev1.LabelArchStable: "arm64", instancetypes.LabelFamily: "g"},
		Offerings: []instancetypes.Offering{{Zone: "a", ZoneID: "az1", CapacityType: spot}, {Zone: "b", ZoneID: "az2", CapacityType: spot}},
	}
}

func TestMachineStates(t *testing.T) {
	launched, at := time.Unix(1000, 0), time.Unix(2000, 0)
	machine := fake.Machine{
		Instance:     cloudprovider.Instance{ID: "i-1", ProviderID: "other:///i-1", Zone: "a", LaunchedAt: launched},
		InstanceType: gpuType(),
		Labels:       map[string]string{"team": "ci", "node-role.kubernetes.io/worker": ""},
		Taints:       []corev1.Taint{{Key: "own", Effect: corev1.TaintEffectNoSchedule}},
	}
	for state, want := range map[fake.NodeState]struct {
		ready       corev1.ConditionStatus
		taints      []string
		cpu, memory string
		gpu         bool
	}{
		fake.Ready:       {"True", []string{"own"}, "4", "10Gi", true},
		fake.Booting:     {"False", []string{"own", corev1.TaintNodeNotReady}, "4", "10Gi", false},
		fake.Undersized:  {"True", []string{"own"}, "3600m", "9Gi", true},
		fake.Unreachable: {"Unknown", []string{"own", corev1.TaintNodeUnreachable, corev1.TaintNodeUnreachable}, "4", "10Gi", true},
	} {
		node := machine.Node(state, at)
		assert.Equal(t, "i-1", node.Name)
		assert.Equal(t, machine.Node(fake.Ready, launched).UID, node.UID)
		assert.Equal(t, "other:///i-1", node.Spec.ProviderID)
		assert.Equal(t, launched, node.CreationTimestamp.Time)
		assert.Equal(t, at, node.Status.Conditions[0].LastTransitionTime.Time)
		assert.Equal(t, want.ready, node.Status.Conditions[0].Status)
		assert.Equal(t, want.taints, lo.Map(node.Spec.Taints, func(t corev1.Taint, _ int) string { return t.Key }))
		assert.Equal(t, want.cpu, node.Status.Allocatable.Cpu().String())
		assert.Equal(t, want.memory, node.Status.Allocatable.Memory().String())
		assert.Equal(t, want.gpu, lo.HasKey(node.Status.Allocatable, "nvidia.com/gpu"))
		assert.Equal(t, map[string]string{
			"team": "ci", corev1.LabelHostname: "i-1", corev1.LabelOSStable: "linux", corev1.LabelArchStable: "arm64",
			corev1.LabelInstanceTypeStable: "gpu", corev1.LabelTopologyZone: "a", instancetypes.LabelZoneID: "az1",
		}, node.Labels)
	}
	assert.Nil(t, machine.Node(fake.NeverJoins, at))
	assert.Equal(t, gpuType(), machine.InstanceType, "the type is shared, and must not change")
	assert.Empty(t, fake.Machine{}.Node(fake.Undersized, at).Status.Allocatable)
}

func TestNodeHasEveryLabel(t *testing.T) {
	instanceType := gpuType()
	node := fake.Node("old", instanceType, instanceType.Offerings[1], time.Unix(1000, 0))
	assert.Subset(t, node.Labels, map[string]string{
		instancetypes.LabelFamily: "g", instancetypes.LabelCapacityType: "spot", corev1.LabelTopologyZone: "b", corev1.LabelHostname: "old",
	})
	assert.Equal(t, corev1.ConditionTrue, node.Status.Conditions[0].Status)
}

func TestWorkload(t *testing.T) {
	workload := fake.Workload{
		Name: "train", MilliCPU: 1500, MemoryMiB: 2048, Devices: map[corev1.ResourceName]int64{"nvidia.com/gpu": 2},
		Labels: map[string]string{"team": "ml"}, NodeSelector: map[string]string{corev1.LabelOSStable: "windows"},
		SpreadOver: []string{corev1.LabelTopologyZone}, OnePerNode: true,
	}
	pods := workload.Pods(2)
	require.Len(t, pods, 2)
	assert.Equal(t, pods, workload.Pods(2))
	assert.NotEqual(t, pods[0].UID, pods[1].UID)

	pod := pods[1]
	assert.Equal(t, "default/train-1", pod.Namespace+"/"+pod.Name)
	assert.Equal(t, "ReplicaSet", metav1.GetControllerOf(pod).Kind)
	assert.Equal(t, corev1.PodReasonUnschedulable, pod.Status.Conditions[0].Reason)
	assert.Equal(t, map[corev1.ResourceName]string{"cpu": "1500m", "memory": "2Gi", "nvidia.com/gpu": "2", instancetypes.ResourceWindowsAddress: "1"},
		lo.MapValues(pod.Spec.Containers[0].Resources.Requests, func(q resource.Quantity, _ corev1.ResourceName) string { return q.String() }))
	assert.Subset(t, pod.Labels, pod.Spec.TopologySpreadConstraints[0].LabelSelector.MatchLabels)
	assert.Subset(t, pod.Labels, pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0].LabelSelector.MatchLabels)

	pod.Labels["team"], pod.Spec.NodeSelector["more"] = "changed", "changed"
	assert.Equal(t, workload.Pods(1)[0], pods[0], "pods share no memory")

	bound := fake.Bind(pod, "node")
	assert.Equal(t, "node", bound.Spec.NodeName)
	assert.Equal(t, corev1.PodRunning, bound.Status.Phase)
	assert.Empty(t, pod.Spec.NodeName)

	daemon := workload.DaemonSet()
	assert.Subset(t, daemon.Spec.Template.Labels, daemon.Spec.Selector.MatchLabels)
	assert.NotContains(t, daemon.Spec.Template.Spec.Containers[0].Resources.Requests, instancetypes.ResourceWindowsAddress)
	assert.Empty(t, fake.Workload{}.Pods(-1))
}
