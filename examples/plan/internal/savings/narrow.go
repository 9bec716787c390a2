package savings

import (
	"context"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

// choice is the cheapest layout found, and how it was found.
type choice struct {
	*layout
	// widest is that for the pools as they are.
	widest *layout
	// narrowed has the labels in which the pools were kept to today's values.
	narrowed []string
	// asToday is true if no plan beat today's nodes.
	asToday bool
}

// exhaustiveWork is the most plans times pods for which no narrowing is skipped.
const exhaustiveWork = 100_000

// narrowings lists the sets of labels in which pools are kept to today's values, each after its subsets.
func narrowings() (all [][]string) {
	for _, types := range [][]string{nil, {instancetypes.LabelCategory}, {instancetypes.LabelFamily}, {corev1.LabelInstanceTypeStable}} {
		sets := [][]string{types}
		for _, key := range []string{instancetypes.LabelCapacityType, corev1.LabelArchStable, corev1.LabelTopologyZone} {
			for _, set := range slices.Clone(sets) {
				sets = append(sets, append(slices.Clone(set), key))
			}
		}
		all = append(all, sets...)
	}
	return all
}

// cheapest plans for the pools and for each narrowing of them. The packer is a heuristic,
// and puts weights, spot and preferences before price, so a wider pool alone can get a dearer
// plan. But a narrowing of a narrowing is a narrowing, so the wider pool's candidates
// include all of the narrower one's.
func (p *planner) cheapest(ctx context.Context) (*choice, error) {
	best, all := &choice{}, narrowings()
	exhaustive := p.cluster.allowance(exhaustiveWork, 0, len(all)) == len(all)
	var tried, hopeless []offer
	for i, keys := range all {
		in := p.base
		in.Pools = p.narrowed(in.Pools, keys)
		offer := offerOf(in)
		if slices.ContainsFunc(tried, offer.equals) || slices.ContainsFunc(hopeless, offer.within) {
			continue
		}
		p.progress.stepf("fresh plan %d of at most %d", i+1, len(all))
		l, err := p.layOut(ctx, in)
		if err != nil {
			return nil, err
		}
		if tried = append(tried, offer); best.layout == nil {
			best.layout, best.widest = l, l
		} else if p.billed(l.fleet) < p.billed(best.fleet) {
			best.layout, best.narrowed = l, keys
		}
		if !exhaustive && i > 0 && p.commitment.charge(l.bound) >= p.billed(best.fleet) {
			hopeless = append(hopeless, offer)
		}
	}
	// This depends on no pool, so it is a candidate for all.
	if today := p.cluster.fleet.where(func(m *machine) bool { return m.held != "" || len(m.pods) > 0 }); p.billed(today) < p.billed(best.fleet) ||
		best.layout != best.widest && p.billed(today) == p.billed(best.fleet) {
		best.layout, best.narrowed, best.asToday = &layout{fleet: today}, nil, true
	}
	return best, nil
}

func (p *planner) billed(f fleet) Money { return p.commitment.bill(f).Cost }

// narrowed keeps each pool to the values that its nodes have today or, if it has none, that any node has.
func (p *planner) narrowed(pools []packing.Pool, keys []string) []packing.Pool {
	free := p.cluster.fleet.where(func(m *machine) bool { return m.held == "" })
	return lo.Map(pools, func(pool packing.Pool, _ int) packing.Pool {
		own := free.where(func(m *machine) bool { return m.pool == pool.Name })
		for _, key := range keys {
			pool.Requirements = slices.Concat(pool.Requirements, lo.Ternary(len(own) > 0, own, free).inUse(key))
		}
		return pool
	})
}

// offer says, for every offering of every pool's class, whether the pool may buy it.
type offer []bool

func offerOf(in packing.Input) (o offer) {
	for _, pool := range in.Pools {
		types := in.InstanceTypes[pool.NodeClass]
		for i := range types {
			for j := range types[i].Offerings {
				o = append(o, sells(pool, &types[i], &types[i].Offerings[j]))
			}
		}
	}
	return o
}

func (o offer) equals(other offer) bool { return slices.Equal(o, other) }

func (o offer) within(other offer) bool {
	return slices.EqualFunc(o, other, func(here, there bool) bool { return !here || there })
}
