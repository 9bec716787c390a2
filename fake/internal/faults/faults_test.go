package faults_test

import (
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake/internal/faults"
)

func next(script *faults.Script[string], operation string, count int) []faults.Effect {
	return lo.Times(count, func(int) faults.Effect { return script.Next(operation) })
}

func TestRulesCountFromWhenTheyAreAdded(t *testing.T) {
	var script faults.Script[string]
	script.Add("launch", faults.LoseReply, []int{3})
	script.Next("launch")
	script.Add("launch", faults.Deny, nil)
	assert.Equal(t, faults.None, script.Next("list"))
	assert.Equal(t, []faults.Effect{faults.Deny, faults.LoseReply, faults.Deny}, next(&script, "launch", 3))
}

func TestSeedRepeatsItsFailures(t *testing.T) {
	var one, other faults.Script[string]
	one.Randomize(1, 0.5, nil)
	other.Randomize(1, 0.5, []string{"launch"})
	assert.Equal(t, make([]faults.Effect, 20), next(&other, "list", 20))
	effects := next(&one, "launch", 4000)
	assert.Equal(t, effects, next(&other, "launch", 4000))
	assert.InDeltaMapValues(t, map[faults.Effect]int{faults.None: 2000, faults.LoseReply: 1000, faults.LoseRequest: 500, faults.Throttle: 500}, lo.CountValues(effects), 100)
}

func TestSupply(t *testing.T) {
	var supply faults.Supply
	here, zone := faults.Place{InstanceType: "m5.large", Zone: "a"}, cloudprovider.Scope{Zone: "a"}
	supply.Take(here)
	supply.LimitCapacity(zone, 1)
	require.NoError(t, supply.Refusal(here))
	supply.Take(here)
	require.ErrorIs(t, supply.Refusal(here), cloudprovider.ErrNoCapacity)
	supply.FillSubnets("a")
	require.ErrorIs(t, supply.Refusal(here), cloudprovider.ErrSubnetFull)
	require.NoError(t, supply.Refusal(faults.Place{Zone: "b"}))

	supply.Heal()
	supply.LimitQuota(zone, 2)
	require.ErrorIs(t, supply.Refusal(here), cloudprovider.ErrQuota)
	supply.Release(here)
	require.NoError(t, supply.Refusal(here))
}
