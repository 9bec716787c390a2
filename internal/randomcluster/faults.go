package randomcluster

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

// WithFaults returns the input with some pods that no node can take, and some
// heavy pools that can launch nothing. The names of both start with "bad-".
func WithFaults(in packing.Input, seed uint64) packing.Input {
	g := newGenerator(seed)
	in.Cluster.Pods, in.Pools = slices.Clone(in.Cluster.Pods), slices.Clone(in.Pools)
	for i, spec := range someOf(g, badPodSpecs()...) {
		spec.Priority = new(int32(2000))
		in.Cluster.Pods = append(in.Cluster.Pods, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("bad-%d", i)}, Spec: spec})
	}
	for i, pool := range someOf(g, badPools()...) {
		pool.Name, pool.Weight = fmt.Sprintf("bad-%d", i), 100
		in.Pools = append(in.Pools, pool)
	}
	return in
}

func badPodSpecs() []corev1.PodSpec {
	asking := func(name, amount string) []corev1.Container {
		return []corev1.Container{{Name: "main", Resources: corev1.ResourceRequirements{Requests: resources(name, amount)}}}
	}
	small := asking("cpu", "1m")
	requiring := func(expressions ...corev1.NodeSelectorRequirement) *corev1.Affinity {
		return &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: expressions}},
		}}}
	}
	return []corev1.PodSpec{
		{Containers: asking("cpu", "-1")},
		{Containers: asking("cpu", "500")},
		{Containers: asking("cpu", "9223372036854775807")},
		{Containers: asking("memory", "1e30")},
		{Containers: asking("example.com/unheard-of", "1")},
		{Containers: small, ResourceClaims: []corev1.PodResourceClaim{{Name: "device", ResourceClaimName: new("device")}}},
		{Containers: small, Affinity: requiring()},
		{Containers: small, Affinity: requiring(corev1.NodeSelectorRequirement{Key: instancetypes.LabelCPU, Operator: "Near"})},
		{Containers: small, Affinity: requiring(corev1.NodeSelectorRequirement{Key: instancetypes.LabelCPU, Operator: "Gt", Values: []string{"few"}})},
		{Containers: small, TopologySpreadConstraints: []corev1.TopologySpreadConstraint{{
			TopologyKey: corev1.LabelHostname, WhenUnsatisfiable: corev1.DoNotSchedule, MaxSkew: -1,
		}}},
		{Containers: small, Affinity: &corev1.Affinity{PodAffinity: &corev1.PodAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname,
				LabelSelector: &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "app", Operator: "Near"}}}}},
		}}},
		{Containers: small, Volumes: []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "missing"},
		}}}},
	}
}

func badPools() []packing.Pool {
	requiring := func(requirements ...instancetypes.Requirement) packing.Pool {
		return packing.Pool{NodeClass: linuxClass, Requirements: requirements}
	}
	return []packing.Pool{
		{NodeClass: "missing"},
		requiring(instancetypes.Requirement{Key: instancetypes.LabelCPU, Operator: "Near"}),
		requiring(instancetypes.Requirement{Key: instancetypes.LabelCPU, Operator: instancetypes.Gt}),
		requiring(in(instancetypes.LabelFamily)),
		requiring(in(corev1.LabelArchStable, "amd64"), in(betaArchLabel, "arm64")),
		requiring(in(rackLabel, "r1"), in(rackLabel, "r2")),
		{NodeClass: linuxClass, Limits: resources("cpu", "-4")},
	}
}
