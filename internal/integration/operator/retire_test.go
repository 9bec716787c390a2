package operator_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/cloudprovider/awsprovider"
	"github.com/fleetpack/fleetpack/fake/fakeaws"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
	"github.com/fleetpack/fleetpack/provisioning/manifests"
)

// scaleIn takes the mixed workloads to a tenth, and then to nothing.
func scaleIn(t *testing.T, r *rig) {
	r.controller.Kill()
	for workload, replicas := range mixedWorkloads() {
		r.scale(workload.Name, replicas/10)
	}
	r.settle(100)
	stopGuarding := r.guard("web", 20)
	fresh, start := r.freshCost(mixedPools), time.Now()

	r.start(mixedPools, "-scale-down=true", "-min-node-age=0")
	retirements := func() int { return strings.Count(r.controller.Output(), "event=Retiring") }
	// Scale-down is decided every ten seconds, so it has twice found nothing to do.
	seen, since := 0, time.Now()
	r.waitUntil("the cluster stays still", func() bool {
		if count := retirements(); count == 0 || count != seen || r.atRest(100) != nil {
			seen, since = count, time.Now()
		}
		return time.Since(since) > 25*time.Second
	})
	r.settle(100)
	t.Logf("scaled to 100 pods in %s: %d nodes at %s, and a fresh plan costs %s",
		since.Sub(start).Round(time.Second), len(r.ourNodes()), r.bill(), fresh)
	// It began at ten times a fresh plan. Where it first pauses depends on timing and the scheduler's ties, and
	// the moves that count on quiet nodes come ten minutes later. TestScalingInComesToRest holds the close figure.
	bill, limit := r.bill(), fresh*150/100
	for deadline := time.Now().Add(25 * time.Minute); bill > limit && time.Now().Before(deadline) && !t.Failed(); bill = r.bill() {
		time.Sleep(time.Second)
	}
	assert.LessOrEqual(t, bill, limit)
	r.settle(100)

	stopGuarding()
	for workload := range mixedWorkloads() {
		r.scale(workload.Name, 0)
	}
	r.waitUntil("no instance is left", func() bool { return len(r.account.Machines()) == 0 })
	r.settle(0)
}

// guard gives a workload a disruption budget. It fails the test if the budget is
// broken, or if an instance is terminated under any running pod.
func (r *rig) guard(name string, minAvailable int) (stop func()) {
	_, err := r.Client.PolicyV1().PodDisruptionBudgets("default").Create(r.t.Context(), &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: policyv1.PodDisruptionBudgetSpec{
			MinAvailable: new(intstr.FromInt(minAvailable)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}},
		},
	}, metav1.CreateOptions{})
	require.NoError(r.t, err)
	guarding, stop := context.WithCancel(r.t.Context())
	r.watch(func(context.Context) {
		alive := map[string]bool{}
		for _, machine := range r.account.Machines() {
			alive[machine.Instance.ProviderID] = true
		}
		available := 0
		for _, pod := range r.workloadPods() {
			node, err := r.nodes.Get(pod.Spec.NodeName)
			if err != nil || pod.Status.Phase != corev1.PodRunning {
				continue
			}
			if !alive[node.Spec.ProviderID] && hasTaint(node, provisioning.TaintLeaving) {
				r.t.Errorf("node %s was terminated under pod %s", node.Name, pod.Name)
			}
			if pod.Labels["app"] == name {
				available++
			}
		}
		if available < minAvailable && guarding.Err() == nil {
			r.t.Errorf("%d pods of %s are available, and the budget is %d", available, name, minAvailable)
		}
	})
	return stop
}

// freshCost plans the running pods as if the cluster had no nodes.
func (r *rig) freshCost(pools string) instancetypes.Price {
	ctx := r.t.Context()
	set, err := manifests.Load(manifests.Path(pools))
	require.NoError(r.t, err)
	provider, err := awsprovider.New(r.account.Config(), awsprovider.Options{Cluster: amis.Cluster{Name: "fake"}, NodeClasses: set.NodeClasses})
	require.NoError(r.t, err)
	input := packing.Input{Pools: set.Pools, InstanceTypes: map[string][]instancetypes.InstanceType{}}
	for _, class := range set.NodeClasses {
		input.InstanceTypes[class.Name], err = provider.InstanceTypes(ctx, class.Name)
		require.NoError(r.t, err)
	}
	daemons, err := r.Client.AppsV1().DaemonSets("default").List(ctx, metav1.ListOptions{})
	require.NoError(r.t, err)
	input.Cluster.DaemonSets = []*appsv1.DaemonSet{&daemons.Items[0]}
	for _, pod := range r.workloadPods() {
		pod = pod.DeepCopy()
		pod.Spec.NodeName, pod.Status = "", corev1.PodStatus{}
		input.Cluster.Pods = append(input.Cluster.Pods, pod)
	}
	plan, err := packing.Pack(ctx, input)
	require.NoError(r.t, err)
	require.Empty(r.t, plan.Unschedulable)
	return plan.Cost
}

func (r *rig) leaving() int {
	return len(slices.DeleteFunc(r.ourNodes(), func(node *corev1.Node) bool { return !hasTaint(node, provisioning.TaintLeaving) }))
}

func TestASpotWarningAndThenANewImage(t *testing.T) {
	r := newRig(t)
	r.deploy(large(), 4)
	r.waitUnschedulable(4)
	flags := []string{"-scale-down=true", "-interruption-queue=fake", "-refresh=2s"}
	r.start(smallPool, flags...)
	r.settle(4)

	warned := r.account.Machines()[0]
	require.Equal(t, instancetypes.Spot, warned.Instance.CapacityType)
	r.account.SendMessage("not JSON")
	r.account.Interrupt("i-0123456789abcdef0", cloudprovider.InterruptionSpot)
	r.account.Interrupt(warned.Instance.ID, cloudprovider.InterruptionSpot)
	r.account.Interrupt(warned.Instance.ID, cloudprovider.InterruptionSpot)
	r.waitUntil("the instance is terminated, and the queue is empty", func() bool {
		return r.account.Machines()[0].Instance.ID != warned.Instance.ID && len(r.account.Messages()) == 0
	})
	r.settle(4)
	require.Equal(t, 5, r.bought())

	r.guard("large", 2)
	r.watch(func(context.Context) { assert.LessOrEqual(t, r.leaving(), 2, "the pool's budget") })
	old := map[string]bool{}
	for _, machine := range r.account.Machines() {
		old[machine.ImageID] = true
	}
	r.account.PublishImages()
	r.waitUntil("a node drains", func() bool {
		return slices.ContainsFunc(r.ourNodes(), func(node *corev1.Node) bool { return node.Labels[corev1.LabelNodeExcludeBalancers] != "" })
	})
	r.controller.Kill()
	r.start(smallPool, flags...)
	r.waitUntil("every instance has the new image", func() bool {
		return !slices.ContainsFunc(r.account.Machines(), func(machine fakeaws.Machine) bool { return old[machine.ImageID] })
	})
	r.settle(4)
	assert.Equal(t, 9, r.bought())
}
