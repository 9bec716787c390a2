package provisioning_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

func TestRestartWhileTheListingLags(t *testing.T) {
	w := newWorld(t, provisioning.Options{HandOver: true})
	w.cloud.LagListing(25 * time.Second)
	w.neverJoin()
	w.add(web(1000), 16)
	w.snapshot.Ensure = []packing.NodeRequest{{Name: "warm", Count: 1}}
	launched := len(w.step().Launched)

	w.restart()
	result := w.step()
	require.Len(t, result.Skipped, 16)
	assert.Equal(t, provisioning.ReasonRestart, result.Skipped[0].Reason.Code)
	assert.Equal(t, provisioning.ReasonRestart, result.Unmet[0].Reason.Code)

	w.add(fake.Workload{Name: "new", MilliCPU: 8000}, 1)
	assert.Len(t, w.step().Launched, 1, "no earlier process can have bought for a new pod")

	w.run(2 * time.Minute)
	w.bootAs(fake.Ready)
	w.run(time.Minute)
	w.requireAtRest()
	assert.Equal(t, launched+1, w.bought())
}

func TestAfterARestartOnlyPodsThatCouldUseALaunchingNodeWait(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.neverJoin()
	w.add(web(8000), 1)
	w.step()
	w.add(fake.Workload{Name: "alike", MilliCPU: 8000}, 1)
	w.add(fake.Workload{Name: "gpu", Devices: map[corev1.ResourceName]int64{gpu: 1}}, 1)
	w.restart()
	w.run(2 * time.Minute)
	assert.Equal(t, 2, w.bought())
	assert.Equal(t, "graphics", w.cloud.Machines()[1].Instance.InstanceType)
	w.bootAs(fake.Ready)
	w.run(time.Minute)
	w.requireAtRest()
	assert.Equal(t, 3, w.bought())
}

func TestLimitsSurviveARestart(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.snapshot.Pools[0].Limits = corev1.ResourceList{packing.ResourceNodes: resource.MustParse("2")}
	w.neverJoin()
	w.add(web(8000), 2)
	w.run(2 * time.Minute)
	w.restart()
	w.add(fake.Workload{Name: "later", MilliCPU: 8000}, 2)
	w.run(5 * time.Minute)
	assert.Equal(t, 2, w.bought())
}

func TestAnInstanceThatNeverJoinsIsTerminated(t *testing.T) {
	for class, timeout := range map[string]time.Duration{"linux": 15 * time.Minute, "windows": 30 * time.Minute} {
		t.Run(class, func(t *testing.T) {
			w := newWorld(t, provisioning.Options{})
			w.snapshot.Pools[0].NodeClass = class
			w.neverJoin()
			w.add(web(1000), 1)
			first := w.step().Launched[0].Instance.ProviderID
			w.run(timeout - 10*time.Second)
			require.Empty(t, w.eventsOf(provisioning.EventTerminated))
			require.Equal(t, 1, w.bought())
			result := w.until(func(result provisioning.Result) bool { return len(result.Actions.Terminate) > 0 })
			assert.Equal(t, []provisioning.Termination{{ProviderID: first, Reason: provisioning.DisruptionNeverJoined}}, result.Actions.Terminate)
			w.bootAs(fake.Ready)
			w.run(time.Minute)
			w.requireAtRest()
			assert.Equal(t, 1, w.instances())
		})
	}
}

func TestANodeThatNeverBecomesReadyIsReplaced(t *testing.T) {
	w := newWorld(t, provisioning.Options{HandOver: true})
	w.bootAs(fake.Booting)
	w.add(web(1000), 1)
	w.run(14 * time.Minute)
	require.Equal(t, 1, w.bought())
	w.bootAs(fake.Ready)
	w.run(3 * time.Minute)
	w.requireAtRest()
	assert.Equal(t, 1, w.instances())
	assert.Equal(t, string(provisioning.DisruptionNeverJoined), w.eventsOf(provisioning.EventTerminated)[0].Reason)
}

