package savings_test

import (
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/examples/plan/internal/savings"
	"github.com/fleetpack/fleetpack/examples/plan/internal/testdump"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

const (
	cent      = savings.Money(instancetypes.Dollar / 100)
	archKey   = corev1.LabelArchStable
	marketKey = instancetypes.LabelCapacityType
	groupKey  = "eks.amazonaws.com/nodegroup"
)

var snapshot = sync.OnceValue(func() *instancetypes.Catalog { return lo.Must(instancetypes.Snapshot("us-east-1")) })

// scene is a dump in the making.
type scene struct {
	savings.Input
	types []instancetypes.InstanceType
}

func sceneOf(catalog *instancetypes.Catalog) *scene {
	s := &scene{types: lo.Must(catalog.Resolve(instancetypes.Settings{}))}
	s.Catalog, s.Dump.Now, s.Dump.InstanceTypes = catalog, testdump.Time(), map[string][]instancetypes.InstanceType{"c": s.types}
	return s
}

// newScene sells four types at round prices in cents, and as spot for half, so that the right answers can be worked out by hand.
func newScene() *scene {
	cents := map[string]savings.Money{"m5.large": 10, "m6g.large": 8, "m5.2xlarge": 44, "g4dn.xlarge": 100}
	catalog := &instancetypes.Catalog{Region: "us-east-1"}
	for _, h := range snapshot().Hardware {
		if price := instancetypes.Price(cents[h.Name] * cent); price > 0 {
			h.Offerings = []instancetypes.Offering{
				{Zone: "us-east-1a", CapacityType: instancetypes.OnDemand, OS: instancetypes.Linux, Price: price},
				{Zone: "us-east-1a", CapacityType: instancetypes.Spot, OS: instancetypes.Linux, Price: price / 2, Estimated: true},
			}
			catalog.Hardware = append(catalog.Hardware, h)
		}
	}
	s := sceneOf(catalog)
	s.Dump.Options.MinSpotAlternatives = 1
	return s
}

func in(key string, values ...string) instancetypes.Requirement {
	return instancetypes.Requirement{Key: key, Operator: instancetypes.In, Values: values}
}

func (s *scene) pool(name string, requirements ...instancetypes.Requirement) *packing.Pool {
	s.Dump.Pools = append(s.Dump.Pools, packing.Pool{Name: name, NodeClass: "c", Requirements: requirements})
	return &s.Dump.Pools[len(s.Dump.Pools)-1]
}

// plainPool is named p, and sells amd64 on demand.
func (s *scene) plainPool() {
	s.pool("p", in(archKey, "amd64"), in(marketKey, "on-demand"))
}

// node adds one on demand in the pool p. A label is KEY=VALUE, or KEY= to remove one.
func (s *scene) node(name, kind string, labels ...string) *corev1.Node {
	t := lo.FindOrElse(s.types, s.types[0], func(t instancetypes.InstanceType) bool { return t.Name == kind })
	all := lo.Assign(lo.PickByKeys(t.Labels, []string{archKey, corev1.LabelOSStable}), map[string]string{
		corev1.LabelHostname: name, corev1.LabelInstanceTypeStable: kind, corev1.LabelTopologyZone: "us-east-1a", instancetypes.LabelNodePool: "p", marketKey: "on-demand",
	})
	for _, label := range labels {
		key, value, _ := strings.Cut(label, "=")
		all[key] = value
	}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: lo.OmitByValues(all, []string{""})},
		Status: corev1.NodeStatus{
			Capacity: lo.Assign(t.Capacity), Allocatable: lo.Assign(t.Allocatable), Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
	s.Dump.Cluster.Nodes = append(s.Dump.Cluster.Nodes, node)
	return node
}

// groupNode adds a node of a managed node group.
func (s *scene) groupNode(name, kind, group string, labels ...string) *corev1.Node {
	return s.node(name, kind, append([]string{instancetypes.LabelNodePool + "=", marketKey + "=", groupKey + "=" + group, "eks.amazonaws.com/capacityType=ON_DEMAND"}, labels...)...)
}

// pod adds the one pod of a ReplicaSet.
func (s *scene) pod(name, node, cpu string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, OwnerReferences: []metav1.OwnerReference{{Kind: "ReplicaSet", Name: name, UID: types.UID(name), Controller: new(true)}}},
		Spec: corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{
			Name: "main", Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu)}},
		}}},
	}
	s.Dump.Cluster.Pods = append(s.Dump.Cluster.Pods, pod)
	return pod
}

// analyze also checks what holds for every report.
func (s *scene) analyze(t *testing.T) *savings.Report {
	t.Helper()
	var err error
	s.Plan, err = packing.Pack(t.Context(), s.Dump)
	require.NoError(t, err)
	r, err := savings.Analyze(t.Context(), s.Input)
	require.NoError(t, err)

	for i, total := range costs(r.Bills) {
		plan := []savings.Bill{r.Today, r.AtRest, r.Fresh, r.LowerBound}[i].SavingsPlan
		assert.Equal(t, total, plan+lo.SumBy(r.Pools, func(p savings.Pool) savings.Money { return costs(p.Bills)[i] }), "the pools of bill %d", i)
	}
	for _, pool := range r.Pools {
		assert.LessOrEqual(t, pool.LowerBound.Cost, pool.Fresh.Cost, pool.Name)
	}
	assert.LessOrEqual(t, r.LowerBound.Cost, min(r.Fresh.Cost, r.AtRest.Cost))
	assert.LessOrEqual(t, r.Fresh.Cost, r.Today.Cost)
	sum := func(shares []savings.Share) savings.Money {
		return lo.SumBy(shares, func(s savings.Share) savings.Money { return s.Cost })
	}
	spend := r.Spend
	assert.Equal(t, r.Today.Cost, spend.Workloads+spend.Daemons+spend.Idle+spend.UnusedCommitment)
	assert.GreaterOrEqual(t, min(spend.Workloads, spend.Daemons, spend.Idle, spend.UnusedCommitment), savings.Money(0))
	assert.Equal(t, []savings.Money{spend.Workloads, spend.Workloads, spend.Daemons}, []savings.Money{sum(spend.ByNamespace), sum(spend.ByWorkload), sum(spend.ByDaemon)})
	return r
}

func costs(b savings.Bills) []savings.Money {
	return []savings.Money{b.Today.Cost, b.AtRest.Cost, b.Fresh.Cost, b.LowerBound.Cost}
}

func cents(amounts ...savings.Money) []savings.Money {
	return lo.Map(amounts, func(n savings.Money, _ int) savings.Money { return n * cent })
}

// named returns the names in the notes of one code, and nil if there is no such note.
func named(r *savings.Report, code savings.NoteCode) []string {
	notes := lo.Filter(r.Notes, func(n savings.Note, _ int) bool { return n.Code == code })
	if len(notes) == 0 {
		return nil
	}
	return append([]string{}, slices.Concat(lo.Map(notes, func(n savings.Note, _ int) []string { return n.Names })...)...)
}
