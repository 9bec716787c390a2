package packing

import "slices"

const (
	// blockSize is the number of hosts that one entry of the room index covers.
	blockSize = 32
	// lookahead is the number of hosts that are compared to meet a pod's preferences.
	lookahead = 64
)

// roomIndex holds, for each block of hosts, at least the most room that one of
// them has in each resource. It lets a search skip the full parts of a cluster.
type roomIndex []vector

func (a *attempt) indexRooms() {
	a.rooms = make(roomIndex, (len(a.hosts)+blockSize-1)/blockSize)
	for block := range a.rooms {
		a.rooms[block] = a.resources.zero()
		a.indexBlock(block)
	}
}

func (a *attempt) indexBlock(block int) {
	most := a.rooms[block]
	clear(most)
	for _, h := range a.hosts[block*blockSize : min((block+1)*blockSize, len(a.hosts))] {
		// A host with no room for the smallest pod must not make its block look roomy.
		if !a.hasRoom(h, a.smallest, 1) {
			continue
		}
		for d, room := range a.bins[h.site].Room {
			most[d] = max(most[d], room-h.used[d])
		}
	}
}

// roomSearch walks the hosts once for a whole class.
type roomSearch struct {
	next int
	// found holds, by cell, the hosts behind next that may still take a pod.
	found [][]*host
}

// findRoom returns a host that the rules allow and that has room for copies pods, or nil.
func (d *drafter) findRoom(copies int) *host {
	if len(d.hosts) == 0 {
		return nil
	}
	if d.search.found == nil {
		d.search.found = make([][]*host, len(d.class.cells))
	}
	choice := roomChoice{drafter: d, copies: copies}
	for cell := range d.search.found {
		choice.lookIn(cell, 0)
	}
	for !choice.settled() {
		h := d.nextHost()
		if h == nil {
			break
		}
		cell := cellAt(d.class.cells, h.site)
		d.search.found[cell] = append(d.search.found[cell], h)
		choice.lookIn(cell, len(d.search.found[cell])-1)
	}
	return choice.best
}

func (d *drafter) nextHost() *host {
	for s := &d.search; s.next < len(d.hosts); {
		block := s.next / blockSize
		if !d.class.size.Within(d.rooms[block]) {
			s.next = (block + 1) * blockSize
			continue
		}
		h := d.hosts[s.next]
		s.next++
		if d.class.reach.Has(h.site) && d.hasRoom(h, d.class.size, 1) && !d.isUnwantedBurstable(h.site) {
			return h
		}
		if s.next%blockSize == 0 && d.stale[block] {
			d.indexBlock(block)
			d.stale[block] = false
		}
	}
	return nil
}

// isUnwantedBurstable keeps a pod off a new burstable node while it could have another.
func (d *drafter) isUnwantedBurstable(site int) bool {
	return d.burstable.Has(site) && !d.class.taste.wanted.Has(site) &&
		d.cheapest(d.and(d.and(d.class.reach, d.class.taste.wanted), d.onSale), d.class.size) >= 0
}

type roomChoice struct {
	*drafter
	copies   int
	best     *host
	missed   uint64
	compared int
}

func (c *roomChoice) settled() bool {
	return c.best != nil && (c.missed == 0 || c.compared >= lookahead)
}

// lookIn considers a cell's hosts from a position on, and forgets those that are of no more use.
func (c *roomChoice) lookIn(cell, from int) {
	found := &c.search.found[cell]
	for at := from; at < len(*found) && (at == from || !c.settled()); {
		h := (*found)[at]
		v := c.consider(h.spot())
		switch {
		case c.blocksCell(v):
			return
		case v.broken < 0 && c.hasRoom(h, c.class.size, 1):
			c.compare(h, v)
			at++
		case at == 0:
			*found = (*found)[1:]
		default:
			*found = slices.Delete(*found, at, at+1)
		}
	}
}

func (c *roomChoice) compare(h *host, v verdict) {
	missed := uint64(v.missed)
	for i, preferred := range c.class.taste.preferred {
		if !preferred.Has(h.site) {
			missed |= uint64(preferenceBit(i)) << 32
		}
	}
	c.compared++
	if (c.best == nil || missed < c.missed) && c.hasRoom(h, c.class.size, c.copies) {
		c.best, c.missed = h, missed
	}
}
