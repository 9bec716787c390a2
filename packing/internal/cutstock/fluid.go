package cutstock

import (
	"cmp"
	"math"
	"slices"
)

// shadowPrices value the items so that no bin can hold more than it costs. Their
// sum is therefore a lower bound, and they are where the search starts from.
type shadowPrices struct {
	items []float64
	// bins holds what each bin would be worth if it were full in every dimension.
	bins []float64
	// shortlist has the bins that are worth filling.
	shortlist []int
	bound     int64
}

const (
	// maxFluidRows bounds the linear program, whose cost grows with the cube of its rows.
	maxFluidRows = 96
	// fluidRules is the number of rules that count as dimensions.
	fluidRules = 2
)

// fluid is the relaxation in which units can be cut up, and the bins of a market pool their room.
type fluid struct {
	*part
	// rules count as further dimensions, since each needs a number of bins.
	rules []int32
	// marketOf maps each group to a market. With too many groups, all share one.
	marketOf []int
	markets  int
	// unit scales each dimension to about the price of its room.
	unit []float64
}

// priceAsFluid solves the fluid relaxation for a price of each dimension in each market.
func (p *part) priceAsFluid() *shadowPrices {
	f := fluid{part: p, rules: p.mostDividing(), marketOf: make([]int, len(p.groups))}
	f.unit = append(slices.Clone(p.scale), slices.Repeat([]float64{float64(max(p.bins[0].price, 1))}, len(f.rules))...)
	f.chooseMarkets()
	rates := f.solve()
	// Scaling makes the rates valid whatever the program's rounding errors were.
	prices := &shadowPrices{items: make([]float64, len(p.items)), bins: make([]float64, len(p.bins))}
	amounts := make([]float64, len(f.unit))
	for i := range p.bins {
		b := &p.bins[i]
		own := rates[f.marketOf[b.group]]
		if worth := dot(own, f.roomOf(b, amounts)); worth > float64(b.price) {
			for d := range own {
				own[d] *= float64(b.price) / worth
			}
		}
	}
	for i := range p.bins {
		prices.bins[i] = dot(rates[f.marketOf[p.bins[i].group]], f.roomOf(&p.bins[i], amounts))
	}
	prices.shortlist = f.shortlist(rates)
	markets, sum := f.marketsByAccess(), 0.0
	for i := range p.items {
		it := &p.items[i]
		f.sizeOf(it, amounts)
		price := math.Inf(1)
		for _, market := range markets[it.access] {
			price = min(price, dot(rates[market], amounts))
		}
		if len(markets[it.access]) == 0 {
			price = 0
		}
		sum += float64(price * float64(it.count))
		// An item that looks free must still be worth packing.
		for _, amount := range amounts[:len(p.scale)] {
			price += float64(0.001 * amount)
		}
		prices.items[i] = price + 1e-3
	}
	prices.bound = roundDown(sum)
	for _, rule := range f.rules {
		prices.bound = max(prices.bound, p.costApart(rule))
	}
	return prices
}

// costApart returns the price of one bin for each unit that a rule keeps from all
// the others like it. Where such units are most of the demand, fluid prices say little.
func (p *part) costApart(rule int32) (cost int64) {
	if p.caps[rule] > 1 {
		return 0
	}
	for i := range p.items {
		it := &p.items[i]
		if !slices.ContainsFunc(it.tallies, func(t Tally) bool { return t.Rule == rule && t.Holding > 0 && t.Matching > 0 }) {
			continue
		}
		for b := range p.bins {
			if it.size.Within(p.bins[b].room) && p.fits(it, &p.bins[b]) {
				cost += p.bins[b].price * int64(it.count)
				break
			}
		}
	}
	return cost
}

// shortlist leaves out the bins whose only merit is room in a dimension that is to spare.
func (f *fluid) shortlist(rates [][]float64) []int {
	var scarce, list []int
	for d, pressure := range f.pressure {
		if pressure > slices.Max(f.pressure)/2 || slices.ContainsFunc(rates, func(own []float64) bool { return own[d] > 1e-6 }) {
			scarce = append(scarce, d)
		}
	}
	for i := range f.bins {
		b := &f.bins[i]
		outdone := false
		for at := len(list) - 1; at >= 0 && !outdone && len(b.charges) == 0; at-- {
			other := &f.bins[list[at]]
			if 2*other.price < b.price {
				break
			}
			outdone = other.group == b.group && !slices.ContainsFunc(scarce, func(d int) bool { return other.room[d] < b.room[d] })
		}
		if !outdone {
			list = append(list, i)
		}
	}
	return list
}

func dot(a, b []float64) (sum float64) {
	for i, x := range a {
		sum += float64(x * b[i])
	}
	return sum
}

