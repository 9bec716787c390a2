package placement

import (
	"cmp"
	"context"
	"slices"

	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/packing/internal/compile"
	"github.com/fleetpack/fleetpack/packing/internal/constraint"
	"github.com/fleetpack/fleetpack/packing/internal/cutstock"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// relaxation is the problem whose optimum [Solution.LowerBound] does not exceed. It
// frees the pods of their subdomains, preferences, capacity types and limits, and
// keeps the required rules between the pods of one node.
type relaxation struct {
	// given is the price of the reserved and requested nodes, which are taken as they are.
	given   int64
	problem *cutstock.Problem
}

func relax(l *layout, chooser *chooser) (r relaxation) {
	p, t := l.problem, l.targets
	isGiven := func(h *host) bool { return h.request != nil || t.Reserved.Has(h.target) }
	var used []target.ID
	for _, h := range l.newHosts() {
		if isGiven(h) {
			r.given += t.Price(h.target)
		} else {
			used = append(used, h.target)
		}
	}
	inUse, onSale := t.SetOf(slices.Values(used)), t.Growing.And(ledger{t, p.Budgets}.affordable()).Minus(t.Reserved)
	b, counts := newBasket(len(p.Classes)), make([]int, len(t.Weights))
	for _, c := range p.Classes {
		clear(counts)
		for _, pod := range c.Pods {
			if h := l.hostOf[pod]; h != nil && !t.IsNode(h.target) && !isGiven(h) {
				counts[target.IndexOf(t.Weights, h.target)]++
			}
		}
		for weight, count := range counts {
			if count == 0 {
				continue
			}
			offerings := cmp.Or(c.Unfenced, c.Reach).And(onSale).And(t.Weights[weight])
			fits, opens := chooser.sensible(offerings, c.Preferences.Hardware, c.Size)
			// A subdomain or a limit may have forced the plan on to special hardware.
			if forced := offerings.And(inUse).Minus(opens); !forced.Empty() {
				fits, opens = fits.Or(forced), opens.Or(forced)
			}
			add := func(count int, where *target.Set) {
				if count > 0 {
					b.add(nil, cutstock.Item{Size: c.Size, Count: count, Access: chooser.access(fits.And(where), opens.And(where)), Tallies: provenTallies(p, c)})
				}
			}
			domains, each := forcedShares(l, c, count)
			for _, domain := range domains {
				add(each, domain)
			}
			add(count-each*len(domains), t.All)
		}
	}
	r.problem = stockProblem(p, b.items)
	return r
}

// forcedShares returns domains that must each get a number of a class's pods in any
// plan. It matters only in a small batch, where a node for each zone is most of the cost.
func forcedShares(l *layout, c *compile.Class, count int) (domains []*target.Set, each int) {
	at := slices.IndexFunc(c.Roles, func(r constraint.Role) bool {
		return holdsSpread(r) && !r.Soft && !r.Actual && r.Matches && r.Column != nil
	})
	if at < 0 || len(l.order) > smallBatch || count < len(c.Pods) || int(l.census.matching[c.Roles[at].ID]) != count {
		return nil, 0
	}
	domains = lo.Filter(c.Roles[at].Column.Domains, func(_ *target.Set, d int) bool { return c.Offered[at][d] })
	// The emptiest domain has what is left when every other has maxSkew more.
	spare := count - (len(domains)-1)*int(c.Roles[at].MaxSkew)
	return domains, max(spare+len(domains)-1, 0) / len(domains)
}

// provenTallies leaves out the spreads that could allow more than maxSkew pods on a node.
func provenTallies(p *compile.Problem, c *compile.Class) constraint.Tallies {
	return slices.DeleteFunc(separating(p, constraint.Tallies(nil).WithPerNode(c.Roles), false), func(t cutstock.Tally) bool {
		rule := p.Constraints.List[t.Rule]
		return rule.Relation == constraint.Spread && (t.Holding == 0 || len(rule.Daemons) > 0)
	})
}

// bound reads nothing of the layout or its targets, so it may run beside work on those.
func (r relaxation) bound(ctx context.Context, last *purchase, cost int64) (int64, error) {
	same := func(a, b cutstock.Item) bool {
		return a.Count == b.Count && a.Access == b.Access && slices.Equal(a.Size, b.Size) && slices.Equal(a.Tallies, b.Tallies)
	}
	if !last.solution.Improvable && slices.EqualFunc(last.items, r.problem.Items, same) {
		return min(r.given+last.solution.Bound, cost), nil
	}
	bound, err := cutstock.Bound(ctx, r.problem, cost-r.given)
	return min(r.given+bound, cost), err
}
