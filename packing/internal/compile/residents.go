package compile

import (
	"slices"

	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/packing/internal/constraint"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// residents counts, for the constraints, the pods that targets have before a plan adds any.
type residents struct {
	targets *target.Table
	nodes   []*Node
	// daemonRoles has those of each daemon, and is nil if none has any.
	daemonRoles [][]constraint.Role
	ofGroups    map[*target.DaemonGroup]constraint.Tallies
	ofNodes     []constraint.Tallies
}

// readResidents completes the book with the constraints of daemons and running pods.
func readResidents(c *Cluster, targets *target.Table, book *constraint.Book, running constraint.Running, pending []*constraint.Pod) residents {
	r := residents{targets: targets, nodes: c.Nodes, ofGroups: map[*target.DaemonGroup]constraint.Tallies{}}
	held := lo.Map(c.daemons.pods, func(pod *constraint.Pod, _ int) []*constraint.Constraint { return book.Lasting(pod) })
	book.AddRunning(running, slices.Concat(pending, c.daemons.pods))
	for d, pod := range c.daemons.pods {
		roles := constraint.Roles(held[d], book.Matches(pod))
		if len(roles) == 0 {
			continue
		}
		if r.daemonRoles == nil {
			r.daemonRoles = make([][]constraint.Role, len(c.daemons.pods))
		}
		r.daemonRoles[d] = roles
		on := targets.Running(d)
		for _, role := range roles {
			role.Daemons = append(role.Daemons, on)
		}
	}
	return r
}

// daemonRolesBeyondNode returns those by which a new node's daemons could matter to pods elsewhere.
func (r *residents) daemonRolesBeyondNode() []constraint.Role {
	return slices.DeleteFunc(slices.Concat(r.daemonRoles...), func(role constraint.Role) bool { return role.Column == nil && role.Relation == constraint.Apart })
}

// count is called once every pending pod has its roles.
func (r *residents) count(book *constraint.Book, running constraint.Running, late map[target.LateDaemon]bool) {
	if len(book.List) == 0 {
		return
	}
	r.ofNodes = make([]constraint.Tallies, len(r.nodes))
	book.Count(running, r.ofNodes)
	if r.daemonRoles != nil {
		for i, n := range r.nodes {
			r.ofNodes[i] = r.withDaemons(r.withDaemons(r.ofNodes[i], n.missing), n.awaited(late))
		}
	}
}

func (r *residents) withDaemons(tallies constraint.Tallies, daemons []int) constraint.Tallies {
	for _, d := range daemons {
		tallies = tallies.With(r.daemonRoles[d]...)
	}
	return tallies
}

func (r *residents) of(id target.ID) constraint.Tallies {
	switch {
	case r.ofNodes == nil:
		return nil
	case r.targets.IsNode(id):
		return r.ofNodes[id.Index()]
	case r.daemonRoles == nil:
		return nil
	}
	group := r.targets.Daemons(id)
	tallies, known := r.ofGroups[group]
	if !known {
		tallies = r.withDaemons(nil, group.Daemons)
		r.ofGroups[group] = tallies
	}
	return tallies
}
