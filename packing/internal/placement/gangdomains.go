package placement

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/packing/internal/compile"
	"github.com/fleetpack/fleetpack/packing/internal/reason"
	"github.com/fleetpack/fleetpack/packing/internal/signature"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// gangKind is what like gangs share. Where one does not fit, no later one does.
type gangKind struct {
	first *compile.Gang
	parts []gangPart
	// fences has one for each domain, or one in all if the gang needs none.
	fences  []compile.Fence
	unbound compile.Fence
	closed  map[*target.Set]bool
	// failure says why the gang did not fit the first domain that it tried.
	failure *reason.Reason
}

// gangPart is the pods of a gang that are of one class.
type gangPart struct {
	class *compile.Class
	count int
}

// domains chooses a topology domain for each gang, by estimates.
type domains struct {
	// layout is empty.
	layout   *layout
	chooser  *chooser
	onSale   *target.Set
	supplies map[supplyKey]*supply
}

type supplyKey struct {
	class *compile.Class
	fence compile.Fence
}

// supply is what there is for one class within a fence.
type supply struct {
	// paid is at least the number of pods that nodes and reservations have room for, of which gangs have taken some.
	paid, taken int
	// buyable is false if no further pod can have a node. Else each costs about price.
	buyable bool
	rank    rank
	price   int64
}

func newDomains(p *compile.Problem, c *chooser) *domains {
	l := newLayout(p)
	l.rewind()
	return &domains{l, c, l.ledger.affordable(), map[supplyKey]*supply{}}
}

func (d *domains) enter(gangs []*compile.Gang) []*entrant {
	p, kinds := d.layout.problem, map[string]*gangKind{}
	var key signature.Key
	return lo.Map(gangs, func(g *compile.Gang, i int) *entrant {
		unbound := compile.Fence{Domain: p.Targets.All, Key: g.TopologyKey}
		unbound.Shunned, unbound.Cause = p.Targets.Covered(g.Shortages)
		key = key[:0].Number(int64(g.Need)).Text(g.TopologyKey).Number(unbound.Shunned.Number()).Text(unbound.Cause.Message)
		alone := len(g.Homes)+len(g.Promised) > 0 || g.Fault != nil
		for _, pod := range g.Pods {
			if c := p.ClassOf[pod]; c != nil {
				key = key.Number(int64(c.ID))
			} else {
				alone = true
			}
		}
		key = key.Number(int64(lo.Ternary(alone, i, -1)))
		return &entrant{Gang: g, kind: signature.Intern(kinds, key, func() *gangKind { return d.newKind(g, unbound) })}
	})
}

func (d *domains) newKind(g *compile.Gang, unbound compile.Fence) *gangKind {
	p := d.layout.problem
	k := &gangKind{first: g, unbound: unbound, closed: map[*target.Set]bool{}}
	for _, pods := range lo.PartitionBy(g.Pods, func(pod compile.PodID) *compile.Class { return p.ClassOf[pod] }) {
		if c := p.ClassOf[pods[0]]; c != nil {
			k.parts = append(k.parts, gangPart{c, len(pods)})
		}
	}
	if g.Fault != nil {
		return k
	}
	all := []*target.Set{p.Targets.All}
	if g.TopologyKey != "" {
		all = p.Targets.Column(g.TopologyKey).Domains
		// A gang that has started stays where most of it runs.
		if home := lo.MaxBy(all, func(a, b *target.Set) bool { return d.countIn(a, g.Homes) > d.countIn(b, g.Homes) }); home != nil && d.countIn(home, g.Homes) > 0 {
			all = []*target.Set{home}
		}
	}
	k.fences = lo.Map(all, func(domain *target.Set, _ int) compile.Fence {
		return compile.Fence{Domain: domain, Key: unbound.Key, Shunned: unbound.Shunned, Cause: unbound.Cause}
	})
	return k
}

func (d *domains) countIn(domain *target.Set, nodes []int) int {
	return lo.CountBy(nodes, func(node int) bool { return domain.Has(d.layout.targets.Node(node)) })
}

// restart forgets all choices but those of some gangs.
func (d *domains) restart(admitted []*entrant) {
	for _, s := range d.supplies {
		s.taken = 0
	}
	for _, e := range admitted {
		d.take(e)
	}
}

func (d *domains) take(e *entrant) {
	for _, part := range e.kind.parts {
		d.supplyOf(part.class, e.fence).taken += part.count
	}
}

// fit is how well a domain suits a gang. Lower is better, and an earlier field decides.
type fit struct {
	// moved counts the assignments that would be given up, and short the pods with no prospect of a node.
	moved, short int
	missed       uint32
	weight       int
	price        int64
	// spare is the paid room that is left. The tightest fit leaves the larger reservation to others.
	spare int
}

func (a fit) compare(b fit) int {
	return cmp.Or(a.moved-b.moved, a.short-b.short, cmp.Compare(a.missed, b.missed), a.weight-b.weight, cmp.Compare(a.price, b.price), a.spare-b.spare)
}

// pin gives the gang the best domain that is left, and reports whether there is one.
func (d *domains) pin(e *entrant) (found bool) {
	var best fit
	for _, fence := range e.kind.fences {
		if e.kind.closed[fence.Domain] {
			continue
		}
		if f, possible := d.rate(e, fence); possible && (!found || f.compare(best) < 0) {
			e.fence, best, found = fence, f, true
		}
	}
	if found {
		d.take(e)
	}
	return found
}

