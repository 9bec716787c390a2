package cloudprovidertest

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/fleetpack/fleetpack/cloudprovider"
)

var (
	errPanic = errors.New("the provider panicked")
	// errFlattened would make every later rule wait in vain for a final outcome.
	errFlattened = errors.New("the provider's errors have lost their types, which tell a final outcome from an unknown one: wrap them with %w, and not %v")
)

// guarded turns a panic into an error, so that it breaks one rule and the instances
// are still terminated. A wrapper that logs a request's first alternative has one.
type guarded struct{ provider cloudprovider.CloudProvider }

func (g guarded) Launch(ctx context.Context, request cloudprovider.LaunchRequest) (_ cloudprovider.LaunchResult, err error) {
	defer catch(&err)
	return g.provider.Launch(ctx, request)
}

func (g guarded) List(ctx context.Context, owner cloudprovider.Owner) (_ []cloudprovider.Instance, err error) {
	defer catch(&err)
	return g.provider.List(ctx, owner)
}

func (g guarded) Terminate(ctx context.Context, owner cloudprovider.Owner, providerIDs []string) (err error) {
	defer catch(&err)
	return g.provider.Terminate(ctx, owner, providerIDs)
}

func catch(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%w: %v\n%s", errPanic, cause, debug.Stack())
	}
}
