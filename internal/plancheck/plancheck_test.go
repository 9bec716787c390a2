package plancheck_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/plancheck"
	"github.com/fleetpack/fleetpack/internal/randomcluster"
	"github.com/fleetpack/fleetpack/packing"
)

// example is a sound plan, made without the packer: pods a and b on a node each.
// The first is a small amd64 in zone 1. The second is that in zone 2, or else a large arm64 in either zone.
type example struct {
	in           packing.Input
	plan         *packing.Plan
	pool         *packing.Pool
	a, b         *corev1.Pod
	small, large *instancetypes.InstanceType
}

func cpus(amount string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(amount)}
}

func newType(name, arch, cpu string, price instancetypes.Price) instancetypes.InstanceType {
	room := cpus(cpu)
	room[corev1.ResourcePods] = resource.MustParse("10")
	return instancetypes.InstanceType{
		Name: name, Capacity: room, Allocatable: room,
		Labels: map[string]string{corev1.LabelInstanceTypeStable: name, corev1.LabelArchStable: arch, corev1.LabelOSStable: "linux"},
		Offerings: []instancetypes.Offering{
			{Zone: "1", CapacityType: instancetypes.OnDemand, Price: price}, {Zone: "2", CapacityType: instancetypes.OnDemand, Price: price},
		},
	}
}

func newPod(name string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": "web"}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Image: name, Resources: corev1.ResourceRequirements{Limits: cpus("1")}}}},
	}
}

func newExample() *example {
	types := []instancetypes.InstanceType{newType("small", "amd64", "2", 100), newType("large", "arm64", "4", 150)}
	e := &example{a: newPod("a"), b: newPod("b"), small: &types[0], large: &types[1]}
	e.in = packing.Input{
		Cluster:       randomcluster.Fixtures(),
		Pools:         []packing.Pool{{Name: "pool", NodeClass: "class"}},
		InstanceTypes: map[string][]instancetypes.InstanceType{"class": types},
	}
	e.in.Cluster.Pods, e.pool = []*corev1.Pod{e.a, e.b}, &e.in.Pools[0]
	e.plan = &packing.Plan{Order: []*corev1.Pod{e.a, e.b}, Cost: 200, MaxCost: 250}
	for i, pod := range e.plan.Order {
		e.plan.Nodes = append(e.plan.Nodes, packing.Node{
			Pool: "pool", NodeClass: "class", InstanceType: e.small, Offering: e.small.Offerings[i],
			Alternatives: []instancetypes.Alternative{{InstanceType: e.small, Offerings: e.small.Offerings[i : i+1]}},
			Labels:       map[string]string{instancetypes.LabelNodePool: "pool"},
			Pods:         []*corev1.Pod{pod}, Requested: plancheck.Requests(plancheck.Admit(pod, e.in.Cluster)),
		})
	}
	e.plan.Nodes[1].Alternatives = append(e.plan.Nodes[1].Alternatives, instancetypes.Alternative{InstanceType: e.large, Offerings: e.large.Offerings})
	return e
}

func (e *example) addArmDaemon(cpu string, ports ...corev1.ContainerPort) {
	e.in.Cluster.DaemonSets = []*appsv1.DaemonSet{{
		ObjectMeta: metav1.ObjectMeta{Name: "agent"},
		Spec: appsv1.DaemonSetSpec{Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{
			NodeSelector: map[string]string{"beta.kubernetes.io/arch": "arm64"}, HostNetwork: true,
			Containers: []corev1.Container{{Ports: ports, Resources: corev1.ResourceRequirements{Limits: cpus(cpu)}}},
		}}},
	}}
}

func (e *example) addVolume(class, zone string) {
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: "data"}, Spec: corev1.PersistentVolumeClaimSpec{StorageClassName: &class}}
	if e.in.Cluster.PersistentVolumeClaims = []*corev1.PersistentVolumeClaim{claim}; zone != "" {
		e.in.Cluster.PersistentVolumes = []*corev1.PersistentVolume{plancheck.BindClaim(claim, instancetypes.EBSDriver, zone)}
	}
	e.b.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}}
}

// leaveOutB takes the second node out of the plan.
func (e *example) leaveOutB() {
	e.plan.Nodes, e.plan.Order, e.plan.Cost, e.plan.MaxCost = e.plan.Nodes[:1], e.plan.Order[:1], 100, 100
	e.plan.Unschedulable = []packing.LeftOut{{Pod: e.b, Reason: packing.Reason{Code: packing.ReasonTooSmall, Message: "no room"}}}
}

func web() *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}
}

func apartByZone() *corev1.Affinity {
	return &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelTopologyZone, LabelSelector: web()}},
	}}
}

