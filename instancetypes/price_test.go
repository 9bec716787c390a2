package instancetypes_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/instancetypes"
)

func TestParsePrice(t *testing.T) {
	for text, want := range map[string]instancetypes.Price{
		"0": 0, "0.0960000000": 96_000, ".5": 500_000, "010": 10_000_000, "4.2E-03": 4200, "0.0000005": 1, "0.00000049": 0,
		"999999.999999": 999_999_999_999,
	} {
		got, err := instancetypes.ParsePrice(text)
		require.NoError(t, err)
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"", ".", "-1", "1/2", "0x10", "1_0", "NaN", "1,5", "1000001", "1e99", "1e999999999"} {
		_, err := instancetypes.ParsePrice(text)
		require.ErrorContains(t, err, "is not a decimal number", text)
	}
}

func TestPriceDisplay(t *testing.T) {
	assert.Equal(t, "$2.00/h", (2 * instancetypes.Dollar).String())
	assert.Equal(t, "-$0.000001/h", instancetypes.Price(-1).String())
	assert.InDelta(t, 0.096, instancetypes.Price(96_000).Dollars(), 1e-12)
}

func FuzzParsePrice(f *testing.F) {
	for _, seed := range []string{"0.096", "1e6", "4.2E-03", "1.", "9e99"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		price, err := instancetypes.ParsePrice(text)
		if err != nil {
			return
		}
		again, err := instancetypes.ParsePrice(strings.Trim(price.String(), "$/h"))
		require.NoError(t, err)
		require.Equal(t, price, again)
	})
}
