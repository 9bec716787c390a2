package savings_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/examples/plan/internal/savings"
	"github.com/fleetpack/fleetpack/examples/plan/internal/testdump"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

// oversized has a pod that an m5.large would hold, on a node for 44 cents.
func oversized() (*scene, *corev1.Pod) {
	s := newScene()
	s.plainPool()
	s.node("big", "m5.2xlarge")
	return s, s.pod("web", "big", "1500m")
}

func TestTheFourBills(t *testing.T) {
	s, _ := oversized()
	s.node("empty", "m5.large").Spec.Unschedulable = true
	r := s.analyze(t)
	assert.Equal(t, cents(54, 10, 10, 10), costs(r.Bills))
	assert.Equal(t, 1, r.ScaleDown.Evictions)
	assert.True(t, r.ScaleDown.Rested)
	assert.False(t, r.Fresh.Estimated)
}

func TestWhatStopsScaleDownHoldsAndWhatPacesItDoesNot(t *testing.T) {
	budget := func(allowed int32) func(*scene, *corev1.Pod) {
		return func(s *scene, pod *corev1.Pod) {
			pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}
			s.Dump.Cluster.PodDisruptionBudgets = []*policyv1.PodDisruptionBudget{{
				ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "b"},
				Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}}, Status: policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: allowed},
			}}
		}
	}
	disruption := func(d packing.Disruption) func(*scene, *corev1.Pod) {
		return func(s *scene, _ *corev1.Pod) { s.Dump.Pools[0].Disruption = d }
	}
	for name, test := range map[string]struct {
		edit func(*scene, *corev1.Pod)
		want packing.BlockerCode
	}{
		"bare pod": {func(_ *scene, pod *corev1.Pod) { pod.OwnerReferences = nil }, packing.BlockedNoController},
		"annotation": {func(_ *scene, pod *corev1.Pod) {
			pod.Annotations = map[string]string{"karpenter.sh/do-not-disrupt": "true"}
		}, packing.BlockedAnnotation},
		"no disruption":  {budget(0), packing.BlockedPodBudget},
		"one disruption": {budget(1), ""},
		"policy":         {disruption(packing.Disruption{Consolidation: packing.WhenEmpty}), packing.BlockedPool},
		"ban":            {disruption(packing.Disruption{Budgets: []packing.Budget{{Nodes: "0"}}}), packing.BlockedBudget},
		"ban by day":     {disruption(packing.Disruption{ConsolidateAfter: 1 << 60, Budgets: []packing.Budget{{Nodes: "0", Schedule: "@daily", Duration: 3600e9 * 20}}}), ""},
	} {
		t.Run(name, func(t *testing.T) {
			s, pod := oversized()
			test.edit(s, pod)
			r := s.analyze(t)
			assert.Equal(t, cents(44, lo.Ternary[savings.Money](test.want == "", 10, 44), 10, 10), costs(r.Bills))
			assert.Equal(t, test.want, lo.FirstOrEmpty(r.ScaleDown.Blocked).Code)
		})
	}
}

