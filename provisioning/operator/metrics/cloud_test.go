package metrics_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/cloudprovider/cloudprovidertest"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/provisioning/operator/metrics"
)

var owner = cloudprovider.Owner{Cluster: "test"}

func newCloud(t *testing.T) *fake.Cloud {
	t.Helper()
	cloud, err := fake.NewCloud(fake.Options{})
	require.NoError(t, err)
	return cloud
}

func TestTheWrapperKeepsTheContract(t *testing.T) {
	s, cloud := newScraper(t), newCloud(t)
	wrapped := s.metrics.Cloud(cloud)
	require.NoError(t, cloudprovidertest.Check(t.Context(), cloudprovidertest.Subject{
		Provider: wrapped, NodeClass: "default", Wait: func() {},
		LoseReplies: func() { cloud.LoseReply(fake.Launch) }, NoCapacity: cloud.NoCapacity, LimitCapacity: cloud.LimitCapacity, Heal: cloud.Heal,
		Interruptions: wrapped.(cloudprovider.InterruptionSource), Interrupt: cloud.Interrupt,
	}))
	for _, operation := range []string{"Launch", "List", "Terminate", "InstanceTypes", "Interruptions", "Acknowledge"} {
		assert.Positive(t, s.series("cloud_call_seconds_count operation=" + operation)[0], operation)
	}
	assert.Positive(t, s.series("cloud_errors_total operation=Launch error=NoCapacity")[0])
}

func TestTheWrapperHasTheInterfacesOfItsProvider(t *testing.T) {
	type (
		provider = cloudprovider.CloudProvider
		types    = instancetypes.InstanceTypeProvider
		source   = cloudprovider.InterruptionSource
	)
	m, cloud := metrics.New(), newCloud(t)
	has := func(p provider) (found [2]bool) {
		_, found[0] = p.(types)
		_, found[1] = p.(source)
		return found
	}
	for _, inner := range []provider{cloud, struct{ provider }{cloud}, struct {
		provider
		types
	}{cloud, cloud}, struct {
		provider
		source
	}{cloud, cloud}} {
		assert.Equal(t, has(inner), has(m.Cloud(inner)))
	}
	assert.Nil(t, m.Cloud(nil))
	assert.Nil(t, m.InstanceTypes(nil))
	assert.Nil(t, m.Interruptions(nil))
}

type chores interface {
	SetNodeClasses([]amis.NodeClass) error
	Preflight(context.Context, cloudprovider.Owner) error
	DeleteUnusedLaunchTemplates(context.Context, cloudprovider.Owner) ([]string, error)
}

type withChores struct{ *fake.Cloud }

func (withChores) Preflight(context.Context, cloudprovider.Owner) error { return assert.AnError }

func (withChores) DeleteUnusedLaunchTemplates(_ context.Context, o cloudprovider.Owner) ([]string, error) {
	return []string{o.Cluster}, nil
}

func TestTheWrapperPassesOnWhatAnOperatorLooksFor(t *testing.T) {
	cloud, classes := newCloud(t), []amis.NodeClass{{Name: "new"}}
	wrapped := metrics.New().Cloud(withChores{cloud}).(chores)
	require.NoError(t, wrapped.SetNodeClasses(classes))
	_, err := cloud.InstanceTypes(t.Context(), "new")
	require.NoError(t, err)
	require.ErrorIs(t, wrapped.Preflight(t.Context(), owner), assert.AnError)
	names, err := wrapped.DeleteUnusedLaunchTemplates(t.Context(), owner)
	require.NoError(t, err)
	assert.Equal(t, []string{"test"}, names)

	bare := metrics.New().Cloud(struct{ cloudprovider.CloudProvider }{cloud}).(chores)
	require.ErrorIs(t, bare.SetNodeClasses(classes), errors.ErrUnsupported)
	require.NoError(t, bare.SetNodeClasses(nil))
	require.NoError(t, bare.Preflight(t.Context(), owner))
}

func TestErrorsAreCountedByKind(t *testing.T) {
	s, cloud := newScraper(t), newCloud(t)
	wrapped := s.metrics.Cloud(cloud)
	cloud.Deny(fake.List, 1)
	cloud.Throttle(fake.List, 2)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	late, cancel := context.WithTimeout(t.Context(), -1)
	defer cancel()
	for _, ctx := range []context.Context{t.Context(), t.Context(), cancelled, late} {
		_, err := wrapped.List(ctx, owner)
		require.Error(t, err)
	}
	for _, name := range []string{"Permission", "Throttled", "Timeout"} {
		s.is(1, "cloud_errors_total operation=List error="+name)
	}
	s.is(3, "cloud_errors_total")
	s.is(4, "cloud_call_seconds_count operation=List")
}
