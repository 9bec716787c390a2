package scaledown

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing/internal/placement"
)

const (
	// maxNodes is the most nodes that one consolidation replaces.
	maxNodes = 100
	// fewNodes is the most for which the set is chosen node by node.
	fewNodes = 8
	// maxMisses is the number of wrong estimates after which the others are not trusted either.
	maxMisses = 4
)

// search looks for sets of nodes whose pods can run for less. It makes a
// bounded number of plans, so its time grows only with the cost of one.
type search struct {
	decision *decision
	rule     *rule
	scales   *scales
	// queue has the most wasteful node first.
	queue []*node
	plans int
}

func consolidate(ctx context.Context, d *decision, r *rule, memory *Memory) error {
	pods := len(d.world.arrivals)
	for i := range d.survey.nodes {
		// An empty node that only waits for its time or its turn is going too.
		n := &d.survey.nodes[i]
		n.idle = !n.closed && n.keptFrom != nil && n.keptFrom.Reason == Empty && lo.EveryBy(n.blockers, Blocker.passing)
		if n.closed = n.closed || n.idle; !n.departed() {
			pods += len(n.Residents.Pods)
		}
	}
	// Small clusters are cheap to plan, and are searched harder.
	s := &search{decision: d, rule: r, queue: d.candidates(r), plans: min(max(100_000/(pods+1), 16), 64)}
	if len(d.admit(s.queue, r, 1)) > 0 {
		s.scales = newScales(d.world, r, memory)
		s.rank()
		for _, stage := range []func(context.Context) error{s.many, s.few, s.singles, s.step, s.venture} {
			if err := stage(ctx); err != nil {
				return err
			}
		}
	}
	d.explain(s.queue, r)
	return nil
}

// rank sorts the queue by what each node wastes beyond the cost of draining it, as a share of its price.
func (s *search) rank() {
	type ranked struct {
		merit    float64
		position int
		node     *node
	}
	survey := s.decision.survey
	order := lo.Map(s.queue, func(n *node, i int) ranked {
		if n.horizon = survey.horizon(n); n.price() == 0 {
			return ranked{math.Inf(-1), i, n}
		}
		return ranked{float64((over(n.price()-instancetypes.Price(n.usedWorth), n.horizon) - survey.evictionCost(n)) / over(n.price(), n.horizon)), i, n}
	})
	slices.SortFunc(order, func(a, b ranked) int { return cmp.Or(cmp.Compare(b.merit, a.merit), a.position-b.position) })
	s.queue = lo.Map(order, func(r ranked, _ int) *node { return r.node })
}

func (s *search) weigh(ctx context.Context, nodes []*node) (*trial, error) {
	t, plans, err := s.scales.weigh(ctx, nodes, len(s.queue) <= maxNodes && lo.EveryBy(nodes, func(n *node) bool { return n.quiet }))
	if s.plans -= plans; err != nil || len(t.blockers) > 0 || len(nodes) == 1 || s.plans <= 0 {
		return t, err
	}
	// A node that would be replaced by its like may as well stay.
	like, found := lo.Find(nodes, func(n *node) bool {
		return slices.ContainsFunc(t.Replacements, func(r placement.Node) bool {
			return r.InstanceType.Name == n.instanceType.Name && r.Offering.CapacityType == n.offering.CapacityType
		})
	})
	if !found {
		return t, nil
	}
	fewer, err := s.weigh(ctx, lo.Without(nodes, like))
	if err != nil || len(fewer.blockers) == 0 && s.gain(fewer) >= s.gain(t) {
		return fewer, err
	}
	return t, nil
}

