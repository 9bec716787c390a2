package fakecluster_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/provisioning"
)

func TestScaleDeletesPendingPodsFirstAndThenTheNewest(t *testing.T) {
	c := withNodes("a1")
	c.Pods = web(1000).Pods(2)
	c.Advance(time.Minute)
	c.Scale(web(1000), 6)
	c.Advance(0)
	require.Equal(t, []string{"web-4", "web-5"}, podNames(c.Pending()))
	c.Scale(web(1000), 3)
	assert.Equal(t, []string{"web-0", "web-1", "web-2"}, podNames(c.Pods))
	c.Scale(fake.Workload{Name: "web", Namespace: "other"}, 0)
	c.Scale(web(1000), 4)
	assert.Equal(t, []string{"web-0", "web-1", "web-2", "web-6"}, podNames(c.Pods))
	c.Scale(web(1000), -1)
	assert.Empty(t, c.Pods)
	assert.Zero(t, c.Evictions())
}

func TestPodsTakeTimeToStartAndToStop(t *testing.T) {
	c := withNodes("a1")
	c.PodStartup, c.PodShutdown = 10*time.Second, time.Minute
	c.Scale(web(4000), 1, func(pod *corev1.Pod) { pod.Spec.TerminationGracePeriodSeconds = new(int64(20)) })
	c.Advance(0)
	c.Advance(9 * time.Second)
	require.Equal(t, corev1.PodPending, c.Pods[0].Status.Phase)
	c.Advance(time.Second)
	require.Equal(t, corev1.PodRunning, c.Pods[0].Status.Phase)

	require.NoError(t, c.Apply(provisioning.Actions{Evict: c.Pods}))
	c.Advance(19 * time.Second)
	require.Equal(t, []string{"-", "a1"}, places(c, "web"), "the old pod still holds its room")
	c.Advance(time.Second)
	assert.Equal(t, []string{"a1"}, places(c, "web"))
	assert.Equal(t, []string{"web-r1"}, podNames(c.Pods))
}

func TestWhoReplacesAnEvictedPod(t *testing.T) {
	for kind, want := range map[string][2][]string{
		"ReplicaSet": {{"web-0", "web-r1"}, {"web-r1"}}, "Job": {{"web-0", "web-r1"}, {"web-r1"}}, "StatefulSet": {{"web-0"}, {"web-0"}}, "": {{"web-0"}, {}},
	} {
		c := withNodes("a1")
		c.Pods, c.PodShutdown = web(1).Pods(1), time.Second
		c.Pods[0].OwnerReferences[0].Kind, c.Pods[0].OwnerReferences[0].Controller = kind, new(kind != "")
		c.Advance(0)
		evict := provisioning.Actions{Evict: c.Pods}
		require.NoError(t, c.Apply(evict))
		assert.Equal(t, want[0], podNames(c.Pods), kind)
		c.Advance(time.Second)
		require.NoError(t, c.Apply(evict))
		assert.Equal(t, want[1], podNames(c.Pods), kind)
		assert.Equal(t, 1, c.Evictions(), "the successor of a %s is another pod", kind)

		c.Scale(web(1), 0)
		c.Advance(time.Second)
		assert.Empty(t, c.Pods, kind)
	}
}

func TestBudgetsPaceEvictions(t *testing.T) {
	type spec = policyv1.PodDisruptionBudgetSpec
	for name, test := range map[string]struct {
		budgets []spec
		allowed int
	}{
		"none":              {nil, 5},
		"maxUnavailable":    {[]spec{{MaxUnavailable: new(intstr.FromInt32(1))}}, 1},
		"a share rounds up": {[]spec{{MaxUnavailable: new(intstr.FromString("30%"))}}, 2},
		"minAvailable":      {[]spec{{MinAvailable: new(intstr.FromInt32(2))}}, 3},
		"a least share":     {[]spec{{MinAvailable: new(intstr.FromString("70%"))}}, 1},
		"not a number":      {[]spec{{MinAvailable: new(intstr.FromString("some"))}}, 0},
		"two budgets":       {[]spec{{}, {}}, 0},
	} {
		c := withNodes("a1")
		c.Scale(web(1), 5)
		for _, budget := range test.budgets {
			protect(c, budget)
		}
		c.Advance(0)
		if len(test.budgets) == 1 {
			assert.EqualValues(t, test.allowed, c.PodDisruptionBudgets[0].Status.DisruptionsAllowed, name)
			assert.EqualValues(t, 1, c.PodDisruptionBudgets[0].Status.ObservedGeneration, name)
		}
		old := c.Pods
		require.NoError(t, c.Apply(provisioning.Actions{Evict: old}))
		assert.Equal(t, test.allowed, c.Evictions(), name)
		require.NoError(t, c.Apply(provisioning.Actions{DeletePods: old}))
		assert.Equal(t, 5, c.Evictions(), "%s: a deletion asks no budget", name)
	}
}

func TestABudgetAndAPodThatIsNotReady(t *testing.T) {
	for policy, want := range map[policyv1.UnhealthyPodEvictionPolicyType]int{policyv1.IfHealthyBudget: 0, policyv1.AlwaysAllow: 1} {
		c := withNodes("a1")
		c.Pods = []*corev1.Pod{fake.Bind(web(1).Pods(1)[0], "a1")}
		c.Pods[0].Status.Conditions[1].Status = corev1.ConditionFalse
		protect(c, policyv1.PodDisruptionBudgetSpec{MinAvailable: new(intstr.FromInt32(1)), UnhealthyPodEvictionPolicy: &policy})
		c.Advance(0)
		require.NoError(t, c.Apply(provisioning.Actions{Evict: c.Pods}))
		assert.Equal(t, want, c.Evictions(), policy)
	}
}

