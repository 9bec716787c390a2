// Package catalog keeps the instance types of each node class, corrected by what real
// nodes report. A class's slice stays the same until its content changes, since the
// planner's cache goes by its address.
package catalog

import (
	"maps"
	"reflect"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
)

// Catalog holds the last good types of each class.
type Catalog struct {
	classes map[string]class
	lessons map[typeKey]lesson
}

type typeKey struct{ class, name string }

type class struct {
	// market is the checksum that the types had when they were set.
	market uint64
	// estimated has the provider's types, and corrected is nil until the lessons are applied to it.
	estimated, corrected []instancetypes.InstanceType
	index                map[string]int
	// applied holds the lessons that corrected was made with, by type.
	applied map[string]corev1.ResourceList
}

// New returns an empty catalog.
func New() *Catalog { return &Catalog{classes: map[string]class{}, lessons: map[typeKey]lesson{}} }

// Clone returns a catalog that can change by itself.
func (c *Catalog) Clone() *Catalog { return &Catalog{maps.Clone(c.classes), maps.Clone(c.lessons)} }

// Set takes a class's types from its provider. Call [Catalog.Learn] before Types.
func (c *Catalog) Set(name string, types []instancetypes.InstanceType) {
	old, known := c.classes[name]
	market := marketOf(types)
	// DeepEqual is quick for a slice or a map that is the same one, but blind to its edits.
	if known && old.market == market && reflect.DeepEqual(old.estimated, types) {
		return
	}
	if known && old.market != market {
		types = slices.Clone(types) // The address may be one that the planner has seen.
	}
	index := make(map[string]int, len(types))
	for i := range types {
		index[types[i].Name] = i
	}
	c.classes[name] = class{market: market, estimated: types, index: index}
}

// marketOf sums up what a provider may change in a slice that it keeps: what is on sale, and at what price.
func marketOf(types []instancetypes.InstanceType) (sum uint64) {
	add := func(value int64) { sum = (sum ^ uint64(value)) * 1099511628211 }
	for i := range types {
		add(int64(lo.Ternary(types[i].Exclusion == nil, len(types[i].Offerings), -1)))
		for j := range types[i].Offerings {
			o := &types[i].Offerings[j]
			add(int64(o.Price))
			add(int64(lo.Ternary(o.Unavailable, -1, o.ReservationFree)))
		}
	}
	return sum
}

// Retain drops every other class.
func (c *Catalog) Retain(names []string) {
	maps.DeleteFunc(c.classes, func(name string, _ class) bool { return !slices.Contains(names, name) })
}

// Has reports whether the class's types are known.
func (c *Catalog) Has(name string) bool { return c.classes[name].index != nil }

// Types returns the corrected types of each class.
func (c *Catalog) Types() map[string][]instancetypes.InstanceType {
	types := make(map[string][]instancetypes.InstanceType, len(c.classes))
	for name, class := range c.classes {
		types[name] = class.corrected
	}
	return types
}

// Type returns a type, or nil. Between Set and Learn it is not corrected yet.
func (c *Catalog) Type(className, name string) *instancetypes.InstanceType {
	class := c.classes[className]
	if i, found := class.index[name]; found && class.corrected != nil {
		return &class.corrected[i]
	}
	return c.estimate(typeKey{className, name})
}

func (c *Catalog) estimate(key typeKey) *instancetypes.InstanceType {
	class := c.classes[key.class]
	if i, found := class.index[key.name]; found {
		return &class.estimated[i]
	}
	return nil
}
