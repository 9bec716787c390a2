package compile

import (
	"cmp"
	"math"
	"slices"

	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing/internal/constraint"
	"github.com/fleetpack/fleetpack/packing/internal/signature"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// Class is a number of pods that no rule can tell apart.
type Class struct {
	*Profile
	// ID numbers the classes in the order of their first pods.
	ID   int
	Size target.Vector
	Pods []PodID
	// Offered holds, for each role in a spread, the domains in which a pool can hold such a pod.
	Offered [][]bool
	// Buyable is true when some pool could hold such a pod, were the pool empty.
	Buyable bool
	// worth is a rough price of new room for such a pod.
	worth int64
}

// Profile is a class without its size.
type Profile struct {
	*Needs
	Priority int32
	Roles    []constraint.Role
	// Subdomains split the reach so that, within each, the pod meets the same daemons
	// and counts in the same domain of every constraint.
	Subdomains []*target.Set
	// Fence, if set, has narrowed the reach, and Unfenced is what it would be in any domain.
	Fence    *Fence
	Unfenced *target.Set
}

// formClasses groups the pods by shape and by the constraints that they match.
func (p *Problem) formClasses(shapes *shapes, domains subdomains) {
	type profileKey struct {
		needs    *Needs
		matches  *constraint.Matches
		priority int32
	}
	type classKey struct {
		shape   *shape
		matches *constraint.Matches
	}
	profiles, displaced := map[profileKey]*Profile{}, map[classKey]*Class{}
	buyable := p.WithinEmptyPools.And(p.Targets.Available)
	p.ClassOf = make([]*Class, len(p.Pods))
	for id, s := range shapes.of {
		if s == nil {
			continue
		}
		if s.needs.fault != nil {
			p.Refused = append(p.Refused, LeftOut{p.Pods[id], s.needs.fault})
			continue
		}
		if matches := p.Constraints.Matches(&p.Pods[id].Pod); s.class == nil {
			s.matches = matches
		} else if matches != s.matches {
			displaced[classKey{s, s.matches}] = s.class
			s.class, s.matches = displaced[classKey{s, matches}], matches
		}
		if s.class == nil {
			key := profileKey{s.needs, s.matches, s.priority}
			if profiles[key] == nil {
				profiles[key] = newProfile(s, domains)
			}
			s.class = &Class{Profile: profiles[key], ID: len(p.Classes), Size: p.Targets.Resources.Vector(&s.requests)}
			s.class.survey(p.Targets, s.class.Reach.And(buyable))
			p.Classes = append(p.Classes, s.class)
		}
		s.class.Pods, p.ClassOf[id] = append(s.class.Pods, PodID(id)), s.class
	}
}

func newProfile(s *shape, domains subdomains) *Profile {
	profile := &Profile{Needs: s.needs, Priority: s.priority, Roles: constraint.Roles(s.needs.held, s.matches)}
	profile.Subdomains = domains.of(profile.Reach, profile.Roles)
	for _, role := range profile.Roles {
		if role.Holds {
			role.Holders = append(role.Holders, profile.Reach)
		}
	}
	return profile
}

// survey finds out what the offerings that could ever be bought have for the class.
func (c *Class) survey(t *target.Table, buyable *target.Set) {
	if first := buyable.Cheapest(c.Size); first != target.None {
		share := 0.0
		for d, room := range t.Room(first) {
			if d != target.Pods && c.Size[d] > 0 {
				share = max(share, float64(c.Size[d])/float64(room))
			}
		}
		c.Buyable, c.worth = true, int64(share*float64(t.Price(first)))
	}
	for i, role := range c.Roles {
		if role.Classes++; role.Relation != constraint.Spread || !role.Holds || role.Column == nil {
			continue
		}
		if c.Offered == nil {
			c.Offered = make([][]bool, len(c.Roles))
		}
		for _, domain := range role.Column.Domains {
			c.Offered[i] = append(c.Offered[i], buyable.And(role.Counted).And(domain).Holds(c.Size))
		}
	}
}

// rankClasses orders the classes: the most urgent first, then those with the
// least choice, so that they get the room and the domains that they depend on,
// and then those for which new room would cost most.
func (p *Problem) rankClasses() {
	type rank struct {
		class *Class
		// choice grows with the ways in which a class can be placed.
		priority, choice, worth, bulk int64
	}
	const bytesPerMillicore = 4 << 20 // about the ratio of a general-purpose type
	ranks := make([]rank, len(p.Classes))
	p.Smallest, p.MostLoad = p.Targets.Resources.Zero(), p.Targets.Resources.Zero()
	for _, r := range p.Requests {
		p.MostLoad.Raise(r.Size)
	}
	for i, c := range p.Classes {
		r := rank{c, int64(c.Priority), math.MaxInt32, c.worth, c.Size[target.CPU] + c.Size[target.Memory]/bytesPerMillicore}
		if slices.ContainsFunc(c.Roles, func(r constraint.Role) bool { return r.Column != nil }) {
			r.choice = int64(len(c.Subdomains))
		}
		switch {
		case slices.ContainsFunc(c.Roles, func(r constraint.Role) bool { return r.Relation == constraint.Together && r.Holds && !r.Matches }):
			r.choice += 2 * math.MaxInt32 // it follows other pods, so those go first
		case !c.Buyable:
			r.choice -= 2 * math.MaxInt32
		}
		ranks[i] = r
		for d, amount := range c.Size {
			p.MostLoad[d] = min(p.MostLoad[d]+min(amount, kube.Unlimited/int64(len(c.Pods))+1)*int64(len(c.Pods)), kube.Unlimited)
			if i == 0 || amount < p.Smallest[d] {
				p.Smallest[d] = amount
			}
		}
	}
	slices.SortFunc(ranks, func(a, b rank) int {
		if a.priority == b.priority && a.choice == b.choice && a.worth != b.worth {
			return cmp.Compare(b.worth, a.worth)
		}
		return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(a.choice, b.choice), cmp.Compare(b.bulk, a.bulk), a.class.ID-b.class.ID)
	})
	for i, r := range ranks {
		p.Classes[i] = r.class
	}
}

// subdomains divides sets of targets, and remembers how.
type subdomains struct {
	targets *target.Table
	known   map[string][]*target.Set
}

func (s subdomains) of(set *target.Set, roles []constraint.Role) []*target.Set {
	var columns []*target.Column
	var dividers []*target.Set
	key := signature.Key(nil).Number(set.Number())
	for _, role := range roles {
		if dividers = append(dividers, role.Daemons...); role.Relation == constraint.Spread {
			dividers = append(dividers, role.Counted)
		}
		if role.Column != nil && !slices.Contains(columns, role.Column) {
			columns, key = append(columns, role.Column), key.Flag(true).Text(role.Key)
		}
	}
	for _, divider := range dividers {
		key = key.Flag(false).Number(divider.Number())
	}
	return signature.Intern(s.known, key, func() []*target.Set {
		parts := target.Split([]*target.Set{set}, s.targets.All)
		for _, divider := range dividers {
			parts = target.Split(parts, divider)
		}
		for _, column := range columns {
			parts = splitByDomain(parts, column)
		}
		return parts
	})
}

func splitByDomain(sets []*target.Set, column *target.Column) []*target.Set {
	var parts []*target.Set
	for _, rest := range sets {
		for _, domain := range column.Domains {
			if rest.Meets(domain) {
				parts, rest = append(parts, rest.And(domain)), rest.Minus(domain)
			}
		}
		if !rest.Empty() {
			parts = append(parts, rest)
		}
	}
	return parts
}
