package scaledown

import (
	"errors"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/eviction"
	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/internal/nodelabels"
	"github.com/fleetpack/fleetpack/packing/internal/compile"
	"github.com/fleetpack/fleetpack/packing/internal/rehearsal"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// survey is the nodes of a cluster as they stand at one time.
type survey struct {
	// resting is true when all our nodes are quiet. Failures are then remembered, so more can be tried.
	resting bool
	cluster *compile.Cluster
	options Options
	now     time.Time
	budgets eviction.Budgets
	// nodes has one for each of the cluster's, and ours those that have registered and that we own.
	nodes []node
	ours  []*node
	pools map[string]*pool
}

// quietAfter is how long a node's pods must have stayed as they are before its spare room is
// counted on for longer than a moment. It is several times what a replacement takes to boot.
const quietAfter = 10 * time.Minute

type pool struct {
	Policy
	name string
	// spec is nil for a pool that only its nodes' labels still name.
	spec *target.Pool
	// nodes counts those that have started, other than replacements, and sick those
	// of them that are unwell. staying counts a static pool's ready ones that stay.
	nodes, sick, staying int
	// price and weight sum those of the nodes, each of which weighs one more than its pods.
	price   instancetypes.Price
	weight  float64
	growth  float64
	allowed map[Reason]int
}

type node struct {
	*compile.Node
	*digest
	index int
	facts Facts
	// pool is nil for a node of another owner.
	pool   *pool
	health health
	drift  string
	demand *eviction.Demand
	// member is a pod that its gang cannot do without, or nil.
	member *compile.Pod
	// arriving is what the pods on their way to the node take.
	arriving rehearsal.Size

	// roomWorth and usedWorth are the prices of the node's room for pods, and of what they use.
	roomWorth, usedWorth float64
	rates                rehearsal.Rates
	horizon              time.Duration
	emptying             int
	// idle is true for an empty node that is closed only since it will go soon.
	idle bool
	// spared is true for an empty reserved node while paid nodes are tried on it.
	spared bool
	// quiet is true when no pod has come or gone for a while.
	quiet bool

	// A starting node is still the provisioner's business. A warming one has a
	// taint that should go, and takes no moved pods, but may itself be given back.
	starting, warming                      bool
	unready, expired, leaving, replacement bool
	// awaited is true when pods are meant for the node, and closed when none may be.
	awaited, closed bool

	// The decision on the node, so far.
	proposed, closable bool
	keptFrom           *rule
	blockers           []Blocker
}

func newSurvey(in *Input, memory *Memory) *survey {
	c, digests := in.Cluster, memory.update(in.Cluster)
	s := &survey{cluster: c, options: in.Options, now: c.Input.Now, budgets: memory.budgets, nodes: make([]node, len(c.Nodes)), pools: map[string]*pool{}}
	for name, policy := range in.Policies {
		s.pools[name] = &pool{Policy: *policy, name: name, growth: in.Growth[name], spec: c.Supply.Pool(name)}
	}
	opened, resumed := lo.Keyify(c.Input.Opened), lo.Keyify(c.Input.Resumed)
	for i, compiled := range c.Nodes {
		n := &s.nodes[i]
		if n.Node, n.digest, n.index = compiled, digests[i], i; n.Object == nil {
			n.starting = true
			continue
		}
		if n.facts, n.pool = in.Facts(n.Name), s.poolOf(n); n.pool != nil {
			s.ours, n.drift = append(s.ours, n), n.findDrift()
			n.member = lo.FindOrElse(n.evicted, n.booked, func(pod *compile.Pod) bool { return c.GroupOf(pod).Inseparable() })
			n.pool.price, n.pool.weight = n.pool.price+n.price(), n.pool.weight+1+n.weight
			n.expired = n.pool.ExpireAfter > 0 && !n.launchedAt().IsZero() && s.now.Sub(n.launchedAt()) >= n.pool.ExpireAfter
		}
		n.health, n.unready = examine(n.Object, &n.facts, &s.options, s.now), kube.NotReady(n.Object)
		n.readTaints()
		n.quiet = s.now.Sub(latest(n.facts.PodsChangedAt, n.lastArrival)) >= quietAfter
		n.starting = (n.starting || n.Launching != nil) && !lo.HasKey(opened, n.Name)
	}
	for _, n := range s.find(c.Input.Leaving) {
		n.leaving = true
	}
	for i := range in.UnderWay {
		for _, n := range s.nodesOf(&in.UnderWay[i]) {
			n.leaving = true
		}
		for _, n := range s.find(in.UnderWay[i].Launched) {
			n.replacement, n.awaited = true, true
		}
	}
	for i := range s.nodes {
		n := &s.nodes[i]
		n.leaving = n.leaving && !lo.HasKey(resumed, n.Name)
		n.closed = n.closed || n.leaving || n.facts.Gone || n.facts.Interrupted || !n.starting && (n.health.sick || n.due())
	}
	s.resting = lo.EveryBy(s.ours, func(n *node) bool { return n.quiet })
	return s
}

// poolOf returns nil unless the node is ours.
func (s *survey) poolOf(n *node) *pool {
	switch name := n.poolName; {
	case !n.Owned:
		return nil
	case s.pools[name] == nil && s.cluster.Input.OwnerID != "":
		p := &pool{name: name, Policy: Policy{RemovesEmpty: true, MovesPods: true, Allowed: DefaultBudget}}
		// Either is likelier a fault in the snapshot than a wish to lose the node.
		if name == "" || len(s.cluster.Supply.Pools) == 0 {
			p.Fault = errors.New("the input has no such pool")
		}
		s.pools[name] = p
	}
	return s.pools[n.poolName]
}

func (n *node) readTaints() {
	var startup []corev1.Taint
	if n.pool != nil && n.pool.spec != nil {
		startup = n.pool.spec.StartupTaints
	}
	n.leaving, n.closed = n.Object.DeletionTimestamp != nil, n.Cordoned || n.facts.Closed
	for _, taint := range n.Object.Spec.Taints {
		switch {
		case taint.Key == nodelabels.LeavingTaint:
			n.leaving = n.leaving || !n.facts.Closed
		case taint.Key == nodelabels.HoldingTaint:
			n.starting = true
		case kube.MarksBooting(taint, startup):
			n.warming = true
		case kube.MarksRemoval(taint), taint.Key == corev1.TaintNodeUnreachable, taint.Key == "DeletionCandidateOfClusterAutoscaler":
			n.closed = true
		}
	}
}

// find returns those of the nodes that have registered, by name or by provider ID.
func (s *survey) find(ids []string) []*node {
	var found []*node
	for _, id := range ids {
		if at, known := s.cluster.Find(id); known && s.nodes[at].Object != nil {
			found = append(found, &s.nodes[at])
		}
	}
	return found
}

// nodesOf returns those of a proposal's nodes that still exist. EC2 reuses node
// names, so the provider ID must agree too.
func (s *survey) nodesOf(proposal *Ongoing) []*node {
	return lo.Uniq(lo.FilterMap(proposal.Nodes, func(object *corev1.Node, _ int) (*node, bool) {
		at, known := s.cluster.Find(object.Name)
		if !known {
			return nil, false
		}
		return &s.nodes[at], s.nodes[at].ProviderID == object.Spec.ProviderID
	}))
}

// demandOf returns what draining the node asks of the disruption budgets.
func (s *survey) demandOf(n *node) eviction.Demand {
	if n.demand == nil {
		if n.covers != nil && len(n.covers) == 0 {
			return eviction.Demand{}
		}
		n.demand = new(n.demandOn(s.budgets))
	}
	return *n.demand
}

// due reports whether the node must be rotated.
func (n *node) due() bool {
	return n.pool != nil && n.pool.Fault == nil && (n.drift != "" && n.facts.DriftVeto == "" || n.expired)
}

// open reports whether pods may be moved to the node.
func (n *node) open() bool { return !n.closed && !n.starting && !n.warming }

// movesPods reports whether all its pods may be evicted to save money.
func (n *node) movesPods() bool { return !n.pinned && n.member == nil }

// departed reports whether the node's pods have been given room elsewhere.
func (n *node) departed() bool { return n.leaving || n.facts.Gone }

func (n *node) launchedAt() time.Time {
	if n.facts.LaunchedAt.IsZero() {
		return n.Object.CreationTimestamp.Time
	}
	return n.facts.LaunchedAt
}

// podsChangedAt is the latest change that the caller or the snapshot knows of.
func (n *node) podsChangedAt() time.Time {
	return latest(n.facts.PodsChangedAt, n.launchedAt(), n.Object.CreationTimestamp.Time, kube.Condition(n.Object, corev1.NodeReady).LastTransitionTime.Time, n.lastArrival)
}

func (n *node) used() rehearsal.Size { return rehearsal.SizeOf(&n.Residents.Requests).Plus(n.arriving) }
