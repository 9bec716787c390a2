package placement

import (
	"cmp"
	"maps"
	"slices"

	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/packing/internal/compile"
	"github.com/fleetpack/fleetpack/packing/internal/constraint"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// floater is the last resort for pods that lack the variety of minValues within any one subdomain.
// Their nodes span several, so these pods come last in the order, and count wherever they could be.
type floater struct {
	layout  *layout
	chooser *chooser
	// spanned holds all that the nodes so far could become.
	spanned *target.Set
	// blurred holds the constraints whose counts are now only upper bounds.
	blurred map[*constraint.Constraint]bool
}

func float(l *layout, chooser *chooser) {
	if len(l.barred) == 0 || len(l.problem.DaemonDomains) > 1 {
		return
	}
	f := floater{l, chooser, l.targets.Nothing, map[*constraint.Constraint]bool{}}
	follows := func(role constraint.Role) bool {
		return role.Relation == constraint.Together && role.Holds && !role.Soft && f.blurred[role.Constraint]
	}
	for _, c := range lo.Filter(l.missedClasses(), func(c *compile.Class, _ int) bool { return l.barred[c] != nil && len(c.Subdomains) > 1 }) {
		var h *host
		for _, pod := range l.waiting(c) {
			j := f.judge(c)
			if slices.ContainsFunc(c.Roles, follows) {
				break
			}
			if h = f.place(j, pod, h); h == nil {
				break
			}
			f.count(j, h)
		}
	}
}

// judge takes a spread's floor for zero if the counts are blurred, or if a node so far could be a new domain.
func (f *floater) judge(c *compile.Class) *judge {
	j := new(newJudge(f.layout, c))
	j.refresh()
	for i := range j.floors {
		if f.blurred[c.Roles[i].Constraint] || j.uncounted(i).Meets(f.spanned) {
			j.floors[i] = 0
		}
	}
	return j
}

// count adds the pod that the node has just got to the other domains that it spans.
func (f *floater) count(j *judge, h *host) {
	l := f.layout
	f.spanned = f.spanned.Or(h.floats)
	for i, role := range j.class.Roles {
		if j.floors != nil && j.floors[i] > 0 {
			l.disruptive[j.uncounted(i)] = true
		}
		if role.Column == nil {
			continue
		}
		counted := cmp.Or(role.Counted, l.targets.All)
		for d, domain := range role.Column.Domains {
			if part := h.floats.And(domain).And(counted); part != h.floats && !part.Empty() {
				if f.blurred[role.Constraint] = true; !part.Has(h.target) {
					l.census.counts[role.Offset+d].Add(role.Tally())
				}
			}
		}
	}
}

// place puts the pod on the last such node or on a new one, and returns that or nil.
func (f *floater) place(j *judge, pod compile.PodID, last *host) *host {
	l, c, t := j.layout, j.class, j.layout.targets
	allowedBeside := func(tallies constraint.Tallies) *target.Set {
		return t.Union(slices.Values(lo.Filter(c.Subdomains, func(subdomain *target.Set, _ int) bool {
			return subdomain.Meets(t.Growing) && j.consider(spot{subdomain.And(t.Growing).First(), tallies, true}).broken < 0
		}))).And(t.Growing).Minus(t.Union(maps.Keys(l.disruptive)))
	}
	if last != nil && last.floats.Minus(allowedBeside(last.tallies)).Empty() && board(l, last, pod) {
		return last
	}
	allowed := allowedBeside(nil)
	for untried := allowed; ; {
		choice, ok := f.chooser.choose(untried, l.ledger.affordable(), c.Preferences, c.Size)
		if !ok {
			return nil
		}
		h := l.buyHost(choice.first)
		if h.floats = allowed; board(l, h, pod) {
			// The fewer subdomains it spans, the less it is in the way.
			h.floats = allowed.And(t.Union(slices.Values(lo.Map(append([]target.ID{h.target}, h.required...), func(id target.ID, _ int) *target.Set { return subdomainOf(c.Profile, id) }))))
			return h
		}
		l.ledger.refund(h)
		l.hosts, untried = l.hosts[:len(l.hosts)-1], untried.Minus(like(t, choice.first))
	}
}

// board places the pod if the node keeps its variety, as whatever type.
func board(l *layout, h *host, pod compile.PodID) bool {
	size, was := l.classOf(pod).Size, h.target
	h.pods = append(h.pods, pod)
	h.used.Add(size, 1)
	ok := findFirstChoice(l, h, was) && h.used.Within(h.room)
	h.pods = h.pods[:len(h.pods)-1]
	if h.used.Add(size, -1); ok {
		l.place(pod, h)
	} else {
		findFirstChoice(l, h, was)
	}
	return ok
}
