package packing

import (
	"cmp"
	"math"
	"slices"
)

// rankClasses orders the classes: the most urgent first, then those with the
// least choice, so that they get the room and the domains that they depend on,
// and then those for which new room would cost most.
func (m *model) rankClasses() {
	type ranked struct {
		*class
		// choice grows with the ways in which a class can be placed.
		choice int64
		bulk   int64
	}
	const bytesPerMillicore = 4 << 20 // about the ratio of a general-purpose type
	classes := make([]ranked, len(m.classes))
	m.smallest, m.mostLoad = m.resources.zero(), m.resources.zero()
	for _, r := range m.requests {
		m.mostLoad.Raise(r.size)
	}
	for i, c := range m.classes {
		r := ranked{class: c, choice: math.MaxInt32, bulk: c.size[cpuIndex] + c.size[memoryIndex]/bytesPerMillicore}
		if slices.ContainsFunc(c.marks, func(m mark) bool { return m.column != nil }) {
			r.choice = int64(len(c.cells))
		}
		switch {
		case slices.ContainsFunc(c.marks, func(m mark) bool { return m.kind == together && m.holds && !m.matches }):
			r.choice += 2 * math.MaxInt32 // it follows other pods, so those go first
		case !c.buyable:
			r.choice -= 2 * math.MaxInt32
		}
		classes[i] = r
		for d, amount := range c.size {
			m.mostLoad[d] = min(m.mostLoad[d]+min(amount, unlimited/int64(len(c.pods))+1)*int64(len(c.pods)), unlimited)
			if i == 0 || amount < m.smallest[d] {
				m.smallest[d] = amount
			}
		}
	}
	slices.SortFunc(classes, func(a, b ranked) int {
		return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(a.choice, b.choice), cmp.Compare(b.worth, a.worth), cmp.Compare(b.bulk, a.bulk), a.id-b.id)
	})
	m.ranked = make([]*class, len(classes))
	for i, r := range classes {
		m.ranked[i] = r.class
	}
}

// shareOfPrice returns the part of an offer's price that a size takes, by its scarcest resource.
func (m *model) shareOfPrice(site int, size vector) int64 {
	share := 0.0
	for d, room := range m.bins[site].Room {
		if d != podsIndex && size[d] > 0 {
			share = max(share, float64(size[d])/float64(room))
		}
	}
	return int64(share * float64(m.bins[site].Price))
}
