package packing

import (
	"slices"

	"github.com/fleetpack/fleetpack/packing/internal/cutstock"
)

// relaxation is the problem whose optimum [Plan.LowerBound] does not exceed. It
// frees the pods of their cells, preferences, capacity types and limits, and
// keeps the required rules between the pods of one node.
type relaxation struct {
	// given is the price of the reserved and requested nodes, which are taken as they are.
	given   int64
	problem *cutstock.Problem
}

func (a *attempt) relax() relaxation {
	var r relaxation
	used := a.newBits()
	isGiven := func(h *host) bool { return h.request != nil || a.reserved.Has(h.site) }
	for _, h := range a.newHosts() {
		if isGiven(h) {
			r.given += a.bins[h.site].Price
		} else {
			used.Add(h.site)
		}
	}
	inUse, onSale := a.intern(used), a.minus(a.and(a.growing, a.affordable(a.limits)), a.reserved)
	b := newBasket(len(a.ranked))
	counts := make([]int, len(a.levels))
	for _, c := range a.ranked {
		clear(counts)
		for _, pod := range c.pods {
			if h := a.hostOf[pod]; h != nil && h.site < a.offerCount && !isGiven(h) {
				counts[cellAt(a.levels, h.site)]++
			}
		}
		for level, count := range counts {
			if count == 0 {
				continue
			}
			offers := a.and(a.and(c.reach, onSale), a.levels[level])
			fits, opens := a.sensibleOffers(offers, c.taste.wanted, c.size)
			// A cell or a limit may have forced the plan on to special hardware.
			if forced := a.minus(a.and(offers, inUse), opens); !forced.empty {
				fits, opens = a.or(fits, forced), a.or(opens, forced)
			}
			add := func(count int, where *siteSet) {
				if count > 0 {
					b.add(nil, cutstock.Item{Size: c.size, Count: count, Access: a.accessFor(a.and(fits, where), a.and(opens, where)), Tallies: a.provenTallies(c)})
				}
			}
			domains, each := a.forcedShares(c, count)
			for _, domain := range domains {
				add(each, domain)
			}
			add(count-each*len(domains), a.all)
		}
	}
	r.problem = a.problem(b.items)
	return r
}

// forcedShares returns domains that must each get a number of a class's pods in any
// plan. It matters only in a small batch, where a node for each zone is most of the cost.
func (a *attempt) forcedShares(c *class, count int) (domains []*siteSet, each int) {
	at := slices.IndexFunc(c.marks, func(m mark) bool { return m.kind == spread && !m.soft && m.holds && m.matches && m.column != nil })
	if at < 0 || len(a.order) > smallBatch || count < len(c.pods) || int(a.matching[c.marks[at].id]) != count {
		return nil, 0
	}
	for d, sites := range a.domains(c.marks[at].column) {
		if c.offered[at][d] {
			domains = append(domains, sites)
		}
	}
	// The emptiest domain has what is left when every other has maxSkew more.
	spare := count - (len(domains)-1)*int(c.marks[at].maxSkew)
	return domains, max(spare+len(domains)-1, 0) / len(domains)
}

// provenTallies leaves out the spreads that could allow more than maxSkew pods on a node.
func (a *attempt) provenTallies(c *class) tallies {
	return slices.DeleteFunc(a.separating(withHostMarks(nil, c.marks), false), func(t cutstock.Tally) bool {
		r := a.rules.list[t.Rule]
		return r.kind == spread && (t.Holding == 0 || len(r.daemonSites) > 0)
	})
}

// lowerBound may run beside anything that leaves the attempt's solver fields alone.
func (a *attempt) lowerBound(r relaxation, cost int64) (int64, error) {
	if !a.solution.Improvable && sameItems(a.solved, r.problem.Items) {
		return min(r.given+a.solution.Bound, cost), nil
	}
	bound, err := cutstock.Bound(a.ctx, r.problem, cost-r.given)
	return min(r.given+bound, cost), err
}
