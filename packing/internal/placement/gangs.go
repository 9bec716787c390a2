package placement

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/packing/internal/compile"
	"github.com/fleetpack/fleetpack/packing/internal/reason"
)

// The number of trials that rank gangs exactly lies between these, and depends on the pods in each.
const (
	leastTrials, mostTrials = 16, 256
	podsInAllTrials         = 1_000_000
)

// contest decides which gangs are placed. Each gets its domain before the pods are packed, so
// one trial is enough unless something runs out. Then the gangs are admitted in their order:
// a search finds how many more fit whole, and the next tries another domain or is refused.
type contest struct {
	problem *compile.Problem
	chooser *chooser
	domains *domains
	// entrants has all the gangs, and waiting those that are neither admitted nor refused.
	entrants, waiting []*entrant
	// best has just the admitted gangs, if it is set.
	best   *attempt
	trials int
}

// entrant is a gang in a contest.
type entrant struct {
	*compile.Gang
	kind  *gangKind
	fence compile.Fence
	// trimmed is true once only the pods that it needs take part.
	admitted, trimmed bool
	// refusal is that of its pods that take no part. Trials point to it before it is known.
	refusal reason.Reason
}

// searchWhole is search, with each gang placed whole or not at all.
func searchWhole(ctx context.Context, p *compile.Problem) (*attempt, error) {
	if len(p.Gangs) == 0 {
		return search(ctx, p, newChooser(p))
	}
	c := &contest{problem: p, chooser: newChooser(p), trials: min(max(podsInAllTrials/len(p.Pods), leastTrials), mostTrials)}
	c.domains = newDomains(p, c.chooser)
	c.entrants = c.domains.enter(p.Gangs)
	c.waiting = slices.Clone(c.entrants)
	for c.pin(); len(c.waiting) > 0; c.pin() {
		admit := lo.Ternary(c.trials > 0, c.admitLongest, c.admitUnbroken)
		if err := admit(ctx); err != nil {
			return nil, err
		}
	}
	if c.best == nil {
		return c.try(ctx, nil)
	}
	return c.best, nil
}

// pin gives each waiting gang a domain, and refuses those that have none left.
func (c *contest) pin() {
	c.domains.restart(lo.Filter(c.entrants, func(e *entrant, _ int) bool { return e.admitted }))
	c.waiting = slices.DeleteFunc(c.waiting, func(e *entrant) bool {
		pinned := c.domains.pin(e)
		if !pinned {
			e.refuse(c.domains.explain(e.kind))
		}
		return !pinned
	})
}

// try packs the admitted gangs and some more, beside all other pods.
func (c *contest) try(ctx context.Context, more []*entrant) (*attempt, error) {
	var first, last []compile.Share
	trying := lo.Keyify(more)
	for _, e := range c.entrants {
		if !e.admitted && !lo.HasKey(trying, e) {
			last = append(last, compile.Share{Pods: e.Pods, Refusal: &e.refusal})
			continue
		}
		first = append(first, compile.Share{Pods: e.Pods[:e.Need], Fence: e.fence})
		if e.Need < len(e.Pods) {
			last = append(last, compile.Share{Pods: e.Pods[e.Need:], Fence: e.fence, Refusal: lo.Ternary(e.trimmed, &e.refusal, nil)})
		}
	}
	c.trials--
	return search(ctx, c.problem.Fenced(first, last), c.chooser)
}

// broken returns the gangs that a trial has left short, of the admitted and of some more.
func (c *contest) broken(a *attempt, more []*entrant) (anyAdmitted bool, ofMore []*entrant) {
	short := func(e *entrant, _ int) bool { return a.layout.placedOf(e.Gang) < e.Need }
	return slices.ContainsFunc(c.entrants, func(e *entrant) bool { return e.admitted && short(e, 0) }), lo.Filter(more, short)
}

func (l *layout) placedOf(g *compile.Gang) int {
	return lo.CountBy(g.Pods, func(pod compile.PodID) bool { return l.hostOf[pod] != nil })
}

