package cutstock

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
)

const (
	// A squeeze gives up after maxReliefWork, or when maxStalls of its steps found no move.
	maxReliefWork, maxStalls = 30_000, 14
	// stallPenalty is the factor by which an excess gains weight when no move lessens it.
	stallPenalty = 3
	// ruleUrgency is how much earlier a unit under a rule is placed, as a factor on its value.
	ruleUrgency = 4
)

// crate is a bin that may be overfull for a while. It always keeps the rules.
type crate struct {
	bin   int
	heaps []heap
	// excess is the size of the contents less the room, and penalty what a unit of it counts.
	excess, penalty shape
}

// heap is a crate's units of one item.
type heap struct {
	Content
	size shape
}

// strain rates an excess. Adding the absolute value drops spare room without a branch.
func (c *crate) strain(excess *shape) float64 {
	return float64(c.penalty[0]*(excess[0]+math.Abs(excess[0]))) + float64(c.penalty[1]*(excess[1]+math.Abs(excess[1]))) +
		float64(c.penalty[2]*(excess[2]+math.Abs(excess[2]))) + float64(c.penalty[3]*(excess[3]+math.Abs(excess[3])))
}

func (c *crate) isOverfull() bool { return !c.excess.within(&shape{}) }

// put adds a number of units, which may be negative.
func (c *crate) put(item, count int, size shape) {
	total := size.scaled(float64(count))
	c.excess = c.excess.plus(&total)
	at := slices.IndexFunc(c.heaps, func(h heap) bool { return h.Item == item })
	if at < 0 {
		c.heaps = append(c.heaps, heap{Content{item, count}, size})
	} else if c.heaps[at].Count += count; c.heaps[at].Count == 0 {
		c.heaps = slices.Delete(c.heaps, at, at+1)
	}
}

// squeeze forces the units of the bins that a trade gives up into the others,
// and then moves units about until none is overfull.
func (t *trader) squeeze(next *trade, old []Pattern) packing {
	t.crates = t.crates[:0]
	var gone []Pattern
	for i, pattern := range old {
		if next.givesUp(i) {
			gone = append(gone, pattern)
		} else {
			t.addCrate(pattern.Bin, pattern.Contents)
		}
	}
	for _, bin := range next.in[:next.inCount] {
		t.addCrate(bin, nil)
	}
	t.loose = t.pool(gone, t.loose[:0])
	slices.SortStableFunc(t.loose, func(a, b Content) int { return cmp.Compare(t.urgency(b.Item), t.urgency(a.Item)) })
	for _, c := range t.loose {
		for range c.Count {
			if !t.force(c.Item) {
				return packing{missing: 1}
			}
		}
	}
	if !t.relieve() {
		return packing{missing: 1}
	}
	return t.closeCrates()
}

// addCrate reuses the memory of earlier crates.
func (t *trader) addCrate(bin int, contents []Content) {
	t.crates = slices.Grow(t.crates, 1)[:len(t.crates)+1]
	c := &t.crates[len(t.crates)-1]
	*c = crate{bin: bin, heaps: c.heaps[:0], excess: t.rooms[bin].scaled(-1), penalty: t.rates}
	for _, content := range contents {
		c.put(content.Item, content.Count, t.shapeOf(t.items[content.Item].size))
	}
	t.work += 4 * len(contents)
}

// urgency is high for the large units and those with few places to go.
func (t *trader) urgency(item int) float64 {
	groups := 0
	for _, word := range t.groupsOf[t.items[item].access] {
		groups += bits.OnesCount64(word)
	}
	urgency := t.base[item] / float64(groups*groups)
	if len(t.items[item].tallies) > 0 {
		urgency *= ruleUrgency
	}
	return urgency
}

// force puts a unit where it adds the least strain or, if it adds none, where the room is most like it.
func (t *trader) force(item int) bool {
	size := t.shapeOf(t.items[item].size)
	var best *crate
	least := math.Inf(1)
	for i := range t.crates {
		c := &t.crates[i]
		excess := c.excess.plus(&size)
		harm := c.strain(&excess) - c.strain(&c.excess)
		if harm == 0 {
			for d, rate := range t.rates {
				harm += float64(float64(c.excess[d]*rate) * float64(size[d]*rate))
			}
		}
		if harm < least && t.suits(c, item, &size) && t.keepsRulesWith(c, item, -1) {
			best, least = c, harm
		}
	}
	if t.work += 3 * len(t.crates); best != nil {
		best.put(item, 1, size)
	}
	return best != nil
}

