package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

// comparison is the contenders that plan each workload. The first is the
// baseline: it gives the lower bound, and the others are set against it.
type comparison []contender

type contender struct {
	name    string
	prepare func(packing.Input) (planner, error)
}

// row has a result for each contender.
type row struct {
	workload string
	pods     int
	results  []result
}

func newComparison(name string, limit time.Duration) (comparison, error) {
	switch name {
	case "karpenter":
		return comparison{
			{"fleetpack", withOptions(packing.Options{})},
			{"Karpenter", func(input packing.Input) (planner, error) { return karpenter(input, limit) }},
		}, nil
	case "spot":
		return comparison{
			{"one spot type", onSpot(packing.Options{MinSpotAlternatives: 1})},
			{"default choice", onSpot(packing.Options{})},
		}, nil
	case "effort":
		return comparison{
			{"default effort", withOptions(packing.Options{})},
			{"low effort", withOptions(packing.Options{Effort: packing.EffortLow})},
			{"high effort", withOptions(packing.Options{Effort: packing.EffortHigh})},
		}, nil
	}
	return nil, fmt.Errorf("cannot compare %q: use karpenter, spot or effort", name)
}

func withOptions(options packing.Options) func(packing.Input) (planner, error) {
	return func(input packing.Input) (planner, error) {
		input.Options = options
		return fleetpack(input), nil
	}
}

// onSpot makes every pool buy spot, whatever capacity types it names.
func onSpot(options packing.Options) func(packing.Input) (planner, error) {
	return func(input packing.Input) (planner, error) {
		input.Pools = slices.Clone(input.Pools)
		for i := range input.Pools {
			others := slices.DeleteFunc(slices.Clone(input.Pools[i].Requirements), func(r instancetypes.Requirement) bool {
				return r.Key == instancetypes.LabelCapacityType
			})
			input.Pools[i].Requirements = slices.Concat(others, instancetypes.Requirements{in(instancetypes.LabelCapacityType, string(instancetypes.Spot))})
		}
		return withOptions(options)(input)
	}
}

func (c comparison) run(ctx context.Context, workload string, input packing.Input) (row, error) {
	r := row{workload: workload}
	for _, pod := range input.Cluster.Pods {
		if pod.Spec.NodeName == "" {
			r.pods++
		}
	}
	for _, contender := range c {
		var measured result
		plan, err := contender.prepare(input)
		if err == nil {
			measured, err = measure(ctx, plan)
		}
		if err != nil {
			return r, fmt.Errorf("%s: %w", contender.name, err)
		}
		r.results = append(r.results, measured)
	}
	return r, nil
}

// sameWork reports whether a contender's cost can be set against the baseline's.
func (r row) sameWork(contender int) bool {
	return !r.results[contender].stopped && r.results[contender].unplaced == r.results[0].unplaced && r.results[0].cost > 0
}

// overBound returns by how many percent a contender's cost is above the lower bound.
func (r row) overBound(contender int) (percent float64, known bool) {
	bound := r.results[0].bound
	if bound == 0 || !r.sameWork(contender) {
		return 0, false
	}
	return 100 * float64(r.results[contender].cost-bound) / float64(bound), true
}
