package packing_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/eviction"
	"github.com/fleetpack/fleetpack/internal/nodelabels"
	"github.com/fleetpack/fleetpack/packing"
)

func TestScaleDownConsolidates(t *testing.T) {
	t.Run("onto other nodes", func(t *testing.T) {
		e := newEstate()
		e.node("a", "large", 6000)
		e.node("b", "medium", 1000)
		require.Equal(t, []string{"Underutilized b"}, e.proposed(t))
		proposal := e.decide(t).Proposals[0]
		assert.Equal(t, "a", proposal.Existing[0].Name)
		assert.Equal(t, 18*estateCent, proposal.Saving)
		assert.Equal(t, []packing.BlockerCode{packing.BlockedAwaited}, e.blocked(t, "a"))
	})
	t.Run("many for many", func(t *testing.T) {
		e := newEstate()
		for i := range 8 {
			e.node(fmt.Sprint(i), "small", 2000)
		}
		assert.Equal(t, []string{"Underutilized 0+1+2+3+4+5+6+7 -> large+large"}, e.proposed(t))
	})
	t.Run("past a node that cannot go", func(t *testing.T) {
		e := newEstate()
		e.node("pinned", "large").Labels["only"] = "here"
		e.pod("pinned", fake.Workload{NodeSelector: map[string]string{"only": "here"}})
		e.Input.Cluster.Nodes[0].Spec.Unschedulable = true
		for i := range 4 {
			e.node(fmt.Sprint(i), "small", 2000)
		}
		assert.Equal(t, []string{"Underutilized 0+1+2+3 -> large"}, e.proposed(t))
		assert.Equal(t, []packing.BlockerCode{packing.BlockedNoRoom}, e.blocked(t, "pinned"))
	})
}

func TestScaleDownBlockers(t *testing.T) {
	type scene struct {
		*estate
		node *corev1.Node
		pod  *corev1.Pod
	}
	job := func(s scene) { s.pod.OwnerReferences[0].Kind = "Job" }
	for name, test := range map[string]struct {
		change func(scene)
		want   packing.BlockerCode
	}{
		"nothing":             {func(scene) {}, ""},
		"veto":                {func(s scene) { s.Facts["n"] = packing.NodeFacts{Veto: "a demo"} }, packing.BlockedVeto},
		"node do-not-disrupt": {func(s scene) { s.node.Annotations[eviction.DoNotDisrupt] = "true" }, packing.BlockedAnnotation},
		"scale-down-disabled": {func(s scene) { s.node.Annotations[eviction.ScaleDownDisabled] = "true" }, packing.BlockedAnnotation},
		"pod do-not-disrupt":  {func(s scene) { s.pod.Annotations[eviction.DoNotDisrupt] = "true" }, packing.BlockedAnnotation},
		"not safe-to-evict":   {func(s scene) { s.pod.Annotations[eviction.SafeToEvict] = "false" }, packing.BlockedAnnotation},
		"bare pod":            {func(s scene) { s.pod.OwnerReferences = nil }, packing.BlockedNoController},
		"job":                 {job, packing.BlockedJob},
		"job, by option":      {func(s scene) { job(s); s.Options.ConsolidateJobs = true }, ""},
		"job, safe to evict":  {func(s scene) { job(s); s.pod.Annotations[eviction.SafeToEvict] = "true" }, ""},
		"job, with a grace":   {func(s scene) { job(s); s.pool().Disruption.TerminationGracePeriod = time.Hour }, packing.BlockedJob},
		"spent pod budget":    {func(s scene) { s.protect("app", 0) }, packing.BlockedPodBudget},
		"open pod budget":     {func(s scene) { s.protect("app", 1) }, ""},
		"pool budget":         {func(s scene) { s.budgets(packing.Budget{Nodes: "0"}) }, packing.BlockedBudget},
		"policy":              {func(s scene) { s.pool().Disruption.Consolidation = packing.WhenEmpty }, packing.BlockedPool},
		"new node":            {func(s scene) { s.node.CreationTimestamp = s.ago(time.Minute) }, packing.BlockedTooSoon},
		"new node, by option": {func(s scene) { s.node.CreationTimestamp, s.Options.MinNodeAge = s.ago(0), -1 }, ""},
		"new pod": {func(s scene) {
			s.pod.Status.StartTime, s.pool().Disruption.ConsolidateAfter = new(s.ago(time.Second)), time.Minute
		}, packing.BlockedTooSoon},
		"held":           {func(s scene) { s.node.Spec.Taints = []corev1.Taint{{Key: nodelabels.HoldingTaint}} }, packing.BlockedNotReady},
		"unknown price":  {func(s scene) { s.node.Labels[corev1.LabelInstanceTypeStable] = "rare" }, packing.BlockedSaving},
		"minimum met":    {func(s scene) { s.Options.MinSaving = 22 * estateCent }, ""},
		"minimum missed": {func(s scene) { s.Options.MinSaving = 22*estateCent + 1 }, packing.BlockedSaving},
		"share missed":   {func(s scene) { s.Options.MinSavingPercent = 70 }, packing.BlockedSaving},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEstate()
			test.change(scene{e, e.node("n", "large"), e.pod("n", fake.Workload{MilliCPU: 1000})})
			if test.want == "" {
				assert.Equal(t, []string{"Underutilized n -> small"}, e.proposed(t))
			} else {
				assert.Equal(t, []packing.BlockerCode{test.want}, e.blocked(t, "n"))
			}
		})
	}
}

