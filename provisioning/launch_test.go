package provisioning_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

func TestNewRefusesBadOptions(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	_, err := provisioning.New(w.cloud, w.cloud, provisioning.Options{JoinTimeout: -time.Second})
	require.ErrorContains(t, err, "Cluster is empty")
	require.ErrorContains(t, err, "JoinTimeout is negative")
	_, err = provisioning.New(nil, w.cloud, provisioning.Options{Owner: owner()})
	require.ErrorContains(t, err, "needs a CloudProvider")
}

func TestLikeNodesShareARequestAndASecondRoundAddsNothing(t *testing.T) {
	var log bytes.Buffer
	w := newWorld(t, provisioning.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	w.add(web(1000), 24)
	result := w.provision()
	require.Len(t, result.Launched, 3)
	assert.Len(t, w.cloud.Calls(fake.Launch), 1)
	assert.Equal(t, result.Plan.Cost, w.bill())
	for i, launched := range result.Launched {
		assert.Equal(t, result.Plan.Nodes[i].Pods, launched.Planned.Pods)
		assert.Equal(t, result.Plan.Nodes[i].Offering.Price, launched.Price)
	}
	assert.Contains(t, log.String(), "event=Launched")

	again := w.provision()
	assert.Empty(t, again.Plan.Nodes)
	assert.Len(t, again.Plan.Existing, 3)
	w.run(time.Minute)
	w.requireAtRest()
	assert.Equal(t, 3, w.bought())
}

func TestAnIdenticalBurstGetsNewInstances(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	for burst := 1; burst <= 2; burst++ {
		w.pods, w.nodes = web(8000).Pods(1), nil
		w.run(time.Minute)
		require.Equal(t, burst, w.bought())
		require.NoError(t, w.cloud.Reclaim(w.nodes[0].Spec.ProviderID))
	}
}

func TestWhichPodsAreServed(t *testing.T) {
	for name, test := range map[string]struct {
		options provisioning.Options
		change  func(*corev1.Pod)
		want    int
	}{
		"unschedulable":     {change: func(*corev1.Pod) {}, want: 1},
		"not tried yet":     {change: func(p *corev1.Pod) { p.Status.Conditions = nil }},
		"never created":     {change: func(p *corev1.Pod) { p.Status.Conditions, p.CreationTimestamp = nil, metav1.Time{} }, want: 1},
		"another scheduler": {change: func(p *corev1.Pod) { p.Spec.SchedulerName = "batch" }},
		"a named scheduler": {
			options: provisioning.Options{SchedulerNames: []string{"batch"}},
			change:  func(p *corev1.Pod) { p.Spec.SchedulerName = "batch" }, want: 1,
		},
		"filtered": {
			options: provisioning.Options{Filter: func(p *corev1.Pod) bool { return p.Namespace == "ci" }},
			change:  func(*corev1.Pod) {},
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, test.options)
			test.change(w.add(web(1000), 1)[0])
			assert.Len(t, w.provision().Launched, test.want)
		})
	}
}

func TestOthersNodesAreCapacityAndAreNeverChanged(t *testing.T) {
	w := newWorld(t, provisioning.Options{HandOver: true, ScaleDown: &packing.ScaleDownOptions{}})
	large := catalog()["linux"][1]
	for _, name := range []string{"karpenter", "deleting", "other-installation"} {
		node := fake.Node(name, &large, large.Offerings[0], w.now.Add(-time.Hour))
		node.Labels[instancetypes.LabelNodePool] = "general"
		w.nodes = append(w.nodes, node)
	}
	w.nodes[1].DeletionTimestamp = new(metav1.NewTime(w.now))
	w.nodes[2].Labels[cloudprovider.LabelOwner] = "other.test"
	w.nodes[2].Spec.Taints = []corev1.Taint{{Key: provisioning.TaintHolding, Effect: corev1.TaintEffectNoSchedule}}
	w.pods = append(w.pods, fake.Bind(fake.Workload{Name: "theirs", MilliCPU: 8000}.Pods(1)[0], "deleting"))
	w.add(web(1000), 8)
	for range 3 {
		result := w.provision()
		assert.Empty(t, result.Launched)
		assert.Zero(t, result.Actions)
		w.now = w.now.Add(time.Hour)
	}
}