func TestRepeatedFailuresToJoinPauseThePool(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.neverJoin()
	w.add(web(8000), 3)
	w.run(17 * time.Minute)
	assert.Equal(t, 4, w.bought(), "one node tries the other zone")
	assert.Equal(t, 1, w.instances())
	reason := w.step().Unschedulable[0].Reason
	assert.Equal(t, provisioning.ReasonPoolPaused, reason.Code)
	assert.True(t, reason.Temporary)
	assert.Contains(t, reason.String(), "3 nodes in a row failed to join")
	w.bootAs(fake.Ready)
	w.run(time.Minute)
	w.requireAtRest()
}

func TestAnInstanceThatDiesWhileBootingIsReplaced(t *testing.T) {
	for name, test := range map[string]struct {
		rounds int
		kill   func(*fake.Cloud, string) error
		within time.Duration
	}{
		"listed":       {2, (*fake.Cloud).Reclaim, time.Minute},
		"never listed": {1, (*fake.Cloud).Reclaim, 6 * time.Minute},
		"stopped":      {2, (*fake.Cloud).Stop, time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, provisioning.Options{})
			w.neverJoin()
			w.add(web(1000), 1)
			for range test.rounds {
				w.step()
			}
			dead := w.cloud.Machines()[0]
			require.NoError(t, test.kill(w.cloud, dead.Instance.ID))
			w.registered[dead.Node(fake.Ready, w.now).Name] = true
			w.bootAs(fake.Ready)
			w.run(test.within)
			w.requireAtRest()
			assert.Len(t, w.eventsOf(provisioning.EventJoinFailed), 1)
		})
	}
}

func TestAnEmptySnapshotCausesNoMassTermination(t *testing.T) {
	for name, test := range map[string]struct{ restart, keepNodes, keepOne bool }{
		"nothing":                  {},
		"nothing, after a restart": {restart: true},
		"no pods":                  {keepNodes: true},
		"one node of twenty":       {keepOne: true},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, provisioning.Options{ScaleDown: &packing.ScaleDownOptions{}})
			w.snapshot.Pools[0].Disruption = packing.Disruption{Consolidation: packing.WhenEmpty, Budgets: []packing.Budget{{Nodes: "100%"}}}
			w.add(web(8000), 20)
			w.run(20 * time.Minute)
			w.snapshot.EmptyConfirmed = false
			switch {
			case test.keepOne:
				w.nodes = w.nodes[:1]
				w.pods = w.podsOn(w.nodes[0].Name)
			case test.keepNodes:
				w.pods = nil
			default:
				w.pods, w.nodes = nil, nil
			}
			if test.restart {
				w.restart()
			}
			w.run(9 * time.Minute)
			assert.Equal(t, 18, w.instances())
			assert.Equal(t, 20, w.bought())
		})
	}
}

func TestABriefGapInTheSnapshotsChangesNothing(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.snapshot.Pools[0].Replicas = new(3)
	w.run(time.Hour)
	nodes := w.nodes
	w.nodes = nil
	w.run(time.Minute)
	w.nodes = nodes
	w.run(time.Hour)
	w.requireAtRest()
	assert.Equal(t, 3, w.bought())
}

func TestTerminationsAreCappedProposals(t *testing.T) {
	w := newWorld(t, provisioning.Options{MaxTerminations: 2})
	w.neverJoin()
	w.add(web(8000), 5)
	w.step()
	w.pods = nil
	w.step()
	w.now = w.now.Add(time.Hour)
	for range 2 {
		assert.Len(t, w.provision().Actions.Terminate, 2)
		assert.Equal(t, 5, w.instances())
	}

	w.cloud.Deny(fake.Terminate, 1)
	refused := w.provision().Actions.Terminate
	require.Error(t, w.p.Terminate(t.Context(), refused))
	assert.NotContains(t, w.provision().Actions.Terminate, refused[0], "one that fails goes to the back")
	w.run(5 * time.Minute)
	assert.Zero(t, w.instances())
}

