package provisioning

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/internal/podindex"
)

var errPartOfGang = errors.New("the rest of its gang is not being launched")

func partOfGang(nodes []packing.Node) Failed {
	return Failed{Planned: nodes, Err: fmt.Errorf("%s of the plan: %w", counted(len(nodes), "node"), errPartOfGang)}
}

// admitted asks a gate about each node, and about those of a gang together.
func admitted(nodes []packing.Node, admits func(...packing.Node) bool) []packing.Node {
	byGang := lo.GroupBy(lo.Filter(nodes, func(node packing.Node, _ int) bool { return len(node.Gangs) > 0 }), func(node packing.Node) types.NamespacedName { return node.Gangs[0] })
	verdicts := map[types.NamespacedName]bool{}
	return lo.Filter(nodes, func(node packing.Node, _ int) bool {
		if len(node.Gangs) == 0 {
			return admits(node)
		}
		if !lo.HasKey(verdicts, node.Gangs[0]) {
			verdicts[node.Gangs[0]] = admits(byGang[node.Gangs[0]]...)
		}
		return verdicts[node.Gangs[0]]
	})
}

// releasePartialGangs gives back what a new plan has left of gangs' launches, and reports whether to plan again.
func (r *round) releasePartialGangs(plan *packing.Plan) bool {
	v := r.view
	partial := len(v.gangs) > 0 && len(v.templates) > 0 && !r.plansHeadroom()
	for pod, reason := range r.waiting.pods {
		passing := reason.Code == ReasonRestart || reason.Code == ReasonSettling || reason.Code == ReasonImageUnknown
		partial = partial || passing && v.groups.Of(pod) != nil
	}
	r.gangs.planned = plan.Gangs
	findings := r.gangs.unwanted(v, r.tracker, r.assignments, partial)
	// One node that failed to join is too little to leave a domain for, once the others have.
	if slices.ContainsFunc(findings, func(f finding) bool { return f.machine.awaitsGang(v) }) && r.joining.excuseAll(v) {
		return true
	}
	r.letRidersOff(findings)
	for _, f := range findings {
		// A shortage has rests of its own. Any other cause must not make us buy and give back for ever.
		if f.machine.progress < registered && len(r.out.result.Failed) > 0 {
			r.ration.refund(f.machine)
		}
	}
	r.dispatch(findings)
	return len(findings) > 0
}

// letRidersOff rests the gangs that leave ready nodes on which other pods have waited for them. Those
// then get nodes of their own, and do not wait through one failed start after another.
func (r *round) letRidersOff(findings []finding) {
	v := r.view
	joined := lo.FilterSliceToMap(findings, func(f finding) (*machine, bool, bool) { return f.machine, true, f.machine.awaitsGang(v) })
	if !slices.ContainsFunc(v.pending, func(pod *corev1.Pod) bool {
		return joined[r.assignments.placeOf(pod).machine] && v.groups.Of(pod) == nil
	}) {
		return
	}
	for _, pod := range v.pending {
		if group := v.groups.Of(pod); group != nil && joined[r.ration.tallies[podindex.IDOf(pod)].latest] {
			r.launcher.availability.gangs.rest(v, group.Name)
		}
	}
}

func (r *round) endDelays(d delays) {
	for _, name := range d.gangs {
		r.launcher.availability.gangs.rest(r.view, name)
		r.out.wakeIn(soon)
	}
	r.dispatch(lo.UniqBy(d.findings, func(f finding) *machine { return f.machine }))
}

// wholeGangs returns the nodes of a caller's plan, but for those of the gangs that it has cut short.
func (r *round) wholeGangs(plan *packing.Plan, nodes []packing.Node) []packing.Node {
	for len(plan.Gangs) > 0 {
		placed := lo.Keyify(slices.Concat(
			lo.FlatMap(nodes, func(node packing.Node, _ int) []*corev1.Pod { return node.Pods }),
			lo.FlatMap(plan.Existing, func(node packing.ExistingNode, _ int) []*corev1.Pod { return node.Pods })))
		cut := lo.FilterSliceToMap(plan.Gangs, func(gang packing.PlannedGang) (types.NamespacedName, bool, bool) {
			return gang.Name, true, lo.CountBy(gang.Pods, func(pod *corev1.Pod) bool { return lo.HasKey(placed, pod) }) < gang.Needed
		})
		dropped, kept := lo.FilterReject(nodes, func(node packing.Node, _ int) bool {
			return slices.ContainsFunc(node.Gangs, func(gang types.NamespacedName) bool { return cut[gang] })
		})
		if nodes = kept; len(dropped) == 0 {
			break
		}
		r.out.result.Failed = append(r.out.result.Failed, partOfGang(dropped))
	}
	r.gangs.planned = lo.UniqBy(slices.Concat(plan.Gangs, r.gangs.planned), func(gang packing.PlannedGang) types.NamespacedName { return gang.Name })
	return nodes
}

// reviewGangs stands in for a round's own plan where the caller has made one, which may not know of all gangs.
func (r *round) reviewGangs(ctx context.Context) {
	if r.gangs.planned = nil; slices.ContainsFunc(r.tracker.all(), func(m *machine) bool { return m.assembling(r.view) }) {
		r.plan(ctx)
	}
}
