package packing

import "cmp"

// growth is how far a new node could still be enlarged.
type growth struct {
	offers  *siteSet
	ceiling vector
}

// growHost is the last resort under a limit that allows no further node: it turns
// a planned node into a larger type. It waits for a round with nothing to buy,
// so that it cannot take the budget that a more urgent pod counts on.
func (d *drafter) growHost(pod podID) bool {
	if len(d.left) == 0 || len(d.lots) > 0 || !d.class.buyable {
		return false
	}
	load := d.resources.zero()
	for hosts := d.newHosts(); d.grown < len(hosts); d.grown++ {
		h := hosts[d.grown]
		copy(load, h.used)
		load.Add(d.class.size, 1)
		if h.sealed || h.request != nil || !load.Within(d.growthOf(h).ceiling) {
			continue
		}
		allowed, wanted := d.substitutes(h)
		offers := d.and(d.and(d.growthOf(h).offers, d.or(wanted, d.minus(allowed, d.burstable))), d.class.reach)
		offers = d.minus(offers, cmp.Or(d.barred[d.class], d.none))
		if d.class.taste.wanted.Has(h.site) {
			offers = d.and(offers, d.class.taste.wanted)
		}
		for site := range offers.All() {
			if load.Within(d.bins[site].Room) && d.canCharge(h, site) && d.consider(spot{site: site, tallies: h.tallies}).broken < 0 {
				d.move(h, site)
				d.place(pod, h)
				return true
			}
		}
	}
	return false
}

func (d *draft) growthOf(h *host) growth {
	g, known := d.growth[h]
	if !known {
		allowed, _ := d.substitutes(h)
		g.offers = d.filter(allowed, func(i int) bool { return d.canCharge(h, i) })
		g.ceiling = d.ceiling(g.offers)
		d.growth[h] = g
	}
	return g
}

// shrinkHost makes a node the cheapest type that holds its pods. That costs it no
// alternative, unless its pool caps their price.
func (a *attempt) shrinkHost(h *host) {
	if p := a.sites[h.site].kind.pool; p.MaxPremiumPercent != nil && len(p.minValues) > 0 {
		return
	}
	_, wanted := a.substitutes(h)
	load := h.load()
	for site := range wanted.All() {
		if a.bins[site].Price >= a.bins[h.site].Price {
			return
		}
		if load.Within(a.bins[site].Room) && a.canCharge(h, site) {
			a.move(h, site)
			return
		}
	}
}

func (a *attempt) move(h *host, site int) {
	a.refund(h)
	a.charge(h, site)
	h.site = site
}
