package provisioning_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/samber/lo"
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

const cent = instancetypes.Dollar / 100

func TestStatusBeforeTheFirstRound(t *testing.T) {
	r := newRig(t, provisioning.Options{})
	r.Scale(web(1000), 1)
	_, err := r.Plan(t.Context(), r.Snapshot())
	require.NoError(t, err)

	assert.JSONEq(t, `{"bill": {"dollarsPerHour": 0}, "pools": [], "machines": [], "avoided": [], "waiting": [], "unmet": []}`,
		string(lo.Must(json.Marshal(r.Status()))), "a preview is no round")
	_, err = r.LowerBound(t.Context())
	require.ErrorContains(t, err, "no round has run yet")
}

// Programs read these names, so they are for ever.
func TestStatusAsJSON(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.snapshot.Pools[0].Limits = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("2")}
	w.snapshot.Pools[0].Requirements = append(w.snapshot.Pools[0].Requirements, only(corev1.LabelInstanceTypeStable, "small"))
	w.snapshot.Ensure = []packing.NodeRequest{{Name: "warm", Count: 1, Pool: "absent"}}
	w.cloud.NoCapacity(cloudprovider.Scope{InstanceType: "small", Zone: "a", CapacityType: instancetypes.OnDemand})
	w.add(web(1500), 1)
	w.provision()
	w.now = w.now.Add(20 * time.Second)
	w.provision()
	_, err := w.p.LowerBound(t.Context())
	require.NoError(t, err)

	status := w.p.Status()
	status.Unmet[0].Message = "why"
	text := lo.Must(json.Marshal(status))
	budgets := lo.Map([]string{"Empty", "Underutilized", "Drifted", "Expired", "Surplus"}, func(reason string, _ int) map[string]any {
		return map[string]any{"reason": reason, "allowed": 0, "used": 0}
	})
	assert.JSONEq(t, fmt.Sprintf(`{
		"time": "2030-01-01T00:00:20Z", "bill": {"dollarsPerHour": 0.11},
		"lowerBound": {"time": "2030-01-01T00:00:20Z", "bill": {"dollarsPerHour": 0.11}, "cost": {"dollarsPerHour": 0.11}, "pods": 1},
		"pools": [{"name": "general", "used": {"cpu": "2", "memory": "8Gi", "nodes": "1"}, "limits": {"cpu": "2"}, "bill": {"dollarsPerHour": 0.11}, "budgets": %s}],
		"machines": [{
			"providerID": %[2]q, "pool": "general", "phase": "Launched", "launchedAt": "2030-01-01T00:00:00Z", "ageSeconds": 20,
			"instanceType": "small", "zone": "b", "capacityType": "on-demand", "cost": {"dollarsPerHour": 0.11}, "deadline": "2030-01-01T00:15:00Z",
			"blockers": [{"code": "NotReady", "message": "its Node has yet to register"}]
		}],
		"avoided": [{
			"labels": {"node.kubernetes.io/instance-type": ["small"], "topology.kubernetes.io/zone": ["a"], "karpenter.sh/capacity-type": ["on-demand"]},
			"code": "NoCapacity", "message": "the cloud is short of capacity", "until": "2030-01-01T00:01:00Z"
		}],
		"waiting": [{"namespace": "default", "name": "web-0", "since": "2030-01-01T00:00:00Z", "code": "Launching", "message": "its node is on its way", "temporary": true, "providerID": %[2]q}],
		"unmet": [{"name": "warm", "missing": 1, "code": "NodeSelector", "message": "why", "temporary": false}]
	}`, lo.Must(json.Marshal(budgets)), w.cloud.Machines()[0].Instance.ProviderID), string(text))

	var read provisioning.Status
	require.NoError(t, json.Unmarshal(text, &read))
	assert.Equal(t, status.Machines, read.Machines)
	assert.Equal(t, string(text), string(lo.Must(json.Marshal(read))))
}

