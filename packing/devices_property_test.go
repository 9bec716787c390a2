package packing_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/internal/plancheck"
	"github.com/fleetpack/fleetpack/internal/randomcluster"
	"github.com/fleetpack/fleetpack/packing"
)

func TestPropertyDeviceClaims(t *testing.T) {
	for name, test := range map[string]struct {
		seeds    uint64
		property planProperty
	}{
		"plans are sound":                {150, planIsSound},
		"order and cores change nothing": {20, orderAndCoresChangeNothing},
		"launching nodes are enough":     {30, launchingNodesAreEnough},
		"ready nodes are enough":         {30, readyNodesAreEnough},
	} {
		t.Run(name, func(t *testing.T) {
			holdsForInputs(t, test.seeds, func(seed uint64) packing.Input { return randomcluster.Claiming(seed, nil) }, test.property)
		})
	}
}

func TestPropertyMovedPodsFindTheirDevices(t *testing.T) {
	for seed := range propertySeeds(60) {
		e := estateOf(t, randomcluster.Claiming(seed, nil), seed)
		plan, err := packing.ScaleDown(t.Context(), e.ScaleDownInput)
		require.NoError(t, err)
		assert.NoError(t, e.carryOut(plancheck.Picks(seed), plan.Proposals...), "-property.first %d", seed)
	}
}
