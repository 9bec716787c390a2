package packing_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/nodelabels"
	"github.com/fleetpack/fleetpack/packing"
)

func TestScaleDownEmpty(t *testing.T) {
	e := newEstate()
	e.pool().Disruption.ConsolidateAfter = time.Minute
	e.node("n", "large")
	e.pod("n", fake.Workload{}).OwnerReferences[0].Kind = "DaemonSet"
	e.pod("n", fake.Workload{}).Annotations[corev1.MirrorPodAnnotationKey] = "hash"
	e.pod("n", fake.Workload{}).Status.Phase = corev1.PodSucceeded
	e.pod("n", fake.Workload{}).DeletionTimestamp = new(e.ago(0))

	e.Facts["n"] = packing.NodeFacts{PodsChangedAt: e.ago(59 * time.Second).Time}
	assert.Equal(t, []packing.BlockerCode{packing.BlockedTooSoon}, e.blocked(t, "n"))

	e.Input.Now = e.Input.Now.Add(time.Second)
	assert.Equal(t, []string{"Empty n"}, e.proposed(t))
	assert.Equal(t, 32*estateCent, e.decide(t).Proposals[0].Saving)

	e.pool().Disruption.Consolidation = packing.NeverConsolidate
	assert.Equal(t, []packing.BlockerCode{packing.BlockedPool}, e.blocked(t, "n"))
}

func TestScaleDownKeepsRoomThatIsNeeded(t *testing.T) {
	for name, need := range map[string]func(*estate){
		"a pending pod":   func(e *estate) { e.pod("", fake.Workload{MilliCPU: 1000}) },
		"a nominated pod": func(e *estate) { e.pod("", fake.Workload{MilliCPU: 1000}).Status.NominatedNodeName = "n" },
		"headroom": func(e *estate) {
			template := fake.Workload{MilliCPU: 1000}.DaemonSet().Spec.Template
			e.Input.Templates = []packing.PodTemplate{{Name: "spare", Template: template, Count: 1}}
		},
		"the pods of a leaving node": func(e *estate) { e.node("old", "small", 1000).DeletionTimestamp = new(e.ago(0)) },
		"a replacement": func(e *estate) {
			e.UnderWay = []packing.Proposal{{Nodes: []*corev1.Node{e.node("old", "small")}, Launched: []string{"id-n"}}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEstate()
			e.node("n", "large")
			need(e)
			assert.Equal(t, []packing.BlockerCode{packing.BlockedAwaited}, e.blocked(t, "n"))
		})
	}
}

func TestScaleDownLeavesOtherOwnersAlone(t *testing.T) {
	e := newEstate()
	e.node("theirs", "large").Labels[nodelabels.Owner] = "them"
	delete(e.node("karpenters", "large").Labels, nodelabels.Owner)
	e.Facts["theirs"] = packing.NodeFacts{Gone: true}
	assert.Equal(t, &packing.ScaleDownPlan{}, e.decide(t))

	e.node("ours", "small", 2000)
	assert.Equal(t, []string{"Underutilized ours"}, e.proposed(t), "their room counts")
}

func TestScaleDownDrift(t *testing.T) {
	narrow := func(key string, operator instancetypes.Operator, values ...string) func(*estate) {
		return func(e *estate) {
			e.pool().Requirements = instancetypes.Requirements{{Key: key, Operator: operator, Values: values}}
		}
	}
	for want, change := range map[string]func(*estate){
		"out of date: image":                       func(e *estate) { e.outdate("n") },
		"pool general now uses node class default": func(e *estate) { e.Facts["n"] = packing.NodeFacts{NodeClass: "former"} },
		"pool general has changed":                 func(e *estate) { e.Facts["n"] = packing.NodeFacts{PoolChanged: true} },
		"pool general no longer exists":            func(e *estate) { e.pool().Name = "renamed" },
		"pool general has label team=a":            func(e *estate) { e.pool().Labels = map[string]string{"team": "a"} },
		"pool general has taint slow:PreferNoSchedule": func(e *estate) {
			e.pool().Taints = []corev1.Taint{{Key: "slow", Effect: corev1.TaintEffectPreferNoSchedule}}
		},
		"pool general requires topology.kubernetes.io/zone In [b]": narrow(corev1.LabelTopologyZone, instancetypes.In, "b"),
	} {
		t.Run(want, func(t *testing.T) {
			e := newEstate()
			e.node("n", "small", 2000)
			require.Empty(t, e.proposed(t))
			change(e)
			require.Equal(t, []string{"Drifted n -> small"}, e.proposed(t))
			assert.Equal(t, want, e.decide(t).Proposals[0].Message)
		})
	}
	t.Run("not for a label that only the catalog has", func(t *testing.T) {
		e := newEstate()
		e.node("n", "small", 2000)
		e.sold("small").Labels[instancetypes.LabelFamily] = "s"
		narrow(instancetypes.LabelFamily, instancetypes.In, "s")(e)
		assert.Empty(t, e.proposed(t))
		e.Input.InstanceTypes["default"] = e.Input.InstanceTypes["default"][1:]
		assert.Equal(t, packing.DisruptionUnderutilized, e.decide(t).Kept[0].Reason)
	})
}

