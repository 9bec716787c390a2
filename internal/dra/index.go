// Package dra says what Kubernetes means by the objects of dynamic resource allocation:
// which claims a pod has, which devices a node has published, and which class stands behind
// an extended resource. It also knows what the stock drivers publish for an instance type.
package dra

import (
	"cmp"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/internal/kube"
)

// Objects are those of a cluster.
type Objects struct {
	Claims    []*resourcev1.ResourceClaim
	Templates []*resourcev1.ResourceClaimTemplate
	Slices    []*resourcev1.ResourceSlice
	Classes   []*resourcev1.DeviceClass
}

// Index is immutable.
type Index struct {
	Matcher Matcher
	// Remote holds the slices whose devices belong to no one node.
	Remote []*resourcev1.ResourceSlice

	classes   map[string]*resourcev1.DeviceClass
	mapped    map[corev1.ResourceName]*resourcev1.DeviceClass
	templates map[types.NamespacedName]*resourcev1.ResourceClaimTemplate
	claims    map[types.NamespacedName]*resourcev1.ResourceClaim
	generated map[generatedFor]*resourcev1.ResourceClaim
	published map[string]Published
	held      map[DeviceID]bool
}

// DeviceID names a device.
type DeviceID struct{ Driver, Pool, Device string }

// Published is what the drivers of one node have published.
type Published struct {
	// Slices has those of the complete pools, sorted.
	Slices []*resourcev1.ResourceSlice
	// Incomplete names the drivers with a pool that has not the slices that it should.
	Incomplete []string
}

// NewIndex returns nil if there are no objects. matcher may be nil.
func NewIndex(o Objects, matcher Matcher) *Index {
	if len(o.Claims)+len(o.Templates)+len(o.Slices)+len(o.Classes) == 0 {
		return nil
	}
	x := &Index{
		Matcher: matcher, mapped: map[corev1.ResourceName]*resourcev1.DeviceClass{},
		classes:   lo.KeyBy(o.Classes, func(c *resourcev1.DeviceClass) string { return c.Name }),
		templates: lo.KeyBy(o.Templates, func(t *resourcev1.ResourceClaimTemplate) types.NamespacedName { return kube.Name(t) }),
	}
	if matcher == nil {
		x.Matcher = Plain{}
	}
	for _, class := range o.Classes {
		// Of several classes, the scheduler takes the newest, and then the first by name.
		name := corev1.ResourceName(lo.FromPtr(class.Spec.ExtendedResourceName))
		if old := x.mapped[name]; name != "" && (old == nil || cmp.Or(old.CreationTimestamp.Compare(class.CreationTimestamp.Time), cmp.Compare(class.Name, old.Name)) < 0) {
			x.mapped[name] = class
		}
	}
	x.readClaims(o.Claims)
	x.readSlices(o.Slices)
	return x
}

func (x *Index) readSlices(all []*resourcev1.ResourceSlice) {
	all, x.published = slices.Clone(all), map[string]Published{}
	slices.SortFunc(all, func(a, b *resourcev1.ResourceSlice) int {
		return cmp.Or(cmp.Compare(a.Spec.Driver, b.Spec.Driver), cmp.Compare(a.Spec.Pool.Name, b.Spec.Pool.Name),
			cmp.Compare(b.Spec.Pool.Generation, a.Spec.Pool.Generation), cmp.Compare(a.Name, b.Name))
	})
	for _, pool := range lo.PartitionBy(all, func(s *resourcev1.ResourceSlice) DeviceID {
		return DeviceID{Driver: s.Spec.Driver, Pool: s.Spec.Pool.Name}
	}) {
		latest := pool[0].Spec.Pool
		pool = slices.DeleteFunc(pool, func(s *resourcev1.ResourceSlice) bool { return s.Spec.Pool.Generation != latest.Generation })
		for _, slice := range pool {
			node := lo.FromPtr(slice.Spec.NodeName)
			if node == "" {
				x.Remote = append(x.Remote, slice)
				continue
			}
			p := x.published[node]
			// The scheduler leaves a pool with too many slices alone too. A manifest may give no count.
			if latest.ResourceSliceCount > 0 && int64(len(pool)) != latest.ResourceSliceCount {
				p.Incomplete = append(p.Incomplete, slice.Spec.Driver)
			} else {
				p.Slices = append(p.Slices, slice)
			}
			x.published[node] = p
		}
	}
}

// On returns what a node's drivers have published.
func (x *Index) On(node string) Published { return x.published[node] }

// Has reports whether the driver has published all that it has.
func (p Published) Has(driver string) bool {
	return !slices.Contains(p.Incomplete, driver) && slices.ContainsFunc(p.Slices, func(s *resourcev1.ResourceSlice) bool { return s.Spec.Driver == driver })
}

// Held reports whether a device is allocated to a claim.
func (x *Index) Held(id DeviceID) bool { return x.held[id] }

// Class returns a device class, or nil. A claim that has not been through the API
// server may count on the stock classes, which come with their drivers.
func (x *Index) Class(name string, orStock bool) *resourcev1.DeviceClass {
	class := x.classes[name]
	if class == nil && orStock {
		class, _ = lo.Find(StockClasses(), func(c *resourcev1.DeviceClass) bool { return c.Name == name })
	}
	return class
}

// ClassResource returns the extended resource that Kubernetes gives every device class.
func ClassResource(class string) corev1.ResourceName {
	return corev1.ResourceName(resourcev1.ResourceDeviceClassPrefix + class)
}

// ClassFor returns the class whose devices meet requests for a resource, on nodes that do not advertise it, or nil.
func (x *Index) ClassFor(name corev1.ResourceName) *resourcev1.DeviceClass {
	if class, implicit := strings.CutPrefix(string(name), resourcev1.ResourceDeviceClassPrefix); implicit {
		return x.classes[class]
	}
	return x.mapped[name]
}

// Offers reports whether a driver has published all its devices for a node, with one of a class among them. class may be nil.
func (x *Index) Offers(node string, class *resourcev1.DeviceClass) bool {
	published := x.On(node)
	return class != nil && slices.ContainsFunc(published.Slices, func(slice *resourcev1.ResourceSlice) bool {
		return published.Has(slice.Spec.Driver) && slices.ContainsFunc(slice.Spec.Devices, func(device resourcev1.Device) bool {
			selected, _ := Selects(x.Matcher, class.Spec.Selectors, slice.Spec.Driver, &device) // a selector that fails selects nothing
			return selected
		})
	})
}
