package allocator

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/internal/dra"
)

type device struct {
	*resourcev1.Device
	driver, pool string
	held         bool
}

// grant is a device for a request, which is named as in an allocation.
type grant struct {
	claim   *resourcev1.ResourceClaim
	request string
	admin   bool
	*device
}

// wish is a request of a claim.
type wish struct {
	claim *resourcev1.ResourceClaim
	*resourcev1.DeviceRequest
}

type search struct {
	Objects
	devices    []*device
	incomplete bool
}

// allocate writes the first devices that meet all the claims into them.
func (o Objects) allocate(claims []*resourcev1.ResourceClaim, node string) bool {
	var wishes []wish
	for _, claim := range claims {
		for i := range claim.Spec.Devices.Requests {
			wishes = append(wishes, wish{claim, &claim.Spec.Devices.Requests[i]})
		}
		claim.Status.Allocation = &resourcev1.AllocationResult{}
	}
	grants, ok := o.searchOn(node).meet(wishes, nil)
	for _, g := range grants {
		allocation := g.claim.Status.Allocation
		allocation.NodeSelector = &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchFields: []corev1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}},
		}}}
		allocation.Devices.Results = append(allocation.Devices.Results, resourcev1.DeviceRequestAllocationResult{
			Request: g.request, Driver: g.driver, Pool: g.pool, Device: g.Name, AdminAccess: lo.EmptyableToPtr(g.admin),
		})
	}
	return ok
}

func (o Objects) searchOn(node string) *search {
	s, held := &search{Objects: o}, map[[3]string]bool{}
	if s.Match == nil {
		s.Match = dra.Plain{}
	}
	for _, claim := range o.Claims {
		for _, r := range lo.FromPtr(claim.Status.Allocation).Devices.Results {
			held[[3]string{r.Driver, r.Pool, r.Device}] = held[[3]string{r.Driver, r.Pool, r.Device}] || !lo.FromPtr(r.AdminAccess)
		}
	}
	own := lo.Filter(o.Slices, func(slice *resourcev1.ResourceSlice, _ int) bool { return lo.FromPtr(slice.Spec.NodeName) == node })
	slices.SortFunc(own, func(a, b *resourcev1.ResourceSlice) int {
		return cmp.Or(cmp.Compare(a.Spec.Driver, b.Spec.Driver), cmp.Compare(a.Name, b.Name))
	})
	for _, slice := range own {
		spec := &slice.Spec
		generations := lo.FilterMap(own, func(other *resourcev1.ResourceSlice, _ int) (int64, bool) {
			return other.Spec.Pool.Generation, other.Spec.Driver == spec.Driver && other.Spec.Pool.Name == spec.Pool.Name
		})
		switch {
		case spec.Pool.Generation < slices.Max(generations):
		case spec.Pool.ResourceSliceCount > 0 && int64(lo.Count(generations, spec.Pool.Generation)) != spec.Pool.ResourceSliceCount:
			s.incomplete = true
		default:
			for i := range spec.Devices {
				s.devices = append(s.devices, &device{&spec.Devices[i], spec.Driver, spec.Pool.Name, held[[3]string{spec.Driver, spec.Pool.Name, spec.Devices[i].Name}]})
			}
		}
	}
	return s
}

func (s *search) meet(wishes []wish, grants []grant) ([]grant, bool) {
	if len(wishes) == 0 {
		return grants, true
	}
	w := wishes[0]
	for _, sub := range dra.Alternatives(w.DeviceRequest) {
		selected, ok := s.selected(w.claim, &sub)
		count := max(int(sub.Count), 1)
		if sub.AllocationMode == resourcev1.DeviceAllocationModeAll {
			count, ok = max(len(selected), 1), ok && !s.incomplete
		}
		g := grant{claim: w.claim, request: strings.TrimSuffix(w.Name+"/"+sub.Name, "/"), admin: w.Exactly != nil && lo.FromPtr(w.Exactly.AdminAccess)}
		usable := lo.Filter(selected, func(d *device, _ int) bool { return (g.admin || !d.held) && tolerates(sub.Tolerations, d.Taints) })
		if ok {
			if all, ok := s.choose(g, usable, count, wishes[1:], grants); ok {
				return all, true
			}
		}
	}
	return nil, false
}

func (s *search) choose(g grant, from []*device, count int, rest []wish, grants []grant) ([]grant, bool) {
	if count == 0 {
		return s.meet(rest, grants)
	}
	for ; len(from) >= count; from = from[1:] {
		if g.device = from[0]; allowed(g, grants) {
			if all, ok := s.choose(g, from[1:], count-1, rest, append(slices.Clip(grants), g)); ok {
				return all, true
			}
		}
	}
	return nil, false
}

// selected is false if the class is missing, or a selector fails.
func (s *search) selected(claim *resourcev1.ResourceClaim, sub *resourcev1.DeviceSubRequest) (selected []*device, ok bool) {
	classes := slices.Concat(s.Classes, lo.Ternary(claim.CreationTimestamp.IsZero(), dra.StockClasses(), nil))
	class, ok := lo.Find(classes, func(class *resourcev1.DeviceClass) bool { return class.Name == sub.DeviceClassName })
	for _, d := range lo.Ternary(ok, s.devices, nil) {
		matches, err := dra.Selects(s.Match, slices.Concat(class.Spec.Selectors, sub.Selectors), d.driver, d.Device)
		for name, wanted := range lo.FromPtr(sub.Capacity).Requests {
			capacity, _ := dra.Lookup(d.driver, d.Capacity, string(name))
			matches = matches && capacity.Value.Cmp(wanted) >= 0
		}
		if ok = ok && err == nil; matches {
			selected = append(selected, d)
		}
	}
	return selected, ok
}

func tolerates(tolerations []resourcev1.DeviceToleration, taints []resourcev1.DeviceTaint) bool {
	return lo.EveryBy(taints, func(taint resourcev1.DeviceTaint) bool {
		return taint.Effect == "None" || lo.SomeBy(tolerations, func(t resourcev1.DeviceToleration) bool {
			return cmp.Or(t.Key, taint.Key) == taint.Key && cmp.Or(t.Effect, taint.Effect) == taint.Effect && (t.Operator == resourcev1.DeviceTolerationOpExists || t.Value == taint.Value)
		})
	})
}

func allowed(g grant, earlier []grant) bool {
	own := lo.Filter(earlier, func(other grant, _ int) bool { return other.claim == g.claim })
	if len(own) == resourcev1.AllocationResultsMaxSize || slices.ContainsFunc(earlier, func(other grant) bool { return other.device == g.device }) {
		return false
	}
	return lo.EveryBy(g.claim.Spec.Devices.Constraints, func(c resourcev1.DeviceConstraint) bool {
		binds := func(g grant) bool {
			parent, _, _ := strings.Cut(g.request, "/")
			return len(c.Requests) == 0 || slices.Contains(c.Requests, parent) || slices.Contains(c.Requests, g.request)
		}
		name := string(lo.FromPtr(cmp.Or(c.MatchAttribute, c.DistinctAttribute)))
		value, has := dra.Lookup(g.driver, g.Attributes, name)
		return !binds(g) || has && lo.EveryBy(own, func(other grant) bool {
			its, _ := dra.Lookup(other.driver, other.Attributes, name)
			return !binds(other) || reflect.DeepEqual(value, its) == (c.MatchAttribute != nil)
		})
	})
}
