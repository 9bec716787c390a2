package provisioning_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/fake/fakecluster"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

func everyNode() []packing.Budget { return []packing.Budget{{Nodes: "100%"}} }

func (w *world) addBuilds(name string, milliCPU int64, count int) {
	for _, pod := range w.add(fake.Workload{Name: name, MilliCPU: milliCPU}, count) {
		pod.Annotations = map[string]string{"karpenter.sh/do-not-disrupt": "true"}
	}
}

func (w *world) leaving() int {
	return lo.CountBy(w.nodes, func(node *corev1.Node) bool { return tainted(node, provisioning.TaintLeaving) })
}

func (w *world) drift() { require.NoError(w.t, w.cloud.Revise("linux", instancetypes.AspectImage)) }

func TestABusyNodeIsClosedWithinTheBudgetAndRunsEmpty(t *testing.T) {
	w := newWorld(t, scalingDown())
	w.addBuilds("build", 4000, 6)
	w.run(time.Minute)
	old := slices.Clone(w.nodes)
	w.drift()
	w.run(time.Minute)
	require.Equal(t, 1, w.leaving())
	closed, _ := lo.Find(w.nodes, func(node *corev1.Node) bool { return tainted(node, provisioning.TaintLeaving) })
	assert.JSONEq(t, `{"closedFor":"Drifted"}`, closed.Annotations["fleetpack.io/retirement"])
	w.restart()
	for range 60 {
		require.Empty(t, w.step().Actions.UpdateNodes, "a restart changes nothing")
	}
	for i := range 18 {
		w.pods = w.pods[1:]
		w.addBuilds(fmt.Sprint("next", i), 4000, 1)
		w.run(2 * time.Minute)
	}
	assert.Zero(t, w.evictions)
	for _, node := range old {
		assert.Nil(t, w.node(node.Name))
	}
}

func TestAClosedNodeOpensAgain(t *testing.T) {
	for name, change := range map[string]func(*world){
		"it no longer expires": func(w *world) { w.snapshot.Pools[0].Disruption.ExpireAfter = 0 },
		"scale-down is off":    func(w *world) { w.options.ScaleDown = nil; w.restart() },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, scalingDown())
			w.snapshot.Pools[0].Disruption.ExpireAfter = time.Minute
			w.addBuilds("build", 1000, 1)
			w.run(2 * time.Minute)
			require.Len(t, w.eventsOf(provisioning.EventClosed), 1)
			change(w)
			w.run(time.Minute)
			w.requireAtRest()
		})
	}
}

func TestDriftThatReplacingDoesNotCureSlowsDown(t *testing.T) {
	w := newWorld(t, scalingDown())
	w.snapshot.Pools[0].Labels = map[string]string{"tier": "a"}
	w.add(web(1000), 1)
	relabel := func(duration time.Duration) {
		for end := w.now.Add(duration); w.now.Before(end); w.run(time.Minute) {
			for _, node := range w.nodes {
				w.edit(node.Name, func(node *corev1.Node) { node.Labels["tier"] = "b" })
			}
		}
	}
	relabel(2 * time.Hour)
	assert.LessOrEqual(t, w.bought(), 6)
	assert.NotEmpty(t, w.eventsOf(provisioning.EventDriftLoop))

	bought := w.bought()
	w.snapshot.Pools[0].Labels = map[string]string{"tier": "b"}
	relabel(5 * time.Minute)
	assert.Equal(t, bought+1, w.bought(), "a pool that has been mended rolls at once")
}

// Pods that wait at the limit take the replacements as soon as those are ready.
func TestALimitHoldsAfterADrift(t *testing.T) {
	for _, budgets := range [][]packing.Budget{nil, everyNode()} {
		w := newWorld(t, provisioning.Options{ScaleDown: &packing.ScaleDownOptions{}})
		w.snapshot.Pools[0].Limits = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("24")}
		w.snapshot.Pools[0].Disruption.Budgets = budgets
		w.add(web(8000), 8)
		w.run(time.Minute)
		w.drift()
		w.run(10 * time.Minute)
		assert.Equal(t, []int{6, 3, 0}, []int{w.bought(), w.instances(), w.leaving()})
	}
}

