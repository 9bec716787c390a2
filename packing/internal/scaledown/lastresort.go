package scaledown

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing/internal/compile"
	"github.com/fleetpack/fleetpack/packing/internal/placement"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// step begins a merger of more nodes than their budget lets go at once, where no smaller
// one pays: two small nodes often cost just what one of twice the size does. It buys the
// node for them all, and later decisions find that the others' pods fit there.
func (s *search) step(ctx context.Context) error {
	d := s.decision
	if !d.survey.options.MergeInSteps || d.world.shrunk || len(d.world.arrivals) > 0 {
		return nil
	}
	nodes := s.shortlist(func(n *node) bool { return n.quiet && !n.tangled && s.room(n) < fewNodes })
	sets := lo.Filter(promising(d.survey, s.scales.shapes, nodes, func(*node) int { return fewNodes }), func(m set, _ int) bool {
		return len(m.nodes) > s.room(m.nodes[0]) && lo.EveryBy(m.nodes, func(n *node) bool { return n.pool == m.nodes[0].pool })
	})
	for _, m := range sets[:min(len(sets), 2)] {
		whole, err := s.weigh(ctx, m.nodes)
		if err != nil {
			return err
		}
		if len(whole.blockers) > 0 || len(whole.Replacements) != 1 {
			continue
		}
		// Only nodes with a pod for the new one go first, or it would be given back as empty.
		first := d.admit(lo.Filter(whole.nodes, func(n *node, _ int) bool { return lo.Some(whole.Replacements[0].Pods, n.evicted) }), s.rule, fewNodes)
		if len(first) > 0 && whole.withinLimits(lo.Without(whole.nodes, first...)) {
			d.accept(whole.part(first, s.rule))
			break
		}
	}
	return nil
}

// withinLimits reports whether the pool can have the trial's one replacement while some of its nodes stay.
func (t *trial) withinLimits(staying []*node) bool {
	replacement := &t.Replacements[0]
	return lo.EveryBy(replacement.Pool.Budgets, func(limit target.Limit) bool {
		left := t.problem.Budgets[limit.Budget]
		for _, n := range staying {
			if n.Pool == replacement.Pool {
				left -= t.problem.Cluster.Charge(limit, n.Node)
			}
		}
		return lo.EveryBy(replacement.Alternatives, func(a instancetypes.Alternative) bool {
			return limit.ChargeForType(a.InstanceType) <= left
		})
	})
}

// part returns the trial with its one replacement, but only some of its nodes.
func (t *trial) part(nodes []*node, r *rule) *trial {
	part, moving := newTrial(nodes, r), lo.FlatMap(nodes, func(n *node, _ int) []*compile.Pod { return n.evicted })
	moves := func(pod *compile.Pod, _ int) bool { return slices.Contains(moving, pod) }
	replacement := t.Replacements[0]
	var later []*compile.Pod
	replacement.Pods, later = lo.FilterReject(replacement.Pods, moves)
	replacement.Requested = lo.MapValues(replacement.Requested, func(amount resource.Quantity, name corev1.ResourceName) resource.Quantity {
		return kube.Quantity(name, kube.Amount(name, amount)-lo.SumBy(later, func(pod *compile.Pod) int64 { return pod.Requests.Of(name) }))
	})
	part.Replacements, part.LaterSaving = []placement.Node{replacement}, t.price()-part.price()
	for _, existing := range t.Existing {
		if existing.Pods = lo.Filter(existing.Pods, moves); len(existing.Pods) > 0 {
			part.Existing = append(part.Existing, existing)
		}
	}
	if len(nodes) < len(t.nodes) {
		part.Message += fmt.Sprintf(", as the first step in merging %d nodes", len(t.nodes))
	}
	return part
}

// venture takes the most promising tight fit, among nodes at rest. The cheapest plans
// sort pods by shape, which the scheduler does not, so safe moves alone can come to
// rest far above them. Within a tenth of a fresh plan, the cluster is left alone.
func (s *search) venture(ctx context.Context) error {
	d := s.decision
	if d.survey.options.AvoidTightFits || d.world.moved {
		return nil
	}
	var best *trial
	var most money
	for _, t := range s.scales.tight {
		if gain := d.survey.accountOf(t.nodes, purchase{t.price() - s.scales.likelySaving(t), t.purchase(d.survey).room}).gain(); gain > most && s.mayAllGo(t.nodes) {
			best, most = t, gain
		}
	}
	if best == nil {
		return nil
	}
	all, err := d.world.try(ctx, s.queue, s.rule)
	if err != nil {
		return err
	}
	all.tally()
	for _, blocker := range all.blockers {
		all.Saving -= d.survey.find([]string{blocker.Node})[0].price()
	}
	if all.Saving*10 >= all.price() {
		best.Message += ", in a tight fit"
		d.accept(best)
	}
	return nil
}
