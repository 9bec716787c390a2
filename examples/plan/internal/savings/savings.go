// Package savings answers "what would it save me?" for a dump of a cluster.
//
// Every bill of a [Report] is for the same pods. A node that cannot be judged, or whose
// pods no plan can place, stays in each at today's price, so it never shows as a saving.
package savings

import (
	"context"
	"fmt"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

// Input is a dump, and the terms on which its owner buys.
type Input struct {
	// Dump has its Now set, and its types at the prices after Overrides.
	Dump packing.Input
	// Plan is that for the dump's pending pods. Those that it puts on existing nodes count as running.
	Plan *packing.Plan
	// Catalog and Overrides price the nodes that no pool of the dump sells.
	Catalog    *instancetypes.Catalog
	Overrides  []instancetypes.Override
	Commitment Commitment
	OtherNodes OtherNodes
	// Progress, if set, is told of each step before it starts.
	Progress func(step string)
}

// OtherNodes says what becomes of the nodes that are in no pool of the dump.
type OtherNodes int

const (
	// Auto replaces node groups if no node at all is in a pool, and keeps any other node.
	Auto OtherNodes = iota
	// Keep leaves them as they are in every bill.
	Keep
	// Replace lets plans replace them, with or without a group.
	Replace
)

type progress func(step string)

func (p progress) stepf(format string, args ...any) {
	if p != nil {
		p(fmt.Sprintf(format, args...))
	}
}

// Analyze makes the report. Its work is bounded by counts and never by time, so the same
// input gives the same report on any machine. It changes nothing in the input.
func Analyze(ctx context.Context, in Input) (*Report, error) {
	c, err := survey(ctx, in)
	if err != nil {
		return nil, err
	}
	rest, err := comeToRest(ctx, c, in.Progress)
	if err != nil {
		return nil, fmt.Errorf("scale-down: %w", err)
	}
	p := newPlanner(c, in.Commitment, in.Progress)
	fresh, err := p.cheapest(ctx)
	if err != nil {
		return nil, fmt.Errorf("fresh plan: %w", err)
	}
	bound, err := p.lowerBound(ctx, fresh, min(rest.fleet.cost(), fresh.fleet.cost()))
	if err != nil {
		return nil, fmt.Errorf("lower bound: %w", err)
	}
	constraints, untried, err := p.priceConstraints(ctx, fresh)
	if err != nil {
		return nil, fmt.Errorf("constraints: %w", err)
	}

	pay := in.Commitment.bill
	r := &Report{
		Region: in.Catalog.Region, Pods: c.podCount(),
		Bills:       Bills{Today: pay(c.fleet), AtRest: pay(rest.fleet), Fresh: pay(fresh.fleet), LowerBound: pay(bound)},
		Pools:       poolRows(c, rest.fleet, fresh.fleet, bound),
		ScaleDown:   rest.ScaleDown,
		Spend:       spendOf(c, in.Commitment),
		Constraints: constraints,
	}
	if in.Commitment.Hourly > 0 {
		r.Commitment = &in.Commitment
	}
	// A bound has no market: it was billed as whatever the commitment covers.
	r.LowerBound = Bill{Cost: min(r.LowerBound.Cost, r.AtRest.Cost, r.Fresh.Cost), Estimated: r.LowerBound.Estimated}
	if r.Commitment != nil {
		r.LowerBound.SavingsPlan = r.LowerBound.Cost - bound.cost()
	}
	r.Notes = notesOn(r, c, rest.fleet, fresh, untried)
	return r, nil
}
