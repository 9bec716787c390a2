// Package constraint holds the rules between pods. Whatever its source, a rule becomes
// a [Constraint]: some pods hold it, some match it, and it relates the holders to
// the matching pods in their topology domain. Placement knows only the three relations.
//
// Each source of rules is a kind, in a file of its own, listed in [NewReader].
package constraint

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/packing/internal/cutstock"
	"github.com/fleetpack/fleetpack/packing/internal/reason"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// Pod is a pod with its defaults.
type Pod struct {
	// Object is nil once the pod has left an [Index].
	Object    *corev1.Pod
	Namespace string
	// Spec is as the API server holds it, or would.
	Spec *corev1.PodSpec
}

// Relation is what a holder asks of the matching pods in its domain.
type Relation int8

// The relations.
const (
	// Spread allows MaxSkew more of them than the emptiest domain has.
	Spread Relation = iota
	// Together needs one of them, unless there is none anywhere and the holder matches.
	Together
	// Apart allows none.
	Apart
)

// Constraint is one rule, shared by all the pods that state it.
type Constraint struct {
	ID       int
	Relation Relation
	Soft     bool
	// Key is the topology key. Column is nil where the domains are single nodes.
	Key    string
	Column *target.Column
	// Offset is where the domains start in a list of those of all constraints.
	Offset int

	MaxSkew, MinDomains int32
	// Counted holds the targets whose pods a spread counts.
	Counted *target.Set
	// Actual is true for a spread that counts only the domains with a node, and none that could get one.
	Actual bool
	// Follows is true for an affinity whose holders can never be the first.
	Follows bool
	// Siblings are a pod's required affinity terms, this one among them.
	Siblings []*Constraint

	// Daemons has the targets of each daemon that holds or matches the constraint.
	Daemons []*target.Set
	// Holders has the reach of each kind of pending pod that holds it.
	Holders []*target.Set
	// Classes is the number of classes of pending pods that hold or match it.
	Classes int

	// A pod matches if it has one of the anchor's values, all the selectors select it, and
	// it is not spared. Whatever spares reads must be an attribute of some constraint.
	spares    func(*Pod) bool
	anchor    anchor
	selectors []podSelector
	miss      func(Role) (reason.Code, string)
	// kept is true for a preference that an optional move takes as required.
	kept bool
	// amongPending is true if no running pod matches.
	amongPending bool
	// inUse is true once a pending pod or a daemon has a role in it.
	inUse bool
}

// Role is how one pod stands to one constraint.
type Role struct {
	*Constraint
	Holds, Matches bool
}

// Miss describes the instance types on which the role fails.
func (r Role) Miss() (reason.Code, string) { return r.miss(r) }

// Tally counts the pod.
func (r Role) Tally() cutstock.Tally {
	t := cutstock.Tally{Rule: int32(r.ID)}
	if r.Matches {
		t.Matching = 1
	}
	if r.Holds {
		t.Holding = 1
	}
	return t
}

// Tallies counts, for each constraint, the pods of one node that match it and that hold it.
type Tallies []cutstock.Tally

// Of returns the counts for one constraint.
func (ts Tallies) Of(c *Constraint) cutstock.Tally {
	for _, t := range ts {
		if t.Rule == int32(c.ID) {
			return t
		}
	}
	return cutstock.Tally{}
}

// With counts one more pod, in place.
func (ts Tallies) With(roles ...Role) Tallies {
	for _, r := range roles {
		at := slices.IndexFunc(ts, func(t cutstock.Tally) bool { return t.Rule == int32(r.ID) })
		if at < 0 {
			at, ts = len(ts), append(ts, cutstock.Tally{Rule: int32(r.ID)})
		}
		ts[at].Add(r.Tally())
	}
	return ts
}

// WithPerNode is With for only the constraints whose domains are single nodes.
func (ts Tallies) WithPerNode(roles []Role) Tallies {
	for _, r := range roles {
		if r.Column == nil {
			ts = ts.With(r)
		}
	}
	return ts
}
