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

// planner plans a cluster's pods from nothing, under one set of rules after another.
type planner struct {
	cluster    *cluster
	commitment Commitment
	progress   progress
	// base has only the pools that may buy, and a controller for every pod.
	base packing.Input
	// suspects are the nodes that an earlier layout had to keep.
	suspects fleet
}

func newPlanner(c *cluster, commitment Commitment, progress progress) *planner {
	base := c.input
	base.Cache, base.Unavailable = new(packing.Cache), nil
	base.Pools = lo.Filter(base.Pools, func(pool packing.Pool, _ int) bool { return c.kinds[pool.Name] != Replaced })
	base.Cluster.Pods = lo.Map(base.Cluster.Pods, func(pod *corev1.Pod, _ int) *corev1.Pod { return recreated(pod) })
	return &planner{cluster: c, commitment: commitment, progress: progress, base: base}
}

func (p *planner) pack(ctx context.Context, in packing.Input) (*packing.Plan, error) {
	in.Cluster.Pods = slices.Concat(in.Cluster.Pods, p.cluster.succeeded)
	return packing.Pack(ctx, in)
}

// layout is a set of nodes that holds every pod.
type layout struct {
	fleet fleet
	// guests has the pods that move to the nodes that stay.
	guests []packing.ExistingNode
	// leftOut has the pods that no pool could take, and stuck their nodes, which are in the fleet.
	leftOut []packing.LeftOut
	stuck   fleet
	// bound is what no layout under the same rules costs less than, before any Savings Plan.
	bound Money
}

// seated returns the fleet with the guests among its pods.
func (l *layout) seated() fleet {
	guests := lo.KeyBy(l.guests, func(node packing.ExistingNode) string { return node.Name })
	return lo.Map(l.fleet, func(m *machine, _ int) *machine {
		if m.node != nil {
			m = new(*m)
			m.pods = slices.Concat(m.pods, guests[m.node.Name].Pods)
		}
		return m
	})
}

// maxAttempts bounds the plans for one layout. Each node that stays uses up limits, and may leave more pods out.
const maxAttempts = 5

// layOut replaces every node that is not held. One with a pod that gets no new place stays, with all its pods.
func (p *planner) layOut(ctx context.Context, in packing.Input) (*layout, error) {
	stuck, err := p.stillStuck(ctx, in)
	if err != nil {
		return nil, err
	}
	l := &layout{}
	stays := func(m *machine, _ int) bool { return m.held != "" || stuck[m.node.Name] }
	for range maxAttempts {
		staying, leaving := lo.FilterReject(p.cluster.fleet, stays)
		in.Leaving = leaving.names()
		plan, err := p.pack(ctx, in)
		if err != nil {
			return nil, err
		}
		left := slices.Concat(plan.Unschedulable, plan.Skipped)
		if len(left) == 0 {
			l.stuck = staying.where(func(m *machine) bool { return m.held == "" })
			l.fleet, l.guests, l.bound = p.purchase(staying, plan, in), plan.Existing, staying.cost()+Money(plan.LowerBound)
			return l, nil
		}
		for _, out := range left {
			stuck[out.Pod.Spec.NodeName] = true
		}
		l.leftOut = append(l.leftOut, left...)
	}
	l.fleet, l.stuck = p.cluster.fleet, p.cluster.fleet.where(func(m *machine) bool { return m.held == "" })
	l.bound = l.fleet.cost()
	return l, nil
}

// stillStuck tries the suspects alone, which is quick, and mostly saves a whole attempt.
func (p *planner) stillStuck(ctx context.Context, in packing.Input) (map[string]bool, error) {
	if in.Leaving = p.suspects.names(); len(in.Leaving) == 0 {
		return map[string]bool{}, nil
	}
	plan, err := p.pack(ctx, in)
	if err != nil {
		return nil, err
	}
	return lo.FilterSliceToMap(plan.Unschedulable, func(left packing.LeftOut) (string, bool, bool) {
		return left.Pod.Spec.NodeName, true, !left.Reason.Temporary
	}), nil
}

// purchase adds a plan's nodes to a fleet. The packer knows nothing of a commitment, so
// spot nodes are bought on demand instead for as long as that lowers the bill.
func (p *planner) purchase(staying fleet, plan *packing.Plan, in packing.Input) fleet {
	type swap struct {
		machine  *machine
		onDemand instancetypes.Offering
	}
	var swaps []swap
	all, pools := slices.Clone(staying), lo.SliceToMap(in.Pools, func(pool packing.Pool) (string, hardware) { return pool.Name, hardwareOf(pool) })
	for i := range plan.Nodes {
		node := &plan.Nodes[i]
		m := bought(node)
		if all = append(all, m); p.commitment.Hourly == 0 || m.market != instancetypes.Spot || lo.SomeBy(node.Pods, mindsMarket) {
			continue
		}
		if o, found := lo.Find(node.InstanceType.Offerings, func(o instancetypes.Offering) bool {
			return o.CapacityType == instancetypes.OnDemand && o.Zone == node.Offering.Zone && !o.Unavailable && pools[node.Pool].allowsOffering(&o)
		}); found {
			swaps = append(swaps, swap{m, o})
		}
	}
	// Those that spot makes the least cheaper go first, and then the largest.
	slices.SortStableFunc(swaps, func(a, b swap) int {
		share := func(s swap) Money { return 100 * s.machine.price / Money(max(s.onDemand.Price, 1)) }
		return cmp.Or(cmp.Compare(share(b), share(a)), cmp.Compare(b.onDemand.Price, a.onDemand.Price))
	})
	usage := all.coverable().cost()
	for _, s := range swaps {
		if m, price := s.machine, Money(s.onDemand.Price); p.commitment.charge(usage+price)-p.commitment.charge(usage) < m.price {
			m.market, m.price, m.estimated, m.coverable = instancetypes.OnDemand, price, s.onDemand.Estimated, true
			usage += price
		}
	}
	return all
}

func mindsMarket(pod *corev1.Pod) bool {
	return slices.Contains(selectedKeys(&pod.Spec), instancetypes.LabelCapacityType) ||
		lo.SomeBy(pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool { return c.TopologyKey == instancetypes.LabelCapacityType })
}
