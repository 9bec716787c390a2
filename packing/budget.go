package packing

import (
	"math"
	"time"
)

// Allowed returns how many of a pool's nodes its budgets let go at once for the reason,
// at the given time. limited is false where no budget applies, as to a forced reason.
// Budgets that are not valid allow none.
func (d Disruption) Allowed(reason DisruptionReason, nodes int, now time.Time) (allowed int, limited bool) {
	if reason.Forced() {
		return nodes, false
	}
	if d.Validate() != nil {
		return 0, true
	}
	if allowed = d.allowed(reason, nodes, now); allowed == math.MaxInt {
		return nodes, false
	}
	return allowed, true
}
