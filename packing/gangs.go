package packing

import (
	"slices"

	"github.com/fleetpack/fleetpack/packing/internal/cutstock"
)

// A gang is a lot of one unit, whose pods have affinity to each other's node.

// gangSearch deals a class's pods out over the gangs, in turn, which keeps each gang small.
type gangSearch struct {
	seen  int
	queue []*lot
}

func (m mark) bindsToNode() bool { return m.kind == together && m.column == nil }

func (d *drafter) formsGangs() bool { return slices.ContainsFunc(d.class.marks, mark.bindsToNode) }

// offerAsGang lets pods with affinity to this class join the lot, which it has just joined.
func (d *drafter) offerAsGang(l *lot) {
	for _, m := range d.class.marks {
		if m.bindsToNode() && m.matches && l.tallies.of(m.rule).Matching == 1 {
			d.gangs[m.rule] = append(d.gangs[m.rule], l)
		}
	}
}

func (d *drafter) joinGang(pod podID) bool {
	at := slices.IndexFunc(d.class.marks, func(m mark) bool { return m.bindsToNode() && m.holds })
	if at < 0 {
		return false
	}
	m, s := d.class.marks[at], &d.gang
	s.queue, s.seen = append(s.queue, d.gangs[m.rule][s.seen:]...), len(d.gangs[m.rule])
	for range len(s.queue) {
		gang := s.queue[0]
		s.queue = s.queue[1:]
		joined, later := d.tryGang(pod, gang, at)
		if joined || later {
			s.queue = append(s.queue, gang)
		}
		if joined {
			return true
		}
	}
	return false
}

// tryGang also reports whether a pod that cannot join now might later.
func (d *drafter) tryGang(pod podID, gang *lot, binding int) (joined, later bool) {
	size := slices.Clone(gang.size)
	size.Add(d.class.size, 1)
	tallies := withHostMarks(slices.Clone(gang.tallies), d.class.marks)
	if !d.keepsSpreads(tallies) {
		return false, false
	}
	for _, o := range d.listOptions() {
		sites := d.and(gang.sites, o.sites)
		first := d.cheapest(d.and(sites, d.onSale), size)
		if first < 0 {
			continue
		}
		v := d.consider(spot{site: first, tallies: gang.tallies, unbought: true})
		if later = later || d.blocksCell(v); v.broken >= 0 || d.class.marks[binding].soft && !d.isWorthJoining(gang, o, first) {
			continue
		}
		gang.sites, gang.size, gang.tallies = sites, size, tallies
		gang.pods, gang.width = append(gang.pods, pod), gang.width+1
		gang.taste.wanted = d.or(gang.taste.wanted, d.class.taste.wanted)
		for _, preferred := range d.class.taste.preferred {
			if !slices.Contains(gang.taste.preferred, preferred) {
				gang.taste.preferred = append(slices.Clip(gang.taste.preferred), preferred)
			}
		}
		d.count(pod, first)
		d.offerAsGang(gang)
		return true, false
	}
	return false, later
}

// keepsSpreads reports whether the pods could share a node in whatever order they came.
func (d *drafter) keepsSpreads(ts tallies) bool {
	return !slices.ContainsFunc(ts, func(t cutstock.Tally) bool {
		r := d.rules.list[t.Rule]
		return r.kind == spread && !r.soft && t.Holding > 0 && t.Matching > r.maxSkew
	})
}

// isWorthJoining stops a mere preference from growing a gang into exotic hardware.
// Sizes come in doublings, so one step may double the price.
func (d *drafter) isWorthJoining(gang *lot, alone option, joined int) bool {
	before := d.cheapest(d.and(gang.sites, d.onSale), gang.size)
	return d.bins[joined].Price <= 2*(d.bins[before].Price+d.bins[alone.first].Price) &&
		(d.class.taste.wanted.Has(joined) || !d.class.taste.wanted.Has(alone.first))
}
