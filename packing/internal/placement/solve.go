// Package placement turns a compiled problem into a [Solution]. An attempt goes in rounds:
//
//   - The draft walks through the pods in an order that the scheduler would accept. Each gets
//     room on a node that is there, or else only the topology domains that it will count in.
//   - The pods without a node are bought for by package cutstock.
//   - The replay schedules every pod again by the scheduler's rules, so no shortcut above can
//     make a plan invalid. A pod that fails loses its node, and is drafted in the next round.
//
// Gangs are settled around all this, by a contest. The best attempt then gets its alternatives, its reasons and its lower bound.
package placement

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/packing/internal/compile"
)

const (
	// smallBatch is the most pods for which the choice of domains is searched too.
	smallBatch = 14
	// maxRounds bounds how often the pods that are left are tried again. The first
	// round places all of them unless a limit or a tangle of rules gets in the way.
	maxRounds = 24
	// maxNeedy is the number of classes, the most urgent, for which others give up a domain.
	maxNeedy = 8
)

var errRepeated = errors.New("the attempt repeats another")

// Solve finds the cheapest nodes that it can. It proves a lower bound only if certify is true.
func Solve(ctx context.Context, p *compile.Problem, certify bool) (*Solution, error) {
	best, err := searchWhole(ctx, p)
	if err != nil {
		return nil, err
	}
	if best.layout.mayBeHeldBackByPreferences(p) {
		change := p.Change
		change.IgnorePreferences = true
		if p, err = p.Cluster.Problem(ctx, change); err != nil {
			return nil, err
		}
		plain, err := searchWhole(ctx, p)
		if err != nil {
			return nil, err
		}
		if comparePlaced(plain.layout, best.layout) > 0 {
			best = plain
		}
	}
	enlarge(best.layout)
	balanceZones(best.layout)
	return best.solution(ctx, certify)
}

// attempt is one try at a plan.
type attempt struct {
	layout  *layout
	chooser *chooser
	// seed varies the choice between domains that are equally good. Zero takes the first.
	seed uint64
	// needy holds classes that another attempt left out. Pods choose the domains that those can share.
	needy []*compile.Class
	// drafted, if set, has the first drafts of other attempts. This one stops if it repeats one.
	drafted map[string]bool
	// quotas, if set, limits the pods of each class in the first batch.
	quotas []int
	// pinned is true once a pod was given one of several domains.
	pinned bool
	// last is the last problem that went to the solver, with its answer.
	last purchase
}

// search makes a first attempt, and others only for the ways in which that has fallen short.
func search(ctx context.Context, p *compile.Problem, chooser *chooser) (*attempt, error) {
	best := &attempt{layout: newLayout(p), chooser: chooser}
	err := best.run(ctx, p.Classes)
	if err != nil {
		return nil, err
	}
	try := func(other *attempt, batches ...[]*compile.Class) {
		if err == nil {
			best, err = best.challenge(ctx, other, batches...)
		}
	}
	if l := best.layout; l.misjudged && !l.isComplete() {
		// The nodes were chosen for pods that they did not get, so choose again for those that remain.
		wiser := best.another(0)
		wiser.quotas = make([]int, len(p.Classes))
		for _, c := range p.Classes {
			wiser.quotas[c.ID] = len(c.Pods) - len(l.waiting(c))
		}
		try(wiser, p.Classes, p.Classes)
	}
	if needy := lo.Slice(best.layout.missedClasses(), 0, maxNeedy); len(needy) > 0 && best.pinned && len(p.Budgets) > 0 {
		// Under a limit, pods that took their cheapest domain may have used up the nodes that others needed.
		sharing := best.another(0)
		sharing.needy = needy
		try(sharing, p.Classes)
	}
	if overtaken := best.layout.overtakenPriorities(); len(overtaken) > 0 {
		try(best.another(0), priorityBatches(p.Classes)...)
		// But a node that the most urgent pods then have to themselves may be the one too many.
		for _, least := range lo.Slice(lo.Without(overtaken, p.Classes[0].Priority), 0, 2) {
			try(best.another(0), lo.Filter(p.Classes, func(c *compile.Class, _ int) bool { return c.Priority >= least }), p.Classes)
		}
	}
	if err == nil {
		best, err = best.tryOtherDomains(ctx)
	}
	if err != nil {
		return nil, err
	}
	float(best.layout, best.chooser)
	return best, nil
}

