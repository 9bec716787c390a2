package placement

import (
	"cmp"
	"slices"

	"github.com/fleetpack/fleetpack/packing/internal/compile"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// like returns the offerings that can be in one request with one.
func like(t *target.Table, id target.ID) *target.Set {
	switch offerings := t.Block(id).And(t.Available); {
	case t.Reserved.Has(id):
		// Each node draws on one reservation, so that the count of what is left stays exact.
		return t.SetOf(slices.Values([]target.ID{id}))
	case t.Spot.Has(id):
		return offerings.And(t.Spot)
	default:
		return offerings.Minus(t.Spot).Minus(t.Reserved)
	}
}

func subdomainOf(p *compile.Profile, id target.ID) *target.Set {
	return p.Subdomains[target.IndexOf(p.Subdomains, id)]
}

// substitutes returns the offerings that a new node could become, room aside, with no
// rule or preference noticing, and those among them that its pods have a use for.
// They are all of one block.
func substitutes(l *layout, h *host) (allowed, wanted *target.Set) {
	t, daemonDomains := l.targets, l.problem.DaemonDomains
	allowed, wanted = like(t, h.target).And(daemonDomains[target.IndexOf(daemonDomains, h.target)]), t.Nothing
	for opening := range l.disruptive {
		if !opening.Has(h.target) {
			allowed = allowed.Minus(opening)
		}
	}
	if h.request != nil {
		allowed, wanted = allowed.And(h.request.Reach), h.request.Preferences.Hardware
	}
	// Unlike other special hardware, a burstable type must suit every pod on it.
	steady := t.Nothing
	var last *compile.Profile
	for _, pod := range h.pods {
		p := l.classOf(pod).Profile
		if p == last {
			continue
		}
		last, allowed, wanted = p, allowed.And(cmp.Or(h.floats, subdomainOf(p, h.target))), p.Preferences.Hardware.Or(wanted)
		for _, preferred := range p.Preferences.Preferred {
			if preferred.Has(h.target) {
				allowed = allowed.And(preferred)
			}
		}
		if !t.Burstable.Has(h.target) {
			steady = t.Burstable.Minus(p.Preferences.Hardware).Or(steady)
		}
	}
	if !wanted.Has(h.target) {
		// Nothing else would do, so more of the same kind of hardware is wanted too.
		for _, special := range [...]*target.Set{t.Burstable, t.Metal, t.Accelerated, t.Previous()} {
			if special.Has(h.target) {
				wanted = wanted.Or(special)
			}
		}
	}
	return allowed, allowed.And(wanted).Minus(steady)
}

// shrink makes a node the cheapest type that holds its pods. That costs it no
// alternative, unless its pool caps their price.
func shrink(l *layout, h *host) {
	t := l.targets
	if p := t.Pool(h.target); p.MaxPremiumPercent != nil && len(p.MinValues) > 0 {
		return
	}
	_, wanted := substitutes(l, h)
	load := h.load()
	for id := range wanted.All() {
		if t.Price(id) >= t.Price(h.target) {
			return
		}
		if load.Within(t.Room(id)) && l.ledger.canCharge(h, id) {
			l.resize(h, id)
			return
		}
	}
}

// mayBeOversized reports, once, whether the solver was kept off a cheaper type for the node.
// Narrowness judges a type by its room, but the node's real load may leave choice enough.
func mayBeOversized(l *layout, h *host) bool {
	judged := h.resized
	h.resized = true
	return !judged && (l.targets.Spot.Has(h.target) && l.problem.Cluster.Options.SpotAlternatives > 1 || len(l.targets.Pool(h.target).MinValues) > 0)
}

// growth is how far a new node could still be enlarged.
type growth struct {
	offerings *target.Set
	ceiling   target.Vector
}

// grower is the last resort under a limit that allows no further node: it turns a planned node into a larger type.
type grower struct {
	layout *layout
	known  map[*host]growth
}

// grow places a pod on one of the new nodes from next on, and moves next past those that cannot take it.
func (g grower) grow(pod compile.PodID, j *judge, next *int) bool {
	l, t, c := g.layout, g.layout.targets, j.class
	load := t.Resources.Zero()
	for hosts := l.newHosts(); *next < len(hosts); *next++ {
		h := hosts[*next]
		copy(load, h.used)
		if load.Add(c.Size, 1); h.sealed || h.request != nil || !load.Within(g.of(h).ceiling) {
			continue
		}
		allowed, wanted := substitutes(l, h)
		offerings := l.unbarred(c, g.of(h).offerings.And(wanted.Or(allowed.Minus(t.Burstable))).And(c.Reach))
		if c.Preferences.Hardware.Has(h.target) {
			offerings = offerings.And(c.Preferences.Hardware)
		}
		for id := range offerings.All() {
			if load.Within(t.Room(id)) && l.ledger.canCharge(h, id) && j.consider(spot{target: id, tallies: h.tallies}).broken < 0 {
				l.resize(h, id)
				l.place(pod, h)
				return true
			}
		}
	}
	return false
}

func (g grower) of(h *host) growth {
	if _, known := g.known[h]; !known {
		allowed, _ := substitutes(g.layout, h)
		offerings := allowed.Where(func(id target.ID) bool { return g.layout.ledger.canCharge(h, id) })
		g.known[h] = growth{offerings, offerings.Ceiling()}
	}
	return g.known[h]
}
