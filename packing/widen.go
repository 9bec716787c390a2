package packing

import (
	"cmp"
	"math"
	"slices"
	"sort"

	"github.com/fleetpack/fleetpack/instancetypes"
)

const (
	// maxAlternatives keeps a Fleet request within EC2's size limit.
	maxAlternatives = 60
	// A node keeps floorAlternatives types open at up to floorPremiumPercent more than
	// the first choice, and leastAlternatives at any price.
	floorAlternatives, floorPremiumPercent, leastAlternatives = 5, 300, 2
	// defaultPremiumPercent is how much dearer than the first choice the others may be.
	defaultPremiumPercent = 50
	// maxTemplates is the number of launch templates that a Fleet request can name.
	maxTemplates = 50
)

func withPremium(price int64, percent int) int64 {
	const most = 1_000_000 // any more could overflow, and is no cap anyway
	return price + price*int64(min(percent, most))/100
}

// priceCap returns the most that an alternative may ever cost.
func (p *pool) priceCap(first int64) int64 {
	if p.MaxPremiumPercent == nil {
		return math.MaxInt64
	}
	return withPremium(first, *p.MaxPremiumPercent)
}

// like returns the offers that can be in one request with a site.
func (m *model) like(site int) *siteSet {
	s := m.sites[site]
	offers := m.and(s.kind.sites, m.available)
	switch {
	case m.reserved.Has(site):
		// Each node draws on one reservation, so that the count of what is left stays exact.
		return m.filter(m.reserved, func(i int) bool { return i == site })
	case m.spot.Has(site):
		return m.and(offers, m.spot)
	}
	return m.minus(m.minus(offers, m.spot), m.reserved)
}

// substitutes returns the offers that a new node could become, room aside, with no
// rule or preference noticing, and those among them that its pods have a use for.
func (a *attempt) substitutes(h *host) (allowed, wanted *siteSet) {
	allowed, wanted = a.like(h.site), a.none
	if !a.disruptive.Has(h.site) {
		allowed = a.minus(allowed, a.disruptive)
	}
	allowed = a.and(allowed, a.daemonCells[cellAt(a.daemonCells, h.site)])
	if h.request != nil {
		allowed, wanted = a.and(allowed, h.request.reach), h.request.taste.wanted
	}
	// Unlike other special hardware, a burstable type must suit every pod on it.
	steady := a.none
	var last *profile
	for _, pod := range h.pods {
		p := a.classOf[pod].profile
		if p == last {
			continue
		}
		last, allowed, wanted = p, a.and(allowed, p.cells[cellAt(p.cells, h.site)]), a.or(wanted, p.taste.wanted)
		for _, preferred := range p.taste.preferred {
			if preferred.Has(h.site) {
				allowed = a.and(allowed, preferred)
			}
		}
		if !a.burstable.Has(h.site) {
			steady = a.or(steady, a.minus(a.burstable, p.taste.wanted))
		}
	}
	if !wanted.Has(h.site) {
		// Nothing else would do, so more of the same kind of hardware is wanted too.
		for _, special := range [...]*siteSet{a.burstable, a.metal, a.accelerated} {
			if special.Has(h.site) {
				wanted = a.or(wanted, special)
			}
		}
	}
	return allowed, a.minus(a.and(allowed, wanted), steady)
}

// firstAtPrice returns the first offer that costs the same as a site.
func (m *model) firstAtPrice(site int) int {
	return sort.Search(site, func(i int) bool { return m.bins[i].Price == m.bins[site].Price })
}

// choice is a node's alternatives, and the price of the dearest.
type choice struct {
	alternatives []instancetypes.Alternative
	dearest      int64
}

// widener lists alternatives. Nodes that end with the same offers share them.
type widener struct {
	*attempt
	byLoad, byOffers map[string]*choice
	offerings        map[string][]instancetypes.Offering
	key              signature
	picked           []int
	// slots holds one more than each kind's position among the picked kinds.
	slots []int
	kinds []*kind
}

// widen returns the choice for each new host.
func (a *attempt) widen() []*choice {
	w := widener{
		attempt: a, byLoad: map[string]*choice{}, byOffers: map[string]*choice{},
		offerings: map[string][]instancetypes.Offering{}, slots: make([]int, len(a.kinds)),
	}
	// Under a limit, every node gets its floor before any gets more.
	for _, h := range a.newHosts() {
		if len(a.bins[h.site].Charges) > 0 && a.ctx.Err() == nil {
			_, offers := a.substitutes(h)
			w.pick(h, offers, w.floorFor(h))
		}
	}
	choices := make([]*choice, 0, len(a.newHosts()))
	for _, h := range a.newHosts() {
		if a.ctx.Err() != nil {
			return nil
		}
		choices = append(choices, w.choiceFor(h))
	}
	return choices
}

