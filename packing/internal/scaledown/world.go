package scaledown

import (
	"context"
	"maps"
	"slices"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/packing/internal/compile"
	"github.com/fleetpack/fleetpack/packing/internal/placement"
	"github.com/fleetpack/fleetpack/packing/internal/rehearsal"
)

// world is the cluster that trials start from. Nothing is pending in it: each pod that
// is on its way has its room, and each node that is on its way is there and takes no more.
//
// The nodes of accepted proposals stay in it, closed, beside their replacements.
// So a later proposal holds whether or not the earlier ones are carried out.
type world struct {
	survey *survey
	// cluster lacks the nodes in coming until a trial needs them.
	cluster  *compile.Cluster
	coming   []*compile.Node
	arrivals []compile.Arrival

	// moved is true once a proposal moves pods, and tangled once one moves pods
	// with topology rules that reach beyond a node. Room can be set aside, but
	// such rules hold for only one outcome, so that proposal must be the only move.
	moved, tangled bool
	// shrunk is true once there is any proposal. Even an empty node has daemons,
	// which a pod with affinity may be counting on.
	shrunk bool
}

// newWorld plans the pods that need room whatever we decide.
func newWorld(ctx context.Context, s *survey, underWay []Ongoing) (*world, error) {
	w, change := &world{survey: s, cluster: s.cluster}, s.cluster.AsItIs()
	busy := len(change.Pending) > 0 || len(change.Requests) > 0
	for i := range s.nodes {
		switch n := &s.nodes[i]; {
		case n.departed():
			change.States[i], busy = compile.Leaving, busy || len(n.evicted) > 0
		case n.closed:
			change.States[i] = compile.Closed
		default:
			change.States[i] = compile.Open
		}
	}
	if !busy {
		return w, nil
	}
	change.Assignments = map[types.NamespacedName]string{}
	for i := range underWay {
		underWay[i].assign(change.Assignments, underWay[i].Launched)
	}
	maps.Copy(change.Assignments, s.cluster.Input.Assignments)
	solution, err := w.solve(ctx, change)
	if err != nil {
		return nil, err
	}
	for _, nominated := range solution.Problem.Nominated {
		w.expectPods(nominated.Node, nominated.Pod)
	}
	w.expect(solution.Existing, solution.Nodes)
	return w, nil
}

func (w *world) solve(ctx context.Context, change compile.Change) (*placement.Solution, error) {
	cluster := w.current()
	if change.Optional && cluster.Options.Effort == 0 && len(change.Requests)+lo.Count(change.States, compile.Leaving) <= fewNodes {
		// Most such trials fail, and the scheduler would not follow the last percent of one that does not.
		cluster = new(*cluster)
		cluster.Options = new(*cluster.Options)
		cluster.Options.Effort = -1
	}
	problem, err := cluster.Problem(ctx, change)
	if err != nil {
		return nil, err
	}
	return placement.Solve(ctx, problem, false)
}

func (w *world) current() *compile.Cluster {
	if len(w.coming) > 0 {
		w.cluster, w.coming = w.cluster.With(w.coming...), nil
	}
	return w.cluster
}

func (w *world) states() []compile.State {
	states := slices.Repeat([]compile.State{compile.Closed}, len(w.cluster.Nodes)+len(w.coming))
	for i := range w.survey.nodes {
		if n := &w.survey.nodes[i]; n.departed() {
			states[i] = compile.Gone
		} else if n.open() {
			states[i] = compile.Open
		}
	}
	return states
}

// without returns the question of where the pods of some nodes would go.
func (w *world) without(nodes []*node, reason Reason) compile.Change {
	change := compile.Change{States: w.states(), Arrivals: w.arrivals, IgnorePreferences: w.cluster.Options.IgnorePreferences, Optional: reason == Underutilized}
	for _, n := range nodes {
		change.States[n.index] = compile.Leaving
	}
	return change
}

// expect adds a plan's outcome.
func (w *world) expect(existing []placement.Existing, planned []placement.Node) {
	for _, e := range existing {
		w.expectPods(e.Index, e.Pods...)
	}
	for i := range planned {
		n := w.cluster.Expect(new(planned[i].Launching("")))
		n.Planned = true
		// A limit is charged for the largest alternative.
		for _, limit := range n.Pool.Budgets {
			for _, alternative := range planned[i].Alternatives {
				n.Capacity.AddAmount(limit.Resource, max(limit.ChargeForType(alternative.InstanceType)-limit.ChargeFor(&n.Capacity), 0))
			}
		}
		w.expectPods(w.add(n), planned[i].Pods...)
	}
}

// add returns the node's index.
func (w *world) add(n *compile.Node) int {
	w.coming = append(w.coming, n)
	return len(w.cluster.Nodes) + len(w.coming) - 1
}

func (w *world) expectPods(index int, pods ...*compile.Pod) {
	for _, pod := range pods {
		if w.arrivals = append(w.arrivals, compile.Arrival{Pod: pod, Node: index}); index < len(w.survey.nodes) {
			n := &w.survey.nodes[index]
			n.awaited, n.arriving = true, n.arriving.Plus(rehearsal.SizeOf(&pod.Requests))
		}
	}
}

// defers reports whether the node must wait for a later decision.
func (w *world) defers(n *node, reason Reason) bool {
	return n.needsPlan(reason) && (w.tangled || w.moved && n.tangled) || w.shrunk && n.needsPartner
}

// accept makes a trial a part of the world.
func (w *world) accept(t *trial) {
	w.shrunk = true
	for _, n := range t.nodes {
		if n.closed = true; n.needsPlan(t.Reason) {
			w.moved, w.tangled = true, w.tangled || n.tangled
		}
	}
	w.expect(t.Existing, t.Replacements)
}
