package placement

import (
	"context"
	"slices"

	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/packing/internal/compile"
	"github.com/fleetpack/fleetpack/packing/internal/constraint"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// replay is the last word on the rules between pods. With all the nodes in
// place, it schedules the pods again one at a time, as the scheduler would. A pod
// that must wait is retried later, and one whose turn never comes loses its node.
// It reports whether anything was lost.
func replay(ctx context.Context, l *layout) (changed bool) {
	pods := slices.DeleteFunc(slices.Clone(l.order), func(pod compile.PodID) bool { return l.hostOf[pod] == nil })
	stuck := playBack(ctx, l, pods)
	if len(stuck) > 0 && len(l.order) > 0 {
		// Some orders work only one way round, as when a pod must be the first of its group.
		was, waited := slices.Clone(l.order), lo.Keyify(stuck)
		still := playBack(ctx, l, slices.Concat(stuck, was))
		if len(still) < len(stuck) && lo.EveryBy(still, func(pod compile.PodID) bool { return lo.HasKey(waited, pod) }) {
			stuck = still
		} else {
			stuck = playBack(ctx, l, pods)
		}
	}
	changed = len(stuck) > 0
	lighter := map[*host]bool{}
	for _, pod := range reprieve(l, stuck) {
		l.misjudged = l.misjudged || !l.targets.IsNode(l.hostOf[pod].target)
		lighter[l.hostOf[pod]], l.hostOf[pod] = true, nil
	}
	kept := slices.DeleteFunc(l.newHosts(), func(h *host) bool {
		switch {
		case len(h.pods) == 0 && h.request == nil && !h.reprieved:
			l.ledger.refund(h)
			changed = true
			return true
		case lighter[h], mayBeOversized(l, h):
			shrink(l, h)
		}
		return false
	})
	l.hosts = l.hosts[:l.existing+len(kept)]
	return changed
}

// playBack places the pods on their empty nodes, as nearly in order as it can, and returns those that are stuck.
func playBack(ctx context.Context, l *layout, pods []compile.PodID) []compile.PodID {
	l.rewind()
	r := replayer{l, map[*compile.Class]*judge{}}
	for len(pods) > 0 && ctx.Err() == nil {
		before := len(pods)
		if pods = r.pass(ctx, pods); len(pods) == before {
			break
		}
		for _, j := range r.judges {
			j.refreshHostFloors()
		}
	}
	l.disruptive = r.disruptive()
	return pods
}

// reprieve returns the stuck pods that lose their nodes. Where daemons count for a
// constraint, the new nodes may be in each other's way, so only half of them go at a time.
func reprieve(l *layout, stuck []compile.PodID) []compile.PodID {
	var empty []*host
	for _, h := range l.newHosts() {
		if h.reprieved = false; len(h.pods) == 0 && h.request == nil {
			empty = append(empty, h)
		}
	}
	if !slices.ContainsFunc(stuck, func(pod compile.PodID) bool {
		return slices.ContainsFunc(l.classOf(pod).Roles, func(r constraint.Role) bool { return r.Column != nil && len(r.Daemons) > 0 })
	}) {
		return stuck
	}
	for _, h := range empty[:len(empty)/2] {
		h.reprieved = true
	}
	return slices.DeleteFunc(stuck, func(pod compile.PodID) bool {
		if l.hostOf[pod].reprieved {
			l.order = append(l.order, pod)
		}
		return l.hostOf[pod].reprieved
	})
}

type replayer struct {
	layout *layout
	judges map[*compile.Class]*judge
}

// pass places what it can, and returns the rest. Pods that wait for the same
// subdomain queue up, so that trying them again costs one verdict and not one each.
func (r replayer) pass(ctx context.Context, pods []compile.PodID) (rest []compile.PodID) {
	type queueKey struct {
		class     *compile.Class
		subdomain *target.Set
	}
	var queues [][]compile.PodID
	index := map[queueKey]int{}
	for _, pod := range pods {
		switch placed, blocked := r.try(pod); {
		case placed:
		case blocked:
			c := r.layout.classOf(pod)
			key := queueKey{c, subdomainOf(c.Profile, r.layout.hostOf[pod].target)}
			if _, known := index[key]; !known {
				index[key], queues = len(queues), append(queues, nil)
			}
			queues[index[key]] = append(queues[index[key]], pod)
		default:
			rest = append(rest, pod)
		}
	}
	for moved := true; moved && ctx.Err() == nil; {
		moved = false
		for i := range queues {
			for ; len(queues[i]) > 0; queues[i], moved = queues[i][1:], true {
				placed, blocked := r.try(queues[i][0])
				if blocked {
					break
				}
				if !placed {
					rest = append(rest, queues[i][0])
				}
			}
		}
		queues = slices.DeleteFunc(queues, func(queue []compile.PodID) bool { return len(queue) == 0 })
	}
	return append(rest, slices.Concat(queues...)...)
}

func (r replayer) try(pod compile.PodID) (placed, subdomainBlocked bool) {
	c, h := r.layout.classOf(pod), r.layout.hostOf[pod]
	if len(c.Roles) > 0 {
		j := r.judges[c]
		if j == nil {
			j = new(newJudge(r.layout, c))
			j.refreshHostFloors()
			r.judges[c] = j
		}
		j.refresh()
		if v := j.consider(h.spot()); v.broken >= 0 {
			return false, j.blocksSubdomain(v)
		}
	}
	r.layout.place(pod, h)
	return true, false
}

// disruptive returns, for each spread, where a node would be a new and empty domain, so that no alternative opens one.
func (r replayer) disruptive() map[*target.Set]bool {
	found := map[*target.Set]bool{}
	for c, j := range r.judges {
		for i, role := range c.Roles {
			switch {
			case !holdsSpread(role) || role.Soft || j.floors[i] == 0 && len(role.Daemons) == 0:
			case role.Column == nil:
				if j.floors[i] > 0 && (role.Actual || !c.Buyable) {
					found[role.Counted] = true
				}
			case len(role.Daemons) > 0 || r.layout.census.most(role.Constraint) > role.MaxSkew:
				found[j.uncounted(i)] = true
			}
		}
	}
	return found
}
