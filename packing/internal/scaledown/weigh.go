package scaledown

import (
	"context"
	"slices"

	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing/internal/compile"
	"github.com/fleetpack/fleetpack/packing/internal/placement"
	"github.com/fleetpack/fleetpack/packing/internal/rehearsal"
	"github.com/fleetpack/fleetpack/packing/internal/signature"
)

// scales weigh whether moving the pods of some nodes pays.
type scales struct {
	world   *world
	options *Options
	rule    *rule
	shapes  shapes
	// failures is valid until the world has a move in it.
	failures map[string]failure
	// tight holds the small trials that failed only their rehearsal.
	tight []*trial
}

func newScales(w *world, r *rule, memory *Memory) *scales {
	s := &scales{world: w, options: &w.survey.options, rule: r, shapes: memory.shapes}
	if !w.moved {
		s.failures = memory.failuresIn(w, s.options)
	}
	return s
}

// weigh makes a trial that saves the minimum and leaves the scheduler enough room. It
// returns the number of plans that this takes, whether or not they were made before.
func (s *scales) weigh(ctx context.Context, nodes []*node, keepTight bool) (t *trial, plans int, err error) {
	key := signature.Key(nil).Flag(keepTight)
	for _, n := range nodes {
		key = key.Number(int64(n.index))
	}
	known, remembered := s.failures[string(key)]
	if remembered = remembered && !s.world.moved; !remembered || known.saves && s.objection(nodes, known.bought) == nil && known.blockers == nil {
		if t, err = s.trySaving(ctx, nodes); err != nil {
			return nil, 0, err
		}
		known = failure{blockers: t.blockers, plans: 1, bought: t.purchase(s.world.survey), saves: len(t.blockers) == 0}
	}
	// What a move must pay back changes with the time, so that is never remembered.
	objection, lasting := lo.Ternary(known.saves, s.objection(nodes, known.bought), nil), true
	if t != nil && known.saves && objection == nil {
		if t, known.plans, lasting, err = s.rehearse(ctx, t, keepTight); err != nil || len(t.blockers) == 0 {
			return t, known.plans, err
		}
		known.blockers = t.blockers
	}
	if lasting && !s.world.moved {
		s.failures[string(key)] = known
	}
	if objection != nil {
		return &trial{nodes: nodes, blockers: objection}, 1, nil
	}
	return &trial{nodes: nodes, blockers: known.blockers}, known.plans, nil
}

func (s *scales) objection(nodes []*node, bought purchase) []Blocker {
	t := trial{nodes: nodes}
	if why := s.world.survey.objection(nodes, bought); why != "" {
		t.block(blockedSaving, nil, "%s", why)
	}
	return t.blockers
}

// rehearse allows for the scheduler, which places evicted pods with no regard to the plan. If
// it strands one, a node is bought for it, which can undo the saving and start the same move again.
// lasting is true for a failure that only a change to the world can undo.
func (s *scales) rehearse(ctx context.Context, tight *trial, keepTight bool) (t *trial, plans int, lasting bool, err error) {
	stage, plans, lasting := newStage(s.world, tight), 1, true
	pod := stage.stranded()
	if pod == nil {
		return tight, plans, false, nil
	}
	roomier := func(ctx context.Context, tight *trial) (*trial, error) {
		if requests := s.roomier(tight, stage); requests != nil {
			return s.trySaving(ctx, tight.nodes, requests...)
		}
		return nil, nil
	}
	for _, remedy := range []func(context.Context, *trial) (*trial, error){roomier, s.withSpares} {
		if t, err = remedy(ctx, tight); err != nil {
			return nil, 0, false, err
		} else if t == nil {
			continue
		}
		if plans++; len(t.blockers) == 0 && newStage(s.world, t).stranded() == nil {
			if lasting = false; s.objection(t.nodes, t.purchase(s.world.survey)) == nil {
				return t, plans, false, nil
			}
		}
	}
	if keepTight && len(tight.nodes) <= 2 {
		s.tight, lasting = append(s.tight, new(*tight)), false
	}
	tight.block(blockedNoRoom, pod, "the pods fit so tightly that the scheduler could leave pod %s without room", pod.Key())
	return tight, plans, lasting, nil
}

func (s *scales) trySaving(ctx context.Context, nodes []*node, extra ...compile.NodeRequest) (*trial, error) {
	t, err := s.world.try(ctx, nodes, s.rule, extra...)
	if err == nil && len(t.Replacements) > 0 && slices.ContainsFunc(t.Existing, func(e placement.Existing) bool { return !s.world.survey.nodes[e.Index].quiet }) {
		// While the replacements boot, new pods would take the room on a busy node.
		change := t.problem.Change
		change.States = slices.Clone(change.States)
		for i := range s.world.survey.nodes {
			if change.States[i] == compile.Open && !s.world.survey.nodes[i].quiet {
				change.States[i] = compile.Closed
			}
		}
		t, err = s.world.tryChange(ctx, newTrial(nodes, s.rule), change)
	}
	if err != nil {
		return nil, err
	}
	for i := range t.Replacements {
		t.Replacements[i].Request = ""
	}
	if len(t.blockers) == 0 {
		t.secureSaving(s.options.minSaving(t.price()), s.world.cluster.Options.SpotAlternatives)
	}
	return t, nil
}

// likelySaving is zero unless the bill falls in some order of the rehearsal, even with
// nodes bought for the stranded pods. It takes off half of their mean worth: the room
// that they failed to use stays free, and later moves win some of it back.
func (s *scales) likelySaving(t *trial) instancetypes.Price {
	stage := newStage(s.world, t)
	model := stage.model(t)
	shapes := s.shapes.of(model.node.Pool, model.node.Type.Architecture(), model.capacityType)
	var sum instancetypes.Price
	var hopeful bool
	shortfalls := rehearsal.NewDrain(stage.guests).Shortfalls(stage.hosts)
	for _, left := range shortfalls {
		sum += min(instancetypes.Price(rehearsal.Worth(shapes, left)), t.price())
		hopeful = hopeful || left.Pods == 0 || len(rehearsal.Mixes(shapes, model.daemons, left, int64(t.Saving-1))) > 0
	}
	if !hopeful {
		return 0
	}
	return t.Saving - sum/instancetypes.Price(2*len(shortfalls))
}

// roomier looks for the cheapest nodes with which a rehearsal succeeds, and returns
// the requests for them. It tries like nodes, among which the scheduler has no wrong
// one to choose, with at most one other.
func (s *scales) roomier(t *trial, stage *stage) []compile.NodeRequest {
	existing, model := len(stage.hosts)-len(t.Replacements), stage.model(t)
	for i, guest := range stage.guests {
		stage.guests[i].Planned = min(guest.Planned, existing)
	}
	drain, hosts := rehearsal.NewDrain(stage.guests), stage.hosts[:existing]
	shapes := s.shapes.of(model.node.Pool, model.node.Type.Architecture(), model.capacityType)
	mixes := rehearsal.Mixes(shapes, model.daemons, drain.Shortfalls(hosts)[1], int64(t.price()-s.options.minSaving(t.price())))
	// A large trial can afford few rehearsals, and has the least need of a fine choice.
	tries := max(200_000/(len(stage.guests)*min(existing+4, 100)), 3)
	for i := 0; i < len(mixes); i += 1 + len(mixes)/tries {
		hosts = hosts[:existing]
		for _, part := range mixes[i].Parts {
			hosts = append(hosts, model.hosts(part)...)
		}
		if drain.Stranded(hosts) == nil {
			return model.requests(mixes[i])
		}
	}
	return nil
}
