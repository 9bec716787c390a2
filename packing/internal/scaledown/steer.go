package scaledown

import (
	"cmp"
	"slices"

	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/internal/eviction"
	"github.com/fleetpack/fleetpack/internal/nodelabels"
)

// steer grades the nodes that new pods should avoid, so that they run empty. The scheduler
// would send those pods to the emptiest nodes, which are just the ones that we want back.
func steer(s *survey) {
	// Our taints would outweigh one by which somebody else keeps pods off a node.
	if s.options.NoSteering || slices.ContainsFunc(s.nodes, func(n node) bool { return n.shunned > n.steered && n.open() }) {
		return
	}
	type ranked struct {
		node  *node
		merit float64
	}
	spare, queues := map[*pool]float64{}, map[*pool][]ranked{}
	for _, n := range s.ours {
		if n.proposed || !n.open() && !n.idle || n.roomWorth == 0 {
			continue
		}
		if spare[n.pool] += n.roomWorth - n.usedWorth; n.couldGo() {
			queues[n.pool] = append(queues[n.pool], ranked{n, s.merit(n)})
		}
	}
	for p, queue := range queues {
		slices.SortFunc(queue, func(a, b ranked) int { return cmp.Or(cmp.Compare(b.merit, a.merit), a.node.index-b.node.index) })
		// The pool could do without its spare room now, and without as much again when those
		// nodes have gone. A node counts by its middle, and the last always takes pods.
		wanted, taken := 2*spare[p], 0.0
		for _, r := range queue[:len(queue)-1] {
			if middle := taken + r.node.roomWorth/2; middle < wanted {
				r.node.emptying = nodelabels.MaxEmptying - int(nodelabels.MaxEmptying*middle/wanted)
			}
			taken += r.node.roomWorth
		}
	}
}

// merit is what letting the node run empty brings in within the least horizon, as a share of its room's worth.
func (s *survey) merit(n *node) float64 {
	merit := float64(over(n.price(), leastHorizon)-s.evictionCost(n)) / n.roomWorth / leastHorizon.Hours()
	// A lead for the nodes that are avoided already keeps the taints from changing at each decision.
	lead := 0.03
	if !n.movesPods() {
		// It waits for its pods to end, which is a rough guess: the last of several ends about
		// twice as late as any one is expected to, and the later the fuller the node is.
		wait := lo.Ternary(n.facts.BusyUntil.IsZero(), leastHorizon, min(max(n.facts.BusyUntil.Sub(s.now), 0), longestHorizon))
		merit, lead = merit-2*wait.Hours()/leastHorizon.Hours()-n.usedWorth/n.roomWorth, 0.4
	}
	return merit + lead*float64(n.steered)/nodelabels.MaxEmptying
}

// couldGo reports whether the node would be given back if it were empty, and that would save anything.
func (n *node) couldGo() bool {
	return n.pool.Fault == nil && n.pool.RemovesEmpty && n.pool.Replicas == nil && n.facts.Request == nil && n.facts.Veto == "" &&
		n.price() > 0 && eviction.NodeAnnotation(n.Object) == ""
}