func TestFallbackInOneCall(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.snapshot.Pools[0].Requirements = nil
	w.cloud.LimitCapacity(cloudprovider.Scope{CapacityType: instancetypes.Spot}, 2)
	w.add(web(8000), 5)
	result := w.provision()
	markets := map[instancetypes.CapacityType]int{}
	for _, launched := range result.Launched {
		markets[launched.Instance.CapacityType]++
	}
	assert.Equal(t, map[instancetypes.CapacityType]int{instancetypes.Spot: 2, instancetypes.OnDemand: 3}, markets)
	assert.Empty(t, result.Unschedulable)
	require.Len(t, result.Failed, 1)
	require.ErrorIs(t, result.Failed[0].Err, cloudprovider.ErrNoCapacity)
	assert.Len(t, result.Failed[0].Planned, 3)
}

func TestAReservationIsUsedUpFirst(t *testing.T) {
	large := instanceType("large", 8, 38)
	large.Offerings = append(large.Offerings, instancetypes.Offering{
		Zone: "a", OS: instancetypes.Linux, CapacityType: instancetypes.Reserved, ReservationID: "cr-own", ReservationFree: 1,
	})
	w := newWorldOf(t, provisioning.Options{}, map[string][]instancetypes.InstanceType{"linux": {large}})
	w.snapshot.Pools[0].Requirements = nil
	for _, market := range []instancetypes.CapacityType{instancetypes.Reserved, instancetypes.Spot} {
		w.add(fake.Workload{Name: string(market), MilliCPU: 8000}, 1)
		result := w.step()
		assert.Empty(t, result.Failed)
		assert.Equal(t, market, result.Launched[0].Instance.CapacityType)
	}
	assert.Equal(t, "cr-own", w.nodes[0].Labels[instancetypes.LabelReservationID])
}

func TestFallbackDoesNotTryEverySpotType(t *testing.T) {
	var many []instancetypes.InstanceType
	for i := range 900 {
		many = append(many, instanceType(fmt.Sprintf("t%03d", i), 2, instancetypes.Price(1000+i)))
	}
	w := newWorldOf(t, provisioning.Options{}, map[string][]instancetypes.InstanceType{"linux": many})
	w.snapshot.Pools[0].Requirements = nil
	w.cloud.NoCapacity(cloudprovider.Scope{CapacityType: instancetypes.Spot})
	w.add(web(1000), 1)
	result := w.provision()
	require.Len(t, result.Launched, 1)
	assert.Equal(t, instancetypes.OnDemand, result.Launched[0].Instance.CapacityType)
	assert.Len(t, w.cloud.Calls(fake.Launch), 3)
}

func TestFallbackMovesToTheNextPool(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	first := onDemandPool("first")
	first.Weight, first.Requirements = 10, append(first.Requirements, only(corev1.LabelTopologyZone, "a"))
	w.snapshot.Pools = append(w.snapshot.Pools, first)
	w.cloud.FillSubnets("a")
	w.add(web(1000), 1)
	result := w.provision()
	require.Len(t, result.Launched, 1)
	assert.Equal(t, "general", result.Launched[0].Instance.Pool)
	assert.Equal(t, "b", result.Launched[0].Instance.Zone)
}

func TestBackoffGrows(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.cloud.NoCapacity(cloudprovider.Scope{})
	w.add(web(8000), 1)
	result := w.provision()
	require.Len(t, result.Unschedulable, 1)
	assert.Equal(t, packing.ReasonNoCapacity, result.Unschedulable[0].Reason.Code)
	w.run(50 * time.Minute)
	var gaps []time.Duration
	calls := w.cloud.Calls(fake.Launch)
	for i := 1; i < len(calls); i++ {
		gaps = append(gaps, calls[i].At.Sub(calls[i-1].At)/time.Minute)
	}
	assert.Equal(t, []time.Duration{1, 2, 4, 8, 16, 16}, gaps)
	assert.Len(t, w.eventsOf(provisioning.EventUnschedulable), 10, "one each five minutes")
	w.cloud.Heal()
	w.run(17 * time.Minute)
	w.requireAtRest()
}

