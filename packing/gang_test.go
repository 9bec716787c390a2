package packing_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

// member takes a whole m5.2xlarge.
func member(gang string) fake.Workload {
	return fake.Workload{Name: gang, MilliCPU: 7000, Labels: map[string]string{"gang": gang}}
}

func declared(name string, minCount int, topologyKey string) packing.Gang {
	return packing.Gang{Name: name, MinCount: minCount, TopologyKey: topologyKey, Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"gang": name}}}
}

func (s *scene) addGang(name string, size int, topologyKey string, edits ...func(*corev1.PodSpec)) []*corev1.Pod {
	s.Gangs = append(s.Gangs, declared(name, size, topologyKey))
	return s.add(member(name), size, edits...)
}

func placedByGang(plan *packing.Plan) map[string]int {
	return lo.Associate(plan.Gangs, func(g packing.PlannedGang) (string, int) { return g.Name.Name, len(g.Pods) })
}

func distinctReasons(list []packing.LeftOut) []string {
	return lo.UniqMap(list, func(left packing.LeftOut, _ int) string {
		return string(left.Reason.Code) + ": " + left.Reason.String()
	})
}

func object(t *testing.T, text string) *unstructured.Unstructured {
	u := &unstructured.Unstructured{}
	require.NoError(t, yaml.Unmarshal([]byte(text), u))
	return u
}

func withMeta(labels, annotations map[string]string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Labels, pod.Annotations = lo.Assign(pod.Labels, labels), annotations }
}

func TestEveryKindOfGangIsPlacedWholeOrNotAtAll(t *testing.T) {
	const volcano = `{apiVersion: scheduling.volcano.sh/v1beta1, kind: PodGroup, metadata: {name: job}, spec: {minMember: 8}}`
	kueue := map[string]string{"kueue.x-k8s.io/pod-group-name": "job", "kueue.x-k8s.io/pod-group-total-count": "8"}
	for name, kind := range map[string]struct {
		object string
		mark   func(*corev1.Pod)
	}{
		"Workload": {
			`{apiVersion: scheduling.k8s.io/v1alpha1, kind: Workload, metadata: {name: job}, spec: {podGroups: [{name: a, policy: {basic: {}}}, {name: b, policy: {gang: {minCount: 8}}}]}}`,
			func(pod *corev1.Pod) {
				require.NoError(t, yaml.Unmarshal([]byte(`workloadRef: {name: job, podGroup: b}`), &pod.Spec))
			},
		},
		"scheduler-plugins": {
			`{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {name: job, namespace: default}, spec: {minMember: 8}}`,
			withMeta(map[string]string{"scheduling.x-k8s.io/pod-group": "job"}, nil),
		},
		"Volcano":                        {volcano, withMeta(nil, map[string]string{"scheduling.k8s.io/group-name": "job"})},
		"Volcano's own name":             {volcano, withMeta(nil, map[string]string{"scheduling.volcano.sh/group-name": "job"})},
		"Volcano, on the pod":            {"", withMeta(nil, map[string]string{"scheduling.k8s.io/group-name": "job", "scheduling.volcano.sh/group-min-member": "8"})},
		"Kueue, by label":                {"", withMeta(lo.PickByValues(kueue, []string{"job"}), lo.PickByValues(kueue, []string{"8"}))},
		"Kueue, by annotation":           {"", withMeta(nil, kueue)},
		"Kueue, beside an unknown group": {"", withMeta(map[string]string{"scheduling.x-k8s.io/pod-group": "other"}, kueue)},
		"Kueue, beside a group of one": {
			`{apiVersion: scheduling.volcano.sh/v1beta1, kind: PodGroup, metadata: {name: made}, spec: {minMember: 1}}`,
			withMeta(nil, lo.Assign(kueue, map[string]string{"scheduling.k8s.io/group-name": "made"})),
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := m5Scene(t)
			for _, pod := range s.add(member("job"), 8) {
				kind.mark(pod)
			}
			if kind.object != "" {
				s.Cluster.PodGroups = append(s.Cluster.PodGroups, object(t, kind.object))
			}
			plan := s.planAll()
			require.Len(t, plan.Gangs, 1)
			assert.Equal(t, 8, plan.Gangs[0].Needed)
			assert.Equal(t, []types.NamespacedName{plan.Gangs[0].Name}, plan.Nodes[7].Gangs)

			s.pool().Limits = resources("nodes", "5")
			plan = s.plan()
			assert.Empty(t, plan.Nodes)
			assert.Len(t, plan.Unschedulable, 8)
			require.Len(t, distinctReasons(plan.Unschedulable), 1)
			assert.Regexp(t, `^Limit: gang default/job\S* needs 8 pods at once; pool general: .* over the pool's limit`, distinctReasons(plan.Unschedulable)[0])
		})
	}
}

