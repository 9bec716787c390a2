// Package testdump makes seeded dumps of running clusters, for tests and benchmarks.
package testdump

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

// Shape says what cluster to make.
type Shape struct {
	Seed uint64
	// Pods is beside the two daemons of each node. Those that find no room are pending.
	Nodes, Pods int
	// Types are those of the nodes, taken from a catalog of us-east-1. They must be amd64.
	Types []instancetypes.InstanceType
	// NodeGroups labels the nodes as EKS's managed node groups do, and not as Karpenter does.
	NodeGroups bool
}

// The pools, or node groups, that the nodes are in. A fifth are in Batch, which has a taint.
const (
	General = "general"
	Batch   = "batch"
)

// Taint is that of the pool [Batch].
func Taint() corev1.Taint { return corev1.Taint{Key: "batch", Effect: corev1.TaintEffectNoSchedule} }

// Time is when every object was made.
func Time() time.Time { return time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC) }

type maker struct {
	*rand.Rand
	packing.Cluster
	// free has the millicores, MiB and pods that each node has left.
	free [][3]int64
}

// New returns a cluster on demand, in three zones. Of its workloads, a tenth each have a zone spread, anti-affinity
// by host, a preferred spread over hosts or a selector for amd64, and a fifth have a PodDisruptionBudget.
func New(shape Shape) packing.Cluster {
	m := &maker{Rand: rand.New(rand.NewPCG(shape.Seed, 1))}
	for _, name := range []string{"aws-node", "logs"} {
		spec := podSpec(50, 100)
		spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		m.DaemonSets = append(m.DaemonSets, &appsv1.DaemonSet{
			TypeMeta: metav1.TypeMeta{APIVersion: "apps/v1", Kind: "DaemonSet"}, ObjectMeta: meta(metav1.NamespaceSystem, name, nil),
			Spec: appsv1.DaemonSetSpec{Template: corev1.PodTemplateSpec{Spec: spec}},
		})
	}
	for i := range shape.Nodes {
		m.addNode(i, &shape.Types[m.IntN(len(shape.Types))], shape.NodeGroups)
	}
	for made, i := 0, 0; made < shape.Pods; i++ {
		replicas := min(1+m.IntN(1+m.IntN(min(60, shape.Nodes*2))), shape.Pods-made)
		m.addWorkload(i, replicas)
		made += replicas
	}
	return m.Cluster
}

func meta(namespace, name string, labels map[string]string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: labels, UID: types.UID(namespace + "-" + name), CreationTimestamp: metav1.NewTime(Time())}
}

func podSpec(milliCPU, mib int64) corev1.PodSpec {
	return corev1.PodSpec{Containers: []corev1.Container{{
		Name: "main", Image: "example.com/app:1.2.3",
		Env: lo.Times(8, func(i int) corev1.EnvVar {
			return corev1.EnvVar{Name: fmt.Sprint("SETTING_", i), Value: "a value of ordinary length"}
		}),
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
			corev1.ResourceCPU: *resource.NewMilliQuantity(milliCPU, resource.DecimalSI), corev1.ResourceMemory: *resource.NewQuantity(mib<<20, resource.BinarySI),
		}},
	}}}
}

