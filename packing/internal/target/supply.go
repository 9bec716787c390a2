package target

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/dra"
	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing/internal/cutstock"
	"github.com/fleetpack/fleetpack/packing/internal/signature"
)

// Supply is all that can be bought: the pools, their offerings and their budgets.
type Supply struct {
	// Pools is sorted by name.
	Pools []*Pool
	// Budgets has the whole of each pool limit, and then what each reservation has free.
	Budgets []int64

	named        map[string]*Pool
	reservations map[reservation]int
	catalogs     map[string]*Catalog
	key          string
}

type reservation struct{ id, instanceType, zone string }

// Limit is one of a pool's limits.
type Limit struct {
	// Name is as the pool has it, and Resource is what it counts of a node's capacity.
	Name, Resource corev1.ResourceName
	// Budget is its index in [Supply.Budgets].
	Budget int
}

// ChargeFor returns what a node takes from the limit.
func (l Limit) ChargeFor(capacity *kube.Amounts) int64 {
	if l.Name == "nodes" {
		return 1
	}
	return capacity.Of(l.Resource)
}

// ChargeForType returns what a node of the type takes from the limit.
func (l Limit) ChargeForType(t *instancetypes.InstanceType) int64 {
	var capacity kube.Amounts
	capacity.AddAmount(l.Resource, kube.Amount(l.Resource, t.Capacity[l.Resource]))
	return l.ChargeFor(&capacity)
}

// NewSupply compiles pools with distinct names. It reuses what it can of an earlier
// supply, which may be nil, and returns that very one if nothing has changed.
func NewSupply(earlier *Supply, specs []PoolSpec, types map[string][]instancetypes.InstanceType, ownerID string) *Supply {
	specs = slices.SortedFunc(slices.Values(specs), func(a, b PoolSpec) int { return cmp.Compare(a.Name, b.Name) })
	earlier = cmp.Or(earlier, &Supply{})
	s := &Supply{named: map[string]*Pool{}, reservations: map[reservation]int{}, catalogs: map[string]*Catalog{}}
	key := signature.Key(nil).Text(ownerID)
	for i := range specs {
		spec := &specs[i]
		own, known := types[spec.NodeClass]
		if !known && spec.Fault == nil {
			spec.Fault = fmt.Errorf("node class %q has no instance types", spec.NodeClass)
		}
		if key = spec.sign(key); s.catalogs[spec.NodeClass] == nil {
			s.catalogs[spec.NodeClass] = findCatalog(own, s, earlier)
		}
	}
	if s.key = string(key); s.key == earlier.key && maps.Equal(s.catalogs, earlier.catalogs) && !slices.ContainsFunc(earlier.Pools, (*Pool).worn) {
		return earlier
	}
	for _, c := range s.catalogs {
		if c.listings == nil || len(c.listings) > 0 {
			c.listings, c.earlier = map[string]*Listing{}, c.listings
		}
	}
	for _, spec := range specs {
		p := newPool(spec, s.catalogs[spec.NodeClass], ownerID)
		for _, name := range slices.Sorted(maps.Keys(p.Limits)) {
			p.Budgets, s.Budgets = append(p.Budgets, Limit{name, dra.CountedAs(name), len(s.Budgets)}), append(s.Budgets, kube.Amount(name, p.Limits[name]))
		}
		s.Pools, s.named[p.Name] = append(s.Pools, p), p
	}
	for _, p := range s.Pools {
		if p.Catalog.earlier = nil; p.Fault == nil && (len(p.Budgets) > 0 || p.Listing.reserved != p.Listing.none) {
			s.charge(p)
		}
	}
	return s
}

func (p *Pool) worn() bool { return p.Listing != nil && p.Listing.worn() }

func findCatalog(types []instancetypes.InstanceType, supplies ...*Supply) *Catalog {
	for _, s := range supplies {
		for _, c := range s.catalogs {
			if c.isOf(types) {
				return c
			}
		}
	}
	return newCatalog(types)
}

// charge works out what each of a pool's offerings takes from the budgets.
func (s *Supply) charge(p *Pool) {
	l := p.Listing
	byType := make([][]cutstock.Charge, len(l.types))
	for i, t := range l.types {
		for _, limit := range p.Budgets {
			byType[i] = append(byType[i], cutstock.Charge{Budget: limit.Budget, Amount: limit.ChargeForType(t)})
		}
	}
	p.charges = make([][]cutstock.Charge, l.size)
	for i, offering := range l.offerings {
		if p.charges[i] = byType[l.typeOf[i]]; offering.CapacityType != instancetypes.Reserved {
			continue
		}
		id := reservation{offering.ReservationID, l.types[l.typeOf[i]].Name, offering.Zone}
		budget, known := s.reservations[id]
		if !known {
			budget, s.reservations[id], s.Budgets = len(s.Budgets), len(s.Budgets), append(s.Budgets, kube.Unlimited)
		}
		s.Budgets[budget] = min(s.Budgets[budget], int64(offering.ReservationFree))
		p.charges[i] = append(slices.Clip(p.charges[i]), cutstock.Charge{Budget: budget, Amount: 1})
	}
}

// Pool returns the pool of a name, or nil.
func (s *Supply) Pool(name string) *Pool { return s.named[name] }

// Reservation returns the index in Budgets of the reservation that an offering draws on, if any.
func (s *Supply) Reservation(instanceType string, offering *instancetypes.Offering) (int, bool) {
	budget, found := s.reservations[reservation{offering.ReservationID, instanceType, offering.Zone}]
	return budget, found && offering.CapacityType == instancetypes.Reserved
}
