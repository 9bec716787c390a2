package packing

import "slices"

// shortcut speeds up the search of a set that is searched often.
type shortcut struct {
	// misses counts the offers that searches have tried in vain.
	misses int
	// frontier holds the offers that no earlier one is as large as.
	frontier []int
	ceiling  vector
}

// cheapest returns the first of the offers with room for size, or -1.
func (m *model) cheapest(offers *siteSet, size vector) int {
	s := &offers.shortcut
	// Finding the frontier costs about as much as this many misses.
	if s.frontier == nil && s.misses > 256*len(offers.Set) && offers.First() < m.offerCount {
		s.frontier = m.frontierOf(offers)
	}
	if s.misses > len(offers.Set)*16 && !size.Within(m.ceiling(offers)) {
		return -1
	}
	for _, i := range s.frontier {
		if size.Within(m.bins[i].Room) {
			return i
		}
	}
	if s.frontier != nil {
		return -1
	}
	for i := range offers.All() {
		if size.Within(m.bins[i].Room) {
			return i
		}
		s.misses++
	}
	return -1
}

func (m *model) frontierOf(offers *siteSet) []int {
	frontier := []int{}
next:
	for i := range offers.All() {
		for _, earlier := range slices.Backward(frontier) {
			if m.bins[i].Room.Within(m.bins[earlier].Room) {
				continue next
			}
		}
		frontier = append(frontier, i)
	}
	return frontier
}

// ceiling returns the most room that any of the offers has, in each resource.
func (m *model) ceiling(offers *siteSet) vector {
	s := &offers.shortcut
	if s.ceiling == nil {
		s.ceiling = m.resources.zero()
		for i := range offers.All() {
			s.ceiling.Raise(m.bins[i].Room)
		}
	}
	return s.ceiling
}