// many replaces the head of the queue, where the budgets allow more than a few nodes, as
// often as that pays. It leaves a part of the plans to the other stages.
func (s *search) many(ctx context.Context) error {
	d, reserve := s.decision, s.plans/3
	for queue := slices.Clone(s.queue); s.plans > reserve; {
		var best *trial
		nodes := d.admit(queue, s.rule, maxNodes)
		for (len(nodes) > fewNodes || best != nil && len(nodes) > 1) && s.plans > reserve {
			t, err := s.weigh(ctx, nodes)
			if err != nil {
				return err
			}
			if len(t.blockers) == 0 && (best == nil || s.gain(t) >= s.gain(best)) {
				best = t
			} else if best != nil {
				break
			}
			if slices.ContainsFunc(nodes, t.blames) {
				queue = slices.DeleteFunc(queue, t.blames)
				nodes = d.admit(queue, s.rule, len(nodes)-1)
			} else {
				nodes = nodes[:(len(nodes)+1)/2]
			}
		}
		if best == nil {
			break
		}
		d.accept(best)
	}
	return nil
}

// gain is that beyond the minimum saving, so that each node must pay for its own disruption.
func (s *search) gain(t *trial) money {
	survey := s.decision.survey
	bought := t.purchase(survey)
	bought.price += survey.options.minSaving(t.price())
	return survey.accountOf(t.nodes, bought).gain()
}

// few tries the small sets that an estimate finds most promising, and estimates again after each success.
// In a large cluster at rest it leaves two plans, since the same sets would use up every decision.
func (s *search) few(ctx context.Context) error {
	failed, reserve := map[string]bool{}, lo.Ternary(len(s.queue) > fewNodes && s.decision.survey.resting, 2, 0)
again:
	for {
		for _, m := range promising(s.decision.survey, s.scales.shapes, s.shortlist(func(*node) bool { return true }), s.room) {
			key := fmt.Sprint(lo.Map(m.nodes, func(n *node, _ int) int { return n.index }))
			if failed[key] {
				continue
			}
			if s.plans <= reserve || len(failed) >= maxMisses && len(s.queue) > fewNodes && !s.decision.survey.resting {
				return nil
			}
			accepted, err := s.offer(ctx, m.nodes...)
			if err != nil {
				return err
			}
			if accepted {
				continue again
			}
			failed[key] = true
		}
		return nil
	}
}

// shortlist returns the first nodes of the queue that could each go now.
func (s *search) shortlist(suits func(*node) bool) (nodes []*node) {
	d := s.decision
	for _, n := range s.queue {
		if len(nodes) < shortlist && !n.proposed && !d.quota.spent(n.pool, s.rule) && suits(n) && len(d.waits(d.quota, n, s.rule)) == 0 {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// room is what is left of the budget of the node's pool.
func (s *search) room(n *node) int {
	return n.pool.allows(s.rule.Reason) - s.decision.quota.used(n.pool, s.rule.Reason)
}

// singles tries nodes that no estimate speaks for, which also shows what keeps each. In a
// large cluster it takes a few, and others each minute.
func (s *search) singles(ctx context.Context) error {
	queue := s.queue
	if len(queue) > fewNodes {
		queue = rotated(queue, s.decision.survey.now)[:lo.Ternary(s.decision.survey.resting, fewNodes, 2)]
	}
	for _, n := range queue {
		if n.keptFrom == nil {
			if _, err := s.offer(ctx, n); err != nil {
				return err
			}
		}
	}
	return nil
}

// mayAllGo reports whether the budgets and this decision's proposals let the nodes go together.
func (s *search) mayAllGo(nodes []*node) bool {
	return len(s.decision.admit(nodes, s.rule, len(nodes))) == len(nodes)
}

func (s *search) offer(ctx context.Context, nodes ...*node) (accepted bool, err error) {
	if s.plans <= 0 || !s.mayAllGo(nodes) {
		return false, nil
	}
	t, err := s.weigh(ctx, nodes)
	switch {
	case err != nil:
		return false, err
	case len(t.blockers) == 0:
		s.decision.accept(t)
	case len(nodes) == 1:
		nodes[0].keep(s.rule, t.blockers)
	}
	return len(t.blockers) == 0, nil
}
