package provisioning_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

func TestRestartWaitsOutALongListingLag(t *testing.T) {
	w := newWorld(t, provisioning.Options{ListingLag: 90 * time.Second})
	w.cloud.LagListing(90 * time.Second)
	w.neverJoin()
	w.add(web(1000), 1)
	w.step()
	w.restart()
	w.run(2 * time.Minute)
	require.Equal(t, 1, w.bought())
}

func TestHeadroomStopsBuyingNodesThatRefuseIt(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.boot = func(m fake.Machine) *corev1.Node {
		node := m.Node(fake.Ready, w.now)
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: "from-user-data", Effect: corev1.TaintEffectNoSchedule})
		return node
	}
	w.snapshot.Templates = spare(1500)
	w.run(5 * time.Minute)
	require.Equal(t, 5, w.bought())
	left := w.provision().Unschedulable
	require.Len(t, left, 1)
	require.Equal(t, provisioning.ReasonLaunchLimit, left[0].Reason.Code)
}

func TestHeadroomThatPodsUseIsBoughtAgainWithoutLimit(t *testing.T) {
	for _, state := range []fake.NodeState{fake.Ready, fake.Booting} {
		w := newWorld(t, provisioning.Options{})
		w.bootAs(state)
		w.snapshot.Templates = spare(7000)
		for i := range 10 {
			w.add(fake.Workload{Name: "job" + strconv.Itoa(i), MilliCPU: 7000}, 1)
			require.Empty(t, w.step().Unschedulable)
		}
		require.Equal(t, 11, w.bought())
	}
}

func spare(milliCPU int64) []packing.PodTemplate {
	return []packing.PodTemplate{{Name: "spare-room", Template: corev1.PodTemplateSpec{Spec: web(milliCPU).Pods(1)[0].Spec}, Count: 1}}
}

func TestOneBrokenDeviceDoesNotShrinkItsType(t *testing.T) {
	types := catalog()
	types["linux"][0].Capacity[gpu], types["linux"][0].Allocatable[gpu] = resource.MustParse("8"), resource.MustParse("8")
	w := newWorldOf(t, provisioning.Options{}, types)
	train := func() {
		pod := w.add(fake.Workload{Name: "train" + w.now.Format("0405"), MilliCPU: 1000}, 1)[0]
		pod.Spec.Containers[0].Resources.Requests[gpu] = resource.MustParse("8")
	}
	train()
	w.run(time.Minute)
	w.edit(w.nodes[0].Name, func(node *corev1.Node) { node.Status.Allocatable[gpu] = resource.MustParse("7") })
	train()
	w.run(10 * time.Minute)
	require.Zero(t, w.pending())
}

func TestInstancesThatFailToJoinAfterARestartAreEnded(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.neverJoin()
	w.add(web(7000), 60)
	w.step()
	w.restart()
	w.pods = nil
	w.run(time.Hour)
	require.Zero(t, w.instances())
}

type failingTypes struct {
	*fake.Cloud
	failing bool
}

func (f *failingTypes) InstanceTypes(ctx context.Context, class string) ([]instancetypes.InstanceType, error) {
	if f.failing {
		return nil, errors.New("throttled")
	}
	return f.Cloud.InstanceTypes(ctx, class)
}

func TestNodeThatJoinsWhileItsTypeIsUnknownGetsItsLabels(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.add(web(1000), 1)[0].Spec.NodeSelector = map[string]string{instancetypes.LabelCPU: "2"}
	w.step()
	types := &failingTypes{w.cloud, true}
	w.options.FirstStart = false
	w.p, _ = provisioning.New(w.cloud, types, w.options)
	for range 3 {
		result, _ := w.p.Provision(t.Context(), w.view())
		w.carryOut(result.Actions)
		w.now = w.now.Add(time.Second)
	}
	types.failing = false
	w.run(10 * time.Minute)
	require.Equal(t, 1, w.bought())
}

// stillborn ends each instance before Launch returns, as EC2 does when it cannot use a volume's key.
type stillborn struct{ *fake.Cloud }

func (s stillborn) Launch(ctx context.Context, request cloudprovider.LaunchRequest) (cloudprovider.LaunchResult, error) {
	result, err := s.Cloud.Launch(ctx, request)
	for i, instance := range result.Instances {
		result.Instances[i].State = cloudprovider.StateTerminated
		err = errors.Join(err, s.Terminate(ctx, request.Owner, []string{instance.ProviderID}))
	}
	return result, err
}

func TestInstancesThatEndAtOncePauseThePool(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.p, _ = provisioning.New(stillborn{w.cloud}, w.cloud, w.options)
	w.add(web(1000), 1)
	w.run(time.Minute)
	require.LessOrEqual(t, w.bought(), 5)
}

func TestReadyNodeIsNotTerminatedAsGone(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.add(web(1000), 1)
	w.run(time.Minute)
	blind := &emptyListing{w.cloud, false}
	w.p, _ = provisioning.New(blind, w.cloud, w.options)
	w.step()
	blind.empty = true
	w.run(2 * time.Minute)
	w.edit(w.nodes[0].Name, func(node *corev1.Node) { setReady(node, corev1.ConditionUnknown, w.now) })
	require.Len(t, w.provision().Actions.DeleteNodes, 1)
	w.edit(w.nodes[0].Name, func(node *corev1.Node) { setReady(node, corev1.ConditionTrue, w.now) })
	require.Empty(t, w.provision().Actions.Terminate)
}

type emptyListing struct {
	*fake.Cloud
	empty bool
}

func (e *emptyListing) List(ctx context.Context, owner cloudprovider.Owner) ([]cloudprovider.Instance, error) {
	if e.empty {
		return nil, nil
	}
	return e.Cloud.List(ctx, owner)
}

func TestInstancesThatEndWhileBootingPauseThePool(t *testing.T) {
	for name, test := range map[string]struct{ notice, node bool }{
		"with a notice": {notice: true}, "with a Node": {node: true}, "with both": {notice: true, node: true},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, provisioning.Options{})
			if w.neverJoin(); test.node {
				w.bootAs(fake.Booting)
			}
			w.snapshot.Pools[0].Replicas = new(1)
			for range 280 {
				w.step()
				w.step()
				for _, m := range w.cloud.Machines() {
					require.NoError(t, w.cloud.Terminate(t.Context(), owner(), []string{m.Instance.ProviderID}))
					if test.notice {
						w.snapshot.Interruptions = []cloudprovider.Interruption{{Kind: cloudprovider.InterruptionStopped, InstanceID: m.Instance.ID}}
					}
				}
			}
			require.LessOrEqual(t, w.bought(), 5)
		})
	}
}

func TestNodesThatAreBornDriftedAreNotReplacedWithoutEnd(t *testing.T) {
	w := newWorld(t, provisioning.Options{ScaleDown: &packing.ScaleDownOptions{}})
	w.snapshot.Pools[0].Labels = map[string]string{"team": "a"}
	w.snapshot.Pools[0].Taints = []corev1.Taint{{Key: "team", Value: "a", Effect: corev1.TaintEffectNoSchedule}}
	w.boot = func(m fake.Machine) *corev1.Node {
		node := m.Node(fake.Ready, w.now)
		node.Labels["team"] = "from-user-data"
		node.Spec.Taints[0].Value = "from-user-data"
		return node
	}
	w.add(web(1000), 1)[0].Spec.Tolerations = []corev1.Toleration{{Key: "team", Operator: corev1.TolerationOpExists}}
	w.run(30 * time.Minute)
	require.Equal(t, 1, w.bought())
}
