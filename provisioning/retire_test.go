package provisioning_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

func scalingDown() provisioning.Options {
	return provisioning.Options{HandOver: true, ScaleDown: &packing.ScaleDownOptions{MinNodeAge: -1}}
}

// underused returns one large node whose two pods would fit on a small one.
func underused(t *testing.T, options provisioning.Options) *world {
	w := newWorld(t, options)
	w.add(web(1000), 8)
	w.run(time.Minute)
	require.Equal(t, 1, w.instances())
	w.keepPods(4)
	return w
}

func (w *world) untilTainted() {
	w.until(func(provisioning.Result) bool { return tainted(w.nodes[0], provisioning.TaintLeaving) })
}

func (w *world) notify(kind cloudprovider.InterruptionKind, id string) {
	w.snapshot.Interruptions = append(w.snapshot.Interruptions, cloudprovider.Interruption{Kind: kind, InstanceID: id})
}

func TestConsolidationWaitsForItsReplacement(t *testing.T) {
	w := underused(t, scalingDown())
	w.neverJoin()
	w.untilTainted()
	w.run(5 * time.Minute)
	require.Zero(t, w.evictions)

	w.bootAs(fake.Ready)
	w.until(func(result provisioning.Result) bool { return len(result.Actions.Evict) == 2 })
	assert.Contains(t, w.nodes[0].Labels, corev1.LabelNodeExcludeBalancers)
	assert.Len(t, w.step().Actions.Bind, 2, "the successors inherit the places")
	w.run(time.Hour)
	w.requireAtRest()
	assert.Equal(t, 2, w.bought())
	assert.Equal(t, instancetypes.Price(110_000), w.bill())
}

func TestACrashAtAnyStepOfARetirementIsResumed(t *testing.T) {
	for crashAfter := range 10 {
		w := underused(t, scalingDown())
		w.until(func(provisioning.Result) bool { return w.bought() == 2 })
		for range crashAfter {
			w.step()
		}
		w.provision() // Its actions are lost.
		w.restart()
		w.run(10 * time.Minute)
		w.requireAtRest()
		assert.Equal(t, 2, w.bought(), "crash after round %d", crashAfter)
		assert.Equal(t, instancetypes.Price(110_000), w.bill(), "crash after round %d", crashAfter)
	}
}

func TestARetirementIsCalledOff(t *testing.T) {
	for name, change := range map[string]func(*world){
		"a protected pod came": func(w *world) {
			w.pods[0] = w.pods[0].DeepCopy()
			w.pods[0].Annotations = map[string]string{"karpenter.sh/do-not-disrupt": "true"}
		},
		"the pods no longer fit": func(w *world) {
			w.pods = append(w.pods, fake.Bind(fake.Workload{Name: "big", MilliCPU: 6000}.Pods(1)[0], w.nodes[0].Name))
		},
		"the replacement died": func(w *world) {
			require.NoError(t, w.cloud.Reclaim(w.cloud.Machines()[1].Instance.ID))
		},
		"scale-down was turned off": func(w *world) {
			w.options.ScaleDown = nil
			w.restart()
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := underused(t, scalingDown())
			old := w.nodes[0].Name
			w.neverJoin()
			w.untilTainted()
			w.step()
			change(w)
			w.bootAs(fake.Ready)
			w.run(90 * time.Second)
			w.requireAtRest()
			assert.Len(t, w.eventsOf(provisioning.EventKept), 1)
			assert.Zero(t, w.evictions)
			assert.Equal(t, 2, w.bought())
			assert.NotContains(t, w.node(old).Annotations, "fleetpack.io/retirement")
		})
	}
}

func TestAPodBudgetGetsAMinuteToRecover(t *testing.T) {
	for name, test := range map[string]struct {
		blocked   time.Duration
		evictions int
	}{"it does": {30 * time.Second, 2}, "it does not": {70 * time.Second, 0}} {
		t.Run(name, func(t *testing.T) {
			w := underused(t, scalingDown())
			w.untilTainted()
			w.snapshot.Cluster.PodDisruptionBudgets = []*policyv1.PodDisruptionBudget{{
				ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web"},
				Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}},
				Status:     policyv1.PodDisruptionBudgetStatus{ExpectedPods: 2, CurrentHealthy: 2, DesiredHealthy: 2},
			}}
			w.run(test.blocked)
			require.Zero(t, w.evictions)
			w.snapshot.Cluster.PodDisruptionBudgets = nil
			w.run(30 * time.Second)
			assert.Equal(t, test.evictions, w.evictions)
		})
	}
}

