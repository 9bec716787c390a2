package cloudprovidertest

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/instancetypes"
)

func (t *trial) launchAndList(ctx context.Context) error {
	request, untouched := t.request(2), t.request(2)
	untouched.Key = request.Key
	launched, err := t.launch(ctx, request)
	if err != nil {
		return err
	}
	if !reflect.DeepEqual(request, untouched) {
		return errors.New("the provider changed the caller's request")
	}
	listed, err := t.expectListed(ctx, t.owner, launched)
	if err != nil {
		return err
	}
	return checkRunning(request, listed)
}

func checkRunning(request cloudprovider.LaunchRequest, listed []cloudprovider.Instance) error {
	for _, instance := range listed {
		err := checkInstance(request, instance)
		if err == nil && instance.State != cloudprovider.StateRunning {
			err = fmt.Errorf("its state is %q", instance.State)
		}
		if err != nil {
			return fmt.Errorf("listed instance %q: %w", instance.ProviderID, err)
		}
	}
	return nil
}

// eachOffering asks for one offering of each market and architecture, and not the
// one that the provider would pick if left to itself.
func (t *trial) eachOffering(ctx context.Context) error {
	for _, market := range []instancetypes.CapacityType{instancetypes.OnDemand, instancetypes.Spot, instancetypes.Reserved} {
		tried := map[instancetypes.Architecture]bool{}
		for _, alternative := range slices.Backward(cheapest(t.types, market)) {
			if tried[alternative.InstanceType.Architecture()] {
				continue
			}
			tried[alternative.InstanceType.Architecture()] = true
			request := t.request(1)
			alternative.Offerings = alternative.Offerings[len(alternative.Offerings)-1:]
			request.Alternatives = []instancetypes.Alternative{alternative}
			if _, err := t.launch(ctx, request); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *trial) invalidRequests(ctx context.Context) error {
	for _, spoil := range []struct {
		name  string
		apply func(*cloudprovider.LaunchRequest)
	}{
		{"no key", func(r *cloudprovider.LaunchRequest) { r.Key = "" }},
		{"a Count of 0", func(r *cloudprovider.LaunchRequest) { r.Count = 0 }},
		{"no alternatives", func(r *cloudprovider.LaunchRequest) { r.Alternatives = nil }},
		{"a bad label", func(r *cloudprovider.LaunchRequest) { r.Labels["bad"] = "two words" }},
		{"a bad note", func(r *cloudprovider.LaunchRequest) { r.Notes["Bad Key"] = "" }},
	} {
		request := t.request(1)
		spoil.apply(&request)
		result, err := t.provider.Launch(ctx, request)
		t.remember(t.owner, result.Instances)
		if !isFinal(err) && strings.Contains(err.Error(), request.Validate().Error()) {
			return fmt.Errorf("%w: %w", errFlattened, err)
		}
		if !isFinal(err) || !errors.Is(err, cloudprovider.ErrConfiguration) {
			return fmt.Errorf("a request with %s needs the Failure that its Validate method returns, and got: %v", spoil.name, err) //nolint:errorlint // It may be nil.
		}
	}
	return t.expectOnly(ctx, nil)
}

func (t *trial) resend(ctx context.Context) error {
	request := t.request(2)
	launched, err := t.launch(ctx, request)
	if err != nil {
		return err
	}
	if _, err := t.relaunch(ctx, request, launched); err != nil {
		return err
	}
	return t.expectOnly(ctx, launched)
}

func (t *trial) concurrentSends(ctx context.Context) error {
	request := t.request(2)
	results, errs := make([]cloudprovider.LaunchResult, 4), make([]error, 4)
	var group sync.WaitGroup
	for i := range results {
		group.Go(func() { results[i], errs[i] = t.provider.Launch(ctx, request) })
	}
	group.Wait()
	for _, result := range results {
		t.remember(t.owner, result.Instances)
	}
	request.Resend = true
	launched, err := t.launch(ctx, request)
	if err != nil {
		return err
	}
	for i, result := range results {
		if errors.Is(errs[i], errPanic) {
			return errs[i]
		}
		if isFinal(errs[i]) && !slices.Equal(providerIDs(result.Instances), providerIDs(launched)) {
			return fmt.Errorf("one final outcome has %v, and another %v", providerIDs(result.Instances), providerIDs(launched))
		}
	}
	return t.expectOnly(ctx, launched)
}

func (t *trial) newKey(ctx context.Context) error {
	// The keys differ only at the end, to catch a provider that cuts them short.
	first, second := t.request(1), t.request(1)
	stem := fmt.Sprintf("%0127s", first.Key)
	first.Key, second.Key = cloudprovider.LaunchKey(stem+"1"), cloudprovider.LaunchKey(stem+"2")
	var all []cloudprovider.Instance
	for _, request := range []cloudprovider.LaunchRequest{first, second} {
		launched, err := t.launch(ctx, request)
		if err != nil {
			return err
		}
		all = append(all, launched...)
	}
	_, err := t.expectListed(ctx, t.owner, all)
	return err
}

func (t *trial) cancelledLaunch(ctx context.Context) error {
	request := t.request(1)
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	result, err := t.provider.Launch(cancelled, request)
	t.remember(t.owner, result.Instances)
	if err != nil && !errors.Is(err, context.Canceled) {
		return fmt.Errorf("the error should wrap the context's: %w", err)
	}
	request.Resend = true
	launched, err := t.launch(ctx, request)
	if err != nil {
		return err
	}
	return t.expectOnly(ctx, launched)
}
