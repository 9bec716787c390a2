package device

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/fleetpack/fleetpack/internal/dra"
	"github.com/fleetpack/fleetpack/packing/internal/signature"
)

// claim is what a ResourceClaim's spec means for scheduling.
type claim struct {
	key string
	// requests has the alternatives of each.
	requests [][]request
	ties     []tie
	err      error
}

// request is one way of meeting a claim's request.
type request struct {
	*selection
	// count is zero for all the selected devices, and for an extended resource that is allocated.
	count int
	all   bool
	// admin is true for access that leaves the devices to others.
	admin bool
	// ties holds indexes into those of the claim.
	ties []int
}

// tie asks that some devices have the same value of an attribute, or each another.
type tie struct {
	attribute string
	distinct  bool
}

// selection is the devices that a request can have. Equal ones of a store are one pointer.
type selection struct {
	key, class string
	// selectors starts with those of the class, and own is true if there are more.
	selectors   []resourcev1.DeviceSelector
	own         bool
	tolerations []resourcev1.DeviceToleration
	capacity    resourcev1.CapacityRequirements
	// resource is set if the request is for an extended resource, which a device plugin may meet instead.
	resource corev1.ResourceName
}

func (s *Store) claimOf(use dra.Use) *claim {
	c := s.claims[use.Spec]
	if c == nil {
		c = &claim{}
		c.err, s.claims[use.Spec] = s.compile(c, use), c
	}
	return c
}

func (s *Store) compile(c *claim, use dra.Use) error {
	var key signature.Key
	for _, constraint := range use.Spec.Constraints {
		attribute := cmp.Or(constraint.MatchAttribute, constraint.DistinctAttribute)
		if attribute == nil {
			return fmt.Errorf("a constraint without matchAttribute or distinctAttribute %w", dra.ErrUnsupported)
		}
		for _, name := range constraint.Requests {
			if !hasRequest(use.Spec, name) {
				return fmt.Errorf("a constraint names the request %q, which does not exist", name)
			}
		}
		c.ties, key = append(c.ties, tie{string(*attribute), constraint.MatchAttribute == nil}), key.Text(string(*attribute)).Flag(constraint.MatchAttribute == nil)
	}
	least := 0
	for i := range use.Spec.Requests {
		spec := &use.Spec.Requests[i]
		alternatives, err := s.alternativesOf(spec, use)
		if err != nil {
			return fmt.Errorf("request %s: %w", spec.Name, err)
		}
		key = key.Text("").Number(int64(len(alternatives)))
		for _, r := range alternatives {
			key = key.Text(r.key).Number(int64(r.count)).Flag(r.admin).Text(fmt.Sprint(r.ties))
		}
		c.requests, least = append(c.requests, alternatives), least+slices.MinFunc(alternatives, func(a, b request) int { return a.count - b.count }).count
	}
	if c.key = string(key); least > resourcev1.AllocationResultsMaxSize {
		return fmt.Errorf("it asks for over %d devices, which is all that one claim can hold", resourcev1.AllocationResultsMaxSize)
	}
	return nil
}

// hasRequest takes REQUEST or REQUEST/ALTERNATIVE.
func hasRequest(spec *resourcev1.DeviceClaim, name string) bool {
	return slices.ContainsFunc(spec.Requests, func(r resourcev1.DeviceRequest) bool {
		return r.Name == name || slices.ContainsFunc(r.FirstAvailable, func(sub resourcev1.DeviceSubRequest) bool { return r.Name+"/"+sub.Name == name })
	})
}

