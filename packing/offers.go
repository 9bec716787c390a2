package packing

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/fleetpack/fleetpack/instancetypes"
)

// pool is a [Pool] with what it can offer.
type pool struct {
	*Pool
	// fault says why the pool cannot be used at all.
	fault error
	types []*instancetypes.InstanceType
	// The requirements, by what decides the label that they read.
	onType, onOffering, onOpenLabels instancetypes.Requirements
	// minValues holds the requirements that ask for variety among the alternatives.
	minValues instancetypes.Requirements
	// excluded holds the types that the pool allows and its node class does not.
	excluded []*instancetypes.InstanceType
	variants []*variant
	limits   []limit
	sites    *siteSet
}

// variant is a pool with one value chosen for each of its open labels.
type variant struct {
	pool   *pool
	labels map[string]string
	sites  *siteSet
}

// kind is one instance type in one variant of a pool.
type kind struct {
	*variant
	*instancetypes.InstanceType
	id int
	// template numbers the launch template that the type needs, once that is known.
	template int
}

func (k *kind) label(key string) (string, bool) {
	if value, present := lookUp(k.InstanceType.Labels, key); present {
		return value, true
	}
	return lookUp(k.labels, key)
}

// An offer is sorted as one integer, with its price above its number.
const (
	offerNumberBits = 24
	highestPrice    = 1<<(63-offerNumberBits) - 1
)

// listOffers returns every offer of every pool, cheapest first.
func (m *model) listOffers() ([]site, error) {
	var offers []site
	for _, p := range m.pools {
		if p.fault != nil {
			continue
		}
		before := len(offers)
		if offers, p.fault = m.appendOffers(offers, p); p.fault != nil {
			offers = offers[:before]
		}
		if err := m.ctx.Err(); err != nil {
			return nil, err
		}
	}
	order := make([]uint64, len(offers))
	for i, offer := range offers {
		order[i] = uint64(offer.offering.Price)<<offerNumberBits | uint64(i)
	}
	slices.Sort(order)
	sorted := make([]site, len(offers), len(offers)+len(m.nodes))
	for i, key := range order {
		sorted[i] = offers[key&(1<<offerNumberBits-1)]
	}
	return sorted, nil
}

func (m *model) appendOffers(offers []site, p *pool) ([]site, error) {
	var offerings []*instancetypes.Offering
	for _, t := range p.types {
		if !p.allowsType(t) {
			continue
		}
		if t.Exclusion != nil {
			p.excluded = append(p.excluded, t)
			continue
		}
		offerings = offerings[:0]
		for i := range t.Offerings {
			offering := &t.Offerings[i]
			if offering.Price < 0 || offering.Price > highestPrice {
				return offers, fmt.Errorf("instance type %s: price %v in %s is out of range", t.Name, offering.Price, offering.Zone)
			}
			if p.allowsOffering(offering) {
				offerings = append(offerings, offering)
			}
		}
		if len(offerings) == 0 {
			continue
		}
		slices.SortFunc(offerings, compareOfferings)
		for _, v := range p.variants {
			k := &kind{variant: v, InstanceType: t, id: m.kindCount}
			m.kindCount++
			for _, offering := range offerings {
				offers = append(offers, site{kind: k, offering: offering})
			}
		}
		if len(offers) >= 1<<offerNumberBits {
			return offers, fmt.Errorf("its types and open labels make over %d offers", 1<<offerNumberBits)
		}
	}
	return offers, nil
}

func compareOfferings(a, b *instancetypes.Offering) int {
	if a.Zone != b.Zone {
		return cmp.Compare(a.Zone, b.Zone)
	}
	return cmp.Or(cmp.Compare(a.CapacityType, b.CapacityType), cmp.Compare(a.ReservationID, b.ReservationID))
}

func (p *pool) allowsType(t *instancetypes.InstanceType) bool {
	for _, r := range p.onType {
		if !p.typeMeets(t, r) {
			return false
		}
	}
	return true
}

func (p *pool) typeMeets(t *instancetypes.InstanceType, r instancetypes.Requirement) bool {
	value, present := lookUp(t.Labels, r.Key)
	if !present {
		value, present = lookUp(p.variants[0].labels, r.Key)
	}
	return r.Allows(value, present)
}

func (p *pool) allowsOffering(offering *instancetypes.Offering) bool {
	for _, r := range p.onOffering {
		if !offeringMeets(offering, r) {
			return false
		}
	}
	return true
}

func offeringMeets(offering *instancetypes.Offering, r instancetypes.Requirement) bool {
	value, _ := offeringLabel(offering, r.Key)
	return r.Allows(value, value != "")
}

// sortedTypes returns pointers to the types, by name.
func sortedTypes(types []instancetypes.InstanceType) []*instancetypes.InstanceType {
	sorted := make([]*instancetypes.InstanceType, len(types))
	for i := range types {
		sorted[i] = &types[i]
	}
	slices.SortFunc(sorted, func(a, b *instancetypes.InstanceType) int { return cmp.Compare(a.Name, b.Name) })
	return sorted
}