func TestScaleDownSharesAPodBudget(t *testing.T) {
	e := newEstate()
	e.node("a", "large", 100, 100)
	e.node("b", "large", 100, 200)
	e.Facts["roomy"] = packing.NodeFacts{Veto: "stays"}
	e.node("roomy", "large")
	pdb := e.protect("app", 1)
	assert.Equal(t, []string{"Underutilized a"}, e.proposed(t), "the eviction API paces one node")
	pdb.Status.DisruptionsAllowed = 4
	assert.Equal(t, []string{"Underutilized a+b"}, e.proposed(t))
	pdb.Status.DisruptionsAllowed, e.Input.Leaving = 3, []string{"a"}
	assert.Empty(t, e.proposed(t))
}

func TestScaleDownMovesPodsOnlyToNodesThatStay(t *testing.T) {
	taint := func(key string) func(*estate, *corev1.Node) {
		return func(_ *estate, node *corev1.Node) {
			node.Spec.Taints = []corev1.Taint{{Key: key, Effect: corev1.TaintEffectNoSchedule}}
		}
	}
	for name, spoil := range map[string]func(*estate, *corev1.Node){
		"not ready": func(e *estate, node *corev1.Node) { e.fail(node, time.Second) },
		"cordoned":  func(_ *estate, node *corev1.Node) { node.Spec.Unschedulable = true },
		"drifted": func(e *estate, _ *corev1.Node) {
			e.Facts["other"] = packing.NodeFacts{PoolChanged: true, Veto: "later"}
		},
		"interrupted": func(e *estate, _ *corev1.Node) { e.Facts["other"] = packing.NodeFacts{Interrupted: true} },
		"soon empty":  func(e *estate, _ *corev1.Node) { e.Facts["other"] = packing.NodeFacts{PodsChangedAt: e.Input.Now} },
		"leaving":     taint(nodelabels.LeavingTaint),
		"held":        taint(nodelabels.HoldingTaint),
		"theirs":      taint("ToBeDeletedByClusterAutoscaler"),
		"launching": func(e *estate, node *corev1.Node) {
			for _, id := range []string{node.Spec.ProviderID, "unregistered"} {
				e.Input.Launching = append(e.Input.Launching, packing.LaunchingNode{
					ProviderID: id, Pool: "general", InstanceType: e.sold("large"), Offering: e.sold("large").Offerings[0],
				})
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEstate()
			e.pool().Disruption.ConsolidateAfter = time.Minute
			e.node("n", "small")
			e.pod("n", fake.Workload{MilliCPU: 1000, Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}}})
			e.Facts["other"] = packing.NodeFacts{Veto: "stays"}
			other := e.node("other", "large")
			require.Equal(t, []string{"Underutilized n"}, e.proposed(t))
			spoil(e, other)
			assert.Equal(t, []packing.BlockerCode{packing.BlockedSaving}, e.blocked(t, "n"))
		})
	}
}