func (s *Store) alternativesOf(spec *resourcev1.DeviceRequest, use dra.Use) (alternatives []request, err error) {
	if (spec.Exactly == nil) == (len(spec.FirstAvailable) == 0) {
		return nil, errors.New("it must have one of exactly and firstAvailable")
	}
	for _, sub := range dra.Alternatives(spec) {
		r := request{all: sub.AllocationMode == resourcev1.DeviceAllocationModeAll, admin: spec.Exactly != nil && lo.FromPtr(spec.Exactly.AdminAccess)}
		class := s.Class(sub.DeviceClassName, use.Offline)
		switch {
		case class == nil:
			return nil, fmt.Errorf("device class %q does not exist", sub.DeviceClassName)
		case sub.Count < 0:
			return nil, errors.New("count is negative")
		case r.all:
		case sub.AllocationMode != "" && sub.AllocationMode != resourcev1.DeviceAllocationModeExactCount:
			return nil, fmt.Errorf("allocationMode %q %w: it must be ExactCount or All", sub.AllocationMode, dra.ErrUnsupported)
		default:
			r.count = int(min(max(sub.Count, 1), resourcev1.AllocationResultsMaxSize+1))
		}
		r.selection = s.selectionOf(class, &sub, "")
		if err := dra.Understands(s.Matcher, r.selectors); err != nil {
			return nil, err
		}
		for i, constraint := range use.Spec.Constraints {
			if names := constraint.Requests; len(names) == 0 || slices.Contains(names, spec.Name) || slices.Contains(names, spec.Name+"/"+sub.Name) {
				r.ties = append(r.ties, i)
			}
		}
		// One node whose devices break such a constraint makes the scheduler give up on every node. And
		// after the first device of such an alternative, it goes on with the count of the first alternative.
		if r.all && (len(r.ties) > 0 || spec.Exactly == nil) {
			return nil, fmt.Errorf("allocationMode All under a constraint or in firstAvailable %w: give a count", dra.ErrUnsupported)
		}
		alternatives = append(alternatives, r)
	}
	return alternatives, nil
}

// extendedClaim returns the one that the scheduler makes for an extended resource.
func (s *Store) extendedClaim(class *resourcev1.DeviceClass, name corev1.ResourceName, count int64) *claim {
	r := request{selection: s.selectionOf(class, &resourcev1.DeviceSubRequest{}, name), count: int(min(count, resourcev1.AllocationResultsMaxSize+1))}
	return &claim{key: string(signature.Key{}.Text(r.key).Number(int64(r.count))), requests: [][]request{{r}}}
}

func (s *Store) selectionOf(class *resourcev1.DeviceClass, spec *resourcev1.DeviceSubRequest, resource corev1.ResourceName) *selection {
	sel := &selection{
		class: class.Name, selectors: slices.Concat(class.Spec.Selectors, spec.Selectors), own: len(spec.Selectors) > 0,
		tolerations: spec.Tolerations, capacity: lo.FromPtr(spec.Capacity), resource: resource,
	}
	key := signature.Key{}.Text(class.Name).Text(string(resource)).Number(int64(len(sel.selectors))).Number(int64(len(sel.tolerations)))
	for i := range sel.selectors {
		key = key.Message(&sel.selectors[i])
	}
	for i := range sel.tolerations {
		key = key.Message(&sel.tolerations[i])
	}
	for _, name := range slices.Sorted(maps.Keys(sel.capacity.Requests)) {
		key = key.Text(string(name)).Text(new(sel.capacity.Requests[name].DeepCopy()).String())
	}
	sel.key = string(key)
	return signature.Intern(s.selections, key, func() *selection { return sel })
}

func (sel *selection) selects(matcher dra.Matcher, driver string, device *resourcev1.Device) (bool, error) {
	selected, err := dra.Selects(matcher, sel.selectors, driver, device)
	for name, wanted := range sel.capacity.Requests {
		capacity, has := dra.Lookup(driver, device.Capacity, string(name))
		selected = selected && has && new(capacity.Value.DeepCopy()).Cmp(wanted.DeepCopy()) >= 0
	}
	return selected, err
}

func (sel *selection) tolerates(device *resourcev1.Device) bool {
	return lo.EveryBy(device.Taints, func(taint resourcev1.DeviceTaint) bool {
		return taint.Effect != resourcev1.DeviceTaintEffectNoSchedule && taint.Effect != resourcev1.DeviceTaintEffectNoExecute ||
			slices.ContainsFunc(sel.tolerations, func(t resourcev1.DeviceToleration) bool {
				return (t.Effect == "" || t.Effect == taint.Effect) && (t.Key == "" || t.Key == taint.Key) &&
					(t.Operator == resourcev1.DeviceTolerationOpExists || t.Value == taint.Value)
			})
	})
}
