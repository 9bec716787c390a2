package fakecluster

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/fleetpack/fleetpack/fake/internal/scheduler"
)

type daemonKey struct{ namespace, name, node string }

// runDaemonSets gives each node the daemons that it lacks, and deletes those that it must
// not have. A daemon whose DaemonSet is not in the cluster is left alone while its node lasts.
func (c *Cluster) runDaemonSets() {
	nodes, present := c.nodeIndex(), map[daemonKey]int{}
	for i, pod := range c.Pods {
		if controllerKind(pod) != kindDaemonSet {
			continue
		}
		home := homeOf(pod)
		if _, exists := nodes[home]; !exists && home != "" {
			c.Pods[i] = nil
		} else {
			present[daemonKey{scheduler.Namespace(pod), metav1.GetControllerOfNoCopy(pod).Name, home}] = i
		}
	}
	for _, set := range c.DaemonSets {
		like := daemonOf(set)
		selector := nodeaffinity.GetRequiredNodeAffinity(like)
		for _, node := range c.Nodes {
			selected, _ := selector.Match(node) // A term that is not valid matches nothing.
			switch i, has := present[daemonKey{like.Namespace, set.Name, node.Name}]; {
			case has && !selected:
				c.stop(i, c.nodeOf(c.Pods[i], nodes))
			case !has && selected && !slices.ContainsFunc(scheduler.Taints(node), func(taint corev1.Taint) bool {
				return taint.Effect != corev1.TaintEffectPreferNoSchedule && !scheduler.Tolerates(like.Spec.Tolerations, taint)
			}):
				c.Pods = append(c.Pods, pin(c.create(like, set.Name+"-"+node.Name), node.Name))
			}
		}
	}
}

// daemonOf returns the set's pod, with the tolerations that its controller adds.
func daemonOf(set *appsv1.DaemonSet) *corev1.Pod {
	pod := &corev1.Pod{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: set.Spec.Template.ObjectMeta, Spec: set.Spec.Template.Spec}
	pod.Namespace, pod.Spec.Tolerations = scheduler.Namespace(set), slices.Clone(pod.Spec.Tolerations)
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind(kindDaemonSet))}
	tolerate := func(effect corev1.TaintEffect, keys ...string) {
		for _, key := range keys {
			pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: effect})
		}
	}
	tolerate(corev1.TaintEffectNoExecute, corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable)
	tolerate(corev1.TaintEffectNoSchedule, corev1.TaintNodeUnschedulable, corev1.TaintNodeDiskPressure, corev1.TaintNodeMemoryPressure, corev1.TaintNodePIDPressure)
	if pod.Spec.HostNetwork {
		tolerate(corev1.TaintEffectNoSchedule, corev1.TaintNodeNetworkUnavailable)
	}
	return pod
}

// pin leaves the pod to the scheduler with one node to choose from, as the DaemonSet controller does.
func pin(pod *corev1.Pod, nodeName string) *corev1.Pod {
	pod.Spec.Affinity = cmp.Or(pod.Spec.Affinity, &corev1.Affinity{})
	pod.Spec.Affinity.NodeAffinity = &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{
			{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{nodeName}},
		}}},
	}}
	return pod
}

// homeOf returns the node that a daemon is bound or pinned to, or "".
func homeOf(pod *corev1.Pod) string {
	if a := pod.Spec.Affinity; pod.Spec.NodeName == "" && a != nil && a.NodeAffinity != nil && a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		for _, term := range a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
			if len(term.MatchFields) == 1 && len(term.MatchFields[0].Values) == 1 {
				return term.MatchFields[0].Values[0]
			}
		}
	}
	return pod.Spec.NodeName
}
