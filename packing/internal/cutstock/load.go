package cutstock

import "slices"

// load tracks the rules as items go into one bin.
type load struct {
	caps    []int32
	tallies []Tally
	touched []int32
}

func newLoad(caps []int32) load { return load{caps: caps, tallies: make([]Tally, len(caps))} }

func (l *load) clear() {
	for _, rule := range l.touched {
		l.tallies[rule] = Tally{}
	}
	l.touched = l.touched[:0]
}

func (l *load) add(it *item, copies int) {
	for _, t := range it.tallies {
		l.tallies[t.Rule].Add(Tally{Matching: t.Matching * int32(copies), Holding: t.Holding * int32(copies)})
		l.touched = append(l.touched, t.Rule)
	}
}

// allows returns how many more units of an item the rules allow, up to most.
// A unit is never at odds with itself, so an empty bin takes at least one.
func (l *load) allows(it *item, most int) int {
	for _, t := range it.tallies {
		have, limit := l.tallies[t.Rule], l.caps[t.Rule]
		switch {
		case limit == 0 && (t.Holding > 0 && have.Matching > 0 || t.Matching > 0 && have.Holding > 0):
			return 0
		case limit == 0 && t.Holding > 0 && t.Matching > 0:
			most = min(most, 1)
		case limit == 0, t.Holding == 0 && have.Holding == 0:
		case have.Matching > limit:
			return 0
		case t.Matching > 0 && have == Tally{}:
			most = min(most, int(max(limit/t.Matching, 1)))
		case t.Matching > 0:
			most = min(most, int((limit-have.Matching)/t.Matching))
		}
	}
	return most
}

// packing is a set of patterns over a part's own items and bins.
type packing struct {
	patterns []Pattern
	cost     int64
	// missing is the number of units that the budgets left out.
	missing int
}

func (k *packing) add(p *part, pattern Pattern) {
	k.patterns = append(k.patterns, pattern)
	k.cost += p.bins[pattern.Bin].price * int64(pattern.Repeat)
}

func (k *packing) binCount() (count int) {
	for _, pattern := range k.patterns {
		count += pattern.Repeat
	}
	return count
}

// beats prefers fewer bins at an equal cost: each one takes time to boot.
func (k *packing) beats(other *packing) bool {
	switch {
	case k.missing != other.missing:
		return k.missing < other.missing
	case k.cost != other.cost:
		return k.cost < other.cost
	}
	return k.binCount() < other.binCount()
}

// cheapestBin returns the first bin in [from, to) that may hold the contents, or -1.
// budgets may be nil.
func (p *part) cheapestBin(contents []Content, size Vector, from, to int, budgets []int64) int {
	for i := from; i < to; i++ {
		if b := &p.bins[i]; size.Within(b.room) && p.accepts(b, contents) && (budgets == nil || Affordable(b.charges, budgets) > 0) {
			return i
		}
	}
	return -1
}

func (p *part) accepts(b *bin, contents []Content) bool {
	open := false
	for _, c := range contents {
		if !p.fits(&p.items[c.Item], b) {
			return false
		}
		open = open || p.opens(&p.items[c.Item], b)
	}
	return open
}

func (p *part) sizeOf(contents []Content, size Vector) Vector {
	clear(size)
	for _, c := range contents {
		size.Add(p.items[c.Item].size, c.Count)
	}
	return size
}

func (p *part) newVector() Vector { return make(Vector, len(p.scale)) }

func (p *part) everything() []Content {
	demand := make([]Content, len(p.items))
	for i, it := range p.items {
		demand[i] = Content{i, it.count}
	}
	return demand
}

// spend takes the charges of a number of bins, which may be negative, from the budgets.
func (p *part) spend(budgets []int64, bin, times int) {
	for _, c := range p.bins[bin].charges {
		budgets[c.Budget] -= c.Amount * int64(times)
	}
}

// leftAfter returns the budgets that the patterns leave, and whether they stay within them.
func (p *part) leftAfter(budgets []int64, patterns []Pattern) ([]int64, bool) {
	budgets = slices.Clone(budgets)
	for _, pattern := range patterns {
		if Affordable(p.bins[pattern.Bin].charges, budgets) < pattern.Repeat {
			return budgets, false
		}
		p.spend(budgets, pattern.Bin, pattern.Repeat)
	}
	return budgets, true
}
