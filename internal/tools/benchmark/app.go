package main

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
)

// app is a group of like pods.
type app struct {
	replicas, millicores, memoryMiB, gpus int

	amd64 bool
	// The rules among the app's own pods: even over zones, even over hosts, each
	// on a host of its own, and all in one zone.
	spreadZones, spreadHosts, apart, oneZone bool
}

// pods share no memory, like those from an API server.
func (a app) pods(number int) []*corev1.Pod {
	name := fmt.Sprintf("app%04d", number)
	pods := make([]*corev1.Pod, a.replicas)
	for i := range pods {
		pods[i] = &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprintf("%s-%d", name, i), Labels: map[string]string{"app": name}},
			Spec:       a.spec(name),
		}
	}
	return pods
}

func (a app) spec(name string) corev1.PodSpec {
	resources := corev1.ResourceRequirements{Requests: corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewMilliQuantity(int64(a.millicores), resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(int64(a.memoryMiB)<<20, resource.BinarySI),
	}}
	var spec corev1.PodSpec
	if a.gpus > 0 {
		gpus := *resource.NewQuantity(int64(a.gpus), resource.DecimalSI)
		resources.Requests[instancetypes.ResourceNVIDIAGPU] = gpus
		resources.Limits = corev1.ResourceList{instancetypes.ResourceNVIDIAGPU: gpus}
		spec.Tolerations = []corev1.Toleration{{Key: string(instancetypes.ResourceNVIDIAGPU), Operator: corev1.TolerationOpExists}}
	}
	spec.Containers = []corev1.Container{{Name: "main", Image: "example.com/" + name, Resources: resources}}
	if a.amd64 {
		spec.NodeSelector = map[string]string{corev1.LabelArchStable: string(instancetypes.AMD64)}
	}

	own := &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}}
	spread := func(key string, skew int32) {
		spec.TopologySpreadConstraints = append(spec.TopologySpreadConstraints, corev1.TopologySpreadConstraint{
			TopologyKey: key, MaxSkew: skew, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: own,
		})
	}
	if a.spreadZones {
		spread(corev1.LabelTopologyZone, 1)
	}
	if a.spreadHosts {
		spread(corev1.LabelHostname, 2)
	}
	switch {
	case a.apart:
		spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: own}},
		}}
	case a.oneZone:
		spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelTopologyZone, LabelSelector: own}},
		}}
	}
	return spec
}

// daemonSets are the agents that every node of a seeded cluster runs.
func daemonSets() []*appsv1.DaemonSet {
	daemon := func(name string, millicores, memoryMiB int) *appsv1.DaemonSet {
		spec := app{millicores: millicores, memoryMiB: memoryMiB}.spec(name)
		spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		return &appsv1.DaemonSet{
			ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: name},
			Spec:       appsv1.DaemonSetSpec{Template: corev1.PodTemplateSpec{Spec: spec}},
		}
	}
	return []*appsv1.DaemonSet{daemon("network", 50, 64), daemon("proxy", 100, 64), daemon("storage", 30, 120), daemon("logs", 100, 200)}
}
