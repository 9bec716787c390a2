package packing

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/eviction"
	"github.com/fleetpack/fleetpack/internal/nodelabels"
)

func shrinkRecheck(ctx context.Context, input ScaleDownInput, proposal Proposal) ([]Blocker, error) {
	if err := errors.Join(input.validate(), proposal.validate(), ctx.Err()); err != nil {
		return nil, err
	}
	s, err := newShrinker(input.without(proposal))
	if err != nil {
		return nil, err
	}
	nodes := s.nodesOf(proposal)
	blockers := s.recheckNodes(proposal, nodes)
	if len(blockers) > 0 || len(nodes) == 0 || proposal.Reason.Forced() {
		return blockers, nil
	}
	trial := s.newTrial(nodes, proposal.Reason)
	s.recheckReplacements(trial, proposal)
	if len(trial.blockers) == 0 && (trial.needsPlan() || proposal.Reason == DisruptionEmpty) {
		err = s.recheckRoom(ctx, trial, proposal)
	}
	return trial.blockers, err
}

func (p Proposal) validate() error {
	switch {
	case !p.Reason.budgeted() && !p.Reason.Forced() && p.Reason != DisruptionUnhealthy:
		return fmt.Errorf("the proposal's reason %q is unknown", p.Reason)
	case len(p.Nodes) == 0 || slices.Contains(p.Nodes, nil):
		return errors.New("the proposal has no nodes, or a nil one")
	case slices.ContainsFunc(p.Replacements, func(n Node) bool { return n.InstanceType == nil }):
		return errors.New("the proposal has a replacement with no instance type")
	}
	return nil
}

// without returns the input as it would be had the proposal not been started.
func (in ScaleDownInput) without(proposal Proposal) ScaleDownInput {
	own := map[string]bool{}
	for _, node := range proposal.Nodes {
		own[node.Name] = true
	}
	in.Input.Leaving = slices.DeleteFunc(slices.Clone(in.Input.Leaving), func(name string) bool { return own[name] })
	in.UnderWay = slices.DeleteFunc(slices.Clone(in.UnderWay), func(p Proposal) bool {
		return slices.ContainsFunc(p.Nodes, func(node *corev1.Node) bool { return own[node.Name] })
	})
	in.UnderWay = append(in.UnderWay, Proposal{Launched: proposal.Launched})
	in.Input.Cluster.Nodes = slices.Clone(in.Input.Cluster.Nodes)
	for i, node := range in.Input.Cluster.Nodes {
		if own[node.Name] {
			staying := *node
			staying.DeletionTimestamp = nil
			staying.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(t corev1.Taint) bool { return t.Key == nodelabels.LeavingTaint })
			in.Input.Cluster.Nodes[i] = &staying
		}
	}
	return in
}

// recheckNodes applies the rules by which the nodes were chosen.
func (s *shrinker) recheckNodes(proposal Proposal, nodes []*shrinkNode) []Blocker {
	var blockers []Blocker
	for _, node := range proposal.Nodes {
		if n := s.byID[node.Name]; n != nil && (n.pool == nil || !slices.Contains(nodes, n)) {
			blockers = append(blockers, n.blocker(BlockedChanged, nil, "the node is not ours, or not the one that was proposed"))
		}
	}
	if len(blockers) > 0 {
		return blockers
	}
	for _, n := range nodes {
		switch own := s.blockers(n, proposal.Reason); {
		case s.cause(n, proposal.Reason) == "":
			blockers = append(blockers, n.blocker(BlockedChanged, nil, "the node is no longer %s", proposal.Reason))
		case len(own) > 0:
			blockers = append(blockers, own...)
		default:
			blockers = append(blockers, s.conflicts(s.quota, n, proposal.Reason)...)
		}
		s.quota.charge(n)
		if n.countsAsReplica() {
			n.pool.staying--
		}
	}
	return blockers
}

// recheckReplacements checks that the replacements are ready, and what they cost.
func (s *shrinker) recheckReplacements(t *shrinkTrial, proposal Proposal) {
	var cost instancetypes.Price
	if len(proposal.Launched) == 0 {
		for _, node := range proposal.Replacements {
			cost += slices.Max(node.prices())
		}
	} else if len(proposal.Launched) < len(proposal.Replacements) {
		t.block(BlockedNotReady, "only %d of the %d replacements are launched", len(proposal.Launched), len(proposal.Replacements))
	}
	for _, id := range proposal.Launched {
		if n := s.byID[id]; n == nil || n.unready || n.warming && !n.starting || n.departed() || n.facts.Interrupted || n.Spec.Unschedulable {
			t.block(BlockedNotReady, "replacement %s is not ready", id)
		} else {
			cost += n.price()
		}
	}
	// The minimum was met when the money was committed. From here on any saving
	// beats giving up, so that a small change in prices does not waste a launch.
	if price := t.price(); t.Reason == DisruptionUnderutilized && len(t.blockers) == 0 && cost >= price {
		t.block(BlockedSaving, "going from %s to %s would save nothing", price, cost)
	}
}

// recheckRoom checks that the pods still fit with no further launch, and that no
// other pod has come to need the nodes.
func (s *shrinker) recheckRoom(ctx context.Context, t *shrinkTrial, proposal Proposal) error {
	ids, launching := s.setAside(proposal)
	if t.Reason != DisruptionEmpty {
		for _, n := range t.nodes {
			n.closed = true
		}
	}
	if err := s.settle(ctx); err != nil {
		return err
	}
	if t.Reason == DisruptionEmpty {
		for _, n := range t.nodes {
			if n.awaited {
				t.blockers = append(t.blockers, n.awaitedBlocker())
			}
		}
		return nil
	}
	for _, n := range s.find(ids) {
		n.closed, n.starting, n.warming = false, false, false
	}
	input := s.trialInput(t.nodes)
	input.Launching, input.Assignments = launching, map[types.NamespacedName]string{}
	proposal.assign(input.Assignments, ids)
	plan, err := Pack(ctx, input)
	if err != nil {
		return err
	}
	t.adopt(plan)
	for _, node := range plan.Nodes {
		if len(node.Pods) > 0 {
			t.block(BlockedNoRoom, "pod %s would need another new node", eviction.Name(node.Pods[0]))
			t.blockers[len(t.blockers)-1].Pod = node.Pods[0]
		}
	}
	return nil
}

// setAside keeps the proposal's replacements from other pods. It returns their
// IDs, and those of them that are still to come or still held.
func (s *shrinker) setAside(proposal Proposal) (ids []string, launching []LaunchingNode) {
	if len(proposal.Launched) == 0 {
		for i, node := range proposal.Replacements {
			ids = append(ids, fmt.Sprintf("fleetpack://replacement-%d", i))
			launching = append(launching, node.launching(ids[i]))
		}
		return ids, launching
	}
	for _, n := range s.find(proposal.Launched) {
		n.closed = true
	}
	var others []LaunchingNode
	for _, node := range s.input.Launching {
		if slices.Contains(proposal.Launched, node.ProviderID) {
			launching = append(launching, node)
		} else {
			others = append(others, node)
		}
	}
	s.input.Launching = others
	return proposal.Launched, launching
}
