package cutstock

import (
	"cmp"
	"math"
	"slices"
)

// knapsack finds the most valuable contents of one bin by branch and bound. Its
// bounds merge the dimensions into one by weights, and then allow fractions.
type knapsack struct {
	*part
	bin     *bin
	load    load
	room    Vector
	weights []float64
	// stack holds the offers that are still open at each depth, best first.
	stack        []offer
	path, found  []Content
	record       float64
	work, budget int
}

// offer is an item that could go into the bin.
type offer struct {
	item, most    int
	value, weight float64
}

// best returns a value that no contents of the bin exceed, or zero if none exceed
// floor. It also returns the best contents that it found above floor.
func (s *knapsack) best(b *bin, values []float64, floor float64, budget int) (most float64, contents []Content) {
	s.bin, s.room, s.stack = b, append(s.room[:0], b.room...), s.stack[:0]
	s.load.clear()
	g := &s.groups[b.group]
	for i := range s.items {
		// An item of no value may still be the one that opens the bin for others.
		it := &s.items[i]
		if (values[i] > 0 || s.opens(it, b) && !g.opens.Covers(g.fits)) && s.fits(it, b) && it.size.Within(b.room) {
			s.stack = append(s.stack, offer{item: i, most: it.size.times(b.room, s.load.allows(it, it.count)), value: max(values[i], 1e-9)})
		}
	}
	s.work += len(s.items)
	if most = s.chooseWeights(floor); most <= floor {
		return 0, nil
	}
	s.dropDominated()
	s.record, s.found, s.budget = floor, nil, s.work+budget
	if s.explore(s.stack, 0); s.work <= s.budget {
		most = s.record * (1 + searchTolerance)
	}
	return most, s.found
}

// searchTolerance is the least gain that the search looks for, once it has contents above the floor.
const searchTolerance = 5e-4

// chooseWeights shifts weight to the dimensions that the fractional solution overfills.
// It returns the best bound that it saw, and leaves the offers sorted for it.
func (s *knapsack) chooseWeights(floor float64) float64 {
	const rounds = 16
	weights, used := make([]float64, len(s.room)), make([]float64, len(s.room))
	for d, room := range s.room {
		weights[d] = 1 / float64(max(room, 1))
	}
	least := math.Inf(1)
	for round := 0; round < rounds && least > floor; round++ {
		clear(used)
		if bound := s.relax(weights, used); bound < least {
			least, s.weights = bound, append(s.weights[:0], weights...)
		}
		for d, room := range s.room {
			fullness := min(used[d]/float64(max(room, 1)), 3)
			weights[d] *= max(1+float64((fullness-1)*6/float64(round+4)), 0.1)
		}
	}
	if least > floor {
		s.relax(s.weights, used)
	}
	return least
}

// relax sorts the offers by value for weight, and fills the bin with them, the last in part.
func (s *knapsack) relax(weights, used []float64) (value float64) {
	for i := range s.stack {
		s.stack[i].weight = weigh(s.items[s.stack[i].item].size, weights)
	}
	slices.SortFunc(s.stack, func(a, b offer) int {
		return cmp.Or(cmp.Compare(a.weight/a.value, b.weight/b.value), a.item-b.item)
	})
	s.work += 12 * len(s.stack)
	room := weigh(s.room, weights)
	for _, o := range s.stack {
		copies := float64(o.most)
		if o.weight*copies > room {
			copies = max(room, 0) / o.weight
		}
		value, room = value+float64(o.value*copies), room-float64(o.weight*copies)
		for d, amount := range s.items[o.item].size {
			used[d] += float64(float64(amount) * copies)
		}
		if copies < float64(o.most) {
			break
		}
	}
	return value
}

func weigh(amounts Vector, weights []float64) (sum float64) {
	for d, amount := range amounts {
		sum += float64(float64(amount) * weights[d])
	}
	return sum
}

// dropDominated removes the offers that a smaller, plentiful and no less valuable one can always replace.
func (s *knapsack) dropDominated() {
	kept := s.stack[:0]
	for _, o := range s.stack {
		if !slices.ContainsFunc(kept, func(other offer) bool {
			it := &s.items[other.item]
			return other.value >= o.value && other.most < it.count && len(it.tallies) == 0 && it.size.Within(s.items[o.item].size) &&
				(s.opens(it, s.bin) || !s.opens(&s.items[o.item], s.bin))
		}) {
			kept = append(kept, o)
		}
	}
	s.work += len(s.stack) * len(kept) / 4
	s.stack = kept
}

// explore tries each offer as the next in the bin, followed only by later ones.
func (s *knapsack) explore(offers []offer, value float64) {
	if value > s.record && s.accepts(s.bin, s.path) {
		s.record, s.found = value, slices.Clone(s.path)
	}
	room := weigh(s.room, s.weights)
	for i, o := range offers {
		if s.work > s.budget || value+s.fractionalValue(offers[i:], room) <= s.record*(1+searchTolerance) {
			return
		}
		it := &s.items[o.item]
		for copies := it.size.times(s.room, s.load.allows(it, o.most)); copies > 0 && s.work <= s.budget; copies-- {
			s.room.Add(it.size, -copies)
			s.load.add(it, copies)
			s.path = append(s.path, Content{o.item, copies})
			top := len(s.stack)
			for _, later := range offers[i+1:] {
				if s.items[later.item].size.Within(s.room) {
					s.stack = append(s.stack, later)
				}
			}
			s.work += len(offers) - i + stepWork
			s.explore(s.stack[top:], value+float64(o.value*float64(copies)))
			s.stack, s.path = s.stack[:top], s.path[:len(s.path)-1]
			s.load.add(it, -copies)
			s.room.Add(it.size, copies)
		}
	}
}

func (s *knapsack) fractionalValue(offers []offer, room float64) (value float64) {
	for _, o := range offers {
		copies := float64(s.items[o.item].size.times(s.room, o.most))
		if s.work += 3; o.weight*copies > room {
			return value + o.value*max(room, 0)/o.weight
		}
		value, room = value+float64(o.value*copies), room-float64(o.weight*copies)
	}
	return value
}
