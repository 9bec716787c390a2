package fakecluster_test

import (
	"slices"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/fake/fakecluster"
	"github.com/fleetpack/fleetpack/packing"
)

func near(app string, anti bool) func(*corev1.Pod) {
	terms := []corev1.PodAffinityTerm{{TopologyKey: zone, LabelSelector: selecting(app)}}
	return func(pod *corev1.Pod) {
		pod.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms}}
		if anti {
			pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms}}
		}
	}
}

func inZone(name string) corev1.NodeSelectorTerm {
	return corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: zone, Operator: corev1.NodeSelectorOpIn, Values: []string{name}}}}
}

func TestScheduling(t *testing.T) {
	type cluster = *fakecluster.Cluster
	taint := func(c cluster, effect corev1.TaintEffect, nodes ...int) {
		for _, i := range nodes {
			c.Nodes[i].Spec.Taints = []corev1.Taint{{Key: "mine", Effect: effect}}
		}
	}
	spread := fake.Workload{Name: "web", MilliCPU: 2000, SpreadOver: []string{zone}}
	for name, test := range map[string]struct {
		setUp func(cluster)
		want  []string
	}{
		"CPU":    {func(c cluster) { c.Scale(web(3000), 4) }, []string{"-", "a1", "a2", "b1"}},
		"memory": {func(c cluster) { c.Scale(fake.Workload{Name: "web", MemoryMiB: 8193}, 1) }, []string{"-"}},
		"pod count": {func(c cluster) {
			c.Scale(fake.Workload{Name: "other"}, 29)
			c.Scale(web(1), 2)
		}, []string{"-", "b1"}},
		"devices": {func(c cluster) {
			c.Nodes[1].Status.Allocatable["example.com/gpu"] = resource.MustParse("1")
			c.Scale(fake.Workload{Name: "web", Devices: map[corev1.ResourceName]int64{"example.com/gpu": 1}}, 2)
		}, []string{"-", "a2"}},
		"a limit is the request": {func(c cluster) {
			c.Scale(fake.Workload{Name: "web"}, 1, func(pod *corev1.Pod) {
				pod.Spec.Containers[0].Resources.Limits[corev1.ResourceCPU] = resource.MustParse("5")
			})
		}, []string{"-"}},
		"finished pods hold nothing": {func(c cluster) {
			c.Pods = []*corev1.Pod{fake.Bind(fake.Workload{MilliCPU: 4000}.Pods(1)[0], "a1")}
			c.Pods[0].Status.Phase = corev1.PodSucceeded
			c.Scale(web(4000), 3)
		}, []string{"a1", "a2", "b1"}},
		"taints, cordons and readiness": {func(c cluster) {
			taint(c, corev1.TaintEffectNoSchedule, 0)
			c.Nodes[1].Spec.Unschedulable, c.Nodes[2].Status.Conditions[0].Status = true, corev1.ConditionFalse
			c.Scale(web(1), 1)
		}, []string{"-"}},
		"tolerations": {func(c cluster) {
			taint(c, corev1.TaintEffectNoSchedule, 0)
			taint(c, corev1.TaintEffectNoExecute, 1, 2)
			c.Scale(fake.Workload{Name: "web", Tolerations: []corev1.Toleration{{Key: "mine", Effect: corev1.TaintEffectNoSchedule}}}, 2)
		}, []string{"a1", "a1"}},
		"a soft taint is a last resort": {func(c cluster) {
			taint(c, corev1.TaintEffectPreferNoSchedule, 0, 1)
			c.Scale(web(2000), 3)
		}, []string{"a1", "b1", "b1"}},
		"the emptiest node": {func(c cluster) {
			c.Scale(fake.Workload{Name: "other", MilliCPU: 1000}, 2)
			c.Scale(web(1000), 1)
		}, []string{"b1"}},
		"node selector": {func(c cluster) {
			c.Scale(fake.Workload{Name: "web", MilliCPU: 2000, NodeSelector: map[string]string{zone: "b"}}, 3)
		}, []string{"-", "b1", "b1"}},
		"preferred node affinity": {func(c cluster) {
			c.Scale(web(1000), 2, func(pod *corev1.Pod) {
				pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
					PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{Weight: 1, Preference: inZone("b")}},
				}}
			})
		}, []string{"b1", "b1"}},
		"host ports": {func(c cluster) {
			c.Scale(web(1), 4, func(pod *corev1.Pod) { pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: 80}} })
		}, []string{"-", "a1", "a2", "b1"}},
		"a bound volume": {func(c cluster) {
			c.PersistentVolumeClaims = []*corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: "data"}, Spec: corev1.PersistentVolumeClaimSpec{VolumeName: "disk"}}}
			c.PersistentVolumes = []*corev1.PersistentVolume{{ObjectMeta: metav1.ObjectMeta{Name: "disk"}, Spec: corev1.PersistentVolumeSpec{
				NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{inZone("b")}}},
			}}}
			c.Scale(web(1), 1, func(pod *corev1.Pod) {
				pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}}
			})
		}, []string{"b1"}},
		"spread": {func(c cluster) { c.Scale(spread, 6) }, []string{"-", "a1", "a1", "a2", "b1", "b1"}},
		"a tainted zone counts in a spread": {func(c cluster) {
			taint(c, corev1.TaintEffectNoSchedule, 2)
			c.Scale(spread, 2)
		}, []string{"-", "a1"}},
		"unless taints are honoured": {func(c cluster) {
			taint(c, corev1.TaintEffectNoSchedule, 2)
			c.Scale(spread, 2, func(pod *corev1.Pod) {
				pod.Spec.TopologySpreadConstraints[0].NodeTaintsPolicy = new(corev1.NodeInclusionPolicyHonor)
			})
		}, []string{"a1", "a2"}},
		"minDomains": {func(c cluster) {
			c.Scale(spread, 3, func(pod *corev1.Pod) { pod.Spec.TopologySpreadConstraints[0].MinDomains = new(int32(3)) })
		}, []string{"-", "a1", "b1"}},
		"a soft spread": {func(c cluster) {
			c.Scale(spread, 2, func(pod *corev1.Pod) { pod.Spec.TopologySpreadConstraints[0].WhenUnsatisfiable = corev1.ScheduleAnyway })
		}, []string{"a1", "b1"}},
		"anti-affinity": {func(c cluster) { c.Scale(web(1), 3, near("web", true)) }, []string{"-", "a1", "b1"}},
		"another pod's anti-affinity": {func(c cluster) {
			c.Scale(fake.Workload{Name: "shy"}, 1, near("web", true))
			c.Scale(web(1), 2)
		}, []string{"b1", "b1"}},
		"affinity to a pod that comes later": {func(c cluster) {
			c.Scale(web(1), 1, near("db", false))
			c.Scale(fake.Workload{Name: "db", NodeSelector: map[string]string{zone: "b"}}, 1)
		}, []string{"b1"}},
		"affinity to no pod":     {func(c cluster) { c.Scale(web(1), 1, near("db", false)) }, []string{"-"}},
		"affinity to each other": {func(c cluster) { c.Scale(web(4000), 3, near("web", false)) }, []string{"-", "a1", "a2"}},
		"priority": {func(c cluster) {
			c.Scale(fake.Workload{Name: "other", MilliCPU: 4000}, 3)
			c.Scale(web(4000), 1, func(pod *corev1.Pod) { pod.Spec.Priority = new(int32(1)) })
		}, []string{"a1"}},
		"a gate": {func(c cluster) {
			c.Scale(web(1), 1, func(pod *corev1.Pod) { pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "wait"}} })
		}, []string{"-"}},
	} {
		t.Run(name, func(t *testing.T) {
			c := withNodes("a1", "a2", "b1")
			test.setUp(c)
			c.Advance(0)
			assert.Equal(t, test.want, places(c, "web"))
		})
	}
}

