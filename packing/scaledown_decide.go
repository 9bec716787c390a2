package packing

import (
	"cmp"
	"context"
	"fmt"
	"hash/fnv"
	"slices"
)

// decide goes through the reasons, most urgent first. Empty and surplus nodes come
// before the others that share their budget, since they go without a replacement.
func (s *shrinker) decide(ctx context.Context) error {
	if err := s.settle(ctx); err != nil {
		return err
	}
	for _, reason := range []DisruptionReason{
		DisruptionGone, DisruptionInterrupted, DisruptionUnhealthy,
		DisruptionEmpty, DisruptionSurplus, DisruptionExpired, DisruptionDrifted,
	} {
		queue := s.candidates(reason)
		if err := s.retire(ctx, queue, reason); err != nil {
			return err
		}
		s.explain(queue, reason)
	}
	return s.consolidate(ctx)
}

// candidates returns the nodes that the reason applies to and that nothing of
// their own blocks, in the order in which they should go.
func (s *shrinker) candidates(reason DisruptionReason) []*shrinkNode {
	var queue []*shrinkNode
	for _, n := range s.ours {
		if n.proposed || s.cause(n, reason) == "" || reason == DisruptionUnderutilized && len(n.evicted) == 0 {
			continue
		}
		if blockers := s.blockers(n, reason); len(blockers) > 0 {
			n.keep(reason, blockers...)
		} else {
			queue = append(queue, n)
		}
	}
	slices.SortStableFunc(queue, func(a, b *shrinkNode) int {
		switch {
		case reason == DisruptionEmpty:
			return cmp.Compare(b.price(), a.price())
		case reason == DisruptionSurplus && a.closed && !b.closed:
			return -1
		case reason == DisruptionSurplus && b.closed && !a.closed:
			return 1
		case reason == DisruptionSurplus:
			return cmp.Compare(len(a.evicted), len(b.evicted))
		}
		return a.launchedAt().Compare(b.launchedAt())
	})
	if reason == DisruptionSurplus {
		return s.surplus(queue)
	}
	return queue
}

// surplus cuts the queue to the number of nodes that each pool has too many.
func (s *shrinker) surplus(queue []*shrinkNode) []*shrinkNode {
	taken := map[*shrinkPool]int{}
	return slices.DeleteFunc(queue, func(n *shrinkNode) bool {
		taken[n.pool]++
		return n.pool.staying-taken[n.pool] < *n.pool.Replicas
	})
}

// keep records why the node stays. Of several reasons the first is reported, but
// one that must be acted on comes before one that would only save money.
func (n *shrinkNode) keep(reason DisruptionReason, blockers ...Blocker) {
	if n.reason == "" || n.reason.consolidates() && !reason.consolidates() {
		n.reason, n.blockers = reason, blockers
	}
}

// retire proposes the nodes that must go whether or not that saves money. Those
// that need no plan go one to a proposal.
func (s *shrinker) retire(ctx context.Context, queue []*shrinkNode, reason DisruptionReason) error {
	var idle, busy []*shrinkNode
	for _, n := range queue {
		if n.needsPlan(reason) {
			busy = append(busy, n)
		} else {
			idle = append(idle, n)
		}
	}
	for _, n := range s.admit(idle, reason, len(idle)) {
		s.accept(s.newTrial([]*shrinkNode{n}, reason))
	}
	return s.replace(ctx, busy, reason)
}

// replace plans the queue in a few batches, so that the number of plans is
// bounded, and a proposal that fails later holds up only a part of the nodes.
func (s *shrinker) replace(ctx context.Context, queue []*shrinkNode, reason DisruptionReason) error {
	const batches, maxFailures = 4, 8
	admitted := s.admit(queue, reason, len(queue))
	size := (len(admitted) + batches - 1) / batches
	if slices.ContainsFunc(admitted, (*shrinkNode).tangled) {
		size = len(admitted)
	}
	for failures := 0; failures < maxFailures; {
		batch := s.admit(queue, reason, size)
		if len(batch) == 0 {
			break
		}
		trial, err := s.try(ctx, batch, reason)
		if err != nil {
			return err
		}
		if len(trial.blockers) == 0 || reason.Forced() {
			s.accept(trial)
			continue
		}
		failures++
		// The nodes may have failed only because they competed for the same room.
		if len(batch) > 1 && !slices.ContainsFunc(batch, func(n *shrinkNode) bool { return !trial.blames(n) }) {
			size = max(len(batch)/4, 1)
			continue
		}
		for _, blocker := range trial.blockers {
			s.byID[blocker.Node].keep(reason, blocker)
		}
		queue = s.rotated(slices.DeleteFunc(queue, trial.blames))
	}
	return nil
}

// rotated returns the nodes in an order that changes each minute, so that nodes
// that fail every trial cannot use up every decision.
func (s *shrinker) rotated(nodes []*shrinkNode) []*shrinkNode {
	keys := make(map[*shrinkNode]uint64, len(nodes))
	for _, n := range nodes {
		hash := fnv.New64a()
		fmt.Fprint(hash, s.input.Now.Unix()/60, n.Name, "rotation")
		keys[n] = hash.Sum64()
	}
	return slices.SortedStableFunc(slices.Values(nodes), func(a, b *shrinkNode) int { return cmp.Compare(keys[a], keys[b]) })
}

// explain says why the candidates that were neither proposed nor tried stay.
func (s *shrinker) explain(queue []*shrinkNode, reason DisruptionReason) {
	for _, n := range queue {
		if n.proposed {
			continue
		}
		blockers := s.waits(s.quota, n, reason)
		if len(blockers) == 0 {
			blockers = []Blocker{n.blocker(BlockedDeferred, nil, "the node was not among those tried this time")}
		}
		n.keep(reason, blockers...)
	}
}

func (s *shrinker) kept() []KeptNode {
	var kept []KeptNode
	for _, n := range s.ours {
		if !n.proposed {
			kept = append(kept, KeptNode{Name: n.Name, Reason: n.reason, Blockers: n.blockers})
		}
	}
	return kept
}