func TestScaleDownTrimsAlternatives(t *testing.T) {
	// The node costs 32 cents, and its like cost 22, 23, and so on.
	build := func(capacityType instancetypes.CapacityType) *estate {
		e := newEstate()
		e.node("n", "large", 7000)
		for i := range instancetypes.Price(12) {
			e.sell(fmt.Sprint("like", int(i)), 8, 22+i, capacityType)
		}
		return e
	}
	alternatives := func(e *estate) int {
		proposals := e.decide(t).Proposals
		if len(proposals) == 0 {
			return 0
		}
		assert.Equal(t, 10*estateCent, proposals[0].Saving)
		assert.Equal(t, instancetypes.Price(11-len(proposals[0].Replacements[0].Alternatives))*estateCent, proposals[0].LeastSaving)
		return len(proposals[0].Replacements[0].Alternatives)
	}
	e := build(instancetypes.OnDemand)
	assert.Equal(t, 9, alternatives(e), "those up to 30 cents save 5%")
	e.pool().Requirements = instancetypes.Requirements{{Key: corev1.LabelInstanceTypeStable, Operator: instancetypes.Exists, MinValues: 9}}
	assert.Equal(t, 9, alternatives(e))
	e.pool().Requirements[0].MinValues = 10
	assert.Zero(t, alternatives(e))

	e = build(instancetypes.Spot)
	e.Input.Options.MinSpotAlternatives = 10
	assert.Zero(t, alternatives(e), "the tenth type is too dear")
	e.Input.Options.MinSpotAlternatives = 9
	assert.Equal(t, 9, alternatives(e))
}

func TestScaleDownLeavesTheSchedulerRoom(t *testing.T) {
	e := newEstate()
	e.Options.AvoidTightFits = true
	e.node("n", "medium", 1000, 3000)
	for name, taken := range map[string]int64{"gap3": 5000, "gap1": 7000} {
		e.node(name, "large", taken)
		e.Facts[name] = packing.NodeFacts{Veto: "stays"}
	}
	assert.Equal(t, []packing.BlockerCode{packing.BlockedNoRoom}, e.blocked(t, "n"), "the small pod would take the large gap")

	e.Options.AvoidTightFits = false
	require.Equal(t, []string{"Underutilized n"}, e.proposed(t), "a last resort")
	assert.Contains(t, e.decide(t).Proposals[0].Message, "tight fit")

	e.sell("bargain", 4, 12, instancetypes.OnDemand)
	require.Len(t, e.decide(t).Proposals, 1)
	assert.NotContains(t, e.decide(t).Proposals[0].Message, "tight fit")
	assert.Len(t, e.decide(t).Proposals[0].Replacements, 1, "a safe move comes first, though it saves less")
	assert.Empty(t, e.decide(t).Proposals[0].Replacements[0].Request)
}

func TestScaleDownProposalsShareNothing(t *testing.T) {
	build := func(workload fake.Workload) *estate {
		e := newEstate()
		for _, name := range []string{"a", "b"} {
			e.node(name, "small")
			e.pod(name, workload)
			e.outdate(name)
		}
		return e
	}
	t.Run("room", func(t *testing.T) {
		e := build(fake.Workload{MilliCPU: 2000})
		e.node("other", "large", 5000)
		assert.Equal(t, []string{"Drifted a", "Drifted b -> small"}, e.proposed(t))
	})
	t.Run("a limit", func(t *testing.T) {
		e := build(fake.Workload{MilliCPU: 2000})
		e.pool().Limits = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("4")}
		assert.Equal(t, []string{"Drifted a -> small"}, e.proposed(t))
	})
	t.Run("a reservation", func(t *testing.T) {
		e := build(fake.Workload{MilliCPU: 2000})
		prepaid := e.sell("prepaid", 2, 0, instancetypes.Reserved)
		prepaid.Offerings = prepaid.Offerings[:1]
		prepaid.Offerings[0].ReservationID, prepaid.Offerings[0].ReservationFree = "cr-1", 1
		assert.Equal(t, []string{"Drifted a -> prepaid", "Drifted b -> small"}, e.proposed(t))
		assert.Equal(t, 1, prepaid.Offerings[0].ReservationFree)
	})
	t.Run("a spread", func(t *testing.T) {
		e := build(fake.Workload{MilliCPU: 2000, SpreadOver: []string{corev1.LabelTopologyZone}})
		e.node("c", "large", 1000)
		assert.Len(t, e.proposed(t), 1)
		assert.Len(t, e.decide(t).Proposals[0].Nodes, 2)
	})
}
