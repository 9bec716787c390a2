package placement

import (
	"cmp"
	"slices"

	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/packing/internal/compile"
	"github.com/fleetpack/fleetpack/packing/internal/constraint"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

func (l *layout) isComplete() bool { return len(l.order) == len(l.problem.Pods)-len(l.problem.Refused) }

func (l *layout) cost() (sum int64) {
	for _, h := range l.newHosts() {
		sum += l.targets.Price(h.target)
	}
	return sum
}

// missedClasses returns those with a pod left out that some node, existing or new, might have held.
func (l *layout) missedClasses() []*compile.Class {
	if l.isComplete() {
		return nil
	}
	return lo.Filter(l.problem.Classes, func(c *compile.Class, _ int) bool {
		return len(l.waiting(c)) > 0 && (c.Buyable || c.Reach.Minus(l.targets.Offerings).Holds(c.Size))
	})
}

// mayBeHeldBackByPreferences takes the problem as it was before any gang was refused.
func (l *layout) mayBeHeldBackByPreferences(p *compile.Problem) bool {
	hasPreferences := func(c *compile.Class) bool {
		return len(c.Preferences.Preferred) > 0 || slices.ContainsFunc(c.Roles, func(r constraint.Role) bool { return r.Soft })
	}
	return !p.Change.Optional && (len(l.missedClasses()) > 0 || len(l.problem.Refused) > len(p.Refused)) && slices.ContainsFunc(p.Classes, hasPreferences)
}

// overtakenPriorities returns those of the pods that wait while a less urgent one has a node, highest first.
func (l *layout) overtakenPriorities() []int32 {
	priorities := lo.UniqMap(l.missedClasses(), func(c *compile.Class, _ int) int32 { return c.Priority })
	return slices.DeleteFunc(priorities, func(priority int32) bool {
		return !slices.ContainsFunc(l.order, func(pod compile.PodID) bool { return l.classOf(pod).Priority < priority })
	})
}

// comparePlaced is positive if a leaves out fewer pods than b, the most urgent first.
func comparePlaced(a, b *layout) int {
	lead := map[int32]int{}
	for _, pod := range a.order {
		lead[a.classOf(pod).Priority]++
	}
	for _, pod := range b.order {
		lead[b.classOf(pod).Priority]--
	}
	verdict, decidedAt := 0, int32(0)
	for priority, n := range lead {
		if n != 0 && (verdict == 0 || priority > decidedAt) {
			verdict, decidedAt = cmp.Compare(n, 0), priority
		}
	}
	return verdict
}

// isCheaperThan counts a saving only if no pod gave up a preference, a heavier pool or a better capacity type for it.
func (l *layout) isCheaperThan(other *layout) bool {
	requested := func(h *host) bool { return h.request != nil }
	return l.cost() < other.cost() && lo.CountBy(l.newHosts(), requested) >= lo.CountBy(other.newHosts(), requested) && l.concessions() <= other.concessions()
}

func (l *layout) concessions() (sum int) {
	t := l.targets
	for _, h := range l.newHosts() {
		for _, pod := range h.pods {
			sum += target.IndexOf(t.Weights, h.target) + target.IndexOf([]*target.Set{t.Reserved, t.Spot, t.All}, h.target) +
				lo.CountBy(l.classOf(pod).Preferences.Preferred, func(preferred *target.Set) bool { return !preferred.Has(h.target) })
		}
	}
	return sum
}
