package device

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/fleetpack/fleetpack/internal/dra"
	"github.com/fleetpack/fleetpack/packing/internal/bitset"
)

// inventory is the devices of one node, or of all the new nodes that are alike.
type inventory struct {
	*hardware
	free bitset.Set
}

// hardware is an inventory, whatever is allocated.
type hardware struct {
	matcher dra.Matcher
	sheets  []*sheet
	devices []placed
	// incomplete is true while a pool lacks slices, so that nobody can have all of anything.
	incomplete bool
	// advertised has the extended resources that device plugins hand out.
	advertised corev1.ResourceList
	// unplugged names the stock driver that runs in place of its device plugin, if that is known.
	unplugged  string
	picks      map[*selection]*pick
	attributes map[string][]dra.Value
}

type placed struct {
	*sheet
	*resourcev1.Device
}

// pick is what a selection makes of some hardware.
type pick struct {
	selected, usable bitset.Set
	// elsewhere is true for an extended resource that is not the devices' to meet.
	elsewhere bool
	divisible bool
	err       error
}

func (s *Store) newInventory(sheets []*sheet) inventory {
	h := &hardware{matcher: s.Matcher, sheets: sheets, picks: map[*selection]*pick{}, attributes: map[string][]dra.Value{}}
	for _, own := range sheets {
		for i := range own.devices {
			h.devices = append(h.devices, placed{own, &own.devices[i]})
		}
	}
	free := bitset.New(len(h.devices))
	for i, d := range h.devices {
		if d.pool == "" || !s.Held(dra.DeviceID{Driver: d.driver, Pool: d.pool, Device: d.Name}) {
			free.Add(i)
		}
	}
	return inventory{h, free}
}

func (h *hardware) pick(sel *selection) *pick {
	if p := h.picks[sel]; p != nil {
		return p
	}
	p, offset := &pick{selected: bitset.New(len(h.devices)), usable: bitset.New(len(h.devices))}, 0
	for _, own := range h.sheets {
		m := own.match(sel, h.matcher)
		for _, i := range m.selected {
			p.selected.Add(offset + i)
		}
		for _, i := range m.usable {
			p.usable.Add(offset + i)
		}
		p.divisible, p.err, offset = p.divisible || m.divisible, cmp.Or(p.err, m.err), offset+len(own.devices)
	}
	amount := h.advertised[sel.resource]
	p.elsewhere = sel.resource != "" && (amount.Sign() > 0 || p.selected.Count() == 0 && sel.resource != dra.ClassResource(sel.class))
	// The scheduler gives up on a selector that fails for any device.
	if p.elsewhere || p.err != nil {
		clear(p.selected)
		clear(p.usable)
	}
	h.picks[sel] = p
	return p
}

// available returns the devices that a selection could be given now.
func (inv inventory) available(sel *selection) bitset.Set {
	set := slices.Clone(inv.pick(sel).usable)
	set.And(inv.free)
	return set
}

// without returns what some pods leave. One that finds no devices takes none.
func (inv inventory) without(pods [][]*claim) inventory {
	for _, claims := range pods {
		inv, _ = inv.allocate(claims)
	}
	return inv
}

// mostCopies is more pods than a node can run.
const mostCopies = 1024

// copies counts, up to most, the pods with some claims that get their devices one after another.
func (inv inventory) copies(claims []*claim, most int) int {
	for count := range most {
		rest, fits := inv.allocate(claims)
		switch {
		case !fits:
			return count
		case slices.Equal(rest.free, inv.free):
			return most
		}
		inv = rest
	}
	return most
}
