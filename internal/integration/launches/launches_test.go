// Package launches holds the AWS provider to "one planned node, one instance" at full size.
package launches

import (
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/cloudprovider/awsprovider"
	"github.com/fleetpack/fleetpack/fake/fakeaws"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/launchstorm"
)

func TestTenThousandLaunches(t *testing.T) {
	const seed = 1
	var elapsed atomic.Int64
	now := func() time.Time {
		return time.Date(2026, 9, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(elapsed.Load()))
	}
	catalog := lo.Must(instancetypes.Snapshot("us-east-1"))
	catalog.Hardware = slices.DeleteFunc(catalog.Hardware, func(h instancetypes.Hardware) bool { return h.Name != "m6g.large" && h.Name != "m5.large" })

	var template atomic.Pointer[string]
	account, err := fakeaws.New(fakeaws.Options{Catalog: catalog, Now: now, OnCall: func(call fakeaws.Call) {
		if call.Fleet != nil {
			template.Store(call.Fleet.LaunchTemplateConfigs[0].LaunchTemplateSpecification.LaunchTemplateName)
		}
	}})
	require.NoError(t, err)
	// With two subnets in a zone, a restarted process often chooses the other.
	account.PutSubnet(ec2types.Subnet{Tags: []ec2types.Tag{{Key: aws.String("karpenter.sh/discovery"), Value: aws.String(account.Cluster().Name)}}})
	start := func() *awsprovider.Provider {
		return lo.Must(awsprovider.New(account.Config(), awsprovider.Options{
			Cluster: account.Cluster(), NodeClasses: []amis.NodeClass{account.NodeClass("default", amis.AL2023)},
			Catalog: catalog, RateLimitScale: math.Inf(1), Now: now,
		}))
	}
	request := cloudprovider.LaunchRequest{Owner: cloudprovider.Owner{Cluster: account.Cluster().Name}, Pool: "general", NodeClass: "default"}
	for _, it := range lo.Must(start().InstanceTypes(t.Context(), "default")) {
		spot := lo.Filter(it.Offerings, func(o instancetypes.Offering, _ int) bool { return o.CapacityType == instancetypes.Spot })
		request.Alternatives = append(request.Alternatives, instancetypes.Alternative{InstanceType: &it, Offerings: spot[:2]})
	}
	running := func() []string {
		return lo.Map(account.Machines(), func(m fakeaws.Machine, _ int) string { return m.Instance.ProviderID })
	}

	account.LagListing(30 * time.Second)
	account.FailRandomly(seed, 1.0/3)
	report, err := launchstorm.Storm{
		Seed: seed, Launches: 10_000, Workers: 64, Request: request, Running: running,
		Start: func() cloudprovider.CloudProvider { return start() },
		Wait:  func() { elapsed.Add(int64(time.Second)) },
		Disturb: func(random *rand.Rand) {
			switch roll := random.IntN(1000); {
			case roll < 2:
				account.PublishImages()
			case roll < 10:
				// It may be gone already.
				_ = account.Remove(aws.ToString(template.Load()))
			case roll < 30:
				account.LimitCapacity(cloudprovider.Scope{}, 40+random.IntN(300))
			}
		},
	}.Run(t.Context())
	require.NoError(t, err)

	fleets := account.Calls(fakeaws.CreateFleet)
	mismatches := lo.CountBy(fleets, func(call fakeaws.Call) bool { return call.ErrorCode == "IdempotentParameterMismatch" })
	t.Logf("%+v in %d calls, of which %d CreateFleet, with %d token mismatches", report, len(account.Calls()), len(fleets), mismatches)
	assert.Greater(t, report.Instances, 10_000)
	assert.Greater(t, report.Restarts, 100)
	assert.Positive(t, report.Short)
	assert.Positive(t, mismatches)

	account.Heal()
	last := start()
	ours := lo.Map(lo.Must(last.List(t.Context(), request.Owner)), func(instance cloudprovider.Instance, _ int) string { return instance.ProviderID })
	require.NoError(t, last.Terminate(t.Context(), request.Owner, ours))
	for _, machine := range account.Machines() {
		assert.Equal(t, "other.fake", machine.Tags[cloudprovider.LabelOwner])
	}
	assert.NotEmpty(t, running())
}
