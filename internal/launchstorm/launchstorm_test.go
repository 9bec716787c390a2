package launchstorm_test

import (
	"context"
	"math/rand/v2"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/launchstorm"
)

// forgetful launches again for every resend.
type forgetful struct{ cloudprovider.CloudProvider }

func (f forgetful) Launch(ctx context.Context, request cloudprovider.LaunchRequest) (cloudprovider.LaunchResult, error) {
	if request.Resend {
		request.Key += "-again"
	}
	return f.CloudProvider.Launch(ctx, request)
}

func TestRunTellsASoundProviderFromOneThatDuplicates(t *testing.T) {
	run := func(wrap func(cloudprovider.CloudProvider) cloudprovider.CloudProvider) error {
		cloud := lo.Must(fake.NewCloud(fake.Options{}))
		large, _ := lo.Find(lo.Must(cloud.InstanceTypes(t.Context(), "default")), func(it instancetypes.InstanceType) bool { return it.Name == "m5.large" })
		cloud.FailRandomly(1, 1.0/3)
		_, err := launchstorm.Storm{
			Seed: 1, Launches: 200, Workers: 4,
			Request: cloudprovider.LaunchRequest{
				Owner: cloudprovider.Owner{Cluster: "test"}, NodeClass: "default",
				Alternatives: []instancetypes.Alternative{{InstanceType: &large, Offerings: large.Offerings[:1]}},
			},
			Start:   func() cloudprovider.CloudProvider { return wrap(cloud) },
			Disturb: func(*rand.Rand) {},
			Wait:    func() {},
			Running: func() []string {
				return lo.Map(cloud.Machines(), func(m fake.Machine, _ int) string { return m.Instance.ProviderID })
			},
		}.Run(t.Context())
		return err
	}
	require.NoError(t, run(func(p cloudprovider.CloudProvider) cloudprovider.CloudProvider { return p }))
	require.ErrorContains(t, run(func(p cloudprovider.CloudProvider) cloudprovider.CloudProvider { return forgetful{p} }), `never reported: ["`)
}
