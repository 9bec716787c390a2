package packing

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/nodelabels"
	"github.com/fleetpack/fleetpack/packing/internal/bitset"
)

// site is somewhere that a pod could run: an offer, which is one offering of
// one type in one pool, or a node that exists. Offers are numbered first and by
// price, so the first member of a set that holds a load is the cheapest.
type site struct {
	kind      *kind
	offering  *instancetypes.Offering
	node      *existingNode
	residents *residents
}

// A key and a value that no real label can have.
const (
	nodeNameKey = "\x00name"
	notYetNamed = "\x00new"
)

func (s *site) label(key string) (string, bool) {
	if s.node != nil {
		return s.node.label(key)
	}
	if value, decided := offeringLabel(s.offering, key); decided {
		return value, value != ""
	}
	return s.kind.label(key)
}

// offeringLabel returns a label that the offering decides, which is empty if the node lacks it.
func offeringLabel(offering *instancetypes.Offering, key string) (value string, decided bool) {
	switch nodelabels.Canonical(key) {
	case corev1.LabelTopologyZone:
		return offering.Zone, true
	case instancetypes.LabelZoneID:
		return offering.ZoneID, true
	case instancetypes.LabelCapacityType:
		return string(offering.CapacityType), true
	case instancetypes.LabelReservationID:
		return offering.ReservationID, true
	case corev1.LabelHostname, nodeNameKey:
		return notYetNamed, true
	}
	return "", false
}

func isOfferingLabel(key string) bool {
	_, decided := offeringLabel(&instancetypes.Offering{}, key)
	return decided
}

// lookUp reads a label, or the stable label that it is an alias of.
func lookUp(labels map[string]string, key string) (string, bool) {
	value, present := labels[key]
	if canonical := nodelabels.Canonical(key); !present && canonical != key {
		value, present = labels[canonical]
	}
	return value, present
}

// siteSet is an immutable set of sites. Equal sets are one pointer, so sets are
// cheap to compare, to use as keys and to combine a second time.
type siteSet struct {
	bitset.Set
	id       int
	empty    bool
	shortcut shortcut
}

// siteTable holds the sites, and answers questions about their labels with sets.
type siteTable struct {
	sites []site
	// offerCount is the number of offers, and so the number of the first node.
	offerCount         int
	kindCount          int
	all, none, offered *siteSet

	sets     map[uint64][]*siteSet
	setCount int
	combined map[setOperation]*siteSet
	columns  map[string]*column
	matches  map[string]*siteSet
	scratch  bitset.Set
}

type setOperation struct {
	operator    byte
	left, right int32
}

func newSiteTable(sites []site, offerCount, kindCount int) *siteTable {
	t := &siteTable{
		sites: sites, offerCount: offerCount, kindCount: kindCount,
		sets: map[uint64][]*siteSet{}, combined: map[setOperation]*siteSet{},
		columns: map[string]*column{}, matches: map[string]*siteSet{},
	}
	t.none = t.intern(t.newBits())
	t.all = t.where(func(int) bool { return true })
	t.offered = t.where(func(i int) bool { return i < offerCount })
	return t
}

func (t *siteTable) newBits() bitset.Set { return bitset.New(len(t.sites)) }

// intern returns the one set with these members. It keeps no reference to bits.
func (t *siteTable) intern(bits bitset.Set) *siteSet {
	hash := bits.Hash()
	for _, set := range t.sets[hash] {
		if slices.Equal(set.Set, bits) {
			return set
		}
	}
	set := &siteSet{Set: slices.Clone(bits), id: t.setCount, empty: bits.First() < 0}
	t.sets[hash], t.setCount = append(t.sets[hash], set), t.setCount+1
	return set
}

// filter returns the members of a set for which something holds.
func (t *siteTable) filter(sites *siteSet, holds func(site int) bool) *siteSet {
	bits := t.newBits()
	for i := range sites.All() {
		if holds(i) {
			bits.Add(i)
		}
	}
	return t.intern(bits)
}

func (t *siteTable) where(holds func(site int) bool) *siteSet {
	bits := t.newBits()
	for i := range t.sites {
		if holds(i) {
			bits.Add(i)
		}
	}
	return t.intern(bits)
}

