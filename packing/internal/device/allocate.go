package device

import (
	"slices"

	resourcev1 "k8s.io/api/resource/v1"

	"github.com/fleetpack/fleetpack/internal/dra"
	"github.com/fleetpack/fleetpack/packing/internal/bitset"
)

// mostSteps bounds the search for one pod on one node. Past it, the pod does not fit.
const mostSteps = 20_000

// search finds the devices that the scheduler would give a pod: the first that meet all its claims.
type search struct {
	inventory
	claims []*claim
	// chosen has the devices so far, claim after claim.
	chosen []choice
	steps  int
}

type choice struct {
	claim, device int
	request       *request
}

// allocate returns what is left once a pod has its devices, or the inventory as it is.
func (inv inventory) allocate(claims []*claim) (inventory, bool) {
	s := search{inventory: inv, claims: claims}
	if !s.meet(0, 0) {
		return inv, false
	}
	taken := bitset.New(len(inv.devices))
	for _, c := range s.chosen {
		if !c.request.admin {
			taken.Add(c.device)
		}
	}
	inv.free = slices.Clone(inv.free)
	inv.free.AndNot(taken)
	return inv, true
}

// meet chooses for one request of one claim, and for all that follow.
func (s *search) meet(claim, index int) bool {
	switch {
	case claim == len(s.claims):
		return true
	case index == len(s.claims[claim].requests):
		return s.meet(claim+1, 0)
	}
	alternatives, next := s.claims[claim].requests[index], func() bool { return s.meet(claim, index+1) }
	for i := range alternatives {
		r := &alternatives[i]
		p, count := s.pick(r.selection), r.count
		if r.all {
			count = p.selected.Count()
		}
		switch {
		case p.elsewhere:
			return next()
		case r.all && (count == 0 || s.incomplete), count > p.usable.Count():
		case s.take(choice{claim: claim, request: r}, slices.Collect(p.usable.All()), count, next):
			return true
		}
	}
	return false
}

// take chooses some more devices among the candidates, such that the next requests can be met too.
func (s *search) take(c choice, candidates []int, count int, next func() bool) bool {
	if count == 0 {
		return next()
	}
	candidates = slices.DeleteFunc(slices.Clone(candidates), func(device int) bool { return !s.allows(c, device) })
	for i := 0; i+count <= len(candidates) && s.steps < mostSteps; i++ {
		c.device = candidates[i]
		if s.chosen, s.steps = append(s.chosen, c), s.steps+1; s.take(c, candidates[i+1:], count-1, next) {
			return true
		}
		s.chosen = s.chosen[:len(s.chosen)-1]
	}
	return false
}

func (s *search) allows(c choice, device int) bool {
	if !c.request.admin && !s.free.Has(device) {
		return false
	}
	own := s.chosen
	for len(own) > 0 && own[0].claim != c.claim {
		own = own[1:]
	}
	if len(own) == resourcev1.AllocationResultsMaxSize || slices.ContainsFunc(s.chosen, func(other choice) bool { return other.device == device }) {
		return false
	}
	for _, index := range c.request.ties {
		t := s.claims[c.claim].ties[index]
		value := s.attribute(device, t.attribute)
		if value == "" || slices.ContainsFunc(own, func(other choice) bool {
			return slices.Contains(other.request.ties, index) && (s.attribute(other.device, t.attribute) == value) == t.distinct
		}) {
			return false
		}
	}
	return true
}

func (h *hardware) attribute(device int, name string) dra.Value {
	if h.attributes[name] == nil {
		for _, d := range h.devices {
			h.attributes[name] = append(h.attributes[name], dra.Attribute(d.driver, d.Device, name))
		}
	}
	return h.attributes[name][device]
}
