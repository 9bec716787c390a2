package target

import (
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
)

// devicePrefix makes a resource of some devices.
const devicePrefix = "devices of "

// DeviceResource names one that only the plan knows.
func DeviceResource(name string) corev1.ResourceName { return corev1.ResourceName(devicePrefix + name) }

// Devices says what targets have for device claims, by a number that is equal for those that have the same.
type Devices interface {
	OfType(pool *Pool, typeNumber int) int
	OfNode(index int) int
	// Equip sets the room in each resource that devices decide.
	Equip(number int, resources Resources, room Vector)
}

func (b *block) devicesOf(devices Devices, member int) int {
	if b.pool == nil {
		return devices.OfNode(member)
	}
	return devices.OfType(b.pool, int(b.pool.Listing.typeOf[member]))
}

// equip gives the block rooms of its own, since the others outlast the problem.
func (b *block) equip(devices Devices, resources Resources) {
	b.rooms = &rooms{slices.Clone(b.bins), map[*subset]*search{}}
	// The offerings of a type share a vector.
	equipped := map[*int64]Vector{}
	for i := range b.bins {
		shared := &b.bins[i].Room[0]
		if equipped[shared] == nil {
			equipped[shared] = slices.Clone(b.bins[i].Room)
			devices.Equip(b.devicesOf(devices, i), resources, equipped[shared])
		}
		b.bins[i].Room = equipped[shared]
	}
}

// Equipped returns the targets whose devices are enough for something.
func (t *Table) Equipped(devices Devices, enough func(number int) bool) *Set {
	return t.All.And(t.build(func(b *block) *subset {
		return b.where(func(i int) bool { return enough(b.devicesOf(devices, i)) })
	}))
}

// Types returns the listing's, in the order of [Table.TypeNumber].
func (l *Listing) Types() []*instancetypes.InstanceType { return l.types }

// TypeMayMeet is false only if the labels of a type and the pool rule out some conditions.
func (p *Pool) TypeMayMeet(t *instancetypes.InstanceType, conditions Conditions) bool {
	mayMeet := func(r instancetypes.Requirement) bool {
		return p.TypeMeets(t, r) || IsOfferingLabel(r.Key) || !p.isDecidedByCloud(r.Key) && !lo.HasKey(p.fixedLabels, r.Key)
	}
	return lo.EveryBy(conditions, func(c Condition) bool {
		return lo.SomeBy(c.Terms, func(term instancetypes.Requirements) bool { return lo.EveryBy(term, mayMeet) })
	})
}
