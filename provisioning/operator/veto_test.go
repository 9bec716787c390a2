package operator_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
	"github.com/fleetpack/fleetpack/provisioning/operator"
)

func TestAVetoedNodeWaitsAndTheOthersLaunch(t *testing.T) {
	r := newRig(t)
	veto := errors.New("ask finance")
	r.options.VetoLaunch = func(_ context.Context, _ *packing.Plan, node packing.Node) error {
		if node.Request != "" || len(node.Pods) > 0 && node.Pods[0].Name == "large-0" {
			return veto
		}
		return nil
	}
	apart := map[string]string{"app": "apart"}
	r.deploy(fake.Workload{Name: "small", MilliCPU: 500, Labels: apart, OnePerNode: true}, 1)
	r.deploy(fake.Workload{Name: "large", MilliCPU: 60_000, Labels: apart, OnePerNode: true}, 1)
	r.run(5 * time.Minute)
	r.config.Ensure = []packing.NodeRequest{{Name: "warm", Count: 2}}
	result := r.round(time.Second)

	assert.Len(t, r.cloud.Machines(), 1)
	require.Len(t, result.Unmet, 1)
	assert.Equal(t, 2, result.Unmet[0].Missing)
	require.Len(t, r.eventsOf(provisioning.EventUnschedulable), 1)
	assert.Contains(t, r.eventsOf(provisioning.EventUnschedulable)[0].Message, "vetoed: ask finance")
	require.Len(t, r.Status().Waiting, 1)
	assert.Equal(t, operator.ReasonVetoed, r.Status().Waiting[0].Code)

	veto = nil
	r.run(time.Minute)
	assert.Len(t, r.cloud.Machines(), 4)
	assert.Empty(t, r.Status().Waiting)
}

func TestAFallbackIsAskedAboutToo(t *testing.T) {
	r := newRig(t)
	r.cloud.LimitCapacity(cloudprovider.Scope{CapacityType: instancetypes.Spot}, 0)
	var last instancetypes.CapacityType
	r.options.VetoLaunch = func(_ context.Context, _ *packing.Plan, node packing.Node) error {
		last = node.Offering.CapacityType
		return nil
	}
	r.config.Pools[0].Requirements = instancetypes.Requirements{
		{Key: instancetypes.LabelCapacityType, Operator: instancetypes.In, Values: []string{"spot", "on-demand"}},
	}
	r.deploy(fake.Workload{MilliCPU: 500}, 1)
	for range 6 {
		r.round(time.Second)
	}
	require.Len(t, r.cloud.Machines(), 1)
	assert.Equal(t, instancetypes.OnDemand, last)
}

func TestVetoedTerminationsDoNotHoldUpTheOthers(t *testing.T) {
	r := newRig(t)
	var log strings.Builder
	r.options.Provisioning.Logger = slog.New(slog.NewTextHandler(&log, nil))
	r.options.Provisioning.MaxTerminations = 2
	r.config.Pools[0].Disruption.Budgets = []packing.Budget{{Nodes: "100%"}}
	kept, vetoing := map[string]bool{}, true
	r.options.VetoTermination = func(_ context.Context, termination provisioning.Termination) error {
		if len(kept) < 3 {
			kept[termination.ProviderID] = true
		}
		if vetoing && kept[termination.ProviderID] {
			return errors.New("its disk is being copied")
		}
		return nil
	}
	r.deploy(fake.Workload{MilliCPU: 500, OnePerNode: true}, 6)
	r.run(time.Minute)
	r.deletePods()
	r.run(4 * time.Minute)

	require.Len(t, r.cloud.Machines(), 3)
	for _, machine := range r.cloud.Machines() {
		assert.True(t, kept[machine.Instance.ProviderID])
	}
	assert.Len(t, r.eventsOf(provisioning.EventTerminated), 3)
	assert.Equal(t, 3, strings.Count(log.String(), "its disk is being copied"))

	vetoing = false
	r.run(time.Minute)
	assert.Empty(t, r.cloud.Machines())
	assert.Empty(t, r.nodes())
}