func (a *attempt) another(seed uint64) *attempt {
	return &attempt{layout: newLayout(a.layout.problem), chooser: a.chooser, seed: seed}
}

// run places each batch of classes in turn.
func (a *attempt) run(ctx context.Context, batches ...[]*compile.Class) error {
	l := a.layout
	meetRequests(l, a.chooser)
	settle(ctx, l)
	keepAssignments(l)
	for _, batch := range batches {
		for round := range maxRounds {
			placed, barred := len(l.order), maps.Clone(l.barred)
			d := newDraft(a)
			d.run(ctx, batch, a.quotas)
			if a.drafted != nil && round == 0 && d.repeats(a.drafted) {
				return errRepeated
			}
			if err := a.last.buy(ctx, l, a.chooser, d.units); err != nil {
				return err
			}
			drafted := len(l.order)
			a.pinned = a.pinned || d.pinned
			settle(ctx, l)
			stalled := len(l.order) <= placed && maps.Equal(l.barred, barred)
			if stalled && !l.wary && len(l.order) < drafted && slices.ContainsFunc(l.newHosts(), func(h *host) bool { return h.sealed }) {
				// A pod may try one node's room after another, and cost each its variety.
				l.wary, stalled = true, false
			}
			// Kept assignments are first verified in round 0, and what fails there deserves another.
			if l.isComplete() || stalled && (round > 0 || len(l.order) == drafted) {
				break
			}
		}
		a.quotas = nil
	}
	return ctx.Err()
}

// settle takes off their nodes the pods that break a rule, and gives up new
// nodes that are empty, until all that is left is valid.
func settle(ctx context.Context, l *layout) {
	for changed := true; changed && ctx.Err() == nil; {
		changed = replay(ctx, l) || secureVariety(l)
	}
}

// challenge runs another attempt, and returns the better of the two.
func (a *attempt) challenge(ctx context.Context, other *attempt, batches ...[]*compile.Class) (*attempt, error) {
	if err := other.run(ctx, batches...); err != nil {
		return a, err
	}
	if placed := comparePlaced(other.layout, a.layout); placed > 0 || placed == 0 && other.layout.isCheaperThan(a.layout) {
		return other, nil
	}
	return a, nil
}

// priorityBatches returns the classes of the highest priority, then those with the next added, and so on.
func priorityBatches(classes []*compile.Class) [][]*compile.Class {
	const maxBatches = 16
	var batches [][]*compile.Class
	for i := 1; i < len(classes) && len(batches) < maxBatches-1; i++ {
		if classes[i].Priority != classes[i-1].Priority {
			batches = append(batches, classes[:i])
		}
	}
	return append(batches, classes)
}

// tryOtherDomains searches a small batch harder. The solver finds the best nodes for
// pods in given domains, so what remains is to try other choices of domain.
func (a *attempt) tryOtherDomains(ctx context.Context) (*attempt, error) {
	const fewNodes = 200
	l, effort := a.layout, a.layout.problem.Cluster.Options.Effort
	if !a.pinned || l.existing > fewNodes || effort < 0 ||
		len(l.order)+lo.SumBy(l.missedClasses(), func(c *compile.Class) int { return len(l.waiting(c)) }) > smallBatch {
		return a, nil
	}
	best := a
	bound, err := relax(l, a.chooser).bound(ctx, &a.last, l.cost())
	// A draft costs far less than a purchase, so many may be made to find one that is new.
	most, tries, repeats, drafted := 64<<(2*effort), 0, 0, map[string]bool{}
	for seed := uint64(1); tries < most && repeats < most && err == nil; seed++ {
		if best.layout.isComplete() && best.layout.cost() <= bound {
			break
		}
		other := a.another(seed)
		other.drafted = drafted
		if best, err = best.challenge(ctx, other, l.problem.Classes); errors.Is(err, errRepeated) {
			err, repeats = nil, repeats+1
		} else if tries, repeats = tries+1, 0; other.layout.misjudged {
			clear(drafted) // later rounds choose too, so the first does not tell the outcome
		}
	}
	return best, err
}
