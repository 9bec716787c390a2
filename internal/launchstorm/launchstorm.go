// Package launchstorm drives a failing cloud with many concurrent launches and
// restarts, and then checks that the callers were told of exactly the instances
// that exist.
package launchstorm

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"

	"github.com/fleetpack/fleetpack/cloudprovider"
)

// maxTries tells a call that never becomes final from one that is unlucky.
const maxTries = 5000

// Storm describes a run. Its functions are called concurrently.
type Storm struct {
	Seed              uint64
	Launches, Workers int
	// Request is the model for every launch, which gets its own key and count.
	Request cloudprovider.LaunchRequest
	// Start returns a provider that remembers nothing, as after a restart.
	Start func() cloudprovider.CloudProvider
	// Disturb is called before each launch, to change the cloud.
	Disturb func(*rand.Rand)
	// Wait moves the clock on before a retry.
	Wait func()
	// Running returns the provider IDs of all owners' live instances, with no fault or lag.
	Running func() []string
}

// Report counts what a run went through.
type Report struct {
	Instances, Unknown, Short, Restarts int
}

type run struct {
	Storm
	// foreign has the provider IDs of another owner's instances.
	foreign []string

	mu       sync.Mutex
	provider cloudprovider.CloudProvider
	// kept and ended have the instances that were reported, by whether they were then terminated.
	kept, ended []string
	report      Report
}

// Run returns an error for a duplicate, a leak, or another owner's instance that was touched.
func (s Storm) Run(ctx context.Context) (Report, error) {
	r := &run{Storm: s, provider: s.Start()}
	// The other owner uses the same keys, which must not matter.
	for i := range 5 {
		request := r.request(i, 1)
		request.Owner.Installation = "other"
		result, err := r.launch(ctx, request, rand.New(rand.NewPCG(s.Seed, 0)))
		if err != nil {
			return r.report, err
		}
		r.foreign = append(r.foreign, providerIDs(result)...)
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(s.Workers)
	for i := range s.Launches {
		group.Go(func() error { return r.step(groupCtx, i) })
	}
	if err := group.Wait(); err != nil {
		return r.report, err
	}
	leaked, missing := lo.Difference(s.Running(), slices.Concat(r.kept, r.foreign))
	if len(leaked)+len(missing) > 0 || len(lo.Uniq(r.kept)) != len(r.kept) {
		return r.report, fmt.Errorf("seed %d: running but never reported: %q; running though terminated: %q; reported but not running: %q; reported twice: %q",
			s.Seed, lo.Without(leaked, r.ended...), lo.Intersect(leaked, r.ended), missing, lo.FindDuplicates(r.kept))
	}
	return r.report, nil
}

func (r *run) request(i, count int) cloudprovider.LaunchRequest {
	request := r.Request
	request.Key, request.Count = cloudprovider.LaunchKey(fmt.Sprint("storm-", i)), count
	return request
}

func (r *run) step(ctx context.Context, i int) error {
	random := rand.New(rand.NewPCG(r.Seed, uint64(i)))
	r.Disturb(random)
	request := r.request(i, 1+random.IntN(3))
	result, err := r.launch(ctx, request, random)
	ids := providerIDs(result)
	switch {
	case err != nil:
		return err
	case len(ids) > request.Count, len(ids) < request.Count && len(result.Failures) == 0:
		return fmt.Errorf("seed %d: %s asked for %d and got %d, with %d failures", r.Seed, request.Key, request.Count, len(ids), len(result.Failures))
	}
	terminate := random.IntN(4) == 0
	r.update(func() {
		r.report.Instances += len(ids)
		if len(ids) < request.Count {
			r.report.Short++
		}
		if terminate {
			r.ended = append(r.ended, ids...)
		} else {
			r.kept = append(r.kept, ids...)
		}
	})
	if terminate {
		return r.terminate(ctx, result.provider, ids)
	}
	return nil
}

// answer is a final outcome, and the process that got it.
type answer struct {
	cloudprovider.LaunchResult
	provider cloudprovider.CloudProvider
}

// launch sends a request until its outcome is final. Now and then the process
// dies before it has acted on an answer.
func (r *run) launch(ctx context.Context, request cloudprovider.LaunchRequest, random *rand.Rand) (answer, error) {
	for range maxTries {
		provider := r.current()
		result, err := provider.Launch(ctx, request)
		failure, refused := errors.AsType[*cloudprovider.Failure](err)
		switch {
		case ctx.Err() != nil:
			return answer{}, ctx.Err()
		case !request.Resend && random.IntN(50) == 0:
			restarted := r.Start()
			r.update(func() { r.provider = restarted; r.report.Restarts++ })
		case refused:
			return answer{cloudprovider.LaunchResult{Failures: []*cloudprovider.Failure{failure}}, provider}, nil
		case err == nil:
			return answer{result, provider}, nil
		default:
			r.update(func() { r.report.Unknown++ })
			r.Wait()
		}
		request.Resend = true
	}
	return answer{}, fmt.Errorf("seed %d: %s never became final", r.Seed, request.Key)
}

// terminate also tries the other owner's instances, which must survive.
func (r *run) terminate(ctx context.Context, provider cloudprovider.CloudProvider, ids []string) error {
	_ = provider.Terminate(ctx, r.Request.Owner, r.foreign)
	for range maxTries {
		if provider.Terminate(ctx, r.Request.Owner, ids) == nil {
			return nil
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		r.Wait()
	}
	return fmt.Errorf("seed %d: cannot terminate %q", r.Seed, ids)
}

func (r *run) current() cloudprovider.CloudProvider {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.provider
}

func (r *run) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

func providerIDs(result answer) []string {
	return lo.Map(result.Instances, func(instance cloudprovider.Instance, _ int) string { return instance.ProviderID })
}
