package packing_test

import (
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/plancheck"
	"github.com/fleetpack/fleetpack/packing"
)

const (
	zoneA, zoneB, zoneC = "us-east-1a", "us-east-1b", "us-east-1c"
	zoneKey, hostKey    = corev1.LabelTopologyZone, corev1.LabelHostname
)

var linuxTypes = sync.OnceValue(func() []instancetypes.InstanceType { return snapshotTypes(instancetypes.Settings{}) })

func snapshotTypes(settings instancetypes.Settings) []instancetypes.InstanceType {
	return lo.Must(lo.Must(instancetypes.Snapshot("us-east-1")).Resolve(settings))
}

// scene builds an input on the real catalog. It starts with one pool, of
// on-demand nodes in three zones.
type scene struct {
	packing.Input
	t testing.TB
}

// newScene narrows the pool to the given types, if there are any.
func newScene(t testing.TB, types ...string) *scene {
	s := &scene{t: t, Input: packing.Input{
		Pools:         []packing.Pool{{Name: "general", NodeClass: "default"}},
		InstanceTypes: map[string][]instancetypes.InstanceType{"default": slices.Clone(linuxTypes())},
	}}
	s.require(instancetypes.LabelCapacityType, "on-demand")
	s.require(zoneKey, zoneA, zoneB, zoneC)
	if len(types) > 0 {
		s.require(corev1.LabelInstanceTypeStable, types...)
		// The checker is slow, and looks at every type.
		s.InstanceTypes["default"] = slices.DeleteFunc(s.InstanceTypes["default"], func(t instancetypes.InstanceType) bool {
			return !slices.Contains(types, t.Name) && !slices.Contains([]string{"m5", "c5"}, t.Labels[instancetypes.LabelFamily])
		})
	}
	return s
}

// m5Scene has three sizes, with 1930m, 3920m and 7910m of CPU.
func m5Scene(t testing.TB) *scene { return newScene(t, "m5.large", "m5.xlarge", "m5.2xlarge") }

// pool returns the pool that was added last.
func (s *scene) pool() *packing.Pool { return &s.Pools[len(s.Pools)-1] }

func (s *scene) addPool(name string, weight int, types ...string) {
	s.Pools = append(s.Pools, packing.Pool{Name: name, NodeClass: "default", Weight: weight, Requirements: slices.Clone(s.Pools[0].Requirements)})
	s.require(corev1.LabelInstanceTypeStable, types...)
}

// require replaces the pool's requirement on a key.
func (s *scene) require(key string, values ...string) {
	p := s.pool()
	p.Requirements = slices.DeleteFunc(p.Requirements, func(r instancetypes.Requirement) bool { return r.Key == key })
	s.demand(key, instancetypes.In, values...)
}

func (s *scene) demand(key string, operator instancetypes.Operator, values ...string) *instancetypes.Requirement {
	p := s.pool()
	p.Requirements = append(p.Requirements, instancetypes.Requirement{Key: key, Operator: operator, Values: values})
	return &p.Requirements[len(p.Requirements)-1]
}

// sold returns a type whose offerings the test may change.
func (s *scene) sold(name string) *instancetypes.InstanceType {
	types := s.InstanceTypes["default"]
	t := &types[slices.IndexFunc(types, func(t instancetypes.InstanceType) bool { return t.Name == name })]
	t.Offerings = slices.Clone(t.Offerings)
	return t
}

func (s *scene) offering(name, zone string) *instancetypes.Offering {
	offerings := s.sold(name).Offerings
	return &offerings[slices.IndexFunc(offerings, func(o instancetypes.Offering) bool { return o.Zone == zone && o.CapacityType == instancetypes.OnDemand })]
}

func (s *scene) add(workload fake.Workload, count int, edits ...func(*corev1.PodSpec)) []*corev1.Pod {
	pods := workload.Pods(count)
	for _, pod := range pods {
		for _, edit := range edits {
			edit(&pod.Spec)
		}
	}
	s.Cluster.Pods = append(s.Cluster.Pods, pods...)
	return pods
}

func (s *scene) addDaemon(workload fake.Workload, edits ...func(*corev1.PodSpec)) {
	set := workload.DaemonSet()
	for _, edit := range edits {
		edit(&set.Spec.Template.Spec)
	}
	s.Cluster.DaemonSets = append(s.Cluster.DaemonSets, set)
}

func (s *scene) addNode(name, instanceType, zone string) *corev1.Node {
	node := fake.Node(name, s.sold(instanceType), *s.offering(instanceType, zone), sceneStart)
	s.Cluster.Nodes, s.Now = append(s.Cluster.Nodes, node), sceneStart.AddDate(0, 0, 1)
	return node
}

var sceneStart = metav1.Unix(1_800_000_000, 0).Time

// plan also has the independent checker judge the plan.
func (s *scene) plan() *packing.Plan {
	s.t.Helper()
	plan := s.planUnchecked()
	require.NoError(s.t, plancheck.Check(s.Input, plan))
	return plan
}

func (s *scene) planUnchecked() *packing.Plan {
	s.t.Helper()
	plan, err := packing.Pack(s.t.Context(), s.Input)
	require.NoError(s.t, err)
	return plan
}

// planAll requires that no pod is unschedulable.
func (s *scene) planAll() *packing.Plan {
	s.t.Helper()
	plan := s.plan()
	require.Empty(s.t, lo.Map(plan.Unschedulable, func(left packing.LeftOut, _ int) string { return left.Pod.Name + ": " + left.Reason.String() }))
	return plan
}

func app(name string, milliCPU int64) fake.Workload {
	return fake.Workload{Name: name, MilliCPU: milliCPU}
}

func resources(pairs ...string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for pair := range slices.Chunk(pairs, 2) {
		list[corev1.ResourceName(pair[0])] = resource.MustParse(pair[1])
	}
	return list
}

// each returns one fact of each new node, sorted.
func each(plan *packing.Plan, fact func(packing.Node) string) []string {
	return slices.Sorted(slices.Values(lo.Map(plan.Nodes, func(n packing.Node, _ int) string { return fact(n) })))
}

func nodeType(n packing.Node) string   { return n.InstanceType.Name }
func nodeZone(n packing.Node) string   { return n.Offering.Zone }
func nodePool(n packing.Node) string   { return n.Pool }
func nodeMarket(n packing.Node) string { return string(n.Offering.CapacityType) }
func nodePods(n packing.Node) string   { return joinNames(n.Pods) }

func joinNames(pods []*corev1.Pod) string {
	return strings.Join(slices.Sorted(slices.Values(lo.Map(pods, func(pod *corev1.Pod, _ int) string { return pod.Name }))), " ")
}

func alternativeNames(n packing.Node) []string {
	return lo.Map(n.Alternatives, func(a instancetypes.Alternative, _ int) string { return a.InstanceType.Name })
}

func onExisting(plan *packing.Plan) map[string]string {
	return lo.Associate(plan.Existing, func(n packing.ExistingNode) (string, string) {
		return lo.CoalesceOrEmpty(n.Name, n.ProviderID), joinNames(n.Pods)
	})
}

func podsPerZone(plan *packing.Plan, app string) map[string]int {
	counts := map[string]int{}
	for _, n := range plan.Nodes {
		if count := lo.CountBy(n.Pods, func(pod *corev1.Pod) bool { return pod.Labels["app"] == app }); count > 0 {
			counts[n.Offering.Zone] += count
		}
	}
	return counts
}