func TestPodsOfAGroupWithNoMinimumAreIndependent(t *testing.T) {
	for name, text := range map[string]string{
		"no object":         `{apiVersion: scheduling.volcano.sh/v1beta1, kind: PodGroup, metadata: {name: other}, spec: {minMember: 8}}`,
		"another namespace": `{apiVersion: scheduling.volcano.sh/v1beta1, kind: PodGroup, metadata: {name: job, namespace: other}, spec: {minMember: 8}}`,
		"another scheduler": `{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {name: job}, spec: {minMember: 8}}`,
		"a minimum of one":  `{apiVersion: scheduling.volcano.sh/v1beta1, kind: PodGroup, metadata: {name: job}, spec: {minMember: 1}}`,
		"no minimum":        `{apiVersion: scheduling.volcano.sh/v1beta1, kind: PodGroup, metadata: {name: job}}`,
	} {
		s := m5Scene(t)
		for _, pod := range s.add(member("job"), 8) {
			pod.Annotations = map[string]string{"scheduling.k8s.io/group-name": "job"}
		}
		s.pool().Limits, s.Cluster.PodGroups = resources("nodes", "5"), []*unstructured.Unstructured{object(t, text)}
		plan := s.plan()
		assert.Len(t, plan.Nodes, 5, name)
		assert.Empty(t, plan.Gangs, name)
	}
}

func TestABadGangGetsAReasonAndStallsNoOther(t *testing.T) {
	for want, spoil := range map[string]func(*scene, []*corev1.Pod){
		`gang default/bad: its MinCount is negative (-1)`:                           func(s *scene, _ []*corev1.Pod) { s.Gangs[0].MinCount = -1 },
		`gang default/bad: the topology key "a b" is not a label's name`:            func(s *scene, _ []*corev1.Pod) { s.Gangs[0].TopologyKey = "a b" },
		`gang default/bad: the topology key kubernetes.io/hostname is not support`:  func(s *scene, _ []*corev1.Pod) { s.Gangs[0].TopologyKey = hostKey },
		`needs 3 pods at once; pool general: 3 types, 1 without the gang's value o`: func(s *scene, _ []*corev1.Pod) { s.Gangs[0].TopologyKey = "rack" },
		`needs 3 pods at once; pool general: 3 types, 3 too small`: func(_ *scene, pods []*corev1.Pod) {
			pods[1].Spec.Containers[0].Resources.Requests = resources("cpu", "64")
		},
		`needs 3 pods at once: pod bad-1: `: func(_ *scene, pods []*corev1.Pod) {
			pods[1].Spec.Containers[0].Resources.Requests = resources("cpu", "-1")
		},
		`no one value of topology.kubernetes.io/zone has nodes for all of them`: func(s *scene, pods []*corev1.Pod) {
			s.Gangs[0].TopologyKey, pods[0].Spec.NodeSelector, pods[1].Spec.NodeSelector = zoneKey, map[string]string{zoneKey: zoneA}, map[string]string{zoneKey: zoneB}
		},
		`annotation kueue.x-k8s.io/pod-group-total-count is "three", which is not a number of pods`: func(s *scene, pods []*corev1.Pod) {
			for _, pod := range pods {
				s.Gangs, pod.Annotations = nil, map[string]string{"kueue.x-k8s.io/pod-group-name": "bad", "kueue.x-k8s.io/pod-group-total-count": "three"}
			}
		},
		`PodGroup default/bad: spec.minMember is "3", which is not a number of pods`: func(s *scene, pods []*corev1.Pod) {
			s.Cluster.PodGroups = append(s.Cluster.PodGroups, object(t, `{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {name: bad}, spec: {minMember: "3"}}`))
			for _, pod := range pods {
				s.Gangs, pod.Labels["scheduling.x-k8s.io/pod-group"] = nil, "bad"
			}
		},
	} {
		s := m5Scene(t)
		spoil(s, s.addGang("bad", 3, ""))
		s.addGang("good", 2, zoneKey)
		plan := s.plan()
		assert.Equal(t, map[string]int{"good": 2}, placedByGang(plan), want)
		require.Len(t, plan.Unschedulable, 3, want)
		require.Len(t, distinctReasons(plan.Unschedulable), 1, want)
		assert.Contains(t, plan.Unschedulable[0].Reason.String(), want)
	}
}

