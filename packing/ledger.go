package packing

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing/internal/cutstock"
)

// ledger holds what is left of each pool limit and each reservation.
type ledger []int64

// limit is one of a pool's limits.
type limit struct {
	name   corev1.ResourceName
	amount int64
	budget int
}

func (l limit) chargeFor(capacity corev1.ResourceList) int64 {
	if l.name == ResourceNodes {
		return 1
	}
	return amountOf(l.name, capacity[l.name])
}

// openLedger works out the budgets, and what each offer takes from them.
func (m *model) openLedger() {
	for _, p := range m.pools {
		for _, name := range slices.Sorted(maps.Keys(p.Limits)) {
			l := limit{name: name, amount: amountOf(name, p.Limits[name]), budget: len(m.limits)}
			p.limits, m.limits = append(p.limits, l), append(m.limits, l.amount)
		}
	}
	reservations, byKind := map[string]int{}, make([][]cutstock.Charge, len(m.kinds))
	for i, s := range m.sites[:m.offerCount] {
		if len(s.kind.pool.limits) > 0 && byKind[s.kind.id] == nil {
			for _, l := range s.kind.pool.limits {
				byKind[s.kind.id] = append(byKind[s.kind.id], cutstock.Charge{Budget: l.budget, Amount: l.chargeFor(s.kind.Capacity)})
			}
		}
		m.bins[i].Charges = byKind[s.kind.id]
		if s.offering.CapacityType != instancetypes.Reserved {
			continue
		}
		id := s.offering.ReservationID + " " + s.kind.Name + " " + s.offering.Zone
		if _, known := reservations[id]; !known {
			reservations[id], m.limits = len(m.limits), append(m.limits, unlimited)
		}
		budget := reservations[id]
		m.limits[budget] = min(m.limits[budget], int64(s.offering.ReservationFree))
		m.bins[i].Charges = append(slices.Clip(m.bins[i].Charges), cutstock.Charge{Budget: budget, Amount: 1})
	}
	m.withinEmptyPools = m.and(m.growing, m.within(m.limits))
	m.everBuyable = m.and(m.withinEmptyPools, m.available)
	for _, node := range m.nodes {
		if node.pool == nil {
			continue
		}
		for _, l := range node.pool.limits {
			m.limits[l.budget] = max(m.limits[l.budget]-l.chargeFor(node.capacity), -unlimited)
		}
	}
}

// affordable returns the available offers of which the budgets allow one more.
func (m *model) affordable(left ledger) *siteSet { return m.and(m.available, m.within(left)) }

func (m *model) within(left ledger) *siteSet {
	if len(left) == 0 {
		return m.offered
	}
	return m.filter(m.offered, func(i int) bool { return cutstock.Affordable(m.bins[i].Charges, left) > 0 })
}

// canCharge reports whether the budgets let a new node become an offer of its
// pool, when it is charged for the larger of that and what it was before.
func (a *attempt) canCharge(h *host, site int) bool {
	for _, c := range a.bins[site].Charges {
		if more := c.Amount - h.chargedTo(c.Budget); more > 0 && more > a.left[c.Budget] {
			return false
		}
	}
	return true
}

// charge does what canCharge asks about, if it can.
func (a *attempt) charge(h *host, site int) bool {
	if !a.canCharge(h, site) {
		return false
	}
	for _, c := range a.bins[site].Charges {
		if more := c.Amount - h.chargedTo(c.Budget); more > 0 {
			a.left[c.Budget] -= more
			h.charges = append(slices.DeleteFunc(h.charges, func(old cutstock.Charge) bool { return old.Budget == c.Budget }), c)
		}
	}
	return true
}

func (a *attempt) refund(h *host) {
	for _, c := range h.charges {
		a.left[c.Budget] += c.Amount
	}
	h.charges = h.charges[:0]
}

func (h *host) chargedTo(budget int) int64 {
	for _, c := range h.charges {
		if c.Budget == budget {
			return c.Amount
		}
	}
	return 0
}
