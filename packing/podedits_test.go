package packing_test

import (
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type podEdit = func(*corev1.PodSpec)

func affinityOf(spec *corev1.PodSpec) *corev1.Affinity {
	if spec.Affinity == nil {
		spec.Affinity = &corev1.Affinity{}
	}
	a := spec.Affinity
	a.NodeAffinity = lo.CoalesceOrEmpty(a.NodeAffinity, &corev1.NodeAffinity{})
	a.PodAffinity = lo.CoalesceOrEmpty(a.PodAffinity, &corev1.PodAffinity{})
	a.PodAntiAffinity = lo.CoalesceOrEmpty(a.PodAntiAffinity, &corev1.PodAntiAffinity{})
	return a
}

func nodeTerm(key string, operator corev1.NodeSelectorOperator, values ...string) corev1.NodeSelectorTerm {
	return corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: operator, Values: values}}}
}

func selecting(key, value string) podEdit {
	return func(spec *corev1.PodSpec) {
		spec.NodeSelector = lo.Assign(spec.NodeSelector, map[string]string{key: value})
	}
}

func onAnyOf(terms ...corev1.NodeSelectorTerm) podEdit {
	return func(spec *corev1.PodSpec) {
		affinityOf(spec).NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{NodeSelectorTerms: terms}
	}
}

func preferring(weight int32, term corev1.NodeSelectorTerm) podEdit {
	return func(spec *corev1.PodSpec) {
		terms := &affinityOf(spec).NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution
		*terms = append(*terms, corev1.PreferredSchedulingTerm{Weight: weight, Preference: term})
	}
}

func appSelector(app string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}
}

func near(app, key string) podEdit {
	return func(spec *corev1.PodSpec) {
		terms := &affinityOf(spec).PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution
		*terms = append(*terms, corev1.PodAffinityTerm{TopologyKey: key, LabelSelector: appSelector(app)})
	}
}

func awayFrom(app, key string) podEdit {
	return func(spec *corev1.PodSpec) {
		terms := &affinityOf(spec).PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
		*terms = append(*terms, corev1.PodAffinityTerm{TopologyKey: key, LabelSelector: appSelector(app)})
	}
}

func preferablyAwayFrom(app, key string) podEdit {
	return func(spec *corev1.PodSpec) {
		affinityOf(spec).PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution = []corev1.WeightedPodAffinityTerm{
			{Weight: 1, PodAffinityTerm: corev1.PodAffinityTerm{TopologyKey: key, LabelSelector: appSelector(app)}},
		}
	}
}

func spreading(app, key string, edits ...func(*corev1.TopologySpreadConstraint)) podEdit {
	return func(spec *corev1.PodSpec) {
		c := corev1.TopologySpreadConstraint{MaxSkew: 1, TopologyKey: key, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: appSelector(app)}
		for _, edit := range edits {
			edit(&c)
		}
		spec.TopologySpreadConstraints = append(spec.TopologySpreadConstraints, c)
	}
}

func holdingPort(address string, protocol corev1.Protocol) podEdit {
	return func(spec *corev1.PodSpec) {
		spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 8080, HostPort: 8080, HostIP: address, Protocol: protocol}}
	}
}

func requesting(pairs ...string) podEdit {
	return func(spec *corev1.PodSpec) {
		spec.Containers[0].Resources = corev1.ResourceRequirements{Requests: resources(pairs...)}
	}
}

func withPriority(priority int32) podEdit {
	return func(spec *corev1.PodSpec) { spec.Priority = &priority }
}

func boundTo(node string) podEdit { return func(spec *corev1.PodSpec) { spec.NodeName = node } }

func claiming(name string) podEdit {
	return func(spec *corev1.PodSpec) {
		spec.Volumes = append(spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name},
		}})
	}
}
