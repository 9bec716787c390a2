package fake_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
)

func TestLaunchFallsBackInOrderOfPrice(t *testing.T) {
	r := newRig(t, fake.Options{})
	r.LimitCapacity(cloudprovider.Scope{InstanceType: "c6g.large"}, 1)
	r.NoCapacity(cloudprovider.Scope{Zone: "us-east-1a", CapacityType: spot})

	result := r.launch(2, spot)
	assert.Equal(t, []string{"c6g.large us-east-1b", "m5.large us-east-1b"}, places(result))
	require.Len(t, result.Failures, 3)
	require.ErrorIs(t, result.Failures[0], cloudprovider.ErrNoCapacity)
	assert.Equal(t, &cloudprovider.Scope{InstanceType: "c6g.large", Zone: "us-east-1a", CapacityType: spot}, result.Failures[0].Scope)
	assert.Equal(t, []string{"m5.large us-east-1a"}, places(r.launch(1, onDemand)))

	r.Heal()
	assert.Equal(t, []string{"c6g.large us-east-1a"}, places(r.launch(1, spot)))
}

func TestQuotaComesBackButCapacityDoesNot(t *testing.T) {
	r := newRig(t, fake.Options{})
	first := r.launch(1, spot).Instances[0]
	r.LimitQuota(cloudprovider.Scope{CapacityType: spot}, 2)
	r.LimitCapacity(cloudprovider.Scope{CapacityType: onDemand}, 5)
	r.LimitCapacity(cloudprovider.Scope{CapacityType: onDemand}, 1)

	partial := r.launch(3, spot)
	assert.Len(t, partial.Instances, 1)
	require.ErrorIs(t, partial.Failures[0], cloudprovider.ErrQuota)
	scarce := r.launch(3, onDemand).Instances
	require.Len(t, scarce, 1)

	require.NoError(t, r.Terminate(t.Context(), owner(), []string{first.ProviderID, scarce[0].ProviderID}))
	assert.Len(t, r.launch(3, spot).Instances, 1)
	assert.Empty(t, r.launch(3, onDemand).Instances)
}

func TestFullSubnetIsReportedOnce(t *testing.T) {
	r := newRig(t, fake.Options{})
	r.FillSubnets("us-east-1a")
	r.FillSubnets("us-east-1b")
	failures := r.launch(1, spot).Failures
	require.Len(t, failures, 2)
	require.ErrorIs(t, failures[0], cloudprovider.ErrSubnetFull)
	assert.Equal(t, &cloudprovider.Scope{NodeClass: "default", Zone: "us-east-1a"}, failures[0].Scope)
}

func TestLostRequestsAndReplies(t *testing.T) {
	r := newRig(t, fake.Options{})
	r.launch(1, spot)
	r.LoseRequest(fake.Launch, 1)
	r.LoseReply(fake.Launch, 2)
	r.Throttle(fake.Launch, 3)
	request := r.request(1, spot)
	for _, running := range []int{1, 2, 2} {
		result, err := r.Launch(t.Context(), request)
		require.Error(t, err)
		assert.False(t, isFailure(err), "%v must not be final", err)
		assert.Empty(t, result.Instances)
		assert.Len(t, r.Machines(), running)
	}
	result, err := r.Launch(t.Context(), request)
	require.NoError(t, err)
	assert.Len(t, r.Machines(), 2)

	calls := r.Calls(fake.Launch)
	require.Len(t, calls, 5)
	assert.Equal(t, []string{result.Instances[0].ProviderID}, calls[2].ProviderIDs)
	assert.Equal(t, request.Key, calls[2].Launch.Key)
	assert.Equal(t, r.now(), calls[2].At)
	require.ErrorIs(t, calls[3].Err, cloudprovider.ErrThrottled)
	assert.Len(t, r.Calls(), 7)
}

