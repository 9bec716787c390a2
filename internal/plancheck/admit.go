package plancheck

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/fleetpack/fleetpack/packing"
)

// Admit returns a copy of a pod with what the API server would add to it that
// bears on scheduling. A pod with a creation time has all that already.
func Admit(pod *corev1.Pod, cluster packing.Cluster) *corev1.Pod {
	pod = pod.DeepCopy()
	pod.Namespace = Key(pod).Namespace
	if !pod.CreationTimestamp.IsZero() {
		return pod
	}
	for _, container := range containers(pod) {
		fill(&container.Resources.Requests, container.Resources.Limits)
		for i := range container.Ports {
			if port := &container.Ports[i]; pod.Spec.HostNetwork && port.HostPort == 0 {
				port.HostPort = port.ContainerPort
			}
		}
	}
	defaultPodResources(pod)
	applyLimitRanges(pod, cluster.LimitRanges)
	applyClasses(pod, cluster)
	for _, terms := range [][]corev1.PodAffinityTerm{affinityTerms(pod), antiAffinityTerms(pod)} {
		for i := range terms {
			term := &terms[i]
			term.LabelSelector = narrowed(term.LabelSelector, pod, term.MatchLabelKeys, metav1.LabelSelectorOpIn)
			term.LabelSelector = narrowed(term.LabelSelector, pod, term.MismatchLabelKeys, metav1.LabelSelectorOpNotIn)
		}
	}
	return pod
}

func containers(pod *corev1.Pod) []*corev1.Container {
	var all []*corev1.Container
	for _, list := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range list {
			all = append(all, &list[i])
		}
	}
	return all
}

// fill gives a map the entries of defaults that it lacks.
func fill[M ~map[K]V, K comparable, V any](target *M, defaults M) {
	for key, value := range defaults {
		if *target == nil {
			*target = M{}
		}
		if _, ok := (*target)[key]; !ok {
			(*target)[key] = value
		}
	}
}

// defaultPodResources gives a pod with limits of its own the requests of its
// containers, or where they have none, those limits.
func defaultPodResources(pod *corev1.Pod) {
	own := pod.Spec.Resources
	if own == nil || len(own.Limits) == 0 {
		return
	}
	for name, sum := range resourcehelper.AggregateContainerRequests(pod, resourcehelper.PodResourcesOptions{}) {
		if name == corev1.ResourceCPU || name == corev1.ResourceMemory {
			fill(&own.Requests, corev1.ResourceList{name: sum})
		}
	}
	fill(&own.Requests, own.Limits)
}

func applyLimitRanges(pod *corev1.Pod, ranges []*corev1.LimitRange) {
	for _, limitRange := range ranges {
		if namespace := limitRange.Namespace; namespace != pod.Namespace && (namespace != "" || pod.Namespace != metav1.NamespaceDefault) {
			continue
		}
		for _, item := range limitRange.Spec.Limits {
			if item.Type != corev1.LimitTypeContainer {
				continue
			}
			for _, container := range containers(pod) {
				for _, defaults := range []corev1.ResourceList{item.DefaultRequest, item.Default, item.Max, item.Min} {
					fill(&container.Resources.Requests, defaults)
				}
			}
		}
	}
}

func applyClasses(pod *corev1.Pod, cluster packing.Cluster) {
	for _, class := range cluster.PriorityClasses {
		if pod.Spec.Priority == nil && (class.Name == pod.Spec.PriorityClassName || class.GlobalDefault && pod.Spec.PriorityClassName == "") {
			pod.Spec.Priority = new(class.Value)
		}
	}
	if pod.Spec.RuntimeClassName == nil {
		return
	}
	class := named(cluster.RuntimeClasses, "", *pod.Spec.RuntimeClassName)
	if class != nil && class.Overhead != nil {
		fill(&pod.Spec.Overhead, class.Overhead.PodFixed)
	}
	if class != nil && class.Scheduling != nil {
		fill(&pod.Spec.NodeSelector, class.Scheduling.NodeSelector)
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, class.Scheduling.Tolerations...)
	}
}

// narrowed returns a selector that also compares the keys with the pod's own values.
func narrowed(selector *metav1.LabelSelector, pod *corev1.Pod, keys []string, operator metav1.LabelSelectorOperator) *metav1.LabelSelector {
	selector = selector.DeepCopy()
	for _, key := range keys {
		if value, ok := pod.Labels[key]; ok && selector != nil {
			selector.MatchExpressions = append(selector.MatchExpressions,
				metav1.LabelSelectorRequirement{Key: key, Operator: operator, Values: []string{value}})
		}
	}
	return selector
}