func TestANodeThatCannotBeJudgedIsNamedAndSavesNothing(t *testing.T) {
	for name, test := range map[string]struct {
		add   func(*scene)
		code  savings.NoteCode
		price savings.Money
	}{
		"unknown type": {func(s *scene) { s.node("odd", "z9.huge") }, savings.NoteUnpriced, 0},
		"Fargate":      {func(s *scene) { s.node("odd", "", "karpenter.sh/nodepool=", "eks.amazonaws.com/compute-type=fargate") }, savings.NoteUnpriced, 0},
		"no OS price":  {func(s *scene) { s.groupNode("odd", "m5.large", "win", "kubernetes.io/os=windows") }, savings.NoteUnpriced, 0},
		"no pool":      {func(s *scene) { s.node("odd", "m5.large", "karpenter.sh/nodepool=") }, savings.NoteNoPool, 10},
		"lost pool":    {func(s *scene) { s.node("odd", "m5.large", "karpenter.sh/nodepool=gone") }, savings.NoteNoPool, 10},
		"node group":   {func(s *scene) { s.groupNode("odd", "m5.large", "p") }, savings.NoteNoPool, 10},
		"reserved":     {func(s *scene) { s.node("odd", "m5.large", marketKey+"=reserved") }, savings.NoteReserved, 10},
		"deleted":      {func(s *scene) { s.node("odd", "m5.large").DeletionTimestamp = new(metav1.NewTime(testdump.Time())) }, savings.NoteInFlux, 10},
		"not ready":    {func(s *scene) { s.node("odd", "m5.large").Status.Conditions[0].Status = corev1.ConditionUnknown }, savings.NoteInFlux, 10},
		"static": {func(s *scene) {
			s.pool("static").Replicas = new(1)
			s.node("odd", "m5.large", "karpenter.sh/nodepool=static")
		}, savings.NoteStatic, 10},
	} {
		t.Run(name, func(t *testing.T) {
			s, _ := oversized()
			test.add(s)
			s.Dump.Cluster.Nodes[1].Spec.Unschedulable = true
			r := s.analyze(t)
			assert.Equal(t, cents(44+test.price, 10+test.price, 10+test.price, 10+test.price), costs(r.Bills))
			assert.Equal(t, []string{"odd"}, named(r, test.code))
		})
	}
}

func TestAPodThatNoPoolTakesKeepsItsNodeInTheBill(t *testing.T) {
	s, _ := oversized()
	s.node("special", "m5.2xlarge", "licence=yes")
	s.pod("tied", "special", "7").Spec.NodeSelector = map[string]string{"licence": "yes"}
	r := s.analyze(t)
	assert.Equal(t, cents(88, 54, 54, 54), costs(r.Bills))
	assert.Equal(t, []string{"special", "shop/tied"}, named(r, savings.NoteLeftOut))
}

func TestReplicasThatEndOnOneNodeAreNamed(t *testing.T) {
	s, first := oversized()
	s.node("other", "m5.large")
	s.pod("web-2", "other", "100m").OwnerReferences = first.OwnerReferences
	assert.Equal(t, []string{"shop/web"}, named(s.analyze(t), savings.NoteOneNode))
}

func TestAGangIsPlannedWithItsFinishedMembersAndNotMoved(t *testing.T) {
	s, running := oversized()
	done := s.pod("done", "big", "1")
	done.Status.Phase, done.Labels, running.Labels = corev1.PodSucceeded, map[string]string{"job": "j"}, map[string]string{"job": "j"}
	s.Dump.Gangs = []packing.Gang{{Namespace: "shop", Name: "j", MinCount: 2, Selector: &metav1.LabelSelector{MatchLabels: done.Labels}}}
	r := s.analyze(t)
	assert.Equal(t, cents(44, 44, 10, 10), costs(r.Bills))
	assert.Equal(t, packing.BlockedGang, r.ScaleDown.Blocked[0].Code)
}

func TestPodsThatDoNotRun(t *testing.T) {
	s, _ := oversized()
	s.pod("fits", "", "1500m")
	s.pod("waits", "", "7")
	s.pod("stray", "elsewhere", "7")
	s.pod("done", "big", "5").Status.Phase = corev1.PodSucceeded
	s.pod("free", "big", "0")
	s.Dump.Templates = []packing.PodTemplate{{Name: "headroom", Count: 1, Template: corev1.PodTemplateSpec{Spec: s.Dump.Cluster.Pods[1].Spec}}}
	r := s.analyze(t)
	assert.Equal(t, cents(44, 30, 30, 30), costs(r.Bills))
	assert.Equal(t, []string{"shop/waits"}, named(r, savings.NoteWaiting))
	assert.Equal(t, []string{"shop/stray"}, named(r, savings.NotePartialDump))
	assert.Equal(t, []string{"shop/free"}, named(r, savings.NoteNoRequests))
}

