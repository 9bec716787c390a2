package packing_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/fake/fakecluster"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

// liveEstate is a cluster that runs: it buys nodes for pending pods, and carries
// out proposals. Its prices and sizes are those of real instance types.
type liveEstate struct {
	*estate
	tb     testing.TB
	random *rand.Rand
	// scheduled leaves evicted pods to the scheduler of the fake cluster.
	scheduled bool
	cluster   fakecluster.Cluster
	prices    map[string]instancetypes.Price
	daemon    fake.Workload
	// evictions counts the pods that were moved, and stranded those that then waited.
	evictions, stranded int
}

func newLiveEstate(tb testing.TB, seed uint64, requirements ...instancetypes.Requirement) *liveEstate {
	catalog, err := instancetypes.Snapshot("us-east-1")
	require.NoError(tb, err)
	all, err := catalog.Resolve(instancetypes.Settings{})
	require.NoError(tb, err)
	e := &liveEstate{
		estate: newEstate(), tb: tb, random: rand.New(rand.NewPCG(seed, 0)), prices: map[string]instancetypes.Price{},
		daemon: fake.Workload{Name: "agent", MilliCPU: 150, MemoryMiB: 200},
	}
	e.Input.InstanceTypes["default"] = slices.DeleteFunc(all, func(t instancetypes.InstanceType) bool {
		return !instancetypes.Requirements(requirements).Matches(t.Labels)
	})
	e.pool().Requirements = instancetypes.Requirements{{Key: instancetypes.LabelCapacityType, Operator: instancetypes.In, Values: []string{"on-demand"}}}
	e.Input.Cluster.DaemonSets = []*appsv1.DaemonSet{e.daemon.DaemonSet()}
	e.budgets()
	return e
}

// deploy starts so many services of 50 pods, and buys their nodes.
func (e *liveEstate) deploy(services int) {
	for i := range services {
		cpu := []int64{100, 250, 500, 1000, 2000}[e.random.IntN(5)]
		workload := fake.Workload{Name: fmt.Sprint("service", i), MilliCPU: cpu, MemoryMiB: cpu << e.random.IntN(4)}
		for range 50 {
			e.pod("", workload)
		}
	}
	e.provision()
}

// thin deletes all but so many of the services' pods, at random.
func (e *liveEstate) thin(keep int) {
	pods := e.Input.Cluster.Pods
	e.random.Shuffle(len(pods), func(i, j int) { pods[i], pods[j] = pods[j], pods[i] })
	e.Input.Cluster.Pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
		if e.isDaemon(pod) {
			return false
		}
		keep--
		return keep < 0
	})
}

func (e *liveEstate) isDaemon(pod *corev1.Pod) bool {
	return pod.OwnerReferences[0].Kind == "DaemonSet"
}

func (e *liveEstate) provision() {
	plan, err := packing.Pack(e.tb.Context(), e.Input)
	require.NoError(e.tb, err)
	require.Empty(e.tb, plan.Unschedulable)
	e.bind(plan.Existing, plan.Nodes, e.boot(&packing.Proposal{Replacements: plan.Nodes}))
}

func (e *liveEstate) boot(proposal *packing.Proposal) []*corev1.Node {
	nodes := e.launch(proposal)
	for i, node := range nodes {
		e.prices[node.Name] = proposal.Replacements[i].Offering.Price
		owner := metav1.NewControllerRef(e.Input.Cluster.DaemonSets[0], appsv1.SchemeGroupVersion.WithKind("DaemonSet"))
		e.pod(node.Name, e.daemon).OwnerReferences = []metav1.OwnerReference{*owner}
	}
	return nodes
}

func (e *liveEstate) bind(existing []packing.ExistingNode, planned []packing.Node, nodes []*corev1.Node) {
	hosts := map[string]string{}
	for _, node := range existing {
		for _, pod := range node.Pods {
			hosts[pod.Name] = node.Name
		}
	}
	for i, node := range planned {
		for _, pod := range node.Pods {
			hosts[pod.Name] = nodes[i].Name
		}
	}
	for i, pod := range e.Input.Cluster.Pods {
		if host, moves := hosts[pod.Name]; moves {
			e.Input.Cluster.Pods[i] = fake.Bind(pod, host)
		}
	}
}

