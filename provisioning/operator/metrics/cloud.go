package metrics

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/instancetypes"
)

// Cloud returns the provider with its calls counted and timed, or nil for nil. Arguments,
// results and errors pass through as they are.
//
// The result is an [instancetypes.InstanceTypeProvider] or a [cloudprovider.InterruptionSource]
// just when the provider is, and those calls count too. It also passes on SetNodeClasses,
// Preflight and DeleteUnusedLaunchTemplates, which an operator looks for. Where the provider
// lacks them, the first refuses any class and the others do nothing.
func (m *Metrics) Cloud(provider cloudprovider.CloudProvider) cloudprovider.CloudProvider {
	if provider == nil {
		return nil
	}
	m.calls.start(launch, list, terminate)
	wrapped := &cloud{provider, m.calls}
	types, hasTypes := provider.(instancetypes.InstanceTypeProvider)
	source, hasSource := provider.(cloudprovider.InterruptionSource)
	switch {
	case hasTypes && hasSource:
		return struct {
			*cloud
			instancetypes.InstanceTypeProvider
			cloudprovider.InterruptionSource
		}{wrapped, m.InstanceTypes(types), m.Interruptions(source)}
	case hasTypes:
		return struct {
			*cloud
			instancetypes.InstanceTypeProvider
		}{wrapped, m.InstanceTypes(types)}
	case hasSource:
		return struct {
			*cloud
			cloudprovider.InterruptionSource
		}{wrapped, m.Interruptions(source)}
	}
	return wrapped
}

// InstanceTypes returns the provider with its calls counted and timed, or nil for nil.
func (m *Metrics) InstanceTypes(provider instancetypes.InstanceTypeProvider) instancetypes.InstanceTypeProvider {
	if provider == nil {
		return nil
	}
	m.calls.start(instanceTypes)
	return &catalog{provider, m.calls}
}

// Interruptions returns the source with its calls counted and timed, or nil for nil.
func (m *Metrics) Interruptions(source cloudprovider.InterruptionSource) cloudprovider.InterruptionSource {
	if source == nil {
		return nil
	}
	m.calls.start(interruptions, acknowledge)
	return &queue{source, m.calls}
}

type cloud struct {
	inner cloudprovider.CloudProvider
	calls *calls
}

func (c *cloud) Launch(ctx context.Context, request cloudprovider.LaunchRequest) (cloudprovider.LaunchResult, error) {
	began := time.Now()
	result, err := c.inner.Launch(ctx, request)
	causes := []error{err}
	if len(result.Instances) < request.Count {
		for _, failure := range result.Failures {
			if failure != nil {
				causes = append(causes, failure)
			}
		}
	}
	c.calls.done(launch, began, errors.Join(causes...))
	return result, err
}

func (c *cloud) List(ctx context.Context, owner cloudprovider.Owner) ([]cloudprovider.Instance, error) {
	began := time.Now()
	instances, err := c.inner.List(ctx, owner)
	c.calls.done(list, began, err)
	return instances, err
}

func (c *cloud) Terminate(ctx context.Context, owner cloudprovider.Owner, providerIDs []string) error {
	began := time.Now()
	err := c.inner.Terminate(ctx, owner, providerIDs)
	c.calls.done(terminate, began, err)
	return err
}

func (c *cloud) SetNodeClasses(classes []amis.NodeClass) error {
	if inner, ok := c.inner.(interface{ SetNodeClasses([]amis.NodeClass) error }); ok {
		return inner.SetNodeClasses(classes)
	}
	if len(classes) > 0 {
		return fmt.Errorf("%T has no method SetNodeClasses: %w", c.inner, errors.ErrUnsupported)
	}
	return nil
}

func (c *cloud) Preflight(ctx context.Context, owner cloudprovider.Owner) error {
	if inner, ok := c.inner.(interface {
		Preflight(context.Context, cloudprovider.Owner) error
	}); ok {
		return inner.Preflight(ctx, owner)
	}
	return nil
}

func (c *cloud) DeleteUnusedLaunchTemplates(ctx context.Context, owner cloudprovider.Owner) ([]string, error) {
	if inner, ok := c.inner.(interface {
		DeleteUnusedLaunchTemplates(context.Context, cloudprovider.Owner) ([]string, error)
	}); ok {
		return inner.DeleteUnusedLaunchTemplates(ctx, owner)
	}
	return nil, nil
}

type catalog struct {
	inner instancetypes.InstanceTypeProvider
	calls *calls
}

func (c *catalog) InstanceTypes(ctx context.Context, nodeClass string) ([]instancetypes.InstanceType, error) {
	began := time.Now()
	types, err := c.inner.InstanceTypes(ctx, nodeClass)
	c.calls.done(instanceTypes, began, err)
	return types, err
}

type queue struct {
	inner cloudprovider.InterruptionSource
	calls *calls
}

func (q *queue) Interruptions(ctx context.Context) ([]cloudprovider.Interruption, error) {
	began := time.Now()
	notices, err := q.inner.Interruptions(ctx)
	q.calls.done(interruptions, began, err)
	return notices, err
}

func (q *queue) Acknowledge(ctx context.Context, handled []cloudprovider.Interruption) error {
	began := time.Now()
	err := q.inner.Acknowledge(ctx, handled)
	q.calls.done(acknowledge, began, err)
	return err
}
