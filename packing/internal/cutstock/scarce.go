package cutstock

import (
	"math"
	"slices"
)

// packWithinBudgets packs the longest start of the queue that the budgets allow,
// and then fills the gaps from the rest. queue holds the part's own items.
//
// It counts a bin's share of the budgets as an ever larger part of its price. Any
// price is paid to fit everything. If units must wait anyway, each further one is
// worth at most about twice the average.
func (k *packer) packWithinBudgets(queue []int32) packing {
	defer k.weigh(0)
	thrifts := []float64{0, 0.5, 4, 1000}
	for i, thrift := range thrifts[1:] {
		if result := k.packThriftily(queue, thrift); result.missing == 0 {
			return k.packLessThriftily(queue, result, thrifts[i], thrift)
		}
	}
	var best packing
	packed, merit := 0, 0.0
	for _, thrift := range thrifts {
		result, length := k.packLongest(queue, packed, thrift)
		worth := valueOf(k.demandOf(queue[:length]), k.base)
		if own := worth * worth / float64(result.cost+1); length > packed && own >= merit {
			best, packed, merit = result, length, own
		}
	}
	k.topUp(&best, queue[packed:])
	return best
}

// packLessThriftily bisects between a thrift that fails and one that fits, and returns the cheapest packing seen.
func (k *packer) packLessThriftily(queue []int32, best packing, failing, fitting float64) packing {
	for range 3 + 2000/(len(k.items)+200) {
		thrift := math.Sqrt(max(failing, 0.002) * fitting)
		result := k.packThriftily(queue, thrift)
		if result.missing > 0 {
			failing = thrift
			continue
		}
		if fitting = thrift; result.beats(&best) {
			best = result
		}
	}
	return best
}

// packLongest searches for a start of the queue that is longer than fitting and can be packed.
func (k *packer) packLongest(queue []int32, fitting int, thrift float64) (best packing, length int) {
	// What this precision leaves of the budgets goes to the next purchase.
	step := func() int { return 1 + fitting/128 }
	failing := len(queue) + 1
	for try := fitting + step(); try < failing && k.ctx.Err() == nil; {
		if result := k.packThriftily(queue[:try], thrift); result.missing == 0 {
			best, fitting = result, try
		} else {
			failing = try
		}
		// Growing from below keeps the passes small when the budget is.
		try = max(min((fitting+failing)/2, 4*fitting+16), fitting+step())
	}
	return best, fitting
}

func (p *part) demandOf(units []int32) []Content {
	demand := make([]Content, len(p.items))
	for _, item := range units {
		demand[item] = Content{int(item), demand[item].Count + 1}
	}
	return slices.DeleteFunc(demand, func(c Content) bool { return c.Count == 0 })
}

// packThriftily packs units as if a whole budget cost thrift times their worth.
func (k *packer) packThriftily(units []int32, thrift float64) packing {
	demand := k.demandOf(units)
	if exactWork(demand, smallExactWork) <= smallExactWork {
		if result := k.packExactly(demand); k.isAffordable(&result, k.budgets) {
			return result
		}
	}
	k.weigh(thrift * (valueOf(demand, k.base) + 1))
	k.arrange(k.part, demand)
	k.considerAll()
	k.favourHardItems()
	return k.packRepeatedly(demand, k.budgets, 2+200/(len(demand)+20), func(best *packing) bool { return best.missing == 0 })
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