func (m *maker) addNode(i int, t *instancetypes.InstanceType, grouped bool) {
	name, pool := fmt.Sprint("node-", i), lo.Ternary(i%5 == 4, Batch, General)
	node := &corev1.Node{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Node"},
		ObjectMeta: meta("", name, lo.Assign(t.Labels,
			map[string]string{corev1.LabelHostname: name, corev1.LabelTopologyZone: "us-east-1" + string(rune('a'+i%3)), "workload": pool},
			lo.Ternary(grouped,
				map[string]string{"eks.amazonaws.com/nodegroup": pool, "eks.amazonaws.com/capacityType": "ON_DEMAND"},
				map[string]string{instancetypes.LabelNodePool: pool, instancetypes.LabelCapacityType: string(instancetypes.OnDemand)}))),
		Status: corev1.NodeStatus{Capacity: t.Capacity, Allocatable: t.Allocatable, Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}
	if pool == Batch {
		node.Spec.Taints = []corev1.Taint{Taint()}
	}
	m.Nodes = append(m.Nodes, node)
	m.free = append(m.free, [3]int64{t.Allocatable.Cpu().MilliValue(), t.Allocatable.Memory().Value() >> 20, t.Allocatable.Pods().Value()})
	for _, set := range m.DaemonSets {
		m.addPod(meta(set.Namespace, set.Name+"-"+name, nil), "DaemonSet", set.Name, set.Spec.Template.Spec, i)
	}
}

func (m *maker) addWorkload(i, replicas int) {
	namespace, name := fmt.Sprint("team-", m.IntN(1+m.IntN(40))), fmt.Sprint("app-", i)
	labels := map[string]string{"app": name, "pod-template-hash": "5d9c7b"}
	selector := &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}}
	milliCPU := 50 * (1 + m.Int64N(1+m.Int64N(20)))
	spec, pool := podSpec(milliCPU, milliCPU*(1+m.Int64N(5))), General
	if len(m.Nodes) >= 5 && m.IntN(6) == 0 {
		pool, spec.NodeSelector, spec.Tolerations = Batch, map[string]string{"workload": Batch}, []corev1.Toleration{{Key: Taint().Key, Operator: corev1.TolerationOpExists}}
	}
	rule := m.IntN(10)
	switch rule {
	case 0:
		spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{MaxSkew: 1, TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: selector}}
	case 1:
		spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: selector}},
		}}
	case 2:
		spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{MaxSkew: 2, TopologyKey: corev1.LabelHostname, WhenUnsatisfiable: corev1.ScheduleAnyway, LabelSelector: selector}}
	case 3:
		spec.NodeSelector = lo.Assign(spec.NodeSelector, map[string]string{corev1.LabelArchStable: string(instancetypes.AMD64)})
	}
	if m.IntN(5) == 0 {
		m.PodDisruptionBudgets = append(m.PodDisruptionBudgets, &policyv1.PodDisruptionBudget{
			TypeMeta: metav1.TypeMeta{APIVersion: "policy/v1", Kind: "PodDisruptionBudget"}, ObjectMeta: meta(namespace, name, nil),
			Spec: policyv1.PodDisruptionBudgetSpec{Selector: selector}, Status: policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: 1},
		})
	}
	var used []int
	for n := range replicas {
		order := m.Perm(len(m.Nodes))
		at := lo.FindOrElse(order, -1, func(at int) bool {
			need, free := needs(spec), m.free[at]
			return m.Nodes[at].Labels["workload"] == pool && need[0] <= free[0] && need[1] <= free[1] && need[2] <= free[2] &&
				(rule != 0 || at%3 == n%3) && (rule != 1 || !slices.Contains(used, at))
		})
		used = append(used, at)
		m.addPod(meta(namespace, fmt.Sprint(name, "-5d9c7b-", n), labels), "ReplicaSet", name+"-5d9c7b", spec, at)
	}
}

func needs(spec corev1.PodSpec) [3]int64 {
	requests := spec.Containers[0].Resources.Requests
	return [3]int64{requests.Cpu().MilliValue(), requests.Memory().Value() >> 20, 1}
}

func (m *maker) addPod(meta metav1.ObjectMeta, ownerKind, owner string, spec corev1.PodSpec, at int) {
	meta.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: ownerKind, Name: owner, UID: types.UID(meta.Namespace + "-" + owner), Controller: new(true)}}
	pod := &corev1.Pod{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: meta, Spec: spec, Status: corev1.PodStatus{Phase: corev1.PodPending}}
	if at >= 0 {
		pod.Spec.NodeName, pod.Status.Phase = m.Nodes[at].Name, corev1.PodRunning
		for _, kind := range []corev1.PodConditionType{corev1.PodInitialized, corev1.PodReady, corev1.ContainersReady, corev1.PodScheduled} {
			pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: meta.CreationTimestamp})
		}
		for i, amount := range needs(spec) {
			m.free[at][i] -= amount
		}
	}
	m.Pods = append(m.Pods, pod)
}

// Write writes a cluster that [New] made as "kubectl get -o json" would.
func Write(w io.Writer, c packing.Cluster) error {
	// One item at a time keeps the writer small, and a child process's peak memory starts at its parent's.
	buffer := bufio.NewWriter(w)
	encoder := json.NewEncoder(buffer)
	encoder.SetIndent("        ", "    ")
	fmt.Fprint(buffer, `{"apiVersion": "v1", "kind": "List", "items": [`)
	for i, item := range slices.Concat(lo.ToAnySlice(c.Nodes), lo.ToAnySlice(c.Pods), lo.ToAnySlice(c.DaemonSets), lo.ToAnySlice(c.PodDisruptionBudgets)) {
		fmt.Fprint(buffer, lo.Ternary(i > 0, ",", ""))
		if err := encoder.Encode(item); err != nil {
			return err
		}
	}
	fmt.Fprintln(buffer, "]}")
	return buffer.Flush()
}
