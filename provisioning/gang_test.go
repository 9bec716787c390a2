package provisioning_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/fake/fakecluster"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

// addJob adds a gang whose workers each take a GPU node, with a launcher that needs a large one if asked for.
func (w *world) addJob(name string, workers int, topologyKey string, launcher bool) []*corev1.Pod {
	labels := map[string]string{"job": name}
	pods := w.add(fake.Workload{Name: name, MilliCPU: 3000, Devices: map[corev1.ResourceName]int64{gpu: 1}, Labels: labels}, workers)
	if launcher {
		pods = append(pods, w.add(fake.Workload{Name: name + "-launcher", MilliCPU: 7000, Labels: labels}, 1)...)
	}
	w.snapshot.Gangs = append(w.snapshot.Gangs, packing.Gang{Name: name, Selector: &metav1.LabelSelector{MatchLabels: labels}, MinCount: len(pods), TopologyKey: topologyKey})
	return pods
}

func (w *world) limitGPUs(zone string, count int) {
	w.cloud.LimitCapacity(cloudprovider.Scope{InstanceType: "graphics", Zone: zone}, count)
}

func (w *world) zones() map[string]int {
	return lo.CountValuesBy(w.cloud.Machines(), func(m fake.Machine) string { return m.Instance.Zone })
}

// heedless is a provider that knows no minimum.
type heedless struct{ *fake.Cloud }

func (h heedless) Launch(ctx context.Context, request cloudprovider.LaunchRequest) (cloudprovider.LaunchResult, error) {
	request.MinCount, request.AcrossZones = 0, false
	return h.Cloud.Launch(ctx, request)
}

func (w *world) ignoreMinimums() {
	w.p = lo.Must(provisioning.New(heedless{w.cloud}, w.cloud, w.options))
}

func TestAGangRunsInTheZoneThatHasEnough(t *testing.T) {
	for _, key := range []string{corev1.LabelTopologyZone, ""} {
		w := newWorld(t, provisioning.Options{HandOver: true})
		w.limitGPUs("a", 5)
		w.limitGPUs("b", 8)
		w.addJob("train", 8, key, false)
		w.step()
		assert.Equal(t, map[string]int{"b": 8}, w.zones())
		w.run(time.Minute)
		w.requireAtRest()
		assert.Equal(t, 8, w.bought())
	}
}

func TestAGangThatWaitsCostsNothingAndSaysWhy(t *testing.T) {
	for _, key := range []string{corev1.LabelTopologyZone, ""} {
		w := newWorld(t, provisioning.Options{HandOver: true})
		w.limitGPUs("a", 5)
		w.limitGPUs("b", 0)
		w.addJob("train", 8, key, true)
		result := w.step()
		require.Len(t, result.Unschedulable, 9)
		assert.Equal(t, packing.ReasonNoCapacity, result.Unschedulable[0].Reason.Code)
		assert.Contains(t, result.Unschedulable[8].Reason.String(),
			"gang default/train needs 9 pods at once; pool general: 4 types, 1 without capacity for 8 nodes at once (next try at 2030-01-01T00:01:00Z)")
		assert.Equal(t, "default/train", w.p.Status().Avoided[0].Gang)

		w.run(3 * time.Hour)
		assert.Zero(t, w.bought())
		assert.Less(t, len(w.cloud.Calls(fake.Launch)), 40)

		w.add(fake.Workload{Name: "notebook", Devices: map[corev1.ResourceName]int64{gpu: 1}}, 2)
		assert.Len(t, w.step().Launched, 2, "smaller launches go on")

		w.cloud.Heal()
		w.run(20 * time.Minute)
		w.requireAtRest()
	}
}

func TestAGangWithNoTopologySpansZonesIfItMust(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.limitGPUs("a", 5)
	w.limitGPUs("b", 3)
	w.addJob("train", 8, "", false)
	w.step()
	assert.Equal(t, map[string]int{"a": 5, "b": 3}, w.zones())
}

