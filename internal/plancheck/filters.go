package plancheck

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/fleetpack/fleetpack/instancetypes"
)

// localRefusal applies the rules that look at one host only.
func (w *World) localRefusal(pod *corev1.Pod, host *Host) error {
	if err := w.schedulerRefusal(pod, host); err != nil {
		return err
	}
	return errors.Join(w.kubeletRefusal(pod, host.Node), w.mountRefusal(pod, host))
}

// opaqueClaimRefusal allows a pod with resource claims only on a node like its own, with no claims of another node's pods.
func (w *World) opaqueClaimRefusal(pod *corev1.Pod, host *Host) error {
	if len(pod.Spec.ResourceClaims) == 0 {
		return nil
	}
	home := w.node(pod.Spec.NodeName)
	if home == nil || w.poolOf(home) == nil || w.poolOf(home).Name != host.pool ||
		home.Labels[corev1.LabelInstanceTypeStable] != host.Node.Labels[corev1.LabelInstanceTypeStable] {
		return errors.New("it has resource claims")
	}
	for _, other := range host.Pods {
		if moved := w.pending[Key(other)]; len(other.Spec.ResourceClaims) > 0 && daemonSetOf(other) == "" && (moved == nil || moved.Spec.NodeName != home.Name) {
			return fmt.Errorf("%s has resource claims too", Key(other))
		}
	}
	return nil
}

func (w *World) schedulerRefusal(pod *corev1.Pod, host *Host) error {
	cordon := corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
	switch {
	case host.Node.Spec.Unschedulable && !toleratesTaint(pod, cordon):
		return errors.New("the node is cordoned")
	case !tolerates(pod, host.Node):
		return errors.New("it does not tolerate a taint")
	case !selects(pod, host.Node):
		return errors.New("its node selector or affinity does not match")
	}
	if err := host.lacks(w.withoutDelegated(Requests(pod), host)); err != nil {
		return err
	}
	if err := portConflict(pod, host); err != nil {
		return err
	}
	return errors.Join(w.deviceRefusal(pod, host), w.volumeRefusal(pod, host))
}

// kubeletRefusal says why a pod would not start on a node that the scheduler accepts.
func (s *snapshot) kubeletRefusal(pod *corev1.Pod, node *corev1.Node) error {
	if os := node.Labels[corev1.LabelOSStable]; pod.Spec.OS != nil && string(pod.Spec.OS.Name) != os {
		return fmt.Errorf("it is not for %s", os)
	}
	architecture := instancetypes.Architecture(node.Labels[corev1.LabelArchStable])
	for _, container := range containers(pod) {
		if supported, ok := s.Options.ImageArchitectures[container.Image]; ok && !slices.Contains(supported, architecture) {
			return fmt.Errorf("image %s is not for %s", container.Image, architecture)
		}
	}
	return nil
}

func selects(pod *corev1.Pod, node *corev1.Node) bool {
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node) // A bad term matches nothing.
	return matches
}

func tolerates(pod *corev1.Pod, node *corev1.Node) bool {
	return !slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && !toleratesTaint(pod, taint)
	})
}

func toleratesTaint(pod *corev1.Pod, taint corev1.Taint) bool {
	return slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
		return (t.Effect == "" || t.Effect == taint.Effect) && (t.Key == "" || t.Key == taint.Key) &&
			(t.Operator == corev1.TolerationOpExists || t.Value == taint.Value)
	})
}

// Requests sums what admitted pods take of a node, their number included.
func Requests(pods ...*corev1.Pod) corev1.ResourceList {
	sum := corev1.ResourceList{}
	for _, pod := range pods {
		add(sum, resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{UseStatusResources: true}))
		add(sum, one(corev1.ResourcePods))
	}
	return sum
}

// lacks names a resource of which the host has less left than is wanted.
func (h *Host) lacks(wanted corev1.ResourceList) error {
	total := Requests(h.Pods...)
	add(total, wanted)
	for name, amount := range wanted {
		if amount.Sign() < 0 {
			return fmt.Errorf("the request for %s is negative", name)
		}
		if sum, have := total[name], h.Node.Status.Allocatable[name]; !amount.IsZero() && sum.Cmp(have) > 0 {
			return fmt.Errorf("too little %s: %s of %s", name, &sum, &have)
		}
	}
	return nil
}

func portConflict(pod *corev1.Pod, host *Host) error {
	const anyAddress = "0.0.0.0"
	for _, wanted := range hostPorts(pod) {
		for _, other := range host.Pods {
			for _, held := range hostPorts(other) {
				a, b := cmp.Or(wanted.HostIP, anyAddress), cmp.Or(held.HostIP, anyAddress)
				if wanted.HostPort == held.HostPort && (a == b || a == anyAddress || b == anyAddress) &&
					cmp.Or(wanted.Protocol, corev1.ProtocolTCP) == cmp.Or(held.Protocol, corev1.ProtocolTCP) {
					return fmt.Errorf("%s holds host port %d", Key(other), held.HostPort)
				}
			}
		}
	}
	return nil
}

// hostPorts leaves out those of init containers that run to their end.
func hostPorts(pod *corev1.Pod) []corev1.ContainerPort {
	var ports []corev1.ContainerPort
	for i, container := range containers(pod) {
		sidecar := container.RestartPolicy != nil && *container.RestartPolicy == corev1.ContainerRestartPolicyAlways
		for _, port := range container.Ports {
			if port.HostPort > 0 && (sidecar || i >= len(pod.Spec.InitContainers)) {
				ports = append(ports, port)
			}
		}
	}
	return ports
}