func (t *trader) suits(c *crate, item int, size *shape) bool {
	return t.fits(&t.items[item], &t.bins[c.bin]) && size.within(&t.rooms[c.bin])
}

// keepsRulesWith reports whether a unit may come into a crate, in the place of another unless that is -1.
func (t *trader) keepsRulesWith(c *crate, coming, going int) bool {
	if len(t.items[coming].tallies) == 0 {
		return true
	}
	t.load.clear()
	for _, h := range c.heaps {
		if h.Item == going {
			h.Count--
		}
		t.load.add(&t.items[h.Item], h.Count)
	}
	t.work += len(c.heaps) / 2
	return t.load.allows(&t.items[coming], 1) > 0
}

// relieve takes the overfull crates in turn. Where no move helps one, its excess is
// made to count for more, until passing that on to another crate is a gain.
func (t *trader) relieve() bool {
	at, stalls := 0, 0
	for until := t.work + maxReliefWork; t.work < until; {
		if !slices.ContainsFunc(t.crates, func(c crate) bool { return c.isOverfull() }) {
			return true
		}
		for at = (at + 1) % len(t.crates); !t.crates[at].isOverfull(); {
			at = (at + 1) % len(t.crates)
		}
		c := &t.crates[at]
		if t.moveFrom(c) {
			continue
		}
		if stalls++; stalls == maxStalls {
			break
		}
		for d, excess := range c.excess {
			if excess > 0 {
				c.penalty[d] *= stallPenalty
			}
		}
	}
	return false
}

// moveFrom makes the move or swap of one unit that lowers the strain most, and reports whether any does.
func (t *trader) moveFrom(from *crate) bool {
	var target *crate
	var given, taken heap
	least, own := -1e-6, from.strain(&from.excess)
	t.work += stepWork
	for i := range t.crates {
		to := &t.crates[i]
		if to == from {
			continue
		}
		before := own + to.strain(&to.excess)
		t.work += 2 * len(from.heaps)
		for g := range from.heaps {
			give := &from.heaps[g]
			lighter, heavier := from.excess.minus(&give.size), to.excess.plus(&give.size)
			relief := from.strain(&lighter) - before
			if relief >= least || !t.suits(to, give.Item, &give.size) {
				continue
			}
			if change := relief + to.strain(&heavier); change < least && t.keepsRulesWith(to, give.Item, -1) {
				target, given, taken, least = to, *give, heap{}, change
			}
			t.work += len(to.heaps)
			for k := range to.heaps {
				take := &to.heaps[k]
				here, there := lighter.plus(&take.size), heavier.minus(&take.size)
				change := from.strain(&here) + to.strain(&there) - before
				if change < least && t.suits(from, take.Item, &take.size) && t.keepsRulesWith(to, give.Item, take.Item) && t.keepsRulesWith(from, take.Item, give.Item) {
					target, given, taken, least = to, *give, *take, change
				}
			}
		}
	}
	if target == nil {
		return false
	}
	from.put(given.Item, -1, given.size)
	target.put(given.Item, 1, given.size)
	if taken.Count > 0 {
		target.put(taken.Item, -1, taken.size)
		from.put(taken.Item, 1, taken.size)
	}
	return true
}

// closeCrates finds each crate's cheapest bin, now exactly and in all dimensions.
func (t *trader) closeCrates() (fresh packing) {
	for _, c := range t.crates {
		if len(c.heaps) == 0 {
			continue
		}
		contents := make([]Content, len(c.heaps))
		for i, h := range c.heaps {
			contents[i] = h.Content
		}
		bin := t.cheapestBin(contents, t.sizeOf(contents, t.size), 0, len(t.bins), nil)
		if bin < 0 {
			return packing{missing: 1}
		}
		fresh.add(t.part, Pattern{Bin: bin, Repeat: 1, Contents: contents})
	}
	return fresh
}
