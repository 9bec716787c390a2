package placement

import (
	"math"
	"slices"

	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/packing/internal/compile"
	"github.com/fleetpack/fleetpack/packing/internal/constraint"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// prepaid steers pods that must share a topology domain to the one whose reservations hold
// the most of them. Their first pod decides for all, and sees only that it fits itself.
type prepaid struct {
	// left has the nodes of each budget that no earlier pods of this draft count on.
	left []int64
	// classes lists those with a role in each affinity between domains.
	classes map[*constraint.Constraint][]*compile.Class
	// steered holds the classes whose domain has been chosen.
	steered map[*compile.Class]bool
}

// cover is what a domain's reservations do for some pods.
type cover struct {
	pods int
	// spare is the number of nodes that they have left afterwards.
	spare int64
}

func sharesDomain(role constraint.Role) bool {
	return role.Relation == constraint.Together && role.Column != nil
}

// prepaidFor returns nil unless the class has yet to be steered.
func (d *draft) prepaidFor(c *compile.Class) *prepaid {
	if !slices.ContainsFunc(c.Roles, sharesDomain) || !d.onSale.Meets(d.layout.targets.Reserved) {
		return nil
	}
	if d.prepaid == nil {
		d.prepaid = &prepaid{slices.Clone(d.layout.ledger.left), map[*constraint.Constraint][]*compile.Class{}, map[*compile.Class]bool{}}
		for _, other := range d.layout.problem.Classes {
			for _, role := range other.Roles {
				if sharesDomain(role) {
					d.prepaid.classes[role.Constraint] = append(d.prepaid.classes[role.Constraint], other)
				}
			}
		}
	}
	return lo.Ternary(d.prepaid.steered[c], nil, d.prepaid)
}

// coverAt rates the domain of an offering for a class and those that would have to join it.
func (d *draft) coverAt(c *compile.Class, at target.ID) cover {
	p := d.prepaidFor(c)
	if p == nil {
		return cover{}
	}
	result, _ := p.fill(d, c, at, slices.Clone(p.left))
	return result
}

// claimAt keeps that domain's reservations for them.
func (d *draft) claimAt(c *compile.Class, at target.ID) {
	if p := d.prepaidFor(c); p != nil {
		_, together := p.fill(d, c, at, p.left)
		for _, other := range together {
			p.steered[other] = true
		}
	}
}

// fill takes from left the reserved nodes that the classes would use.
func (p *prepaid) fill(d *draft, c *compile.Class, at target.ID, left []int64) (result cover, together []*compile.Class) {
	t, domain := d.layout.targets, d.layout.targets.Growing
	for _, role := range c.Roles {
		if sharesDomain(role) && role.Column.Of(at) >= 0 {
			domain, together = domain.And(role.Column.Domains[role.Column.Of(at)]), append(together, p.classes[role.Constraint]...)
		}
	}
	together = lo.Uniq(together)
	used := map[int]bool{}
	for _, other := range together {
		choice, ok := d.chooser.choose(domain.And(other.Reach), d.onSale, other.Preferences, other.Size)
		if !ok || choice.rank.capacityType != reservedRank || p.steered[other] {
			continue
		}
		waiting := int64(len(d.layout.waiting(other)))
		for id := range choice.opens.All() {
			budget, _ := d.layout.problem.Cluster.Supply.Reservation(t.Type(id).Name, t.Offering(id))
			if each := podsPerNode(other, t.Room(id)); each > 0 {
				nodes := min(max(left[budget], 0), (waiting+each-1)/each)
				pods := min(waiting, nodes*each)
				left[budget], waiting, result.pods, used[budget] = left[budget]-nodes, waiting-pods, result.pods+int(pods), true
			}
		}
	}
	for budget := range used {
		result.spare += left[budget]
	}
	return result, together
}

func podsPerNode(c *compile.Class, room target.Vector) int64 {
	most := int64(math.MaxInt32)
	if slices.ContainsFunc(c.Roles, func(r constraint.Role) bool { return r.Relation == constraint.Apart && r.Holds && r.Matches }) {
		most = 1
	}
	return timesIn(room, c.Size, most)
}

// compareCovers puts first the domain that holds more pods, and then the tighter fit, which leaves the larger reservation to others.
func compareCovers(a, b cover) int {
	if a.pods != b.pods || a.pods == 0 {
		return b.pods - a.pods
	}
	return int(a.spare - b.spare)
}
