package device

import (
	"reflect"
	"slices"

	"github.com/samber/lo"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/dra"
)

// Template is a packing.DeviceTemplate.
type Template struct {
	Requirements instancetypes.Requirements
	Driver       string
	Devices      []resourcev1.Device
}

// Store is the device objects of a cluster, compiled. It is replaced when they change.
type Store struct {
	*dra.Index
	matcher   dra.Matcher
	templates []Template

	// Sheets remember what selectors made of them, so they pass from one store to the next.
	given     []*sheet
	stock     map[dra.Stock]*sheet
	published map[*resourcev1.ResourceSlice]*sheet

	// drivers has those that have published a slice.
	drivers     map[string]bool
	selections  map[string]*selection
	claims      map[*resourcev1.DeviceClaim]*claim
	classFaults map[*resourcev1.DeviceClass]error
}

// NewStore returns nil if there are no objects, and earlier, which may be nil, if nothing has changed.
func NewStore(earlier *Store, objects dra.Objects, changed bool, matcher dra.Matcher, templates []Template) *Store {
	// A function can be a matcher, and comparing two would panic.
	sameMatcher := earlier != nil && (matcher == nil || reflect.ValueOf(matcher).Comparable()) && earlier.matcher == matcher
	sameTemplates := sameMatcher && reflect.DeepEqual(earlier.templates, templates)
	if sameTemplates && !changed {
		return earlier
	}
	index := dra.NewIndex(objects, matcher)
	if index == nil {
		return nil
	}
	s := &Store{
		Index: index, matcher: matcher, templates: templates, stock: map[dra.Stock]*sheet{}, drivers: map[string]bool{}, classFaults: map[*resourcev1.DeviceClass]error{},
		published: make(map[*resourcev1.ResourceSlice]*sheet, len(objects.Slices)), selections: map[string]*selection{}, claims: map[*resourcev1.DeviceClaim]*claim{},
	}
	if !sameTemplates {
		earlier = &Store{stock: s.stock}
		for _, t := range templates {
			earlier.given = append(earlier.given, &sheet{driver: t.Driver, devices: t.Devices})
		}
	}
	s.given, s.stock = earlier.given, earlier.stock
	for _, slice := range objects.Slices {
		s.drivers[slice.Spec.Driver] = true
		if s.published[slice] = earlier.published[slice]; s.published[slice] == nil {
			s.published[slice] = &sheet{driver: slice.Spec.Driver, pool: slice.Spec.Pool.Name, devices: slice.Spec.Devices}
		}
	}
	return s
}

// stockSheet returns the catalog's, corrected by that of a node with the same model, which may be nil.
func (s *Store) stockSheet(stock dra.Stock, sample *sheet) *sheet {
	known := s.stock
	if sample != nil {
		if sample.likes == nil {
			sample.likes = map[dra.Stock]*sheet{}
		}
		known = sample.likes
	}
	if known[stock] == nil {
		known[stock] = &sheet{driver: stock.Driver, devices: stock.Devices()}
		for i := range lo.Ternary(sample != nil, known[stock].devices, nil) {
			dra.CopyModel(&known[stock].devices[i], &sample.devices[0])
		}
	}
	return known[stock]
}

func (s *Store) sheetsOf(published []*resourcev1.ResourceSlice) []*sheet {
	return lo.Map(published, func(slice *resourcev1.ResourceSlice, _ int) *sheet { return s.published[slice] })
}

// remote reports whether a selection has devices that belong to no one node.
func (s *Store) remote(sel *selection) bool {
	return slices.ContainsFunc(s.Remote, func(slice *resourcev1.ResourceSlice) bool {
		found := s.published[slice].match(sel, s.Matcher)
		return len(found.selected) > 0 || found.divisible
	})
}