func TestAGangFallsBackToOnDemand(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.snapshot.Pools[0].Requirements = nil
	w.cloud.LimitCapacity(cloudprovider.Scope{InstanceType: "graphics", CapacityType: instancetypes.Spot}, 7)
	w.addJob("train", 8, corev1.LabelTopologyZone, false)
	result := w.step()
	assert.Equal(t, map[instancetypes.CapacityType]int{instancetypes.OnDemand: 8},
		lo.CountValuesBy(result.Launched, func(l provisioning.Launched) instancetypes.CapacityType { return l.Instance.CapacityType }))
	assert.Len(t, w.zones(), 1)
}

func TestAnElasticGangTakesWhatThereIs(t *testing.T) {
	w := newWorld(t, provisioning.Options{HandOver: true})
	w.limitGPUs("a", 5)
	w.limitGPUs("b", 0)
	w.addJob("train", 8, corev1.LabelTopologyZone, false)
	w.snapshot.Gangs[0].MinCount = 4
	w.run(time.Minute)
	assert.Equal(t, 3, w.pending())
	assert.Equal(t, 5, w.bought())
}

func TestAPartialLaunchIsGivenBackInTheSameRound(t *testing.T) {
	for name, test := range map[string]struct {
		inB  int
		want map[string]int
	}{"another zone": {8, map[string]int{"b": 9}}, "no other zone": {0, map[string]int{}}} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, provisioning.Options{HandOver: true})
			w.snapshot.Pools[0].Limits = corev1.ResourceList{"nodes": resource.MustParse("9")}
			w.ignoreMinimums()
			w.limitGPUs("a", 5)
			w.limitGPUs("b", test.inB)
			w.addJob("train", 8, corev1.LabelTopologyZone, true)
			result := w.step()
			assert.Equal(t, test.want, w.zones())
			require.Len(t, result.Actions.Terminate, 5)
			assert.Equal(t, provisioning.DisruptionPartialGang, result.Actions.Terminate[0].Reason)
		})
	}
}

func TestTheWorkersGoWhenTheLauncherCannotBeHad(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.cloud.NoCapacity(cloudprovider.Scope{InstanceType: "large"})
	w.addJob("train", 4, "", true)
	w.add(web(500), 1)
	w.step()
	assert.Equal(t, []string{"small"}, lo.Map(w.cloud.Machines(), func(m fake.Machine, _ int) string { return m.Instance.InstanceType }),
		"a pod that rode on a worker's node gets one of its own")
}

func TestAPartialLaunchWithALostReplyIsGivenBack(t *testing.T) {
	for _, restart := range []bool{false, true} {
		w := newWorld(t, provisioning.Options{HandOver: true})
		w.ignoreMinimums()
		w.limitGPUs("a", 5)
		w.limitGPUs("b", 0)
		w.cloud.LoseReply(fake.Launch, 1, 2)
		w.addJob("train", 8, corev1.LabelTopologyZone, false)
		w.step()
		require.Equal(t, 5, w.instances())
		if restart {
			w.restart()
		}
		w.run(45 * time.Second)
		assert.Zero(t, w.instances(), "restart: %t", restart)
		assert.Equal(t, 8, w.pending())
		assert.Zero(t, w.evictions)
	}
}

func TestARestartCompletesAGangOrKeepsItWhole(t *testing.T) {
	for _, lost := range []int{0, 3} {
		w := newWorld(t, provisioning.Options{HandOver: true})
		w.limitGPUs("a", 0)
		w.addJob("train", 8, corev1.LabelTopologyZone, false)
		launched := w.provision().Launched
		for _, l := range launched[:lost] {
			require.NoError(t, w.cloud.Terminate(t.Context(), owner(), []string{l.Instance.ProviderID}))
		}
		w.cloud.Heal()
		w.now = w.now.Add(time.Second)
		w.restart()
		w.until(func(provisioning.Result) bool { return w.pending() < 8 })
		assert.Zero(t, w.pending())
		w.run(time.Minute)
		w.requireAtRest()
		assert.Equal(t, map[string]int{"b": 8}, w.zones())
		assert.Equal(t, 8+lost, w.bought())
	}
}

