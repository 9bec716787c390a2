package instancetypes

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// ErrUnknownNodeClass is the cause of the error for a node class that an
// [InstanceTypeProvider] was not given.
var ErrUnknownNodeClass = errors.New("unknown node class")

// NewProvider returns a provider of the catalog's types for each named node
// class. It resolves them all at once, and keeps neither argument.
func NewProvider(catalog *Catalog, classes map[string]Settings) (InstanceTypeProvider, error) {
	provider := make(resolvedClasses, len(classes))
	for _, name := range slices.Sorted(maps.Keys(classes)) {
		types, err := catalog.Resolve(classes[name])
		if err != nil {
			return nil, fmt.Errorf("node class %q: %w", name, err)
		}
		provider[name] = types
	}
	return provider, nil
}

type resolvedClasses map[string][]InstanceType

func (r resolvedClasses) InstanceTypes(ctx context.Context, nodeClass string) ([]InstanceType, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	types, ok := r[nodeClass]
	if !ok {
		return nil, fmt.Errorf("%w %q: the classes are %q", ErrUnknownNodeClass, nodeClass, slices.Sorted(maps.Keys(r)))
	}
	return types, nil
}