func TestCostKeepsEveryDigitInJSON(t *testing.T) {
	for _, price := range []instancetypes.Price{0, 1, 96_000, 275_000_001, 999_999_999_999} {
		var read provisioning.Cost
		require.NoError(t, json.Unmarshal(lo.Must(json.Marshal(provisioning.Cost{Price: price, Estimated: true})), &read))
		assert.Equal(t, provisioning.Cost{Price: price, Estimated: true}, read)
	}
	require.ErrorContains(t, json.Unmarshal([]byte(`{"dollarsPerHour": -1}`), new(provisioning.Cost)), "dollarsPerHour")
}

func TestStatusFollowsAMachineThroughItsLife(t *testing.T) {
	r := newRig(t, provisioning.Options{HandOver: true, ScaleDown: &packing.ScaleDownOptions{}})
	r.cloud.LoseReply(fake.Launch, 1, 2)
	var seen []provisioning.Phase
	r.afterRound = func(provisioning.Result) {
		for _, m := range r.Status().Machines {
			seen = append(seen, m.Phase)
			assert.Equal(t, m.Phase == provisioning.PhaseTerminated, len(m.Blockers) == 0)
			assert.Equal(t, m.Phase == provisioning.PhaseRequested, m.ProviderID == "")
			assert.Equal(t, m.Phase == provisioning.PhaseRequested, m.Cost.Estimated)
			assert.Equal(t, "small", m.InstanceType)
		}
	}
	r.Scale(web(1000), 1)
	r.run(5 * time.Minute)
	r.Scale(web(1000), 0)
	r.run(20 * time.Minute)

	assert.Equal(t, []provisioning.Phase{"Requested", "Launched", "Registered", "Open", "Leaving", "Draining", "Terminated"}, lo.Uniq(seen))
	assert.Empty(t, r.Status().Machines)
	for _, kind := range []provisioning.EventKind{provisioning.EventLaunched, provisioning.EventNodeReady, provisioning.EventRetiring, provisioning.EventTerminated} {
		e, found := lo.Find(r.events, func(e provisioning.Event) bool { return e.Kind == kind })
		require.True(t, found, kind)
		assert.Equal(t, "small a on-demand $0.11/h", fmt.Sprint(e.InstanceType, " ", e.Zone, " ", e.CapacityType, " ", e.Price), kind)
		assert.WithinDuration(t, r.events[0].Time, e.Time.Add(-e.Age), 5*time.Second, "%s: Age runs from the launch", kind)
	}
	assert.False(t, lo.SomeBy(r.events, func(e provisioning.Event) bool { return e.Time.IsZero() }))
}

func TestStatusSaysWhyEachNodeStays(t *testing.T) {
	r := newRig(t, withScaleDown())
	r.Scale(web(1000), 1, func(pod *corev1.Pod) { pod.Annotations = map[string]string{"karpenter.sh/do-not-disrupt": "true"} })
	r.run(10 * time.Minute)
	r.Advance(time.Second)
	r.afterRound = func(provisioning.Result) { // Most of these rounds decide nothing.
		blocker := r.Status().Machines[0].Blockers[0]
		assert.Equal(t, packing.BlockedAnnotation, blocker.Code)
		assert.Equal(t, "default/"+r.Pods[0].Name, blocker.Pod)
	}
	for range 12 {
		r.run(time.Second)
	}

	r = newRig(t, provisioning.Options{})
	r.Scale(web(1000), 1)
	r.run(time.Minute)
	r.OnSnapshot = func(s *provisioning.Snapshot) { s.Ensure = []packing.NodeRequest{{Name: "warm", Count: 1}} }
	r.run(time.Minute)
	assert.Equal(t, []packing.BlockerCode{provisioning.BlockedScaleDownOff, packing.BlockedRequested},
		lo.Map(r.Status().Machines, func(m provisioning.MachineStatus, _ int) packing.BlockerCode { return m.Blockers[0].Code }))
}