func TestThrottlingMarksNothing(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.cloud.Throttle(fake.Launch, 1)
	w.add(web(2000), 1)
	result := w.provision()
	require.ErrorIs(t, result.Failed[0].Err, cloudprovider.ErrThrottled)
	assert.Equal(t, w.now.Add(time.Second), result.Next)
	require.ErrorIs(t, w.provision().Failed[0].Err, cloudprovider.ErrThrottled)
	assert.Len(t, w.cloud.Calls(fake.Launch), 1)
	w.now = result.Next
	assert.Equal(t, "small", w.provision().Launched[0].Instance.InstanceType)
}

// hooked puts functions in front of a cloud.
type hooked struct {
	*fake.Cloud
	launch func(cloudprovider.LaunchRequest) error
	types  func(class string) error
}

func (h hooked) Launch(ctx context.Context, request cloudprovider.LaunchRequest) (cloudprovider.LaunchResult, error) {
	if h.launch != nil {
		if err := h.launch(request); err != nil {
			return cloudprovider.LaunchResult{}, err
		}
	}
	return h.Cloud.Launch(ctx, request)
}

func (h hooked) InstanceTypes(ctx context.Context, class string) ([]instancetypes.InstanceType, error) {
	if h.types != nil {
		if err := h.types(class); err != nil {
			return nil, err
		}
	}
	return h.Cloud.InstanceTypes(ctx, class)
}

func (w *world) hook(h hooked) {
	h.Cloud = w.cloud
	var err error
	w.p, err = provisioning.New(h, h, w.options)
	require.NoError(w.t, err)
}

func TestAFailureWithNoScopePausesOnlyItsPool(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.snapshot.Pools = append(w.snapshot.Pools, onDemandPool("broken"))
	w.snapshot.Pools[1].Weight = 10
	w.hook(hooked{launch: func(request cloudprovider.LaunchRequest) error {
		if request.Pool == "broken" {
			return &cloudprovider.Failure{Kind: cloudprovider.ErrConfiguration, Message: "user data is too large"}
		}
		return nil
	}})
	w.add(web(1000), 1)
	w.add(fake.Workload{Name: "picky", NodeSelector: map[string]string{instancetypes.LabelNodePool: "broken"}}, 1)
	result := w.provision()
	require.Len(t, result.Launched, 1)
	require.Len(t, result.Unschedulable, 1)
	assert.Equal(t, provisioning.ReasonPoolPaused, result.Unschedulable[0].Reason.Code)
	assert.Contains(t, result.Unschedulable[0].Reason.String(), "user data is too large")
}

func TestOneBadClassStallsNoOther(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.snapshot.Pools = append(w.snapshot.Pools, packing.Pool{Name: "windows", NodeClass: "windows"})
	broken := "windows"
	w.hook(hooked{types: func(class string) error {
		if class == broken {
			return errors.New("no subnets")
		}
		return nil
	}})
	for _, name := range []string{"first", "second"} {
		w.add(fake.Workload{Name: name, MilliCPU: 8000}, 1)
		result, err := w.p.Provision(t.Context(), w.view())
		require.ErrorContains(t, err, fmt.Sprintf("node class %q: no subnets", broken))
		assert.Len(t, result.Launched, 1)
		broken = "linux" // Its last good types serve.
	}
}

func TestNothingIsLaunchedBeforeTheFirstListing(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.cloud.Deny(fake.List, 1, 3)
	w.add(web(8000), 1)
	result, err := w.p.Provision(t.Context(), w.view())
	require.ErrorIs(t, err, cloudprovider.ErrPermission)
	assert.Empty(t, result.Launched)
	assert.Len(t, w.provision().Launched, 1)
	w.add(fake.Workload{Name: "later", MilliCPU: 8000}, 1)
	result, err = w.p.Provision(t.Context(), w.view())
	require.Error(t, err)
	assert.Len(t, result.Launched, 1, "the memory stands in for a later listing")
}

