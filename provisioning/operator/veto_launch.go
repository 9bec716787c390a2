package operator

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/packing"
)

// ReasonVetoed is a pod or a request whose node [Options.VetoLaunch] refused.
const ReasonVetoed packing.ReasonCode = "Vetoed"

// withoutVetoed returns a copy of the plan that leaves out the refused nodes, and their gangs whole.
func withoutVetoed(ctx context.Context, plan *packing.Plan, veto func(context.Context, *packing.Plan, packing.Node) error) *packing.Plan {
	if plan == nil {
		return &packing.Plan{}
	}
	refusals := make([]error, len(plan.Nodes))
	for i, node := range plan.Nodes {
		refusals[i] = veto(ctx, plan, node)
	}
	if errors.Join(refusals...) == nil {
		return plan
	}
	gangs := spreadOverGangs(plan.Nodes, refusals)
	rest := &remainder{Plan: packing.Plan{
		Skipped: plan.Skipped, Unschedulable: slices.Clone(plan.Unschedulable), Unmet: slices.Clone(plan.Unmet), Estimated: plan.Estimated,
	}, left: map[*corev1.Pod]bool{}}
	for i, node := range plan.Nodes {
		if refusals[i] == nil {
			rest.keep(node)
		} else {
			rest.leavePods(node.Pods, refusals[i])
			rest.leaveRequest(node.Request, refusals[i])
		}
	}
	for _, gang := range plan.Gangs {
		if refusal := gangs[gang.Name]; refusal != nil {
			rest.leavePods(gang.Pods, refusal)
		} else {
			rest.Gangs = append(rest.Gangs, gang)
		}
	}
	for _, node := range plan.Existing {
		if node.Pods = rest.placed(node.Pods); len(node.Pods) > 0 {
			rest.Existing = append(rest.Existing, node)
		}
	}
	rest.Order = rest.placed(plan.Order)
	return &rest.Plan
}

// spreadOverGangs refuses each node that shares a gang with a refused one, and returns those gangs.
func spreadOverGangs(nodes []packing.Node, refusals []error) map[types.NamespacedName]error {
	gangs := map[types.NamespacedName]error{}
	for known := -1; known < len(gangs); {
		known = len(gangs)
		for i, node := range nodes {
			for _, gang := range node.Gangs {
				if refusals[i] == nil {
					refusals[i] = gangs[gang]
				}
			}
			for _, gang := range node.Gangs {
				if refusals[i] != nil && gangs[gang] == nil {
					gangs[gang] = refusals[i]
				}
			}
		}
	}
	return gangs
}

// remainder is what the vetoes leave of a plan.
type remainder struct {
	packing.Plan
	left map[*corev1.Pod]bool
}

func (r *remainder) keep(node packing.Node) {
	dearest := node.Offering.Price
	for _, alternative := range node.Alternatives {
		for _, offering := range alternative.Offerings {
			dearest = max(dearest, offering.Price)
		}
	}
	r.Nodes, r.Cost, r.MaxCost = append(r.Nodes, node), r.Cost+node.Offering.Price, r.MaxCost+dearest
}

func (r *remainder) leavePods(pods []*corev1.Pod, refusal error) {
	for _, pod := range r.placed(pods) {
		r.left[pod] = true
		r.Unschedulable = append(r.Unschedulable, packing.LeftOut{Pod: pod, Reason: vetoed(refusal)})
	}
}

func (r *remainder) leaveRequest(name string, refusal error) {
	if at := slices.IndexFunc(r.Unmet, func(unmet packing.UnmetRequest) bool { return unmet.Name == name }); at >= 0 {
		r.Unmet[at].Missing++
	} else if name != "" {
		r.Unmet = append(r.Unmet, packing.UnmetRequest{Name: name, Missing: 1, Reason: vetoed(refusal)})
	}
}

func (r *remainder) placed(pods []*corev1.Pod) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return r.left[pod] })
}

func vetoed(refusal error) packing.Reason {
	return packing.Reason{Code: ReasonVetoed, Temporary: true, Message: "a node for it was vetoed: " + refusal.Error()}
}
