package packing

import (
	"context"
	"slices"

	"github.com/samber/lo"
)

// smallBatch is the most pods for which the choice of domains is searched too.
const smallBatch = 14

// Pack works out the cheapest nodes that it can find for the input's pending pods.
//
// It does no I/O, reads no clock and changes nothing, so it is safe to call from
// many goroutines. The same input, in any order, gives the same plan on any machine.
//
// A pod or a pool that is wrong does not fail the call: it gets a [Reason]. Pack
// returns an error only when ctx ends or the input as a whole makes no sense, such
// as a nil object or one that is listed twice.
func Pack(ctx context.Context, input Input) (*Plan, error) {
	best, err := search(ctx, &input)
	if err != nil {
		return nil, err
	}
	if best.mayBeHeldBackByPreferences() {
		input := input
		input.Options.IgnorePreferences = true
		plain, err := search(ctx, &input)
		if err != nil {
			return nil, err
		}
		if comparePlaced(plain, best) > 0 {
			best = plain
		}
	}
	return best.plan()
}

func search(ctx context.Context, input *Input) (*attempt, error) {
	m, err := compile(ctx, input)
	if err != nil {
		return nil, err
	}
	best := m.newAttempt(0)
	if err := best.run(m.ranked); err != nil {
		return nil, err
	}
	if best.misjudged && !best.isComplete() {
		// The nodes were chosen for pods that they did not get, so choose again for those that remain.
		wiser := m.newAttempt(0)
		wiser.quotas = lo.Map(m.classes, func(c *class, _ int) int { return len(c.pods) - len(best.waiting(c)) })
		if best, err = best.challenge(wiser, m.ranked, m.ranked); err != nil {
			return nil, err
		}
	}
	if best.mayHaveInvertedPriorities() {
		if best, err = best.challenge(m.newAttempt(0), m.priorityBatches()...); err != nil {
			return nil, err
		}
	}
	return best.tryOtherDomains()
}

// challenge runs another attempt, and returns the better of the two.
func (a *attempt) challenge(other *attempt, batches ...[]*class) (*attempt, error) {
	if err := other.run(batches...); err != nil {
		return nil, err
	}
	if placed := comparePlaced(other, a); placed > 0 || placed == 0 && other.isCheaperThan(a) {
		return other, nil
	}
	return a, nil
}

func (a *attempt) isComplete() bool { return len(a.order) == len(a.pods)-len(a.refused) }

// missedClasses returns those with a pod left out that some node, existing or new, might have held.
func (a *attempt) missedClasses() []*class {
	if a.isComplete() {
		return nil
	}
	return lo.Filter(a.ranked, func(c *class, _ int) bool {
		return (c.buyable || len(a.nodes) > 0 && a.cheapest(a.minus(c.reach, a.offered), c.size) >= 0) && len(a.waiting(c)) > 0
	})
}

func (a *attempt) mayBeHeldBackByPreferences() bool {
	hasPreferences := func(p *profile) bool {
		return len(p.taste.preferred) > 0 || slices.ContainsFunc(p.marks, func(m mark) bool { return m.soft })
	}
	return slices.ContainsFunc(a.profiles, hasPreferences) && len(a.missedClasses()) > 0
}

// mayHaveInvertedPriorities reports whether a pod waits while a less urgent one has a node.
func (a *attempt) mayHaveInvertedPriorities() bool {
	missed := a.missedClasses()
	return len(missed) > 0 && slices.ContainsFunc(a.order, func(pod podID) bool { return a.classOf[pod].priority < missed[0].priority })
}

// priorityBatches returns the classes of the highest priority, then those with the next added, and so on.
func (m *model) priorityBatches() [][]*class {
	const maxBatches = 16
	var batches [][]*class
	for i := 1; i < len(m.ranked) && len(batches) < maxBatches-1; i++ {
		if m.ranked[i].priority != m.ranked[i-1].priority {
			batches = append(batches, m.ranked[:i])
		}
	}
	return append(batches, m.ranked)
}

// tryOtherDomains searches a small batch harder. The solver finds the best nodes for
// pods in given domains, so what remains is to try other choices of domain.
func (a *attempt) tryOtherDomains() (*attempt, error) {
	const fewNodes = 200
	pods := len(a.order) + lo.SumBy(a.missedClasses(), func(c *class) int { return len(a.waiting(c)) })
	if !a.pinned || pods > smallBatch || len(a.nodes) > fewNodes || a.input.Options.Effort == EffortLow {
		return a, nil
	}
	best := a
	bound, err := a.lowerBound(a.relax(), a.cost())
	for seed := range uint64(48 << (2 * a.input.Options.Effort)) {
		if err != nil || best.isComplete() && best.cost() <= bound {
			break
		}
		best, err = best.challenge(a.newAttempt(seed+1), a.ranked)
	}
	return best, err
}

// isCheaperThan counts a saving only if no pod gave up a preference, a heavier pool or a better market for it.
func (a *attempt) isCheaperThan(other *attempt) bool {
	return a.cost() < other.cost() && a.requestedNodes() >= other.requestedNodes() && a.concessions() <= other.concessions()
}

func (a *attempt) requestedNodes() int {
	return lo.CountBy(a.newHosts(), func(h *host) bool { return h.request != nil })
}

func (a *attempt) concessions() (sum int) {
	for _, h := range a.newHosts() {
		for _, pod := range h.pods {
			sum += cellAt(a.levels, h.site) + cellAt([]*siteSet{a.reserved, a.spot, a.all}, h.site) +
				lo.CountBy(a.classOf[pod].taste.preferred, func(sites *siteSet) bool { return !sites.Has(h.site) })
		}
	}
	return sum
}
