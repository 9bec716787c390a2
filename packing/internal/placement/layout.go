package placement

import (
	"slices"

	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/packing/internal/compile"
	"github.com/fleetpack/fleetpack/packing/internal/constraint"
	"github.com/fleetpack/fleetpack/packing/internal/cutstock"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// layout is which pod is on which node so far.
type layout struct {
	problem *compile.Problem
	targets *target.Table
	// hosts starts with the existing nodes, and goes on with the new ones.
	hosts    []*host
	existing int
	hostOf   []*host
	// order lists the placed pods in the order in which they were placed.
	order  []compile.PodID
	ledger ledger
	census census

	// barred holds the offerings on which a class lacks variety even alone, and unmetVariety the requests that do.
	barred       map[*compile.Class]*target.Set
	unmetVariety map[*compile.Request]bool
	// wary is true once pods take no more room on the new nodes that need variety.
	wary bool
	// disruptive holds, for each spread that has some, the offerings whose mere presence would upset it.
	disruptive map[*target.Set]bool
	// misjudged is true once a pod has lost the new node that was bought for it.
	misjudged bool
}

// host is a node of the plan, existing or new.
type host struct {
	target     target.ID
	room, used target.Vector
	pods       []compile.PodID
	tallies    constraint.Tallies
	// position is its index among the hosts, during a draft.
	position int

	// The rest is for new nodes.
	request *compile.Request
	// least, if set, is a load to have room for whatever the pods take.
	least   target.Vector
	charges []cutstock.Charge
	// required holds the alternatives that the pool's minValues rely on.
	required []target.ID
	// modest is true for a node whose first pod cannot have as many zones or capacity types as minValues ask.
	modest bool
	// floats, if set, holds what the node may become, in place of its pods' subdomains.
	floats *target.Set
	// sealed is true for a node that must take no more pods.
	sealed bool
	// resized is true once a cheaper type was looked for.
	resized bool
	// reprieved is true for a node that keeps its pods for one more replay.
	reprieved bool
}

func newLayout(p *compile.Problem) *layout {
	t, width := p.Targets, len(p.Targets.Resources)
	l := &layout{
		problem: p, targets: t, hostOf: make([]*host, len(p.Pods)), order: make([]compile.PodID, 0, len(p.Pods)),
		ledger: ledger{t, slices.Clone(p.Budgets)}, census: newCensus(p.Constraints),
		barred: map[*compile.Class]*target.Set{}, unmetVariety: map[*compile.Request]bool{}, disruptive: map[*target.Set]bool{},
	}
	hosts, used := make([]host, len(p.Cluster.Nodes)), make(target.Vector, width*len(p.Cluster.Nodes))
	l.hosts = make([]*host, 0, len(hosts))
	for id := range t.All.Minus(t.Offerings).All() {
		h := &hosts[id.Index()]
		h.target, h.room, h.used = id, t.Room(id), used[width*id.Index():][:width:width]
		l.hosts = append(l.hosts, h)
	}
	l.existing = len(l.hosts)
	return l
}

// load is what each of the host's alternatives must have room for.
func (h *host) load() target.Vector {
	least := h.least
	if h.request != nil {
		least = h.request.Size
	}
	if least == nil {
		return h.used
	}
	load := slices.Clone(h.used)
	load.Raise(least)
	return load
}

func (h *host) hasRoom(size target.Vector) bool {
	for d, room := range h.room {
		if size[d] > room-h.used[d] {
			return false
		}
	}
	return !h.sealed
}

func (l *layout) newHosts() []*host { return l.hosts[l.existing:] }

func (l *layout) classOf(pod compile.PodID) *compile.Class { return l.problem.ClassOf[pod] }

func (l *layout) waiting(c *compile.Class) []compile.PodID {
	if !slices.ContainsFunc(c.Pods, func(pod compile.PodID) bool { return l.hostOf[pod] != nil }) {
		return c.Pods
	}
	return lo.Filter(c.Pods, func(pod compile.PodID, _ int) bool { return l.hostOf[pod] == nil })
}

// unbarred returns the part of some targets that a class is not barred from.
func (l *layout) unbarred(c *compile.Class, targets *target.Set) *target.Set {
	if barred := l.barred[c]; barred != nil {
		return targets.Minus(barred)
	}
	return targets
}

// buyHost returns nil if the budgets do not allow the offering.
func (l *layout) buyHost(id target.ID) *host {
	h := &host{target: id, room: l.targets.Room(id), used: l.targets.Resources.Zero()}
	if !l.ledger.charge(h, id) {
		return nil
	}
	l.hosts = append(l.hosts, h)
	return h
}

// retarget makes a new node another offering, and leaves its charges alone.
func (l *layout) retarget(h *host, id target.ID) { h.target, h.room = id, l.targets.Room(id) }

// resize makes a new node another offering, which the budgets must allow.
func (l *layout) resize(h *host, id target.ID) {
	l.ledger.refund(h)
	l.ledger.charge(h, id)
	l.retarget(h, id)
}

// place puts a pod on a node and counts it.
func (l *layout) place(pod compile.PodID, h *host) {
	c := l.classOf(pod)
	l.hostOf[pod], h.pods, h.tallies = h, append(h.pods, pod), h.tallies.WithPerNode(c.Roles)
	h.used.Add(c.Size, 1)
	l.count(pod, h.target)
}

// count adds a pod to the order and the census, whether or not it has a node yet.
func (l *layout) count(pod compile.PodID, at target.ID) {
	l.order = append(l.order, pod)
	for _, role := range l.classOf(pod).Roles {
		l.census.record(role.Constraint, at, role.Tally())
	}
}

// rewind takes every pod off the nodes, which keep their residents.
func (l *layout) rewind() {
	l.order = l.order[:0]
	for _, h := range l.hosts {
		if len(h.pods) > 0 || h.sealed {
			clear(h.used)
			h.pods, h.tallies = h.pods[:0], h.tallies[:0]
		}
	}
	l.census.restart(l.problem, l.hosts)
}

// keepAssignments puts pods back where an earlier plan had them, if the node
// itself still suits them. The rules between pods are left to the replay, since
// the order that made the earlier plan valid is not known here.
func keepAssignments(l *layout) {
	p := l.problem
	if len(p.Change.Assignments) == 0 {
		return
	}
	hosts := make([]*host, len(p.Cluster.Nodes))
	for _, h := range l.hosts[:l.existing] {
		hosts[h.target.Index()] = h
	}
	for _, c := range p.Classes {
		for _, pod := range c.Pods {
			at, found := p.Cluster.Find(p.Change.Assignments[p.Pods[pod].Key()])
			if found && c.Reach.Has(l.targets.Node(at)) && hosts[at].hasRoom(c.Size) {
				l.place(pod, hosts[at])
			}
		}
	}
}
