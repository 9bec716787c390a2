package compile

import (
	"slices"

	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/packing/internal/reason"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// Fence keeps a gang's pods to a part of their reach, for a cause that the scheduler knows nothing of.
type Fence struct {
	// Domain holds the targets that are left to them, by the topology key.
	Domain *target.Set
	Key    string
	// Shunned holds the offerings that they must not buy, for the cause.
	Shunned *target.Set
	Cause   reason.Miss
}

// Share is pods with one fate in a fenced problem. They keep to the fence, unless they are refused.
type Share struct {
	Pods    []PodID
	Fence   Fence
	Refusal *reason.Reason
}

// Fenced returns the problem with other fates for some pods, at a cost that depends on the
// pods to place alone. Where a limit cuts a class, the pods of the first shares come first,
// then those of no share, and then those of the last.
func (p *Problem) Fenced(first, last []Share) *Problem {
	type key struct {
		class *Class
		fence Fence
	}
	fenced := new(*p)
	fenced.Refused, fenced.Classes, fenced.ClassOf = nil, nil, make([]*Class, len(p.Pods))
	classes, parts, shared := map[key]*Class{}, make([][]*Class, len(p.Classes)), make([]bool, len(p.Pods))
	open := Fence{Domain: p.Targets.All, Shunned: p.Targets.Nothing}
	refusals := make([]*reason.Reason, len(p.Pods))
	for _, share := range slices.Concat(first, last) {
		for _, id := range share.Pods {
			shared[id], refusals[id] = true, share.Refusal
		}
	}
	others := Share{Fence: open, Pods: lo.Filter(lo.RangeFrom(PodID(0), len(p.Pods)), func(id PodID, _ int) bool { return !shared[id] })}
	for _, share := range slices.Concat(first, []Share{others}, last) {
		var from, to *Class
		for _, id := range share.Pods {
			if share.Refusal != nil || p.ClassOf[id] == nil {
				continue
			}
			if p.ClassOf[id] != from {
				from = p.ClassOf[id]
				if to = classes[key{from, share.Fence}]; to == nil {
					to = p.Confine(from, share.Fence)
					classes[key{from, share.Fence}], parts[from.ID] = to, append(parts[from.ID], to)
				}
			}
			to.Pods, fenced.ClassOf[id] = append(to.Pods, id), to
		}
	}
	for _, c := range p.Classes {
		for _, part := range parts[c.ID] {
			part.ID, fenced.Classes = len(fenced.Classes), append(fenced.Classes, part)
		}
	}
	own := lo.SliceToMap(p.Refused, func(left LeftOut) (*Pod, *reason.Reason) { return left.Pod, left.Reason })
	for id, c := range fenced.ClassOf {
		if c == nil {
			fenced.Refused = append(fenced.Refused, LeftOut{p.Pods[id], lo.CoalesceOrEmpty(refusals[id], own[p.Pods[id]])})
		}
	}
	return fenced
}

// Confine returns a class like c, with no pods, that keeps to the fence.
func (p *Problem) Confine(c *Class, fence Fence) *Class {
	t, confined := p.Targets, new(*c)
	if confined.Pods = nil; fence.Domain == t.All && fence.Shunned.Empty() {
		return confined
	}
	needs, profile := *c.Needs, *c.Profile
	profile.Needs, profile.Fence, profile.Unfenced = &needs, &fence, c.Reach.Minus(fence.Shunned)
	needs.Reach = profile.Unfenced.And(fence.Domain)
	// As with any shortage, the lack of ordinary types is no reason to buy special ones.
	if ordinary := c.Preferences.Hardware.And(t.Growing).And(fence.Domain); c.Reach.And(ordinary).Holds(c.Size) && !needs.Reach.And(ordinary).And(t.Available).Holds(c.Size) {
		needs.Reach = needs.Reach.Minus(t.Offerings)
	}
	profile.Subdomains = lo.FilterMap(c.Subdomains, func(subdomain *target.Set, _ int) (*target.Set, bool) {
		return subdomain.And(needs.Reach), subdomain.Meets(needs.Reach)
	})
	confined.Profile, confined.Buyable = &profile, needs.Reach.And(p.WithinEmptyPools).And(t.Available).Holds(c.Size)
	return confined
}
