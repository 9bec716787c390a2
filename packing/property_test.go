package packing_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/plancheck"
	"github.com/fleetpack/fleetpack/internal/randomcluster"
	"github.com/fleetpack/fleetpack/packing"
)

func TestPropertyPlansAreSound(t *testing.T) { holdsForSeeds(t, 150, planIsSound) }

func TestPropertyLargePlansAreSound(t *testing.T) {
	holdsForInputs(t, 3, randomcluster.Large, planIsSound)
}

func planIsSound(in packing.Input, plan *packing.Plan) error { return plancheck.Check(in, plan) }

func TestPropertyNoPodIsOverlooked(t *testing.T) { holdsForSeeds(t, 40, plancheck.Overlooked) }

func TestPropertyPoolsAndMarketsKeepTheirRank(t *testing.T) {
	holdsForSeeds(t, 60, plancheck.Outranked)
}

func TestPropertyInputIsLeftAlone(t *testing.T) {
	for seed := range propertySeeds(40) {
		in := randomcluster.WithFaults(randomcluster.New(seed), seed)
		_, err := packing.Pack(t.Context(), in)
		require.NoError(t, err, "seed %d", seed)
		require.Equal(t, randomcluster.WithFaults(randomcluster.New(seed), seed), in, "seed %d", seed)
	}
}

func TestPropertyOrderAndCoresChangeNothing(t *testing.T) {
	holdsForSeeds(t, 50, orderAndCoresChangeNothing)
}

func orderAndCoresChangeNothing(in packing.Input, plan *packing.Plan) error {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for _, cores := range []int{1, 7} {
		runtime.GOMAXPROCS(cores)
		again, err := packing.Pack(context.Background(), randomcluster.Shuffled(in, uint64(cores)))
		if err != nil {
			return err
		}
		if randomcluster.DescribePlan(again) != randomcluster.DescribePlan(plan) {
			return fmt.Errorf("shuffled and on %d cores, the plan is:\n%s", cores, randomcluster.DescribePlan(again))
		}
	}
	return nil
}

func TestPropertyCancellationGivesNoPartialPlan(t *testing.T) {
	holdsForSeeds(t, 15, func(in packing.Input, plan *packing.Plan) error {
		for _, looks := range []int64{0, 1, 3, 10, 40} {
			cut, err := packing.Pack(cancelledAfter(t, looks), in)
			switch {
			case err != nil && (!errors.Is(err, context.Canceled) || cut != nil):
				return fmt.Errorf("cancelled at look %d, Pack returns a plan (%t) and: %w", looks, cut != nil, err)
			case err == nil && (looks == 0 || randomcluster.DescribePlan(cut) != randomcluster.DescribePlan(plan)):
				return fmt.Errorf("cancelled at look %d, Pack returns no error and:\n%s", looks, randomcluster.DescribePlan(cut))
			}
		}
		return nil
	})
}

func TestPropertyLaunchingNodesAreEnough(t *testing.T) { holdsForSeeds(t, 50, launchingNodesAreEnough) }

func launchingNodesAreEnough(in packing.Input, plan *packing.Plan) error {
	return addsNothing(in, plan, plancheck.Launched)
}

func TestPropertyReadyNodesAreEnough(t *testing.T) { holdsForSeeds(t, 50, readyNodesAreEnough) }

func readyNodesAreEnough(in packing.Input, plan *packing.Plan) error {
	return addsNothing(in, plan, plancheck.Settled)
}

