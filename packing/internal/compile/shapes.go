package compile

import (
	"context"

	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing/internal/constraint"
	"github.com/fleetpack/fleetpack/packing/internal/reason"
	"github.com/fleetpack/fleetpack/packing/internal/signature"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// cancelCheckInterval is the number of cheap steps between looks at the context.
const cancelCheckInterval = 1024

// shape is what pods share before they are matched against the constraints.
type shape struct {
	needs    *Needs
	requests kube.Amounts
	priority int32
	// class is the last that a pod of this shape fell in, and matches what that pod matched.
	class   *Class
	matches *constraint.Matches
}

// shapes sorts the pods to place.
type shapes struct {
	// of has the shape of each pod, or nil for one that is refused.
	of        []*shape
	needs     []*Needs
	refused   []LeftOut
	resources target.Resources
}

// readShapes allocates only for a shape that is new.
func readShapes(ctx context.Context, pods []*Pod, reader constraint.Reader, options *Options) (*shapes, error) {
	s := &shapes{of: make([]*shape, len(pods)), resources: target.CommonResources()}
	needsByKey, shapesByKey := map[string]*Needs{}, map[string]*shape{}
	asks := &constraint.Asks{}
	for id, pod := range pods {
		if id%cancelCheckInterval == 0 && ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if pod.fault != nil {
			s.refused = append(s.refused, LeftOut{pod, &reason.Reason{Code: reason.InvalidPod, Message: pod.fault.Error()}})
			continue
		}
		*asks = constraint.Asks{Key: asks.Key[:0], Conditions: asks.Conditions[:0], Requests: kube.Amounts{Others: asks.Requests.Others[:0]}}
		asks.Requests.Add(&pod.Requests)
		if refusal := reader.Ask(&pod.Pod, asks); refusal != nil {
			s.refused = append(s.refused, LeftOut{pod, refusal})
			continue
		}
		architectures := ask(pod.Spec, options.ImageArchitectures, asks)
		needs := signature.Intern(needsByKey, asks.Key, func() *Needs {
			n := newNeeds(pod, architectures, asks.Conditions)
			n.id, n.demand, s.needs = len(s.needs), asks.Demand, append(s.needs, n)
			return n
		})
		var priority int32
		if pod.Spec.Priority != nil {
			priority = *pod.Spec.Priority
		}
		asks.Key = signAmounts(asks.Key[:0].Number(int64(needs.id)).Number(int64(priority)), &asks.Requests)
		s.of[id] = signature.Intern(shapesByKey, asks.Key, func() *shape {
			s.resources = s.resources.With(&asks.Requests)
			return &shape{needs: needs, requests: asks.Requests.Clone(), priority: priority}
		})
	}
	return s, nil
}
