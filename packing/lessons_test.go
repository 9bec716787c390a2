package packing_test

import (
	"fmt"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/nodelabels"
	"github.com/fleetpack/fleetpack/packing"
)

// addFullNode adds one of the pool's own, which takes no pods.
func (s *scene) addFullNode(name, instanceType string) *corev1.Node {
	node := s.addNode(name, instanceType, zoneA)
	node.Labels[instancetypes.LabelNodePool], node.Spec.Unschedulable = "general", true
	return node
}

func (s *scene) addLaunching(instanceType string) {
	s.Launching = append(s.Launching, packing.LaunchingNode{
		ProviderID: "new", Pool: "general", InstanceType: s.sold(instanceType), Offering: *s.offering(instanceType, zoneA),
	})
}

func TestNewNodesHaveTheVolumeLimitThatThePoolsDriverIsSetTo(t *testing.T) {
	s := m5Scene(t)
	s.Cache = &packing.Cache{}
	s.addDefaultClass()
	report := func(name string, count int32) {
		s.addFullNode(name, "m5.large")
		s.Cluster.CSINodes = append(s.Cluster.CSINodes, &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: storagev1.CSINodeSpec{
			Drivers: []storagev1.CSINodeDriver{{Name: instancetypes.EBSDriver, Allocatable: &storagev1.VolumeNodeResources{Count: &count}}},
		}})
	}
	for i := range 6 {
		s.add(app(fmt.Sprint("db", i), 10), 1, claiming(s.addClaim(fmt.Sprint("data", i)).Name))
	}
	assert.Len(t, s.planAll().Nodes, 1)
	report("a", 2)
	assert.Len(t, s.planAll().Nodes, 3)
	s.addLaunching("m5.xlarge")
	assert.Len(t, s.planAll().Nodes, 2, "a node that is launching has it too")
	report("b", 20)
	assert.Empty(t, s.planAll().Nodes, "counts that differ come from the hardware")
}

func TestNewNodesKeepRoomForDaemonsThatSelectLateLabels(t *testing.T) {
	const late = "nvidia.com/gpu.present"
	s := newScene(t, "g5.xlarge", "g5.2xlarge", "m5.xlarge")
	s.Cache = &packing.Cache{}
	s.addDaemon(fake.Workload{Name: "exporter", MemoryMiB: 4096}, selecting(late, "true"))
	s.add(fake.Workload{Name: "train", MemoryMiB: 12288, Devices: map[corev1.ResourceName]int64{instancetypes.ResourceNVIDIAGPU: 1}}, 1)
	s.add(fake.Workload{Name: "web", MemoryMiB: 14000}, 1, selecting(instancetypes.LabelFamily, "m5"))
	assert.Equal(t, []string{"g5.xlarge", "m5.xlarge"}, each(s.planAll(), nodeType))

	s.addFullNode("gpu", "g5.xlarge").Labels[late] = "true"
	s.addFullNode("plain", "m5.xlarge")
	s.addLaunching("g5.xlarge")
	assert.Equal(t, []string{"g5.2xlarge", "m5.xlarge"}, each(s.planAll(), nodeType))

	s.addFullNode("other", "g5.xlarge")
	assert.Equal(t, []string{"m5.xlarge"}, each(s.planAll(), nodeType), "a label that only some nodes have is somebody's choice")
}

func TestABootingNodeKeepsThePortsOfADaemonThatComesLate(t *testing.T) {
	const late = "example.com/discovered"
	onPort := func(spec *corev1.PodSpec) {
		spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 9400, HostPort: 9400}}
	}
	s := m5Scene(t)
	s.addDaemon(fake.Workload{Name: "exporter"}, selecting(late, "true"), onPort)
	s.addLaunching("m5.xlarge")
	s.add(app("rival", 100), 1, onPort)
	assert.Len(t, s.planAll().Existing, 1)

	s.addFullNode("old", "m5.xlarge").Labels[late] = "true"
	assert.Empty(t, s.plan().Existing)
}

func TestPodsWithResourceClaimsMoveToANodeLikeTheirOwn(t *testing.T) {
	build := func() *scene {
		s := m5Scene(t)
		for _, name := range []string{"a", "b", "c"} {
			s.addFullNode(name, "m5.xlarge").Spec.Unschedulable = false
			s.add(app(name, 100), 2, boundTo(name), func(spec *corev1.PodSpec) { spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu"}} })
		}
		return s
	}
	s := build()
	s.Leaving = []string{"a", "b"}
	plan := s.planAll()
	assert.Equal(t, []string{"a-0 a-1", "b-0 b-1"}, each(plan, nodePods))
	assert.Equal(t, []string{"m5.xlarge"}, alternativeNames(plan.Nodes[0]))

	s = build()
	s.Leaving, s.Cluster.Nodes[0].Spec.Taints = []string{"a"}, []corev1.Taint{{Key: nodelabels.LeavingTaint, Effect: corev1.TaintEffectNoSchedule}}
	s.Assignments = map[types.NamespacedName]string{{Namespace: "default", Name: "a-0"}: "c", {Namespace: "default", Name: "a-1"}: "c"}
	assert.Empty(t, s.planUnchecked().Nodes, "in a drain, the claims on the replacement are those that went ahead")

	e := newEstate()
	e.node("x", "large")
	e.pod("x", app("train", 100)).Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu"}}
	e.anchor("spare")
	assert.Equal(t, []packing.BlockerCode{packing.BlockedNoRoom}, e.blocked(t, "x"), "a saving is not worth the guess")
	e.Input.Cluster.Nodes, e.Input.Cluster.Pods = e.Input.Cluster.Nodes[:1], e.Input.Cluster.Pods[:1]
	e.outdate("x")
	assert.Equal(t, []string{"Drifted x -> large"}, e.proposed(t))
}

func TestPreviousGenerationsAreALastResort(t *testing.T) {
	previous := func(plan *packing.Plan) (found bool) {
		return lo.SomeBy(plan.Nodes[0].Alternatives, func(a instancetypes.Alternative) bool { return a.InstanceType.PreviousGeneration })
	}
	for name, test := range map[string]struct {
		edit func(*scene)
		want bool
	}{
		"no requirement": {func(*scene) {}, false},
		"a category":     {func(s *scene) { s.require(instancetypes.LabelCategory, "m", "t") }, false},
		"nothing else": {func(s *scene) {
			s.require(instancetypes.LabelCategory, "m")
			s.require(instancetypes.LabelGeneration, "3")
		}, true},
		"the pool names it": {func(s *scene) { s.require(instancetypes.LabelFamily, "m1", "m5") }, true},
		"the pod names it": {func(s *scene) {
			s.Cluster.Pods[0].Spec.NodeSelector = map[string]string{instancetypes.LabelFamily: "c4"}
		}, true},
	} {
		s := newScene(t)
		s.add(app("web", 100), 1)
		test.edit(s)
		assert.Equal(t, test.want, previous(s.planUnchecked()), name)
	}
}

func TestAutoModeLabelsAreExpectedOnlyOfNewNodes(t *testing.T) {
	s := m5Scene(t)
	s.addNode("old", "m5.large", zoneA)
	s.add(app("web", 100), 1, selecting("eks.amazonaws.com/instance-family", "m5"))
	assert.Len(t, s.planAll().Nodes, 1, "the scheduler knows no alias")
	s.addLaunching("m5.large")
	assert.Empty(t, s.planAll().Nodes)
}