func TestAGangIsBoundOnlyOnceItsStragglerIsReplaced(t *testing.T) {
	for name, wait := range map[string]func(*world){
		"step by step": func(w *world) { w.run(5*time.Minute - 10*time.Second) },
		"in one jump":  func(w *world) { w.run(10 * time.Second); w.now = w.now.Add(time.Hour) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, provisioning.Options{HandOver: true, HoldTimeout: time.Minute})
			w.limitGPUs("a", 0)
			w.addJob("train", 8, corev1.LabelTopologyZone, false)
			straggler := w.provision().Launched[3].Instance.ProviderID
			w.only(func(m fake.Machine) bool { return m.Instance.ProviderID != straggler })
			w.cloud.Heal()
			wait(w)
			assert.Equal(t, 8, w.pending())
			assert.True(t, lo.EveryBy(w.nodes, func(node *corev1.Node) bool { return tainted(node, provisioning.TaintHolding) }))

			result := w.until(func(result provisioning.Result) bool { return len(result.Actions.Bind) > 0 })
			assert.Len(t, result.Actions.Bind, 8)
			w.run(5 * time.Minute)
			w.requireAtRest()
			assert.Equal(t, map[string]int{"b": 8}, w.zones())
			assert.Equal(t, 9, w.bought())
		})
	}
}

func TestAGangWhoseNodesNeverAllJoinIsGivenBack(t *testing.T) {
	w := newWorld(t, provisioning.Options{HandOver: true})
	w.only(func(m fake.Machine) bool { return m.Instance.InstanceType != "graphics" || len(w.registered) < 4 })
	w.addJob("train", 8, corev1.LabelTopologyZone, false)
	w.run(15*time.Minute + 10*time.Second)
	assert.Empty(t, w.nodes)
	assert.Equal(t, 8, w.pending())
	assert.Zero(t, w.evictions)
}

func TestATypeWithNoLikeToGoBy(t *testing.T) {
	for name, test := range map[string]struct {
		slow            string
		delay           time.Duration
		pending, bought int
	}{
		"slow workers get their full time":       {"graphics", 14 * time.Minute, 0, 5},
		"the launcher does not outwait them":     {"graphics", time.Hour, 5, 5},
		"a launcher that is late is bought anew": {"large", time.Hour, 0, 6},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, provisioning.Options{HandOver: true})
			start := w.now
			w.only(func(m fake.Machine) bool {
				return m.Instance.InstanceType != test.slow || m.Instance.LaunchedAt.After(start) || w.now.Sub(start) >= test.delay
			})
			w.addJob("train", 4, corev1.LabelTopologyZone, true)
			w.run(15*time.Minute + 10*time.Second)
			assert.Equal(t, test.pending, w.pending())
			assert.Len(t, w.nodes, 5-test.pending)
			assert.Equal(t, test.bought, w.bought())
		})
	}
}

func TestTheNodesOfADeletedGangAreGivenBackBeforeTheyOpen(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.addJob("train", 4, "", false)
	w.provision()
	w.pods = nil
	w.step()
	assert.Zero(t, w.instances())
}

func TestTheNodesOfAGangThatHasRunAreLeftToScaleDown(t *testing.T) {
	w := newWorld(t, provisioning.Options{HandOver: true})
	w.addJob("train", 4, "", false)
	w.run(time.Minute)
	w.pods = nil
	w.restart()
	w.run(time.Hour)
	assert.Equal(t, 4, w.instances())
}

func TestADoubtfulSnapshotEndsNoGang(t *testing.T) {
	w := newWorld(t, provisioning.Options{HandOver: true})
	w.addJob("train", 4, "", false)
	w.run(time.Minute)
	nodes := w.nodes
	w.nodes = nil
	w.restart()
	for range 60 {
		require.Empty(t, w.provision().Actions.Terminate)
		w.now = w.now.Add(time.Second)
	}
	w.nodes = nodes
	w.run(time.Minute)
	w.requireAtRest()
	assert.Equal(t, 4, w.bought())
}

func TestOneMarkedPodSpeaksForItsGang(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	for _, pod := range w.addJob("train", 4, "", false)[1:] {
		pod.Status.Conditions = nil
	}
	assert.Len(t, w.provision().Launched, 4)
}

