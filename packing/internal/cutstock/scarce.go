package cutstock

import (
	"math"
	"slices"
)

// packWithinBudgets packs the longest start of the queue that the budgets allow,
// and then fills the gaps from the rest. queue holds the part's own items.
func (k *packer) packWithinBudgets(queue []int32) packing {
	var best packing
	fitting, failing := 0, len(queue)+1
	for length := len(queue); failing-fitting > 1 && k.ctx.Err() == nil; {
		if result := k.packThriftily(k.demandOf(queue[:length])); result.missing == 0 {
			best, fitting = result, length
		} else {
			failing = length
		}
		// Doubling from below keeps the passes small when the budget is.
		length = min((fitting+failing)/2, 2*fitting+16)
	}
	k.topUp(&best, queue[fitting:])
	return best
}

func (p *part) demandOf(units []int32) []Content {
	demand := make([]Content, len(p.items))
	for _, item := range units {
		demand[item] = Content{int(item), demand[item].Count + 1}
	}
	return slices.DeleteFunc(demand, func(c Content) bool { return c.Count == 0 })
}

// packThriftily tries to fit the demand into the budgets, by counting a bin's share
// of them as an ever larger part of its price.
func (k *packer) packThriftily(demand []Content) packing {
	if exactWork(demand, smallExactWork) <= smallExactWork {
		if result := k.packExactly(demand); k.isAffordable(&result, k.budgets) {
			return result
		}
	}
	worth := 1.0
	for _, c := range demand {
		worth += float64(k.prices.items[c.Item] * float64(c.Count))
	}
	defer k.weigh(0)
	var result packing
	k.arrange(k.part, demand)
	for _, thrift := range []float64{0, 0.5, 4, 1000} {
		k.weigh(float64(thrift * worth))
		copy(k.values, k.prices.items)
		if result = k.packRepeatedly(demand, k.budgets, 3, math.MaxInt64, math.MaxInt); result.missing == 0 {
			break
		}
	}
	return result
}

func (p *part) isAffordable(k *packing, budgets []int64) bool {
	_, within := p.leftAfter(budgets, k.patterns)
	return within && k.missing == 0
}

// weigh makes a whole budget cost the given amount.
func (k *packer) weigh(budgetCost float64) {
	for i, b := range k.bins {
		share := 0.0
		for _, c := range b.charges {
			share = max(share, float64(c.Amount)/float64(max(k.budgets[c.Budget], 1)))
		}
		k.weights[i] = float64(max(b.price, 1)) + float64(share*budgetCost)
	}
}

// topUp puts units, in their order, into whatever room the packing has left.
func (k *packer) topUp(result *packing, units []int32) {
	var bins []Pattern
	var rooms []Vector
	for _, pattern := range result.patterns {
		room := slices.Clone(k.bins[pattern.Bin].room)
		room.Add(k.sizeOf(pattern.Contents, k.size), -1)
		if !k.groups[k.bins[pattern.Bin].group].least.Within(room) {
			bins, rooms = append(bins, pattern), append(rooms, nil)
			continue
		}
		for range pattern.Repeat {
			bins, rooms = append(bins, Pattern{pattern.Bin, 1, slices.Clone(pattern.Contents)}), append(rooms, slices.Clone(room))
		}
	}
	next := make([]int, len(k.items))
	for _, id := range units {
		it, at := &k.items[id], &next[id]
		for *at < len(bins) && (rooms[*at] == nil || !it.size.Within(rooms[*at]) || !k.fits(it, &k.bins[bins[*at].Bin]) ||
			!k.keepsRules(&k.load, append(bins[*at].Contents, Content{int(id), 1}))) {
			*at++
		}
		if *at == len(bins) {
			result.missing++
			continue
		}
		rooms[*at].Add(it.size, -1)
		bins[*at].Contents = append(bins[*at].Contents, Content{int(id), 1})
	}
	result.patterns = bins
}
