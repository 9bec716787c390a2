package packing_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/nodelabels"
	"github.com/fleetpack/fleetpack/packing"
)

// estate builds the input of a scale-down decision.
type estate struct {
	packing.ScaleDownInput
	serial int
}

// newEstate has one pool with no limit on disruption, and three types: small,
// medium and large, with 2, 4 and 8 CPUs, for 10, 18 and 32 cents.
func newEstate() *estate {
	e := &estate{}
	e.Facts = map[string]packing.NodeFacts{}
	e.Input = packing.Input{
		OwnerID: "us", Now: time.Date(2026, time.March, 2, 12, 0, 0, 0, time.UTC), // a Monday
		Pools:         []packing.Pool{{Name: "general", NodeClass: "default"}},
		InstanceTypes: map[string][]instancetypes.InstanceType{},
	}
	e.budgets(packing.Budget{Nodes: "100%"})
	e.sell("small", 2, 10, instancetypes.OnDemand)
	e.sell("medium", 4, 18, instancetypes.OnDemand)
	e.sell("large", 8, 32, instancetypes.OnDemand)
	return e
}

const estateCent = instancetypes.Dollar / 100

func (e *estate) sell(name string, cpus int64, cents instancetypes.Price, capacityType instancetypes.CapacityType) *instancetypes.InstanceType {
	size := corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewQuantity(cpus, resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(cpus<<32, resource.BinarySI),
		corev1.ResourcePods:   resource.MustParse("110"),
	}
	sold := instancetypes.InstanceType{
		Name: name, Capacity: size, Allocatable: size,
		Labels:    map[string]string{corev1.LabelInstanceTypeStable: name, corev1.LabelArchStable: "amd64", corev1.LabelOSStable: "linux"},
		Revisions: map[instancetypes.Aspect][]string{instancetypes.AspectImage: {"new"}},
	}
	for _, zone := range []string{"a", "b"} {
		sold.Offerings = append(sold.Offerings, instancetypes.Offering{Zone: zone, CapacityType: capacityType, OS: instancetypes.Linux, Price: cents * estateCent})
	}
	e.Input.InstanceTypes["default"] = append(e.Input.InstanceTypes["default"], sold)
	return e.sold(name)
}

func (e *estate) sold(name string) *instancetypes.InstanceType {
	all := e.Input.InstanceTypes["default"]
	return &all[slices.IndexFunc(all, func(t instancetypes.InstanceType) bool { return t.Name == name })]
}

func (e *estate) pool() *packing.Pool { return &e.Input.Pools[0] }

func (e *estate) budgets(budgets ...packing.Budget) { e.pool().Disruption.Budgets = budgets }

func (e *estate) ago(d time.Duration) metav1.Time { return metav1.NewTime(e.Input.Now.Add(-d)) }

// node adds a day-old node that runs a pod of each of the sizes, in millicores.
func (e *estate) node(name, instanceType string, sizes ...int64) *corev1.Node {
	sold := e.sold(instanceType)
	node := e.register(name, sold, sold.Offerings[0], 24*time.Hour)
	for _, size := range sizes {
		e.pod(name, fake.Workload{MilliCPU: size})
	}
	return node
}

func (e *estate) register(name string, sold *instancetypes.InstanceType, offering instancetypes.Offering, age time.Duration) *corev1.Node {
	labels := map[string]string{
		corev1.LabelHostname: name, corev1.LabelTopologyZone: offering.Zone, nodelabels.Owner: "us",
		instancetypes.LabelCapacityType: string(offering.CapacityType), instancetypes.LabelNodePool: e.pool().Name,
	}
	maps.Copy(labels, sold.Labels)
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels, Annotations: map[string]string{}, CreationTimestamp: e.ago(age)},
		Spec:       corev1.NodeSpec{ProviderID: "id-" + name},
		Status: corev1.NodeStatus{Capacity: sold.Capacity, Allocatable: sold.Allocatable, Conditions: []corev1.NodeCondition{
			{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastTransitionTime: e.ago(age)},
		}},
	}
	e.Input.Cluster.Nodes = append(e.Input.Cluster.Nodes, node)
	return node
}

