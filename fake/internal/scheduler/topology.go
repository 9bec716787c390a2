package scheduler

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Namespace returns the namespace that the object is created in.
func Namespace(object metav1.Object) string {
	return cmp.Or(object.GetNamespace(), metav1.NamespaceDefault)
}

// domain is the nodes that have a label.
type domain struct{ key, value string }

func (h *host) domain(key string) (domain, bool) {
	value, labelled := h.Labels[key]
	return domain{key, value}, labelled
}

// term is one of pod affinity or anti-affinity.
type term struct {
	key                   string
	pods, namespaceLabels labels.Selector
	namespaces            []string
}

func requiredTerms(owner *corev1.Pod) (attracts, repels []term) {
	parse := func(specs []corev1.PodAffinityTerm) (terms []term) {
		for _, spec := range specs {
			t := term{
				key: spec.TopologyKey, namespaces: spec.Namespaces, namespaceLabels: selectorOf(spec.NamespaceSelector),
				pods: selectorOf(narrowed(spec.LabelSelector, owner, spec.MatchLabelKeys, spec.MismatchLabelKeys)),
			}
			if len(spec.Namespaces) == 0 && spec.NamespaceSelector == nil {
				t.namespaces = []string{Namespace(owner)}
			}
			terms = append(terms, t)
		}
		return terms
	}
	if a := owner.Spec.Affinity; a != nil && a.PodAffinity != nil {
		attracts = parse(a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
	}
	if a := owner.Spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		repels = parse(a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
	}
	return attracts, repels
}

// narrowed adds that other pods have, or do not have, the owner's values for the keys.
func narrowed(selector *metav1.LabelSelector, owner *corev1.Pod, same, different []string) *metav1.LabelSelector {
	if selector == nil || len(same)+len(different) == 0 {
		return selector
	}
	selector = selector.DeepCopy()
	for operator, keys := range map[metav1.LabelSelectorOperator][]string{metav1.LabelSelectorOpIn: same, metav1.LabelSelectorOpNotIn: different} {
		for _, key := range keys {
			if value, has := owner.Labels[key]; has {
				selector.MatchExpressions = append(selector.MatchExpressions, metav1.LabelSelectorRequirement{Key: key, Operator: operator, Values: []string{value}})
			}
		}
	}
	return selector
}

// selectorOf matches nothing if the selector is nil or not valid.
func selectorOf(selector *metav1.LabelSelector) labels.Selector {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return labels.Nothing()
	}
	return parsed
}

func (s *Scheduler) matches(t term, other *pod) bool {
	if !t.pods.Matches(labels.Set(other.Labels)) {
		return false
	}
	name := Namespace(other)
	if slices.Contains(t.namespaces, name) {
		return true
	}
	set := labels.Set{corev1.LabelMetadataName: name}
	for _, namespace := range s.cluster.Namespaces {
		if namespace.Name == name {
			maps.Copy(set, namespace.Labels)
		}
	}
	return t.namespaceLabels.Matches(set)
}

// affinityFilter counts only partners that match all of the pod's terms. With none
// anywhere, a pod that is its own partner may start the group.
func (s *Scheduler) affinityFilter(p *pod) filter {
	isPartner := func(other *pod) bool {
		return !slices.ContainsFunc(p.attracts, func(t term) bool { return !s.matches(t, other) })
	}
	partnered := map[domain]bool{}
	for _, t := range p.attracts {
		for _, other := range s.placed {
			if d, in := other.host.domain(t.key); in && isPartner(other) {
				partnered[d] = true
			}
		}
	}
	first := len(partnered) == 0 && isPartner(p)
	return func(h *host) string {
		for _, t := range p.attracts {
			if d, in := h.domain(t.key); !in || !first && !partnered[d] {
				return "no partner for its pod affinity"
			}
		}
		return ""
	}
}

func (s *Scheduler) antiAffinityFilter(p *pod) filter {
	closed, keys := map[domain]bool{}, map[string]bool{}
	consider := func(t term, target *pod, at *host) {
		if d, in := at.domain(t.key); in && s.matches(t, target) {
			closed[d], keys[t.key] = true, true
		}
	}
	for _, t := range p.repels {
		for _, other := range s.placed {
			consider(t, other, other.host)
		}
	}
	for _, other := range s.repellers {
		for _, t := range other.repels {
			consider(t, p, other.host)
		}
	}
	return func(h *host) string {
		for key := range keys {
			if d, in := h.domain(key); in && closed[d] {
				return "a pod that anti-affinity keeps it from"
			}
		}
		return ""
	}
}

// spread is a topology spread constraint, with the pods that it counts in each domain.
type spread struct {
	corev1.TopologySpreadConstraint
	counts      map[string]int
	self, least int
}

func (s *Scheduler) spreads(p *pod, action corev1.UnsatisfiableConstraintAction) (spreads []spread) {
	for _, constraint := range p.Spec.TopologySpreadConstraints {
		if cmp.Or(constraint.WhenUnsatisfiable, corev1.DoNotSchedule) == action {
			spreads = append(spreads, spread{TopologySpreadConstraint: constraint, counts: map[string]int{}})
		}
	}
	for i := range spreads {
		c := &spreads[i]
		selector := selectorOf(narrowed(c.LabelSelector, p.Pod, c.MatchLabelKeys, nil))
		for _, h := range s.hosts {
			if c.includes(p, h) && !slices.ContainsFunc(spreads, func(each spread) bool { _, in := h.domain(each.TopologyKey); return !in }) {
				c.counts[h.Labels[c.TopologyKey]] += h.count(Namespace(p), selector)
			}
		}
		if selector.Matches(labels.Set(p.Labels)) {
			c.self = 1
		}
		if len(c.counts) > 0 && (c.MinDomains == nil || len(c.counts) >= int(*c.MinDomains)) {
			c.least = slices.Min(slices.Collect(maps.Values(c.counts)))
		}
	}
	return spreads
}

func (c *spread) includes(p *pod, h *host) bool {
	if policy := c.NodeAffinityPolicy; (policy == nil || *policy == corev1.NodeInclusionPolicyHonor) && !p.selects(h) {
		return false
	}
	return c.NodeTaintsPolicy == nil || *c.NodeTaintsPolicy == corev1.NodeInclusionPolicyIgnore ||
		taintRefusal(p, h, corev1.TaintEffectNoSchedule)+taintRefusal(p, h, corev1.TaintEffectNoExecute) == ""
}

// count leaves out pods that are terminating, and counts none for an empty selector.
func (h *host) count(namespace string, selector labels.Selector) (count int) {
	for _, other := range h.pods {
		if other.DeletionTimestamp == nil && Namespace(other) == namespace && !selector.Empty() && selector.Matches(labels.Set(other.Labels)) {
			count++
		}
	}
	return count
}

func (s *Scheduler) spreadFilter(p *pod) filter {
	spreads := s.spreads(p, corev1.DoNotSchedule)
	return func(h *host) string {
		for _, c := range spreads {
			if d, in := h.domain(c.TopologyKey); !in || c.counts[d.value]+c.self-c.least > int(c.MaxSkew) {
				return "no room in its spread over " + c.TopologyKey
			}
		}
		return ""
	}
}
