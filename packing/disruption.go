package packing

import "time"

// Disruption says when a pool's nodes may be given back. The zero value
// consolidates at once, never expires a node, and disrupts 10% of them at a time.
type Disruption struct {
	Consolidation ConsolidationPolicy
	// ConsolidateAfter is how long a node's pods must have been unchanged.
	ConsolidateAfter time.Duration
	// ExpireAfter is the longest that a node may live. Zero means for ever.
	ExpireAfter time.Duration
	// TerminationGracePeriod is the longest that a drain may take. Zero means no limit.
	TerminationGracePeriod time.Duration
	// Budgets all apply, so the strictest active one decides.
	Budgets []Budget
}

// ConsolidationPolicy says which nodes may be removed to save money.
type ConsolidationPolicy string

// The consolidation policies. The zero value means WhenEmptyOrUnderutilized.
const (
	WhenEmptyOrUnderutilized ConsolidationPolicy = "WhenEmptyOrUnderutilized"
	WhenEmpty                ConsolidationPolicy = "WhenEmpty"
	NeverConsolidate         ConsolidationPolicy = "Never"
)

// Budget limits how many of a pool's nodes are disrupted at one time.
type Budget struct {
	// Nodes is a count, such as "5", or a share of the pool, such as "10%".
	Nodes string
	// Schedule is a cron expression in UTC. The budget is active for Duration
	// after each time that it names, or always if it is empty.
	Schedule string
	Duration time.Duration
	// Reasons limits the budget to these reasons. Empty means all.
	Reasons []DisruptionReason
}

// DisruptionReason says why a node is given back.
type DisruptionReason string

// The reasons that a budget can name.
const (
	DisruptionEmpty         DisruptionReason = "Empty"
	DisruptionDrifted       DisruptionReason = "Drifted"
	DisruptionUnderutilized DisruptionReason = "Underutilized"
)
