package cutstock

import (
	"math"
	"slices"
	"sort"

	"github.com/fleetpack/fleetpack/packing/internal/bitset"
)

const (
	// tradedBins is the number of bins among which a trade moves units.
	tradedBins = 10
	// mostTraded is the most bins that a trade gives up, and the most that it gets.
	mostTraded = 3
	// proposals is the number of trades that are drawn for each one that is tried.
	proposals = 10
	// anyAccess stands for all the accesses together.
	anyAccess = -1
)

// trader looks for a cheaper set of bins with enough room in all, and then for a way
// to get the units in. Unlike a pass, it can use the gaps in the bins that stay.
type trader struct {
	*packer
	rooms []shape
	// rates holds the price of a unit of room in each steered dimension.
	rates shape
	// groupsOf holds the groups that each access fits.
	groupsOf []bitset.Set
	// tried holds the fingerprints of the trades that were made or failed.
	tried map[uint64]bool

	// shortfalls are those of the bins as they are, and after those of a trade.
	shortfalls, after []shortfall
	lacking           []int
	crates            []crate
	loose             []Content
}

// shortfall is what the units confined to an access's bins need beyond the room of those bins.
type shortfall struct {
	access int
	amount shape
}

// trade exchanges some bins for others that cost less.
type trade struct {
	// out has a bit for each of the old bins that goes.
	out     uint64
	in      [mostTraded]int
	inCount int
	// margin is the price of the spare room, where there is least.
	margin float64
	// fingerprint is the same for trades that leave the same units the same bins.
	fingerprint uint64
}

func (t *trade) givesUp(old int) bool { return t.out&(1<<old) != 0 }

// suitsTrading is false for bins with very many different items, since a squeeze weighs every pair.
func (p *part) suitsTrading(k *packing) bool {
	const mostItemsInBin = 24
	items := 0
	for _, pattern := range k.patterns {
		items += len(pattern.Contents)
	}
	return len(p.items) <= fewItems || items <= mostItemsInBin*len(k.patterns)
}

func (k *packer) newTrader() *trader {
	t := &trader{packer: k, rooms: make([]shape, len(k.bins)), groupsOf: make([]bitset.Set, k.accesses), tried: map[uint64]bool{}}
	for i := range k.bins {
		t.rooms[i] = k.shapeOf(k.bins[i].room)
	}
	for i, d := range k.steering {
		t.rates[i] = k.scale[d]
	}
	for access := range t.groupsOf {
		t.groupsOf[access] = bitset.New(len(k.groups))
	}
	for g := range k.groups {
		for access := range k.groups[g].fits.All() {
			t.groupsOf[access].Add(g)
		}
	}
	return t
}

// tradeDown tries the roomiest of a few random trades. Each old pattern is one bin.
// If it fails, the result has units missing.
func (t *trader) tradeDown(old *packing, demand []Content) packing {
	t.considerBelow(demand, old.cost)
	fingerprint := t.survey(old.patterns, demand)
	best := trade{margin: -1}
	for range proposals {
		if next := t.propose(old.patterns, fingerprint); next.margin > best.margin && t.hasPlaces(&next, old.patterns, demand) {
			best = next
		}
	}
	if best.margin < 0 {
		return packing{missing: 1}
	}
	t.tried[best.fingerprint] = true
	return t.squeeze(&best, old.patterns)
}

// survey works out the shortfalls, and returns the fingerprint of the units and bins.
func (t *trader) survey(old []Pattern, demand []Content) (fingerprint uint64) {
	t.shortfalls = append(t.shortfalls[:0], shortfall{access: anyAccess})
	for _, c := range demand {
		if access := t.items[c.Item].access; !slices.ContainsFunc(t.shortfalls, func(s shortfall) bool { return s.access == access }) {
			t.shortfalls = append(t.shortfalls, shortfall{access: access})
		}
	}
	for _, c := range demand {
		it := &t.items[c.Item]
		size := t.shapeOf(it.size)
		size = size.scaled(float64(c.Count))
		for i := range t.shortfalls {
			if s := &t.shortfalls[i]; s.access == anyAccess || t.groupsOf[s.access].Covers(t.groupsOf[it.access]) {
				s.amount = s.amount.plus(&size)
			}
		}
		fingerprint += scramble(len(t.bins)+c.Item) * uint64(c.Count)
	}
	for _, pattern := range old {
		t.supply(t.shortfalls, pattern.Bin, 1)
		fingerprint += scramble(pattern.Bin)
	}
	t.work += len(t.bins) + (4+len(t.shortfalls))*len(demand)
	return fingerprint
}

