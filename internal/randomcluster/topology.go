package randomcluster

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
)

func (g *generator) addPodRules(spec *corev1.PodSpec, app string) {
	for percent := 55; g.sometimes(spread, percent); percent = 35 {
		g.addSpread(spec, app, corev1.DoNotSchedule)
	}
	if g.sometimes(preferences, 30) {
		g.addSpread(spec, app, corev1.ScheduleAnyway)
	}
	if required, preferred := g.podTerms(affinity, app); len(required)+len(preferred) > 0 {
		spec.Affinity.PodAffinity = &corev1.PodAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: required, PreferredDuringSchedulingIgnoredDuringExecution: preferred,
		}
	}
	if required, preferred := g.podTerms(antiAffinity, app); len(required)+len(preferred) > 0 {
		spec.Affinity.PodAntiAffinity = &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: required, PreferredDuringSchedulingIgnoredDuringExecution: preferred,
		}
	}
}

func (g *generator) topologyKey() string {
	switch {
	case g.sometimes(customLabels, 25):
		return oneOf(g, rackLabel, rackLabel, tierLabel)
	case g.sometimes(markets, 10):
		return instancetypes.LabelCapacityType
	case g.sometimes(selectors, 15):
		return oneOf(g, corev1.LabelArchStable, corev1.LabelFailureDomainBetaZone, corev1.LabelTopologyRegion,
			instancetypes.LabelZoneID, instancetypes.LabelFamily, instancetypes.LabelNodePool)
	}
	return oneOf(g, corev1.LabelTopologyZone, corev1.LabelHostname)
}

func (g *generator) podSelector(app string) *metav1.LabelSelector {
	exactly := func(key, value string) *metav1.LabelSelector {
		return &metav1.LabelSelector{MatchLabels: map[string]string{key: value}}
	}
	expression := func(operator metav1.LabelSelectorOperator, values ...string) *metav1.LabelSelector {
		return &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "app", Operator: operator, Values: values}}}
	}
	switch {
	case !g.sometimes(crossWorkload, 65):
		return exactly("app", app)
	case g.sometimes(daemons, 15):
		return exactly("app", "daemon-0")
	case g.chance(12):
		return oneOf(g, nil, &metav1.LabelSelector{}, expression(metav1.LabelSelectorOpExists), expression(metav1.LabelSelectorOpNotIn, app))
	}
	return oneOf(g, exactly("app", oneOf(g, g.apps...)), exactly("group", oneOf(g, "front", "back")),
		expression(metav1.LabelSelectorOpIn, someOf(g, g.apps...)...))
}

func (g *generator) addSpread(spec *corev1.PodSpec, app string, action corev1.UnsatisfiableConstraintAction) {
	constraint := corev1.TopologySpreadConstraint{
		TopologyKey: g.topologyKey(), MaxSkew: oneOf[int32](g, 1, 1, 2, 3), WhenUnsatisfiable: action, LabelSelector: g.podSelector(app),
	}
	if action == corev1.DoNotSchedule && g.chance(15) {
		constraint.MinDomains = new(int32(g.between(2, 4)))
	}
	if constraint.LabelSelector != nil && g.chance(20) {
		constraint.MatchLabelKeys = []string{oneOf(g, "version", "version", "absent")}
	}
	if g.chance(15) {
		constraint.NodeAffinityPolicy = new(corev1.NodeInclusionPolicyIgnore)
	}
	if g.chance(25) {
		constraint.NodeTaintsPolicy = new(corev1.NodeInclusionPolicyHonor)
	}
	if !slices.ContainsFunc(spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
		return c.TopologyKey == constraint.TopologyKey && c.WhenUnsatisfiable == action
	}) {
		spec.TopologySpreadConstraints = append(spec.TopologySpreadConstraints, constraint)
	}
}

func (g *generator) podTerms(kind feature, app string) (required []corev1.PodAffinityTerm, preferred []corev1.WeightedPodAffinityTerm) {
	for percent := 35; g.sometimes(kind, percent); percent = 20 {
		required = append(required, g.podTerm(app))
	}
	if g.sometimes(preferences, 20) {
		preferred = append(preferred, corev1.WeightedPodAffinityTerm{Weight: int32(g.between(1, 100)), PodAffinityTerm: g.podTerm(app)})
	}
	return required, preferred
}

func (g *generator) podTerm(app string) corev1.PodAffinityTerm {
	term := corev1.PodAffinityTerm{TopologyKey: g.topologyKey(), LabelSelector: g.podSelector(app)}
	if g.sometimes(namespaces, 30) {
		term.Namespaces = someOf(g, metav1.NamespaceDefault, otherNamespace, limitedNamespace)
	}
	if g.sometimes(namespaces, 30) {
		term.NamespaceSelector = &metav1.LabelSelector{MatchLabels: oneOf(g, nil,
			map[string]string{"team": "red"}, map[string]string{corev1.LabelMetadataName: otherNamespace})}
	}
	switch {
	case term.LabelSelector == nil:
	case g.chance(10):
		term.MatchLabelKeys = []string{"version"}
	case g.chance(5):
		term.MismatchLabelKeys = []string{"version"}
	}
	return term
}
