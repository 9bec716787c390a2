package instancetypes

import (
	"fmt"
	"math/big"
	"regexp"
	"strings"
)

// Price is a cost for one hour, in millionths of a US dollar. It is an integer
// so that sums and ties come out the same on every machine.
type Price int64

// Dollar is one US dollar an hour.
const Dollar Price = 1_000_000

// Dollars returns the price in dollars an hour, for display.
func (p Price) Dollars() float64 { return float64(p) / float64(Dollar) }

// String returns the exact price, as in "$0.096/h".
func (p Price) String() string {
	sign, size := "", uint64(p)
	if p < 0 {
		sign, size = "-", -size
	}
	fraction := fmt.Sprintf("%06d", size%uint64(Dollar))
	return fmt.Sprintf("%s$%d.%s%s/h", sign, size/uint64(Dollar), fraction[:2], strings.TrimRight(fraction[2:], "0"))
}

// maxPrice is far above any real price, and keeps a plan's sums from overflowing.
const maxPrice = 1_000_000 * Dollar

var decimalPattern = regexp.MustCompile(`^(\d{1,40}(\.\d{0,40})?|\.\d{1,40})([eE][-+]?\d{1,2})?$`)

// ParsePrice reads a decimal number of dollars an hour, such as "0.096" or
// "4.2E-03", with no floating-point error. It rounds to the nearest millionth,
// and refuses a negative price or one above a million dollars.
func ParsePrice(dollars string) (Price, error) {
	millionths, ok := parseMillionths(dollars)
	if !ok || Price(millionths) > maxPrice {
		return 0, fmt.Errorf("price %q is not a decimal number from 0 to %d", dollars, maxPrice/Dollar)
	}
	return Price(millionths), nil
}

func parseMillionths(decimal string) (int64, bool) {
	if !decimalPattern.MatchString(decimal) {
		return 0, false
	}
	value, ok := new(big.Rat).SetString(decimal)
	if !ok {
		return 0, false
	}
	value.Mul(value, big.NewRat(million, 1)).Add(value, big.NewRat(1, 2))
	rounded := new(big.Int).Quo(value.Num(), value.Denom())
	return rounded.Int64(), rounded.IsInt64()
}

// decimal is the inverse of ParsePrice.
func (p Price) decimal() string {
	return strings.TrimSuffix(strings.TrimPrefix(p.String(), "$"), "/h")
}
