package provisioning_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

func (w *world) addMixed(replicas int) {
	for name, milliCPU := range map[string]int64{"a": 4700, "b": 3300, "c": 2100, "d": 1300, "e": 600} {
		w.add(fake.Workload{Name: name, MilliCPU: milliCPU}, replicas)
	}
}

func TestHandOverBindsEveryPodAsPlanned(t *testing.T) {
	w := newWorld(t, provisioning.Options{HandOver: true})
	w.addMixed(6)
	first := w.step()
	require.True(t, tainted(w.nodes[0], provisioning.TaintHolding))
	w.run(10 * time.Second)
	w.requireAtRest()
	assert.Equal(t, first.Plan.Cost, w.bill())
	names := func(pods []*corev1.Pod) (names []string) {
		for _, pod := range pods {
			names = append(names, pod.Name)
		}
		return names
	}
	for i, launched := range first.Launched {
		node := w.nodes[slices.IndexFunc(w.nodes, func(n *corev1.Node) bool { return n.Spec.ProviderID == launched.Instance.ProviderID })]
		assert.ElementsMatch(t, names(first.Plan.Nodes[i].Pods), names(w.podsOn(node.Name)))
	}
	assert.Len(t, w.eventsOf(provisioning.EventNodeReady), len(first.Launched))
	assert.Zero(t, w.step().Actions)
}

func TestACrashAtAnyStepOfAHandOverLeavesNothingStuck(t *testing.T) {
	for crashAfter := range 5 {
		for _, halfDone := range []bool{false, true} {
			w := newWorld(t, provisioning.Options{HandOver: true})
			w.add(web(1000), 24)
			for range crashAfter {
				w.step()
			}
			actions := 0
			w.drop = func() bool { actions++; return !halfDone || actions%2 == 0 }
			w.step()
			w.drop = nil
			w.restart()
			w.run(time.Minute)
			w.requireAtRest()
			assert.Equal(t, 3, w.bought(), "crash after round %d", crashAfter)
		}
	}
}

func TestANodeGetsItsLabelsAtOnceEvenAfterARestart(t *testing.T) {
	w := newWorld(t, provisioning.Options{HandOver: true})
	pool := &w.snapshot.Pools[0]
	pool.Labels, pool.Annotations = map[string]string{"node-role.kubernetes.io/worker": ""}, map[string]string{"note": "hello"}
	pool.Requirements = append(pool.Requirements, only("team", "red", "blue"))
	w.bootAs(fake.Booting)
	w.add(fake.Workload{NodeSelector: map[string]string{"team": "red"}}, 1)
	w.step()
	assert.NotContains(t, w.cloud.Machines()[0].Labels, "team", "templates are shared by the whole pool")
	w.restart()
	result := w.step()
	assert.Empty(t, result.Actions.Bind)
	assert.Subset(t, w.nodes[0].Labels, map[string]string{
		"team": "red", "node-role.kubernetes.io/worker": "", instancetypes.LabelCPU: "2", instancetypes.LabelCapacityType: "on-demand",
	})
	assert.Equal(t, "hello", w.nodes[0].Annotations["note"])
	assert.True(t, tainted(w.nodes[0], provisioning.TaintHolding))
}

func TestANodeFromACustomImageIsAdoptedAndNeverBoundTo(t *testing.T) {
	w := newWorld(t, provisioning.Options{HandOver: true})
	w.snapshot.Pools[0].Taints = []corev1.Taint{{Key: "dedicated", Effect: corev1.TaintEffectNoSchedule}}
	w.boot = func(m fake.Machine) *corev1.Node {
		m.Labels, m.Taints = nil, nil
		return m.Node(fake.Ready, w.now)
	}
	w.add(fake.Workload{
		NodeSelector: map[string]string{instancetypes.LabelNodePool: "general"},
		Tolerations:  []corev1.Toleration{{Key: "dedicated", Operator: corev1.TolerationOpExists}},
	}, 1)
	for range 5 {
		assert.Empty(t, w.step().Actions.Bind)
	}
	w.requireAtRest()
	assert.Equal(t, 1, w.bought())
	assert.Equal(t, owner().ID(), w.nodes[0].Labels[cloudprovider.LabelOwner])
	assert.Equal(t, w.snapshot.Pools[0].Taints, w.nodes[0].Spec.Taints)
}

func TestNothingIsBoundOnceTheHoldMayBeLifted(t *testing.T) {
	w := newWorld(t, provisioning.Options{HandOver: true})
	w.add(web(100), 1)
	w.until(func(provisioning.Result) bool { return w.pending() == 0 })
	stale := slices.Clone(w.nodes)
	w.step()
	require.False(t, tainted(w.nodes[0], provisioning.TaintHolding))
	w.nodes = stale
	w.add(fake.Workload{Name: "late", MilliCPU: 100}, 1)
	assert.Empty(t, w.provision().Actions.Bind)
}