func TestScaleDownRollsWithinTheBudget(t *testing.T) {
	e := newEstate()
	e.budgets(packing.Budget{Nodes: "20%"})
	for i := range 10 {
		name := fmt.Sprint("n", i)
		e.node(name, "small", 1000).CreationTimestamp = e.ago(time.Duration(i+1) * time.Hour)
		e.outdate(name)
	}
	require.Equal(t, []string{"Drifted n9 -> small", "Drifted n8 -> small"}, e.proposed(t), "oldest first, and not onto drifted nodes")
	assert.Equal(t, []packing.BlockerCode{packing.BlockedBudget}, e.blocked(t, "n7"))

	e.UnderWay = e.decide(t).Proposals
	assert.Empty(t, e.proposed(t))
	assert.Equal(t, []packing.BlockerCode{packing.BlockedLeaving}, e.blocked(t, "n9"))
	e.launch(&e.UnderWay[0])
	e.launch(&e.UnderWay[1])
	assert.Empty(t, e.proposed(t), "replacements do not enlarge the budget")

	e.UnderWay, e.Input.Cluster.Nodes = nil, e.Input.Cluster.Nodes[:10]
	e.fail(e.Input.Cluster.Nodes[0], time.Minute)
	assert.Len(t, e.proposed(t), 1, "a node that is down uses the budget")
}

func TestScaleDownStuckNodesDoNotStarveOthers(t *testing.T) {
	e := newEstate()
	e.budgets(packing.Budget{Nodes: "1"})
	for i := range 30 {
		name := fmt.Sprint("stuck", i)
		e.node(name, "small").Labels["only"] = name
		e.pod(name, fake.Workload{NodeSelector: map[string]string{"only": name}})
		e.outdate(name)
	}
	e.node("young", "small", 2000).CreationTimestamp = e.ago(time.Hour)
	e.outdate("young")
	assert.Equal(t, []packing.BlockerCode{packing.BlockedNoRoom}, e.blocked(t, "stuck0"))
	var proposed []string
	for minute := 0; minute < 30 && proposed == nil; minute++ {
		e.Input.Now = e.Input.Now.Add(time.Minute)
		proposed = e.proposed(t)
	}
	assert.Equal(t, []string{"Drifted young -> small"}, proposed)
}

func TestScaleDownExpiry(t *testing.T) {
	e := newEstate()
	e.node("n", "small")
	pod := e.pod("n", fake.Workload{MilliCPU: 2000})
	e.pool().Disruption.ExpireAfter = 25 * time.Hour
	assert.Empty(t, e.proposed(t))

	e.Facts["n"] = packing.NodeFacts{LaunchedAt: e.ago(25 * time.Hour).Time}
	assert.Equal(t, []string{"Expired n -> small"}, e.proposed(t))

	pod.Annotations["karpenter.sh/do-not-disrupt"] = "true"
	e.protect("app", 0)
	assert.Equal(t, []packing.BlockerCode{packing.BlockedAnnotation, packing.BlockedPodBudget}, e.blocked(t, "n"))

	e.pool().Disruption.TerminationGracePeriod = time.Hour
	require.Equal(t, []string{"Expired n -> small"}, e.proposed(t))
	assert.Equal(t, time.Hour, e.decide(t).Proposals[0].GracePeriod)
}

func TestScaleDownUnhealthy(t *testing.T) {
	e := newEstate()
	e.budgets(packing.Budget{Nodes: "0"})
	for i := range 10 {
		e.node(fmt.Sprint("n", i), "small", 2000)
	}
	nodes := e.Input.Cluster.Nodes
	e.fail(nodes[0], 30*time.Minute)
	e.fail(nodes[1], 29*time.Minute)
	require.Equal(t, []string{"Unhealthy n0 -> small"}, e.proposed(t))
	assert.Positive(t, e.decide(t).Proposals[0].GracePeriod)
	assert.Equal(t, []packing.BlockerCode{packing.BlockedNotReady}, e.blocked(t, "n1"))

	e.fail(nodes[2], time.Second)
	assert.Equal(t, []packing.BlockerCode{packing.BlockedUnhealthyPool}, e.blocked(t, "n0"))
}

