package constraint

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing/internal/signature"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// Book holds each distinct constraint of a plan once. All are added before any pod is matched.
type Book struct {
	List []*Constraint
	// Domains is the number of domains of all the constraints that have a column.
	Domains int

	targets    *target.Table
	namespaces Namespaces
	byKey      map[string]*Constraint
	// heldBy has what the running pods hold, by their value of the attribute repelling.
	heldBy map[string][]*Constraint

	// anchored files each constraint under a value that its matching pods must have.
	anchored   map[attributeValue][]*Constraint
	unanchored []*Constraint
	// labelKeys holds every label that a selector reads, and attributes the other things that anchors do.
	labelKeys  []string
	attributes []attribute

	byPod, matches map[string]*Matches
	key            signature.Key
	buffer         []string
}

type attributeValue struct {
	attribute attribute
	value     string
}

// Matches is the constraints that a pod matches, sorted by ID. Equal lists are one pointer.
type Matches []*Constraint

// NewBook returns an empty one.
func NewBook(targets *target.Table, namespaces Namespaces) *Book {
	return &Book{
		targets: targets, namespaces: namespaces, byKey: map[string]*Constraint{}, heldBy: map[string][]*Constraint{},
		anchored: map[attributeValue][]*Constraint{}, byPod: map[string]*Matches{}, matches: map[string]*Matches{},
	}
}

// add returns the book's own copy. key starts with a letter for the kind, and has whatever else tells two apart.
func (b *Book) add(key signature.Key, c Constraint) *Constraint {
	key = key.Number(int64(c.Relation)).Flag(c.Soft).Flag(c.kept).Flag(c.Actual).Text(c.Key).Texts(c.anchor.values).Number(int64(c.MaxSkew)).Number(int64(c.MinDomains))
	for _, selector := range c.selectors {
		key = selector.sign(key)
	}
	return signature.Intern(b.byKey, key, func() *Constraint {
		c := new(c)
		c.ID, c.Siblings = len(b.List), []*Constraint{c}
		if c.Key != corev1.LabelHostname {
			c.Column, c.Offset = b.targets.Column(c.Key), b.Domains
			b.Domains += len(c.Column.Domains)
		}
		b.file(c)
		b.List = append(b.List, c)
		return c
	})
}

// file anchors a constraint that has only selectors at the label which the fewest others share.
func (b *Book) file(c *Constraint) {
	if a := c.anchor.attribute; a != nil && !slices.Contains(b.attributes, a) {
		b.attributes = append(b.attributes, a)
	}
	crowd := func(a anchor) int { return len(b.anchored[attributeValue{a.attribute, a.values[0]}]) }
	for _, selector := range c.selectors {
		for _, r := range selector.pods.requirements {
			if at, known := slices.BinarySearch(b.labelKeys, r.Key); !known {
				b.labelKeys = slices.Insert(b.labelKeys, at, r.Key)
			}
			if own := (anchor{label(r.Key), r.Values}); r.Operator == instancetypes.In && (c.anchor.attribute == nil || crowd(own) < crowd(c.anchor)) {
				c.anchor = own
			}
		}
	}
	if c.anchor.attribute == nil {
		b.unanchored = append(b.unanchored, c)
	}
	for _, value := range c.anchor.values {
		at := attributeValue{c.anchor.attribute, value}
		b.anchored[at] = append(b.anchored[at], c)
	}
}

// AddRunning adds the constraints that running pods hold and that may concern the
// others, in an order that does not depend on the input's.
func (b *Book) AddRunning(running Running, others []*Pod) {
	present := sync.OnceValue(func() map[string]bool {
		present := map[string]bool{"": true}
		for _, pod := range others {
			for _, value := range pod.Object.Labels {
				present[value] = true
			}
		}
		return present
	})
	var values []string
	for _, x := range [...]*Index{running.Bound, running.Arriving} {
		for value := range x.of(repelling{}) {
			if present()[value[strings.LastIndexByte(value, 0)+1:]] {
				values = append(values, value)
			}
		}
	}
	slices.Sort(values)
	for _, value := range slices.Compact(values) {
		for pod := range running.with(anchor{repelling{}, []string{value}}) {
			b.heldBy[value] = lo.Uniq(b.Lasting(pod))
			break
		}
	}
}