func TestPodsAreCheckedAgainOnTheRealNode(t *testing.T) {
	w := newWorld(t, provisioning.Options{HandOver: true})
	w.add(web(1000), 8)
	w.step()
	w.step()
	// A pod that tolerates everything has got there first, and a daemon is yet to come.
	w.pods = append(w.pods, fake.Bind(fake.Workload{Name: "squatter", MilliCPU: 2000}.Pods(1)[0], w.nodes[0].Name))
	w.snapshot.Cluster.DaemonSets = []*appsv1.DaemonSet{fake.Workload{Name: "logs", MilliCPU: 500}.DaemonSet()}
	assert.Len(t, w.step().Actions.Bind, 5)
}

func TestPodsThatNeedTheSchedulerAreLeftToIt(t *testing.T) {
	w := newWorld(t, provisioning.Options{HandOver: true, SchedulerNames: []string{corev1.DefaultSchedulerName, "batch"}})
	cluster := &w.snapshot.Cluster
	cluster.StorageClasses = []*storagev1.StorageClass{{
		ObjectMeta: metav1.ObjectMeta{Name: "disk"}, Provisioner: instancetypes.EBSDriver,
		VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	}}
	cluster.PersistentVolumes = []*corev1.PersistentVolume{{ObjectMeta: metav1.ObjectMeta{Name: "volume"}}}
	pods := w.add(web(100), 3)
	for i, volumeName := range []string{"volume", ""} {
		cluster.PersistentVolumeClaims = append(cluster.PersistentVolumeClaims, &corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: pods[i].Name},
			Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: volumeName, StorageClassName: new("disk")},
		})
		pods[i].Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: pods[i].Name},
		}}}
	}
	pods[2].Spec.SchedulerName = "batch"
	require.Len(t, w.step().Launched[0].Planned.Pods, 3)
	w.step()
	assert.Equal(t, []provisioning.Binding{{Pod: pods[0], NodeName: w.nodes[0].Name}}, w.step().Actions.Bind)
	w.step()
	w.requireAtRest()
}

func TestTheCallersReadinessCheckAndTheDeadline(t *testing.T) {
	start := func() *world {
		w := newWorld(t, provisioning.Options{HandOver: true, NodeReady: func(node *corev1.Node) bool { return node.Labels["serving"] == "true" }})
		w.add(web(1000), 2)
		w.run(4 * time.Minute)
		require.Equal(t, 2, w.pending())
		return w
	}
	w := start()
	w.edit(w.nodes[0].Name, func(node *corev1.Node) { node.Labels["serving"] = "true" })
	assert.Len(t, w.step().Actions.Bind, 2)

	w = start()
	w.restart()
	w.run(65 * time.Second)
	w.requireAtRest()
	assert.Equal(t, 1, w.bought())
}

func TestTheDeadlineLiftsTheHoldWhileTheCloudIsDown(t *testing.T) {
	w := newWorld(t, provisioning.Options{HandOver: true})
	w.add(web(1000), 1)
	w.step()
	w.restart()
	w.cloud.LoseRequest(fake.List)
	w.cloud.LoseRequest(fake.InstanceTypes)
	w.now = w.now.Add(5 * time.Minute)
	result, err := w.p.Provision(t.Context(), w.view())
	require.Error(t, err)
	w.carryOut(result.Actions)
	assert.False(t, tainted(w.nodes[0], provisioning.TaintHolding))
}

// startGPU leaves a ready node whose device plugin has not run, for a pod that needs it and one that does not.
func startGPU(t *testing.T, plugin fake.Workload) *world {
	w := newWorld(t, provisioning.Options{HandOver: true})
	w.snapshot.Cluster.DaemonSets = []*appsv1.DaemonSet{plugin.DaemonSet()}
	w.boot = func(m fake.Machine) *corev1.Node {
		node := m.Node(fake.Ready, w.now)
		delete(node.Status.Allocatable, gpu)
		delete(node.Status.Capacity, gpu)
		return node
	}
	w.add(fake.Workload{Name: "train", Devices: map[corev1.ResourceName]int64{gpu: 1}}, 1)
	w.add(web(1000), 1)
	w.run(time.Minute)
	require.Equal(t, 1, w.pending())
	return w
}

func (w *world) advertiseGPU() {
	w.edit(w.nodes[0].Name, func(node *corev1.Node) { node.Status.Allocatable[gpu] = resource.MustParse("1") })
}