func TestTerminateTellsItsFailuresApart(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.snapshot.Pools[0].Replicas = new(1)
	w.run(time.Minute)
	err := w.p.Terminate(t.Context(), []provisioning.Termination{{ProviderID: "nonsense"}, {ProviderID: w.nodes[0].Spec.ProviderID}})
	require.ErrorContains(t, err, "terminate nonsense")
	assert.Equal(t, w.nodes, w.provision().Actions.DeleteNodes)
}

func TestLostNodesAndInstances(t *testing.T) {
	for name, lose := range map[string]func(*world){
		"the Node is deleted":     func(w *world) { w.deleteNode(w.nodes[0].Name) },
		"the instance terminates": func(w *world) { require.NoError(t, w.cloud.Reclaim(w.nodes[0].Spec.ProviderID)) },
		"the instance stops":      func(w *world) { require.NoError(t, w.cloud.Stop(w.nodes[0].Spec.ProviderID)) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, provisioning.Options{})
			w.forced = true
			w.add(web(8000), 2)
			w.run(time.Minute)
			lose(w)
			w.run(4 * time.Minute)
			w.requireAtRest()
			assert.Equal(t, 2, w.instances())
			assert.Equal(t, 3, w.bought())
		})
	}
}

func TestAReadyNodeOutweighsAnEmptyListing(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.add(web(8000), 2)
	w.run(time.Minute)
	w.cloud.LagListing(24 * time.Hour)
	w.run(time.Hour)
	w.requireAtRest()
	assert.Equal(t, 2, w.bought())
}

func TestASmallerNodeCorrectsTheEstimate(t *testing.T) {
	types := []instancetypes.InstanceType{instanceType("large", 8, 38)}
	for _, name := range []string{"m1", "m2", "m3", "m4", "m5", "m6"} {
		types = append(types, instanceType(name, 4, 20))
	}
	types[2].Labels[instancetypes.LabelMemory] = "15000"
	w := newWorldOf(t, provisioning.Options{HandOver: true}, map[string][]instancetypes.InstanceType{"linux": types})
	w.bootAs(fake.Undersized)
	w.add(web(4000), 1)
	w.run(time.Minute)
	w.requireAtRest()
	assert.Equal(t, 2, w.bought(), "the other types of that size are not tried")
	assert.Contains(t, w.eventsOf(provisioning.EventLearned)[0].Message, "cpu 3600m, not 4")

	firstChoice := func() string {
		view := w.view()
		view.Cluster = packing.Cluster{Pods: fake.Workload{Name: "probe", MilliCPU: 4000}.Pods(1)}
		plan, err := w.p.Plan(t.Context(), view)
		require.NoError(t, err)
		return plan.Nodes[0].InstanceType.Name
	}
	assert.Equal(t, "large", firstChoice(), "the lesson outlives the node")
	require.NoError(t, w.cloud.Revise("linux", instancetypes.AspectSubnet))
	assert.Equal(t, "large", firstChoice())
	require.NoError(t, w.cloud.Revise("linux", instancetypes.AspectImage))
	assert.Equal(t, "m1", firstChoice(), "a new image may be leaner")
}

func TestLaunchesForOnePodAreBounded(t *testing.T) {
	w := newWorld(t, provisioning.Options{MaxLaunchesPerPod: 2})
	w.boot = func(m fake.Machine) *corev1.Node {
		node := m.Node(fake.Ready, w.now)
		node.Spec.Taints = []corev1.Taint{{Key: "surprise", Effect: corev1.TaintEffectNoSchedule}}
		return node
	}
	w.add(web(1000), 1)
	w.run(55 * time.Minute)
	assert.Equal(t, 2, w.bought())
	reason := w.step().Unschedulable[0].Reason
	assert.Equal(t, provisioning.ReasonLaunchLimit, reason.Code)
	assert.Contains(t, reason.Message, "after 2 nodes")

	w.add(fake.Workload{Name: "other", MilliCPU: 1000}, 1)
	launched := w.step().Launched
	require.Len(t, launched, 1)
	assert.Equal(t, "other-0", launched[0].Planned.Pods[0].Name)
}