func (t *siteTable) and(a, b *siteSet) *siteSet {
	if a == b || b == t.all || a.empty {
		return a
	}
	return t.combine('&', a, b, bitset.Set.And)
}

func (t *siteTable) or(a, b *siteSet) *siteSet {
	if a == b || b.empty {
		return a
	}
	return t.combine('|', a, b, bitset.Set.Or)
}

func (t *siteTable) minus(a, b *siteSet) *siteSet {
	if a.empty || b.empty {
		return a
	}
	return t.combine('-', a, b, bitset.Set.AndNot)
}

func (t *siteTable) combine(operator byte, a, b *siteSet, apply func(into, other bitset.Set)) *siteSet {
	operation := setOperation{operator, int32(a.id), int32(b.id)}
	result := t.combined[operation]
	if result == nil {
		t.scratch = append(t.scratch[:0], a.Set...)
		apply(t.scratch, b.Set)
		result = t.intern(t.scratch)
		t.combined[operation] = result
	}
	return result
}

// column is one label across all sites. Each of its values is a topology domain.
type column struct {
	values []string
	// of holds each site's index into values, or -1 where the label is missing.
	of      []int32
	domains []*siteSet
}

func (t *siteTable) column(key string) *column {
	if c := t.columns[key]; c != nil {
		return c
	}
	c := &column{of: make([]int32, len(t.sites))}
	numbers := map[string]int32{}
	// byKind holds two more than each kind's value, where the offering has no say.
	var byKind []int32
	if !isOfferingLabel(key) {
		byKind = make([]int32, t.kindCount)
	}
	for i := range t.sites {
		s := &t.sites[i]
		if byKind == nil || s.kind == nil {
			c.of[i] = c.number(s, key, numbers)
			continue
		}
		if byKind[s.kind.id] == 0 {
			byKind[s.kind.id] = c.number(s, key, numbers) + 2
		}
		c.of[i] = byKind[s.kind.id] - 2
	}
	t.columns[key] = c
	return c
}

func (c *column) number(s *site, key string, numbers map[string]int32) int32 {
	value, present := s.label(key)
	if !present {
		return -1
	}
	number, known := numbers[value]
	if !known {
		number, numbers[value], c.values = int32(len(c.values)), int32(len(c.values)), append(c.values, value)
	}
	return number
}

// domains returns the sites of each of a column's values.
func (t *siteTable) domains(c *column) []*siteSet {
	if c.domains == nil {
		bits := make([]bitset.Set, len(c.values))
		for i := range bits {
			bits[i] = t.newBits()
		}
		for i, value := range c.of {
			if value >= 0 {
				bits[value].Add(i)
			}
		}
		for _, members := range bits {
			c.domains = append(c.domains, t.intern(members))
		}
	}
	return c.domains
}

// matching returns the sites whose labels meet a requirement.
func (t *siteTable) matching(r instancetypes.Requirement) *siteSet {
	key := signature(nil).requirement(r)
	if set := t.matches[string(key)]; set != nil {
		return set
	}
	c := t.column(r.Key)
	allowed := make([]bool, 1, len(c.values)+1)
	allowed[0] = r.Allows("", false)
	for _, value := range c.values {
		allowed = append(allowed, r.Allows(value, true))
	}
	set := t.where(func(i int) bool { return allowed[c.of[i]+1] })
	t.matches[string(key)] = set
	return set
}

func (t *siteTable) matchingAll(requirements instancetypes.Requirements) *siteSet {
	set := t.all
	for _, r := range requirements {
		set = t.and(set, t.matching(r))
	}
	return set
}

func (t *siteTable) labelled(key string) *siteSet {
	if key == corev1.LabelHostname {
		return t.all
	}
	return t.matching(instancetypes.Requirement{Key: key, Operator: instancetypes.Exists})
}

// split divides each set into its parts inside and outside by, leaving out empty parts.
func (t *siteTable) split(sets []*siteSet, by *siteSet) []*siteSet {
	var parts []*siteSet
	for _, set := range sets {
		for _, part := range [...]*siteSet{t.and(set, by), t.minus(set, by)} {
			if !part.empty {
				parts = append(parts, part)
			}
		}
	}
	return parts
}
