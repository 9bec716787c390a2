package compile

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing/internal/constraint"
	"github.com/fleetpack/fleetpack/packing/internal/device"
	"github.com/fleetpack/fleetpack/packing/internal/reason"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// PodID indexes [Problem.Pods].
type PodID = int32

// Problem is a change to a cluster, compiled: pods as classes, resources as vectors,
// and selectors and taints as sets of targets. It is immutable.
type Problem struct {
	Cluster *Cluster
	Change  Change
	Targets *target.Table

	// Pods is sorted by name, and ClassOf is nil for one that is refused.
	Pods    []*Pod
	ClassOf []*Class
	// Classes has them in the order in which they are placed.
	Classes  []*Class
	Requests []*Request
	// Gangs has them in the order in which they are admitted.
	Gangs []*Gang
	// Skipped pods need no node from us, and no plan can place the Refused.
	Skipped, Refused []LeftOut
	// Nominated holds those of the skipped pods that have room on a node.
	Nominated []Arrival

	Constraints *constraint.Book
	// DaemonDomains divide the offerings as the constraints see a node that has only its daemons.
	DaemonDomains []*target.Set
	// Budgets is what the nodes that stay have left of each pool limit and each reservation.
	Budgets []int64
	// WithinEmptyPools holds the offerings that pass the limits of a growing pool that is empty.
	WithinEmptyPools *target.Set
	// Smallest is no larger than any class, and MostLoad no smaller than the load of any new node.
	Smallest, MostLoad target.Vector

	residents residents
}

// Request is a [NodeRequest], compiled.
type Request struct {
	NodeRequest
	Conditions  target.Conditions
	Size        target.Vector
	Reach       *target.Set
	Preferences Preferences
}

// Problem fails if ctx ends, or if a pod to place is listed twice.
func (c *Cluster) Problem(ctx context.Context, change Change) (*Problem, error) {
	p := &Problem{Cluster: c, Change: change}
	var err error
	if p.Pods, p.Skipped, p.Nominated, err = c.triage(change); err != nil {
		return nil, err
	}
	p.gatherGangs()
	running, arriving := c.running(change.States, slices.Concat(change.Arrivals, p.Nominated))
	around := c.surroundings(change, p.Pods, running)
	reader := constraint.NewReader(around)
	shapes, err := readShapes(ctx, p.Pods, reader, c.Options)
	if err != nil {
		return nil, err
	}
	devices := p.surveyDevices(around.Devices, shapes)
	daemons := c.learn(arriving)
	p.Refused, p.Targets = shapes.refused, c.table(change, shapes, daemons, arriving, devices)
	p.Requests = lo.Map(change.Requests, func(r NodeRequest, _ int) *Request { return newRequest(r, p.Targets) })
	slices.SortFunc(p.Requests, func(a, b *Request) int { return cmp.Compare(a.Name, b.Name) })
	p.Budgets, p.WithinEmptyPools = c.budgets(change.States), p.Targets.Growing.And(p.Targets.Within(c.Supply.Budgets))

	p.Constraints = constraint.NewBook(p.Targets, *c.namespaces)
	closed := p.Targets.NodesWhere(func(i int) bool { return change.States[i] == Closed || c.Nodes[i].Closed })
	for _, n := range shapes.needs {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if n.held, err = reader.Read(p.Constraints, &n.pod.Pod, n.locate(p.Targets, closed, around, devices)); err != nil {
			n.invalid(err)
		}
	}
	p.residents = readResidents(c, p.Targets, p.Constraints, running, around.Pending)
	domains := subdomains{p.Targets, map[string][]*target.Set{}}
	p.DaemonDomains = domains.of(p.Targets.Offerings, p.residents.daemonRolesBeyondNode())
	p.formClasses(shapes, domains)
	p.residents.count(p.Constraints, running, daemons.Late)
	p.rankClasses()
	return p, ctx.Err()
}