func TestAReplacementThatIsNotNeededDoesNotStayOverTheLimit(t *testing.T) {
	w := newWorld(t, scalingDown())
	w.snapshot.Pools[0].Limits = corev1.ResourceList{packing.ResourceNodes: resource.MustParse("1")}
	w.snapshot.Pools[0].Disruption.Consolidation = packing.NeverConsolidate
	w.add(web(8000), 1)
	w.run(time.Minute)
	w.drift()
	w.untilTainted()
	w.edit(w.nodes[0].Name, func(node *corev1.Node) { node.Annotations["karpenter.sh/do-not-disrupt"] = "true" })
	w.run(time.Minute)
	w.requireAtRest()
	assert.Equal(t, []int{2, 1, 0}, []int{w.bought(), w.instances(), w.evictions})
}

func TestPodsThatFollowTheDrainKeepTheirBudget(t *testing.T) {
	w := newWorld(t, provisioning.Options{ScaleDown: &packing.ScaleDownOptions{}})
	w.add(fake.Workload{Name: "dns", MilliCPU: 500, Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}}}, 2)
	w.snapshot.Cluster.PodDisruptionBudgets = []*policyv1.PodDisruptionBudget{budgetFor("dns")}
	w.budgeted = func(*corev1.Pod) bool { return w.pending() > 0 }
	w.run(time.Minute)
	home := w.nodes[0].Name
	w.drift()
	// The scheduler puts each successor back, and the world fails a termination under a pod.
	for range 200 {
		w.carryOut(w.provision().Actions)
		for i, pod := range w.pods {
			if pod.Spec.NodeName == "" {
				w.pods[i] = fake.Bind(pod, home)
			}
		}
		w.work()
		w.now = w.now.Add(10 * time.Second)
	}
	w.requireAtRest()
	assert.Contains(t, w.eventsOf(provisioning.EventKept)[0].Message, "keep coming back")
	assert.Less(t, w.evictions, 40)
}

func TestCriticalPodsOutliveThoseThatAreStillStopping(t *testing.T) {
	w := released(t, 0, func(pods []*corev1.Pod) { pods[0].Spec.Priority = new(int32(2_000_000_000)) })
	w.pods[1] = w.pods[1].DeepCopy()
	w.pods[1].DeletionTimestamp = new(metav1.NewTime(w.now.Add(10 * time.Minute)))
	w.run(5 * time.Minute)
	require.Zero(t, w.evictions)
	w.pods = w.pods[:1]
	assert.Len(t, w.step().Actions.Evict, 1)
}

func TestAnEmptyNodeOutlivesALagOfThePodCache(t *testing.T) {
	w := newWorld(t, scalingDown())
	w.add(web(8000), 1)
	w.run(time.Minute)
	w.pods = nil
	w.untilTainted()
	for range 4 {
		require.Empty(t, w.step().Actions.Terminate)
	}
	w.addBuilds("build", 1000, 1)
	w.pods[0] = fake.Bind(w.pods[0], w.nodes[0].Name)
	w.run(5 * time.Minute)
	w.requireAtRest()
	assert.Equal(t, 1, w.bought())
}

func TestASmallPoolIsRepaired(t *testing.T) {
	for name, spoil := range map[string]func(*world, *corev1.Node){
		"not ready": func(w *world, node *corev1.Node) { setReady(node, corev1.ConditionUnknown, w.now) },
		"a condition of the monitoring agent": func(w *world, node *corev1.Node) {
			node.Status.Conditions = append(node.Status.Conditions,
				corev1.NodeCondition{Type: "KernelReady", Status: corev1.ConditionFalse, LastTransitionTime: metav1.NewTime(w.now)})
		},
		"a failed status check": func(w *world, node *corev1.Node) { require.NoError(t, w.cloud.Impair(node.Spec.ProviderID)) },
		"listed maintenance": func(w *world, node *corev1.Node) {
			require.NoError(t, w.cloud.ScheduleMaintenance(node.Spec.ProviderID, w.now.Add(24*time.Hour)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, scalingDown())
			w.add(web(8000), 3)
			w.run(time.Minute)
			sick := w.nodes[0].Name
			w.edit(sick, func(node *corev1.Node) { spoil(w, node) })
			w.run(35 * time.Minute)
			w.requireAtRest()
			assert.Nil(t, w.node(sick))
			assert.Equal(t, 4, w.bought())
		})
	}
}

