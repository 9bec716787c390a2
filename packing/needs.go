package packing

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
)

// needs is all that a pod asks of a node and of its neighbours, but for its size.
type needs struct {
	namespace string
	labels    map[string]string
	spec      *corev1.PodSpec
	extra     extraNeeds
	// fault is set for a pod that no plan can place.
	fault *Reason

	// conditions must all hold. The first selectorCount come from the node
	// selector and node affinity, which is all that a topology spread honours.
	conditions    []condition
	selectorCount int
	// preferred holds the preferred node affinity, heaviest first.
	preferred []instancetypes.Requirements

	// selected, tolerated and reach are the sites that pass the selector, the
	// taints, and every check that depends on no other pod.
	selected, tolerated, reach *siteSet
	taste                      taste
	rules                      []*rule
}

// extraNeeds are those that come from objects other than the pod.
type extraNeeds struct {
	volumePlacement []anyOf
	// sharedVolumes ties the pod to the node of the others that use them.
	sharedVolumes []string
	// architectures suit all the pod's images, and count if restricted is true.
	architectures []string
	restricted    bool
}

// condition is a check on node labels, in the terms in which the user wrote it.
type condition struct {
	code  ReasonCode
	terms anyOf
	// source is set where the pod does not state the condition itself.
	source string
}

// anyOf holds when one of its terms does.
type anyOf []instancetypes.Requirements

func newNeeds(pod pendingPod, spec *corev1.PodSpec, extra extraNeeds) *needs {
	n := &needs{namespace: pod.namespace, labels: pod.Labels, spec: spec, extra: extra}
	require := func(code ReasonCode, source string, terms anyOf) {
		if len(terms) != 1 {
			n.conditions = append(n.conditions, condition{code, terms, source})
			return
		}
		for _, r := range terms[0] {
			n.conditions = append(n.conditions, condition{code, anyOf{{r}}, source})
		}
	}
	for _, key := range slices.Sorted(maps.Keys(spec.NodeSelector)) {
		require(ReasonNodeSelector, "", anyOf{{labelIs(key, spec.NodeSelector[key])}})
	}
	if spec.Affinity != nil && spec.Affinity.NodeAffinity != nil {
		affinity := spec.Affinity.NodeAffinity
		if required := affinity.RequiredDuringSchedulingIgnoredDuringExecution; required != nil {
			require(ReasonNodeSelector, "", readNodeSelector(required))
		}
		n.preferred = readPreferences(affinity.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	n.selectorCount = len(n.conditions)
	n.checkSelectors()
	if spec.OS != nil {
		require(ReasonNodeSelector, "spec.os", anyOf{{labelIs(corev1.LabelOSStable, string(spec.OS.Name))}})
	}
	if extra.restricted {
		require(ReasonNodeSelector, "its images", anyOf{{labelIs(corev1.LabelArchStable, extra.architectures...)}})
	}
	for _, terms := range extra.volumePlacement {
		require(ReasonVolume, "a volume", terms)
	}
	if len(spec.ResourceClaims) > 0 {
		n.fault = &Reason{Code: ReasonUnsupported, Message: "resourceClaims: dynamic resource allocation (DRA) is not supported"}
	}
	return n
}

func (n *needs) invalid(field string, err error) {
	if n.fault == nil {
		n.fault = &Reason{Code: ReasonInvalidPod, Message: fmt.Sprintf("%s: %v", field, err)}
	}
}

func (n *needs) checkSelectors() {
	for _, c := range n.conditions {
		for _, r := range slices.Concat(c.terms...) {
			// A plain nodeSelector entry cannot be malformed in a way that changes its meaning.
			if r.Operator == instancetypes.In && len(r.Values) > 0 {
				continue
			}
			if err := userFacing(r).Validate(); err != nil {
				n.invalid("nodeAffinity", err)
			}
		}
	}
}

// readNodeSelector drops empty terms, which match no node.
func readNodeSelector(selector *corev1.NodeSelector) anyOf {
	return lo.FilterMap(selector.NodeSelectorTerms, func(term corev1.NodeSelectorTerm, _ int) (instancetypes.Requirements, bool) {
		requirements := readTerm(term)
		return requirements, len(requirements) > 0
	})
}

func readTerm(term corev1.NodeSelectorTerm) instancetypes.Requirements {
	var requirements instancetypes.Requirements
	for i, r := range slices.Concat(term.MatchExpressions, term.MatchFields) {
		if i >= len(term.MatchExpressions) && r.Key == nodeNameField {
			r.Key = nodeNameKey
		}
		requirements = append(requirements, instancetypes.Requirement{Key: r.Key, Operator: instancetypes.Operator(r.Operator), Values: r.Values})
	}
	return requirements
}

func readPreferences(terms []corev1.PreferredSchedulingTerm) []instancetypes.Requirements {
	terms = slices.Clone(terms)
	slices.SortStableFunc(terms, func(a, b corev1.PreferredSchedulingTerm) int { return int(b.Weight) - int(a.Weight) })
	return lo.Map(terms, func(term corev1.PreferredSchedulingTerm, _ int) instancetypes.Requirements {
		return readTerm(term.Preference)
	})
}

const nodeNameField = "metadata.name"

func userFacing(r instancetypes.Requirement) instancetypes.Requirement {
	if r.Key == nodeNameKey {
		r.Key = nodeNameField
	}
	return r
}

// terms multiplies the conditions out into the ways of meeting them all.
func (n *needs) terms() anyOf {
	const most = 256
	terms := anyOf{nil}
	for _, c := range n.conditions {
		terms = lo.CrossJoinBy2(terms, c.terms, func(a, b instancetypes.Requirements) instancetypes.Requirements { return slices.Concat(a, b) })
		terms = terms[:min(len(terms), most)]
	}
	return terms
}

func (n *needs) topologyKeys() []string {
	keys := lo.Map(n.spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint, _ int) string { return c.TopologyKey })
	for term := range affinityTermsOf(n.spec) {
		keys = append(keys, term.TopologyKey)
	}
	return keys
}

// locate works out the sites that the pod could use, were they large enough and empty.
func (m *model) locate(n *needs) {
	n.selected = m.meetingAll(n.conditions[:n.selectorCount])
	refusing, discouraging := m.untolerated(n.spec.Tolerations)
	n.tolerated = m.minus(m.all, refusing)
	n.reach = m.minus(m.and(m.and(n.selected, n.tolerated), m.meetingAll(n.conditions[n.selectorCount:])), m.closed)
	if !tolerates(n.spec.Tolerations, corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}) {
		n.reach = m.minus(n.reach, m.cordoned)
	}
	m.keepOffWindows(n)
	n.taste.wanted = m.wantedBy(slices.Concat(n.terms()...))
	if m.input.Options.IgnorePreferences {
		return
	}
	for _, preference := range n.preferred {
		n.taste.wanted = m.or(n.taste.wanted, m.wantedBy(preference))
		n.taste.preferred = append(n.taste.preferred, m.matchingAll(preference))
	}
	if !discouraging.empty {
		n.taste.preferred = append(n.taste.preferred, m.minus(m.all, discouraging))
	}
}