func TestDaemonsTakeRoomWithoutTheirSets(t *testing.T) {
	for _, kind := range []string{"DaemonSet", "Node"} {
		s, _ := oversized()
		s.pod("agent-big", "big", "1").OwnerReferences[0] = metav1.OwnerReference{Kind: kind, Name: "agent", Controller: new(true)}
		r := s.analyze(t)
		assert.Equal(t, cents(44, 44, 44, 44), costs(r.Bills), kind)
		assert.Equal(t, []string{"shop/agent"}, named(r, savings.NoteAssumedDaemons))
	}
}

func TestNodeGroups(t *testing.T) {
	dump := func() *scene {
		s := newScene()
		s.groupNode("a", "m5.2xlarge", "web", "tier=web")
		s.pod("web", "a", "1500m").Spec.NodeSelector = map[string]string{"tier": "web", groupKey: "web"}
		s.groupNode("b", "m5.2xlarge", "jobs", "eks.amazonaws.com/capacityType=SPOT").Spec.Taints = []corev1.Taint{testdump.Taint()}
		s.pod("job", "b", "1500m").Spec.Tolerations = []corev1.Toleration{{Key: testdump.Taint().Key, Operator: corev1.TolerationOpExists}}
		return s
	}
	t.Run("with no pool each gets one like it", func(t *testing.T) {
		r := dump().analyze(t)
		assert.Equal(t, cents(66, 15, 15, 15), costs(r.Bills))
		assert.Equal(t, []string{"web", "jobs"}, named(r, savings.NoteAssumedPools))
		assert.Equal(t, []string{"b"}, named(r, savings.NoteEstimated))
		assert.Equal(t, []bool{false, true}, []bool{r.Pools[0].Fresh.Estimated, r.Pools[1].Fresh.Estimated})
	})
	t.Run("pools that have no node take over what they can", func(t *testing.T) {
		s := dump()
		s.Dump.Cluster.Nodes[0].Spec.Unschedulable = true
		s.pool("p", in(marketKey, "on-demand"))
		r := s.analyze(t)
		assert.Equal(t, cents(66, 52, 52, 52), costs(r.Bills))
		assert.Equal(t, []string{"a", "shop/web"}, named(r, savings.NoteLeftOut))
		assert.NotNil(t, named(r, savings.NoteNewArch))
	})
	t.Run("kept", func(t *testing.T) {
		s := dump()
		s.OtherNodes = savings.Keep
		assert.Equal(t, cents(66, 66, 66, 66), costs(s.analyze(t).Bills))
	})
	t.Run("nodes of no group go only when asked", func(t *testing.T) {
		s := newScene()
		s.node("a", "m5.2xlarge", "karpenter.sh/nodepool=", marketKey+"=")
		s.pod("web", "a", "1")
		assert.Equal(t, cents(44, 44, 44, 44), costs(s.analyze(t).Bills))
		s.OtherNodes = savings.Replace
		r := s.analyze(t)
		assert.Equal(t, cents(44, 10, 10, 10), costs(r.Bills))
		assert.Equal(t, []string{"a"}, named(r, savings.NoteAssumedMarket))
	})
	t.Run("new nodes have the group's disk and limit on pods", func(t *testing.T) {
		s := newScene()
		node := s.groupNode("a", "m5.2xlarge", "web")
		for _, list := range []corev1.ResourceList{node.Status.Capacity, node.Status.Allocatable} {
			list[corev1.ResourcePods], list[corev1.ResourceEphemeralStorage] = resource.MustParse("110"), resource.MustParse("200Gi")
		}
		for i := range 80 {
			s.pod(fmt.Sprint("small-", i), "a", "10m").Spec.Containers[0].Resources.Requests[corev1.ResourceEphemeralStorage] = resource.MustParse("1Gi")
		}
		assert.Equal(t, 10*cent, s.analyze(t).Fresh.Cost)
	})
	t.Run("a pod that selects the group's market stays on it", func(t *testing.T) {
		s := newScene()
		s.groupNode("a", "m5.large", "web")
		s.pod("web", "a", "1").Spec.NodeSelector = map[string]string{"eks.amazonaws.com/capacityType": "ON_DEMAND"}
		assert.Equal(t, map[string]savings.Money{"amd64 only": 2 * cent, "on-demand only, further": 5 * cent}, dear(s.analyze(t)))
	})
}