func TestRefusalIsFinalForItsKey(t *testing.T) {
	r := newRig(t, fake.Options{})
	r.Throttle(fake.Launch, 1)
	r.Deny(fake.Launch, 3)
	for _, want := range []*cloudprovider.Failure{
		{Kind: cloudprovider.ErrThrottled},
		{Kind: cloudprovider.ErrPermission, Scope: &cloudprovider.Scope{NodeClass: "default"}},
	} {
		request := r.request(1, spot)
		for range 2 {
			_, err := r.Launch(t.Context(), request)
			var failure *cloudprovider.Failure
			require.ErrorAs(t, err, &failure)
			assert.Equal(t, want, &cloudprovider.Failure{Kind: failure.Kind, Scope: failure.Scope})
		}
	}
	assert.Empty(t, r.Machines())
}

func TestKeyNamesOneRequest(t *testing.T) {
	r := newRig(t, fake.Options{})
	for name, change := range map[string]func(*cloudprovider.LaunchRequest){
		"count":     func(r *cloudprovider.LaunchRequest) { r.Count++ },
		"offerings": func(r *cloudprovider.LaunchRequest) { r.Alternatives[0].Offerings[0].Zone = "us-east-1c" },
		"labels":    func(r *cloudprovider.LaunchRequest) { r.Labels = map[string]string{"a": "b"} },
		"taints":    func(r *cloudprovider.LaunchRequest) { r.Taints = []corev1.Taint{{Key: "a", Effect: "NoSchedule"}} },
	} {
		request := r.request(1, spot)
		_, err := r.Launch(t.Context(), request)
		require.NoError(t, err)
		change(&request)
		_, err = r.Launch(t.Context(), request)
		require.ErrorContains(t, err, "was used for a different request", name)
		assert.False(t, isFailure(err))
	}
	assert.Len(t, r.Machines(), 4)
}

func TestLaunchOfWhatIsNotOnSale(t *testing.T) {
	r := newRig(t, fake.Options{NodeClasses: []amis.NodeClass{{Name: "default"}, {Name: "windows", Family: amis.Windows2022}}})
	request := r.request(1, onDemand)
	request.NodeClass = "windows"
	result, err := r.Launch(t.Context(), request)
	require.NoError(t, err)
	assert.Equal(t, []string{"m5.large us-east-1a"}, places(result))
	require.ErrorIs(t, result.Failures[0], cloudprovider.ErrConfiguration)
	require.ErrorContains(t, result.Failures[0], `c6g.large in us-east-1a is not on sale for node class "windows"`)

	request.Key, request.NodeClass = "other", "missing"
	_, err = r.Launch(t.Context(), request)
	require.ErrorIs(t, err, cloudprovider.ErrConfiguration)
	_, err = r.InstanceTypes(t.Context(), "missing")
	require.ErrorIs(t, err, instancetypes.ErrUnknownNodeClass)
	require.ErrorIs(t, r.Revise("missing", instancetypes.AspectImage), instancetypes.ErrUnknownNodeClass)

	_, err = r.Launch(t.Context(), r.request(1<<40, spot))
	require.ErrorContains(t, err, "the fake cloud's limit")
}

func TestMachinesRegisterWithWhatTheirUserDataCanCarry(t *testing.T) {
	r := newRig(t, fake.Options{NodeClasses: []amis.NodeClass{
		{Name: "default"}, {Name: "custom", Family: amis.Custom, Images: []amis.ImageSelector{{Name: "mine-*"}}, UserData: "#!/bin/sh"},
	}})
	for i, nodeClass := range []string{"default", "custom"} {
		request := r.request(1, spot)
		request.NodeClass, request.Labels = nodeClass, map[string]string{"team": "ci"}
		request.Taints = []corev1.Taint{{Key: "held", Effect: corev1.TaintEffectNoSchedule}}
		_, err := r.Launch(t.Context(), request)
		require.NoError(t, err)
		node := r.Machines()[i].Node(fake.Ready, r.now())
		assert.Equal(t, nodeClass == "default", lo.HasKey(node.Labels, "team"))
		assert.Equal(t, nodeClass == "default", len(node.Spec.Taints) == 1)
	}
}

