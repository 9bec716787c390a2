package scheduler

import (
	"cmp"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// best weighs the nodes as kube-scheduler's default profile does. The first wins a tie.
func (s *Scheduler) best(p *pod, feasible []*host) *host {
	totals := make([]float64, len(feasible))
	// relative scores each node against the highest, so that only differences count.
	relative := func(weight float64, score func(*host) float64) {
		scores := make([]float64, len(feasible))
		for i, h := range feasible {
			scores[i] = score(h)
		}
		if highest := slices.Max(scores); highest > 0 {
			for i := range totals {
				totals[i] += weight * scores[i] / highest
			}
		}
	}
	relative(-3, p.softTaints)
	relative(2, p.preference())
	relative(-2, s.crowding(p))
	for i, h := range feasible {
		cpu, memory := p.share(h, corev1.ResourceCPU), p.share(h, corev1.ResourceMemory)
		totals[i] -= (cpu + memory + math.Abs(cpu-memory)) / 2 // LeastAllocated and BalancedAllocation
	}
	return feasible[slices.Index(totals, slices.Max(totals))]
}

// tightest picks the host with the least CPU to spare.
func tightest(_ *pod, feasible []*host) *host {
	return slices.MinFunc(feasible, func(a, b *host) int {
		return cmp.Compare(a.size[corev1.ResourceCPU]-a.used[corev1.ResourceCPU], b.size[corev1.ResourceCPU]-b.used[corev1.ResourceCPU])
	})
}

func (p *pod) share(h *host, name corev1.ResourceName) float64 {
	return min(float64(h.used[name]+p.requests[name])/float64(max(h.size[name], 1)), 1)
}

func (p *pod) softTaints(h *host) (count float64) {
	for _, taint := range h.taints {
		if taint.Effect == corev1.TaintEffectPreferNoSchedule && !Tolerates(p.Spec.Tolerations, taint) {
			count++
		}
	}
	return count
}

func (p *pod) preference() func(*host) float64 {
	if a := p.Spec.Affinity; a != nil && a.NodeAffinity != nil {
		if terms, err := nodeaffinity.NewPreferredSchedulingTerms(a.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution); err == nil {
			return func(h *host) float64 { return float64(terms.Score(h.Node)) }
		}
	}
	return func(*host) float64 { return 0 }
}

// crowding counts the pods that the soft spreads count. A replica with no spread of
// its own has the default one over hosts, whose skew of 3 softens small differences.
func (s *Scheduler) crowding(p *pod) func(*host) float64 {
	spreads, owner := s.spreads(p, corev1.ScheduleAnyway), metav1.GetControllerOfNoCopy(p)
	byDefault := len(p.Spec.TopologySpreadConstraints) == 0 && owner != nil && (owner.Kind == "ReplicaSet" || owner.Kind == "StatefulSet")
	return func(h *host) (count float64) {
		for _, c := range spreads {
			count += float64(c.counts[h.Labels[c.TopologyKey]] + int(c.MaxSkew) - 1)
		}
		if !byDefault {
			return count
		}
		for _, other := range h.pods {
			if theirs := metav1.GetControllerOfNoCopy(other); theirs != nil && theirs.UID == owner.UID && other.DeletionTimestamp == nil {
				count++
			}
		}
		return count + 2
	}
}
