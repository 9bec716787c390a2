package packing

import (
	"cmp"
	"iter"

	corev1 "k8s.io/api/core/v1"
)

// containersOf yields the init containers and then the others.
func containersOf(spec *corev1.PodSpec) iter.Seq[*corev1.Container] {
	return func(yield func(*corev1.Container) bool) {
		for _, containers := range [...][]corev1.Container{spec.InitContainers, spec.Containers} {
			for i := range containers {
				if !yield(&containers[i]) {
					return
				}
			}
		}
	}
}

const anyAddress = "0.0.0.0"

type portNumber struct {
	protocol corev1.Protocol
	number   int32
}

type hostPort struct {
	portNumber
	address string
}

func (p hostPort) clashesWith(other hostPort) bool {
	return p.portNumber == other.portNumber && (p.address == other.address || p.address == anyAddress || other.address == anyAddress)
}

// hostPortsOf returns the ports that a pod holds for as long as it runs.
func hostPortsOf(spec *corev1.PodSpec) []hostPort {
	var held []hostPort
	add := func(ports []corev1.ContainerPort) {
		for _, port := range ports {
			if port.HostPort > 0 {
				held = append(held, hostPort{portNumber{cmp.Or(port.Protocol, corev1.ProtocolTCP), port.HostPort}, cmp.Or(port.HostIP, anyAddress)})
			}
		}
	}
	for i := range spec.InitContainers {
		if policy := spec.InitContainers[i].RestartPolicy; policy != nil && *policy == corev1.ContainerRestartPolicyAlways {
			add(spec.InitContainers[i].Ports)
		}
	}
	for i := range spec.Containers {
		add(spec.Containers[i].Ports)
	}
	return held
}

// affinityTerm is a term of pod affinity or anti-affinity.
type affinityTerm struct {
	*corev1.PodAffinityTerm
	kind ruleKind
	soft bool
	// weight is that of a soft term.
	weight int32
}

// affinityTermsOf yields every term, required and preferred.
func affinityTermsOf(spec *corev1.PodSpec) iter.Seq[affinityTerm] {
	return func(yield func(affinityTerm) bool) {
		if spec.Affinity == nil {
			return
		}
		if a := spec.Affinity.PodAffinity; a != nil &&
			!yieldTerms(yield, together, a.RequiredDuringSchedulingIgnoredDuringExecution, a.PreferredDuringSchedulingIgnoredDuringExecution) {
			return
		}
		if a := spec.Affinity.PodAntiAffinity; a != nil {
			yieldTerms(yield, apart, a.RequiredDuringSchedulingIgnoredDuringExecution, a.PreferredDuringSchedulingIgnoredDuringExecution)
		}
	}
}

func yieldTerms(yield func(affinityTerm) bool, kind ruleKind, required []corev1.PodAffinityTerm, preferred []corev1.WeightedPodAffinityTerm) bool {
	for i := range required {
		if !yield(affinityTerm{PodAffinityTerm: &required[i], kind: kind}) {
			return false
		}
	}
	for i := range preferred {
		if !yield(affinityTerm{PodAffinityTerm: &preferred[i].PodAffinityTerm, kind: kind, soft: true, weight: preferred[i].Weight}) {
			return false
		}
	}
	return true
}
