package awsprovider_test

import (
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/cloudprovider/awsprovider"
	"github.com/fleetpack/fleetpack/fake/fakeaws"
	"github.com/fleetpack/fleetpack/instancetypes"
)

const (
	zoneA, zoneB   = "us-east-1a", "us-east-1b"
	onDemand, spot = instancetypes.OnDemand, instancetypes.Spot
	listingLag     = 5 * time.Minute
)

var owner = cloudprovider.Owner{Cluster: "fake"}

// smallCatalog has a few of the snapshot's types in two zones, so that discovery is quick.
var smallCatalog = sync.OnceValue(func() *instancetypes.Catalog {
	catalog := lo.Must(instancetypes.Snapshot("us-east-1"))
	names := []string{"c6g.medium", "m6g.large", "m5.large", "m5.2xlarge", "c5n.18xlarge", "g4dn.xlarge"}
	catalog.Hardware = lo.Filter(catalog.Hardware, func(h instancetypes.Hardware, _ int) bool { return slices.Contains(names, h.Name) })
	for i := range catalog.Hardware {
		h := &catalog.Hardware[i]
		h.Offerings = lo.Filter(h.Offerings, func(o instancetypes.Offering, _ int) bool { return o.Zone == zoneA || o.Zone == zoneB })
	}
	return catalog
})

// rig is a provider on a fake account, with one clock for both.
type rig struct {
	*awsprovider.Provider
	t       *testing.T
	account *fakeaws.Account
	config  aws.Config
	options awsprovider.Options
	elapsed atomic.Int64
	keys    atomic.Int64
	// onCall runs after each AWS call has had its effect.
	onCall func(fakeaws.Call)
}

// newRig has the classes "default" and "windows".
func newRig(t *testing.T, changes ...func(*fakeaws.Options)) *rig {
	r := &rig{t: t, onCall: func(fakeaws.Call) {}}
	options := fakeaws.Options{Catalog: smallCatalog(), Now: r.now, OnCall: func(call fakeaws.Call) { r.onCall(call) }}
	for _, change := range changes {
		change(&options)
	}
	r.account = lo.Must(fakeaws.New(options))
	r.config = r.account.Config()
	r.options = awsprovider.Options{
		Cluster:           amis.Cluster{Name: "fake"},
		NodeClasses:       []amis.NodeClass{r.account.NodeClass("default", amis.AL2023), r.account.NodeClass("windows", amis.Windows2022)},
		InterruptionQueue: "fake",
		RateLimitScale:    math.Inf(1),
		Now:               r.now,
	}
	return r.restart()
}

func (r *rig) now() time.Time {
	return time.Date(2026, 9, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(r.elapsed.Load()))
}

func (r *rig) advance(by time.Duration) { r.elapsed.Add(int64(by)) }

func (r *rig) restart() *rig {
	r.t.Helper()
	var err error
	r.Provider, err = awsprovider.New(r.config, r.options)
	require.NoError(r.t, err)
	return r
}

// with restarts the provider with a change to the default class.
func (r *rig) with(change func(*amis.NodeClass)) *rig {
	r.t.Helper()
	change(&r.options.NodeClasses[0])
	return r.restart()
}

func (r *rig) types(class string) map[string]*instancetypes.InstanceType {
	r.t.Helper()
	types, err := r.InstanceTypes(r.t.Context(), class)
	require.NoError(r.t, err)
	return lo.KeyBy(lo.ToSlicePtr(types), func(t *instancetypes.InstanceType) string { return t.Name })
}

func offerings(t *instancetypes.InstanceType, market instancetypes.CapacityType) []instancetypes.Offering {
	return lo.Filter(t.Offerings, func(o instancetypes.Offering, _ int) bool { return o.CapacityType == market })
}

