package awsprovider_test

import (
	"errors"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake/fakeaws"
)

func joined(err error) []error {
	if all, ok := err.(interface{ Unwrap() []error }); ok {
		return all.Unwrap()
	}
	return nil
}

func notTerminated(err error) []string {
	return lo.Map(joined(err), func(one error, _ int) string {
		return lo.Must(errors.AsType[*cloudprovider.TerminateError](one)).ProviderID
	})
}

func TestTerminateTouchesOnlyTheOwnersInstances(t *testing.T) {
	r := newRig(t)
	other := r.request(1, spot)
	other.Owner.Installation = "other"
	foreign, ours := providerIDs(r.launch(other)), providerIDs(r.launch(r.request(250, spot)))
	ids := append([]string{foreign[0], "gce://p/z/i-1", "aws:///us-east-1a/*", "aws:///us-east-1a/i-00000000000000bad", ours[0]}, ours...)
	for range 2 {
		err := r.restart().Terminate(t.Context(), owner, ids)
		assert.Equal(t, ids[:3], notTerminated(err))
		require.ErrorIs(t, err, cloudprovider.ErrNotOwned)
		assert.Equal(t, foreign, r.running())
	}
	assert.Equal(t, 2, r.calls(fakeaws.TerminateInstances))
}

func TestNewInstanceIsNotTakenForGone(t *testing.T) {
	r := newRig(t)
	r.account.LagListing(time.Minute)
	old := providerIDs(r.launch(r.request(4, spot)))
	r.advance(time.Minute)
	young := providerIDs(r.launch(r.request(1, spot)))
	assert.Equal(t, r.running(), providerIDs(lo.Must(r.List(t.Context(), owner))))
	require.ErrorIs(t, r.Terminate(t.Context(), cloudprovider.Owner{Cluster: "other"}, young), cloudprovider.ErrNotOwned)

	assert.Equal(t, young, notTerminated(r.Terminate(t.Context(), owner, append(old, young...))))
	assert.Equal(t, young, r.running(), "one bad ID does not fail the batch")
	r.advance(time.Minute)
	require.NoError(t, r.Terminate(t.Context(), owner, young))
	assert.Empty(t, r.running())
	assert.Empty(t, lo.Must(r.List(t.Context(), owner)))
}

func TestTerminateReportsEachInstanceThatMayStillRun(t *testing.T) {
	for _, action := range []fakeaws.Action{fakeaws.DescribeInstances, fakeaws.TerminateInstances} {
		r := newRig(t)
		ids := providerIDs(r.launch(r.request(3, spot)))
		r.account.Deny(action)
		err := r.restart().Terminate(t.Context(), owner, ids)
		assert.Equal(t, ids, notTerminated(err))
		require.ErrorIs(t, err, cloudprovider.ErrPermission)
		require.ErrorContains(t, err, string(action))
	}
}

func TestListFollowsTheInstancesStates(t *testing.T) {
	r := newRig(t)
	instances := r.launch(r.request(3, onDemand))
	require.NoError(t, r.account.Stop(instances[1].ID))
	require.NoError(t, r.account.Reclaim(instances[2].ID))
	instances[1].State = cloudprovider.StateStopped
	assert.Equal(t, instances[:2], lo.Must(r.List(t.Context(), owner)))
	assert.Empty(t, lo.Must(r.List(t.Context(), cloudprovider.Owner{Cluster: "fake", Installation: "other"})))
}

func TestEveryCallNeedsAnOwner(t *testing.T) {
	r, nobody := newRig(t), cloudprovider.Owner{}
	_, listErr := r.List(t.Context(), nobody)
	_, deleteErr := r.DeleteUnusedLaunchTemplates(t.Context(), nobody)
	for _, err := range []error{listErr, deleteErr, r.Terminate(t.Context(), nobody, nil), r.Preflight(t.Context(), nobody)} {
		require.ErrorContains(t, err, "Cluster is empty")
	}
	assert.Zero(t, r.calls())
}

// A listing speaks for the moment at which it was asked for, however late it is read.
func TestSlowListingDoesNotMakeANewInstanceGone(t *testing.T) {
	for name, check := range map[string]func(*rig, cloudprovider.LaunchRequest){
		"Terminate": func(r *rig, _ cloudprovider.LaunchRequest) {
			require.NoError(r.t, r.Terminate(r.t.Context(), owner, r.running()))
			assert.Empty(r.t, r.running())
		},
		"List": func(r *rig, _ cloudprovider.LaunchRequest) {
			assert.Len(r.t, lo.Must(r.List(r.t.Context(), owner)), 1)
		},
		"Launch": func(r *rig, request cloudprovider.LaunchRequest) {
			assert.Equal(r.t, cloudprovider.StateRunning, r.launch(request)[0].State)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.account.LagListing(time.Minute)
			request := r.request(1, spot)
			r.launch(request)
			r.onCall = func(fakeaws.Call) { r.advance(2 * listingLag) }
			check(r, request)
		})
	}
}
