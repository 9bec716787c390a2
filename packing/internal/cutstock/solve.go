package cutstock

import (
	"context"
	"math"
	"slices"
)

const (
	// fullExactWork covers thirteen different units, and many more that are alike.
	fullExactWork = 1_600_000
	// smallExactWork is for the searches that run many times.
	smallExactWork = 20_000
)

var tune = struct {
	singles, ownShelf, batch, passes, style   int
	fineness, mix, accept, floor, step, noise float64
}{200, 4, 3, 6, 1, 12, 0.3, 1, 0.001, 1, 0}

// Solve packs the problem's items. Its only error is the context's.
func Solve(ctx context.Context, problem *Problem) (Solution, error) {
	var solution Solution
	for _, p := range split(ctx, problem) {
		if len(p.bins) == 0 {
			continue
		}
		result, bound := p.solve(problem)
		solution.Bound += bound
		for _, pattern := range result.patterns {
			contents := make([]Content, len(pattern.Contents))
			for i, c := range pattern.Contents {
				contents[i] = Content{p.items[c.Item].id, c.Count}
			}
			solution.Patterns = append(solution.Patterns, Pattern{p.bins[pattern.Bin].id, pattern.Repeat, contents})
		}
	}
	return solution, ctx.Err()
}

// Bound returns only a lower bound on the cost, ignoring budgets.
func Bound(ctx context.Context, problem *Problem) (int64, error) {
	var bound int64
	for _, p := range split(ctx, problem) {
		switch demand := p.everything(); {
		case len(p.bins) == 0:
		case exactWork(demand, fullExactWork) <= fullExactWork:
			bound += p.packExactly(demand).cost
		default:
			bound += roundDown(p.priceAsFluid().bound)
		}
	}
	return bound, ctx.Err()
}

// roundDown allows for far more rounding error than the sums can have.
func roundDown(bound float64) int64 { return int64(math.Floor(bound * (1 - 1e-9))) }

func (p *part) solve(problem *Problem) (best packing, bound int64) {
	demand := p.everything()
	if exactWork(demand, fullExactWork) <= fullExactWork {
		best = p.packExactly(demand)
		if bound = best.cost; p.isAffordable(&best, p.budgets) {
			return best, bound
		}
	}
	prices := p.priceAsFluid()
	bound = max(bound, roundDown(prices.bound))
	k := p.newPacker(prices, 1)
	k.style = tune.style
	k.arrange(p, demand)
	for pass := range tune.passes {
		result := k.pass(demand, p.budgets)
		if pass == 0 || result.beats(&best) {
			best = result
		}
		if best.missing > 0 {
			return k.packWithinBudgets(p.ownQueue(problem)), bound
		}
		k.reprice(demand, &result, tune.step, tune.noise)
	}
	return best, bound
}

func (p *part) ownQueue(problem *Problem) []int32 {
	own := slices.Repeat([]int32{-1}, len(problem.Items))
	for i, it := range p.items {
		own[it.id] = int32(i)
	}
	var queue []int32
	for _, id := range problem.Queue {
		if own[id] >= 0 {
			queue = append(queue, own[id])
		}
	}
	return queue
}
