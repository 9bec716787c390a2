package packing

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/nodelabels"
)

// cause says in words why the reason applies to the node, or returns "" if it does not.
func (s *shrinker) cause(n *shrinkNode, reason DisruptionReason) string {
	switch {
	case reason == DisruptionGone && n.facts.Gone:
		return "the instance is gone"
	case reason == DisruptionInterrupted && n.facts.Interrupted:
		return "the cloud is taking the instance back"
	case reason == DisruptionUnhealthy && s.unhealthy(n):
		return fmt.Sprintf("not ready for %s or more", s.options.UnhealthyAfter)
	case reason == DisruptionEmpty && len(n.evicted) == 0:
		return "no pods but daemons"
	case reason == DisruptionSurplus && n.countsAsReplica() && n.pool.staying > *n.pool.Replicas:
		return fmt.Sprintf("pool %s has more nodes than its %d replicas", n.pool.Name, *n.pool.Replicas)
	case reason == DisruptionExpired && s.expired(n):
		return fmt.Sprintf("older than %s", n.pool.Disruption.ExpireAfter)
	case reason == DisruptionDrifted:
		return n.drift
	case reason == DisruptionUnderutilized:
		return "the pods can run for less"
	}
	return ""
}

func (s *shrinker) unhealthy(n *shrinkNode) bool {
	since := slices.MaxFunc([]time.Time{n.readyChangedAt, n.CreationTimestamp.Time}, time.Time.Compare)
	return n.unready && !since.IsZero() && s.input.Now.Sub(since) >= s.options.UnhealthyAfter
}

func (s *shrinker) expired(n *shrinkNode) bool {
	life := n.pool.Disruption.ExpireAfter
	return life > 0 && !n.launchedAt().IsZero() && s.input.Now.Sub(n.launchedAt()) >= life
}

func (n *shrinkNode) countsAsReplica() bool {
	return n.pool.Replicas != nil && n.facts.Request == nil && !n.starting && !n.unready && !n.leaving
}

// request returns what a replacement must meet whether or not pods need it, or nil.
func (n *shrinkNode) request(reason DisruptionReason) *NodeRequest {
	switch {
	case reason == DisruptionGone || reason == DisruptionSurplus:
		return nil
	case n.facts.Request == nil && n.pool.Replicas != nil:
		return &NodeRequest{Name: n.pool.Name, Pool: n.pool.Name}
	}
	return n.facts.Request
}

// findDrift says how the node differs from what its pool would launch now.
func (n *shrinkNode) findDrift() string {
	switch {
	case n.pool.deleted:
		return fmt.Sprintf("pool %s no longer exists", n.pool.Name)
	case n.facts.NodeClass != "" && n.facts.NodeClass != n.pool.NodeClass:
		return fmt.Sprintf("pool %s now uses node class %s", n.pool.Name, n.pool.NodeClass)
	case n.facts.PoolChanged:
		return fmt.Sprintf("pool %s has changed", n.pool.Name)
	}
	if n.instanceType != nil {
		var aspects []string
		for _, aspect := range n.instanceType.Drift(n.facts.Revision) {
			aspects = append(aspects, string(aspect))
		}
		if len(aspects) > 0 {
			return "out of date: " + strings.Join(aspects, ", ")
		}
	}
	return n.findPoolDrift()
}

func (n *shrinkNode) findPoolDrift() string {
	for _, key := range slices.Sorted(maps.Keys(n.pool.Labels)) {
		if value, present := n.label(key); !present || value != n.pool.Labels[key] {
			return fmt.Sprintf("pool %s has label %s=%s", n.pool.Name, key, n.pool.Labels[key])
		}
	}
	var faults []string
	for _, want := range n.pool.Taints {
		same := func(have corev1.Taint) bool { return have.MatchTaint(&want) && have.Value == want.Value }
		if !slices.ContainsFunc(n.Spec.Taints, same) {
			faults = append(faults, fmt.Sprintf("pool %s has taint %s", n.pool.Name, want.ToString()))
		}
	}
	for _, requirement := range n.pool.Requirements {
		value, present := n.label(requirement.Key)
		// With no catalog entry, a label that is missing may be one that only the catalog has.
		if (present || n.offering != nil) && !requirement.Allows(value, present) {
			faults = append(faults, fmt.Sprintf("pool %s requires %s", n.pool.Name, requirement))
		}
	}
	return lo.Min(faults)
}

// label falls back on what the node's type and offering imply, since not every
// such label is written on the Node.
func (n *shrinkNode) label(key string) (string, bool) {
	stable := nodelabels.Canonical(key)
	for _, key := range []string{key, stable} {
		if value, present := n.Labels[key]; present {
			return value, true
		}
	}
	if n.offering == nil {
		return "", false
	}
	return shrinkLabel(n.instanceType, *n.offering, stable)
}

// shrinkLabel returns a label of the nodes that are bought as this type and offering.
func shrinkLabel(instanceType *instancetypes.InstanceType, offering instancetypes.Offering, key string) (string, bool) {
	if value, decided := offeringLabel(&offering, key); decided {
		return value, value != ""
	}
	value, present := instanceType.Labels[key]
	return value, present
}