func TestStatusOfADrainThatCannotEnd(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.snapshot.Pools[0].Disruption.Budgets = []packing.Budget{{Nodes: "2"}, {Nodes: "0", Schedule: "0 0 * * *", Duration: time.Hour, Reasons: []packing.DisruptionReason{packing.DisruptionDrifted}}}
	w.add(web(1500), 1)
	w.run(time.Minute)
	w.budgeted = func(*corev1.Pod) bool { return true }
	since := w.now
	w.snapshot.Interruptions = []cloudprovider.Interruption{{Kind: cloudprovider.InterruptionMaintenance, InstanceID: w.cloud.Machines()[0].Instance.ID}}
	w.run(time.Minute)

	status := w.p.Status()
	m := status.Machines[0]
	assert.Equal(t, provisioning.PhaseDraining, m.Phase)
	assert.Equal(t, provisioning.DisruptionMaintenance, m.Reason)
	assert.Equal(t, since, m.LeavingSince)
	assert.Equal(t, "default/web-0", m.Blockers[0].Pod)
	assert.Contains(t, m.Blockers[0].Message, "1 pod left to evict")
	assert.Equal(t, 22*cent, status.Bill.Price, "the replacement is paid for too")
	assert.Equal(t, "1", new(status.Pools[0].Used[packing.ResourceNodes]).String(), "a leaving node is not charged to the limits")
	assert.Contains(t, status.Pools[0].Budgets, provisioning.BudgetStatus{Reason: packing.DisruptionEmpty, Allowed: 2, Used: 1})
	assert.Contains(t, status.Pools[0].Budgets, provisioning.BudgetStatus{Reason: packing.DisruptionDrifted, Allowed: 0, Used: 1})

	w.budgeted = nil
	w.until(func(result provisioning.Result) bool { return len(result.Actions.Terminate) > 0 })
	assert.Equal(t, 11*cent, w.p.Status().Bill.Price, "a termination shows before the next round")
	assert.Equal(t, provisioning.PhaseDraining, m.Phase, "an earlier answer stays as it was")
}

func TestStatusOfPoolsThatCannotBeUsed(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	w.add(web(1000), 1)
	w.run(time.Minute)
	invalid := onDemandPool("invalid")
	invalid.Disruption.Budgets = []packing.Budget{{Nodes: "many"}}
	w.snapshot.Pools = []packing.Pool{invalid, {Name: "classless", NodeClass: "absent"}}
	_, err := w.p.Provision(t.Context(), w.view())
	require.Error(t, err)

	status := w.p.Status()
	require.Len(t, status.Pools, 3)
	assert.Equal(t, "the snapshot has no such pool", status.Pools[1].Fault)
	assert.Equal(t, 11*cent, status.Pools[1].Bill.Price)
	assert.Contains(t, status.Pools[2].Fault, "many")
	require.Len(t, status.Errors, 1)
	assert.Contains(t, status.Errors[0], `node class "absent"`)
}