func TestCheckFindsEachFault(t *testing.T) {
	sound := newExample()
	require.NoError(t, plancheck.Check(sound.in, sound.plan))

	for fault, spoil := range map[string]func(e *example){
		"default/c appears 0 times":   func(e *example) { e.in.Cluster.Pods = append(e.in.Cluster.Pods, newPod("c")) },
		"default/t-0 appears 0 times": func(e *example) { e.in.Templates = []packing.PodTemplate{{Name: "t", Count: 1}} },
		"appears 2 times":             func(e *example) { e.plan.Unschedulable = []packing.LeftOut{{Pod: e.a}} },
		"is not pending":              func(e *example) { e.a.Spec.NodeName = "elsewhere" },
		"should be skipped as Gated":  func(e *example) { e.a.Spec.SchedulingGates = []corev1.PodSchedulingGate{{}} },
		"which it is not":             func(e *example) { e.leaveOutB(); e.plan.Skipped, e.plan.Unschedulable = e.plan.Unschedulable, nil },
		"not in Order":                func(e *example) { e.plan.Order = e.plan.Order[:1] },
		"there is no pool":            func(e *example) { e.pool.Name = "other" },
		"is unknown":                  func(e *example) { e.plan.Existing = []packing.ExistingNode{{Name: "ghost"}} },
		"request spare is for 1":      func(e *example) { e.in.NodeRequests = []packing.NodeRequest{{Name: "spare", Count: 1}} },
		"request big: too little cpu": func(e *example) {
			e.in.NodeRequests, e.plan.Nodes[0].Request = []packing.NodeRequest{{Name: "big", Count: 1, Resources: cpus("3")}}, "big"
		},

		"the cost is":                 func(e *example) { e.plan.MaxCost = 200 },
		"the lower bound is":          func(e *example) { e.plan.LowerBound = 201 },
		"Estimated should be false":   func(e *example) { e.plan.Estimated = true },
		"its Requested has":           func(e *example) { e.plan.Nodes[0].Requested = nil },
		"start with its first choice": func(e *example) { e.plan.Nodes[0].InstanceType = e.large },
		"not listed cheapest first":   func(e *example) { e.large.Offerings[0].Price = 99 },
		"is unavailable":              func(e *example) { e.large.Offerings[1].Unavailable = true },
		"is excluded":                 func(e *example) { e.large.Exclusion = &instancetypes.Exclusion{} },
		"another capacity type":       func(e *example) { e.large.Offerings[1].CapacityType = instancetypes.Spot },
		"has room for 0 nodes":        func(e *example) { e.large.Offerings[1].CapacityType = instancetypes.Reserved },
		"a premium of over 49%":       func(e *example) { e.pool.MaxPremiumPercent = new(49) },
		"cpu could reach 6":           func(e *example) { e.pool.Limits = cpus("5") },
		"cpu could reach 10": func(e *example) {
			e.pool.Limits, e.in.Launching = cpus("9"), []packing.LaunchingNode{{ProviderID: "i", Pool: "pool", InstanceType: e.large}}
		},
		"it is static":       func(e *example) { e.pool.Replicas = new(1) },
		"it lacks the label": func(e *example) { e.in.OwnerID = "us" },
		"the pool requires": func(e *example) {
			e.pool.Requirements = instancetypes.Requirements{{Key: corev1.LabelArchStable, Operator: instancetypes.In, Values: []string{"amd64"}}}
		},
		"node 0: minValues": func(e *example) {
			e.pool.Requirements = instancetypes.Requirements{{Key: corev1.LabelArchStable, Operator: instancetypes.Exists, MinValues: 2}}
		},
		"minValues of topology.kubernetes.io/zone is 2": func(e *example) {
			e.small.Offerings[1].Zone, e.plan.Nodes[1].Offering.Zone = "1", "1"
			e.plan.Nodes[1].Alternatives = e.plan.Nodes[1].Alternatives[:1]
			e.pool.Requirements = instancetypes.Requirements{
				{Key: corev1.LabelTopologyZone, Operator: instancetypes.NotIn, Values: []string{"2"}, MinValues: 2},
			}
		},

		"large in 1: pod default/b: too little cpu": func(e *example) { e.addArmDaemon("3001m") },
		"holds host port 80": func(e *example) {
			e.addArmDaemon("0", corev1.ContainerPort{ContainerPort: 80})
			e.b.Spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: 80, HostIP: "127.0.0.1"}}
		},
		"does not tolerate": func(e *example) { e.pool.Taints = []corev1.Taint{{Key: "k", Effect: corev1.TaintEffectNoExecute}} },
		"node selector":     func(e *example) { e.b.Spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: "2"} },
		"image b is not for arm64": func(e *example) {
			e.in.Options.ImageArchitectures = map[string][]instancetypes.Architecture{"b": {"amd64"}}
		},
		"it is not for linux":     func(e *example) { e.b.Spec.OS = &corev1.PodOS{Name: corev1.Windows} },
		"resource claims":         func(e *example) { e.b.Spec.ResourceClaims = []corev1.PodResourceClaim{{}} },
		"cannot reach it":         func(e *example) { e.addVolume("block", "2") },
		"class does not allow":    func(e *example) { e.addVolume("zonal", "") },
		"does not wait for a pod": func(e *example) { e.addVolume("immediate", "") },
		"over the limit of 0": func(e *example) {
			e.addVolume("block", "")
			e.large.VolumeLimits = map[string]int{instancetypes.EBSDriver: 0}
		},

		// The first choices keep these rules, and only an alternative breaks them.
		"its anti-affinity matches":    func(e *example) { e.b.Spec.Affinity = apartByZone() },
		"matches the anti-affinity of": func(e *example) { e.a.Spec.Affinity = apartByZone() },
		"a skew of 2 in 1": func(e *example) {
			e.b.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{TopologyKey: corev1.LabelTopologyZone, MaxSkew: 1, LabelSelector: web()}}
		},
		"no partner is there": func(e *example) {
			e.b.Spec.Affinity = &corev1.Affinity{PodAffinity: (*corev1.PodAffinity)(apartByZone().PodAntiAffinity)}
		},
	} {
		t.Run(fault, func(t *testing.T) {
			e := newExample()
			spoil(e)
			assert.ErrorContains(t, plancheck.Check(e.in, e.plan), fault)
		})
	}
}

