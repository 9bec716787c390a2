package fake_test

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
)

const spot, onDemand, reserved = instancetypes.Spot, instancetypes.OnDemand, instancetypes.Reserved

func owner() cloudprovider.Owner { return cloudprovider.Owner{Cluster: "test"} }

// rig is a cloud on a stopped clock that sells c6g.large and the dearer m5.large in zones a and b.
type rig struct {
	*fake.Cloud
	t       *testing.T
	keys    atomic.Int64
	elapsed atomic.Int64
}

func newRig(t *testing.T, options fake.Options) *rig {
	t.Helper()
	catalog, err := instancetypes.Snapshot("us-east-1")
	require.NoError(t, err)
	catalog.Hardware = slices.DeleteFunc(catalog.Hardware, func(h instancetypes.Hardware) bool { return h.Name != "c6g.large" && h.Name != "m5.large" })
	for i := range catalog.Hardware {
		catalog.Hardware[i].Offerings = slices.DeleteFunc(catalog.Hardware[i].Offerings, func(o instancetypes.Offering) bool { return o.Zone > "us-east-1b" })
	}
	r := &rig{t: t}
	options.Catalog, options.Now = catalog, r.now
	r.Cloud, err = fake.NewCloud(options)
	require.NoError(t, err)
	return r
}

func (r *rig) now() time.Time { return time.Unix(1e9, r.elapsed.Load()) }

func (r *rig) types(nodeClass string) []instancetypes.InstanceType {
	types, err := r.InstanceTypes(r.t.Context(), nodeClass)
	require.NoError(r.t, err)
	return types
}

func alternatives(types []instancetypes.InstanceType, market instancetypes.CapacityType) (all []instancetypes.Alternative) {
	for i := range types {
		if offerings := lo.Filter(types[i].Offerings, func(o instancetypes.Offering, _ int) bool { return o.CapacityType == market }); len(offerings) > 0 {
			all = append(all, instancetypes.Alternative{InstanceType: &types[i], Offerings: offerings})
		}
	}
	return all
}

func (r *rig) request(count int, market instancetypes.CapacityType) cloudprovider.LaunchRequest {
	return cloudprovider.LaunchRequest{
		Owner: owner(), Key: cloudprovider.LaunchKey(fmt.Sprint("key-", r.keys.Add(1))), Count: count,
		NodeClass: "default", Alternatives: alternatives(r.types("default"), market),
	}
}

func (r *rig) launch(count int, market instancetypes.CapacityType) cloudprovider.LaunchResult {
	result, err := r.Launch(r.t.Context(), r.request(count, market))
	require.NoError(r.t, err)
	return result
}

func (r *rig) list() []cloudprovider.Instance {
	listed, err := r.List(r.t.Context(), owner())
	require.NoError(r.t, err)
	return listed
}

func places(result cloudprovider.LaunchResult) []string {
	return lo.Map(result.Instances, func(i cloudprovider.Instance, _ int) string { return i.InstanceType + " " + i.Zone })
}

func isFailure(err error) bool {
	_, failed := errors.AsType[*cloudprovider.Failure](err)
	return failed
}
