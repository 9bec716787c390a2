package placement

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// balanceZones moves each new node's first choice to the zone in which its pool has
// the fewest nodes, among those that sell its type at its price and that no rule minds.
func balanceZones(l *layout) {
	if l.problem.Cluster.Options.MinNodes < 2 || len(l.newHosts()) == 0 {
		return
	}
	type place struct {
		pool *target.Pool
		zone string
	}
	t, nodes := l.targets, map[place]int{}
	placeOf := func(id target.ID) place { return place{t.Pool(id), t.Offering(id).Zone} }
	for _, h := range l.hosts[:l.existing] {
		n := l.problem.Cluster.Nodes[h.target.Index()]
		nodes[place{n.Pool, n.Labels[corev1.LabelTopologyZone]}]++
	}
	// A gang's nodes stay together, so that one request with a minimum covers them.
	equals := map[*host][]target.ID{}
	for _, g := range l.problem.Gangs {
		for _, pod := range g.Pods {
			if h := l.hostOf[pod]; h != nil && equals[h] == nil {
				equals[h] = []target.ID{h.target}
			}
		}
	}
	for _, h := range l.newHosts() {
		if equals[h] == nil {
			equals[h] = equalOfferings(l, h)
		}
	}
	// The nodes with the least choice go first, so that the others make up for them.
	for _, h := range slices.SortedStableFunc(slices.Values(l.newHosts()), func(a, b *host) int { return len(equals[a]) - len(equals[b]) }) {
		best := slices.MinFunc(equals[h], func(a, b target.ID) int { return nodes[placeOf(a)] - nodes[placeOf(b)] })
		if at := slices.Index(h.required, best); at >= 0 {
			h.required[at] = h.target
		}
		l.retarget(h, best)
		nodes[placeOf(best)]++
	}
}

// equalOfferings starts with the node's own.
func equalOfferings(l *layout, h *host) []target.ID {
	t, equal := l.targets, []target.ID{h.target}
	_, wanted := substitutes(l, h)
	for id := range wanted.From(h.target) {
		if t.Price(id) > t.Price(h.target) {
			break
		}
		if id != h.target && t.TypeNumber(id) == t.TypeNumber(h.target) && h.load().Within(t.Room(id)) {
			equal = append(equal, id)
		}
	}
	return equal
}