func TestDaemonSets(t *testing.T) {
	c := withNodes("a1", "a2", "a3", "b1")
	c.Nodes[1].Spec.Unschedulable = true
	c.Nodes[2].Spec.Taints = []corev1.Taint{{Key: "mine", Effect: corev1.TaintEffectNoSchedule}}
	addNode(c, "a4", 0)
	c.Scale(web(4000), 2)
	c.DaemonSets = []*appsv1.DaemonSet{fake.Workload{Name: "agent", MilliCPU: 100, NodeSelector: map[string]string{zone: "a"}}.DaemonSet()}
	c.Advance(0)
	require.Equal(t, []string{"-", "a1", "a2"}, places(c, "agent"))
	assert.Equal(t, []string{"-", "b1"}, places(c, "web"), "daemons come first")

	require.NoError(t, c.Apply(provisioning.Actions{Evict: c.Pods[2:3], DeleteNodes: c.Nodes[4:]}))
	c.Advance(0)
	require.Equal(t, []string{"a1", "a2"}, places(c, "agent"))

	c.Nodes[1] = c.Nodes[1].DeepCopy()
	c.Nodes[1].Labels[zone] = "b"
	c.Advance(0)
	assert.Equal(t, []string{"a1"}, places(c, "agent"))
}

func TestApplyPassesOverWhatIsOutOfDate(t *testing.T) {
	c := withNodes("a1")
	label := func(old *corev1.Node, value string) provisioning.NodeUpdate {
		changed := old.DeepCopy()
		changed.Labels["key"] = value
		return provisioning.NodeUpdate{Old: old.DeepCopy(), New: changed}
	}
	stranger, namesake := web(1).Pods(1), c.Nodes[0].DeepCopy()
	namesake.UID = "another"
	require.NoError(t, c.Apply(provisioning.Actions{
		UpdateNodes: []provisioning.NodeUpdate{label(c.Nodes[0], "first"), label(c.Nodes[0], "second")},
		Bind:        []provisioning.Binding{{Pod: stranger[0], NodeName: "a1"}}, Evict: stranger, DeleteNodes: []*corev1.Node{namesake},
	}))
	assert.Equal(t, "first", c.Nodes[0].Labels["key"])
	assert.Empty(t, c.Pods)
}

func TestABindingMustFit(t *testing.T) {
	c := withNodes("a1")
	c.Nodes[0].Spec.Taints = []corev1.Taint{{Key: provisioning.TaintHolding, Effect: corev1.TaintEffectNoSchedule}}
	c.Scale(web(3000), 2)
	err := c.Apply(provisioning.Actions{Bind: []provisioning.Binding{{Pod: c.Pods[0], NodeName: "a1"}, {Pod: c.Pods[1], NodeName: "a1"}}})
	require.EqualError(t, err, "fake cluster: pod default/web-1 is bound to a1, a node with too little cpu")
	assert.Equal(t, []string{"-", "a1"}, places(c, "web"))
}

func TestNoExecuteTaintsDrivePodsOut(t *testing.T) {
	c := withNodes("a1")
	c.Scale(web(1), 1)
	c.Scale(fake.Workload{Name: "patient", Tolerations: []corev1.Toleration{{Key: "go", TolerationSeconds: new(int64(60))}}}, 1)
	c.Advance(0)
	c.Nodes[0].Spec.Taints = []corev1.Taint{{Key: "go", Effect: corev1.TaintEffectNoExecute, TimeAdded: new(metav1.NewTime(c.Now()))}}
	c.Advance(59 * time.Second)
	require.Equal(t, []string{"web-r1", "patient-0"}, podNames(c.Pods))
	c.Advance(time.Second)
	assert.Equal(t, []string{"web-r1", "patient-r2"}, podNames(c.Pods))
}

func TestRequestsGetTheirConditions(t *testing.T) {
	c := withNodes()
	c.ProvisioningRequests = []provisioning.ProvisioningRequest{{Name: "one"}, {Name: "two"}}
	before, conditions := c.Snapshot(), []metav1.Condition{{Type: "Accepted", Status: metav1.ConditionTrue}}
	require.NoError(t, c.Apply(provisioning.Actions{UpdateRequests: []provisioning.RequestUpdate{{Request: before.ProvisioningRequests[1], Conditions: conditions}}}))
	assert.Equal(t, []provisioning.ProvisioningRequest{{Name: "one"}, {Name: "two", Conditions: conditions}}, c.Snapshot().ProvisioningRequests)
	assert.Empty(t, before.ProvisioningRequests[1].Conditions)
}

func TestWhatATestHoldsNeverChanges(t *testing.T) {
	c, cloud := operated(t, scalingDown())
	pods := web(1000).Pods(3)
	c.Pods, c.PodShutdown = pods, time.Minute
	protect(c, policyv1.PodDisruptionBudgetSpec{MaxUnavailable: new(intstr.FromInt32(1))})
	require.NoError(t, c.Settle(t.Context()))
	snapshot := c.Snapshot().Cluster
	pod, node, budget, all := snapshot.Pods[0].DeepCopy(), snapshot.Nodes[0].DeepCopy(), snapshot.PodDisruptionBudgets[0].DeepCopy(), slices.Clone(snapshot.Pods)

	require.NoError(t, cloud.Reclaim(node.Spec.ProviderID))
	c.Scale(web(1000), 1)
	require.NoError(t, c.Settle(t.Context()))
	assert.Equal(t, web(1000).Pods(3), pods)
	assert.Equal(t, []any{pod, node, budget, all}, []any{snapshot.Pods[0], snapshot.Nodes[0], snapshot.PodDisruptionBudgets[0], snapshot.Pods})
}
