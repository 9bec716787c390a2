package scaledown

import (
	"context"
	"slices"

	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/instancetypes"
)

// spareReserved holds back the empty reserved nodes that could take the pods of a paid
// one. They are paid for anyway, and would only be launched again.
func spareReserved(s *survey, empty *rule) {
	for _, n := range s.ours {
		if n.Labels[instancetypes.LabelCapacityType] == string(instancetypes.Reserved) && !n.proposed && n.open() && empty.cause(n) != "" {
			n.spared = slices.ContainsFunc(s.ours, n.couldRelieve)
		}
	}
}

func (n *node) couldRelieve(paid *node) bool {
	return paid.price() > 0 && paid.pool.MovesPods && len(paid.evicted) > 0 && paid.movesPods() && !paid.leaving && paid.movable.Plus(n.daemons).Within(n.allocatable)
}

// retireReserved gives back those of them that consolidation has no use for, now or soon.
func retireReserved(ctx context.Context, d *decision) error {
	r, _ := ruleFor(Empty)
	released := false
	for _, n := range d.survey.ours {
		if !n.spared {
			continue
		}
		n.spared = !n.awaited && slices.ContainsFunc(d.survey.ours, func(paid *node) bool {
			return !paid.proposed && n.couldRelieve(paid) && lo.EveryBy(paid.blockers, Blocker.passing)
		})
		if released = released || !n.spared; n.spared {
			n.keep(&r, n.blocker(blockedAwaited, "the node is reserved, and the pods of a paid node are about to be tried on it"))
		}
	}
	if !released {
		return nil
	}
	return retire(ctx, d, &r)
}

// passing reports whether the node only waits for its time or its turn.
func (b Blocker) passing() bool { return b.Code == blockedTooSoon || b.Code == blockedBudget }
