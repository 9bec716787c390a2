package packing

import (
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/packing/internal/compile"
	"github.com/fleetpack/fleetpack/packing/internal/placement"
	"github.com/fleetpack/fleetpack/packing/internal/reason"
	"github.com/fleetpack/fleetpack/packing/internal/scaledown"
)

// convert maps a list, and keeps an empty one nil.
func convert[From, To any](list []From, each func(From) To) []To {
	if len(list) == 0 {
		return nil
	}
	return lo.Map(list, func(item From, _ int) To { return each(item) })
}

func planOf(s *placement.Solution) *Plan {
	// The pods of one class share their reason.
	reasons := map[*reason.Reason]Reason{}
	leftOut := func(left compile.LeftOut) LeftOut {
		if _, known := reasons[left.Reason]; !known {
			reasons[left.Reason] = reasonOf(left.Reason)
		}
		return LeftOut{left.Pod.Object, reasons[left.Reason]}
	}
	return &Plan{
		Nodes: convert(s.Nodes, nodeOf), Existing: convert(s.Existing, existingOf), Order: podsOf(s.Order),
		Skipped: convert(s.Problem.Skipped, leftOut), Unschedulable: convert(s.Unschedulable, leftOut),
		Unmet: convert(s.Unmet, func(u placement.Unmet) UnmetRequest { return UnmetRequest{u.Name, u.Missing, reasonOf(u.Reason)} }),
		Gangs: convert(s.Gangs, func(g placement.Gang) PlannedGang { return PlannedGang{g.Name, podsOf(g.Placed), g.Need} }),
		Cost:  s.Cost, MaxCost: s.MaxCost, LowerBound: s.LowerBound, Estimated: s.Estimated,
	}
}

func podsOf(pods []*compile.Pod) []*corev1.Pod {
	return lo.Map(pods, func(pod *compile.Pod, _ int) *corev1.Pod { return pod.Object })
}

func nodeOf(n placement.Node) Node {
	return Node{
		Pool: n.Pool.Name, NodeClass: n.Pool.NodeClass, Request: n.Request, InstanceType: n.InstanceType, Offering: n.Offering,
		Alternatives: n.Alternatives, Labels: n.Labels, Pods: podsOf(n.Pods), Gangs: n.Gangs, Requested: n.Requested,
	}
}

func existingOf(e placement.Existing) ExistingNode {
	return ExistingNode{Name: e.Node.Name, ProviderID: e.Node.ProviderID, Pods: podsOf(e.Pods)}
}

func reasonOf(r *reason.Reason) Reason {
	miss := func(m reason.Miss) Miss { return Miss{ReasonCode(m.Code), m.Types, m.Message} }
	return Reason{ReasonCode(r.Code), r.Temporary, r.Message, convert(r.Pools, func(p reason.Pool) PoolReason {
		return PoolReason{p.Pool, p.Types, convert(p.Misses, miss)}
	})}
}

func scaleDownPlanOf(proposals []scaledown.Proposal, kept []scaledown.Kept) *ScaleDownPlan {
	blockers := make([]Blocker, 0, lo.SumBy(kept, func(k scaledown.Kept) int { return len(k.Blockers) }))
	return &ScaleDownPlan{
		Proposals: convert(proposals, func(p scaledown.Proposal) Proposal {
			return Proposal{
				Reason: DisruptionReason(p.Reason), Message: p.Message, Nodes: p.Nodes, Replacements: convert(p.Replacements, nodeOf),
				Existing: convert(p.Existing, existingOf), Saving: p.Saving, LeastSaving: p.LeastSaving, LaterSaving: p.LaterSaving, Estimated: p.Estimated, GracePeriod: p.GracePeriod,
			}
		}),
		Kept: convert(kept, func(k scaledown.Kept) KeptNode {
			blockers = appendBlockers(blockers[len(blockers):], k.Blockers)
			return KeptNode{Name: k.Name, Reason: DisruptionReason(k.Reason), Blockers: slices.Clip(blockers), Closable: k.Closable, Emptying: k.Emptying}
		}),
	}
}

func appendBlockers(list []Blocker, blockers []scaledown.Blocker) []Blocker {
	for _, b := range blockers {
		blocker := Blocker{Code: BlockerCode(b.Code), Node: b.Node, Message: b.Message}
		if b.Pod != nil {
			blocker.Pod = b.Pod.Object
		}
		if b.Cause != nil {
			blocker.Message += ": " + reasonOf(b.Cause).String()
		}
		list = append(list, blocker)
	}
	return list
}
