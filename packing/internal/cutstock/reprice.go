package cutstock

import "math"

// packRepeatedly makes several passes and returns the best. It stops early once
// the best is enough.
func (k *packer) packRepeatedly(demand []Content, budgets []int64, passes int, enough func(best *packing) bool) packing {
	var best packing
	for pass := range passes {
		result := k.pass(demand, budgets)
		if pass == 0 || result.beats(&best) {
			best = result
		}
		if enough(&best) || k.ctx.Err() != nil {
			break
		}
		if pass == 0 && best.missing == 0 {
			k.considerBelow(demand, best.cost)
		}
		k.reprice(demand, &result)
	}
	return best
}

// considerBelow keeps the bins that could be part of a packing that costs at most ceiling.
// No bin that by itself wastes more than such a packing does in all can be.
func (k *packer) considerBelow(demand []Content, ceiling int64) {
	slack := float64(ceiling) - float64(0.995*valueOf(demand, k.prices.items))
	k.consider(func(b *bin, worth float64) bool { return b.price <= ceiling && float64(b.price)-worth <= slack })
}

// favourHardItems raises the value of the items that would be dear in bins of
// their own: the large, the lopsided, and those that the rules keep apart. They
// then go first, while there is still something to pair them with.
func (k *packer) favourHardItems() {
	const hardBonus = 0.45
	k.load.clear()
	for _, start := range k.all {
		front := &k.slots[start]
		it, alone := &k.items[front.item], math.Inf(1)
		most := k.load.allows(it, math.MaxInt32)
		for _, i := range k.candidates {
			if b := &k.bins[i]; k.fits(it, b) && it.size.Within(b.room) {
				alone = min(alone, k.weights[i]/float64(it.size.times(b.room, most)))
			}
		}
		factor := 1 + float64(hardBonus*(1-min(k.base[front.item]/alone, 1)))
		for _, s := range k.slots[start:front.end] {
			k.values[s.item] = k.base[s.item] * factor
		}
	}
	k.work += 2 * len(k.all) * len(k.candidates)
}

// reprice moves each item's value towards what its units cost in a packing. An
// item that ended up in poor bins gains value, and is packed earlier next time.
func (k *packer) reprice(demand []Content, last *packing) {
	const missedMarkup, leastMarkup, mostMarkup, step = 2, 0.5, 4, 1.3
	for _, c := range demand {
		k.paid[c.Item] = missedMarkup * float64(k.left[c.Item])
	}
	for _, pattern := range last.patterns {
		markup := k.weights[pattern.Bin] / valueOf(pattern.Contents, k.worth) * float64(pattern.Repeat)
		for _, c := range pattern.Contents {
			k.paid[c.Item] += float64(markup * float64(c.Count))
		}
	}
	for _, c := range demand {
		k.values[c.Item] *= 1 + float64(step*(min(max(k.paid[c.Item]/float64(c.Count), leastMarkup), mostMarkup)-1))
	}
}
