package fakecluster_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/fake/fakecluster"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

func TestANodeBootsAndIsBilledFromItsLaunch(t *testing.T) {
	options := scalingDown()
	options.FirstStart = true
	c, _ := operated(t, options)
	c.Scale(web(1000), 1)
	start := c.Now()
	require.NoError(t, c.Run(t.Context(), 29*time.Second))
	assert.Empty(t, c.Nodes)
	assert.Equal(t, m5large, c.Bill())

	require.NoError(t, c.Run(t.Context(), 15*time.Second))
	require.Len(t, c.Nodes, 1)
	assert.Equal(t, corev1.TaintNodeNotReady, c.Nodes[0].Spec.Taints[0].Key)
	assert.Len(t, c.Pending(), 1)

	require.NoError(t, c.Run(t.Context(), time.Second))
	assert.Empty(t, c.Pending())

	require.NoError(t, c.Run(t.Context(), 2*time.Hour-45*time.Second))
	assert.Equal(t, start.Add(2*time.Hour), c.Now())
	assert.InDelta(t, 0.192, c.Spent(), 1e-9)
}

func TestThePodsOfALostNodeMoveAfterFiveMinutes(t *testing.T) {
	c, cloud := operated(t, scalingDown())
	c.Scale(web(1000), 1)
	require.NoError(t, c.Settle(t.Context()))
	lost := c.Nodes[0].Name
	addNode(c, "spare", 4)
	require.NoError(t, cloud.Stop(c.Nodes[0].Spec.ProviderID))
	c.Advance(0)
	assert.Zero(t, c.Bill())
	assert.Equal(t, corev1.ConditionUnknown, c.Nodes[0].Status.Conditions[0].Status)
	c.Advance(5*time.Minute - time.Second)
	assert.Equal(t, []string{lost}, places(c, "web"))
	c.Advance(time.Second)
	c.Advance(time.Hour)
	assert.Equal(t, []string{lost, "spare"}, places(c, "web"), "no kubelet confirms the end of the old pod")

	require.NoError(t, c.Settle(t.Context()))
	assert.Equal(t, []string{"spare"}, places(c, "web"))
	assert.Empty(t, cloud.Machines())
}

func TestAKubeletCanFallSilentAndComeBack(t *testing.T) {
	c, _ := operated(t, scalingDown())
	state := fake.Ready
	c.Kubelet = func(m fake.Machine) *corev1.Node { return m.Node(state, c.Now()) }
	c.Scale(web(1000), 1)
	protect(c, policyv1.PodDisruptionBudgetSpec{})
	require.NoError(t, c.Settle(t.Context()))
	labels := c.Nodes[0].Labels

	state = fake.Unreachable
	c.Advance(time.Minute)
	assert.Len(t, c.Nodes[0].Spec.Taints, 2)
	assert.Zero(t, c.PodDisruptionBudgets[0].Status.CurrentHealthy)

	state = fake.Ready
	c.Advance(time.Minute)
	assert.Empty(t, c.Nodes[0].Spec.Taints)
	assert.Equal(t, labels, c.Nodes[0].Labels, "the operator's labels stay")
	assert.EqualValues(t, 1, c.PodDisruptionBudgets[0].Status.CurrentHealthy)
}

// watcher is an operator that looks at each snapshot.
type watcher struct {
	fakecluster.Operator
	look func(provisioning.Snapshot)
}

func (w watcher) Provision(ctx context.Context, snapshot provisioning.Snapshot) (provisioning.Result, error) {
	w.look(snapshot)
	return w.Operator.Provision(ctx, snapshot)
}

func TestDriftKeepsABudgetWithDaemonsAndFaults(t *testing.T) {
	for seed := range uint64(4) {
		options := scalingDown()
		options.HandOver = seed%2 == 0
		c, cloud := operated(t, options)
		c.PodStartup, c.PodShutdown = 20*time.Second, 10*time.Second
		c.DaemonSets = []*appsv1.DaemonSet{fake.Workload{Name: "agent", MilliCPU: 200}.DaemonSet()}
		c.Scale(fake.Workload{Name: "web", MilliCPU: 700, SpreadOver: []string{zone}}, 12)
		protect(c, policyv1.PodDisruptionBudgetSpec{MaxUnavailable: new(intstr.FromInt32(1))})
		require.NoError(t, c.Settle(t.Context()))
		old := lo.Map(c.Nodes, func(node *corev1.Node, _ int) string { return node.Name })

		c.Operator = watcher{lo.Must(provisioning.New(cloud, cloud, options)), func(snapshot provisioning.Snapshot) {
			require.GreaterOrEqual(t, snapshot.Cluster.PodDisruptionBudgets[0].Status.CurrentHealthy, int32(11))
		}}
		cloud.FailRandomly(seed, 0.2)
		require.NoError(t, cloud.Revise("default", instancetypes.AspectImage))
		require.NoError(t, c.Settle(t.Context()), "seed %d", seed)
		assert.Empty(t, lo.Intersect(old, places(c, "web")))
		assert.Len(t, places(c, "agent"), len(cloud.Machines()))
		assert.GreaterOrEqual(t, c.Evictions(), 12)
	}
}

func TestNoticesReachTheOperator(t *testing.T) {
	c, cloud := operated(t, scalingDown())
	c.Scale(web(1000), 1)
	require.NoError(t, c.Settle(t.Context()))
	warned := c.Nodes[0]
	cloud.Interrupt(warned.Spec.ProviderID, cloudprovider.InterruptionSpot)
	require.NoError(t, c.Run(t.Context(), 2*time.Minute))
	assert.NotContains(t, places(c, "web"), warned.Name)
	assert.Empty(t, c.Pending())
	assert.Zero(t, cloud.PendingNotices())
	assert.Len(t, cloud.Calls(fake.Interruptions), 1, "an empty source is not waited for")
}

