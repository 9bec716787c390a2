package fake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/instancetypes"
)

// typeSource returns the types of a node class, sorted by name.
type typeSource func(nodeClass string) ([]instancetypes.InstanceType, error)

func newTypeSource(options Options) (typeSource, error) {
	if options.InstanceTypes != nil {
		if options.Catalog != nil || len(options.NodeClasses) > 0 {
			return nil, errors.New("option InstanceTypes cannot be combined with Catalog or NodeClasses")
		}
		return givenTypes(options.InstanceTypes), nil
	}
	catalog := options.Catalog
	if catalog == nil {
		var err error
		if catalog, err = instancetypes.Snapshot("us-east-1"); err != nil {
			return nil, err
		}
	}
	if len(options.NodeClasses) == 0 {
		all, err := catalog.Resolve(instancetypes.Settings{})
		return func(string) ([]instancetypes.InstanceType, error) { return all, nil }, err
	}
	provider, err := amis.NewOfflineProvider(catalog, options.NodeClasses, amis.OfflineOptions{})
	if err != nil {
		return nil, err
	}
	return func(nodeClass string) ([]instancetypes.InstanceType, error) {
		// The provider does no I/O, so there is nothing to cancel.
		return provider.InstanceTypes(context.Background(), nodeClass)
	}, nil
}

func givenTypes(byClass map[string][]instancetypes.InstanceType) typeSource {
	return func(nodeClass string) ([]instancetypes.InstanceType, error) {
		given, known := byClass[nodeClass]
		if !known {
			return nil, fmt.Errorf("%w: %q", instancetypes.ErrUnknownNodeClass, nodeClass)
		}
		return slices.SortedFunc(slices.Values(given), func(a, b instancetypes.InstanceType) int { return cmp.Compare(a.Name, b.Name) }), nil
	}
}
