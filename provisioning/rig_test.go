package provisioning_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/fake/fakecluster"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

// rig is a fake cluster whose operator also keeps ProvisioningRequests, as the API server would.
type rig struct {
	*fakecluster.Cluster
	*provisioning.Provisioner
	t        *testing.T
	cloud    *fake.Cloud
	options  provisioning.Options
	events   []provisioning.Event
	requests []provisioning.ProvisioningRequest
	// planFirst runs a round as Plan and Launch.
	planFirst bool
	// loseWrite, if set, says whether to lose the next update of a request. writes counts the others.
	loseWrite func() bool
	writes    int
	// afterRound, if set, sees each round before its actions are carried out.
	afterRound func(provisioning.Result)
}

func newRig(t *testing.T, options provisioning.Options) *rig {
	r := &rig{t: t, Cluster: &fakecluster.Cluster{Pools: []packing.Pool{onDemandPool("general")}}}
	r.cloud = lo.Must(fake.NewCloud(fake.Options{InstanceTypes: catalog(), Now: r.Now}))
	r.Cloud, r.Operator = r.cloud, r
	options.Owner, options.OnEvent = owner(), func(event provisioning.Event) { r.events = append(r.events, event) }
	r.options, options.FirstStart = options, true
	r.Provisioner = lo.Must(provisioning.New(r.cloud, r.cloud, options))
	return r
}

func withScaleDown() provisioning.Options {
	return provisioning.Options{ScaleDown: &packing.ScaleDownOptions{}}
}

func (r *rig) restart() { r.Provisioner = lo.Must(provisioning.New(r.cloud, r.cloud, r.options)) }

func (r *rig) Provision(ctx context.Context, snapshot provisioning.Snapshot) (result provisioning.Result, err error) {
	snapshot.ProvisioningRequests = slices.Clone(r.requests)
	if r.planFirst {
		result, err = r.Launch(ctx, snapshot, lo.Must(r.Plan(ctx, snapshot)))
	} else {
		result, err = r.Provisioner.Provision(ctx, snapshot)
	}
	if r.afterRound != nil {
		r.afterRound(result)
	}
	for _, update := range result.Actions.UpdateRequests {
		if r.loseWrite == nil || !r.loseWrite() {
			r.request(update.Request.Name).Conditions = update.Conditions
			r.writes++
		}
	}
	return result, err
}

func (r *rig) request(name string) *provisioning.ProvisioningRequest {
	return &r.requests[slices.IndexFunc(r.requests, func(request provisioning.ProvisioningRequest) bool { return request.Name == name })]
}

func (r *rig) run(d time.Duration) {
	r.t.Helper()
	require.NoError(r.t, r.Run(r.t.Context(), d))
}

func (r *rig) instances() int { return len(r.cloud.Machines()) }

// bought counts every instance that was ever started.
func (r *rig) bought() int {
	return len(lo.Uniq(lo.FlatMap(r.cloud.Calls(fake.Launch), func(call fake.Call, _ int) []string { return call.ProviderIDs })))
}
