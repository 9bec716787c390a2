package instancetypes

import (
	"fmt"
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
