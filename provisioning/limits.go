package provisioning

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fleetpack/fleetpack/internal/dra"
	"github.com/fleetpack/fleetpack/packing"
)

// giveUp calls a retirement off, unless that would leave a pool above its limits: a leaving
// node does not count, so its share may have been spent. Then the replacements go, if they
// are unused and that is enough. If not, the retirement goes on, as one that must.
func (t *terminator) giveUp(v *view, out *report, fleet *tracker, p party, cause string) {
	if len(p.members) == 0 {
		return
	}
	vetoed := slices.ContainsFunc(p.members, func(m *machine) bool { return m.node != nil && m.vetoed(v) || m.shifted() })
	unused := slices.DeleteFunc(slices.Clone(p.replacements), func(m *machine) bool {
		return m == nil || m.instance == nil || !m.staying() || m.occupied(v)
	})
	switch {
	case !p.wouldExceedLimits(v, fleet, nil):
		unused = nil
	case !vetoed && p.wouldExceedLimits(v, fleet, unused):
		p.voluntary = false
		return
	}
	t.callOff(v, out, p, cause)
	for _, m := range unused {
		t.force(v, out, fleet, finding{machine: m, reason: DisruptionReleased, cause: "the node that it was to replace stays, and the pool is at its limit"})
	}
}

// wouldExceedLimits reports whether keeping the party's nodes, and all others but those
// that are left out, passes a limit of a pool that has launched since they began to leave.
func (p party) wouldExceedLimits(v *view, fleet *tracker, leftOut []*machine) bool {
	return slices.ContainsFunc(p.members, func(member *machine) bool {
		pool := v.pools[member.pool]
		if pool == nil || len(pool.Limits) == 0 {
			return false
		}
		kept := fleet.where(func(m *machine) bool {
			return m.pool == pool.Name && (m.staying() && !slices.Contains(leftOut, m) || slices.Contains(p.members, m))
		})
		if !slices.ContainsFunc(kept, func(m *machine) bool { return m.staying() && m.bornAt.Add(clockSkew) >= p.since }) {
			return false // The limit has been lowered, which is no reason to drain a node that must stay.
		}
		for name, limit := range pool.Limits {
			var total resource.Quantity
			for _, m := range kept {
				total.Add(m.capacity(v, name))
			}
			if total.Cmp(limit) > 0 {
				return true
			}
		}
		return false
	})
}

func (m *machine) capacity(v *view, name corev1.ResourceName) resource.Quantity {
	var ofNode, ofType corev1.ResourceList
	if m.node != nil {
		ofNode = m.node.Status.Capacity
	}
	if t := m.instanceType(v); t != nil {
		ofType = t.Capacity
	}
	return chargeFor(name, ofNode, ofType)
}

// chargeFor returns what a machine uses of a limit. Its Node may not report a device yet.
func chargeFor(name corev1.ResourceName, ofNode, ofType corev1.ResourceList) resource.Quantity {
	if name == packing.ResourceNodes {
		return *resource.NewQuantity(1, resource.DecimalSI)
	}
	name = dra.CountedAs(name)
	if amount := ofNode[name]; !amount.IsZero() {
		return amount
	}
	return ofType[name]
}
