package savings

import (
	"cmp"
	"context"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

const (
	// constraintWork is the most constraints times pods.
	constraintWork = 600_000
	// noise is the part of a bill, as one in so many, by which two plans of like inputs differ anyway.
	noise = 200
)

// negligible is the noise of a bill, and no less than a dollar a month.
func negligible(bill Money) Money { return max(bill/noise, Money(instancetypes.Dollar)/HoursInMonth) }

// trial is a rule that the cluster has.
type trial struct {
	rule
	Constraint
	// reach is the number of pods under the rule.
	reach int
}

// priceConstraints plans without each rule in turn. It returns the names of those that it had no work left for.
func (p *planner) priceConstraints(ctx context.Context, fresh *choice) (priced []Constraint, untried []string, err error) {
	trials := p.trials()
	most := min(p.cluster.allowance(constraintWork, 6, 60), len(trials))
	// A pod's choice of hardware costs nothing while its pool has no other, so it is lifted after the pool's.
	type outcome struct {
		input packing.Input
		bill  Bill
	}
	afterPools := map[string]outcome{}
	priced = []Constraint{}
	for i, t := range trials[:most] {
		p.progress.stepf("planning without constraint %d of %d", i+1, most)
		from, further := afterPools[t.key]
		if !further {
			from = outcome{p.base, p.commitment.bill(fresh.fleet)}
		}
		in, _, _ := t.lift(from.input)
		// Like is compared with like: the pools stay as narrow as in the fresh plan, where that is not in the way.
		alike := in
		alike.Pools = p.narrowed(in.Pools, lo.Reject(fresh.narrowed, func(l limit, _ int) bool { return l.key == t.key || ofType(l.key) && ofType(t.key) }))
		l, err := p.layOut(ctx, alike)
		if err != nil {
			return nil, nil, err
		}
		bill := p.commitment.bill(l.fleet)
		if saving := from.bill.Cost - bill.Cost; saving > negligible(p.billed(fresh.fleet)) {
			t.Cost, t.Estimated, t.Further = saving, bill.Estimated || from.bill.Estimated, further
		} else {
			bill = from.bill
		}
		if priced = append(priced, t.Constraint); t.pool != nil && t.key != "" {
			afterPools[t.key] = outcome{in, bill}
		}
	}
	slices.SortStableFunc(priced, func(a, b Constraint) int { return cmp.Compare(b.Cost, a.Cost) })
	return priced, lo.Map(trials[most:], func(t trial, _ int) string { return t.name }), nil
}

// trials returns the rules that rule something out: pools' choices of hardware first, and then by reach.
func (p *planner) trials() (trials []trial) {
	podsIn := map[string]int{}
	for _, m := range p.cluster.fleet {
		podsIn[m.pool] += len(m.pods)
	}
	for _, r := range rulesOf(p.base) {
		in, pools, pods := r.lift(p.base)
		t := trial{rule: r, Constraint: Constraint{Name: r.name, Pools: pools}, reach: len(pods) + lo.SumBy(pools, func(name string) int { return podsIn[name] })}
		t.Workloads = lo.Uniq(lo.Map(pods, func(pod *corev1.Pod, _ int) string { return workloadOf(pod).String() }))
		slices.Sort(t.Workloads)
		if r.pool != nil && r.key != "" {
			t.Pools, t.reach = p.widened(in, pools, r.key), len(p.base.Cluster.Pods)+1
		}
		if len(t.Pools)+len(pods) > 0 {
			trials = append(trials, t)
		}
	}
	slices.SortStableFunc(trials, func(a, b trial) int { return cmp.Compare(b.reach, a.reach) })
	return trials
}

// widened returns those of the pools that gain something to buy. On demand is no gain to a pool of spot.
func (p *planner) widened(lifted packing.Input, pools []string, key string) []string {
	return lo.Filter(pools, func(name string, _ int) bool {
		i := slices.IndexFunc(lifted.Pools, func(pool packing.Pool) bool { return pool.Name == name })
		after := lifted.Pools[i]
		if key == instancetypes.LabelCapacityType {
			after.Requirements = append(slices.Clip(after.Requirements), instancetypes.Requirement{Key: key, Operator: instancetypes.NotIn, Values: []string{string(instancetypes.OnDemand)}})
		}
		return !offerOf(after, lifted).within(offerOf(p.base.Pools[i], p.base))
	})
}