func TestGangsThatCannotBeToldAreRefused(t *testing.T) {
	for want, in := range map[string]packing.Input{
		`gang "default/": Name is empty`:    {Gangs: []packing.Gang{declared("", 1, "")}},
		`gang "default/a": Selector is nil`: {Gangs: []packing.Gang{{Name: "a"}}},
		`gang "default/a b": Selector: `:    {Gangs: []packing.Gang{declared("a b", 1, "")}},
		`gang "default/a" is listed twice`:  {Gangs: []packing.Gang{declared("a", 1, ""), declared("a", 2, "")}},
		`PodGroups[0]: it is nil`:           {Cluster: packing.Cluster{PodGroups: []*unstructured.Unstructured{nil}}},
		`PodGroups[0]: "a" has apiVersion "kueue.x-k8s.io/v1beta1" and kind "Workload"`: {Cluster: packing.Cluster{PodGroups: []*unstructured.Unstructured{
			object(t, `{apiVersion: kueue.x-k8s.io/v1beta1, kind: Workload, metadata: {name: a}}`),
		}}},
	} {
		_, err := packing.Pack(t.Context(), in)
		assert.ErrorContains(t, err, want)
	}
}

func TestUnderALimitGangsGoByPriorityAndAge(t *testing.T) {
	s := m5Scene(t)
	s.pool().Limits = resources("nodes", "11")
	s.addGang("a", 8, "")
	older := s.addGang("b", 8, zoneKey)
	assert.Equal(t, map[string]int{"a": 8}, placedByGang(s.plan()))

	older[3].CreationTimestamp.Time = older[3].CreationTimestamp.Add(-time.Hour)
	assert.Equal(t, map[string]int{"b": 8}, placedByGang(s.plan()))

	s.addGang("urgent", 7, zoneKey, func(spec *corev1.PodSpec) { spec.Priority = new(int32(10)) })
	s.addGang("small", 3, "")
	s.add(app("web", 7000), 1)
	plan := s.plan()
	assert.Equal(t, map[string]int{"urgent": 7, "small": 3}, placedByGang(plan))
	assert.Len(t, plan.Nodes, 11)
}

func TestGangsOfSeveralShapesAreNotCutByShape(t *testing.T) {
	s := m5Scene(t)
	s.pool().Limits = resources("cpu", "70")
	for _, name := range []string{"a", "b", "c"} {
		s.addGang(name, 4, zoneKey)
		launcher := member(name)
		launcher.Name, launcher.MilliCPU = name+"-launcher", 1500
		s.add(launcher, 1)
		s.Gangs[len(s.Gangs)-1].MinCount = 5
	}
	assert.Equal(t, map[string]int{"a": 5, "b": 5}, placedByGang(s.plan()))
}

func TestAnElasticGangGetsWhatIsLeft(t *testing.T) {
	s := m5Scene(t)
	s.pool().Limits = resources("nodes", "10")
	s.addGang("a", 4, "")
	s.Gangs = append(s.Gangs, declared("elastic", 2, ""))
	s.add(member("elastic"), 20)
	s.addGang("z", 3, "")
	assert.Equal(t, map[string]int{"a": 4, "elastic": 3, "z": 3}, placedByGang(s.plan()))
}

func TestAGangWaitsForItsPodsOnlyUntilItHasStarted(t *testing.T) {
	s := m5Scene(t)
	pods := s.addGang("job", 4, zoneKey)
	s.Cluster.Pods = pods[:3]
	plan := s.planUnchecked()
	assert.Empty(t, plan.Nodes)
	assert.Equal(t, []string{"GangIncomplete: gang default/job has 3 of the 4 pods that it needs"}, distinctReasons(plan.Skipped))

	pods[3].Spec.SchedulingGates, s.Cluster.Pods = []corev1.PodSchedulingGate{{Name: "queue"}}, pods
	assert.Contains(t, distinctReasons(s.planUnchecked().Skipped), "GangIncomplete: gang default/job has 3 of the 4 pods that it needs, and 1 with a scheduling gate")

	s.addNode("home", "m5.2xlarge", zoneC)
	s.Cluster.Pods = []*corev1.Pod{fake.Bind(pods[0], "home"), pods[1], pods[2]}
	plan = s.planAll()
	assert.Equal(t, []string{zoneC, zoneC}, each(plan, nodeZone))
	assert.Equal(t, 2, plan.Gangs[0].Needed)
}

