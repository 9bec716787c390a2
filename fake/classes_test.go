package fake_test

import (
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
)

func TestTheDefaultCloudSellsOnlyWhatTheDefaultImageBoots(t *testing.T) {
	types := lo.Must(lo.Must(fake.NewCloud(fake.Options{})).InstanceTypes(t.Context(), "any"))
	byName := lo.KeyBy(types, func(t instancetypes.InstanceType) string { return t.Name })
	require.NotNil(t, byName["a1.large"].Exclusion)
	assert.Equal(t, instancetypes.ExcludedNoImage, byName["a1.large"].Exclusion.Code)
	assert.Nil(t, byName["c6g.large"].Exclusion)
}

func TestSetNodeClasses(t *testing.T) {
	r := newRig(t, fake.Options{})
	launched := r.launch(1, spot).Instances[0]
	drift := func() []instancetypes.Aspect { return r.types("default")[0].Drift(launched.Revision) }

	require.NoError(t, r.SetNodeClasses([]amis.NodeClass{{Name: "default"}, {Name: "other"}}))
	assert.Empty(t, drift())

	dense := instancetypes.Kubelet{MaxPods: 77}
	err := r.SetNodeClasses([]amis.NodeClass{{Name: "default", Kubelet: dense}, {Name: "other", Family: "Plan9", Kubelet: dense}, {Name: "twice"}, {Name: "twice"}})
	require.ErrorContains(t, err, `node class "other": Family`)
	require.ErrorContains(t, err, `node class "twice" is given twice`)
	require.ErrorIs(t, err, cloudprovider.ErrConfiguration)
	assert.Equal(t, 1, strings.Count(err.Error(), "is given twice"))
	assert.Equal(t, []instancetypes.Aspect{instancetypes.AspectSettings}, drift())
	assert.Equal(t, 77, r.types("default")[0].Kubelet.MaxPods)
	assert.Equal(t, 29, r.types("other")[0].Kubelet.MaxPods)

	require.NoError(t, r.SetNodeClasses([]amis.NodeClass{{Name: "default", Images: []amis.ImageSelector{{Alias: "al2023@v20240807"}}, Kubelet: dense}}))
	assert.Contains(t, drift(), instancetypes.AspectImage)
	_, err = r.InstanceTypes(t.Context(), "other")
	assert.ErrorIs(t, err, instancetypes.ErrUnknownNodeClass)
}

func TestNodesHaveOverriddenCapacity(t *testing.T) {
	r := newRig(t, fake.Options{})
	const fuse corev1.ResourceName = "example.com/fuse"
	provider := lo.Must(instancetypes.WithOverrides(r, instancetypes.Override{
		Capacity: corev1.ResourceList{fuse: resource.MustParse("10"), "hugepages-2Mi": resource.MustParse("1Gi")},
	}))
	request := r.request(1, spot)
	request.Alternatives = alternatives(lo.Must(provider.InstanceTypes(t.Context(), "default")), spot)
	lo.Must(r.Launch(t.Context(), request))
	r.launch(1, spot)

	overridden, plain := r.Machines()[0].Node(fake.Ready, r.now()).Status.Allocatable, r.Machines()[1].Node(fake.Ready, r.now()).Status.Allocatable
	assert.EqualValues(t, 10, overridden.Name(fuse, "").Value())
	assert.NotContains(t, plain, fuse)
	assert.EqualValues(t, 1<<30, plain.Memory().Value()-overridden.Memory().Value())
}

func TestHealthIsListedUntilHeal(t *testing.T) {
	r := newRig(t, fake.Options{})
	launched := r.launch(1, spot).Instances[0]
	retirement := r.now().Add(time.Hour)
	require.NoError(t, r.Impair(launched.ID))
	require.NoError(t, r.ScheduleMaintenance(launched.ProviderID, retirement))
	require.Error(t, r.Impair("i-unknown"))
	r.ShiftZone(launched.Zone)

	want := launched
	want.ImpairedSince, want.MaintenanceAt, want.ZoneShifted = r.now(), retirement, true
	assert.Equal(t, want, r.list()[0])
	for _, offering := range r.types("default")[0].Offerings {
		assert.Equal(t, offering.Zone == launched.Zone, offering.Unavailable)
	}

	r.Heal()
	assert.Equal(t, launched, r.list()[0])
	assert.False(t, lo.SomeBy(r.types("default")[0].Offerings, func(o instancetypes.Offering) bool { return o.Unavailable }))
}

func TestThePreferredZoneBreaksATie(t *testing.T) {
	r := newRig(t, fake.Options{})
	request := r.request(1, onDemand)
	request.PreferredZone = "us-east-1b"
	assert.Equal(t, []string{"c6g.large us-east-1b"}, places(lo.Must(r.Launch(t.Context(), request))))
}