// round carries out one decision, and returns the number of nodes that went.
func (e *liveEstate) round() int {
	e.Input.Now = e.Input.Now.Add(3 * time.Minute)
	plan, err := packing.ScaleDown(e.tb.Context(), e.ScaleDownInput)
	require.NoError(e.tb, err)
	budget, went := (len(e.Input.Cluster.Nodes)+9)/10, map[string]bool{}
	for _, proposal := range plan.Proposals {
		nodes := e.boot(&proposal)
		if !e.scheduled {
			e.bind(proposal.Existing, proposal.Replacements, nodes)
		}
		for _, node := range proposal.Nodes {
			went[node.Name] = true
		}
	}
	require.LessOrEqual(e.tb, len(went), budget)

	cluster := &e.Input.Cluster
	cluster.Nodes = slices.DeleteFunc(cluster.Nodes, func(node *corev1.Node) bool { return went[node.Name] })
	cluster.Pods = slices.DeleteFunc(cluster.Pods, func(pod *corev1.Pod) bool { return went[pod.Spec.NodeName] && e.isDaemon(pod) })
	if evicted := lo.CountBy(cluster.Pods, func(pod *corev1.Pod) bool { return went[pod.Spec.NodeName] }); evicted > 0 {
		require.True(e.tb, e.scheduled, "the plan gave %d pods no node", evicted)
		e.evictions += evicted
		e.schedule()
	}
	return len(went)
}

// schedule has the fake cluster replace and place the pods that have lost their node, in any order.
func (e *liveEstate) schedule() {
	pods := e.Input.Cluster.Pods
	e.random.Shuffle(len(pods), func(i, j int) { pods[i], pods[j] = pods[j], pods[i] })
	e.cluster.Cluster, e.cluster.Start = e.Input.Cluster, e.Input.Now
	e.cluster.Advance(0)
	e.Input.Cluster = e.cluster.Cluster
	if stranded := len(e.cluster.Pending()); stranded > 0 {
		e.stranded += stranded
		e.provision()
	}
}

// converge runs until nothing has gone for longer than any node must wait.
func (e *liveEstate) converge() (rounds int) {
	for still := 0; still < 3; rounds++ {
		require.Less(e.tb, rounds, 200, "the cluster never comes to rest")
		if still++; e.round() > 0 {
			still = 0
		}
	}
	return rounds
}

// comeToRest also waits for the moves that pay only once the pods have stayed as they are for hours.
func (e *liveEstate) comeToRest() int {
	rounds := e.converge()
	for e.Input.Now = e.Input.Now.Add(24 * time.Hour); e.round() > 0; e.Input.Now = e.Input.Now.Add(24 * time.Hour) {
		require.Less(e.tb, rounds, 200, "the cluster never comes to rest")
		rounds += e.converge()
	}
	return rounds
}

func (e *liveEstate) bill() (bill instancetypes.Price) {
	for _, node := range e.Input.Cluster.Nodes {
		bill += e.prices[node.Name]
	}
	return bill
}

func (e *liveEstate) freshCost() instancetypes.Price {
	input := e.Input
	input.Cluster.Nodes, input.Cluster.Pods = nil, nil
	for _, pod := range e.Input.Cluster.Pods {
		if !e.isDaemon(pod) {
			pending := pod.DeepCopy()
			pending.Spec.NodeName, pending.Status = "", corev1.PodStatus{Phase: corev1.PodPending}
			input.Cluster.Pods = append(input.Cluster.Pods, pending)
		}
	}
	plan, err := packing.Pack(e.tb.Context(), input)
	require.NoError(e.tb, err)
	return plan.Cost
}

func TestScaleDownConverges(t *testing.T) {
	for seed := range uint64(4) {
		scheduled := seed%2 == 1
		t.Run(fmt.Sprintf("seed %d, scheduled %t", seed, scheduled), func(t *testing.T) {
			e := newLiveEstate(t, seed, instancetypes.Requirement{
				Key: instancetypes.LabelFamily, Operator: instancetypes.In, Values: []string{"a1", "c6g", "c7g", "hpc7g", "m6g", "m7g", "r6g", "x2gd"},
			})
			e.scheduled = scheduled
			e.deploy(20)
			e.thin(100)
			rounds := e.comeToRest()
			ratio := e.bill().Dollars() / e.freshCost().Dollars()
			t.Logf("%.3f times a fresh plan after %d rounds; the scheduler stranded %d of %d pods", ratio, rounds, e.stranded, e.evictions)
			assert.LessOrEqual(t, ratio, 1.2)

			e.Input.Now = e.Input.Now.Add(24 * time.Hour)
			assert.Zero(t, e.round(), "it stays still")

			e.thin(0)
			e.converge()
			assert.Empty(t, e.Input.Cluster.Nodes)
		})
	}
}

