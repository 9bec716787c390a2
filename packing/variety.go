package packing

import (
	"cmp"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
)

const defaultSpotAlternatives = 5

func (m *model) spotAlternatives() int {
	return cmp.Or(m.input.Options.MinSpotAlternatives, defaultSpotAlternatives)
}

// variety counts the different label values among a node's alternatives.
type variety struct {
	goals []varietyGoal
}

type varietyGoal struct {
	column *column
	want   int
	seen   []int32
}

// newVariety sets the goals for a node that is limited to the given offers. A node has
// one capacity type, and a rule may tie it to one zone, so on such labels it needs
// only the values that it can have, provided that the pool has enough.
func (m *model) newVariety(p *pool, requirements instancetypes.Requirements, offers *siteSet) variety {
	return variety{lo.Map(requirements, func(r instancetypes.Requirement, _ int) varietyGoal {
		goal := varietyGoal{column: m.column(r.Key), want: r.MinValues}
		valuesIn := func(sites *siteSet) int {
			return lo.CountBy(m.domains(goal.column), func(domain *siteSet) bool { return domain.Meets(sites.Set) })
		}
		if isOfferingLabel(r.Key) && valuesIn(p.sites) >= goal.want {
			goal.want = min(goal.want, valuesIn(offers))
		}
		return goal
	})}
}

func (v variety) add(site int) {
	for i := range v.goals {
		if goal := &v.goals[i]; goal.lacks(site) {
			goal.seen = append(goal.seen, goal.column.of[site])
		}
	}
}

func (v variety) lacks(site int) bool {
	return slices.ContainsFunc(v.goals, func(goal varietyGoal) bool { return goal.lacks(site) })
}

func (g *varietyGoal) lacks(site int) bool {
	return len(g.seen) < g.want && g.column.of[site] >= 0 && !slices.Contains(g.seen, g.column.of[site])
}

func (v variety) met() bool {
	return !slices.ContainsFunc(v.goals, func(goal varietyGoal) bool { return len(goal.seen) < goal.want })
}

func (v variety) reset() {
	for i := range v.goals {
		v.goals[i].seen = v.goals[i].seen[:0]
	}
}

// tooNarrow returns the offers that, if filled, would leave a node fewer
// alternatives than spot or the pool's minValues ask for. Keeping the solver
// off them costs little: they are the very largest types and the odd shapes.
func (m *model) tooNarrow(offers *siteSet) *siteSet {
	if narrow := m.narrow[offers]; narrow != nil {
		return narrow
	}
	narrow := m.none
	for _, v := range m.variantsOf(offers) {
		p, mine := v.pool, m.and(offers, v.sites)
		spot, forSpot := m.and(mine, m.spot), p.minValues
		if want := m.spotAlternatives(); want > 1 {
			forSpot = append(slices.Clip(forSpot), instancetypes.Requirement{Key: corev1.LabelInstanceTypeStable, MinValues: want})
		}
		narrow = m.or(m.lackingVariety(p, spot, forSpot), narrow)
		if len(p.minValues) > 0 {
			narrow = m.or(m.lackingVariety(p, m.minus(m.minus(mine, spot), m.reserved), p.minValues), narrow)
		}
	}
	m.narrow[offers] = narrow
	return narrow
}

// variantsOf returns the variants that have any of the offers.
func (m *model) variantsOf(offers *siteSet) []*variant {
	var variants []*variant
	for rest := slices.Clone(offers.Set); rest.First() >= 0; {
		v := m.sites[rest.First()].kind.variant
		variants = append(variants, v)
		rest.AndNot(v.sites.Set)
	}
	return variants
}

// lackingVariety returns the offers that too few of the others are as large as.
func (m *model) lackingVariety(p *pool, offers *siteSet, goals instancetypes.Requirements) *siteSet {
	if offers.empty || len(goals) == 0 {
		return m.none
	}
	type shape struct {
		kind      *kind
		residents *residents
	}
	shapeAt := func(i int) shape { return shape{m.sites[i].kind, m.sites[i].residents} }
	members := slices.Collect(offers.All())
	witnesses := members
	if !slices.ContainsFunc(goals, func(r instancetypes.Requirement) bool { return isOfferingLabel(r.Key) }) {
		witnesses = lo.UniqBy(members, shapeAt)
	}
	v, lacking, full := m.newVariety(p, goals, offers), map[shape]bool{}, m.resources.zero()
	for at, i := range witnesses {
		if _, judged := lacking[shapeAt(i)]; judged {
			continue
		}
		v.reset()
		for d, room := range m.bins[i].Room {
			full[d] = min(room, m.mostLoad[d])
		}
		// The larger types are nearly all dearer, so the search starts with those.
		for n := 0; n < len(witnesses) && !v.met(); n++ {
			other := witnesses[(at+n)%len(witnesses)]
			if full.Within(m.bins[other].Room) && (len(p.minValues) == 0 || m.bins[other].Price <= p.priceCap(m.bins[i].Price)) {
				v.add(other)
			}
		}
		lacking[shapeAt(i)] = !v.met()
	}
	return m.filter(offers, func(i int) bool { return lacking[shapeAt(i)] })
}