func TestAGangStartsWholeOrNotAtAll(t *testing.T) {
	c := withNodes("a1", "a2", "b1")
	c.Gangs = []packing.Gang{{Name: "job", Selector: selecting("web"), MinCount: 4}}
	c.Scale(web(4000), 3)
	c.Advance(0)
	assert.Len(t, c.Pending(), 3, "too few pods exist")

	c.Scale(web(4000), 5)
	c.Scale(fake.Workload{Name: "other", MilliCPU: 4000}, 1)
	c.Advance(0)
	assert.Equal(t, slices.Repeat([]string{"-"}, 5), places(c, "web"))
	assert.Equal(t, []string{"a1"}, places(c, "other"), "a gang that waits holds no room")

	addNode(c, "b2", 8)
	c.Advance(0)
	assert.Equal(t, []string{"-", "a2", "b1", "b2", "b2"}, places(c, "web"))

	addNode(c, "b3", 4)
	c.Advance(0)
	assert.Empty(t, c.Pending(), "a pod beyond the minimum starts alone")
}

func TestAGangKeepsToOneDomain(t *testing.T) {
	c := withNodes("a1", "b1", "b2", "a2", "b3")
	c.Gangs = []packing.Gang{{Name: "job", Selector: selecting("web"), TopologyKey: zone}}
	c.Scale(web(4000), 3)
	c.Advance(0)
	require.Equal(t, []string{"b1", "b2", "b3"}, places(c, "web"))

	c.Nodes = c.Nodes[:4]
	c.Advance(0)
	assert.Equal(t, []string{"-", "b1", "b2"}, places(c, "web"))
}

func TestAnElasticGangStartsWithItsSmallPodsIfItMust(t *testing.T) {
	c, member := withNodes("a1"), map[string]string{"job": "train"}
	c.Gangs = []packing.Gang{{Name: "job", Selector: &metav1.LabelSelector{MatchLabels: member}, MinCount: 2}}
	c.Scale(fake.Workload{Name: "large", MilliCPU: 4000, Labels: member}, 1)
	c.Scale(fake.Workload{Name: "web", MilliCPU: 2000, Labels: member}, 2)
	c.Advance(0)
	assert.Equal(t, []string{"a1", "a1"}, places(c, "web"))
}

func TestAGangOfSeveralShapesIsPackedIfItMustBe(t *testing.T) {
	c := withNodes("a1")
	addNode(c, "a2", 6)
	c.PodGroups = []*unstructured.Unstructured{{Object: map[string]any{
		"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "metadata": map[string]any{"name": "job"}, "spec": map[string]any{"minMember": int64(3)},
	}}}
	member := map[string]string{"scheduling.x-k8s.io/pod-group": "job"}
	c.Scale(fake.Workload{Name: "web", MilliCPU: 3000, Labels: member}, 2)
	c.Advance(0)
	require.Len(t, c.Pending(), 2)

	c.Scale(fake.Workload{Name: "head", MilliCPU: 4000, Labels: member}, 1)
	c.Advance(0)
	assert.Equal(t, []string{"a2", "a2", "a1"}, lo.Map(c.Pods, func(pod *corev1.Pod, _ int) string { return pod.Spec.NodeName }))
}
