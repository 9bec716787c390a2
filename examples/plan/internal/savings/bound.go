package savings

import (
	"context"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/packing"
)

// lowerBound returns the nodes that the fresh plan keeps, and a line for each pool with the
// least that its other pods could cost. The packer proves one bound for all pods, so each
// pool's pods are planned alone too, and those bounds are lowered until they sum to no more.
func (p *planner) lowerBound(ctx context.Context, fresh *choice, ceiling Money) (fleet, error) {
	stuck := lo.Keyify(fresh.widest.stuck)
	kept, free := lo.FilterReject(fresh.fleet, func(m *machine, _ int) bool { return m.held != "" || lo.HasKey(stuck, m) })
	total := min(fresh.widest.bound, ceiling) - kept.cost()
	if total < 0 {
		// Scale-down has given back a node that the fresh plan could not.
		kept, free = lo.FilterReject(fresh.fleet, func(m *machine, _ int) bool { return m.held != "" })
		total = min(fresh.widest.bound, ceiling) - kept.cost()
	}
	pools := lo.PartitionBy(free, func(m *machine) string { return m.pool })
	bounds := make([]float64, len(pools))
	for i, pool := range pools {
		p.progress.stepf("lower bound, pool %d of %d", i+1, len(pools))
		bound := total
		if len(pools) > 1 {
			plan, err := p.pack(ctx, p.alone(pool))
			if err != nil {
				return nil, err
			}
			bound = Money(plan.LowerBound)
		}
		bounds[i] = float64(min(bound, pool.cost()))
	}
	lines := slices.Clone(kept)
	for i, share := range apportion(max(0, min(total, Money(lo.Sum(bounds)))), bounds) {
		lines = append(lines, &machine{pool: pools[i][0].pool, price: share, estimated: pools[i].bill().Estimated, coverable: true})
	}
	return lines, nil
}

// alone returns a cluster of only some machines' pods, on nodes that are all leaving.
func (p *planner) alone(f fleet) packing.Input {
	in := p.base
	in.Cluster.Pods = lo.FlatMap(f, func(m *machine, _ int) []*corev1.Pod {
		return lo.Map(m.pods, func(pod *corev1.Pod, _ int) *corev1.Pod { return recreated(pod) })
	})
	in.Leaving = p.cluster.fleet.names()
	return in
}
