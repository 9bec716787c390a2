package target

import (
	"cmp"
	"iter"
	"slices"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing/internal/reason"
	"github.com/fleetpack/fleetpack/packing/internal/signature"
)

// Shortage is a packing.Unavailability.
type Shortage struct {
	Pool, NodeClass string
	Requirements    instancetypes.Requirements
	Cause           reason.Miss
}

// Shortages says which offerings of a supply are off sale, and why.
type Shortages struct {
	supply *Supply
	key    string
	// causes has each distinct one, and byCause the shortages that have it.
	causes  []reason.Miss
	byCause [][]Shortage
	covered map[*Variant][]*subset
}

// NewShortages returns the earlier value, which may be nil, if nothing has changed.
func NewShortages(earlier *Shortages, supply *Supply, list []Shortage) *Shortages {
	s := &Shortages{supply: supply, covered: map[*Variant][]*subset{}}
	var key signature.Key
	index := map[reason.Miss]int{}
	for _, shortage := range list {
		cause := shortage.cause()
		if _, known := index[cause]; !known {
			index[cause], s.causes, s.byCause = len(s.causes), append(s.causes, cause), append(s.byCause, nil)
		}
		s.byCause[index[cause]] = append(s.byCause[index[cause]], shortage)
		key = key.Text(shortage.Pool).Text(shortage.NodeClass).Requirements(shortage.Requirements...).Text(string(cause.Code)).Text(cause.Message)
	}
	if s.key = string(key); earlier != nil && earlier.supply == supply && earlier.key == s.key {
		return earlier
	}
	return s
}

// of returns the offerings of a block that each cause covers.
func (s *Shortages) of(b *block) []*subset {
	if s.covered[b.variant] == nil {
		if len(s.covered) > 1024 {
			clear(s.covered) // variants come and go with the daemons and the open labels
		}
		for _, shortages := range s.byCause {
			covered, own := slices.Clone(b.none.Set), slices.Clone(b.none.Set)
			for _, shortage := range shortages {
				if !shortage.inPool(b.pool) {
					continue
				}
				copy(own, b.all.Set)
				for _, r := range shortage.Requirements {
					own.And(b.matching(r, b.defaults()).Set)
				}
				covered.Or(own)
			}
			s.covered[b.variant] = append(s.covered[b.variant], b.intern(covered))
		}
	}
	return s.covered[b.variant]
}

func (s *Shortages) available(b *block) *subset {
	available := b.combine(minus, b.all, b.pool.Listing.soldOut)
	for _, covered := range s.of(b) {
		available = b.combine(minus, available, covered)
	}
	return available
}

// Shortages yields each stated cause with the offerings that it covers.
func (t *Table) Shortages() iter.Seq2[reason.Miss, *Set] {
	return func(yield func(reason.Miss, *Set) bool) {
		for i, cause := range t.shortages.causes {
			if !yield(cause, t.ofOfferings(func(b *block) *subset { return t.shortages.of(b)[i] })) {
				return
			}
		}
	}
}

// Covered returns the offerings of further shortages, and the cause of the last.
func (t *Table) Covered(shortages []Shortage) (covered *Set, cause reason.Miss) {
	covered = t.Nothing
	for _, s := range shortages {
		covered, cause = covered.Or(t.ofPools(s.inPool).And(t.Matching(s.Requirements...))), s.cause()
	}
	return covered, cause
}

func (s Shortage) inPool(p *Pool) bool {
	return cmp.Or(s.Pool, p.Name) == p.Name && cmp.Or(s.NodeClass, p.NodeClass) == p.NodeClass
}

func (s Shortage) cause() reason.Miss {
	return reason.Miss{Code: cmp.Or(s.Cause.Code, reason.NoCapacity), Message: cmp.Or(s.Cause.Message, "out of capacity")}
}
