package packing_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/internal/eviction"
	"github.com/fleetpack/fleetpack/internal/nodelabels"
	"github.com/fleetpack/fleetpack/packing"
)

func TestRecheck(t *testing.T) {
	type scene struct {
		*estate
		proposal   *packing.Proposal
		old, fresh *corev1.Node
	}
	for name, test := range map[string]struct {
		change func(scene)
		want   packing.BlockerCode
	}{
		"nothing":         {func(scene) {}, ""},
		"a restart":       {func(s scene) { s.proposal.Replacements, s.UnderWay = nil, nil }, ""},
		"already deleted": {func(s scene) { s.Input.Cluster.Nodes = s.Input.Cluster.Nodes[1:] }, ""},
		"a pod that fits": {func(s scene) { s.pod("n", fake.Workload{MilliCPU: 500}) }, ""},
		"a hand-over": {func(s scene) {
			s.fresh.Spec.Taints = []corev1.Taint{{Key: nodelabels.HoldingTaint, Effect: corev1.TaintEffectNoSchedule}}
			planned := s.proposal.Replacements[0]
			s.Input.Launching = []packing.LaunchingNode{{
				ProviderID: s.fresh.Spec.ProviderID, Pool: planned.Pool, InstanceType: planned.InstanceType, Offering: planned.Offering, Labels: planned.Labels,
			}}
		}, ""},
		"a pod too many":   {func(s scene) { s.pod("n", fake.Workload{MilliCPU: 1500}) }, packing.BlockedNoRoom},
		"the room is used": {func(s scene) { s.pod(s.fresh.Name, fake.Workload{MilliCPU: 1500}) }, packing.BlockedNoRoom},
		"a protected pod":  {func(s scene) { s.pod("n", fake.Workload{}).Annotations[eviction.DoNotDisrupt] = "true" }, packing.BlockedAnnotation},
		"a pod budget":     {func(s scene) { s.protect("app", 0) }, packing.BlockedPodBudget},
		"a freeze":         {func(s scene) { s.budgets(packing.Budget{Nodes: "0"}) }, packing.BlockedBudget},
		"a veto":           {func(s scene) { s.Facts["n"] = packing.NodeFacts{Veto: "no"} }, packing.BlockedVeto},
		"not ready":        {func(s scene) { s.fail(s.fresh, time.Second) }, packing.BlockedNotReady},
		"not registered":   {func(s scene) { s.Input.Cluster.Nodes = s.Input.Cluster.Nodes[:1] }, packing.BlockedNotReady},
		"interrupted":      {func(s scene) { s.Facts[s.fresh.Name] = packing.NodeFacts{Interrupted: true} }, packing.BlockedNotReady},
		"a dear launch":    {func(s scene) { s.fresh.Labels[corev1.LabelInstanceTypeStable] = "large" }, packing.BlockedSaving},
		"another owner":    {func(s scene) { s.old.Labels[nodelabels.Owner] = "them" }, packing.BlockedChanged},
		"a reused name":    {func(s scene) { s.old.Spec.ProviderID = "id-other" }, packing.BlockedChanged},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEstate()
			e.budgets(packing.Budget{Nodes: "1"})
			old := e.node("n", "large", 1000).DeepCopy()
			proposal := e.decide(t).Proposals[0]
			fresh := e.launch(&proposal)[0]
			old.Spec.Taints = []corev1.Taint{{Key: nodelabels.LeavingTaint, Effect: corev1.TaintEffectNoSchedule}}
			e.Input.Cluster.Nodes[0], e.Input.Leaving, e.UnderWay = old, []string{"n"}, []packing.Proposal{proposal}

			test.change(scene{e, &proposal, old, fresh})
			if test.want == "" {
				assert.Empty(t, e.recheck(t, proposal))
			} else {
				assert.Equal(t, []packing.BlockerCode{test.want}, e.recheck(t, proposal))
			}
		})
	}
}

func TestRecheckEmpty(t *testing.T) {
	e := newEstate()
	e.node("n", "large")
	proposal := e.decide(t).Proposals[0]
	pod := e.pod("", fake.Workload{MilliCPU: 1000})
	assert.Equal(t, []packing.BlockerCode{packing.BlockedAwaited}, e.recheck(t, proposal))
	pod.Spec.NodeName = "n"
	assert.Equal(t, []packing.BlockerCode{packing.BlockedChanged}, e.recheck(t, proposal))
}

func TestRecheckBadProposal(t *testing.T) {
	e := newEstate()
	nodes := []*corev1.Node{e.node("n", "large")}
	for want, proposal := range map[string]packing.Proposal{
		`reason "Bored"`:   {Reason: "Bored", Nodes: nodes},
		"no nodes":         {Reason: packing.DisruptionEmpty},
		"no instance type": {Reason: packing.DisruptionDrifted, Nodes: nodes, Replacements: []packing.Node{{}}},
	} {
		_, err := packing.Recheck(t.Context(), e.ScaleDownInput, proposal)
		require.ErrorContains(t, err, want)
	}
}
