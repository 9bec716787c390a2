package packing

import (
	"math"

	"github.com/fleetpack/fleetpack/packing/internal/cutstock"
)

// judge applies the scheduler's rules between pods to the next pod of a class.
type judge struct {
	*attempt
	class *class
	// domains lists, for each mark that is a spread, the domains that it is measured over.
	domains [][]int32
	// floors holds each spread's least count over its domains.
	floors []int32
}

// spot is a node as the rules see it.
type spot struct {
	site int
	// tallies counts the pods that the plan has put there, for the rules between nodes.
	tallies tallies
	// unbought is true while the census lacks the node's daemons.
	unbought bool
}

func (h *host) spot() spot { return spot{site: h.site, tallies: h.tallies} }

func (a *attempt) newJudge(c *class) judge {
	j := judge{attempt: a, class: c}
	for i, m := range c.marks {
		if m.kind != spread || !m.holds {
			continue
		}
		if j.floors == nil {
			j.floors, j.domains = make([]int32, len(c.marks)), make([][]int32, len(c.marks))
		}
		if m.column == nil {
			continue
		}
		for d, sites := range a.domains(m.column) {
			if c.offered[i][d] || a.occupied.Meets(a.and(sites, m.counted).Set) {
				j.domains[i] = append(j.domains[i], int32(d))
			}
		}
	}
	return j
}

// refresh must be called after pods were placed, and before the next verdict.
func (j *judge) refresh() {
	for i, domains := range j.domains {
		if m := j.class.marks[i]; len(domains) > 0 && len(domains) >= int(m.minDomains) {
			floor := int32(math.MaxInt32)
			for _, d := range domains {
				floor = min(floor, j.counts[m.offset+int(d)].Matching)
			}
			j.floors[i] = floor
		}
	}
}

// refreshHostFloors does the same for spreads over nodes. It is slow, but a stale
// floor is only too strict. Where one more node could be bought, that empty
// node is the floor.
func (j *judge) refreshHostFloors() {
	for i, m := range j.class.marks {
		if m.kind != spread || !m.holds || m.column != nil {
			continue
		}
		floor, nodes := int32(math.MaxInt32), int32(0)
		if j.class.buyable {
			if floor, nodes = j.leastOnNewNode(m.rule), m.minDomains; floor == 0 || m.minDomains > 1 {
				continue
			}
		}
		for _, h := range j.hosts {
			if m.counted.Has(h.site) {
				floor, nodes = min(floor, j.tallyAt(m.rule, h.spot()).Matching), nodes+1
			}
		}
		if floor < math.MaxInt32 && nodes >= m.minDomains {
			j.floors[i] = floor
		}
	}
}

// leastOnNewNode returns the number of matching daemons that every new node has.
func (j *judge) leastOnNewNode(r *rule) int32 {
	if len(r.daemonSites) == 0 {
		return 0
	}
	least := int32(math.MaxInt32)
	for i := range j.and(r.counted, j.offered).All() {
		least = min(least, j.sites[i].residents.tallies.of(r).Matching)
	}
	return least
}

// tallyAt counts the pods in the spot's domain.
func (j *judge) tallyAt(r *rule, at spot) cutstock.Tally {
	var t cutstock.Tally
	if r.column == nil {
		t = at.tallies.of(r)
	} else {
		t = j.counts[r.offset+int(r.column.of[at.site])]
	}
	if r.column == nil || at.unbought {
		t.Add(j.sites[at.site].residents.tallies.of(r))
	}
	return t
}

// passes reports whether the class's i-th mark allows the spot.
func (j *judge) passes(i int, at spot) bool {
	m := j.class.marks[i]
	if !m.holds && m.kind != apart {
		return true
	}
	if m.column != nil && m.column.of[at.site] < 0 {
		return m.kind == apart
	}
	t := j.tallyAt(m.rule, at)
	switch m.kind {
	case apart:
		return (!m.holds || t.Matching == 0) && (!m.matches || t.Holding == 0)
	case together:
		return t.Matching > 0 || j.isFirst(m)
	default:
		return t.Matching+m.tally().Matching-j.floors[i] <= m.maxSkew
	}
}

// isFirst reports whether the pod is the first of a group with affinity to itself.
func (j *judge) isFirst(m mark) bool {
	for _, r := range m.siblings {
		if j.matching[r.id] > 0 {
			return false
		}
	}
	return m.matches
}

// verdict is the outcome of all of a class's marks on one spot.
type verdict struct {
	// broken is the index of a required mark that fails, or -1.
	broken int
	// missed has a bit for each preference that fails, the heaviest highest.
	missed uint32
}

// consider reports a failing rule between domains before one between nodes, since
// it holds for the whole cell.
func (j *judge) consider(at spot) verdict {
	v, preferences := verdict{broken: -1}, 0
	for i, m := range j.class.marks {
		switch passes := j.passes(i, at); {
		case m.soft:
			if !passes {
				v.missed |= preferenceBit(preferences)
			}
			preferences++
		case passes:
		case m.column != nil:
			return verdict{broken: i}
		case v.broken < 0:
			v.broken = i
		}
	}
	return v
}

// blocksCell reports whether the verdict holds for every node in the cell, until other pods are placed.
func (j *judge) blocksCell(v verdict) bool {
	return v.broken >= 0 && j.class.marks[v.broken].column != nil
}
