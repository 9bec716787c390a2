package scaledown

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/internal/dra"
	"github.com/fleetpack/fleetpack/internal/eviction"
	"github.com/fleetpack/fleetpack/internal/kube"
)

// sharedClaimBlockers keeps a node whose drain could never end. No pod of a shared claim
// starts elsewhere until all have stopped, so their budget must let all stop at once.
func (s *survey) sharedClaimBlockers(n *node) []Blocker {
	var tallies map[types.NamespacedName]eviction.Tally
	for _, pod := range n.evicted {
		for _, entry := range pod.Object.Spec.ResourceClaims {
			if entry.ResourceClaimName == nil {
				continue
			}
			name := types.NamespacedName{Namespace: pod.Namespace, Name: *entry.ResourceClaimName}
			if tallies == nil {
				tallies = map[types.NamespacedName]eviction.Tally{}
			}
			if tallies[name] == nil {
				tallies[name] = eviction.Tally{}
			}
			demand := s.budgets.Demand([]*corev1.Pod{pod.Object})
			if len(tallies[name].Conflicts(demand)) > 0 && s.tiedToNode(name) {
				return []Blocker{n.podBlocker(blockedPodBudget, pod, "the PodDisruptionBudget of pod %s does not let all the pods of resource claim %s stop at once", name.Name)}
			}
			tallies[name].Add(demand)
		}
	}
	return nil
}

func (s *survey) tiedToNode(name types.NamespacedName) bool {
	return slices.ContainsFunc(s.cluster.Input.Objects.ResourceClaims, func(claim *resourcev1.ResourceClaim) bool {
		return kube.Name(claim) == name && claim.Status.Allocation != nil && dra.NodeOf(claim.Status.Allocation) != ""
	})
}
