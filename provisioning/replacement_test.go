package provisioning_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
)

func TestANodeThatMustGoFallsBackFromSpot(t *testing.T) {
	for name, due := range map[string]func(*rig){
		"drifted": func(r *rig) { require.NoError(r.t, r.cloud.Revise("linux", instancetypes.AspectImage)) },
		"expired": func(r *rig) { r.Pools[0].Disruption.ExpireAfter = time.Hour },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, withScaleDown())
			r.Pools[0].Requirements = nil
			r.Scale(web(1000), 1)
			r.run(time.Minute)
			r.Advance(time.Hour)
			r.cloud.NoCapacity(cloudprovider.Scope{})
			due(r)
			r.run(10 * time.Minute)
			assert.Equal(t, []int{1, 0}, []int{r.bought(), r.Evictions()}, "with nothing to be had it stays")
			assert.Less(t, len(r.cloud.Calls(fake.Launch)), 15, "and rests between its tries")

			r.cloud.Heal()
			r.cloud.NoCapacity(cloudprovider.Scope{CapacityType: instancetypes.Spot})
			r.run(20 * time.Minute)
			require.Equal(t, []int{2, 1}, []int{r.bought(), r.instances()})
			assert.Equal(t, instancetypes.OnDemand, r.cloud.Machines()[0].Instance.CapacityType)
			assert.Empty(t, r.Pending())
		})
	}
}