func TestPodsThatHaveSucceededCountOnlyWhereTheOthersAreTooFew(t *testing.T) {
	s := m5Scene(t)
	s.pool().Limits = resources("nodes", "3")
	s.Gangs = []packing.Gang{declared("job", 4, "")}
	pods := s.add(member("job"), 8)
	for i, pod := range pods[:4] {
		pods[i] = fake.Bind(pod, "gone")
		pods[i].Status.Phase = corev1.PodSucceeded
	}
	s.Cluster.Pods = pods
	assert.Empty(t, s.planUnchecked().Nodes, "a second run")
	s.Cluster.Pods = pods[1:5]
	assert.Len(t, s.planUnchecked().Nodes, 1, "a retry of the last pod")
}

func TestKueueHasCountedItsPodsAlready(t *testing.T) {
	s := m5Scene(t)
	for _, pod := range s.add(member("job"), 2) {
		pod.Annotations = map[string]string{"kueue.x-k8s.io/pod-group-name": "job", "kueue.x-k8s.io/pod-group-total-count": "8"}
	}
	assert.Equal(t, map[string]int{"job": 2}, placedByGang(s.planAll()))
}

func TestAGangTakesTheDomainThatHoldsItForLeast(t *testing.T) {
	zones := func(plan *packing.Plan) []string {
		return lo.Uniq(lo.FlatMap(plan.Nodes, func(n packing.Node, _ int) []string {
			return lo.FlatMap(n.Alternatives, func(a instancetypes.Alternative, _ int) []string {
				return lo.Map(a.Offerings, func(o instancetypes.Offering, _ int) string { return o.Zone })
			})
		}))
	}
	s := m5Scene(t)
	s.addGang("job", 8, zoneKey)
	s.offering("m5.2xlarge", zoneB).Price--
	assert.Equal(t, []string{zoneB}, zones(s.planAll()))

	s.addNode("idle", "m5.2xlarge", zoneC)
	plan := s.planAll()
	assert.Equal(t, []string{zoneC}, zones(plan))
	assert.Len(t, plan.Nodes, 7)
	assert.Less(t, plan.LowerBound, plan.Cost, "the bound is for any zone")

	in := func(zone ...string) instancetypes.Requirements {
		return instancetypes.Requirements{{Key: zoneKey, Operator: instancetypes.In, Values: zone}}
	}
	s.add(app("web", 7000), 2, func(spec *corev1.PodSpec) { spec.NodeSelector = map[string]string{zoneKey: zoneC} })
	s.Unavailable = []packing.Unavailability{{Gang: types.NamespacedName{Name: "job"}, Requirements: in(zoneB, zoneC), Message: "too few"}}
	plan = s.planUnchecked()
	assert.Equal(t, map[string]int{zoneA: 8}, podsPerZone(plan, "job"))
	assert.Empty(t, plan.Unschedulable)

	s.Unavailable[0].Requirements = nil
	assert.Equal(t, []string{"NoCapacity: gang default/job needs 8 pods at once; pool general: 3 types, 1 too few, 2 too small (cpu: needs 7, largest short of it has 3920m)"},
		distinctReasons(s.planUnchecked().Unschedulable))
}

func TestGangsShareOutReservations(t *testing.T) {
	s := reservedScene(t, map[string]int{zoneA: 3, zoneB: 8, zoneC: 4})
	s.require(instancetypes.LabelCapacityType, "reserved")
	s.addGang("a", 4, zoneKey)
	s.addGang("b", 8, zoneKey)
	s.addGang("c", 4, zoneKey)
	plan := s.plan()
	assert.Equal(t, map[string]int{zoneC: 4}, podsPerZone(plan, "a"))
	assert.Equal(t, map[string]int{zoneB: 8}, podsPerZone(plan, "b"))
	require.Len(t, plan.Unschedulable, 4)
	assert.Contains(t, plan.Unschedulable[0].Reason.String(), "no reserved capacity left")
}

