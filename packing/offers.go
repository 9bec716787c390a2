package packing

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing/internal/bitset"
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
	excluded      []*instancetypes.InstanceType
	allowed       []allowedType
	offeringCount int
	// fixedLabels are those that every variant has.
	fixedLabels map[string]string
	variants    []*variant
	limits      []limit
	sites       *siteSet
}

// variant is a pool with one value chosen for each of its open labels.
type variant struct {
	pool   *pool
	labels map[string]string
	sites  *siteSet
	// members collects the sites while they are numbered.
	members bitset.Set
}

// kind is one instance type in one variant of a pool.
type kind struct {
	*variant
	allowedType
	id int
	// template numbers the launch template that the type needs, once that is known.
	template int
}

func (k *kind) label(key string) (string, bool) {
	if value, present := typeLabel(k.InstanceType, key); present {
		return value, true
	}
	return lookUp(k.labels, key)
}

// typeLabel takes the type's name from the type itself, which spares a look into a thousand maps.
func typeLabel(t *instancetypes.InstanceType, key string) (string, bool) {
	if key == corev1.LabelInstanceTypeStable {
		return t.Name, true
	}
	return lookUp(t.Labels, key)
}

// An offer is sorted as one integer, with its price above its number.
const (
	offerNumberBits = 24
	highestPrice    = 1<<(63-offerNumberBits) - 1
)

// allowedType is a type that a pool allows, with the offerings that it allows.
type allowedType struct {
	*instancetypes.InstanceType
	offerings []*instancetypes.Offering
}

// filterTypes applies the pool's requirements. It reads no pod, so it runs while they are read.
func (p *pool) filterTypes() {
	var offerings []*instancetypes.Offering
	requirements := slices.Clone(p.onType)
	for _, t := range p.types {
		if at := slices.IndexFunc(requirements, func(r instancetypes.Requirement) bool { return !p.typeMeets(t, r) }); at >= 0 {
			// What refused this type is likely to refuse the next, so it is asked first.
			requirements[0], requirements[at] = requirements[at], requirements[0]
			continue
		}
		if t.Exclusion != nil {
			p.excluded = append(p.excluded, t)
			continue
		}
		start := len(offerings)
		for i := range t.Offerings {
			offering := &t.Offerings[i]
			if offering.Price < 0 || offering.Price > highestPrice {
				p.fault = fmt.Errorf("instance type %s: price %v in %s is out of range", t.Name, offering.Price, offering.Zone)
				return
			}
			if p.allowsOffering(offering) {
				offerings = append(offerings, offering)
			}
		}
		if own := offerings[start:]; len(own) > 0 {
			slices.SortFunc(own, compareOfferings)
			p.allowed, p.offeringCount = append(p.allowed, allowedType{t, own}), len(offerings)
		}
	}
}

// listOffers returns every offer of every pool, cheapest first.
func (m *model) listOffers() []site {
	offerCount, kindCount := 0, 0
	for _, p := range m.pools {
		if offerCount+p.offeringCount*len(p.variants) >= 1<<offerNumberBits {
			p.variants, p.fault = nil, fmt.Errorf("its types and open labels make over %d offers", 1<<offerNumberBits)
		}
		offerCount, kindCount = offerCount+p.offeringCount*len(p.variants), kindCount+len(p.allowed)*len(p.variants)
	}
	type offer struct{ kind, offering int32 }
	m.kinds = make([]kind, 0, kindCount)
	offers, order := make([]offer, 0, offerCount), make([]uint64, 0, offerCount)
	for _, p := range m.pools {
		for _, t := range p.allowed {
			for _, v := range p.variants {
				for i, offering := range t.offerings {
					order = append(order, uint64(offering.Price)<<offerNumberBits|uint64(len(offers)))
					offers = append(offers, offer{int32(len(m.kinds)), int32(i)})
				}
				m.kinds = append(m.kinds, kind{variant: v, allowedType: t, id: len(m.kinds)})
			}
		}
	}
	slices.Sort(order)
	sites := make([]site, offerCount, offerCount+len(m.nodes))
	for i, key := range order {
		o := offers[key&(1<<offerNumberBits-1)]
		sites[i] = site{kind: &m.kinds[o.kind], offering: m.kinds[o.kind].offerings[o.offering]}
	}
	return sites
}

func compareOfferings(a, b *instancetypes.Offering) int {
	if a.Zone != b.Zone {
		return cmp.Compare(a.Zone, b.Zone)
	}
	return cmp.Or(cmp.Compare(a.CapacityType, b.CapacityType), cmp.Compare(a.ReservationID, b.ReservationID))
}

func (p *pool) typeMeets(t *instancetypes.InstanceType, r instancetypes.Requirement) bool {
	value, present := typeLabel(t, r.Key)
	if !present {
		value, present = lookUp(p.fixedLabels, r.Key)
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