func (w *widener) floorFor(h *host) int {
	if w.spot.Has(h.site) {
		return max(floorAlternatives, w.spotAlternatives())
	}
	return floorAlternatives
}

func (w *widener) choiceFor(h *host) *choice {
	_, offers := w.substitutes(h)
	find := func() *choice {
		w.pick(h, offers, maxAlternatives)
		w.key = w.key[:0]
		for _, site := range w.picked {
			w.key = w.key.number(int64(site))
		}
		return interned(w.byOffers, w.key, w.list)
	}
	if len(w.bins[h.site].Charges) > 0 || len(h.required) > 0 {
		return find()
	}
	w.key = w.key[:0].number(int64(h.site)).number(int64(offers.id)).amounts(h.load())
	return interned(w.byLoad, w.key, find)
}

// pick collects the offers of up to most types, and charges the node for them.
func (w *widener) pick(h *host, offers *siteSet, most int) {
	for _, k := range w.kinds {
		w.slots[k.id] = 0
	}
	w.picked, w.kinds = w.picked[:0], w.kinds[:0]
	w.take(h.site)
	for _, site := range h.required {
		w.take(site)
	}
	p, first, load, floor := w.sites[h.site].kind.pool, w.bins[h.site].Price, h.load(), w.floorFor(h)
	limit, usual := p.priceCap(first), withPremium(first, defaultPremiumPercent)
	if p.MaxPremiumPercent != nil {
		usual = limit
	}
	far, least := withPremium(first, floorPremiumPercent), leastAlternatives
	if w.spot.Has(h.site) {
		least = w.spotAlternatives()
	}
	for site := range offers.From(w.firstAtPrice(h.site)) {
		bin := &w.bins[site]
		if bin.Price > limit || bin.Price > usual && (len(w.kinds) >= floor || bin.Price > far && len(w.kinds) >= least) {
			break
		}
		if !load.Within(bin.Room) || site == h.site || slices.Contains(h.required, site) {
			continue
		}
		k := w.sites[site].kind
		if (w.slots[k.id] > 0 || len(w.kinds) < most && w.hasTemplateFor(k)) && w.charge(h, site) {
			w.take(site)
			if len(w.kinds) <= floor {
				usual = max(usual, bin.Price) // so that the last type of the floor keeps its other zones
			}
		}
	}
	slices.Sort(w.picked[1:])
}

func (w *widener) take(site int) {
	w.picked = append(w.picked, site)
	if k := w.sites[site].kind; w.slots[k.id] == 0 {
		w.kinds = append(w.kinds, k)
		w.slots[k.id] = len(w.kinds)
	}
}

// hasTemplateFor reports whether one more type keeps the request within the limit
// on launch templates. Types need their own when their images or kubelets differ.
func (w *widener) hasTemplateFor(k *kind) bool {
	if len(w.kinds) < maxTemplates {
		return true
	}
	templates := []int{w.templateOf(k)}
	for _, other := range w.kinds {
		templates = append(templates, w.templateOf(other))
	}
	slices.Sort(templates)
	return len(slices.Compact(templates)) <= maxTemplates
}

func (m *model) templateOf(k *kind) int {
	if k.template == 0 {
		key := signature(nil).text(string(k.Architecture())).flag(k.Accelerated).texts(k.Revisions[instancetypes.AspectImage]).number(int64(k.Kubelet.MaxPods))
		for _, name := range m.resources[:podsIndex] {
			key = key.number(amountOf(name, k.Kubelet.KubeReserved[name]))
		}
		k.template = interned(m.templates, key, func() int { return len(m.templates) + 1 })
	}
	return k.template
}

// list groups the picked offers by type.
func (w *widener) list() *choice {
	sites := make([][]int, len(w.kinds))
	c := &choice{alternatives: make([]instancetypes.Alternative, len(w.kinds))}
	for _, site := range w.picked {
		slot := w.slots[w.sites[site].kind.id] - 1
		sites[slot] = append(sites[slot], site)
		c.dearest = max(c.dearest, w.bins[site].Price)
	}
	slices.SortFunc(sites[1:], func(a, b []int) int { return cmp.Compare(a[0], b[0]) })
	for i, own := range sites {
		w.key = w.key[:0]
		for _, site := range own {
			w.key = w.key.number(int64(site))
		}
		c.alternatives[i].InstanceType = w.sites[own[0]].kind.InstanceType
		c.alternatives[i].Offerings = interned(w.offerings, w.key, func() []instancetypes.Offering {
			offerings := make([]instancetypes.Offering, len(own))
			for n, site := range own {
				offerings[n] = *w.sites[site].offering
			}
			return offerings
		})
	}
	return c
}
