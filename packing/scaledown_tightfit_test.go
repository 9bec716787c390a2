package packing_test

import (
	"fmt"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

// In these clusters a set that is weighed for a merger in steps fits only tightly, and is larger than the budget.
func TestATightFitStaysWithinTheBudget(t *testing.T) {
	type node struct {
		size string
		pods []int64
	}
	for i, nodes := range [][]node{
		{{"medium", []int64{800, 2400}}, {"large", []int64{1000, 1000, 1000, 1000, 2400}}, {"medium", []int64{600, 1000, 2400}}},
		{
			{"medium", []int64{2200}}, {"large", []int64{2200, 2200, 2200}},
			{"large", []int64{300, 300, 300, 300, 300, 300, 300, 300, 2200, 2200}},
			{"large", []int64{2500, 2500, 2500}}, {"large", []int64{2500, 2500, 2500}},
		},
		{
			{"medium", []int64{2400}}, {"medium", []int64{800, 2400}}, {"large", []int64{800, 1000, 2400, 2400}},
			{"large", []int64{2400, 2400, 2400}}, {"large", []int64{800, 800, 1000, 1000, 1000, 1000, 2400}},
		},
		{{"medium", []int64{2500}}, {"large", []int64{1600, 1600, 1600, 1600, 1600}}},
	} {
		e := newEstate()
		e.Options.MergeInSteps, e.Input.InstanceTypes["default"] = true, nil
		e.budgets(packing.Budget{Nodes: "1"})
		e.sell("large", 8, 38, instancetypes.OnDemand)
		e.sell("medium", 4, 20, instancetypes.OnDemand)
		e.sell("small", 2, 11, instancetypes.OnDemand)
		for n, each := range nodes {
			e.node(fmt.Sprint("n", n), each.size, each.pods...)
		}
		going := lo.SumBy(e.decide(t).Proposals, func(p packing.Proposal) int { return len(p.Nodes) })
		assert.LessOrEqual(t, going, 1, "cluster %d", i)
	}
}
