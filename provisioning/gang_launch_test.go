package provisioning_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

// stocked is a cloud with so many GPU nodes in zone a, and none in b. One that is terminated can be had again.
type stocked struct {
	cloudprovider.CloudProvider
	world *world
	count int
}

func (s stocked) Launch(ctx context.Context, request cloudprovider.LaunchRequest) (cloudprovider.LaunchResult, error) {
	s.world.limitGPUs("a", s.count-s.world.gpuNodes())
	s.world.limitGPUs("b", 0)
	return s.CloudProvider.Launch(ctx, request)
}

func (w *world) stock(provider cloudprovider.CloudProvider, count int) {
	w.options.MaxConcurrentLaunches = 1
	w.p = lo.Must(provisioning.New(stocked{provider, w, count}, w.cloud, w.options))
}

func (w *world) gpuNodes() int {
	return lo.CountBy(w.cloud.Machines(), func(m fake.Machine) bool { return m.Instance.InstanceType == "graphics" })
}

// addSmallGang adds pods that each fit beside a worker.
func (w *world) addSmallGang(size int) {
	w.add(fake.Workload{Name: "etl", MilliCPU: 900}, size)
	w.snapshot.Gangs = append(w.snapshot.Gangs, packing.Gang{Name: "etl", MinCount: size, Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "etl"}}})
}

func TestAWaitingGangDoesNotBuyAndGiveBackAtEachTry(t *testing.T) {
	for name, test := range map[string]struct {
		arrange func(*world)
		bought  int
	}{
		"no launcher": {func(w *world) {
			w.cloud.NoCapacity(cloudprovider.Scope{InstanceType: "large"})
			w.addJob("train", 4, corev1.LabelTopologyZone, true)
		}, 4},
		"a spread over a zone that has none": {func(w *world) {
			spread := fake.Workload{Name: "train", Devices: map[corev1.ResourceName]int64{gpu: 1}, SpreadOver: []string{corev1.LabelTopologyZone}}
			w.add(spread, 8)
			w.snapshot.Gangs = []packing.Gang{{Name: "train", Selector: &metav1.LabelSelector{}}}
		}, 4},
		"a master with a zone of its own": {func(w *world) {
			w.addJob("train", 8, "", false)[0].Spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: "a"}
		}, 1},
		// Tries are 1, 2, 4, 8 and then 16 minutes apart.
		"a provider that knows no minimum": {func(w *world) {
			w.stock(heedless{w.cloud}, 5)
			w.addJob("train", 8, corev1.LabelTopologyZone, false)
		}, 7 * 5},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, provisioning.Options{HandOver: true})
			w.stock(w.cloud, 5)
			test.arrange(w)
			w.run(time.Hour)
			assert.Equal(t, test.bought, w.bought())
			assert.Zero(t, w.instances())

			w.cloud.Heal()
			w.p = lo.Must(provisioning.New(w.cloud, w.cloud, w.options))
			w.run(time.Minute)
			w.requireAtRest()
		})
	}
}

func TestAGangThatSharesNodesLeavesNoneOfThemToTheOther(t *testing.T) {
	for _, size := range []int{2, 8} {
		w := newWorld(t, provisioning.Options{HandOver: true})
		w.stock(w.cloud, 5)
		w.addJob("train", 8, "", false)
		w.addSmallGang(size)
		w.run(10 * time.Minute)
		assert.Equal(t, 8, w.pending())
		assert.Equal(t, 1, w.bought())
		assert.Zero(t, w.gpuNodes())
	}
}

func TestLikeGangsShareAMiss(t *testing.T) {
	w := newWorld(t, provisioning.Options{HandOver: true})
	w.limitGPUs("a", 9)
	w.limitGPUs("b", 0)
	for i := range 30 {
		w.addJob(fmt.Sprint("job", i), 10, corev1.LabelTopologyZone, false)
	}
	w.addJob("small", 4, corev1.LabelTopologyZone, false)
	result := w.step()
	assert.Len(t, result.Launched, 4)
	assert.Len(t, w.cloud.Calls(fake.Launch), 3, "one for each zone, and the small gang's")
	require.Len(t, result.Unschedulable, 300)
	assert.Contains(t, result.Unschedulable[299].Reason.String(), "without capacity for 10 nodes at once")

	w.cloud.Heal()
	w.run(90 * time.Second)
	w.requireAtRest()
}

func TestOtherPodsKeepNoNodeOfAGangThatCannotStart(t *testing.T) {
	w := newWorld(t, provisioning.Options{HandOver: true})
	w.only(func(m fake.Machine) bool { return m.Instance.InstanceType != "graphics" || len(w.registered) < 4 })
	w.addJob("train", 8, corev1.LabelTopologyZone, false)
	w.add(web(900), 8)
	w.run(time.Minute)
	require.Equal(t, 8, w.bought(), "the pods are meant to ride on the workers' nodes")
	w.run(15 * time.Minute)
	assert.Equal(t, 8, w.pending())
	assert.Equal(t, []string{"large"}, lo.Map(w.nodes, func(node *corev1.Node, _ int) string { return node.Labels[corev1.LabelInstanceTypeStable] }))
	assert.Zero(t, w.evictions)
}

func TestAGangsNodesAreNotBalancedOverZones(t *testing.T) {
	w := newWorld(t, provisioning.Options{HandOver: true, Packing: packing.Options{Spread: packing.Spread{MinNodes: 2}}})
	w.addJob("train", 8, "", false)
	w.step()
	assert.Equal(t, map[string]int{"a": 8}, w.zones())
	assert.Len(t, w.cloud.Calls(fake.Launch), 1)
}

func TestAGangWithClaimsIsHeldUntilAllItsNodesAreReady(t *testing.T) {
	r, joining := newDeviceRig(t, 0), 2
	r.Kubelet = func(m fake.Machine) *corev1.Node {
		if slices.IndexFunc(r.cloud.Machines(), func(other fake.Machine) bool { return other.Instance.ID == m.Instance.ID }) >= joining {
			return nil
		}
		return m.Node(fake.Ready, m.Instance.LaunchedAt)
	}
	r.Gangs = []packing.Gang{{Name: "train", MinCount: 4, Selector: &metav1.LabelSelector{}}}
	r.Scale(claimingGPUs("train", 4), 4)
	r.run(2 * time.Minute)
	assert.Equal(t, []bool{true, true}, lo.Map(r.Nodes, func(node *corev1.Node, _ int) bool { return tainted(node, provisioning.TaintHolding) }))

	joining = 4
	r.run(2 * time.Minute)
	assert.Empty(t, r.Pending())
	assert.Equal(t, 4, r.bought())
}