func (d *domains) rate(e *entrant, fence compile.Fence) (f fit, possible bool) {
	most := 0
	f.moved = len(e.Promised) - d.countIn(fence.Domain, e.Promised)
	for _, part := range e.kind.parts {
		s := d.supplyOf(part.class, fence)
		left := max(s.paid-s.taken, 0)
		toBuy := max(part.count-left, 0)
		if f.spare += max(left-part.count, 0); !s.buyable {
			most, f.short = most+min(part.count, s.paid), f.short+toBuy
			continue
		}
		if most += part.count; toBuy > 0 {
			f.missed, f.weight, f.price = f.missed|s.rank.missed, max(f.weight, s.rank.weight), f.price+int64(toBuy)*s.price
		}
	}
	return f, most >= e.Need
}

func (d *domains) supplyOf(class *compile.Class, fence compile.Fence) *supply {
	if s := d.supplies[supplyKey{class, fence}]; s != nil {
		return s
	}
	p, t := d.layout.problem, d.layout.targets
	c, s := p.Confine(class, fence), &supply{}
	for node := range c.Reach.Minus(t.Offerings).All() {
		s.paid += int(timesIn(t.Room(node), c.Size, math.MaxInt16))
	}
	onSale, reserved := c.Reach.And(d.onSale), map[int]int{}
	for id := range onSale.And(t.Reserved).All() {
		budget, _ := p.Cluster.Supply.Reservation(t.Type(id).Name, t.Offering(id))
		reserved[budget] = max(reserved[budget], int(p.Budgets[budget])*int(timesIn(t.Room(id), c.Size, math.MaxInt16)))
	}
	s.paid += lo.Sum(lo.Values(reserved))
	// Where the chooser would buy nothing for the pod, it may still ride on a node that is bought anyway.
	s.buyable, s.rank.missed = onSale.Minus(t.Reserved).Holds(c.Size), math.MaxUint32
	if choice, ok := d.chooser.choose(c.Reach.And(t.Growing).Minus(t.Reserved), d.onSale, c.Preferences, c.Size); ok {
		s.rank, s.price = choice.rank, t.Price(choice.first)
		// The best rate counts, as far as there are pods to fill such a node.
		for id := range choice.opens.All() {
			if each := min(podsPerNode(c, t.Room(id)), int64(len(p.Pods))); each > 0 {
				s.price = min(s.price, t.Price(id)/each)
			}
		}
	}
	d.supplies[supplyKey{class, fence}] = s
	return s
}

// timesIn returns how often a size fits in some room, up to most.
func timesIn(room, size target.Vector, most int64) int64 {
	for d, need := range size {
		if need > 0 {
			most = min(most, max(room[d], 0)/need)
		}
	}
	return most
}

// explain says why gangs of a kind have no domain left.
func (d *domains) explain(k *gangKind) *reason.Reason {
	if k.failure == nil {
		k.failure = d.findObstacle(k)
	}
	return k.failure
}

func (d *domains) findObstacle(k *gangKind) *reason.Reason {
	p, g := d.layout.problem, k.first
	if g.Fault != nil {
		return &reason.Reason{Code: reason.InvalidPod, Message: g.Fault.Error()}
	}
	if lo.SumBy(k.parts, func(part gangPart) int { return part.count }) < g.Need || len(k.parts) == 0 {
		left, _ := lo.Find(p.Refused, func(left compile.LeftOut) bool {
			return slices.ContainsFunc(g.Pods, func(pod compile.PodID) bool { return p.Pods[pod] == left.Pod })
		})
		return &reason.Reason{Code: left.Reason.Code, Temporary: left.Reason.Temporary, Message: fmt.Sprintf("pod %s: %s", left.Pod.Name, left.Reason.Message)}
	}
	anywhere := k.unbound
	anywhere.Domain = p.Targets.Union(slices.Values(lo.Map(k.fences, func(f compile.Fence, _ int) *target.Set { return f.Domain })))
	for _, part := range k.parts {
		if slices.ContainsFunc(k.fences, func(f compile.Fence) bool { s := d.supplyOf(part.class, f); return s.buyable || s.paid >= part.count }) {
			continue
		}
		// The reservations are too small for the gang, and so as good as full.
		e := newExplainer(d.layout)
		e.onSale = e.onSale.Minus(p.Targets.Reserved)
		why := e.explainClass(p.Confine(part.class, anywhere))
		most := lo.Max(lo.Map(k.fences, func(f compile.Fence, _ int) int { return d.supplyOf(part.class, f).paid }))
		if most > 0 && why.Message == "" && part.class.Reach.And(d.onSale).Meets(p.Targets.Reserved) {
			why.Message = fmt.Sprintf("nodes and reservations have room for at most %d of %d", most, part.count)
			if g.TopologyKey != "" {
				why.Message += " in one " + g.TopologyKey
			}
		}
		return why
	}
	return &reason.Reason{Code: reason.Topology, Temporary: true, Message: "no one value of " + g.TopologyKey + " has nodes for all of them"}
}