func TestEnsuredNodesStayUntilReleased(t *testing.T) {
	w := newWorld(t, provisioning.Options{HandOver: true, ScaleDown: &packing.ScaleDownOptions{}})
	request := packing.NodeRequest{Name: "warm", Count: 3, Requirements: instancetypes.Requirements{only(instancetypes.LabelCPU, "4")}}
	w.snapshot.Ensure = []packing.NodeRequest{request}
	w.cloud.NoCapacity(cloudprovider.Scope{Zone: "a"})
	w.run(10 * time.Minute)
	w.requireAtRest()
	require.Equal(t, 3, w.instances())

	w.snapshot.Ensure = nil
	w.restart()
	w.run(10 * time.Minute)
	require.Equal(t, 3, w.instances(), "leaving the key out releases nothing")

	busy := w.nodes[1].Name
	w.pods = []*corev1.Pod{fake.Bind(web(100).Pods(1)[0], busy)}
	request.Count = 1
	w.snapshot.Ensure = []packing.NodeRequest{request}
	w.run(time.Minute)
	w.requireAtRest()
	require.Len(t, w.nodes, 1)
	assert.Equal(t, busy, w.nodes[0].Name)
	assert.Equal(t, 3, w.bought())
}

func TestStaticPools(t *testing.T) {
	for name, scaleDown := range map[string]*packing.ScaleDownOptions{"with scale-down": {}, "without": nil} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, provisioning.Options{ScaleDown: scaleDown})
			w.snapshot.Pools[0].Limits = corev1.ResourceList{packing.ResourceNodes: resource.MustParse("3")}
			w.snapshot.Pools[0].Replicas = new(4)
			w.run(time.Minute)
			assert.Equal(t, 3, w.instances())
			assert.Equal(t, 1, w.step().Unmet[0].Missing)
			w.snapshot.Pools[0].Replicas = new(1)
			w.run(5 * time.Minute)
			w.requireAtRest()
			assert.Equal(t, 1, w.instances())
			assert.Equal(t, 3, w.bought())
		})
	}
}

func TestABadRequestStallsNoOther(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.snapshot.Pools = append(w.snapshot.Pools, packing.Pool{Name: "static", NodeClass: "linux", Replicas: new(0)})
	w.snapshot.Ensure = []packing.NodeRequest{
		{Name: "good", Count: 1}, {Count: 1}, {Name: "a/b", Count: 1}, {Name: "twice"}, {Name: "twice"},
		{Name: "less", Count: -1}, {Name: "fixed", Pool: "static", Count: 1},
	}
	result := w.provision()
	assert.Len(t, result.Launched, 1)
	require.Len(t, result.Unmet, 6)
	for i, cause := range []string{"Name is empty", `"a/b": Name:`, "used twice", "used twice", "negative", "is static"} {
		assert.Equal(t, provisioning.ReasonInvalidRequest, result.Unmet[i].Reason.Code)
		assert.Contains(t, result.Unmet[i].Reason.Message, cause)
	}
}

// The event comes while the round has yet to correct the types that it has just read.
func TestANewProcessLearnsFromASmallNode(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.bootAs(fake.Undersized)
	w.add(web(1000), 1)
	w.run(time.Minute)
	w.restart()
	w.events = nil
	w.step()
	require.Len(t, w.eventsOf(provisioning.EventLearned), 1)
	assert.Equal(t, instancetypes.Price(110_000), w.eventsOf(provisioning.EventLearned)[0].Price)
}