// supply counts the room of a bin that comes, or with a negative sign of one that goes.
func (t *trader) supply(shortfalls []shortfall, bin int, sign float64) {
	room := t.rooms[bin].scaled(sign)
	for i := range shortfalls {
		if s := &shortfalls[i]; t.serves(bin, s.access) {
			s.amount = s.amount.minus(&room)
		}
	}
}

func (t *trader) serves(bin, access int) bool {
	return access == anyAccess || t.groupsOf[access].Has(t.bins[bin].group)
}

// propose draws the bins that go and all but the last that come. The margin is negative if it leads nowhere.
func (t *trader) propose(old []Pattern, fingerprint uint64) trade {
	t.after = append(t.after[:0], t.shortfalls...)
	t.work += 2*stepWork + 4*len(t.after)
	next, money := trade{fingerprint: fingerprint}, int64(-1)
	for range 1 + t.random.IntN(mostTraded) {
		if i := t.random.IntN(len(old)); !next.givesUp(i) {
			next.out, next.fingerprint = next.out|1<<i, next.fingerprint-scramble(old[i].Bin)
			money += t.bins[old[i].Bin].price
			t.supply(t.after, old[i].Bin, -1)
		}
	}
	for range t.random.IntN(mostTraded) {
		if choices := t.costingAtMost(money); len(choices) > 0 {
			bin := choices[t.random.IntN(len(choices))]
			money -= t.bins[bin].price
			t.include(&next, bin)
		}
	}
	if last := t.roomiestLast(&next, money); last >= 0 {
		t.include(&next, last)
	}
	if next.margin = -1; !t.tried[next.fingerprint] {
		next.margin = math.Inf(1)
		for i := range t.after {
			next.margin = min(next.margin, t.marginOf(&t.after[i].amount))
		}
	}
	return next
}

func (t *trader) include(next *trade, bin int) {
	next.in[next.inCount] = bin
	next.inCount++
	next.fingerprint += scramble(bin)
	t.supply(t.after, bin, 1)
}

func (t *trader) costingAtMost(money int64) []int {
	return t.candidates[:sort.Search(len(t.candidates), func(i int) bool { return t.bins[t.candidates[i]].price > money })]
}

// roomiestLast returns the bin that makes up every shortfall with the most to spare, or -1.
func (t *trader) roomiestLast(next *trade, money int64) int {
	var needed shape
	t.lacking = t.lacking[:0]
	for _, s := range t.after {
		if !s.amount.within(&shape{}) {
			t.lacking = append(t.lacking, s.access)
			for d, amount := range s.amount {
				needed[d] = max(needed[d], amount)
			}
		}
	}
	best, bestMargin := -1, -1.0
	choices := t.costingAtMost(money)
	for _, bin := range choices {
		if !needed.within(&t.rooms[bin]) || slices.ContainsFunc(t.lacking, func(access int) bool { return !t.serves(bin, access) }) {
			continue
		}
		left := t.after[0].amount.minus(&t.rooms[bin])
		if margin := t.marginOf(&left); margin > bestMargin && !t.tried[next.fingerprint+scramble(bin)] {
			best, bestMargin = bin, margin
		}
	}
	t.work += len(choices)
	return best
}

func (t *trader) marginOf(shortfall *shape) float64 {
	margin := math.Inf(1)
	for i, d := range t.steering {
		if t.pressure[d] > 0 {
			margin = min(margin, -shortfall[i]*t.rates[i])
		}
	}
	return margin
}

// hasPlaces reports whether each item's units would fit if they had the bins to themselves.
func (t *trader) hasPlaces(next *trade, old []Pattern, demand []Content) bool {
	t.load.clear()
	t.work += 3 * len(demand)
	for _, c := range demand {
		it := &t.items[c.Item]
		most, left := t.load.allows(it, c.Count), c.Count
		place := func(bin int) {
			if left > 0 && t.fits(it, &t.bins[bin]) {
				left -= it.size.times(t.bins[bin].room, most)
			}
		}
		for _, bin := range next.in[:next.inCount] {
			place(bin)
		}
		for i := range old {
			if !next.givesUp(i) {
				place(old[i].Bin)
			}
		}
		if left > 0 {
			return false
		}
	}
	return true
}

// scramble gives numbers whose sums hardly ever collide.
func scramble(n int) uint64 {
	const odd = 0x9e3779b97f4a7c15
	x := uint64(n+1) * odd
	return (x ^ x>>29) * odd
}