// Matches returns the constraints that a pod matches, or nil.
func (b *Book) Matches(pod *Pod) *Matches {
	if len(b.List) == 0 {
		return nil
	}
	labels, keys := pod.Object.Labels, b.labelKeys
	if len(keys) > 4*len(labels) {
		keys = slices.Sorted(maps.Keys(labels))
	}
	b.key = b.key[:0].Text(pod.Namespace)
	for _, a := range b.attributes {
		b.buffer = valuesOf(a, pod, b.buffer)
		b.key = b.key.Texts(b.buffer)
	}
	for _, key := range keys {
		if value, present := labels[key]; present {
			b.key = b.key.Text(key).Text(value)
		}
	}
	return signature.Intern(b.byPod, b.key, func() *Matches { return b.findMatches(pod, keys) })
}

func (b *Book) findMatches(pod *Pod, labelKeys []string) *Matches {
	candidates := slices.Clone(b.unanchored)
	for _, a := range slices.Concat(b.attributes, lo.Map(labelKeys, func(key string, _ int) attribute { return label(key) })) {
		for _, value := range valuesOf(a, pod, b.buffer) {
			candidates = append(candidates, b.anchored[attributeValue{a, value}]...)
		}
	}
	list := Matches(slices.DeleteFunc(candidates, func(c *Constraint) bool { return !b.selects(c, pod) }))
	if len(list) == 0 {
		return nil
	}
	slices.SortFunc(list, func(a, b *Constraint) int { return a.ID - b.ID })
	list, b.key = slices.Compact(list), b.key[:0]
	for _, c := range list {
		b.key = b.key.Number(int64(c.ID))
	}
	return signature.Intern(b.matches, b.key, func() *Matches { return &list })
}

func (b *Book) selects(c *Constraint, pod *Pod) bool {
	return (c.spares == nil || !c.spares(pod)) && !slices.ContainsFunc(c.selectors, func(s podSelector) bool { return !s.selects(pod, b.namespaces) })
}

// Roles returns how a pending pod or a daemon stands to the constraints, starting with those that it holds.
func Roles(held []*Constraint, matches *Matches) []Role {
	var roles []Role
	roleIn := func(c *Constraint) *Role {
		at := slices.IndexFunc(roles, func(r Role) bool { return r.Constraint == c })
		if c.inUse = true; at < 0 {
			at, roles = len(roles), append(roles, Role{Constraint: c})
		}
		return &roles[at]
	}
	for _, c := range held {
		roleIn(c).Holds = true
	}
	for _, c := range lo.FromPtr(matches) {
		roleIn(c).Matches = true
	}
	return roles
}

// Count adds the running pods to the tallies of their nodes, for the constraints in which somebody has a role.
func (b *Book) Count(running Running, tallies []Tallies) {
	for value, held := range b.heldBy {
		if held = lo.Filter(held, func(c *Constraint, _ int) bool { return c.inUse }); len(held) == 0 {
			continue
		}
		for _, node := range running.with(anchor{repelling{}, []string{value}}) {
			for _, c := range held {
				tallies[node] = tallies[node].With(Role{Constraint: c, Holds: true})
			}
		}
	}
	for _, c := range b.List {
		if !c.inUse || c.amongPending || slices.ContainsFunc(c.selectors, func(s podSelector) bool { return !s.pods.set }) {
			continue
		}
		pods := running.with(c.anchor)
		if c.kept || c.Soft && c.Relation == Spread {
			pods = running.staying(c.anchor)
		}
		for pod, node := range pods {
			// The scheduler leaves a pod that is being deleted out of spreads.
			if b.selects(c, pod) && (c.Relation != Spread || pod.Object.DeletionTimestamp == nil) {
				tallies[node] = tallies[node].With(Role{Constraint: c, Matches: true})
			}
		}
	}
}