func TestDevicePlugins(t *testing.T) {
	t.Run("one that tolerates the hold is waited for", func(t *testing.T) {
		w := startGPU(t, fake.Workload{Name: "plugin", Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}}})
		require.True(t, tainted(w.nodes[0], provisioning.TaintHolding))
		w.advertiseGPU()
		assert.Len(t, w.step().Actions.Bind, 1)
	})
	t.Run("one that does not gets the hold lifted early", func(t *testing.T) {
		w := startGPU(t, fake.Workload{Name: "plugin"})
		require.False(t, tainted(w.nodes[0], provisioning.TaintHolding))
		w.restart()
		w.run(5 * time.Minute)
		w.advertiseGPU()
		w.run(time.Minute)
		w.requireAtRest()
		assert.Equal(t, 1, w.bought())
	})
	t.Run("one that never comes is a failure to join", func(t *testing.T) {
		w := startGPU(t, fake.Workload{Name: "plugin"})
		w.run(15 * time.Minute)
		assert.Equal(t, "the node does not advertise nvidia.com/gpu", w.eventsOf(provisioning.EventJoinFailed)[0].Message)
	})
}

func TestStartupTaints(t *testing.T) {
	for name, test := range map[string]struct {
		tolerated string
		held      bool
	}{"the agent tolerates the hold": {"", true}, "it does not": {"agent", false}, "a bystander does not": {"other", true}} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, provisioning.Options{HandOver: true})
			w.snapshot.Pools[0].StartupTaints = []corev1.Taint{{Key: "agent", Effect: corev1.TaintEffectNoSchedule}}
			w.snapshot.Cluster.DaemonSets = []*appsv1.DaemonSet{
				fake.Workload{Name: "daemon", Tolerations: []corev1.Toleration{{Key: test.tolerated, Operator: corev1.TolerationOpExists}}}.DaemonSet(),
			}
			w.add(web(1000), 1)
			w.run(time.Minute)
			require.Equal(t, 1, w.pending())
			assert.Equal(t, test.held, tainted(w.nodes[0], provisioning.TaintHolding))
			w.edit(w.nodes[0].Name, func(node *corev1.Node) {
				node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == "agent" })
			})
			w.run(10 * time.Second)
			w.requireAtRest()
			assert.Equal(t, 1, w.bought())
		})
	}
}

// The DaemonSet controller lets a pod on the host's network onto a node that has no other.
func TestTheHoldIsLiftedForANetworkAgent(t *testing.T) {
	for hostNetwork, held := range map[bool]bool{true: false, false: true} {
		w := newWorld(t, provisioning.Options{HandOver: true})
		w.snapshot.Pools[0].StartupTaints = []corev1.Taint{{Key: corev1.TaintNodeNetworkUnavailable, Effect: corev1.TaintEffectNoSchedule}}
		agent := fake.Workload{Name: "agent"}.DaemonSet()
		agent.Spec.Template.Spec.HostNetwork = hostNetwork
		w.snapshot.Cluster.DaemonSets = []*appsv1.DaemonSet{agent}
		w.add(web(1000), 1)
		w.run(time.Minute)
		assert.Equal(t, held, tainted(w.nodes[0], provisioning.TaintHolding), "hostNetwork %t", hostNetwork)
	}
}

func TestJobsCancelledWhileTheirNodeBoots(t *testing.T) {
	w := newWorld(t, provisioning.Options{HandOver: true, ScaleDown: &packing.ScaleDownOptions{}})
	w.neverJoin()
	w.add(web(8000), 2)
	w.step()
	w.pods = nil
	w.add(web(8000), 1) // The same name, and another UID.
	w.bootAs(fake.Ready)
	w.run(2 * time.Minute)
	w.requireAtRest()
	assert.Equal(t, 2, w.bought())
	assert.Equal(t, 1, w.instances())
}

func TestATightPlanSurvivesARestart(t *testing.T) {
	seeds(t, 12, func(t *testing.T, random *rand.Rand) {
		w := newWorld(t, provisioning.Options{HandOver: true})
		for i := range 8 {
			w.add(fake.Workload{Name: fmt.Sprint("app", i), MilliCPU: 300 + random.Int64N(3000), MemoryMiB: 500 + random.Int64N(12000)}, 10)
		}
		planned := w.step().Plan.Cost
		for range random.IntN(3) {
			w.step()
			w.drop = func() bool { return random.IntN(2) == 0 }
		}
		w.drop = nil
		w.restart()
		w.run(time.Minute)
		w.requireAtRest()
		assert.Equal(t, planned, w.bill())
	})
}
