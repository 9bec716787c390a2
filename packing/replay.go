package packing

import (
	"slices"

	"github.com/samber/lo"
)

// replay is the last word on the rules between pods. With all the nodes in
// place, it schedules the pods again one at a time, as the scheduler would. A pod
// that must wait is retried later, and one whose turn never comes loses its node.
// It reports whether anything was lost.
func (a *attempt) replay() (changed bool) {
	pods := slices.DeleteFunc(slices.Clone(a.order), func(pod podID) bool { return a.hostOf[pod] == nil })
	stuck := a.playBack(pods)
	if len(stuck) > 0 && len(a.order) > 0 {
		// Some orders work only one way round, as when a pod must be the first of its group.
		was, waited := slices.Clone(a.order), lo.Keyify(stuck)
		if still := a.playBack(slices.Concat(stuck, was)); len(still) < len(stuck) && lo.EveryBy(still, func(pod podID) bool { return lo.HasKey(waited, pod) }) {
			stuck = still
		} else {
			stuck = a.playBack(pods)
		}
	}
	changed = len(stuck) > 0
	shrunk := map[*host]bool{}
	for _, pod := range a.reprieve(stuck) {
		a.misjudged = a.misjudged || a.hostOf[pod].site < a.offerCount
		shrunk[a.hostOf[pod]], a.hostOf[pod] = true, nil
	}
	hosts := len(a.hosts)
	a.hosts = slices.DeleteFunc(a.hosts, func(h *host) bool {
		switch {
		case h.site >= a.offerCount:
		case len(h.pods) == 0 && h.request == nil && !h.reprieved:
			a.refund(h)
			return true
		case shrunk[h], a.mayBeOversized(h):
			a.shrinkHost(h)
		}
		return false
	})
	return changed || len(a.hosts) < hosts
}

// playBack places the pods on their empty nodes, as nearly in order as it can, and returns those that are stuck.
func (a *attempt) playBack(pods []podID) []podID {
	a.order = a.order[:0]
	a.rewind()
	r := replayer{attempt: a, judges: map[*class]*judge{}}
	for len(pods) > 0 && a.ctx.Err() == nil {
		before := len(pods)
		if pods = r.pass(pods); len(pods) == before {
			break
		}
		for _, j := range r.judges {
			j.refreshHostFloors()
		}
	}
	r.noteDisruptive()
	return pods
}

// reprieve returns the stuck pods that lose their nodes. Where daemons count for a
// rule, the new nodes may be in each other's way, so only half of them go at a time.
func (a *attempt) reprieve(stuck []podID) []podID {
	var empty []*host
	for _, h := range a.newHosts() {
		if h.reprieved = false; len(h.pods) == 0 && h.request == nil {
			empty = append(empty, h)
		}
	}
	if !slices.ContainsFunc(stuck, func(pod podID) bool {
		return slices.ContainsFunc(a.classOf[pod].marks, func(m mark) bool { return m.column != nil && len(m.daemonSites) > 0 })
	}) {
		return stuck
	}
	for _, h := range empty[:len(empty)/2] {
		h.reprieved = true
	}
	return slices.DeleteFunc(stuck, func(pod podID) bool {
		if a.hostOf[pod].reprieved {
			a.order = append(a.order, pod)
		}
		return a.hostOf[pod].reprieved
	})
}

type replayer struct {
	*attempt
	judges map[*class]*judge
}

// pass places what it can, and returns the rest. Pods that wait for the same
// cell queue up, so that trying them again costs one verdict and not one each.
func (r *replayer) pass(pods []podID) (rest []podID) {
	type queueKey struct {
		class *class
		cell  int
	}
	var queues [][]podID
	index := map[queueKey]int{}
	for _, pod := range pods {
		switch placed, cellBlocked := r.try(pod); {
		case placed:
		case cellBlocked:
			c := r.classOf[pod]
			key := queueKey{c, cellAt(c.cells, r.hostOf[pod].site)}
			if _, known := index[key]; !known {
				index[key], queues = len(queues), append(queues, nil)
			}
			queues[index[key]] = append(queues[index[key]], pod)
		default:
			rest = append(rest, pod)
		}
	}
	for moved := true; moved && r.ctx.Err() == nil; {
		moved = false
		for i := range queues {
			for ; len(queues[i]) > 0; queues[i], moved = queues[i][1:], true {
				placed, cellBlocked := r.try(queues[i][0])
				if cellBlocked {
					break
				}
				if !placed {
					rest = append(rest, queues[i][0])
				}
			}
		}
		queues = slices.DeleteFunc(queues, func(queue []podID) bool { return len(queue) == 0 })
	}
	return append(rest, slices.Concat(queues...)...)
}

func (r *replayer) try(pod podID) (placed, cellBlocked bool) {
	c, h := r.classOf[pod], r.hostOf[pod]
	if len(c.marks) > 0 {
		j := r.judges[c]
		if j == nil {
			j = new(r.newJudge(c))
			j.refreshHostFloors()
			r.judges[c] = j
		}
		j.refresh()
		if v := j.consider(h.spot()); v.broken >= 0 {
			return false, j.blocksCell(v)
		}
	}
	r.place(pod, h)
	return true, false
}

// noteDisruptive records where a node would be a new and empty domain of a
// spread, so that no alternative opens one.
func (r *replayer) noteDisruptive() {
	bits := r.newBits()
	for c, j := range r.judges {
		for i, m := range c.marks {
			switch {
			case m.kind != spread || !m.holds || m.soft:
			case m.column == nil:
				if j.floors[i] > 0 && !c.buyable {
					bits.Or(m.counted.Set)
				}
			default:
				for d, sites := range r.domains(m.column) {
					if !slices.Contains(j.domains[i], int32(d)) {
						bits.Or(r.and(sites, m.counted).Set)
					}
				}
			}
		}
	}
	r.disruptive = r.intern(bits)
}