func (c *Cluster) table(change Change, shapes *shapes, daemons *target.Daemons, arriving map[int]*kube.Amounts, devices *device.Survey) *target.Table {
	resources := shapes.resources
	for i := range c.daemons.List {
		resources = resources.With(&c.daemons.List[i].Requests)
	}
	for _, r := range change.Requests {
		resources = resources.With(new(kube.AmountsOf(r.Resources)))
	}
	return target.NewTable(target.Sources{
		Supply: c.Supply, Shortages: c.shortages, Daemons: daemons, Resources: resources,
		Nodes: c.targets, Present: func(i int) bool { return change.States[i] < Leaving }, Arriving: arriving,
		Devices: lo.Ternary[target.Devices](devices != nil, devices, nil),
		Wishes: sync.OnceValue(func() (wishes target.Wishes) {
			for _, n := range shapes.needs {
				n.wish(&wishes)
			}
			for _, d := range c.daemons.List {
				wishes.Terms = append(wishes.Terms, d.Conditions.Terms()...)
			}
			for _, r := range slices.SortedFunc(slices.Values(change.Requests), func(a, b NodeRequest) int { return cmp.Compare(a.Name, b.Name) }) {
				wishes.Terms = append(wishes.Terms, r.Requirements)
			}
			wishes.Terms = append(wishes.Terms, c.domainsOf(wishes)...)
			return wishes
		}),
	})
}

// domainsOf wishes for each value of a topology key that anything has or names, since a pod may have to go there.
func (c *Cluster) domainsOf(wishes target.Wishes) (terms []instancetypes.Requirements) {
	named := slices.Concat(wishes.Terms...)
	for _, p := range c.Supply.Pools {
		named = slices.Concat(named, p.Requirements, lo.MapToSlice(p.Labels, func(key, value string) instancetypes.Requirement { return target.LabelIs(key, value) }))
	}
	for _, key := range lo.Without(lo.Uniq(wishes.TopologyKeys), corev1.LabelHostname) {
		values := lo.UniqMap(c.Nodes, func(n *Node, _ int) string { return n.Labels[key] })
		for _, r := range named {
			if r.Key == key && r.Operator == instancetypes.In {
				values = append(values, r.Values...)
			}
		}
		slices.Sort(values)
		for _, value := range lo.Compact(slices.Compact(values)) {
			terms = append(terms, instancetypes.Requirements{target.LabelIs(key, value)})
		}
	}
	return terms
}

func (c *Cluster) budgets(states []State) []int64 {
	budgets := slices.Clone(c.Supply.Budgets)
	if len(budgets) == 0 {
		return budgets
	}
	for i, n := range c.Nodes {
		if n.Pool == nil || states[i] >= Leaving {
			continue
		}
		for _, limit := range n.Pool.Budgets {
			budgets[limit.Budget] = max(budgets[limit.Budget]-c.Charge(limit, n), -kube.Unlimited)
		}
		if !n.Planned {
			continue
		}
		if reservation, draws := c.Supply.Reservation(n.Type.Name, &n.Launching.Offering); draws {
			budgets[reservation]--
		}
	}
	return budgets
}

func newRequest(request NodeRequest, t *target.Table) *Request {
	r := &Request{NodeRequest: request, Size: t.Resources.Vector(new(kube.AmountsOf(request.Resources))), Reach: t.Growing}
	if r.Pool != "" {
		r.Conditions, r.Reach = r.Conditions.With(reason.NodeSelector, "", target.AnyOf{{target.LabelIs(instancetypes.LabelNodePool, r.Pool)}}), t.Offerings
	}
	r.Conditions = r.Conditions.With(reason.NodeSelector, "", target.AnyOf{r.Requirements})
	r.Reach, r.Preferences.Hardware = r.Reach.And(t.Meeting(r.Conditions...)), t.Wanted(r.Requirements)
	return r
}

// Residents counts the pods that a target has before the plan adds any: the daemons
// of a new node, or all that is on an existing one.
func (p *Problem) Residents(id target.ID) constraint.Tallies { return p.residents.of(id) }
