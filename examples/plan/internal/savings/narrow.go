package savings

import (
	"context"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

// choice is the cheapest layout found, and how it was found.
type choice struct {
	*layout
	// widest is that for the pools as they are.
	widest   *layout
	narrowed narrowing
	// asToday is true if no plan beat today's nodes.
	asToday bool
}

// exhaustivePods is the most pods for which no narrowing is skipped.
const exhaustivePods = 2000

// narrowing keeps pools to today's values of some labels.
type narrowing []limit

type limit struct {
	key string
	// besides has the values that are allowed though no node has them.
	besides []string
}

// narrowings lists them from wide to narrow, starting with none. Any two together make one of the list.
func narrowings() (all []narrowing) {
	types := []narrowing{nil}
	for _, categories := range []string{"cmr", "cm", "cr", "mr", "c", "m", "r", ""} {
		types = append(types, narrowing{{instancetypes.LabelCategory, strings.Split(categories, "")}})
	}
	for _, first := range append(types, narrowing{{key: instancetypes.LabelFamily}}, narrowing{{key: corev1.LabelInstanceTypeStable}}) {
		sets := []narrowing{first}
		for _, key := range []string{instancetypes.LabelCapacityType, corev1.LabelArchStable, corev1.LabelTopologyZone} {
			for _, set := range slices.Clone(sets) {
				sets = append(sets, append(slices.Clone(set), limit{key: key}))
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
	exhaustive := len(p.base.Cluster.Pods) <= exhaustivePods
	var tried, hopeless []offer
	for i, narrowing := range all {
		in := p.base
		in.Pools = p.narrowed(in.Pools, narrowing)
		offer := slices.Concat(lo.Map(in.Pools, func(pool packing.Pool, _ int) offer { return offerOf(pool, in) })...)
		if slices.ContainsFunc(tried, offer.equals) || slices.ContainsFunc(hopeless, offer.within) {
			continue
		}
		p.progress.stepf("fresh plan %d of at most %d", i+1, len(all))
		l, err := p.layOut(ctx, in)
		if err != nil {
			return nil, err
		}
		if tried = append(tried, offer); best.layout == nil {
			best.layout, best.widest, p.suspects = l, l, l.stuck
		} else if p.billed(l.fleet) < p.billed(best.fleet) {
			best.layout, best.narrowed = l, narrowing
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
func (p *planner) narrowed(pools []packing.Pool, limits narrowing) []packing.Pool {
	free := p.cluster.fleet.where(func(m *machine) bool { return m.held == "" })
	return lo.Map(pools, func(pool packing.Pool, _ int) packing.Pool {
		own := free.where(func(m *machine) bool { return m.pool == pool.Name })
		for _, l := range limits {
			for _, r := range lo.Ternary(len(own) > 0, own, free).inUse(l.key) {
				r.Values = lo.Union(r.Values, l.besides)
				pool.Requirements = append(slices.Clip(pool.Requirements), r)
			}
		}
		return pool
	})
}