func TestReservations(t *testing.T) {
	r := newRig(t, fake.Options{})
	before := r.types("default")
	id := r.Reserve("m5.large", "us-east-1b", 2)
	free := func() int { return alternatives(r.types("default"), reserved)[0].Offerings[0].ReservationFree }
	assert.Equal(t, 2, free())
	assert.Empty(t, alternatives(before, reserved), "what was handed out does not change")

	result := r.launch(3, reserved)
	require.Len(t, result.Instances, 2)
	assert.Equal(t, id, result.Instances[0].ReservationID)
	require.ErrorIs(t, result.Failures[0], cloudprovider.ErrNoCapacity)
	assert.Equal(t, id, result.Failures[0].Scope.ReservationID)
	assert.Zero(t, free())

	require.NoError(t, r.Stop(result.Instances[0].ID))
	require.NoError(t, r.Reclaim(result.Instances[0].ID))
	assert.Equal(t, 1, free())
}

func TestListingLagAndStates(t *testing.T) {
	r := newRig(t, fake.Options{})
	r.LagListing(time.Minute)
	launched := r.launch(2, spot).Instances
	assert.Empty(t, r.list())
	r.elapsed.Add(int64(time.Minute))
	assert.Equal(t, launched, r.list())

	require.NoError(t, r.Stop(launched[0].ProviderID))
	require.NoError(t, r.Reclaim(launched[1].ID))
	require.NoError(t, r.Stop(launched[1].ID))
	require.Len(t, r.list(), 1)
	assert.Equal(t, cloudprovider.StateStopped, r.list()[0].State)
	require.ErrorContains(t, r.Reclaim("i-unknown"), "i-unknown")

	_, err := r.List(t.Context(), cloudprovider.Owner{})
	require.ErrorContains(t, err, "Cluster is empty")
}

func TestTerminateNamesEachInstanceThatMayRun(t *testing.T) {
	r := newRig(t, fake.Options{})
	launched := r.launch(2, spot).Instances
	ids := []string{launched[0].ProviderID, launched[1].ProviderID}
	r.Deny(fake.Terminate, 1)
	err := r.Terminate(t.Context(), owner(), ids)
	require.ErrorIs(t, err, cloudprovider.ErrPermission)
	require.ErrorContains(t, err, "terminate "+ids[0])
	require.ErrorContains(t, err, "terminate "+ids[1])
	require.Error(t, r.Terminate(t.Context(), cloudprovider.Owner{}, ids))
	require.ErrorContains(t, r.Terminate(t.Context(), owner(), []string{launched[0].ID}), "not a provider ID")
	assert.Len(t, r.Machines(), 2)

	require.NoError(t, r.Terminate(t.Context(), owner(), append(ids, "fake:///zone/gone")))
	assert.Empty(t, r.Machines())
}

func TestReviseMakesEarlierInstancesDrift(t *testing.T) {
	r := newRig(t, fake.Options{})
	old := r.launch(1, spot).Instances[0]
	require.NoError(t, r.Revise("default", instancetypes.AspectImage))
	fresh := r.launch(1, spot).Instances[0]
	assert.Equal(t, []instancetypes.Aspect{instancetypes.AspectImage}, r.types("default")[0].Drift(old.Revision))
	assert.Empty(t, r.types("default")[0].Drift(fresh.Revision))
	assert.Empty(t, r.types("other")[0].Drift(old.Revision))
}

func TestPickRandomlyUsesEveryOffering(t *testing.T) {
	r := newRig(t, fake.Options{})
	r.PickRandomly(1)
	assert.Len(t, lo.Uniq(places(r.launch(40, spot))), 4)
}

func TestCancellingInOnCallLosesTheReply(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r := newRig(t, fake.Options{OnCall: func(call fake.Call) {
		if call.Operation == fake.Launch {
			cancel()
		}
	}})
	result, err := r.Launch(ctx, r.request(1, spot))
	require.ErrorIs(t, err, context.Canceled)
	assert.Empty(t, result.Instances)
	_, err = r.Launch(ctx, r.request(1, spot))
	require.ErrorIs(t, err, context.Canceled)
	assert.Len(t, r.Machines(), 1)
}

