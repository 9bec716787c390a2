package device

import (
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/internal/dra"
	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing/internal/bitset"
	"github.com/fleetpack/fleetpack/packing/internal/reason"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// Survey is what every target has for the demands of one problem. It is a [target.Devices].
type Survey struct {
	fleet   *Fleet
	demands []*Demand
	// inventories has those of new nodes, and then one for each host.
	inventories []inventory
	// supplies has, for each resource that devices decide, what an inventory has of it.
	supplies map[corev1.ResourceName]func(index int) (amount int64, decided bool)
}

// Presence is a host's part in a problem.
type Presence struct {
	Host
	// Open is true if the host takes pods, and Arriving has those that are on their way to it.
	Open     bool
	Arriving []Pod
}

// Survey completes the demands. With moving, some pod that runs depends on the answer.
func (ds *Demands) Survey(fleet *Fleet, hosts []Presence, moving bool) *Survey {
	s := &Survey{fleet: fleet, demands: ds.list, inventories: slices.Clone(fleet.offered), supplies: map[corev1.ResourceName]func(int) (int64, bool){}}
	nothing := fleet.newInventory(nil)
	for _, h := range hosts {
		inv := nothing
		if h.Open {
			inv = fleet.inventoryOf(h.Host, !moving).without(fleet.takenByAll(h.Arriving, h.Name))
		}
		s.inventories = append(s.inventories, inv)
	}
	overlaps := newOverlaps(s.demands, s.inventories)
	for _, d := range s.demands {
		d.counted = d.isSum() && !overlaps.clash(d, d)
		d.copies = lo.Map(s.inventories, func(inv inventory, _ int) int { return d.fits(inv) })
		d.takeClasses()
		s.open(d)
	}
	s.measure(overlaps)
	findRivals(s.demands, s.inventories, overlaps, len(fleet.offered))
	return s
}

// open lifts the limit on the resources that the demand's devices stand in for.
func (s *Survey) open(d *Demand) {
	for _, r := range d.requests() {
		if s.supplies[dra.ClassResource(r.class)] = unlimited; r.resource != "" && r.resource != dra.ClassResource(r.class) {
			s.supplies[r.resource] = func(i int) (int64, bool) { return kube.Unlimited, !s.inventories[i].pick(r.selection).elsewhere }
		}
	}
}

func unlimited(int) (int64, bool) { return kube.Unlimited, true }

// measure makes a resource of each group of selections that draw on the same devices, and of each other demand.
func (s *Survey) measure(overlaps *overlaps) {
	for i, group := range overlaps.groups() {
		name := target.DeviceResource(fmt.Sprint("group ", i))
		s.supplies[name] = func(index int) (int64, bool) { return s.inventories[index].supplyOf(group), true }
		for _, d := range s.demands {
			for _, r := range d.consuming() {
				if d.counted && slices.Contains(group, r.selection) {
					d.Takes.AddAmount(name, int64(r.count))
				}
			}
		}
	}
	for _, d := range s.demands {
		if name := target.DeviceResource(fmt.Sprint("demand ", d.ID)); !d.counted {
			s.supplies[name] = func(index int) (int64, bool) { return int64(d.copies[index]), true }
			d.Takes.AddAmount(name, 1)
		}
	}
}

func (inv inventory) supplyOf(group []*selection) int64 {
	devices := bitset.New(len(inv.devices))
	for _, sel := range group {
		devices.Or(inv.available(sel))
	}
	if devices.Count() == 0 && slices.ContainsFunc(group, func(sel *selection) bool { return inv.pick(sel).elsewhere }) {
		return kube.Unlimited
	}
	return int64(devices.Count())
}

// OfType numbers what a new node has, the same for those that have the same.
func (s *Survey) OfType(pool *target.Pool, typeNumber int) int {
	return s.fleet.ofTypes[pool][typeNumber]
}

// OfNode numbers what a host has.
func (s *Survey) OfNode(index int) int { return len(s.fleet.offered) + index }

// Equip sets the room in each resource that devices decide.
func (s *Survey) Equip(number int, resources target.Resources, room target.Vector) {
	for d, name := range resources {
		if supply := s.supplies[name]; supply != nil {
			if amount, decided := supply(number); decided {
				room[d] = amount
			}
		}
	}
}

// Reach returns the targets that have the devices for one such pod.
func (s *Survey) Reach(d *Demand, t *target.Table) *target.Set {
	return t.Equipped(s, func(number int) bool { return d.copies[number] > 0 })
}

// Fault returns a reason if only devices that no plan counts could meet the demand.
func (s *Survey) Fault(d *Demand) *reason.Reason {
	if slices.ContainsFunc(d.copies, func(count int) bool { return count > 0 }) {
		return nil
	}
	for _, r := range d.requests() {
		switch {
		case s.fleet.remote(r.selection):
			return refusal(fmt.Errorf("a claim for devices of class %s that belong to no one node %w", r.class, dra.ErrUnsupported))
		case slices.ContainsFunc(s.inventories, func(inv inventory) bool { return inv.pick(r.selection).divisible }):
			return refusal(fmt.Errorf("a claim for devices of class %s that share counters or allow multiple allocations %w", r.class, dra.ErrUnsupported))
		}
	}
	return nil
}

// Miss describes the instance types that are out of the demand's reach.
func (s *Survey) Miss(d *Demand) string {
	message := "without " + d.String()
	if at := slices.IndexFunc(s.fleet.offered, d.lacksPlugin); at >= 0 {
		message = lo.Ternary(len(d.claims) > 0, message+", or ", "") + "with the DRA driver " + s.fleet.offered[at].unplugged + " in place of the device plugin"
	}
	for _, r := range d.requests() {
		for _, inv := range s.fleet.offered {
			if err := inv.pick(r.selection).err; err != nil {
				cause, _, _ := strings.Cut(err.Error(), "\n")
				return fmt.Sprintf("%s (a selector fails on what is known of new nodes: %s)", message, cause)
			}
		}
	}
	return message
}