// admitLongest admits as many waiting gangs as fit in their order, and sets the next one back.
func (c *contest) admitLongest(ctx context.Context) error {
	var failed *attempt
	fit, unfit := 0, len(c.waiting)+1
	// A limit cuts the pods in the gangs' order, so the first gang that is short is likely the first too many.
	for count, step := len(c.waiting), 0; fit+1 < unfit; step++ {
		trial, err := c.try(ctx, c.waiting[:count])
		if err != nil {
			return err
		}
		next := count + 1
		if upset, short := c.broken(trial, c.waiting[:count]); !upset && len(short) == 0 {
			fit, c.best = count, trial
		} else if unfit, failed, next = count, trial, count-1; len(short) > 0 {
			next = slices.Index(c.waiting, short[0])
		}
		if count = min(max(next, fit+1), unfit-1); step >= 2 {
			count = (fit + unfit) / 2
		}
	}
	for _, e := range c.waiting[:fit] {
		e.admitted = true
	}
	if c.waiting = c.waiting[fit:]; len(c.waiting) > 0 {
		c.setBack(c.waiting[0], failed)
	}
	return nil
}

// admitUnbroken gives up the exact order, so that a long queue of unlike gangs ends in time.
func (c *contest) admitUnbroken(ctx context.Context) error {
	trial, err := c.try(ctx, c.waiting)
	if err != nil {
		return err
	}
	upset, short := c.broken(trial, c.waiting)
	if len(short) == 0 && upset {
		short = c.waiting[len(c.waiting)/2:]
	}
	explainer := newExplainer(trial.layout)
	for _, e := range short {
		e.refuse(explainer.explainGang(e.Gang))
	}
	if c.waiting = lo.Without(c.waiting, short...); len(short) == 0 {
		for _, e := range c.waiting {
			e.admitted = true
		}
		c.waiting, c.best = nil, trial
	}
	return nil
}

// setBack takes the gang's spare pods out, or else closes its domain to it and to its like.
func (c *contest) setBack(e *entrant, failed *attempt) {
	why := newExplainer(failed.layout).explainGang(e.Gang)
	if e.trimmed = !e.trimmed && e.Need < len(e.Pods); e.trimmed {
		e.refusal = *why
		e.refusal.Message = "gang " + e.Name.String() + " has room only for the pods that it needs"
		return
	}
	e.kind.closed[e.fence.Domain] = true
	if e.kind.failure == nil {
		e.kind.failure = why
	}
}

func (e *entrant) refuse(why *reason.Reason) {
	e.refusal = *why
	e.refusal.Message = fmt.Sprintf("gang %s needs %d pods at once", e.Name, e.Need)
	if e.Fault != nil || e.Need < 2 {
		e.refusal.Message = "gang " + e.Name.String()
	}
	if why.Message != "" {
		e.refusal.Message += ": " + why.Message
	}
}

// explainGang gives the reason of a pod that the layout has left out or, if the gang has pushed out another, of its first.
func (e *explainer) explainGang(g *compile.Gang) *reason.Reason {
	l := e.layout
	pods := lo.Filter(g.Pods, func(pod compile.PodID, _ int) bool { return l.classOf(pod) != nil })
	if len(pods) == 0 {
		return &reason.Reason{Code: reason.InvalidPod, Message: "none of its pods can be placed"}
	}
	return e.explainClass(l.classOf(lo.FindOrElse(pods, pods[0], func(pod compile.PodID) bool { return l.hostOf[pod] == nil })))
}

// Gang is a gang with the pods that a solution places.
type Gang struct {
	*compile.Gang
	Placed []*compile.Pod
}

// listGangs is called once the nodes are listed.
func (s *Solution) listGangs(l *layout) {
	if len(l.problem.Gangs) == 0 {
		return
	}
	nodes := make(map[*host]*Node, len(s.Nodes))
	for i := range s.Nodes {
		nodes[l.newHosts()[i]] = &s.Nodes[i]
	}
	for _, g := range l.problem.Gangs {
		placed := lo.Filter(g.Pods, func(pod compile.PodID, _ int) bool { return l.hostOf[pod] != nil })
		if len(placed) > 0 {
			s.Gangs = append(s.Gangs, Gang{g, l.podsOf(placed)})
		}
		for _, pod := range placed {
			if n := nodes[l.hostOf[pod]]; n != nil && lo.LastOrEmpty(n.Gangs) != g.Name {
				n.Gangs = append(n.Gangs, g.Name)
			}
		}
	}
}