func TestStatusSaysWhyPodsWaitAndWhatIsAvoided(t *testing.T) {
	codes := func(w *world) (waiting, avoided []packing.ReasonCode) {
		status := w.p.Status()
		return lo.Map(status.Waiting, func(p provisioning.WaitingPod, _ int) packing.ReasonCode { return p.Code }),
			lo.Uniq(lo.Map(status.Avoided, func(a provisioning.Avoidance, _ int) packing.ReasonCode { return a.Code }))
	}
	for name, c := range map[string]struct {
		arrange          func(*world)
		waiting, avoided packing.ReasonCode
	}{
		"sold out":  {func(w *world) { w.cloud.NoCapacity(cloudprovider.Scope{}) }, packing.ReasonNoCapacity, packing.ReasonNoCapacity},
		"quota":     {func(w *world) { w.cloud.LimitQuota(cloudprovider.Scope{}, 0) }, provisioning.ReasonQuota, provisioning.ReasonQuota},
		"throttled": {func(w *world) { w.cloud.Throttle(fake.Launch) }, provisioning.ReasonNotLaunched, provisioning.ReasonThrottled},
		"duds": {func(w *world) {
			w.neverJoin()
			w.add(fake.Workload{Name: "big", MilliCPU: 8000}, 3)
			w.run(16 * time.Minute)
			w.pods = w.pods[:1]
		}, "", provisioning.ReasonJoinFailures},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, provisioning.Options{})
			w.add(web(1000), 1)
			c.arrange(w)
			w.provision()
			waiting, avoided := codes(w)
			if c.waiting != "" {
				assert.Equal(t, []packing.ReasonCode{c.waiting}, waiting)
			}
			assert.Contains(t, avoided, c.avoided)
			assert.True(t, w.p.Status().Avoided[0].Until.After(w.now))
		})
	}

	w := newWorld(t, provisioning.Options{})
	w.add(web(500), 1)
	w.run(time.Minute)
	w.add(fake.Workload{Name: "fits", MilliCPU: 500}, 1)
	w.add(fake.Workload{Name: "huge", MilliCPU: 99_000}, 1)
	result := w.provision()
	waiting, _ := codes(w)
	assert.Equal(t, []packing.ReasonCode{provisioning.ReasonScheduling, packing.ReasonTooSmall}, waiting)
	message := result.Unschedulable[0].Reason.String()
	clear(result.Unschedulable)
	assert.Equal(t, message, w.p.Status().Waiting[1].Message, "it shares no list with the result")
}

// stalledCloud holds each launch until the test lets it go.
type stalledCloud struct {
	*fake.Cloud
	entered, released chan struct{}
}

func (c stalledCloud) Launch(ctx context.Context, request cloudprovider.LaunchRequest) (cloudprovider.LaunchResult, error) {
	c.entered <- struct{}{}
	<-c.released
	return c.Cloud.Launch(ctx, request)
}

func TestAskingWaitsForNoRound(t *testing.T) {
	w := newWorld(t, provisioning.Options{})
	cloud := stalledCloud{w.cloud, make(chan struct{}), make(chan struct{})}
	w.p = lo.Must(provisioning.New(cloud, cloud, w.options))
	first := w.now
	w.step()
	w.add(web(1000), 1)

	var round sync.WaitGroup
	round.Go(func() { _, _ = w.p.Provision(t.Context(), w.view()) })
	<-cloud.entered
	assert.Equal(t, first, w.p.Status().Time)
	assert.Equal(t, first, lo.Must(w.p.LowerBound(t.Context())).Time)
	close(cloud.released)
	round.Wait()
	assert.Len(t, w.p.Status().Machines, 1)
}

// The race detector judges most of this.
func TestAskersMayChangeWhatTheyGetWhileRoundsRun(t *testing.T) {
	r := newRig(t, withScaleDown())
	r.Pools[0].Limits = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100")}
	r.cloud.NoCapacity(cloudprovider.Scope{Zone: "a"})
	ctx, stop := context.WithCancel(t.Context())
	var askers sync.WaitGroup
	for range 2 {
		askers.Go(func() {
			for ctx.Err() == nil {
				_, _ = r.LowerBound(ctx)
				status := r.Status()
				lo.ForEach(status.Pools, func(p provisioning.PoolStatus, _ int) { clear(p.Limits) })
				lo.ForEach(status.Machines, func(m provisioning.MachineStatus, _ int) { clear(m.Blockers) })
				lo.ForEach(status.Avoided, func(a provisioning.Avoidance, _ int) { clear(a.Labels[corev1.LabelTopologyZone]) })
			}
		})
	}
	for _, replicas := range []int{30, 5, 20} {
		r.Scale(web(700), replicas)
		r.run(10 * time.Minute)
	}
	stop()
	askers.Wait()
	assert.Len(t, r.Status().Pools[0].Limits, 1)
	assert.NotEmpty(t, r.Status().Machines[0].Blockers[0].Code)
}