func TestOnSnapshotAddsRequests(t *testing.T) {
	c, _ := operated(t, scalingDown())
	c.OnSnapshot = func(s *provisioning.Snapshot) { s.Ensure = []packing.NodeRequest{{Name: "warm", Count: 2}} }
	require.NoError(t, c.Settle(t.Context()))
	assert.Equal(t, 2*m5large, c.Bill())
}

// hoarder is an operator that never terminates an instance.
type hoarder struct{ fakecluster.Operator }

func (hoarder) Terminate(context.Context, []provisioning.Termination) error { return nil }

func TestSettleSaysWhyItGivesUp(t *testing.T) {
	type cluster = *fakecluster.Cluster
	for name, test := range map[string]struct {
		spoil func(cluster, *fake.Cloud)
		want  []string
	}{
		"pods that fit nowhere": {
			func(c cluster, _ *fake.Cloud) { c.Scale(fake.Workload{Name: "huge", MilliCPU: 64_000}, 5) },
			[]string{"in 2h0m", "pod default/huge-0 waits: 0 of 1 nodes would take it, 1 with too little cpu; the operator says: pool general: 4 types, 4 too small", "2 more pods wait"},
		},
		"a gate": {func(c cluster, _ *fake.Cloud) {
			c.Scale(web(1), 2, func(pod *corev1.Pod) { pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "quota"}} })
		}, []string{"it has the scheduling gate quota"}},
		"half a gang": {func(c cluster, _ *fake.Cloud) {
			c.Gangs = []packing.Gang{{Name: "job", Selector: selecting("job"), MinCount: 2}}
			c.Scale(fake.Workload{Name: "job"}, 1)
		}, []string{"gang default/job needs 2 more pods at once, and has 1"}},
		"nodes that never join": {func(c cluster, _ *fake.Cloud) {
			c.Kubelet = func(fake.Machine) *corev1.Node { return nil }
			c.Scale(web(1000), 2)
		}, []string{"in 2h0m", "pod default/web-1 waits"}},
		"a budget that allows nothing": {func(c cluster, cloud *fake.Cloud) {
			protect(c, policyv1.PodDisruptionBudgetSpec{MinAvailable: new(intstr.FromInt32(1))})
			cloud.Interrupt(c.Nodes[0].Spec.ProviderID, cloudprovider.InterruptionMaintenance)
		}, []string{"still has the taint fleetpack.io/leaving", "a PodDisruptionBudget refuses the eviction of pod default/web-0"}},
		"a leak": {func(c cluster, _ *fake.Cloud) {
			c.Operator = hoarder{c.Operator}
			c.Scale(web(1000), 0)
		}, []string{"the termination of fake:///us-east-1a/i-00000001 is still proposed (Empty)"}},
		"endless change": {
			func(c cluster, _ *fake.Cloud) { c.Pools[0].Disruption.ExpireAfter = 20 * time.Minute },
			[]string{"in 24h0m", "it keeps changing: "},
		},
		"a cloud that is down": {func(_ cluster, cloud *fake.Cloud) { cloud.Deny(fake.List) }, []string{"the last round failed", "permission denied"}},
	} {
		t.Run(name, func(t *testing.T) {
			c, cloud := operated(t, scalingDown())
			c.Scale(web(1000), 1)
			require.NoError(t, c.Settle(t.Context()))
			test.spoil(c, cloud)
			err := c.Settle(t.Context())
			require.ErrorIs(t, err, fakecluster.ErrUnsettled)
			for _, want := range test.want {
				assert.ErrorContains(t, err, want)
			}
		})
	}
}

func TestRunReturnsOnlyTheLastRoundsError(t *testing.T) {
	c, cloud := operated(t, scalingDown())
	cloud.Deny(fake.List)
	require.ErrorIs(t, c.Run(t.Context(), 0), cloudprovider.ErrPermission)
	cloud.Heal()
	cloud.Deny(fake.List, 1)
	require.NoError(t, c.Run(t.Context(), 5*time.Minute))

	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(errors.New("stop"))
	assert.ErrorIs(t, c.Settle(ctx), context.Canceled)
}

func TestMistakesInSettingUpAreNamed(t *testing.T) {
	c := &fakecluster.Cluster{Pools: onDemand()}
	require.ErrorContains(t, c.Settle(t.Context()), "set Cloud and Operator")

	cloud := lo.Must(fake.NewCloud(fake.Options{Catalog: smallCatalog(), Now: func() time.Time { return time.Unix(1e9, 0) }}))
	c.Cloud, c.Operator = cloud, lo.Must(provisioning.New(cloud, cloud, scalingDown()))
	c.Scale(web(1000), 1)
	assert.ErrorContains(t, c.Settle(t.Context()), "give it the cluster's Now as its clock")
}

func BenchmarkSettle(b *testing.B) {
	for _, pods := range []int{100, 1000} {
		b.Run(fmt.Sprint(pods, " pods"), func(b *testing.B) {
			for b.Loop() {
				c, _ := operated(b, scalingDown())
				for _, replicas := range []int{pods / 20, pods / 200} {
					for i := range int64(20) {
						c.Scale(fake.Workload{Name: fmt.Sprint("app", i), MilliCPU: 100 + 50*i}, replicas)
					}
					require.NoError(b, c.Settle(b.Context()))
				}
			}
		})
	}
}
