package device

import (
	"fmt"
	"slices"

	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/packing/internal/bitset"
)

// overlap is the ways in which two selections stand to each other, on the inventories where both have devices.
type overlap uint8

const (
	same overlap = 1 << iota
	separate
	partial
)

// overlaps relates the selections of the demands that are sums of counts.
type overlaps struct {
	selections []*selection
	between    map[[2]*selection]overlap
}

func newOverlaps(demands []*Demand, inventories []inventory) *overlaps {
	o := &overlaps{between: map[[2]*selection]overlap{}}
	for _, d := range demands {
		if d.isSum() {
			o.selections = append(o.selections, lo.Map(d.requests(), func(r request, _ int) *selection { return r.selection })...)
		}
	}
	if o.selections = lo.Uniq(o.selections); len(o.selections) < 2 {
		return o
	}
	for _, inv := range inventories {
		var present []*selection
		var sets []bitset.Set
		for _, sel := range o.selections {
			if set := inv.available(sel); set.Count() > 0 {
				for i, other := range present {
					how := lo.If(slices.Equal(set, sets[i]), same).ElseIf(set.Meets(sets[i]), partial).Else(separate)
					o.between[[2]*selection{sel, other}] |= how
					o.between[[2]*selection{other, sel}] |= how
				}
				present, sets = append(present, sel), append(sets, set)
			}
		}
	}
	return o
}

// groups returns each selection with those that always have the same devices, or none.
func (o *overlaps) groups() [][]*selection {
	groups := lo.Map(o.selections, func(sel *selection, _ int) []*selection {
		return lo.Filter(o.selections, func(other *selection, _ int) bool {
			return other == sel || o.between[[2]*selection{sel, other}] == same
		})
	})
	return lo.UniqBy(groups, func(group []*selection) string {
		return fmt.Sprint(lo.Map(group, func(sel *selection, _ int) int { return slices.Index(o.selections, sel) }))
	})
}

// clash reports whether no count tells what one of two sums leaves for the other.
func (o *overlaps) clash(a, b *Demand) bool {
	return lo.SomeBy(a.requests(), func(first request) bool {
		return lo.SomeBy(b.requests(), func(second request) bool {
			how := o.between[[2]*selection{first.selection, second.selection}]
			return how != 0 && how != same && how != separate
		})
	})
}

// findRivals takes the inventories of new nodes first, and their number.
func findRivals(demands []*Demand, inventories []inventory, o *overlaps, offered int) {
	if len(demands) < 2 {
		return
	}
	footprints := lo.Map(demands, func(d *Demand, _ int) []bitset.Set { return d.footprints(inventories) })
	for i, a := range demands {
		for j, b := range demands[:i] {
			var rivals bool
			if a.counted && b.counted {
				rivals = o.clash(a, b)
			} else {
				rivals = lo.SomeBy(lo.Range(len(inventories)), func(at int) bool {
					return footprints[i][at] != nil && footprints[j][at] != nil && footprints[i][at].Meets(footprints[j][at])
				})
			}
			if rivals || a.shuns(footprints[j][:offered], inventories) || b.shuns(footprints[i][:offered], inventories) {
				a.Rivals, b.Rivals = append(a.Rivals, b), append(b.Rivals, a)
			}
		}
	}
}

// footprints returns the devices that the demand might take of each inventory, or nil where it does not fit.
func (d *Demand) footprints(inventories []inventory) []bitset.Set {
	sets, requests := make([]bitset.Set, len(inventories)), d.consuming()
	for i, inv := range inventories {
		if d.copies[i] > 0 && len(inv.devices) > 0 {
			sets[i] = bitset.New(len(inv.devices))
			for _, r := range requests {
				sets[i].Or(inv.available(r.selection))
			}
		}
	}
	return sets
}

// shuns reports whether the demand needs a device plugin for devices that another takes from their driver.
func (d *Demand) shuns(footprints []bitset.Set, inventories []inventory) bool {
	for i, footprint := range lo.Ternary(len(d.plugins) > 0, footprints, nil) {
		for device := range footprint.All() {
			if slices.Contains(d.plugins, inventories[i].devices[device].driver) {
				return true
			}
		}
	}
	return false
}
