// Package scheduling_test gives the real kube-scheduler the last word on plans.
package scheduling_test

import (
	"flag"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/internal/plancheck"
	"github.com/fleetpack/fleetpack/internal/randomcluster"
	"github.com/fleetpack/fleetpack/packing"
)

var (
	planCount = flag.Int("plans", 200, "number of random plans to replay")
	firstSeed = flag.Uint64("first-seed", 0, "seed of the first random plan")
)

func TestSchedulerAcceptsPlans(t *testing.T) {
	r := newRig(t)
	seed, plans, placements := *firstSeed, 0, 0
	defer func() { t.Logf("%d placements of %d plans accepted, up to seed %d", placements, plans, seed) }()
	for ; plans < *planCount; seed++ {
		in := randomcluster.Rich(seed)
		in.Options.TolerateExtendedResources = false // the API server has that plugin off
		plan, err := packing.Pack(t.Context(), in)
		require.NoError(t, err)
		if len(plan.Order) == 0 {
			continue
		}
		// Half of the plans get their first choices, and half get any alternatives.
		picks := plancheck.Picks(seed % 2 * seed)
		require.NoError(t, r.replay(in, plancheck.NewWorld(in, plan, picks)), randomcluster.DescribePlan(plan))
		plans, placements = plans+1, placements+len(plan.Order)
	}
}

func TestSchedulerRefusesSpoiledPlans(t *testing.T) {
	r := newRig(t)
	for _, c := range []struct {
		spoil spoiler
		// fault is in the checker's words, and refusal in the scheduler's.
		fault, refusal string
	}{
		{movePod, "too little cpu", "Insufficient cpu"},
		{movePod, "too little memory", "Insufficient memory"},
		{movePod, "too little pods", "Too many pods"},
		{movePod, "node selector", "node affinity/selector"},
		{movePod, "taint", "untolerated taint"},
		{movePod, "host port", "free ports"},
		{movePod, "cannot reach", "PersistentVolume's node affinity"},
		{movePod, "attachments", "max volume count"},
		{movePod, "a skew of", "topology spread constraints"},
		{movePod, "no partner", "pod affinity rules"},
		{movePod, "its anti-affinity", "didn't match pod anti-affinity rules"},
		{movePod, "the anti-affinity of", "existing pods anti-affinity rules"},
		{reverseOrder, "a skew of", "topology spread constraints"},
		{reverseOrder, "no partner", "pod affinity rules"},
	} {
		in, plan := findSpoiled(t, randomcluster.New, c.spoil, c.fault)
		require.Error(t, plancheck.Check(in, plan), c.fault)
		require.ErrorContains(t, r.replay(in, plancheck.NewWorld(in, plan, plancheck.FirstChoices)), c.refusal)
	}
}

// spoiler returns changed copies of a plan.
type spoiler func(packing.Plan) []packing.Plan

// movePod moves the last pod of each node to each other node.
func movePod(plan packing.Plan) []packing.Plan {
	var spoiled []packing.Plan
	for from, source := range plan.Nodes {
		for to, target := range plan.Nodes {
			if last := len(source.Pods) - 1; from != to && last >= 0 {
				moved := plan
				moved.Nodes = slices.Clone(plan.Nodes)
				moved.Nodes[from].Pods, moved.Nodes[to].Pods = source.Pods[:last], slices.Concat(target.Pods, source.Pods[last:])
				spoiled = append(spoiled, moved)
			}
		}
	}
	return spoiled[:min(len(spoiled), 20)]
}

func reverseOrder(plan packing.Plan) []packing.Plan {
	plan.Order = slices.Clone(plan.Order)
	slices.Reverse(plan.Order)
	return []packing.Plan{plan}
}

// findSpoiled returns a spoiled plan whose first fault is of the given kind.
func findSpoiled(t *testing.T, input func(seed uint64) packing.Input, spoil spoiler, fault string) (packing.Input, *packing.Plan) {
	t.Helper()
	for seed := range uint64(5000) {
		in := input(seed)
		plan, err := packing.Pack(t.Context(), in)
		require.NoError(t, err)
		for _, spoiled := range spoil(*plan) {
			if strings.Contains(firstFault(plancheck.NewWorld(in, &spoiled, plancheck.FirstChoices)), fault) {
				return in, &spoiled
			}
		}
	}
	require.FailNow(t, "no spoiled plan has the fault "+fault)
	return packing.Input{}, nil
}

func firstFault(w *plancheck.World) string {
	for _, step := range w.Steps {
		if err := w.Refusal(step.Pod, step.Host); err != nil {
			return err.Error()
		}
		w.Bind(step.Pod, step.Host)
	}
	return ""
}