func dear(r *savings.Report) map[string]savings.Money {
	return lo.FilterSliceToMap(r.Constraints, func(c savings.Constraint) (string, savings.Money, bool) {
		return c.Name + lo.Ternary(c.Further, ", further", ""), c.Cost, c.Cost > 0
	})
}

func TestConstraints(t *testing.T) {
	s := newScene()
	s.plainPool()
	for _, name := range []string{"a", "b", "c"} {
		s.node(name, "m5.large")
		pod := s.pod(name, name, "500m")
		pod.Labels = map[string]string{"app": "db"}
		pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
			{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels}},
		}}}
	}
	s.Dump.Cluster.Pods[0].Spec.Affinity.NodeAffinity = &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "beta.kubernetes.io/arch", Operator: "In", Values: []string{"amd64"}}}}},
	}}
	r := s.analyze(t)
	assert.Empty(t, cmp.Diff([]savings.Constraint{
		{Name: "required anti-affinity", Workloads: []string{"shop/a", "shop/b", "shop/c"}, Cost: 20 * cent},
		{Name: "on-demand only", Pools: []string{"p"}, Cost: 15 * cent, Estimated: true},
		{Name: "amd64 only", Pools: []string{"p"}, Cost: 4 * cent},
		{Name: "amd64 only", Workloads: []string{"shop/a"}, Further: true, Cost: 2 * cent},
	}, r.Constraints, cmpopts.EquateEmpty()))
}

func TestAWiderPoolThatThePackerServesWorse(t *testing.T) {
	fresh := func(architectures ...string) *savings.Report {
		s := newScene()
		s.pool("light", in(marketKey, "spot"), in(archKey, "amd64"))
		// Once this pool has something for the pod, its weight takes the pod off spot.
		s.pool("p", in(marketKey, "on-demand"), in(archKey, architectures...), in(instancetypes.LabelFamily, "m6g")).Weight = 10
		s.node("big", "m5.2xlarge")
		s.pod("web", "big", "1")
		return s.analyze(t)
	}
	narrow, wide := fresh("amd64"), fresh("amd64", "arm64")
	assert.Equal(t, 5*cent, narrow.Fresh.Cost)
	assert.Equal(t, 5*cent, wide.Fresh.Cost)
	assert.NotNil(t, named(wide, savings.NoteNarrowed))
}

func TestPoolsThatCostMoreThanTodayAreSaidTo(t *testing.T) {
	s := newScene()
	s.pool("p", in(corev1.LabelInstanceTypeStable, "m5.2xlarge"), in(marketKey, "on-demand"))
	s.node("small", "m5.large")
	s.pod("web", "small", "1")
	r := s.analyze(t)
	assert.Equal(t, cents(10, 44, 10, 10), costs(r.Bills))
	assert.Contains(t, fmt.Sprint(r.Notes), "the pools cost $321 a month")
	assert.Nil(t, named(r, savings.NoteLeftOut))
}