// mostDividing returns the rules that need the most bins to keep their own holders apart.
func (p *part) mostDividing() []int32 {
	need := map[int32]int{}
	for _, it := range p.items {
		for _, t := range it.tallies {
			if t.Holding > 0 && t.Matching > 0 {
				need[t.Rule] += it.count
			}
		}
	}
	var rules []int32
	for rule := range need {
		if need[rule] /= int(max(p.caps[rule], 1)); need[rule] > 1 {
			rules = append(rules, rule)
		}
	}
	slices.SortFunc(rules, func(a, b int32) int { return cmp.Or(need[b]-need[a], int(a-b)) })
	return rules[:min(len(rules), fluidRules)]
}

func (f *fluid) roomOf(b *bin, amounts []float64) []float64 {
	for d, unit := range f.unit {
		if amounts[d] = unit; d < len(b.room) {
			amounts[d] *= float64(b.room[d])
		}
	}
	return amounts
}

func (f *fluid) sizeOf(it *item, amounts []float64) []float64 {
	clear(amounts)
	for d, amount := range it.size {
		amounts[d] = float64(amount) * f.unit[d]
	}
	for _, t := range it.tallies {
		if at := slices.Index(f.rules, t.Rule); at >= 0 && t.Holding > 0 {
			limit := max(f.caps[t.Rule], 1)
			amounts[len(it.size)+at] = f.unit[len(it.size)+at] * float64(min(t.Matching, limit)) / float64(limit)
		}
	}
	return amounts
}

func (f *fluid) chooseMarkets() {
	for g := range f.marketOf {
		f.marketOf[g] = -1
	}
	for _, b := range f.bins {
		if f.marketOf[b.group] < 0 {
			f.marketOf[b.group] = f.markets
			f.markets++
		}
	}
	if f.markets*len(f.unit) > maxFluidRows/2 {
		for g := range f.marketOf {
			f.marketOf[g] = min(f.marketOf[g], 0)
		}
		f.markets = 1
	}
}

func (f *fluid) marketsByAccess() [][]int {
	markets := make([][]int, f.accesses)
	for g, market := range f.marketOf {
		for a := range f.groups[g].fits.All() {
			if market >= 0 && !slices.Contains(markets[a], market) {
				markets[a] = append(markets[a], market)
			}
		}
	}
	return markets
}

// blend is items of about one proportion that can use the same markets, taken as one.
type blend struct {
	markets []int
	size    []float64
}

// blends merges the items ever more coarsely until they fit the program.
func (f *fluid) blends() []blend {
	markets, amounts := f.marketsByAccess(), make([]float64, len(f.unit))
	for fineness := 4.0; ; fineness /= 4 {
		var blends []blend
		index := map[uint64]int{}
		for i := range f.items {
			it := &f.items[i]
			own := markets[it.access]
			key := uint64(0)
			for _, market := range own {
				key |= 1 << market
			}
			if len(own) > 1 && fineness >= 1 {
				shelf, _ := f.shelfOf(Content{Item: i}, fineness)
				key = key<<32 | shelf&(1<<24-1)
			}
			at, known := index[key]
			if !known {
				at, index[key], blends = len(blends), len(blends), append(blends, blend{own, make([]float64, len(f.unit))})
			}
			addScaled(blends[at].size, f.sizeOf(it, amounts), float64(it.count))
		}
		if len(blends) <= maxFluidRows/2 || fineness < 1 {
			return blends[:min(len(blends), maxFluidRows)]
		}
	}
}

// solve has a row for each dimension of each market, which the bins bought must
// cover, and one for each blend that has a choice of market.
func (f *fluid) solve() [][]float64 {
	const penalty = 1e4
	width := len(f.unit)
	demand := make([]float64, f.markets*width)
	var choices []column
	for _, b := range f.blends() {
		if len(b.markets) == 1 {
			addScaled(demand[b.markets[0]*width:][:width], b.size, 1)
			continue
		}
		total := max(slices.Max(b.size), 1)
		for _, market := range b.markets {
			c := column{entries: append(make([]entry, 0, width+1), entry{len(demand), 1})}
			for d, amount := range b.size {
				c.entries = append(c.entries, entry{market*width + d, -amount / total})
			}
			choices = append(choices, c)
		}
		demand = append(demand, total)
	}
	costs := slices.Repeat([]float64{penalty}, len(demand))
	for row := f.markets * width; row < len(costs); row++ {
		costs[row] *= float64(width + 1)
	}
	lp := newProgram(demand, costs)
	lp.columns = append(slices.Grow(lp.columns, len(choices)+len(f.bins)), choices...)
	amounts, entries := make([]float64, width), make([]entry, 0, width*len(f.bins))
	for i := range f.bins {
		b := &f.bins[i]
		for d, amount := range f.roomOf(b, amounts) {
			entries = append(entries, entry{f.marketOf[b.group]*width + d, amount / float64(max(b.price, 1))})
		}
		lp.columns = append(lp.columns, column{1, entries[len(entries)-width:]})
	}
	lp.solve(20 * lp.rows)
	rates := make([][]float64, f.markets)
	for market := range rates {
		rates[market] = lp.duals[market*width:][:width]
		for d, rate := range rates[market] {
			rates[market][d] = max(rate, 0)
		}
	}
	return rates
}