func TestAGangSaysThatAReservationIsTooSmall(t *testing.T) {
	s := reservedScene(t, map[string]int{zoneA: 3, zoneB: 5})
	s.require(instancetypes.LabelCapacityType, "reserved")
	s.addGang("job", 8, zoneKey)
	assert.Contains(t, s.plan().Unschedulable[0].Reason.String(), "nodes and reservations have room for at most 5 of 8 in one "+zoneKey)
}

func TestKueuesTopologyHoldsUntilKueueHasChosen(t *testing.T) {
	s := m5Scene(t)
	pods := s.add(member("job"), 4)
	for _, pod := range pods {
		pod.Annotations = map[string]string{
			"kueue.x-k8s.io/pod-group-name": "job", "kueue.x-k8s.io/pod-group-total-count": "4", "kueue.x-k8s.io/podset-required-topology": zoneKey,
		}
	}
	pods[0].Spec.NodeSelector = map[string]string{zoneKey: zoneB}
	assert.Equal(t, map[string]int{zoneB: 4}, podsPerZone(s.planAll(), "job"))

	for _, pod := range pods[1:] {
		pod.Spec.NodeSelector = map[string]string{zoneKey: zoneA}
	}
	assert.Equal(t, map[string]int{zoneA: 3, zoneB: 1}, podsPerZone(s.planAll(), "job"), "each pod set has a domain of its own")
}

func TestAGangsShortageIsNoReasonToBuyGPUs(t *testing.T) {
	s := newScene(t, "m5.2xlarge", "g5.2xlarge")
	s.addGang("job", 2, "")
	s.Unavailable = []packing.Unavailability{{Gang: types.NamespacedName{Name: "job"}, Requirements: instancetypes.Requirements{
		{Key: corev1.LabelInstanceTypeStable, Operator: instancetypes.In, Values: []string{"m5.2xlarge"}},
	}}}
	assert.Empty(t, s.planUnchecked().Nodes)
}

func TestALongQueueOfUnlikeGangsFillsTheLimit(t *testing.T) {
	s := m5Scene(t)
	s.pool().Limits = resources("nodes", "101")
	for i := range 400 {
		s.addGang(fmt.Sprintf("g%03d", i), 4, "", func(spec *corev1.PodSpec) {
			spec.Containers[0].Resources.Requests = resources("cpu", fmt.Sprint(7000+i, "m"))
		})
	}
	plan := s.planUnchecked()
	assert.Len(t, plan.Nodes, 100)
	assert.Equal(t, "g024", plan.Gangs[24].Name.Name)
}

func TestScaleDownTakesNoPartOfAGang(t *testing.T) {
	build := func() *estate {
		e := newEstate()
		for _, name := range []string{"a", "b"} {
			e.node(name, "large")
			e.pod(name, fake.Workload{Name: name, MilliCPU: 1000, Labels: map[string]string{"gang": "job"}})
		}
		e.Input.Gangs = []packing.Gang{declared("job", 2, "")}
		return e
	}
	kept := []packing.BlockerCode{packing.BlockedGang}
	e := build()
	assert.Equal(t, kept, e.blocked(t, "a"))

	e.outdate("a")
	e.pool().Disruption.TerminationGracePeriod = time.Hour
	assert.Equal(t, kept, e.blocked(t, "a"))

	e = build()
	e.pool().Disruption.ExpireAfter = time.Hour
	assert.Equal(t, kept, e.blocked(t, "a"))
	e.pool().Disruption.TerminationGracePeriod = time.Hour
	assert.NotEmpty(t, e.proposed(t), "a lifetime with a grace period is absolute")

	e = build()
	e.Input.Gangs[0].MinCount = 1
	assert.NotEmpty(t, e.proposed(t), "the pods do not depend on each other")
}

func TestDriftTakesNoPartOfAJobThatWasBooked(t *testing.T) {
	e := newEstate()
	e.node("a", "large")
	e.outdate("a")
	pod := e.pod("a", fake.Workload{MilliCPU: 1000})
	pod.Annotations["autoscaling.x-k8s.io/consume-provisioning-request"] = "train"
	assert.NotEmpty(t, e.proposed(t), "a service would keep its node for ever")

	pod.OwnerReferences[0].Kind = "Job"
	assert.Equal(t, []packing.BlockerCode{packing.BlockedGang}, e.blocked(t, "a"))
}