func TestScaleDownForced(t *testing.T) {
	e := newEstate()
	e.budgets(packing.Budget{Nodes: "0"})
	e.protect("app", 0)
	e.node("gone", "small", 2000)
	e.node("warned", "small", 2000).Annotations["karpenter.sh/do-not-disrupt"] = "true"
	e.Facts["gone"] = packing.NodeFacts{Gone: true}
	e.Facts["warned"] = packing.NodeFacts{Interrupted: true, Veto: "mine"}
	assert.Equal(t, []string{"Gone gone", "Interrupted warned -> small"}, e.proposed(t))

	e.pool().Limits = corev1.ResourceList{packing.ResourceNodes: {}}
	assert.Equal(t, []string{"Gone gone", "Interrupted warned"}, e.proposed(t), "even with nowhere to go")
}

func TestScaleDownRequestedNodes(t *testing.T) {
	t.Run("static", func(t *testing.T) {
		e := newEstate()
		e.pool().Replicas = new(2)
		e.node("a", "large", 100)
		e.node("b", "large")
		assert.Empty(t, e.proposed(t))
		assert.Equal(t, []packing.BlockerCode{packing.BlockedRequested}, e.blocked(t, "b"))

		e.outdate("b")
		assert.Equal(t, []string{"Drifted b -> small"}, e.proposed(t))
		e.node("c", "large")
		assert.Equal(t, []string{"Surplus b"}, e.proposed(t))

		e.pool().Replicas = new(0)
		assert.Equal(t, []string{"Surplus b", "Surplus c"}, e.proposed(t))
		assert.Equal(t, []packing.BlockerCode{packing.BlockedNoRoom}, e.blocked(t, "a"))
	})
	t.Run("ensured", func(t *testing.T) {
		e := newEstate()
		e.node("n", "large")
		request := &packing.NodeRequest{Name: "warm", Count: 7, Requirements: instancetypes.Requirements{
			{Key: corev1.LabelInstanceTypeStable, Operator: instancetypes.In, Values: []string{"large"}},
		}}
		e.Facts["n"] = packing.NodeFacts{Request: request}
		assert.Equal(t, []packing.BlockerCode{packing.BlockedRequested}, e.blocked(t, "n"))

		e.Facts["n"] = packing.NodeFacts{Request: request, PoolChanged: true}
		require.Equal(t, []string{"Drifted n -> large"}, e.proposed(t))
		assert.Equal(t, "warm", e.decide(t).Proposals[0].Replacements[0].Request)

		request.Requirements[0].Values = []string{"withdrawn"}
		assert.Equal(t, []packing.BlockerCode{packing.BlockedNoRoom}, e.blocked(t, "n"))
	})
}

func TestScaleDownBadInput(t *testing.T) {
	for want, spoil := range map[string]func(*estate){
		"Now":              func(e *estate) { e.Input.Now = time.Time{} },
		"MinSaving ":       func(e *estate) { e.Options.MinSaving = -1 },
		"MinSavingPercent": func(e *estate) { e.Options.MinSavingPercent = 101 },
		"UnhealthyAfter":   func(e *estate) { e.Options.UnhealthyAfter = -1 },
		"nil node, pod":    func(e *estate) { e.Input.Cluster.Pods = []*corev1.Pod{nil} },
		"UnderWay[0]":      func(e *estate) { e.UnderWay = []packing.Proposal{{Nodes: []*corev1.Node{nil}}} },
	} {
		e := newEstate()
		spoil(e)
		_, err := packing.ScaleDown(t.Context(), e.ScaleDownInput)
		require.ErrorContains(t, err, want)
	}

	e := newEstate()
	e.node("n", "small")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := packing.ScaleDown(ctx, e.ScaleDownInput)
	require.ErrorIs(t, err, context.Canceled)

	e.Input.Pools = append(e.Input.Pools, packing.Pool{Name: "bad", NodeClass: "default", Disruption: packing.Disruption{ExpireAfter: -1}})
	e.node("m", "small").Labels[instancetypes.LabelNodePool] = "bad"
	assert.Equal(t, []string{"Empty n"}, e.proposed(t), "one bad pool does not stall the others")
	assert.Equal(t, []packing.BlockerCode{packing.BlockedPool}, e.blocked(t, "m"))

	e.Input.Pools = nil
	assert.Empty(t, e.proposed(t), "pools that failed to load are not pools that were deleted")
}
