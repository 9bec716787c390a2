package cutstock

import (
	"cmp"
	"slices"
)

// polish takes a few bins out at a time, mostly wasteful ones, trades them down or
// packs their units afresh, and keeps the result unless it is worse. It gets what is
// left of the allowance, and a part of it at least.
func (k *packer) polish(start packing, bound int64) packing {
	current := packing{patterns: slices.Clone(start.patterns), cost: start.cost, missing: start.missing}
	wastes := make([]float64, len(current.patterns))
	for i, pattern := range current.patterns {
		wastes[i] = k.wasteOf(pattern)
	}
	budgets, _ := k.leftAfter(k.budgets, current.patterns)
	var chosen []int
	var demand []Content
	trader, mayTrade, tradeWork := k.newTrader(), k.suitsTrading(&start), 0
	for begun := k.work; k.ctx.Err() == nil; {
		if allowance := k.allowance(&current, bound); k.work >= max(allowance, begun+allowance*2/5) {
			break
		}
		// Trades get two thirds of the work.
		trading, before, want := mayTrade && 3*tradeWork <= 2*(k.work-begun), k.work, tradedBins
		if !trading {
			want = 2 + k.random.IntN(3)
		}
		chosen = k.chooseBins(current.patterns, wastes, want, chosen[:0])
		old, times := packing{}, current.patterns[chosen[0]].Repeat
		for _, i := range chosen {
			old.add(k.part, Pattern{current.patterns[i].Bin, 1, current.patterns[i].Contents})
			times = min(times, current.patterns[i].Repeat/count(chosen, i))
		}
		if len(budgets) > 0 {
			times = 1
		}
		demand = k.pool(old.patterns, demand[:0])
		k.refund(budgets, old.patterns, 1)
		var fresh packing
		if trading {
			fresh = trader.tradeDown(&old, demand)
			tradeWork += k.work - before
		} else {
			fresh = k.repack(demand, old.cost, budgets)
		}
		if old.beats(&fresh) || !k.isAffordable(&fresh, budgets) {
			k.refund(budgets, old.patterns, -1)
			continue
		}
		k.refund(budgets, fresh.patterns, -1)
		wastes = k.exchange(&current, wastes, chosen, fresh.patterns, times)
	}
	return current
}

// exchange puts fresh bins in the place of the chosen ones, a number of times. It
// returns the wastes of the patterns that result.
func (k *packer) exchange(current *packing, wastes []float64, chosen []int, fresh []Pattern, times int) []float64 {
	for _, pattern := range fresh {
		pattern.Repeat *= times
		current.add(k.part, pattern)
		wastes = append(wastes, k.wasteOf(pattern))
	}
	slices.Sort(chosen)
	for _, i := range slices.Backward(chosen) {
		current.cost -= k.bins[current.patterns[i].Bin].price * int64(times)
		if current.patterns[i].Repeat -= times; current.patterns[i].Repeat == 0 {
			last := len(wastes) - 1
			current.patterns[i], wastes[i] = current.patterns[last], wastes[last]
			current.patterns, wastes = current.patterns[:last], wastes[:last]
		}
	}
	return wastes
}

func count(list []int, value int) (n int) {
	for _, member := range list {
		if member == value {
			n++
		}
	}
	return n
}

func (p *part) refund(budgets []int64, patterns []Pattern, sign int) {
	for _, pattern := range patterns {
		p.spend(budgets, pattern.Bin, -sign*pattern.Repeat)
	}
}

func (k *packer) wasteOf(pattern Pattern) float64 {
	return float64(k.bins[pattern.Bin].price) - valueOf(pattern.Contents, k.base)
}

// chooseBins returns the patterns of the bins to take out, one entry for each bin.
// Unless all are wanted, each is the most wasteful of a random few.
func (k *packer) chooseBins(patterns []Pattern, wastes []float64, want int, chosen []int) []int {
	if len(patterns) <= want && (&packing{patterns: patterns}).binCount() <= want {
		for i, pattern := range patterns {
			chosen = append(chosen, slices.Repeat([]int{i}, pattern.Repeat)...)
		}
		return chosen
	}
	for try := 0; try < 2*want && len(chosen) < want; try++ {
		few := 1 + k.random.IntN(1+min(len(patterns)/4, 200))
		best := k.random.IntN(len(patterns))
		for range few - 1 {
			if i := k.random.IntN(len(patterns)); wastes[i] > wastes[best] && count(chosen, i) < patterns[i].Repeat {
				best = i
			}
		}
		if k.work += 2 * few; count(chosen, best) < patterns[best].Repeat {
			chosen = append(chosen, best)
		}
	}
	return chosen
}

// pool adds up the contents of patterns.
func (k *packer) pool(patterns []Pattern, demand []Content) []Content {
	for _, pattern := range patterns {
		for _, c := range pattern.Contents {
			if k.taken[c.Item] == 0 {
				demand = append(demand, Content{Item: c.Item})
			}
			k.taken[c.Item] += c.Count * pattern.Repeat
		}
	}
	for i, c := range demand {
		demand[i].Count, k.taken[c.Item] = k.taken[c.Item], 0
	}
	slices.SortFunc(demand, func(a, b Content) int { return cmp.Compare(a.Item, b.Item) })
	return demand
}

// repack looks for a packing of a small demand that costs at most ceiling.
func (k *packer) repack(demand []Content, ceiling int64, budgets []int64) packing {
	const mostExactWork, noise = 1000, 0.3
	if work := exactWork(demand, mostExactWork); work <= mostExactWork {
		k.work += 2*work + len(k.bins)*len(demand)
		if result := k.packExactly(demand); k.isAffordable(&result, budgets) {
			return result
		}
	}
	k.considerBelow(demand, ceiling)
	k.arrange(k.part, demand)
	k.style = style(k.random.IntN(2))
	for _, c := range demand {
		k.values[c.Item] = k.base[c.Item] * (1 + float64(noise*float64(k.random.Float64())))
	}
	k.work += len(k.bins) + 8*len(demand)
	return k.pass(demand, budgets)
}
