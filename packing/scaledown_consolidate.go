package packing

import (
	"cmp"
	"context"
	"slices"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing/internal/rehearsal"
)

// shrinkSearch looks for sets of nodes whose pods can run for less. It makes a
// bounded number of plans, so its time grows only with the cost of one.
type shrinkSearch struct {
	*shrinker
	// queue has the most wasteful node first.
	queue  []*shrinkNode
	plans  int
	shapes map[shrinkMarket][]rehearsal.Shape
	// tight holds the small trials that failed only their rehearsal.
	tight []*shrinkTrial
}

// shrinkMaxNodes is the most nodes that one consolidation replaces.
const shrinkMaxNodes = 100

func (s *shrinker) consolidate(ctx context.Context) error {
	// An empty node that only waits for its time or its turn is going too.
	for _, n := range s.ours {
		stays := func(b Blocker) bool { return b.Code != BlockedTooSoon && b.Code != BlockedBudget }
		n.closed = n.closed || n.reason == DisruptionEmpty && !slices.ContainsFunc(n.blockers, stays)
	}
	search := &shrinkSearch{shrinker: s, queue: s.candidates(DisruptionUnderutilized), shapes: map[shrinkMarket][]rehearsal.Shape{}}
	search.rank()
	// Small clusters are cheap to plan, and are searched harder.
	search.plans = min(max(100_000/(len(s.world.pods)+1), 16), 64)
	for _, stage := range []func(context.Context) error{search.many, search.singles, search.pairs, search.venture} {
		if err := stage(ctx); err != nil {
			return err
		}
	}
	s.explain(search.queue, DisruptionUnderutilized)
	return nil
}

// rank sorts the queue by how much of each node's price its pods need, were they
// charged only for their share of the type that suits them best.
func (s *shrinkSearch) rank() {
	needed := make(map[*shrinkNode]int64, len(s.queue))
	for _, n := range s.queue {
		own := rehearsal.Shape{Size: rehearsal.SizeOf(n.Status.Allocatable), Price: int64(n.price())}
		shapes := s.shapesLike(n.pool, n.instanceType, n.offering.CapacityType)
		worth := min(rehearsal.Worth(shapes, n.used), rehearsal.Worth([]rehearsal.Shape{own}, n.used))
		needed[n] = worth * rehearsal.Whole / max(own.Price, 1)
		if n.price() == 0 {
			needed[n] = 2 * rehearsal.Whole
		}
	}
	slices.SortStableFunc(s.queue, func(a, b *shrinkNode) int { return cmp.Compare(needed[a], needed[b]) })
}

// many replaces the head of the queue, as often as that pays. It leaves a part of
// the plans to the other stages.
func (s *shrinkSearch) many(ctx context.Context) error {
	reserve := s.plans / 3
	for queue := slices.Clone(s.queue); s.plans > reserve; {
		var best *shrinkTrial
		nodes := s.admit(queue, DisruptionUnderutilized, shrinkMaxNodes)
		for (len(nodes) > 1 || best != nil && len(best.nodes) > 1) && s.plans > reserve {
			trial, err := s.weigh(ctx, nodes)
			if err != nil {
				return err
			}
			if len(trial.blockers) == 0 && (best == nil || s.gain(trial) >= s.gain(best)) {
				best = trial
			} else if best != nil {
				break
			}
			if slices.ContainsFunc(nodes, trial.blames) && len(nodes) > 2 {
				queue = slices.DeleteFunc(queue, trial.blames)
				nodes = s.admit(queue, DisruptionUnderutilized, len(nodes)-1)
			} else {
				nodes = nodes[:(len(nodes)+1)/2]
			}
		}
		if best == nil {
			break
		}
		s.accept(best)
	}
	return nil
}

// gain is the saving beyond the minimum, so that each node must pay for its own disruption.
func (s *shrinkSearch) gain(t *shrinkTrial) instancetypes.Price {
	return t.Saving - s.options.minSaving(t.price())
}

// singles tries the nodes one by one, which also shows what keeps each.
func (s *shrinkSearch) singles(ctx context.Context) error {
	head := min(s.plans/2, len(s.queue))
	for _, n := range slices.Concat(s.queue[:head], s.rotated(s.queue[head:])) {
		if s.plans <= 0 {
			break
		}
		if n.proposed || len(s.waits(s.quota, n, DisruptionUnderutilized)) > 0 {
			continue
		}
		if err := s.offer(ctx, n); err != nil {
			return err
		}
	}
	return nil
}

// pairs tries two nodes at a time, the most wasteful first.
func (s *shrinkSearch) pairs(ctx context.Context) error {
	const among = 12
	queue := s.queue[:min(len(s.queue), among)]
	for j, second := range queue {
		for _, first := range queue[:j] {
			if s.plans <= 0 || len(s.admit([]*shrinkNode{first, second}, DisruptionUnderutilized, 2)) < 2 {
				continue
			}
			if err := s.offer(ctx, first, second); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *shrinkSearch) offer(ctx context.Context, nodes ...*shrinkNode) error {
	trial, err := s.weigh(ctx, nodes)
	switch {
	case err != nil:
		return err
	case len(trial.blockers) == 0:
		s.accept(trial)
	case len(nodes) == 1:
		nodes[0].keep(DisruptionUnderutilized, trial.blockers...)
	}
	return nil
}