// request asks the default class for the named types, or else for one of each architecture.
func (r *rig) request(count int, market instancetypes.CapacityType, names ...string) cloudprovider.LaunchRequest {
	r.t.Helper()
	if len(names) == 0 {
		names = []string{"c6g.medium", "m5.2xlarge"}
	}
	return r.requestFor("default", count, market, names...)
}

func (r *rig) requestFor(class string, count int, market instancetypes.CapacityType, names ...string) cloudprovider.LaunchRequest {
	r.t.Helper()
	types := r.types(class)
	return cloudprovider.LaunchRequest{
		Owner: owner, Key: cloudprovider.LaunchKey(fmt.Sprint("key-", r.keys.Add(1))), Count: count, Pool: "general", NodeClass: class,
		Alternatives: lo.Map(names, func(name string, _ int) instancetypes.Alternative {
			return instancetypes.Alternative{InstanceType: types[name], Offerings: offerings(types[name], market)}
		}),
	}
}

func resent(request cloudprovider.LaunchRequest) cloudprovider.LaunchRequest {
	request.Resend = true
	return request
}

// launch requires that the whole request is met.
func (r *rig) launch(request cloudprovider.LaunchRequest) []cloudprovider.Instance {
	r.t.Helper()
	result, err := r.Launch(r.t.Context(), request)
	require.NoError(r.t, err)
	require.Len(r.t, result.Instances, request.Count, "failures: %v", result.Failures)
	return result.Instances
}

// unknown requires that the outcome is left open, and returns the error.
func (r *rig) unknown(request cloudprovider.LaunchRequest) error {
	r.t.Helper()
	_, err := r.Launch(r.t.Context(), request)
	require.Error(r.t, err)
	var failure *cloudprovider.Failure
	require.NotErrorAs(r.t, err, &failure)
	for _, kind := range []error{cloudprovider.ErrThrottled, cloudprovider.ErrPermission, cloudprovider.ErrConfiguration} {
		require.NotErrorIs(r.t, err, kind)
	}
	return err
}

// failures requires a final outcome with no instance.
func (r *rig) failures(request cloudprovider.LaunchRequest) []*cloudprovider.Failure {
	r.t.Helper()
	result, err := r.Launch(r.t.Context(), request)
	require.Empty(r.t, result.Instances)
	if err == nil {
		require.NotEmpty(r.t, result.Failures)
		return result.Failures
	}
	var failure *cloudprovider.Failure
	require.ErrorAs(r.t, err, &failure)
	return []*cloudprovider.Failure{failure}
}

func (r *rig) calls(actions ...fakeaws.Action) int { return len(r.account.Calls(actions...)) }

func (r *rig) lastFleet() *ec2.CreateFleetInput {
	return lo.LastOrEmpty(r.account.Calls(fakeaws.CreateFleet)).Fleet
}

func (r *rig) templateNames() []string {
	out := lo.Must(ec2.NewFromConfig(r.config).DescribeLaunchTemplates(r.t.Context(), &ec2.DescribeLaunchTemplatesInput{}))
	return lo.Map(out.LaunchTemplates, func(t ec2types.LaunchTemplate, _ int) string { return *t.LaunchTemplateName })
}

func (r *rig) deleteTemplates() {
	for _, name := range r.templateNames() {
		require.NoError(r.t, r.account.Remove(name))
	}
}

func (r *rig) running() []string {
	return lo.Map(r.account.Machines(), func(m fakeaws.Machine, _ int) string { return m.Instance.ProviderID })
}

func providerIDs(instances []cloudprovider.Instance) []string {
	return lo.Map(instances, func(instance cloudprovider.Instance, _ int) string { return instance.ProviderID })
}

func tags(pairs ...string) []ec2types.Tag {
	return lo.Map(lo.Chunk(pairs, 2), func(pair []string, _ int) ec2types.Tag { return ec2types.Tag{Key: &pair[0], Value: &pair[1]} })
}

func discovered() []ec2types.Tag { return tags("karpenter.sh/discovery", "fake") }
