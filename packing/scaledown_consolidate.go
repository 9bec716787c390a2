package packing

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/eviction"
	"github.com/fleetpack/fleetpack/packing/internal/rehearsal"
)

// shrinkSearch looks for sets of nodes whose pods can run for less. It makes a
// bounded number of plans, so its time grows only with the cost of one.
type shrinkSearch struct {
	*shrinker
	// queue has the most wasteful node first.
	queue []*shrinkNode
	plans int
}

// shrinkMaxNodes is the most nodes that one consolidation replaces.
const shrinkMaxNodes = 100

func (s *shrinker) consolidate(ctx context.Context) error {
	// An empty node that only waits for its time or its turn is going too.
	for _, n := range s.ours {
		stays := func(b Blocker) bool { return b.Code != BlockedTooSoon && b.Code != BlockedBudget }
		n.closed = n.closed || n.reason == DisruptionEmpty && !slices.ContainsFunc(n.blockers, stays)
	}
	search := &shrinkSearch{shrinker: s, queue: s.candidates(DisruptionUnderutilized)}
	search.rank()
	// Small clusters are cheap to plan, and are searched harder.
	search.plans = min(max(100_000/(len(s.world.pods)+1), 16), 64)
	for _, stage := range []func(context.Context) error{search.many, search.singles, search.pairs} {
		if err := stage(ctx); err != nil {
			return err
		}
	}
	s.explain(search.queue, DisruptionUnderutilized)
	return nil
}

// rank sorts the queue by how much of each node's price its pods need, were they
// charged only for their share of the type that suits them best.
func (s *shrinkSearch) rank() {
	type market struct {
		pool         *shrinkPool
		architecture instancetypes.Architecture
		capacityType instancetypes.CapacityType
	}
	rates := map[market][]shrinkRate{}
	needed := make(map[*shrinkNode]instancetypes.Price, len(s.queue))
	for _, n := range s.queue {
		key := market{n.pool, n.instanceType.Architecture(), n.offering.CapacityType}
		if _, known := rates[key]; !known {
			rates[key] = n.rates()
		}
		least := n.price() * instancetypes.Price(n.used.Share(rehearsal.SizeOf(n.Status.Allocatable)))
		for _, rate := range rates[key] {
			least = min(least, rate.price*instancetypes.Price(n.used.Share(rate.size)))
		}
		needed[n] = least / max(n.price(), 1)
		if n.price() == 0 {
			needed[n] = 2 * rehearsal.Whole
		}
	}
	slices.SortStableFunc(s.queue, func(a, b *shrinkNode) int { return cmp.Compare(needed[a], needed[b]) })
}

type shrinkRate struct {
	size  rehearsal.Size
	price instancetypes.Price
}

// rates lists the types of the node's kind that its pool could launch.
func (n *shrinkNode) rates() []shrinkRate {
	var rates []shrinkRate
	for _, t := range n.pool.types {
		if t.Architecture() != n.instanceType.Architecture() || t.Burstable || t.Exclusion != nil {
			continue
		}
		ruledOut := func(r instancetypes.Requirement) bool {
			value, present := t.Labels[r.Key]
			return present && !r.Allows(value, true)
		}
		i := slices.IndexFunc(t.Offerings, func(o instancetypes.Offering) bool { return o.CapacityType == n.offering.CapacityType })
		if i >= 0 && !slices.ContainsFunc(n.pool.Requirements, ruledOut) {
			rates = append(rates, shrinkRate{rehearsal.SizeOf(t.Allocatable), t.Offerings[i].Price})
		}
	}
	return rates
}

// many replaces the head of the queue, as often as that pays. It leaves a part of
// the plans to the other stages.
func (s *shrinkSearch) many(ctx context.Context) error {
	reserve := s.plans / 3
	for queue := slices.Clone(s.queue); s.plans > reserve; {
		var best *shrinkTrial
		nodes := s.admit(queue, DisruptionUnderutilized, shrinkMaxNodes)
		for (len(nodes) > 1 || best != nil && len(best.nodes) > 1) && s.plans > reserve {
			trial, err := s.weigh(ctx, nodes)
			if err != nil {
				return err
			}
			if len(trial.blockers) == 0 && (best == nil || s.gain(trial) >= s.gain(best)) {
				best = trial
			} else if best != nil {
				break
			}
			if slices.ContainsFunc(nodes, trial.blames) && len(nodes) > 2 {
				queue = slices.DeleteFunc(queue, trial.blames)
				nodes = s.admit(queue, DisruptionUnderutilized, len(nodes)-1)
			} else {
				nodes = nodes[:(len(nodes)+1)/2]
			}
		}
		if best == nil {
			break
		}
		s.accept(best)
	}
	return nil
}