// addsNothing plans the next round. That may buy nodes only for pods that had to wait: under a
// limit that was charged more than the cloud chose, for a volume, or to learn where a node went
// that has the variety of minValues only across the domains of a rule.
func addsNothing(in packing.Input, plan *packing.Plan, advance func(packing.Input, *packing.Plan, plancheck.Picks) packing.Input) error {
	waiting := slices.ContainsFunc(plan.Unschedulable, func(left packing.LeftOut) bool {
		return plancheck.AwaitsVolume(in, plan, left.Pod) || lo.SomeBy(left.Reason.Pools, func(pool packing.PoolReason) bool {
			bought := slices.ContainsFunc(plan.Nodes, func(node packing.Node) bool { return len(node.Alternatives) > 1 })
			return bought && (pool.Misses[0].Code == packing.ReasonLimit || pool.Misses[0].Code == packing.ReasonMinValues)
		})
	})
	placed := podNames(plancheck.Placed(plan))
	for picks := range plancheck.Picks(2) {
		next := advance(in, plan, picks)
		again, err := soundPlan(next)
		if err != nil {
			return fmt.Errorf("the next round, with picks %d: %w", picks, err)
		}
		for _, node := range again.Nodes {
			if !waiting || placed.HasAny(sets.List(podNames(node.Pods))...) {
				return fmt.Errorf("the next round, with picks %d, buys more:\n%s", picks, randomcluster.DescribePlan(again))
			}
		}
		for _, left := range again.Unschedulable {
			if placed.Has(plancheck.Key(left.Pod).String()) {
				return fmt.Errorf("the next round, with picks %d, drops pod %s: %s", picks, left.Pod.Name, left.Reason)
			}
		}
	}
	return nil
}

func TestPropertyBadPodsAndPoolsStallNothing(t *testing.T) { holdsForSeeds(t, 50, faultsStallNothing) }

func faultsStallNothing(in packing.Input, plan *packing.Plan) error {
	faulty, err := soundPlan(randomcluster.WithFaults(in, uint64(len(in.Cluster.Pods))))
	if err != nil {
		return fmt.Errorf("with bad pods and pools: %w", err)
	}
	for _, node := range faulty.Nodes {
		if strings.HasPrefix(node.Pool, "bad-") {
			return fmt.Errorf("a bad pool launches:\n%s", randomcluster.DescribePlan(faulty))
		}
	}
	if !podNames(plancheck.Placed(faulty)).Equal(podNames(plancheck.Placed(plan))) {
		return fmt.Errorf("with bad pods and pools, other pods are placed:\n%s", randomcluster.DescribePlan(faulty))
	}
	return nil
}

func TestPropertyPreferencesCostNoPodItsPlace(t *testing.T) {
	holdsForSeeds(t, 80, preferencesCostNoPlace)
}

// preferencesCostNoPlace compares numbers, since where pods exclude each other either may win.
func preferencesCostNoPlace(in packing.Input, plan *packing.Plan) error {
	if in.Options.IgnorePreferences || len(plan.Unschedulable) == 0 {
		return nil
	}
	in.Options.IgnorePreferences = true
	plain, err := soundPlan(in)
	if err != nil {
		return fmt.Errorf("without preferences: %w", err)
	}
	if len(plain.Unschedulable) < len(plan.Unschedulable) {
		return fmt.Errorf("without preferences, more pods are placed:\n%s", randomcluster.DescribePlan(plain))
	}
	return nil
}

func TestPropertyLowerPrioritiesTakeNoPlace(t *testing.T) {
	holdsForSeeds(t, 80, lowerPrioritiesTakeNoPlace)
}

// lowerPrioritiesTakeNoPlace looks at the most urgent pods that met a limit, and
// plans again without the pods that matter less.
func lowerPrioritiesTakeNoPlace(in packing.Input, plan *packing.Plan) error {
	priority := func(pod *corev1.Pod) int32 { return lo.FromPtr(plancheck.Admit(pod, in.Cluster).Spec.Priority) }
	limited := lo.FilterMap(plan.Unschedulable, func(left packing.LeftOut, _ int) (int32, bool) {
		return priority(left.Pod), left.Reason.Code == packing.ReasonLimit
	})
	if len(limited) == 0 {
		return nil
	}
	isLower := func(pod *corev1.Pod) bool { return priority(pod) < slices.Max(limited) }
	lower, urgent := lo.FilterReject(plancheck.Placed(plan), func(pod *corev1.Pod, _ int) bool { return isLower(pod) })
	if len(lower) == 0 {
		return nil
	}
	fewer := in
	fewer.Cluster.Pods = slices.DeleteFunc(slices.Clone(in.Cluster.Pods), func(pod *corev1.Pod) bool {
		return isLower(pod) && (pod.Spec.NodeName == "" && pod.Status.NominatedNodeName == "" || slices.Contains(lower, pod))
	})
	fewer.Templates = slices.DeleteFunc(slices.Clone(in.Templates), func(t packing.PodTemplate) bool { return isLower(&corev1.Pod{Spec: t.Template.Spec}) })
	alone, err := soundPlan(fewer)
	if err != nil {
		return fmt.Errorf("without lower priorities: %w", err)
	}
	if len(slices.DeleteFunc(plancheck.Placed(alone), isLower)) > len(urgent) {
		return fmt.Errorf("without lower priorities, more of the others are placed:\n%s", randomcluster.DescribePlan(alone))
	}
	return nil
}

