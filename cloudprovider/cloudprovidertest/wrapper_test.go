package cloudprovidertest_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/cloudprovider/cloudprovidertest"
)

// counting is a provider of three methods, which counts launches and adds to errors.
type counting struct {
	cloudprovider.CloudProvider
	launches atomic.Int64
}

func (c *counting) Launch(ctx context.Context, r request) (result, error) {
	c.launches.Add(1)
	got, err := c.CloudProvider.Launch(ctx, r)
	if err != nil {
		err = fmt.Errorf("counting: %w", err)
	}
	return got, err
}

func (c *counting) Terminate(ctx context.Context, owner cloudprovider.Owner, ids []string) error {
	if err := c.CloudProvider.Terminate(ctx, owner, ids); err != nil {
		return fmt.Errorf("counting: %w", err)
	}
	return nil
}

// hooked is a value that cannot be compared or used as a key. It has only the three
// methods, and returns no result beside an error.
type hooked struct {
	inner  cloudprovider.CloudProvider
	before []func(request)
	wrap   func(error) error
}

func (h hooked) wrapped(err error) error {
	if err == nil || h.wrap == nil {
		return err
	}
	return h.wrap(err)
}

func (h hooked) Launch(ctx context.Context, r request) (result, error) {
	for _, hook := range h.before {
		hook(r)
	}
	got, err := h.inner.Launch(ctx, r)
	if err != nil {
		return result{}, h.wrapped(err)
	}
	return got, nil
}

func (h hooked) List(ctx context.Context, owner cloudprovider.Owner) ([]cloudprovider.Instance, error) {
	listed, err := h.inner.List(ctx, owner)
	return listed, h.wrapped(err)
}

func (h hooked) Terminate(ctx context.Context, owner cloudprovider.Owner, ids []string) error {
	return h.wrapped(h.inner.Terminate(ctx, owner, ids))
}

func withProvider(subject cloudprovidertest.Subject, provider cloudprovider.CloudProvider) cloudprovidertest.Subject {
	subject.Provider, subject.Restart = provider, func() (cloudprovider.CloudProvider, error) { return provider, nil }
	return subject
}

func TestAWrapperKeepsTheContract(t *testing.T) {
	cloud, subject := soundSubject(t, someTypes(t, "m5.large", "c6g.large"))
	counter, logger := &counting{CloudProvider: cloud}, slog.New(slog.NewJSONHandler(io.Discard, nil)) //nolint:sloglint // The request is to be encoded.
	for name, wrapper := range map[string]cloudprovider.CloudProvider{
		"embeds":       struct{ cloudprovider.CloudProvider }{cloud},
		"counts":       counter,
		"logs":         hooked{inner: cloud, before: []func(request){func(r request) { logger.Info("launch", "request", r) }}},
		"wraps errors": hooked{inner: cloud, wrap: func(err error) error { return fmt.Errorf("cloud: %w", err) }},
		"joins errors": hooked{inner: counter, wrap: func(err error) error { return errors.Join(io.EOF, err) }},
	} {
		require.NoError(t, cloudprovidertest.Check(t.Context(), withProvider(subject, wrapper)), name)
		require.NoError(t, cloudprovidertest.Check(t.Context(), cloudprovidertest.Subject{Provider: wrapper, InstanceTypes: cloud, NodeClass: "default", Wait: subject.Wait}), name)
	}
	assert.Positive(t, counter.launches.Load())
}

func TestAWrapperThatPanicsBreaksOneRuleAndLeaksNothing(t *testing.T) {
	cloud, subject := soundSubject(t, someTypes(t, "m5.large"))
	logFirstType := func(r request) { t.Log(r.Alternatives[0].InstanceType.Name) }
	err := cloudprovidertest.Check(t.Context(), withProvider(subject, hooked{inner: cloud, before: []func(request){logFirstType}}))
	require.ErrorContains(t, err, "a request with no alternatives")
	require.ErrorContains(t, err, "the provider panicked: runtime error: index out of range")
	require.ErrorContains(t, err, "wrapper_test.go")
	assert.Equal(t, 1, strings.Count(err.Error(), "panicked"))
	assert.Empty(t, cloud.Machines())
}

func TestAWrapperThatFlattensErrorsIsToldAtOnce(t *testing.T) {
	cloud, subject := soundSubject(t, someTypes(t, "m5.large"))
	err := cloudprovidertest.Check(t.Context(), withProvider(subject, hooked{inner: cloud, wrap: func(err error) error { return errors.New("cloud: " + err.Error()) }}))
	require.ErrorContains(t, err, "wrap them with %w")
	assert.NotContains(t, err.Error(), "waits")
	assert.Empty(t, cloud.Machines())
}

func TestAProviderServesItsOwnTypes(t *testing.T) {
	cloud, subject := soundSubject(t, someTypes(t, "m5.large"))
	require.NoError(t, cloudprovidertest.Check(t.Context(), cloudprovidertest.Subject{Provider: cloud, NodeClass: "default", Wait: subject.Wait}))
	err := cloudprovidertest.Check(t.Context(), cloudprovidertest.Subject{Provider: &counting{CloudProvider: cloud}})
	assert.ErrorContains(t, err, "the provider that it wraps")
}
