package packing

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/nodelabels"
)

// price is what the trial's nodes cost now.
func (t *shrinkTrial) price() instancetypes.Price {
	var sum instancetypes.Price
	for _, n := range t.nodes {
		sum += n.price()
	}
	return sum
}

func (t *shrinkTrial) tally() {
	t.Saving, t.LeastSaving = t.price(), t.price()
	t.Estimated = slices.ContainsFunc(t.nodes, func(n *shrinkNode) bool { return n.offering == nil || n.offering.Estimated })
	for _, node := range t.Replacements {
		t.Saving -= node.Offering.Price
		t.LeastSaving -= slices.Max(node.prices())
		t.Estimated = t.Estimated || node.Offering.Estimated
	}
}

// minSaving is the least that replacing nodes of this price must save.
func (o ScaleDownOptions) minSaving(price instancetypes.Price) instancetypes.Price {
	return max(o.MinSaving, (price*instancetypes.Price(o.MinSavingPercent)+99)/100)
}

func (t *shrinkTrial) block(code BlockerCode, format string, args ...any) {
	blocker := Blocker{Code: code, Message: fmt.Sprintf(format, args...)}
	if len(t.nodes) == 1 {
		blocker.Node = t.nodes[0].Name
	}
	t.blockers = append(t.blockers, blocker)
}

// secureSaving drops alternatives until the dearest of them still save the
// minimum, or blocks the trial if that would leave too few.
func (s *shrinker) secureSaving(t *shrinkTrial) {
	t.tally()
	price := t.price()
	minimum := s.options.minSaving(price)
	cost := price - t.Saving
	if t.Saving < minimum {
		t.block(BlockedSaving, "going from %s to %s would not save the minimum of %s", price, cost, minimum)
		return
	}
	spare := price - minimum
	floors := make([]instancetypes.Price, len(t.Replacements))
	for i, node := range t.Replacements {
		floors[i] = s.lowestCeiling(node)
		spare -= floors[i]
	}
	if spare < 0 {
		t.block(BlockedSaving, "too few instance types are cheap enough to save %s and keep minValues and the spot alternatives", minimum)
		return
	}
	// Each replacement gets a share of what is spare, and hands on what it does not use.
	for i, node := range t.Replacements {
		share := spare
		if cost > 0 {
			share = spare * (node.Offering.Price << 10 / cost) >> 10
		}
		t.Replacements[i].Alternatives = node.upTo(floors[i] + share)
		spare -= slices.Max(t.Replacements[i].prices()) - floors[i]
		cost -= node.Offering.Price
	}
	t.tally()
}

// lowestCeiling returns the lowest price at which the node keeps its first choice,
// its pool's minValues and the spot floor.
func (s *shrinker) lowestCeiling(node Node) instancetypes.Price {
	ceiling := node.Offering.Price
	floor := cmp.Or(s.input.Options.MinSpotAlternatives, defaultSpotAlternatives)
	// Where the pool and the pods allow fewer types than the floor, there is none.
	if node.Offering.CapacityType == instancetypes.Spot && len(node.Alternatives) >= floor {
		ceiling = max(ceiling, node.priceOfValues(floor, func(t *instancetypes.InstanceType, _ instancetypes.Offering) (string, bool) {
			return t.Name, true
		}))
	}
	for _, requirement := range s.pools[node.Pool].Requirements {
		if requirement.MinValues > 1 {
			key := nodelabels.Canonical(requirement.Key)
			ceiling = max(ceiling, node.priceOfValues(requirement.MinValues, func(t *instancetypes.InstanceType, o instancetypes.Offering) (string, bool) {
				return shrinkLabel(t, o, key)
			}))
		}
	}
	return ceiling
}

// priceOfValues returns the price up to which the node's offerings have count
// different values between them, or all that they have.
func (n Node) priceOfValues(count int, valueOf func(*instancetypes.InstanceType, instancetypes.Offering) (string, bool)) instancetypes.Price {
	cheapest := map[string]instancetypes.Price{}
	for _, alternative := range n.Alternatives {
		for _, offering := range alternative.Offerings {
			value, present := valueOf(alternative.InstanceType, offering)
			if known, seen := cheapest[value]; present && (!seen || offering.Price < known) {
				cheapest[value] = offering.Price
			}
		}
	}
	prices := []instancetypes.Price{0}
	for _, price := range cheapest {
		prices = append(prices, price)
	}
	slices.Sort(prices)
	return prices[min(count, len(cheapest))]
}

// prices lists those of every offering that the node may be launched as.
func (n Node) prices() []instancetypes.Price {
	prices := []instancetypes.Price{n.Offering.Price}
	for _, alternative := range n.Alternatives {
		for _, offering := range alternative.Offerings {
			prices = append(prices, offering.Price)
		}
	}
	return prices
}

// upTo returns a copy of the alternatives without the offerings that cost more.
func (n Node) upTo(ceiling instancetypes.Price) []instancetypes.Alternative {
	var kept []instancetypes.Alternative
	for _, alternative := range n.Alternatives {
		alternative.Offerings = slices.DeleteFunc(slices.Clone(alternative.Offerings), func(o instancetypes.Offering) bool { return o.Price > ceiling })
		if len(alternative.Offerings) > 0 {
			kept = append(kept, alternative)
		}
	}
	return kept
}