func TestLowerBoundShowsWhatIsWasted(t *testing.T) {
	r := newRig(t, provisioning.Options{})
	r.Scale(web(2000), 16)
	r.run(2 * time.Minute)
	bound := lo.Must(r.LowerBound(t.Context()))
	assert.Equal(t, provisioning.LowerBound{Time: r.Status().Time, Bill: provisioning.Cost{Price: 152 * cent}, Cost: provisioning.Cost{Price: 152 * cent}, Pods: 16}, bound)

	r.Scale(web(2000), 4)
	r.Pods[0] = r.Pods[0].DeepCopy()
	r.Pods[0].OwnerReferences = nil // A pod that could not be moved needs a node all the same.
	// What stands in the way of a plan today made no node dearer when it was bought.
	r.cloud.NoCapacity(cloudprovider.Scope{InstanceType: "large"})
	dear := onDemandPool("dear")
	dear.Weight, dear.Requirements = 10, append(dear.Requirements, only(corev1.LabelInstanceTypeStable, "small"))
	r.Pools[0].Limits, r.Pools = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}, append(r.Pools, dear)
	r.Nodes = append(r.Nodes, fake.Node("foreign", new(instanceType("large", 8, 38)), instanceType("large", 8, 38).Offerings[0], r.Now()))
	r.run(time.Minute)
	assert.Equal(t, bound, *r.Status().LowerBound, "Status does not plan")

	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := r.LowerBound(cancelled)
	require.ErrorIs(t, err, context.Canceled)
	bound = lo.Must(r.LowerBound(t.Context()))
	assert.Equal(t, []any{152 * cent, 38 * cent, 4}, []any{bound.Bill.Price, bound.Cost.Price, bound.Pods})
}

func TestLowerBoundLeavesReservedNodesOut(t *testing.T) {
	r := newRig(t, provisioning.Options{})
	r.Pools[0].Requirements = instancetypes.Requirements{only(instancetypes.LabelCapacityType, "on-demand", "reserved")}
	r.cloud.Reserve("large", "a", 1)
	r.Scale(web(4000), 3)
	r.run(2 * time.Minute)

	bound := lo.Must(r.LowerBound(t.Context()))
	assert.Equal(t, provisioning.Cost{Price: 20 * cent}, bound.Bill)
	assert.Equal(t, []any{20 * cent, 1}, []any{bound.Cost.Price, bound.Pods})
}

// The status agrees with the cloud in every round, and no plan beats the bound.
func TestStatusProperties(t *testing.T) {
	for seed := range uint64(12) {
		random := rand.New(rand.NewPCG(seed, 1))
		r := newRig(t, provisioning.Options{HandOver: seed%2 == 0, ScaleDown: &packing.ScaleDownOptions{}})
		r.Pools[0].Requirements, r.planFirst = nil, seed%3 == 0
		r.afterRound = func(provisioning.Result) {
			status := r.Status()
			require.Equal(t, r.Bill(), status.Bill.Price, "seed %d at %s", seed, r.Now())
			require.Len(t, status.Waiting, len(r.Pending()), "seed %d", seed)
		}
		for range 5 {
			app := random.IntN(3)
			r.Scale(fake.Workload{Name: fmt.Sprint("app", app), MilliCPU: int64(300 + 900*app), OnePerNode: app == 2}, random.IntN(12))
			r.run(time.Duration(2+random.IntN(12)) * time.Minute)

			unbound := lo.Map(r.Pods, func(pod *corev1.Pod, _ int) *corev1.Pod {
				pod = pod.DeepCopy()
				pod.Spec.NodeName = ""
				return pod
			})
			fresh := lo.Must(packing.Pack(t.Context(), packing.Input{Cluster: packing.Cluster{Pods: unbound}, Pools: r.Pools, InstanceTypes: catalog()}))
			bound := lo.Must(r.LowerBound(t.Context()))
			require.Equal(t, len(r.Pods), bound.Pods, "seed %d", seed)
			require.LessOrEqual(t, bound.Cost.Price, fresh.Cost, "seed %d", seed)
			require.GreaterOrEqual(t, bound.Cost.Price, fresh.Cost/2, "seed %d", seed)
		}
	}
}