// launch registers the proposal's replacements as their first choices.
func (e *estate) launch(proposal *packing.Proposal) []*corev1.Node {
	var nodes []*corev1.Node
	for _, planned := range proposal.Replacements {
		e.serial++
		node := e.register(fmt.Sprint("new-", e.serial), planned.InstanceType, planned.Offering, 0)
		nodes, proposal.Launched = append(nodes, node), append(proposal.Launched, node.Spec.ProviderID)
	}
	return nodes
}

// pod adds a pod, which is pending if node is empty.
func (e *estate) pod(node string, workload fake.Workload) *corev1.Pod {
	e.serial++
	pod := workload.Pods(1)[0]
	pod.Name, pod.UID, pod.Annotations = fmt.Sprintf("%s-%d", pod.Labels["app"], e.serial), "", map[string]string{}
	if node != "" {
		pod = fake.Bind(pod, node)
	}
	e.Input.Cluster.Pods = append(e.Input.Cluster.Pods, pod)
	return pod
}

func (*estate) isDaemon(pod *corev1.Pod) bool {
	return len(pod.OwnerReferences) > 0 && pod.OwnerReferences[0].Kind == "DaemonSet"
}

func (e *estate) protect(app string, allowed int32) *policyv1.PodDisruptionBudget {
	pdb := &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: app},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}},
		Status:     policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: allowed},
	}
	e.Input.Cluster.PodDisruptionBudgets = append(e.Input.Cluster.PodDisruptionBudgets, pdb)
	return pdb
}

func (e *estate) fail(node *corev1.Node, since time.Duration) {
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown, LastTransitionTime: e.ago(since)}}
}

func (e *estate) outdate(names ...string) {
	for _, name := range names {
		e.Facts[name] = packing.NodeFacts{Revision: instancetypes.Revision{instancetypes.AspectImage: "old"}}
	}
}

// decide also checks what must hold of every decision.
func (e *estate) decide(t *testing.T) *packing.ScaleDownPlan {
	t.Helper()
	plan, err := packing.ScaleDown(t.Context(), e.ScaleDownInput)
	require.NoError(t, err)
	for _, kept := range plan.Kept {
		require.NotEmpty(t, kept.Reason, kept.Name)
		require.NotEmpty(t, kept.Blockers, kept.Name)
	}
	for _, proposal := range plan.Proposals {
		require.Empty(t, e.recheck(t, proposal), "a fresh proposal must pass its recheck")
	}
	return plan
}

func (e *estate) recheck(t *testing.T, proposal packing.Proposal) []packing.BlockerCode {
	t.Helper()
	blockers, err := packing.Recheck(t.Context(), e.ScaleDownInput, proposal)
	require.NoError(t, err)
	return estateCodes(blockers)
}

// proposed gives each proposal as "REASON NODE+NODE -> TYPE+TYPE".
func (e *estate) proposed(t *testing.T) []string {
	t.Helper()
	var lines []string
	for _, proposal := range e.decide(t).Proposals {
		var names, types []string
		for _, node := range proposal.Nodes {
			names = append(names, node.Name)
		}
		for _, node := range proposal.Replacements {
			types = append(types, node.InstanceType.Name)
		}
		line := fmt.Sprintf("%s %s -> %s", proposal.Reason, strings.Join(names, "+"), strings.Join(types, "+"))
		lines = append(lines, strings.TrimSuffix(line, " -> "))
	}
	return lines
}

// blocked returns what keeps the node, or nil if it is proposed.
func (e *estate) blocked(t *testing.T, name string) []packing.BlockerCode {
	t.Helper()
	for _, kept := range e.decide(t).Kept {
		if kept.Name == name {
			return estateCodes(kept.Blockers)
		}
	}
	return nil
}

func estateCodes(blockers []packing.Blocker) []packing.BlockerCode {
	var codes []packing.BlockerCode
	for _, blocker := range blockers {
		codes = append(codes, blocker.Code)
	}
	return codes
}
