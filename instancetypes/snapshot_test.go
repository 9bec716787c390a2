package instancetypes_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fleetpack/fleetpack/instancetypes"
)

func TestSnapshotPrices(t *testing.T) {
	prices := func(region, name string) map[string]string {
		catalog, err := instancetypes.Snapshot(region)
		require.NoError(t, err)
		got := map[string]string{}
		for _, h := range catalog.Hardware {
			for _, o := range h.Offerings {
				if h.Name != name || o.Zone != region+"a" {
					continue
				}
				price := o.Price.String()
				if o.Estimated {
					price = "about " + price
				}
				got[string(o.OS)+" "+string(o.CapacityType)] = price
			}
		}
		return got
	}
	assert.Equal(t, map[string]string{
		"linux on-demand": "$0.096/h", "linux spot": "about $0.0384/h",
		"windows on-demand": "about $0.188/h", "windows spot": "about $0.1304/h",
	}, prices("us-east-1", "m5.large"))
	assert.Equal(t, map[string]string{"linux on-demand": "about $0.034/h", "linux spot": "about $0.0136/h"}, prices("eu-west-1", "c6g.medium"))
	assert.Equal(t, "about $0.24/h", prices("us-east-1", "t3.xlarge")["windows on-demand"])
}

func TestSnapshotResolvesToValidNodes(t *testing.T) {
	catalog, err := instancetypes.Snapshot("us-east-1")
	require.NoError(t, err)
	types, err := catalog.Resolve(settings{})
	require.NoError(t, err)
	usable := 0
	for _, it := range types {
		for key, value := range it.Labels {
			require.Empty(t, validation.IsValidLabelValue(value), "%s: %s", it.Name, key)
		}
		for name, amount := range it.Allocatable {
			require.LessOrEqual(t, amount.Cmp(it.Capacity[name]), 0, "%s: %s", it.Name, name)
		}
		if it.Exclusion == nil {
			usable++
		}
	}
	assert.Greater(t, usable, 1100)
}

func TestSnapshotBelongsToTheCaller(t *testing.T) {
	first := catalogOf(t, "g5.xlarge").Hardware[0]
	first.GPUs[0].Count, first.Architectures[0], first.Offerings[0].Price = 9, "mine", 1
	second := catalogOf(t, "g5.xlarge").Hardware[0]
	assert.Equal(t, 1, second.GPUs[0].Count)
	assert.Equal(t, []string{"x86_64"}, second.Architectures)
	assert.Equal(t, "$1.006/h", second.Offerings[0].Price.String())
}

func TestSnapshotOfAnUnknownRegion(t *testing.T) {
	_, err := instancetypes.Snapshot("us-east1")
	require.ErrorContains(t, err, `no region "us-east1"`)
	require.ErrorContains(t, err, "us-east-1, us-east-2")
}