// gain is the saving beyond the minimum, so that each node must pay for its own disruption.
func (s *shrinkSearch) gain(t *shrinkTrial) instancetypes.Price {
	return t.Saving - s.options.minSaving(t.price())
}

// singles tries the nodes one by one, which also shows what keeps each.
func (s *shrinkSearch) singles(ctx context.Context) error {
	head := min(s.plans/2, len(s.queue))
	for _, n := range slices.Concat(s.queue[:head], s.rotated(s.queue[head:])) {
		if s.plans <= 0 {
			break
		}
		if n.proposed || len(s.waits(s.quota, n, DisruptionUnderutilized)) > 0 {
			continue
		}
		if err := s.offer(ctx, n); err != nil {
			return err
		}
	}
	return nil
}

// pairs tries two nodes at a time, the most wasteful first.
func (s *shrinkSearch) pairs(ctx context.Context) error {
	const among = 12
	queue := s.queue[:min(len(s.queue), among)]
	for j, second := range queue {
		for _, first := range queue[:j] {
			if s.plans <= 0 || len(s.admit([]*shrinkNode{first, second}, DisruptionUnderutilized, 2)) < 2 {
				continue
			}
			if err := s.offer(ctx, first, second); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *shrinkSearch) offer(ctx context.Context, nodes ...*shrinkNode) error {
	trial, err := s.weigh(ctx, nodes)
	switch {
	case err != nil:
		return err
	case len(trial.blockers) == 0:
		s.accept(trial)
	case len(nodes) == 1:
		nodes[0].keep(DisruptionUnderutilized, trial.blockers...)
	}
	return nil
}

// weigh makes a trial that saves the minimum and leaves the scheduler enough room.
// If the gaps on other nodes are too tight for that, it tries new nodes alone.
func (s *shrinkSearch) weigh(ctx context.Context, nodes []*shrinkNode) (*shrinkTrial, error) {
	var tight *shrinkTrial
	for _, newOnly := range []bool{false, true} {
		s.plans--
		trial, err := s.try(ctx, nodes, DisruptionUnderutilized, newOnly)
		if err != nil {
			return nil, err
		}
		if len(trial.blockers) == 0 {
			s.secureSaving(trial)
		}
		if len(trial.blockers) > 0 {
			return cmp.Or(tight, trial), nil
		}
		pod := s.rehearse(trial)
		if pod == nil {
			return trial, nil
		}
		trial.block(BlockedNoRoom, "the pods fit so tightly that the scheduler could leave pod %s without room", eviction.Name(pod))
		trial.blockers[0].Pod = pod
		if tight = cmp.Or(tight, trial); len(trial.Existing) == 0 {
			break
		}
	}
	return tight, nil
}

// rehearse returns a pod that the scheduler might strand. A node would be bought
// for it, which could undo the saving and start the same consolidation again.
func (s *shrinker) rehearse(t *shrinkTrial) *corev1.Pod {
	var hosts []rehearsal.Host
	planned := map[types.NamespacedName]int{}
	host := func(node *corev1.Node, allocatable corev1.ResourceList, used rehearsal.Size, pods []*corev1.Pod) {
		for _, pod := range pods {
			planned[eviction.Name(pod)] = len(hosts)
		}
		hosts = append(hosts, rehearsal.Host{Node: node, Allocatable: rehearsal.SizeOf(allocatable), Used: used})
	}
	arriving := map[string][]*corev1.Pod{}
	for _, existing := range t.Existing {
		arriving[existing.Name] = existing.Pods
	}
	for _, n := range s.nodes {
		if n.open() && !slices.Contains(t.nodes, n) {
			host(n.Node, n.Status.Allocatable, n.used, arriving[n.Name])
		}
	}
	for _, node := range t.Replacements {
		daemons := rehearsal.SizeOf(node.Requested)
		for _, pod := range node.Pods {
			daemons = daemons.Minus(rehearsal.Requests(pod))
		}
		host(s.standIn(node.launching("")), node.InstanceType.Allocatable, daemons, node.Pods)
	}
	var guests []rehearsal.Guest
	for _, n := range t.nodes {
		for _, pod := range n.evicted {
			if at, moves := planned[eviction.Name(pod)]; moves {
				guests = append(guests, rehearsal.Guest{Pod: pod, Size: rehearsal.Requests(pod), Planned: at})
			}
		}
	}
	return rehearsal.Stranded(hosts, guests)
}