func TestARebalanceRecommendation(t *testing.T) {
	for name, test := range map[string]struct {
		age       time.Duration
		prepare   func(*world)
		evictions int
	}{
		"it is followed":      {20 * time.Minute, func(*world) {}, 1},
		"the node is new":     {time.Minute, func(*world) {}, 0},
		"there is no other":   {20 * time.Minute, func(w *world) { w.cloud.NoCapacity(cloudprovider.Scope{}) }, 0},
		"the budget is shut":  {20 * time.Minute, func(w *world) { w.snapshot.Pools[0].Disruption.Budgets = []packing.Budget{{Nodes: "0"}} }, 0},
		"it hides no warning": {time.Minute, func(w *world) { w.notify(cloudprovider.InterruptionSpot, "i-00000001") }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, scalingDown())
			w.snapshot.Pools[0].Requirements = nil
			w.add(web(8000), 1)
			w.run(test.age)
			test.prepare(w)
			w.notify(cloudprovider.InterruptionRebalance, "i-00000001")
			w.run(time.Minute)
			w.requireAtRest()
			assert.Equal(t, test.evictions, w.evictions)
			assert.Equal(t, test.evictions == 1, w.cloud.Machines()[0].Instance.Zone == "b")
		})
	}
}

func TestADriftedSpotNodeFallsBackToOnDemand(t *testing.T) {
	cluster := &fakecluster.Cluster{Pools: []packing.Pool{{Name: "general", NodeClass: "default"}}}
	cloud := lo.Must(fake.NewCloud(fake.Options{Now: cluster.Now}))
	cluster.Cloud, cluster.Operator = cloud, lo.Must(provisioning.New(cloud, cloud, provisioning.Options{Owner: owner(), ScaleDown: &packing.ScaleDownOptions{}}))
	cluster.Scale(web(1000), 1)
	require.NoError(t, cluster.Settle(t.Context()))
	require.Equal(t, instancetypes.Spot, cloud.Machines()[0].Instance.CapacityType)

	cloud.NoCapacity(cloudprovider.Scope{CapacityType: instancetypes.Spot})
	require.NoError(t, cloud.Revise("default", instancetypes.AspectImage))
	require.NoError(t, cluster.Run(t.Context(), 5*time.Minute))
	require.Len(t, cloud.Machines(), 1)
	assert.Equal(t, instancetypes.OnDemand, cloud.Machines()[0].Instance.CapacityType)
}

func TestDriftLeavesTheRoomThatAGangCountsOn(t *testing.T) {
	w := newWorld(t, provisioning.Options{ScaleDown: &packing.ScaleDownOptions{}})
	w.add(web(4500), 1)
	w.run(time.Minute)
	w.neverJoin()
	labels := map[string]string{"job": "train"}
	w.add(fake.Workload{Name: "train", MilliCPU: 3000, Labels: labels}, 2)
	w.snapshot.Gangs = []packing.Gang{{Name: "train", Selector: &metav1.LabelSelector{MatchLabels: labels}}}
	require.Len(t, w.provision().Plan.Existing, 1)

	require.NoError(t, w.cloud.Revise("linux", instancetypes.AspectImage))
	w.now = w.now.Add(2 * time.Minute)
	result := w.provision()
	assert.Empty(t, w.eventsOf(provisioning.EventRetiring))
	require.Len(t, result.Kept, 1)
	assert.Equal(t, "a pod of gang default/train is meant for it", result.Kept[0].Blockers[0].Message)
}