func TestACallersPlanLaunchesNoPartOfAGang(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.addJob("train", 4, corev1.LabelTopologyZone, false)
	plan := lo.Must(w.p.Plan(t.Context(), w.view()))
	cut := *plan
	cut.Nodes = plan.Nodes[1:]
	result := lo.Must(w.p.Launch(t.Context(), w.view(), &cut))
	assert.Empty(t, result.Launched)
	require.Len(t, result.Failed, 1)
	require.EqualError(t, result.Failed[0].Err, "3 nodes of the plan: the rest of its gang is not being launched")

	w.ignoreMinimums()
	w.limitGPUs("a", 3)
	result = lo.Must(w.p.Launch(t.Context(), w.view(), plan))
	w.carryOut(result.Actions)
	assert.Zero(t, w.instances())
	lo.Must(w.p.Launch(t.Context(), w.view(), lo.Must(w.p.Plan(t.Context(), w.view()))))
	assert.Equal(t, map[string]int{"b": 4}, w.zones())
}

func TestBadGangsAreLeftOutOfASnapshot(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.addJob("train", 2, "", false)
	w.snapshot.Gangs = slices.Concat(w.snapshot.Gangs, w.snapshot.Gangs, []packing.Gang{{Name: "blind"}})
	w.snapshot.Cluster.PodGroups = []*unstructured.Unstructured{nil}
	result, err := w.p.Provision(t.Context(), w.view())
	assert.Len(t, result.Launched, 2)
	for _, want := range []string{`gang "default/train" is listed twice`, `gang "default/blind": Selector is nil`, "PodGroups[0]: it is nil"} {
		assert.ErrorContains(t, err, want)
	}
}

func TestMaintenanceLeavesAGangAllTheTimeThatThereIs(t *testing.T) {
	w := newWorld(t, provisioning.Options{HandOver: true})
	w.addJob("train", 2, "", false)
	w.run(time.Minute)
	require.NoError(t, w.cloud.ScheduleMaintenance(w.nodes[0].Spec.ProviderID, w.now.Add(5*time.Hour)))
	w.run(3*time.Hour + 30*time.Minute)
	assert.Zero(t, w.evictions)
	w.run(30 * time.Minute)
	assert.Equal(t, 1, w.evictions)
	w.requireAtRest()
}

func TestANoticeOfMaintenanceWaitsForItsDateOnAGangsNode(t *testing.T) {
	for name, test := range map[string]struct {
		// datedAfter is the time from the notice to the listing's date, or negative if none comes.
		datedAfter, stays time.Duration
	}{
		"the date is known":   {0, 3*time.Hour + 30*time.Minute},
		"the date comes late": {3 * time.Minute, 3*time.Hour + 30*time.Minute},
		"no date comes":       {-1, 4 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, provisioning.Options{HandOver: true})
			w.addJob("train", 2, "", false)
			w.run(time.Minute)
			id := w.nodes[0].Spec.ProviderID
			w.cloud.Interrupt(id, cloudprovider.InterruptionMaintenance)
			w.snapshot.Interruptions = lo.Must(w.cloud.Interruptions(t.Context()))
			if test.datedAfter >= 0 {
				w.run(test.datedAfter)
				require.NoError(t, w.cloud.ScheduleMaintenance(id, w.now.Add(5*time.Hour)))
			}
			w.run(test.stays)
			assert.Zero(t, w.evictions)
			w.run(30 * time.Minute)
			assert.Equal(t, 1, w.evictions)
		})
	}
}

func TestAGangOverAQuotaDoesNotTryEveryType(t *testing.T) {
	cluster := &fakecluster.Cluster{Pools: []packing.Pool{{Name: "general", NodeClass: "default"}}}
	cloud := lo.Must(fake.NewCloud(fake.Options{Now: cluster.Now}))
	provisioner := lo.Must(provisioning.New(cloud, cloud, provisioning.Options{Owner: owner(), FirstStart: true}))
	cluster.Cloud, cluster.Operator = cloud, provisioner
	cluster.Gangs = []packing.Gang{{Name: "all", TopologyKey: corev1.LabelTopologyZone, Selector: &metav1.LabelSelector{}}}
	cluster.Scale(fake.Workload{Name: "solver", MilliCPU: 15000, OnePerNode: true}, 6)
	cloud.LimitQuota(cloudprovider.Scope{}, 5)
	require.NoError(t, cluster.Run(t.Context(), 30*time.Second))
	assert.Empty(t, cloud.Machines())
	assert.LessOrEqual(t, len(cloud.Calls(fake.Launch)), 12, "one for each zone and capacity type")
	assert.Equal(t, provisioning.ReasonQuota, provisioner.Status().Waiting[0].Code)
}
