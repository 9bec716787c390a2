package snapshot_test

import (
	"io/fs"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/internal/snapshot"
)

func TestEmbeddedDataIsSmallAndCredited(t *testing.T) {
	size := 0
	for _, name := range []string{snapshot.CatalogFile, snapshot.LimitsFile} {
		data, err := fs.ReadFile(os.DirFS("."), name)
		require.NoError(t, err)
		size += len(data)
	}
	assert.Less(t, size, 400_000)

	catalog, err := snapshot.LoadCatalog[struct{}]()
	require.NoError(t, err)
	assert.Len(t, catalog.Sources, 3)
	limits, err := snapshot.LoadLimits()
	require.NoError(t, err)
	assert.Equal(t, snapshot.Limit{IPv4PerInterface: 10, BranchInterfaces: 9}, limits.VPC["m5.large"])
}

func TestZonesSurviveEncoding(t *testing.T) {
	var zone snapshot.Zone
	zone.Offer(0)
	zone.Offer(17)
	data, err := snapshot.Encode(zone)
	require.NoError(t, err)
	decoded, err := snapshot.Decode[snapshot.Zone](data)
	require.NoError(t, err)
	for i := range 40 {
		assert.Equal(t, i == 0 || i == 17, decoded.Offers(i), i)
	}
	for _, cut := range []int{0, len(data) - 1} {
		_, err = snapshot.Decode[snapshot.Zone](data[:cut])
		require.Error(t, err)
	}
}