func TestAConsolidationNeverFallsBackToSomethingDearer(t *testing.T) {
	w := underused(t, scalingDown())
	w.cloud.NoCapacity(cloudprovider.Scope{InstanceType: "small"})
	w.cloud.NoCapacity(cloudprovider.Scope{InstanceType: "medium"})
	w.run(30 * time.Minute)
	w.requireAtRest()
	assert.Equal(t, 1, w.bought())
	assert.Less(t, len(w.cloud.Calls(fake.Launch)), 8)
}

func TestTheCallersVeto(t *testing.T) {
	options := scalingDown()
	options.KeepNode = func(*corev1.Node) string { return "the cache is warm" }
	w := underused(t, options)
	kept := w.until(func(result provisioning.Result) bool { return len(result.Kept) > 0 }).Kept
	assert.Equal(t, packing.BlockedVeto, kept[0].Blockers[0].Code)
	w.run(10 * time.Minute)
	assert.Equal(t, 1, w.bought())
}

func TestScalingInAndToZero(t *testing.T) {
	w := newWorld(t, scalingDown())
	w.addMixed(12) // Enough that no single node is 15% of the bill.
	w.run(time.Minute)
	slices.SortFunc(w.pods, func(a, b *corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	w.keepPods(2)
	fresh := newWorld(t, provisioning.Options{})
	for _, pod := range w.pods {
		fresh.add(fake.Workload{Name: pod.Name, MilliCPU: pod.Spec.Containers[0].Resources.Requests.Cpu().MilliValue()}, 1)
	}
	w.run(15 * time.Minute)
	w.requireAtRest()
	assert.LessOrEqual(t, w.bill(), fresh.provision().Plan.Cost*115/100)

	evictions := w.evictions
	w.run(12 * time.Minute)
	assert.Equal(t, evictions, w.evictions, "it stays still")
	w.pods = nil
	w.run(5 * time.Minute)
	assert.Zero(t, w.instances())
	assert.Empty(t, w.nodes)
}

func TestPodsThatAreStrandedBeforeTheirEvictionDoNotCauseFlapping(t *testing.T) {
	w := underused(t, scalingDown())
	w.budgeted = func(*corev1.Pod) bool { return true }
	w.until(func(result provisioning.Result) bool { return len(result.Actions.Evict) > 0 })
	w.pods = append(w.pods, fake.Bind(fake.Workload{Name: "squatter", MilliCPU: 2000}.Pods(1)[0], w.nodes[1].Name))
	bought := w.until(func(result provisioning.Result) bool { return len(result.Launched) > 0 }).Launched[0].Instance.HostName
	w.budgeted = nil
	w.run(time.Minute)
	w.requireAtRest()
	kept := w.until(func(result provisioning.Result) bool { return len(result.Kept) > 0 }).Kept
	assert.True(t, slices.ContainsFunc(kept, func(node packing.KeptNode) bool {
		return node.Name == bought && node.Blockers[0].Code == packing.BlockedVeto
	}), "%+v", kept)
}

func TestStrandedPodsDoNotCauseFlapping(t *testing.T) {
	w := underused(t, scalingDown())
	// Another pod takes the room that the evicted ones were meant to have.
	w.until(func(result provisioning.Result) bool { return len(result.Actions.Evict) > 0 })
	w.pods = append(w.pods, fake.Bind(fake.Workload{Name: "squatter", MilliCPU: 2000}.Pods(1)[0], w.nodes[1].Name))
	w.run(time.Minute)
	w.requireAtRest()
	kept := w.until(func(result provisioning.Result) bool { return len(result.Kept) > 0 }).Kept
	assert.True(t, slices.ContainsFunc(kept, func(node packing.KeptNode) bool {
		return node.Name == w.nodes[1].Name && node.Blockers[0].Code == packing.BlockedVeto
	}), "%+v", kept)
	stranded := w.nodes[1].Name
	require.NoError(t, w.cloud.Revise("linux", instancetypes.AspectImage))
	w.run(2 * time.Minute)
	assert.Nil(t, w.node(stranded), "it still drifts")
	w.pods = nil
	w.run(time.Minute)
	assert.Zero(t, w.instances(), "it still goes when it is empty")
}

func TestDriftRollsAPoolWithinItsBudget(t *testing.T) {
	for name, drift := range map[string]func(*world){
		"a new image":     func(w *world) { require.NoError(t, w.cloud.Revise("linux", instancetypes.AspectImage)) },
		"a dropped label": func(w *world) { w.snapshot.Pools[0].Labels = nil },
	} {
		for _, kind := range []string{"pods", "static", "ensured"} {
			t.Run(name+"/"+kind, func(t *testing.T) {
				w := newWorld(t, scalingDown())
				pool := &w.snapshot.Pools[0]
				pool.Labels, pool.Disruption.Budgets = map[string]string{"tier": "old"}, []packing.Budget{{Nodes: "2"}}
				switch kind {
				case "pods":
					w.add(web(8000), 5)
				case "static":
					pool.Replicas = new(5)
				case "ensured":
					w.snapshot.Ensure = []packing.NodeRequest{{Name: "warm", Count: 5}}
				}
				w.run(time.Minute)
				drift(w)
				for range 120 {
					w.step()
					leaving := slices.DeleteFunc(slices.Clone(w.nodes), func(n *corev1.Node) bool { return !tainted(n, provisioning.TaintLeaving) })
					require.LessOrEqual(t, len(leaving), 2)
					require.GreaterOrEqual(t, w.instances(), 5)
				}
				w.requireAtRest()
				assert.Equal(t, 10, w.bought())
				assert.Equal(t, 5, w.instances())
			})
		}
	}
}

func TestAnUnhealthyNodeIsReplaced(t *testing.T) {
	w := newWorld(t, scalingDown())
	w.add(web(8000), 6)
	w.run(time.Minute)
	sick := w.nodes[0].Name
	w.edit(sick, func(node *corev1.Node) { setReady(node, corev1.ConditionUnknown, w.now) })
	w.run(29 * time.Minute)
	require.Equal(t, 6, w.bought())
	w.run(5 * time.Minute)
	w.requireAtRest()
	assert.Nil(t, w.node(sick))
}

// released returns a node with pods that has just begun to drain.
func released(t *testing.T, grace time.Duration, change func(pods []*corev1.Pod)) *world {
	w := newWorld(t, provisioning.Options{})
	w.snapshot.Pools[0].Disruption.TerminationGracePeriod = grace
	w.snapshot.Ensure = []packing.NodeRequest{{Name: "warm", Count: 1}}
	w.run(time.Minute)
	for _, pod := range web(100).Pods(2) {
		w.pods = append(w.pods, fake.Bind(pod, w.nodes[0].Name))
	}
	change(w.pods)
	w.snapshot.Ensure[0].Count = 0
	w.until(func(provisioning.Result) bool { return w.nodes[0].Labels[corev1.LabelNodeExcludeBalancers] != "" })
	return w
}

func TestDrain(t *testing.T) {
	t.Run("critical pods go last", func(t *testing.T) {
		w := released(t, 0, func(pods []*corev1.Pod) { pods[0].Spec.Priority = new(int32(2_000_000_000)) })
		pods := slices.Clone(w.pods)
		assert.Equal(t, pods[1:], w.step().Actions.Evict)
		assert.Equal(t, pods[:1], w.step().Actions.Evict)
	})
	t.Run("protected pods are waited for", func(t *testing.T) {
		w := released(t, 0, func(pods []*corev1.Pod) {
			pods[0].Annotations, pods[1].OwnerReferences = map[string]string{"karpenter.sh/do-not-disrupt": "true"}, nil
		})
		w.run(30 * time.Minute)
		assert.Zero(t, w.evictions)
		assert.Empty(t, w.eventsOf(provisioning.EventTerminated))
	})
	t.Run("the grace period ends the wait, across a restart", func(t *testing.T) {
		w := released(t, 10*time.Minute, func([]*corev1.Pod) {})
		w.budgeted = func(*corev1.Pod) bool { return true }
		w.run(5 * time.Minute)
		w.restart()
		w.run(4*time.Minute + 20*time.Second)
		require.Zero(t, w.evictions)
		w.run(15 * time.Second)
		assert.Equal(t, 2, w.evictions, "30 seconds before the end")
	})
	t.Run("a stopping pod and then the volumes are waited for", func(t *testing.T) {
		w := released(t, 0, func([]*corev1.Pod) {})
		w.edit(w.nodes[0].Name, func(node *corev1.Node) { node.Status.VolumesAttached = []corev1.AttachedVolume{{Name: "disk"}} })
		w.pods = []*corev1.Pod{w.pods[0].DeepCopy()}
		w.pods[0].DeletionTimestamp = new(metav1.NewTime(w.now.Add(5 * time.Minute)))
		w.run(5 * time.Minute)
		w.pods = nil
		w.run(time.Minute)
		require.Empty(t, w.eventsOf(provisioning.EventTerminated))
		w.edit(w.nodes[0].Name, func(node *corev1.Node) { node.Status.VolumesAttached = nil })
		assert.Len(t, w.step().Actions.Terminate, 1)
		assert.Len(t, w.step().Actions.DeleteNodes, 1)
	})
	t.Run("a pod that comes back is not chased", func(t *testing.T) {
		w := released(t, 0, func(pods []*corev1.Pod) {
			pods[0].Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		})
		w.forced = true
		w.run(time.Minute)
		w.requireAtRest()
		assert.LessOrEqual(t, w.evictions, 3)
	})
}

func TestTheGracePeriodEndsADrainThatCannotFinish(t *testing.T) {
	w := released(t, time.Minute, func([]*corev1.Pod) {})
	w.now = w.now.Add(time.Minute)
	assert.Equal(t, provisioning.DisruptionReleased, w.provision().Actions.Terminate[0].Reason)
}

func TestANodeThatIsBeingDeletedIsDrained(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.add(web(1000), 1)
	w.run(time.Minute)
	w.edit(w.nodes[0].Name, func(node *corev1.Node) { node.DeletionTimestamp = new(metav1.NewTime(w.now)) })
	w.run(time.Minute)
	assert.Equal(t, string(provisioning.DisruptionNodeDeleted), w.eventsOf(provisioning.EventTerminated)[0].Reason)
	assert.Len(t, w.podsOn(w.nodes[1].Name), 1)
}

func TestAnInstanceThatIsListedAgainIsNotGone(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.add(web(1000), 1)
	w.run(2 * time.Minute)
	w.edit(w.nodes[0].Name, func(node *corev1.Node) { setReady(node, corev1.ConditionUnknown, w.now) })
	w.cloud.LagListing(time.Hour)
	w.provision()
	w.now = w.now.Add(time.Minute)
	require.Len(t, w.provision().Actions.DeleteNodes, 1)
	w.cloud.Heal()
	assert.Zero(t, w.provision().Actions)
}

func TestAJobThatSlipsInIsNotKilledToSaveMoney(t *testing.T) {
	w := underused(t, scalingDown())
	w.until(func(provisioning.Result) bool { return w.nodes[0].Labels[corev1.LabelNodeExcludeBalancers] != "" })
	job := fake.Bind(fake.Workload{Name: "build"}.Pods(1)[0], w.nodes[0].Name)
	job.OwnerReferences[0].Kind = "Job"
	w.pods = append(w.pods, job)
	w.run(10 * time.Minute)
	assert.Contains(t, w.pods, job)
}

func TestASpotWarningReplacesTheNodeAtOnce(t *testing.T) {
	w := newWorld(t, provisioning.Options{HandOver: true})
	w.snapshot.Pools[0].Requirements = nil
	w.add(web(8000), 1)
	warned := w.step().Launched[0].Instance
	w.run(time.Minute)

	w.notify(cloudprovider.InterruptionSpot, warned.ID)
	w.notify(cloudprovider.InterruptionSpot, warned.ID)
	w.notify(cloudprovider.InterruptionMaintenance, warned.ID)
	w.notify(cloudprovider.InterruptionSpot, "i-foreign")
	launched := w.step().Launched
	require.Len(t, launched, 1)
	assert.NotEqual(t, warned.Zone, launched[0].Instance.Zone, "the offering is marked")
	w.notify(cloudprovider.InterruptionSpot, warned.ID)
	w.notify("Rebalance", launched[0].Instance.ID)
	w.run(15 * time.Second)
	w.requireAtRest()
	assert.Equal(t, 2, w.bought())
	assert.Len(t, w.eventsOf(provisioning.EventRetiring), 1)
}

func TestANoticeWaitsForItsInstanceToBeListed(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.cloud.LagListing(20 * time.Second)
	w.neverJoin()
	w.add(web(1000), 1)
	warned := w.step().Launched[0].Instance
	w.restart()
	w.notify(cloudprovider.InterruptionStopped, warned.ID)
	w.run(time.Minute)
	require.Equal(t, 1, w.instances())
	assert.NotEqual(t, warned.ID, w.cloud.Machines()[0].Instance.ID)
}

func TestMaintenanceWaitsForTheReplacement(t *testing.T) {
	w := newWorld(t, provisioning.Options{HandOver: true})
	w.add(web(8000), 1)
	old := w.step().Launched[0].Instance
	w.run(time.Minute)
	w.neverJoin()
	w.notify(cloudprovider.InterruptionMaintenance, old.ID)
	assert.Len(t, w.step().Launched, 1)
	w.restart()
	w.run(5 * time.Minute)
	require.Zero(t, w.evictions)
	w.bootAs(fake.Ready)
	w.run(time.Minute)
	w.requireAtRest()
	assert.Equal(t, 1, w.instances())
	assert.Equal(t, 2, w.bought())
}

func TestAWarningOverridesAConsolidation(t *testing.T) {
	w := underused(t, scalingDown())
	w.neverJoin()
	w.untilTainted()
	w.notify(cloudprovider.InterruptionSpot, w.cloud.Machines()[0].Instance.ID)
	w.step()
	assert.Len(t, w.step().Actions.Evict, 2)
	w.bootAs(fake.Ready)
	w.run(time.Minute)
	w.requireAtRest()
	assert.Equal(t, 2, w.bought())
}
