package packing_test

import (
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

func TestExistingRoomGoesFirst(t *testing.T) {
	s := m5Scene(t)
	s.addNode("old", "m5.large", zoneA)
	s.add(app("running", 500), 1, boundTo("old"))
	s.add(app("done", 1000), 1, boundTo("old"))[0].Status.Phase = corev1.PodSucceeded
	s.addDaemon(app("agent", 300))
	s.add(app("web", 600), 2)
	plan := s.planAll()
	assert.Equal(t, map[string]string{"old": "web-0"}, onExisting(plan), "room is kept for the daemon")
	assert.Equal(t, []string{"web-1"}, each(plan, nodePods))
}

func TestExistingRoomGoesToThePodThatIsDearestToBuyFor(t *testing.T) {
	s := newScene(t)
	s.addNode("gpu", "g5.xlarge", zoneA)
	s.add(fake.Workload{Name: "plain", MilliCPU: 3500, MemoryMiB: 13_000}, 1)
	s.add(gpuWorkload(), 1)
	assert.Equal(t, map[string]string{"gpu": "train-0"}, onExisting(s.planAll()))
}

func TestNodesThatTakeNoPods(t *testing.T) {
	for name, spoil := range map[string]func(*corev1.Node){
		"cordoned":    func(n *corev1.Node) { n.Spec.Unschedulable = true },
		"deleting":    func(n *corev1.Node) { n.DeletionTimestamp = &n.CreationTimestamp },
		"broken":      func(n *corev1.Node) { n.Status.Conditions[0].Status = corev1.ConditionFalse },
		"unreachable": func(n *corev1.Node) { n.Status.Conditions[0].Status = corev1.ConditionUnknown },
		"being removed": func(n *corev1.Node) {
			n.Spec.Taints = []corev1.Taint{{Key: "ToBeDeletedByClusterAutoscaler", Effect: corev1.TaintEffectNoSchedule}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := m5Scene(t)
			spoil(s.addNode("old", "m5.large", zoneA))
			s.add(app("web", 100), 1)
			assert.Len(t, s.planAll().Nodes, 1)
		})
	}
}

func TestBootingNodeCountsAtItsExpectedCapacity(t *testing.T) {
	s := newScene(t, "g5.xlarge")
	s.pool().StartupTaints = []corev1.Taint{{Key: "driver", Effect: corev1.TaintEffectNoSchedule}}
	node := s.addNode("young", "g5.xlarge", zoneA)
	node.Labels[instancetypes.LabelNodePool] = "general"
	node.Status.Conditions[0].Status = corev1.ConditionFalse
	node.Spec.Taints = append([]corev1.Taint{{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule}}, s.pool().StartupTaints...)
	delete(node.Status.Allocatable, instancetypes.ResourceNVIDIAGPU)
	s.add(fake.Workload{Name: "train", Devices: map[corev1.ResourceName]int64{instancetypes.ResourceNVIDIAGPU: 1}}, 1)

	for _, now := range []time.Time{{}, sceneStart.Add(5 * time.Minute)} {
		s.Now = now
		assert.Equal(t, map[string]string{"young": "train-0"}, onExisting(s.planUnchecked()))
	}
	delete(node.Labels, instancetypes.LabelNodePool)
	node.Spec.Taints = nil
	assert.Empty(t, s.planUnchecked().Nodes, "a node group's node boots too")

	s.Now = sceneStart.Add(time.Hour)
	assert.Len(t, s.planUnchecked().Nodes, 1, "it is not coming any more")
}

func TestPodsOfALeavingNodeArePlannedAgain(t *testing.T) {
	s := m5Scene(t)
	s.addNode("old", "m5.large", zoneA)
	s.add(app("web", 100), 1, boundTo("old"))
	s.add(app("bare", 100), 1, boundTo("old"))[0].OwnerReferences = nil
	s.Leaving = []string{"old"}
	assert.Equal(t, []string{"web-0"}, each(s.planAll(), nodePods))
}

func TestSkippedPods(t *testing.T) {
	s := m5Scene(t)
	s.addNode("old", "m5.large", zoneA)
	s.add(app("finished", 100), 1)[0].Status.Phase = corev1.PodFailed
	s.add(app("deleting", 100), 1)[0].DeletionTimestamp = &metav1.Time{Time: sceneStart}
	s.add(app("gated", 100), 1)[0].Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "quota"}}
	s.add(app("daemon", 100), 1)[0].OwnerReferences[0].Kind = "DaemonSet"
	s.add(app("nominated", 1500), 1)[0].Status.NominatedNodeName = "old"
	s.add(app("web", 1000), 1)
	plan := s.planAll()
	assert.Equal(t, map[string]packing.ReasonCode{
		"finished-0": packing.ReasonFinished, "deleting-0": packing.ReasonDeleting, "gated-0": packing.ReasonGated,
		"daemon-0": packing.ReasonDaemon, "nominated-0": packing.ReasonNominated,
	}, lo.Associate(plan.Skipped, func(left packing.LeftOut) (string, packing.ReasonCode) { return left.Pod.Name, left.Reason.Code }))
	assert.Equal(t, []string{"web-0"}, each(plan, nodePods), "the nominated pod has the room")
}

func TestAssignmentsKeepATightPlan(t *testing.T) {
	s := m5Scene(t)
	s.Assignments = map[types.NamespacedName]string{}
	// First fit, largest first, puts 900 and 800 together and needs a third node.
	for id, sizes := range map[string][]int64{"one": {900, 600, 430}, "two": {800, 700, 420}} {
		s.Launching = append(s.Launching, packing.LaunchingNode{ProviderID: id, Pool: "general", InstanceType: s.sold("m5.large"), Offering: *s.offering("m5.large", zoneA)})
		for _, cpu := range sizes {
			pod := s.add(app(id+"-"+string(rune('a'+cpu/100)), cpu), 1)[0]
			s.Assignments[types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}] = id
		}
	}
	assert.Empty(t, s.planAll().Nodes)
	s.Assignments = nil
	assert.Len(t, s.planAll().Nodes, 1)
}

func TestOnlyOwnNodesCountAgainstALimit(t *testing.T) {
	for owner, nodes := range map[string]int{"us": 0, "them": 1} {
		s := m5Scene(t)
		s.OwnerID, s.pool().Limits = "us", resources("nodes", "1")
		node := s.addNode("old", "m5.large", zoneA)
		node.Labels[instancetypes.LabelNodePool], node.Labels["fleetpack.io/owner"] = "general", owner
		s.add(app("web", 3000), 1)
		assert.Len(t, s.plan().Nodes, nodes, owner)
	}
}

func TestNodeRequests(t *testing.T) {
	s := m5Scene(t)
	s.pool().Replicas, s.pool().Limits = new(3), resources("cpu", "8")
	s.NodeRequests = []packing.NodeRequest{{Name: "warm", Pool: "general", Count: 3, Resources: resources("cpu", "3")}}
	s.add(app("web", 3000), 3)
	plan := s.planUnchecked()
	assert.Equal(t, []string{"warm m5.xlarge web-0", "warm m5.xlarge web-1"}, each(plan, func(n packing.Node) string { return n.Request + " " + nodeType(n) + " " + nodePods(n) }))
	assert.Equal(t, packing.ReasonStaticPool, plan.Unschedulable[0].Reason.Code)
	assert.Equal(t, 1, plan.Unmet[0].Missing)
	assert.Equal(t, packing.ReasonLimit, plan.Unmet[0].Reason.Code)
}