func TestOverlooked(t *testing.T) {
	e := newExample()
	e.leaveOutB()
	require.ErrorContains(t, plancheck.Overlooked(e.in, e.plan), "default/b fits on offered")

	e.pool.Limits = cpus("3")
	require.NoError(t, plancheck.Overlooked(e.in, e.plan))

	e.pool.Limits, e.in.Launching = cpus("4"), []packing.LaunchingNode{{ProviderID: "i", Pool: "pool", InstanceType: e.small}}
	require.ErrorContains(t, plancheck.Overlooked(e.in, e.plan), "default/b fits on launching")
}

func TestOutranked(t *testing.T) {
	sound := newExample()
	require.NoError(t, plancheck.Outranked(sound.in, sound.plan))

	for fault, spoil := range map[string]func(e *example){
		"of the heavier": func(e *example) {
			e.in.Pools = append(e.in.Pools, packing.Pool{Name: "heavy", NodeClass: "class", Weight: 1})
		},
		"is there as spot": func(e *example) {
			e.small.Offerings = append(e.small.Offerings, instancetypes.Offering{CapacityType: instancetypes.Spot})
		},
		"nothing asked for": func(e *example) { e.large.Metal = true },
	} {
		e := newExample()
		spoil(e)
		assert.ErrorContains(t, plancheck.Outranked(e.in, e.plan), fault)
	}
}

func TestNextRounds(t *testing.T) {
	e := newExample()
	launched, settled := plancheck.Launched(e.in, e.plan, plancheck.FirstChoices), plancheck.Settled(e.in, e.plan, plancheck.FirstChoices)

	require.Len(t, launched.Launching, 2)
	assert.Equal(t, launched.Launching[1].ProviderID, launched.Assignments[plancheck.Key(e.b)])
	require.Len(t, settled.Cluster.Nodes, 2)
	assert.Equal(t, settled.Cluster.Nodes[1].Name, settled.Cluster.Pods[1].Spec.NodeName)
	require.NoError(t, plancheck.Check(settled, &packing.Plan{}), "nothing is pending")
	assert.Equal(t, fmt.Sprint(newExample().in.Cluster), fmt.Sprint(e.in.Cluster))
}

// Whatever the packer does, this keeps the rules for existing nodes under test.
func TestFirstFitOnExistingNodesIsSound(t *testing.T) {
	placed := 0
	for seed := range uint64(150) {
		in := randomcluster.New(seed)
		in.Pools, in.NodeRequests, in.Options = in.Pools[:0], nil, packing.Options{}
		in = plancheck.Settled(in, &packing.Plan{}, plancheck.FirstChoices)
		w, plan := plancheck.NewWorld(in, &packing.Plan{}, plancheck.FirstChoices), &packing.Plan{}
		for _, pod := range randomcluster.New(seed).Cluster.Pods {
			if len(w.Hosts) == 0 || pod.Spec.NodeName != "" || !pod.CreationTimestamp.IsZero() || w.Refusal(pod, w.Hosts[0]) != nil {
				continue
			}
			w.Bind(pod, w.Hosts[0])
			plan.Order, in.Cluster.Pods = append(plan.Order, pod), append(in.Cluster.Pods, pod)
			plan.Existing = []packing.ExistingNode{{Name: w.Hosts[0].Node.Name, Pods: plan.Order}}
		}
		require.NoError(t, plancheck.Check(in, plan), "seed %d", seed)
		placed += len(plan.Order)
	}
	assert.Positive(t, placed)
}
