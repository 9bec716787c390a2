package scaledown

import (
	"cmp"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing/internal/compile"
	"github.com/fleetpack/fleetpack/packing/internal/placement"
	"github.com/fleetpack/fleetpack/packing/internal/rehearsal"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// stage is a trial as a rehearsal sees it.
type stage struct {
	// hosts ends with the trial's replacements.
	hosts  []rehearsal.Host
	guests []rehearsal.Guest
	// problem has the pods by their guests' IDs, and the running nodes by their hosts'
	// kinds. New nodes have negative kinds, and are in fresh from the start.
	problem *compile.Problem
	fresh   []*compile.Node
}

func newStage(w *world, t *trial) *stage {
	s := &stage{problem: t.problem, hosts: make([]rehearsal.Host, 0, len(w.survey.nodes)+len(t.Replacements))}
	planned, arriving := map[*compile.Pod]int{}, map[int][]*compile.Pod{}
	add := func(host rehearsal.Host, pods []*compile.Pod) {
		for _, pod := range pods {
			planned[pod] = len(s.hosts)
		}
		s.hosts = append(s.hosts, host)
	}
	for _, existing := range t.Existing {
		arriving[existing.Index] = existing.Pods
	}
	for i := range w.survey.nodes {
		if n := &w.survey.nodes[i]; n.open() && t.problem.Change.States[i] != compile.Leaving {
			add(rehearsal.Host{Kind: i, Allocatable: rehearsal.SizeOf(&n.Allocatable), Used: n.used(), Shunned: n.steered}, arriving[i])
		}
	}
	for i := range t.Replacements {
		n := w.cluster.Expect(new(t.Replacements[i].Launching("")))
		add(rehearsal.Host{Kind: s.kindOf(n), Allocatable: rehearsal.SizeOf(&n.Allocatable), Used: rehearsal.SizeOf(&n.Requested)}, t.Replacements[i].Pods)
	}
	ids := make(map[*compile.Pod]int, len(t.problem.Pods))
	for id, pod := range t.problem.Pods {
		ids[pod] = id
	}
	suits := map[*compile.Needs]func(int) bool{}
	for _, n := range t.nodes {
		for _, pod := range n.evicted {
			if at, moves := planned[pod]; moves {
				needs := t.problem.ClassOf[ids[pod]].Needs
				if suits[needs] == nil {
					suits[needs] = s.suits(needs)
				}
				s.guests = append(s.guests, rehearsal.Guest{ID: ids[pod], Size: rehearsal.SizeOf(&pod.Requests), Suits: suits[needs], Planned: at})
			}
		}
	}
	return s
}

func (s *stage) kindOf(n *compile.Node) int {
	s.fresh = append(s.fresh, n)
	return -len(s.fresh)
}

func (s *stage) suits(needs *compile.Needs) func(kind int) bool {
	var fresh []bool
	return func(kind int) bool {
		if kind >= 0 {
			return needs.Reach.Has(s.problem.Targets.Node(kind))
		}
		for len(fresh) < -kind {
			fresh = append(fresh, s.fresh[len(fresh)].Suits(needs.Conditions, needs.Tolerations))
		}
		return fresh[-kind-1]
	}
}

func (s *stage) stranded() *compile.Pod {
	if guest := rehearsal.NewDrain(s.guests).Stranded(s.hosts); guest != nil {
		return s.problem.Pods[guest.ID]
	}
	return nil
}

// model is the node that roomier ones should be like, and what its daemons take.
type model struct {
	node         *compile.Node
	kind         int
	capacityType instancetypes.CapacityType
	daemons      rehearsal.Size
}

// model returns the trial's dearest replacement, or else a new node like one that it removes.
func (s *stage) model(t *trial) model {
	if len(t.Replacements) == 0 {
		return s.modelOf(t.nodes[0].again())
	}
	return s.modelOf(new(slices.MaxFunc(t.Replacements, func(a, b placement.Node) int { return cmp.Compare(a.Offering.Price, b.Offering.Price) })).Launching(""))
}

func (s *stage) modelOf(like compile.Launching) model {
	node := s.problem.Cluster.Expect(&like)
	return model{node, s.kindOf(node), like.Offering.CapacityType, rehearsal.SizeOf(&node.Requested)}
}

func (m model) hosts(part rehearsal.Part) []rehearsal.Host {
	return slices.Repeat([]rehearsal.Host{{Kind: m.kind, Allocatable: part.Size, Used: m.daemons}}, part.Count)
}

func (m model) requests(mix rehearsal.Mix) (requests []compile.NodeRequest) {
	for i, part := range mix.Parts {
		if part.Count > 0 {
			requests = append(requests, m.request(strconv.Itoa(i), part))
		}
	}
	return requests
}

func (m model) request(name string, part rehearsal.Part) compile.NodeRequest {
	room := part.Size.Minus(m.daemons)
	return compile.NodeRequest{
		Name: name, Pool: m.node.Pool.Name, Count: part.Count,
		Requirements: instancetypes.Requirements{target.LabelIs(corev1.LabelArchStable, string(m.node.Type.Architecture()))},
		Resources:    target.CommonResources().List(target.Vector{room.MilliCPU, room.Memory, 0}),
	}
}