// keepOffWindows takes a pod that says nothing of Windows for a Linux pod, as long as
// a pool has Linux for it. The scheduler would allow either, but only one can start.
func (m *model) keepOffWindows(n *needs) {
	if !m.hasWindows {
		return
	}
	linux := []condition{{ReasonNodeSelector, anyOf{{labelIs(corev1.LabelOSStable, string(instancetypes.Linux))}}, "a pod that does not ask for Windows"}}
	asks := slices.ContainsFunc(slices.Concat(slices.Concat(n.terms()...), slices.Concat(n.preferred...)), func(r instancetypes.Requirement) bool {
		return r.Operator == instancetypes.In && slices.Contains(r.Values, string(instancetypes.Windows))
	})
	if !asks && !m.and(m.and(n.reach, m.growing), m.meetingAll(linux)).empty {
		n.conditions = append(n.conditions, linux...)
		n.reach = m.minus(n.reach, m.matching(labelIs(corev1.LabelOSStable, string(instancetypes.Windows))))
	}
}

func (m *model) meetingAll(conditions []condition) *siteSet {
	sites := m.all
	for _, c := range conditions {
		meeting := m.none
		for _, term := range c.terms {
			meeting = m.or(m.matchingAll(term), meeting)
		}
		sites = m.and(sites, meeting)
	}
	return sites
}

// miss describes the instance types that fail the condition.
func (c condition) miss() string {
	terms := lo.Map(c.terms, func(term instancetypes.Requirements, _ int) string {
		return strings.Join(lo.Map(term, func(r instancetypes.Requirement, _ int) string { return describeRequirement(r) }), " and ")
	})
	message := "not " + strings.Join(terms, " or ")
	if len(terms) == 0 {
		message = "not selected (the node selector has no terms)"
	}
	if c.source != "" {
		message += " (for " + c.source + ")"
	}
	return message
}

func describeRequirement(r instancetypes.Requirement) string {
	switch {
	case r.Operator != instancetypes.In:
	case len(r.Values) == 0:
		return "of a common architecture"
	case r.Key == corev1.LabelArchStable || r.Key == corev1.LabelOSStable:
		return strings.Join(r.Values, " or ")
	case len(r.Values) == 1:
		return userFacing(r).Key + "=" + r.Values[0]
	}
	return "matching " + userFacing(r).String()
}