// mayBeOversized reports whether the solver was kept off a cheaper type for the node.
// tooNarrow judges a type by its room, but the node's real load may leave choice enough.
func (a *attempt) mayBeOversized(h *host) bool {
	judged := h.resized
	h.resized = true
	return !judged && (a.spot.Has(h.site) && a.spotAlternatives() > 1 || len(a.sites[h.site].kind.pool.minValues) > 0)
}

// secureVariety finds and charges the alternatives that minValues demand of each
// new node. It takes pods off a node until they exist, and reports whether it did.
func (a *attempt) secureVariety() (evicted bool) {
	hosts := lo.Filter(a.newHosts(), func(h *host, _ int) bool {
		return len(a.sites[h.site].kind.pool.minValues) > 0 && !a.reserved.Has(h.site)
	})
	// Earlier nodes hold the more urgent pods, so they get the budget first.
	for _, h := range hosts {
		a.refund(h)
	}
	for _, h := range hosts {
		if !a.findRequired(h) {
			a.shed(h)
			evicted = true
		}
	}
	return evicted
}

// shed rebuilds a node pod by pod, keeping those with which it has enough variety.
// The rest go round again, away from this pool if one lacks variety even alone.
func (a *attempt) shed(h *host) {
	pods, origin := h.pods, h.site
	h.pods, h.sealed, a.misjudged = nil, true, true
	clear(h.used)
	secure := func() bool { return a.findFirstChoice(h, origin) }
	if h.request != nil && !secure() {
		a.unmetVariety[h.request], h.request = true, nil
	}
	var refused *class
	for _, pod := range pods {
		c := a.classOf[pod]
		h.pods = append(h.pods, pod)
		h.used.Add(c.size, 1)
		if c != refused && secure() {
			continue
		}
		h.pods, a.hostOf[pod], refused = h.pods[:len(h.pods)-1], nil, c
		h.used.Add(c.size, -1)
		if len(h.pods) == 0 && h.request == nil {
			a.barred[c] = a.or(a.and(a.like(origin), c.cells[cellAt(c.cells, origin)]), cmp.Or(a.barred[c], a.none))
		}
	}
	if len(h.pods) > 0 || h.request != nil {
		secure()
	}
}

// findFirstChoice looks, cheapest first, for a first choice above which the node has enough variety.
func (a *attempt) findFirstChoice(h *host, origin int) bool {
	const tries = 12
	a.refund(h)
	h.site = origin
	allowed, wanted := a.substitutes(h)
	load := h.load()
	for _, offers := range []*siteSet{wanted, a.minus(allowed, wanted)} {
		tried := 0
		for site := range offers.All() {
			if !load.Within(a.bins[site].Room) || tried > 0 && a.bins[site].Price == a.bins[h.site].Price {
				continue
			}
			if h.site = site; a.findRequired(h) {
				return true
			}
			if tried++; tried == tries {
				break
			}
		}
	}
	h.site = origin
	return a.findRequired(h)
}

func (a *attempt) findRequired(h *host) bool {
	p := a.sites[h.site].kind.pool
	h.required = nil
	if !a.charge(h, h.site) {
		return false
	}
	allowed, wanted := a.substitutes(h)
	v, load := a.newVariety(p, p.minValues, allowed), h.load()
	v.add(h.site)
	for _, offers := range []*siteSet{wanted, a.minus(allowed, wanted)} {
		for i := range offers.From(a.firstAtPrice(h.site)) {
			if v.met() || a.bins[i].Price > p.priceCap(a.bins[h.site].Price) || len(h.required) == maxAlternatives-1 {
				break
			}
			if v.lacks(i) && load.Within(a.bins[i].Room) && a.charge(h, i) {
				v.add(i)
				h.required = append(h.required, i)
			}
		}
	}
	if !v.met() {
		a.refund(h)
	}
	return v.met()
}
