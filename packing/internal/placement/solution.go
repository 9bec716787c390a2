package placement

import (
	"cmp"
	"context"
	"slices"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing/internal/compile"
	"github.com/fleetpack/fleetpack/packing/internal/reason"
	"github.com/fleetpack/fleetpack/packing/internal/signature"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// Solution is a packing.Plan in the terms of its problem. Package packing says what the fields mean.
type Solution struct {
	Problem       *compile.Problem
	Nodes         []Node
	Existing      []Existing
	Unschedulable []compile.LeftOut
	Unmet         []Unmet
	Gangs         []Gang
	Order         []*compile.Pod

	Cost, MaxCost, LowerBound instancetypes.Price
	Estimated                 bool
}

// Node is a node to launch.
type Node struct {
	Pool         *target.Pool
	Request      string
	InstanceType *instancetypes.InstanceType
	Offering     instancetypes.Offering
	Alternatives []instancetypes.Alternative
	Labels       map[string]string
	Pods         []*compile.Pod
	Gangs        []types.NamespacedName
	Requested    corev1.ResourceList
}

// Launching returns the node as it is once it is bought as its first choice.
func (n *Node) Launching(id string) compile.Launching {
	return compile.Launching{ProviderID: id, Pool: n.Pool.Name, InstanceType: n.InstanceType, Offering: n.Offering, Labels: n.Labels}
}

// Existing is a node of the cluster, with its index there, and the pods that it takes.
type Existing struct {
	Node  *compile.Node
	Index int
	Pods  []*compile.Pod
}

// Unmet is the part of a request that cannot be launched.
type Unmet struct {
	Name    string
	Missing int
	Reason  *reason.Reason
}

func (a *attempt) solution(ctx context.Context, certify bool) (*Solution, error) {
	l := a.layout
	s := &Solution{Problem: l.problem, Order: l.podsOf(l.order), Cost: instancetypes.Price(l.cost())}
	var certificate errgroup.Group
	if certify && len(l.newHosts()) > 0 {
		relaxed := relax(l, a.chooser)
		certificate.Go(func() error {
			bound, err := relaxed.bound(ctx, &a.last, int64(s.Cost))
			s.LowerBound = instancetypes.Price(bound)
			return err
		})
	}
	// Reasons come first: they must see the limits as the first choices left them.
	s.explain(ctx, l)
	for _, h := range l.hosts[:l.existing] {
		if len(h.pods) > 0 {
			s.Existing = append(s.Existing, Existing{l.problem.Cluster.Nodes[h.target.Index()], h.target.Index(), l.podsOf(h.pods)})
		}
	}
	s.listNodes(ctx, l)
	s.listGangs(l)
	if err := cmp.Or(certificate.Wait(), ctx.Err()); err != nil {
		return nil, err
	}
	return s, nil
}

func (l *layout) podsOf(ids []compile.PodID) []*compile.Pod {
	return lo.Map(ids, func(id compile.PodID, _ int) *compile.Pod { return l.problem.Pods[id] })
}

func (s *Solution) listNodes(ctx context.Context, l *layout) {
	t, requested := l.targets, map[string]corev1.ResourceList{}
	var key signature.Key
	s.Nodes = slices.Grow(s.Nodes, len(l.newHosts()))
	for i, alternatives := range widen(ctx, l) {
		h := l.newHosts()[i]
		sum := t.Resources.Vector(&t.Daemons(h.target).Requests)
		sum.Add(h.used, 1)
		key = key[:0].Numbers(sum)
		node := Node{
			Pool: t.Pool(h.target), InstanceType: t.Type(h.target), Offering: *t.Offering(h.target), Alternatives: alternatives.list,
			Labels: t.Labels(h.target), Pods: l.podsOf(h.pods), Requested: signature.Intern(requested, key, func() corev1.ResourceList { return t.Resources.List(sum) }),
		}
		if h.request != nil {
			node.Request = h.request.Name
		}
		s.Nodes, s.MaxCost, s.Estimated = append(s.Nodes, node), s.MaxCost+instancetypes.Price(alternatives.dearest), s.Estimated || node.Offering.Estimated
	}
}

func (s *Solution) explain(ctx context.Context, l *layout) {
	p := l.problem
	if l.isComplete() && len(p.Requests) == 0 && len(p.Refused) == 0 {
		return
	}
	e, reasons := newExplainer(l), make([]*reason.Reason, len(p.Classes))
	s.Unschedulable = slices.Grow(slices.Clone(p.Refused), len(p.Pods)-len(l.order)-len(p.Refused))
	for id, c := range p.ClassOf {
		if c == nil || l.hostOf[id] != nil || reasons[c.ID] == nil && ctx.Err() != nil {
			continue
		}
		if reasons[c.ID] == nil {
			reasons[c.ID] = e.explainClass(c)
		}
		s.Unschedulable = append(s.Unschedulable, compile.LeftOut{Pod: p.Pods[id], Reason: reasons[c.ID]})
	}
	if len(p.Refused) > 0 {
		slices.SortFunc(s.Unschedulable, func(a, b compile.LeftOut) int { return compile.ComparePods(a.Pod, b.Pod) })
	}
	bought := lo.CountValuesBy(l.newHosts(), func(h *host) *compile.Request { return h.request })
	for _, r := range p.Requests {
		if bought[r] < r.Count {
			s.Unmet = append(s.Unmet, Unmet{r.Name, r.Count - bought[r], e.explainRequest(r)})
		}
	}
}
