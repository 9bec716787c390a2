package scaledown

import (
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/internal/eviction"
	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing/internal/compile"
)

func (n *node) blocker(code Code, message string) []Blocker {
	return []Blocker{{Code: code, Node: n.Name, Message: message}}
}

func (n *node) podBlocker(code Code, pod *compile.Pod, format string, args ...any) Blocker {
	return Blocker{Code: code, Node: n.Name, Pod: pod, Message: fmt.Sprintf(format, append([]any{pod.Key()}, args...)...)}
}

// blockers returns what keeps the node whichever other nodes go.
func (s *survey) blockers(n *node, r *rule) []Blocker {
	switch {
	case n.leaving:
		return n.blocker(blockedLeaving, "the node is already being given back")
	case r.forced:
		return nil
	case n.pool.Fault != nil:
		return n.blocker(blockedPool, fmt.Sprintf("pool %q is invalid: %v", n.pool.name, n.pool.Fault))
	case r.Reason == Unhealthy:
		return slices.Concat(n.vetoes(), n.repairBlockers())
	case n.starting:
		return n.blocker(blockedNotReady, "the node is still starting")
	case n.unready:
		return n.blocker(blockedNotReady, "the node is not ready")
	}
	blockers := n.vetoes()
	if r.Reason == Drifted && n.facts.DriftVeto != "" {
		blockers = append(blockers, n.blocker(blockedVeto, n.facts.DriftVeto)...)
	}
	if r.saves {
		blockers = append(blockers, s.consolidationBlockers(n, r.Reason == Underutilized)...)
	}
	// With a grace period the drain waits for such pods, and then ends them.
	if r.saves || n.pool.TerminationGracePeriod == 0 {
		blockers = append(blockers, s.podBlockers(n, r)...)
	}
	// Only a stated lifetime with a grace period ends a gang.
	if n.member != nil && (r.Reason != Expired || n.pool.TerminationGracePeriod == 0) {
		blockers = append(blockers, s.gangBlocker(n))
	}
	if n.awaited {
		blockers = append(blockers, n.awaitedBlocker()...)
	}
	return blockers
}

func (s *survey) gangBlocker(n *node) Blocker {
	if group := s.cluster.GroupOf(n.member); group.Inseparable() {
		return n.podBlocker(blockedGang, n.member, "pod %s runs in gang %s", group.Name)
	}
	return n.podBlocker(blockedGang, n.member, "pod %s runs with the others of ProvisioningRequest %s", kube.ConsumedRequest(n.member.Object))
}

func (n *node) awaitedBlocker() []Blocker {
	return n.blocker(blockedAwaited, "pending or moving pods are meant for the node")
}

func (n *node) vetoes() (blockers []Blocker) {
	if n.facts.Veto != "" {
		blockers = n.blocker(blockedVeto, n.facts.Veto)
	}
	if annotation := eviction.NodeAnnotation(n.Object); annotation != "" {
		blockers = append(blockers, n.blocker(blockedAnnotation, "the node has "+annotation)...)
	}
	return blockers
}

// repairBlockers stops repair when so many nodes are unwell that the cause is likely to lie
// elsewhere, and new nodes would fare no better. The share is rounded up, for small pools.
func (n *node) repairBlockers() []Blocker {
	if n.pool.sick <= (n.pool.nodes+4)/5 {
		return nil
	}
	return n.blocker(blockedUnhealthyPool, fmt.Sprintf("%d of the %d nodes of pool %s are not ready, which is over a fifth", n.pool.sick, n.pool.nodes, n.pool.name))
}

func (s *survey) consolidationBlockers(n *node, moves bool) (blockers []Blocker) {
	switch {
	case n.facts.Request != nil:
		return n.blocker(blockedRequested, fmt.Sprintf("the node was asked for as %q", n.facts.Request.Name))
	case n.pool.Replicas != nil:
		return n.blocker(blockedRequested, "pool "+n.pool.name+" is static")
	case !n.pool.RemovesEmpty, moves && !n.pool.MovesPods:
		return n.blocker(blockedPool, "the consolidation policy of pool "+n.pool.name+" is "+n.pool.Consolidation)
	}
	if n.pool.ConsolidateAfter > 0 {
		if due := n.podsChangedAt().Add(n.pool.ConsolidateAfter); due.After(s.now) {
			blockers = n.blocker(blockedTooSoon, "the node's pods must stay unchanged until "+due.UTC().Format(time.RFC3339))
		}
	}
	if !moves {
		return blockers
	}
	if due := n.launchedAt().Add(s.options.MinNodeAge); s.options.MinNodeAge > 0 && due.After(s.now) {
		blockers = append(blockers, n.blocker(blockedTooSoon, "the node is too new until "+due.UTC().Format(time.RFC3339))...)
	}
	if n.facts.Settled != "" {
		blockers = append(blockers, n.blocker(blockedVeto, n.facts.Settled)...)
	}
	if n.offering == nil {
		blockers = append(blockers, n.blocker(blockedSaving, "no price is known for the node's instance type, zone and capacity type")...)
	}
	return blockers
}

func (s *survey) podBlockers(n *node, r *rule) (blockers []Blocker) {
	for _, pod := range n.guarded {
		switch annotation := eviction.PodAnnotation(pod.Object, s.now); {
		case annotation != "":
			blockers = append(blockers, n.podBlocker(blockedAnnotation, pod, "pod %s has %s", annotation))
		case !pod.Drainable || eviction.Permitted(pod.Object):
		case !pod.ComesBack:
			blockers = append(blockers, n.podBlocker(blockedNoController, pod, "no controller would recreate pod %s"))
		case r.saves && !s.options.ConsolidateJobs && kube.RunsToCompletion(pod.Object):
			blockers = append(blockers, n.podBlocker(blockedJob, pod, "pod %s runs to completion"))
		}
	}
	return slices.Concat(blockers, n.refused(s.demandOf(n).Refusals), s.sharedClaimBlockers(n))
}

func (n *node) refused(refusals []eviction.Refusal) (blockers []Blocker) {
	for _, refusal := range refusals {
		pod, _ := lo.Find(n.evicted, func(pod *compile.Pod) bool { return pod.Object == refusal.Pod })
		blockers = append(blockers, Blocker{Code: blockedPodBudget, Node: n.Name, Pod: pod, Message: refusal.Message})
	}
	return blockers
}

// keep records why the node stays. Of several reasons the first is reported, but
// one that must be acted on comes before one that would only save money.
func (n *node) keep(r *rule, blockers []Blocker) {
	if n.keptFrom == nil || n.keptFrom.saves && !r.saves {
		n.keptFrom, n.blockers = r, blockers
	}
}