func TestPropertyNoPlanBeatsTheLowerBound(t *testing.T) { holdsForSeeds(t, 30, noPlanBeatsTheBound) }

// noPlanBeatsTheBound holds the bound against plans made with other settings,
// where those give the same pods to pools of the same weights.
func noPlanBeatsTheBound(in packing.Input, plan *packing.Plan) error {
	// The bound takes requested nodes as given, and other settings may choose them differently.
	if slices.ContainsFunc(plan.Nodes, func(node packing.Node) bool { return node.Request != "" }) {
		return nil
	}
	for _, effort := range []packing.Effort{packing.EffortLow, packing.EffortHigh} {
		in.Options.Effort, in.Options.MinSpotAlternatives = effort, 1
		other, err := soundPlan(in)
		if err != nil {
			return fmt.Errorf("with effort %d: %w", effort, err)
		}
		if other.Cost < plan.LowerBound && maps.Equal(poolWeights(in, other), poolWeights(in, plan)) {
			return fmt.Errorf("with effort %d, a plan is cheaper than the bound:\n%s", effort, randomcluster.DescribePlan(other))
		}
	}
	return nil
}

// poolWeights maps the pods that a plan's bound covers to the weights of their pools.
func poolWeights(in packing.Input, plan *packing.Plan) map[types.NamespacedName]int {
	pools := lo.KeyBy(in.Pools, func(pool packing.Pool) string { return pool.Name })
	weights := map[types.NamespacedName]int{}
	for _, node := range plan.Nodes {
		for _, pod := range node.Pods {
			if node.Offering.CapacityType != instancetypes.Reserved {
				weights[plancheck.Key(pod)] = pools[node.Pool].Weight
			}
		}
	}
	return weights
}

func podNames(pods []*corev1.Pod) sets.Set[string] {
	names := sets.New[string]()
	for _, pod := range pods {
		names.Insert(plancheck.Key(pod).String())
	}
	return names
}

// Each of these seeds shows a kind of fault that few others do.
func TestRareClusters(t *testing.T) {
	for name, test := range map[string]struct {
		seed     uint64
		property planProperty
	}{
		"an open label takes the value of a node":         {910028, plancheck.Overlooked},
		"or that of another pool":                         {1000125, launchingNodesAreEnough},
		"the daemons of a new node raise a least count":   {740082, plancheck.Overlooked},
		"a dearer capacity type stretches a limit":        {760919, lowerPrioritiesTakeNoPlace},
		"a rule and minValues name one label":             {5027, plancheck.Overlooked},
		"a pod costs a node its variety":                  {2000766, plancheck.Overlooked},
		"one zone has a type for the pod":                 {2000209, plancheck.Overlooked},
		"a leader can have no new node":                   {2000227, plancheck.Overlooked},
		"the most urgent pod can share a node":            {3000601, lowerPrioritiesTakeNoPlace},
		"a pool's only spot type is narrow":               {4003856, plancheck.Outranked},
		"a late daemon counts on a node that boots":       {7002934, planIsSound},
		"a node is in one spread, and outside another":    {7021427, planIsSound},
		"a spread with room to spare minds no new domain": {5560, readyNodesAreEnough},
	} {
		assert.NoError(t, test.property.judge(randomcluster.Rich(test.seed)), name)
	}
}