func TestASavingsPlan(t *testing.T) {
	// Four full nodes cost 40 cents on demand and 20 as spot. A cent of commitment covers a cent and a quarter.
	for _, test := range []struct{ hourly, today, fresh, spotSaves, unused savings.Money }{
		{hourly: 0, today: 40, fresh: 20, spotSaves: 20},
		{hourly: 16, today: 36, fresh: 26, spotSaves: 10},
		{hourly: 32, today: 32, fresh: 32},
		{hourly: 50, today: 50, fresh: 50, unused: 18},
	} {
		s := newScene()
		s.Commitment = savings.Commitment{Hourly: test.hourly * cent, DiscountPercent: 20}
		s.plainPool()
		for _, name := range []string{"a", "b", "c", "d"} {
			s.node(name, "m5.large")
			s.pod(name, name, "1800m")
		}
		r := s.analyze(t)
		assert.Equal(t, test.today*cent, r.Today.Cost)
		assert.Equal(t, test.spotSaves*cent, dear(r)["on-demand only"])
		assert.Equal(t, test.unused*cent, r.Spend.UnusedCommitment)

		s.Dump.Pools[0].Requirements = instancetypes.Requirements{in(archKey, "amd64")}
		r = s.analyze(t)
		assert.Equal(t, test.fresh*cent, r.Fresh.Cost)
		assert.GreaterOrEqual(t, r.LowerBound.Cost, test.hourly*cent)
	}
}

func TestSpend(t *testing.T) {
	s := newScene()
	s.plainPool()
	s.node("n", "m5.2xlarge").Status.Allocatable = corev1.ResourceList{"cpu": resource.MustParse("8"), "memory": resource.MustParse("8Gi"), "pods": resource.MustParse("9")}
	for name, owner := range map[string][2]string{
		"a": {"ReplicaSet", "web-5d9c"}, "b": {"ReplicaSet", "web-5d9c"}, "c": {"Job", "backup-29000000"}, "d": {"StatefulSet", "db"}, "e": {"DaemonSet", "logs"},
	} {
		pod := s.pod(name, "n", "1")
		pod.Labels, pod.OwnerReferences[0].Kind, pod.OwnerReferences[0].Name = map[string]string{"pod-template-hash": "5d9c"}, owner[0], owner[1]
		pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{"memory": resource.MustParse("1Gi")}
	}
	const eighth = 44 * cent / 8
	assert.Equal(t, savings.Spend{
		Workloads: 4 * eighth, Daemons: eighth, Idle: 3 * eighth,
		ByNamespace: []savings.Share{{Namespace: "shop", Pods: 4, Cost: 4 * eighth}},
		ByWorkload: []savings.Share{
			{Namespace: "shop", Kind: "Deployment", Name: "web", Pods: 2, Cost: 2 * eighth},
			{Namespace: "shop", Kind: "CronJob", Name: "backup", Pods: 1, Cost: eighth},
			{Namespace: "shop", Kind: "StatefulSet", Name: "db", Pods: 1, Cost: eighth},
		},
		ByDaemon: []savings.Share{{Namespace: "shop", Kind: "DaemonSet", Name: "logs", Pods: 1, Cost: eighth}},
	}, s.analyze(t).Spend)
}

func TestAGPUIsPaidForByThePodThatAsksForIt(t *testing.T) {
	s := newScene()
	s.plainPool()
	s.node("n", "g4dn.xlarge")
	s.pod("hog", "n", "3")
	s.pod("model", "n", "100m").Spec.Containers[0].Resources.Limits = corev1.ResourceList{instancetypes.ResourceNVIDIAGPU: resource.MustParse("1")}
	first := s.analyze(t).Spend.ByWorkload[0]
	assert.Equal(t, "model", first.Name)
	assert.InDelta(t, 0.80, first.Cost.Dollars(), 0.01)
}

func TestACancelledAnalysisFails(t *testing.T) {
	s, _ := oversized()
	ctx, cancel := context.WithCancel(t.Context())
	s.Plan, s.Progress = &packing.Plan{}, func(string) { cancel() }
	_, err := savings.Analyze(ctx, s.Input)
	require.ErrorIs(t, err, context.Canceled)
}
