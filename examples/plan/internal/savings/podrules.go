package savings

import (
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/internal/nodelabels"
)

func requiredTerms(spec *corev1.PodSpec) []corev1.NodeSelectorTerm {
	return lo.FromPtr(lo.FromPtr(lo.FromPtr(spec.Affinity).NodeAffinity).RequiredDuringSchedulingIgnoredDuringExecution).NodeSelectorTerms
}

// selections returns what a pod requires of a node's labels, in any of its terms.
func selections(spec *corev1.PodSpec) []instancetypes.Requirement {
	all := equalities(spec.NodeSelector)
	for _, term := range requiredTerms(spec) {
		for _, r := range term.MatchExpressions {
			all = append(all, instancetypes.Requirement{Key: r.Key, Operator: instancetypes.Operator(r.Operator), Values: r.Values})
		}
	}
	return all
}

func selectedKeys(spec *corev1.PodSpec) []string {
	return lo.Map(selections(spec), func(r instancetypes.Requirement, _ int) string { return nodelabels.Canonical(r.Key) })
}

// The functions below replace what they change, since a spec shares its parts with the dump.

func dropSelection(spec *corev1.PodSpec, key string) bool {
	if !slices.Contains(selectedKeys(spec), key) {
		return false
	}
	spec.NodeSelector = lo.OmitBy(spec.NodeSelector, func(k, _ string) bool { return nodelabels.Canonical(k) == key })
	spec.Affinity = spec.Affinity.DeepCopy()
	terms := requiredTerms(spec)
	for i := range terms {
		term, had := &terms[i], len(terms[i].MatchExpressions)
		term.MatchExpressions = slices.DeleteFunc(term.MatchExpressions, func(r corev1.NodeSelectorRequirement) bool { return nodelabels.Canonical(r.Key) == key })
		// An empty term would match no node, where this one now matches all.
		if had > 0 && len(term.MatchExpressions)+len(term.MatchFields) == 0 {
			spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = nil
		}
	}
	return true
}

func dropAntiAffinity(spec *corev1.PodSpec) bool {
	if len(lo.FromPtr(lo.FromPtr(spec.Affinity).PodAntiAffinity).RequiredDuringSchedulingIgnoredDuringExecution) == 0 {
		return false
	}
	spec.Affinity = spec.Affinity.DeepCopy()
	spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution = nil
	return true
}

func dropAffinity(spec *corev1.PodSpec) bool {
	if len(lo.FromPtr(lo.FromPtr(spec.Affinity).PodAffinity).RequiredDuringSchedulingIgnoredDuringExecution) == 0 {
		return false
	}
	spec.Affinity = spec.Affinity.DeepCopy()
	spec.Affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution = nil
	return true
}

func dropSpreads(spec *corev1.PodSpec, when corev1.UnsatisfiableConstraintAction) bool {
	had := len(spec.TopologySpreadConstraints)
	spec.TopologySpreadConstraints = lo.Reject(spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint, _ int) bool { return c.WhenUnsatisfiable == when })
	return len(spec.TopologySpreadConstraints) < had
}

func dropPreferences(spec *corev1.PodSpec) bool {
	prefers := len(lo.FromPtr(lo.FromPtr(spec.Affinity).NodeAffinity).PreferredDuringSchedulingIgnoredDuringExecution) > 0
	for term := range kube.AffinityTerms(spec) {
		prefers = prefers || term.Preferred
	}
	if prefers {
		a := spec.Affinity.DeepCopy()
		if spec.Affinity = a; a.NodeAffinity != nil {
			a.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution = nil
		}
		if a.PodAffinity != nil {
			a.PodAffinity.PreferredDuringSchedulingIgnoredDuringExecution = nil
		}
		if a.PodAntiAffinity != nil {
			a.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution = nil
		}
	}
	return dropSpreads(spec, corev1.ScheduleAnyway) || prefers
}
