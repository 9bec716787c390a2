package scheduler

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
)

// filter says what a node has that keeps a pod off it, or returns "".
type filter func(*host) string

func (s *Scheduler) filter(p *pod) filter {
	filters := []filter{
		func(h *host) string { return taintRefusal(p, h, corev1.TaintEffectNoSchedule) },
		func(h *host) string { return s.kubeletRefusal(p, h) },
		s.volumeFilter(p), s.spreadFilter(p), s.affinityFilter(p), s.antiAffinityFilter(p), s.deviceFilter(p),
	}
	return func(h *host) string {
		for _, each := range filters {
			if refusal := each(h); refusal != "" {
				return refusal
			}
		}
		return ""
	}
}

// kubeletRefusal applies the rules that a kubelet checks again, whoever bound the pod.
func (s *Scheduler) kubeletRefusal(p *pod, h *host) string {
	if refusal := taintRefusal(p, h, corev1.TaintEffectNoExecute); refusal != "" {
		return refusal
	}
	if !p.selects(h) {
		return "labels that the pod does not select"
	}
	var short corev1.ResourceName
	for name, amount := range p.requests {
		if amount > 0 && amount > h.size[name]-h.used[name] && (short == "" || name < short) && !s.claimed(name, h) {
			short = name
		}
	}
	if short != "" {
		return "too little " + string(short)
	}
	for _, wanted := range p.ports {
		if slices.ContainsFunc(h.pods, func(other *pod) bool { return other.holds(wanted) }) {
			return "its host port in use"
		}
	}
	return ""
}

func (p *pod) selects(h *host) bool {
	matches, _ := p.selector.Match(h.Node) // A term that is not valid matches nothing.
	return matches
}

// Taints returns the node's own, and those that Kubernetes adds for a cordon and for a lack of readiness.
func Taints(node *corev1.Node) []corev1.Taint {
	taints := slices.Clip(node.Spec.Taints)
	add := func(key string) {
		taints = append(taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
	}
	if node.Spec.Unschedulable {
		add(corev1.TaintNodeUnschedulable)
	}
	switch Readiness(node) {
	case corev1.ConditionFalse:
		add(corev1.TaintNodeNotReady)
	case corev1.ConditionUnknown:
		add(corev1.TaintNodeUnreachable)
	}
	return taints
}

// Readiness returns the status of the node's Ready condition. A node with none counts as ready.
func Readiness(node *corev1.Node) corev1.ConditionStatus {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition.Status
		}
	}
	return corev1.ConditionTrue
}

// Tolerates reports whether one of the tolerations matches the taint.
func Tolerates(tolerations []corev1.Toleration, taint corev1.Taint) bool {
	return scheduling.TolerationsTolerateTaint(klog.Logger{}, tolerations, &taint, true)
}

func taintRefusal(p *pod, h *host, effect corev1.TaintEffect) string {
	for _, taint := range h.taints {
		if taint.Effect == effect && !Tolerates(p.Spec.Tolerations, taint) {
			return "the taint " + taint.Key
		}
	}
	return ""
}

const anyAddress = "0.0.0.0"

// hostPorts leaves out those of init containers that run to their end.
func hostPorts(object *corev1.Pod) (ports []corev1.ContainerPort) {
	add := func(container *corev1.Container) {
		for _, port := range container.Ports {
			if object.Spec.HostNetwork {
				port.HostPort = port.ContainerPort
			}
			if port.HostPort > 0 {
				port.HostIP, port.Protocol = cmp.Or(port.HostIP, anyAddress), cmp.Or(port.Protocol, corev1.ProtocolTCP)
				ports = append(ports, port)
			}
		}
	}
	for i := range object.Spec.InitContainers {
		if c := &object.Spec.InitContainers[i]; c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			add(c)
		}
	}
	for i := range object.Spec.Containers {
		add(&object.Spec.Containers[i])
	}
	return ports
}

func (p *pod) holds(wanted corev1.ContainerPort) bool {
	return slices.ContainsFunc(p.ports, func(held corev1.ContainerPort) bool {
		return held.HostPort == wanted.HostPort && held.Protocol == wanted.Protocol &&
			(held.HostIP == wanted.HostIP || held.HostIP == anyAddress || wanted.HostIP == anyAddress)
	})
}

// volumeFilter keeps a pod where its bound volumes are. A claim that is not bound holds it nowhere.
func (s *Scheduler) volumeFilter(p *pod) filter {
	var places []*corev1.NodeSelector
	for _, volume := range p.Spec.Volumes {
		for _, claim := range s.cluster.PersistentVolumeClaims {
			if source := volume.PersistentVolumeClaim; source == nil || source.ClaimName != claim.Name || Namespace(claim) != Namespace(p) {
				continue
			}
			for _, bound := range s.cluster.PersistentVolumes {
				if affinity := bound.Spec.NodeAffinity; bound.Name == claim.Spec.VolumeName && affinity != nil && affinity.Required != nil {
					places = append(places, affinity.Required)
				}
			}
		}
	}
	return func(h *host) string {
		for _, place := range places {
			if matches, _ := scheduling.MatchNodeSelectorTerms(h.Node, place); !matches {
				return "no way to its volume"
			}
		}
		return ""
	}
}