func TestLaunchesRunConcurrentlyWithinTheBound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, provisioning.Options{MaxConcurrentLaunches: 3})
		w.snapshot.Pools[0].Requirements = append(w.snapshot.Pools[0].Requirements, instancetypes.Requirement{Key: "team", Operator: instancetypes.Exists})
		for i := range 9 {
			name := fmt.Sprint("team", i)
			w.add(fake.Workload{Name: name, MilliCPU: 100, NodeSelector: map[string]string{"team": name}}, 1)
		}
		w.hook(hooked{launch: func(cloudprovider.LaunchRequest) error { time.Sleep(time.Second); return nil }})
		start := time.Now()
		assert.Len(t, w.provision().Launched, 9)
		assert.Equal(t, 3*time.Second, time.Since(start))
	})
}

func TestConcurrentRoundsBuyOnce(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.add(web(8000), 3)
	var rounds sync.WaitGroup
	for range 4 {
		rounds.Go(func() {
			_, err := w.p.Provision(t.Context(), w.view())
			assert.NoError(t, err)
		})
	}
	rounds.Wait()
	assert.Equal(t, 3, w.bought())
}

func TestUnknownOutcomes(t *testing.T) {
	keys := func(w *world) (keys []cloudprovider.LaunchKey) {
		for _, call := range w.cloud.Calls(fake.Launch) {
			keys = append(keys, call.Launch.Key)
		}
		return slices.Compact(keys)
	}
	start := func(t *testing.T) *world {
		w := newWorld(t, provisioning.Options{})
		w.add(web(8000), 2)
		return w
	}
	t.Run("one lost reply is asked for again at once", func(t *testing.T) {
		w := start(t)
		w.cloud.LoseReply(fake.Launch, 1)
		assert.Len(t, w.provision().Launched, 2)
		calls := w.cloud.Calls(fake.Launch)
		assert.Equal(t, []bool{false, true}, []bool{calls[0].Launch.Resend, calls[1].Launch.Resend})
		assert.Len(t, keys(w), 1)
	})
	t.Run("the listing settles it", func(t *testing.T) {
		w := start(t)
		w.cloud.LoseReply(fake.Launch)
		w.cloud.LagListing(20 * time.Second)
		assert.True(t, w.step().Failed[0].Unknown)
		w.until(func(result provisioning.Result) bool { return len(result.Launched) == 2 })
		w.run(time.Hour)
		w.requireAtRest()
		assert.Len(t, keys(w), 1)
	})
	t.Run("it is resent until it works", func(t *testing.T) {
		w := start(t)
		w.cloud.LoseRequest(fake.Launch)
		w.run(3 * time.Minute)
		w.cloud.Heal()
		w.run(2 * time.Minute)
		w.requireAtRest()
		assert.Len(t, keys(w), 1)
	})
	t.Run("it is given up in the end", func(t *testing.T) {
		w := start(t)
		w.cloud.LoseRequest(fake.Launch)
		w.run(13 * time.Minute)
		assert.Len(t, keys(w), 1)
		w.cloud.Heal()
		w.run(4 * time.Minute)
		w.requireAtRest()
		assert.Equal(t, 2, w.bought())
	})
	t.Run("it is not resent for pods that are gone", func(t *testing.T) {
		w := start(t)
		w.cloud.LoseRequest(fake.Launch, 1, 2)
		w.step()
		w.pods = nil
		w.run(time.Hour)
		assert.Zero(t, w.bought())
	})
	t.Run("a cancelled context", func(t *testing.T) {
		w := start(t)
		ctx, cancel := context.WithCancel(t.Context())
		w.hook(hooked{launch: func(cloudprovider.LaunchRequest) error { cancel(); return nil }})
		result, err := w.p.Provision(ctx, w.view())
		require.ErrorIs(t, err, context.Canceled)
		assert.True(t, result.Failed[0].Unknown)
		_, err = w.p.Provision(ctx, w.view())
		require.ErrorIs(t, err, context.Canceled)
		w.run(time.Minute)
		w.requireAtRest()
		assert.Equal(t, 2, w.bought())
	})
}

func TestAnUnknownLaunchIsChargedForItsLargestAlternative(t *testing.T) {
	w := newWorldOf(t, provisioning.Options{}, map[string][]instancetypes.InstanceType{
		"linux": {instanceType("bargain", 4, 12), instanceType("small", 2, 11)},
	})
	w.snapshot.Pools[0].Limits = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("4")}
	w.cloud.LoseRequest(fake.Launch)
	w.add(web(2000), 1)
	require.Len(t, w.provision().Plan.Nodes[0].Alternatives, 2)
	w.add(fake.Workload{Name: "later", MilliCPU: 2000}, 1)
	result := w.provision()
	assert.Empty(t, result.Plan.Nodes)
	require.Len(t, result.Unschedulable, 1)
	assert.Equal(t, packing.ReasonLimit, result.Unschedulable[0].Reason.Code)
}

