package packing

import (
	"cmp"
	"slices"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/admission"
)

// plan turns the attempt into the caller's terms.
func (a *attempt) plan() (*Plan, error) {
	plan := &Plan{Skipped: a.skipped, Order: a.podsOf(a.order), Cost: instancetypes.Price(a.cost())}
	relaxed := a.relax()
	var certificate errgroup.Group
	certificate.Go(func() error {
		bound, err := a.lowerBound(relaxed, int64(plan.Cost))
		plan.LowerBound = instancetypes.Price(bound)
		return err
	})
	// Reasons come first: they must see the limits as the first choices left them.
	a.explain(plan)
	for i, node := range a.nodes {
		if pods := a.hosts[i].pods; len(pods) > 0 {
			plan.Existing = append(plan.Existing, ExistingNode{Name: node.name, ProviderID: node.providerID, Pods: a.podsOf(pods)})
		}
	}
	a.listNodes(plan)
	if err := cmp.Or(certificate.Wait(), a.ctx.Err()); err != nil {
		return nil, err
	}
	return plan, nil
}

func (a *attempt) listNodes(plan *Plan) {
	requested := map[string]corev1.ResourceList{}
	var key signature
	choices := a.widen()
	plan.Nodes = slices.Grow(plan.Nodes, len(choices))
	for i, choice := range choices {
		h := a.newHosts()[i]
		s := a.sites[h.site]
		key = key[:0].amounts(h.used).amounts(s.residents.load)
		node := Node{
			Pool: s.kind.pool.Name, NodeClass: s.kind.pool.NodeClass, InstanceType: s.kind.InstanceType, Offering: *s.offering,
			Alternatives: choice.alternatives, Labels: s.kind.labels, Pods: a.podsOf(h.pods),
			Requested: interned(requested, key, func() corev1.ResourceList {
				sum := slices.Clone(h.used)
				sum.Add(s.residents.load, 1)
				return a.resources.list(sum)
			}),
		}
		if h.request != nil {
			node.Request = h.request.Name
		}
		plan.Nodes = append(plan.Nodes, node)
		plan.MaxCost += instancetypes.Price(choice.dearest)
		plan.Estimated = plan.Estimated || s.offering.Estimated
	}
}

func (a *attempt) podsOf(ids []podID) []*corev1.Pod {
	return lo.Map(ids, func(id podID, _ int) *corev1.Pod { return a.pods[id].Pod })
}

func (a *attempt) explain(plan *Plan) {
	if a.isComplete() && len(a.requests) == 0 && len(a.refused) == 0 {
		return
	}
	e := a.newExplainer()
	reasons := make([]*Reason, len(a.classes))
	plan.Unschedulable = slices.Grow(slices.Clone(a.refused), len(a.pods)-len(a.order)-len(a.refused))
	for id, c := range a.classOf {
		if c == nil || a.hostOf[id] != nil || a.ctx.Err() != nil {
			continue
		}
		if reasons[c.id] == nil {
			reasons[c.id] = new(e.explainClass(c))
		}
		plan.Unschedulable = append(plan.Unschedulable, LeftOut{Pod: a.pods[id].Pod, Reason: *reasons[c.id]})
	}
	if len(a.refused) > 0 {
		slices.SortFunc(plan.Unschedulable, func(a, b LeftOut) int {
			return comparePods(pendingPod{admission.Namespace(a.Pod.Namespace), a.Pod.Name, a.Pod}, pendingPod{admission.Namespace(b.Pod.Namespace), b.Pod.Name, b.Pod})
		})
	}
	bought := lo.CountValuesBy(a.newHosts(), func(h *host) *request { return h.request })
	for _, r := range a.requests {
		if bought[r] < r.Count {
			plan.Unmet = append(plan.Unmet, UnmetRequest{Name: r.Name, Missing: r.Count - bought[r], Reason: e.explainRequest(r)})
		}
	}
}