func TestRandomFailuresNeverDuplicate(t *testing.T) {
	r := newRig(t, fake.Options{})
	r.FailRandomly(7, 1.0/3, fake.Launch)
	var told atomic.Int64
	var group sync.WaitGroup
	for range 8 {
		requests := lo.Times(100, func(int) cloudprovider.LaunchRequest { return r.request(2, spot) })
		group.Go(func() {
			for _, request := range requests {
				result, err := r.Launch(t.Context(), request)
				for err != nil && !isFailure(err) {
					result, err = r.Launch(t.Context(), request)
				}
				told.Add(int64(len(result.Instances)))
			}
		})
	}
	group.Wait()
	assert.Len(t, r.Machines(), int(told.Load()))
	calls := r.Calls(fake.Launch)
	failed := lo.CountBy(calls, func(c fake.Call) bool { return c.Err != nil })
	assert.InDelta(t, 1.0/3, float64(failed)/float64(len(calls)), 0.08)
}

func TestInterruptions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, fake.Options{})
		instance := r.launch(1, spot).Instances[0]
		time.AfterFunc(time.Millisecond, func() { r.Interrupt(instance.ProviderID, cloudprovider.InterruptionSpot) })
		notices, err := r.Interruptions(t.Context())
		require.NoError(t, err)
		require.Len(t, notices, 1)
		assert.Equal(t, cloudprovider.Interruption{
			Kind: cloudprovider.InterruptionSpot, InstanceID: instance.ID, Time: r.now(), Receipt: notices[0].Receipt,
		}, notices[0])

		r.Interrupt("i-stranger", cloudprovider.InterruptionStopped)
		require.NoError(t, r.Acknowledge(t.Context(), notices))
		notices, err = r.Interruptions(t.Context())
		require.NoError(t, err)
		require.Len(t, notices, 1)
		assert.Equal(t, "i-stranger", notices[0].InstanceID)

		require.NoError(t, r.Acknowledge(t.Context(), notices))
		notices, err = r.Interruptions(t.Context())
		require.NoError(t, err)
		assert.Empty(t, notices)
	})
}

func TestResolveLaunchTemplates(t *testing.T) {
	r := newRig(t, fake.Options{})
	request := amis.Request{NodeClass: "default", Alternatives: alternatives(r.types("default"), spot)}
	templates, err := r.ResolveLaunchTemplates(t.Context(), request)
	require.NoError(t, err)
	require.Len(t, templates, 2)
	for i, image := range []string{"ami-arm64-0", "ami-amd64-0"} {
		assert.Equal(t, image, templates[i].ImageID)
		assert.Equal(t, request.Alternatives[i:i+1], templates[i].Alternatives)
	}
	assert.Equal(t, &request, r.Calls(fake.ResolveLaunchTemplates)[0].Templates)

	for _, zone := range []string{"us-east-1a", "us-east-1b", "us-east-1b"} {
		r.Reserve("m5.large", zone, 1)
	}
	request.Alternatives = alternatives(r.types("default"), reserved)
	templates, err = r.ResolveLaunchTemplates(t.Context(), request)
	require.NoError(t, err)
	assert.Len(t, templates, 2, "one for each reservation, but one type in one zone only once")

	for _, bad := range [][]instancetypes.Alternative{nil, {{}}} {
		_, err = r.ResolveLaunchTemplates(t.Context(), amis.Request{Alternatives: bad})
		require.Error(t, err)
	}
}

func TestOptions(t *testing.T) {
	given := map[string][]instancetypes.InstanceType{"mine": {{Name: "b"}, {Name: "a"}}}
	cloud, err := fake.NewCloud(fake.Options{InstanceTypes: given})
	require.NoError(t, err)
	types, err := cloud.InstanceTypes(t.Context(), "mine")
	require.NoError(t, err)
	assert.Equal(t, "a", types[0].Name)
	assert.Equal(t, "b", given["mine"][0].Name)
	_, err = cloud.InstanceTypes(t.Context(), "other")
	require.ErrorIs(t, err, instancetypes.ErrUnknownNodeClass)

	_, err = fake.NewCloud(fake.Options{InstanceTypes: given, Catalog: &instancetypes.Catalog{}})
	require.ErrorContains(t, err, "cannot be combined")
	_, err = fake.NewCloud(fake.Options{NodeClasses: []amis.NodeClass{{Name: "bad", Family: "Plan9"}}})
	require.ErrorContains(t, err, "Plan9")
}