func TestPlanVetoLaunch(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.add(web(8000), 3)
	w.snapshot.Ensure = []packing.NodeRequest{{Name: "warm", Count: 1}}
	plan, err := w.p.Plan(t.Context(), w.view())
	require.NoError(t, err)
	require.Len(t, plan.Nodes, 4)
	require.Zero(t, w.bought())

	approved := *plan
	vetoed := slices.IndexFunc(plan.Nodes, func(node packing.Node) bool { return node.Request == "" })
	approved.Nodes = slices.Delete(slices.Clone(plan.Nodes), vetoed, vetoed+1)
	result, err := w.p.Launch(t.Context(), w.view(), &approved)
	require.NoError(t, err)
	assert.Len(t, result.Launched, 3)

	result, err = w.p.Launch(t.Context(), w.view(), plan)
	require.NoError(t, err)
	assert.Len(t, result.Launched, 1, "only the node that was vetoed")
	require.Len(t, result.Failed, 3)
	require.ErrorIs(t, result.Failed[0].Err, provisioning.ErrStalePlan)

	w.run(time.Minute)
	result, err = w.p.Launch(t.Context(), w.view(), plan)
	require.NoError(t, err)
	assert.Empty(t, result.Launched)
}

func TestLaunchTakesTheCallersOwnPlan(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.restart()
	w.add(web(1000), 4)
	plan, err := packing.Pack(t.Context(), packing.Input{Cluster: w.view().Cluster, Pools: w.snapshot.Pools, InstanceTypes: catalog()})
	require.NoError(t, err)
	plan.Nodes = append(plan.Nodes, packing.Node{Pool: "general"}, packing.Node{Pool: "unknown"})
	result, err := w.p.Launch(t.Context(), w.view(), plan)
	require.NoError(t, err)
	require.Len(t, result.Launched, 1)
	assert.Equal(t, owner().ID(), w.cloud.Machines()[0].Labels[cloudprovider.LabelOwner])
	require.ErrorContains(t, result.Failed[0].Err, "node 1 of the plan: it needs Alternatives")
	require.ErrorContains(t, result.Failed[1].Err, `pool "unknown" is not in the snapshot`)
	_, err = w.p.Launch(t.Context(), w.view(), nil)
	require.ErrorContains(t, err, "needs a plan")
}

func TestHeadroomIsBoughtOnceAndNeverBound(t *testing.T) {
	w := newWorld(t, provisioning.Options{HandOver: true, ScaleDown: &packing.ScaleDownOptions{}})
	w.snapshot.Templates = []packing.PodTemplate{{Name: "spare", Count: 8, Template: web(1000).DaemonSet().Spec.Template}}
	w.run(20 * time.Minute)
	w.requireAtRest()
	assert.Equal(t, 1, w.bought())
	assert.Equal(t, 1, w.instances())
}

func TestStrandedPodsAreBoughtForOnceTheSchedulerIsDone(t *testing.T) {
	for name, test := range map[string]struct{ busyRounds, launchRound int }{"it pauses": {2, 4}, "it never does": {60, 30}} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, provisioning.Options{})
			w.add(web(8000), 1)
			w.provision()
			w.nodes = append(w.nodes, w.cloud.Machines()[0].Node(fake.Ready, w.now))
			for round := 0; round <= test.launchRound; round++ {
				if round < test.busyRounds {
					thief := fake.Workload{Name: fmt.Sprint("thief", round), MilliCPU: 10}.Pods(1)[0]
					w.pods = append(w.pods, fake.Bind(thief, w.nodes[0].Name))
				}
				if result := w.provision(); round < test.launchRound {
					require.Equal(t, provisioning.ReasonSettling, result.Skipped[0].Reason.Code)
				}
				w.now = w.now.Add(time.Second)
			}
			assert.Equal(t, 2, w.bought())
		})
	}
}