// Some order of arrival strands a few pods of nearly any large set, since pods that could run anywhere take the room of choosy ones.
func TestScaleDownConvergesInALargeMixedCluster(t *testing.T) {
	t.Run("as planned", func(t *testing.T) { convergesWhenMixed(t, false, 1.15) })
	t.Run("scheduled", func(t *testing.T) { convergesWhenMixed(t, true, 1.19) })
}

func convergesWhenMixed(t *testing.T, scheduled bool, most float64) {
	e := newLiveEstate(t, 1, instancetypes.Requirement{Key: instancetypes.LabelFamily, Operator: instancetypes.In, Values: []string{"m5", "c6a", "m6a", "c6g", "m6g"}})
	e.scheduled = scheduled
	sold := e.sold("m5.4xlarge")
	offering, _ := lo.Find(sold.Offerings, func(o instancetypes.Offering) bool { return o.CapacityType == instancetypes.OnDemand })
	for _, node := range e.boot(&packing.Proposal{Replacements: slices.Repeat([]packing.Node{{InstanceType: sold, Offering: offering}}, 150)}) {
		for range 22 {
			service := e.random.Int64N(40)
			workload := fake.Workload{Name: fmt.Sprint("service", service), MilliCPU: 100 + service*30, MemoryMiB: (100 + service*30) * (1 + service%4)}
			if service%3 == 0 {
				workload.NodeSelector = map[string]string{corev1.LabelArchStable: "amd64"}
			}
			e.pod(node.Name, workload)
		}
	}
	before := e.bill()
	e.Input.Now = e.Input.Now.Add(24 * time.Hour)
	require.NotEmpty(t, e.decide(t).Proposals)
	rounds := e.comeToRest()
	ratio := e.bill().Dollars() / e.freshCost().Dollars()
	t.Logf("from %.3f to %.3f times a fresh plan in %d rounds; the scheduler stranded %d of %d pods", before.Dollars()/e.freshCost().Dollars(), ratio, rounds, e.stranded, e.evictions)
	assert.LessOrEqual(t, ratio, most)
	assert.LessOrEqual(t, e.stranded, e.evictions/50)
}

// BenchmarkScaleDown decides over every instance type, for nodes that run 30 pods
// each when they are full. The full ones must save so much that every trial fails,
// which is the worst case.
func BenchmarkScaleDown(b *testing.B) {
	for _, percent := range []int{50, 100} {
		for _, nodes := range []int{1000, 2500, 5000} {
			b.Run(fmt.Sprintf("full=%d%%/nodes=%d", percent, nodes), func(b *testing.B) {
				e := newLiveEstate(b, 1)
				sold := e.sold("c6g.4xlarge")
				offering := sold.Offerings[slices.IndexFunc(sold.Offerings, func(o instancetypes.Offering) bool { return o.CapacityType == instancetypes.OnDemand })]
				for _, node := range e.boot(&packing.Proposal{Replacements: slices.Repeat([]packing.Node{{InstanceType: sold, Offering: offering}}, nodes)}) {
					for range 30 * percent / 100 {
						service := e.random.Int64N(int64(nodes / 5))
						e.pod(node.Name, fake.Workload{Name: fmt.Sprint("service", service), MilliCPU: 500 + service%20, MemoryMiB: 600 + service%7*40})
					}
				}
				for service := range nodes / 10 {
					e.protect(fmt.Sprint("service", service), 20)
				}
				if e.Input.Now = e.Input.Now.Add(time.Hour); percent == 100 {
					e.Options.MinSavingPercent = 90
				}
				for b.Loop() {
					plan, err := packing.ScaleDown(b.Context(), e.ScaleDownInput)
					require.NoError(b, err)
					b.ReportMetric(float64(nodes-len(plan.Kept)), "nodes-proposed")
				}
			})
		}
	}
}
