package cloudprovidertest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/instancetypes"
)

const maxWaits = 600

// trial is one rule's run, with owners of its own.
type trial struct {
	*Subject
	provider        cloudprovider.CloudProvider
	types           []instancetypes.InstanceType
	owner, stranger cloudprovider.Owner
	// started holds the provider IDs that each owner was told of.
	started map[cloudprovider.Owner][]string
}

func newTrial(subject *Subject, types []instancetypes.InstanceType) *trial {
	name := "check-" + strings.ToLower(rand.Text()[:10])
	return &trial{
		Subject: subject, provider: guarded{subject.Provider}, types: types, started: map[cloudprovider.Owner][]string{},
		owner: cloudprovider.Owner{Cluster: subject.Cluster, Installation: name},
		// One name starts with the other, to catch a match by prefix.
		stranger: cloudprovider.Owner{Cluster: subject.Cluster, Installation: name + "-2"},
	}
}

// request returns a request with a new key, and otherwise always the same.
func (t *trial) request(count int) cloudprovider.LaunchRequest {
	return cloudprovider.LaunchRequest{
		Owner: t.owner, Key: cloudprovider.LaunchKey(rand.Text()), Count: count, Pool: t.owner.Installation, NodeClass: t.NodeClass,
		Alternatives: cheapest(t.types, instancetypes.OnDemand),
		Labels:       map[string]string{"example.com/suite": "contract"},
		Taints:       []corev1.Taint{{Key: "example.com/suite", Effect: corev1.TaintEffectNoSchedule}},
		Notes:        map[string]string{"plain": "text", "awkward": `a=b, "c" <d> & $(e) *é\`, "long": strings.Repeat("n", 256)},
	}
}

// eventually retries while try says that waiting could help.
func (t *trial) eventually(ctx context.Context, try func() (again bool, err error)) error {
	for waits := 0; ; waits++ {
		again, err := try()
		switch {
		case err == nil || !again || errors.Is(err, errPanic):
			return err
		case ctx.Err() != nil:
			return fmt.Errorf("%w, and then %w", err, ctx.Err())
		case waits == maxWaits:
			return fmt.Errorf("after %d waits: %w", maxWaits, err)
		}
		t.Wait()
	}
}

func isFinal(err error) bool {
	_, failed := errors.AsType[*cloudprovider.Failure](err)
	return err == nil || failed
}

// send does a caller's duty: it resends until the outcome is final. A final error
// comes back among the result's failures.
func (t *trial) send(ctx context.Context, request cloudprovider.LaunchRequest) (result cloudprovider.LaunchResult, err error) {
	err = t.eventually(ctx, func() (bool, error) {
		var err error
		result, err = t.provider.Launch(ctx, request)
		request.Resend = true
		t.remember(request.Owner, result.Instances)
		if failure, failed := errors.AsType[*cloudprovider.Failure](err); failed {
			result = cloudprovider.LaunchResult{Failures: []*cloudprovider.Failure{failure}}
			return false, nil
		}
		return true, err
	})
	if err != nil {
		return result, fmt.Errorf("the outcome stays unknown: %w", err)
	}
	return result, checkResult(request, result)
}

func (t *trial) remember(owner cloudprovider.Owner, instances []cloudprovider.Instance) {
	t.started[owner] = append(t.started[owner], providerIDs(instances)...)
}

// launch sends a request that must be fulfilled.
func (t *trial) launch(ctx context.Context, request cloudprovider.LaunchRequest) ([]cloudprovider.Instance, error) {
	result, err := t.send(ctx, request)
	if err == nil && len(result.Instances) < request.Count {
		err = fmt.Errorf("got %d of %d instances: %w", len(result.Instances), request.Count, result.Failures[0])
	}
	return result.Instances, err
}

// relaunch sends a request again, and expects the instances that it gave before.
func (t *trial) relaunch(ctx context.Context, request cloudprovider.LaunchRequest, before []cloudprovider.Instance) ([]cloudprovider.Instance, error) {
	request.Resend = true
	again, err := t.send(ctx, request)
	if err == nil && !slices.Equal(providerIDs(again.Instances), providerIDs(before)) {
		err = fmt.Errorf("the key first gave %v, and then %v", providerIDs(before), providerIDs(again.Instances))
	}
	return again.Instances, err
}

func checkResult(request cloudprovider.LaunchRequest, result cloudprovider.LaunchResult) error {
	ids := providerIDs(result.Instances)
	switch {
	case len(ids) > request.Count:
		return fmt.Errorf("got %d instances for a Count of %d", len(ids), request.Count)
	case len(ids) < request.Count && len(result.Failures) == 0:
		return fmt.Errorf("got %d of %d instances, and no failure", len(ids), request.Count)
	case len(slices.Compact(slices.Clone(ids))) < len(ids):
		return fmt.Errorf("a provider ID is repeated in %v", ids)
	case slices.ContainsFunc(result.Failures, func(f *cloudprovider.Failure) bool { return f == nil || f.Kind == nil }):
		return errors.New("a failure has no kind")
	}
	for _, instance := range result.Instances {
		if err := checkInstance(request, instance); err != nil {
			return fmt.Errorf("instance %q: %w", instance.ProviderID, err)
		}
	}
	return nil
}

func checkInstance(request cloudprovider.LaunchRequest, got cloudprovider.Instance) error {
	index := slices.IndexFunc(request.Alternatives, func(a instancetypes.Alternative) bool {
		return a.InstanceType.Name == got.InstanceType && slices.ContainsFunc(a.Offerings, func(o instancetypes.Offering) bool {
			return o.Zone == got.Zone && o.CapacityType == got.CapacityType && o.ReservationID == got.ReservationID
		})
	})
	switch {
	case got.ID == "" || got.ProviderID == "" || got.State == "" || got.LaunchedAt.IsZero():
		return errors.New("one of ID, ProviderID, State and LaunchedAt is empty")
	case index < 0:
		return fmt.Errorf("%s %s in %s is not an offering of the request", got.CapacityType, got.InstanceType, got.Zone)
	case got.Architecture != request.Alternatives[index].InstanceType.Architecture():
		return fmt.Errorf("its architecture %q is not that of %s", got.Architecture, got.InstanceType)
	case got.Key != request.Key || got.Pool != request.Pool || got.NodeClass != request.NodeClass:
		return fmt.Errorf("its key %q, pool %q or node class %q is not the request's", got.Key, got.Pool, got.NodeClass)
	case !maps.Equal(got.Notes, request.Notes):
		return fmt.Errorf("its notes are not the request's: %.40q", got.Notes)
	}
	if drifted := request.Alternatives[index].InstanceType.Drift(got.Revision); len(drifted) > 0 && got.State == cloudprovider.StateRunning {
		return fmt.Errorf("it is new, and has already drifted in %v", drifted)
	}
	return nil
}

// expectListed waits until the owner's listing is exactly the instances.
func (t *trial) expectListed(ctx context.Context, owner cloudprovider.Owner, want []cloudprovider.Instance) (listed []cloudprovider.Instance, err error) {
	err = t.eventually(ctx, func() (bool, error) {
		var err error
		if listed, err = t.provider.List(ctx, owner); err == nil && !slices.Equal(providerIDs(listed), providerIDs(want)) {
			err = fmt.Errorf("a call of List gives %v, and should give %v", providerIDs(listed), providerIDs(want))
		}
		return true, err
	})
	return listed, err
}

// expectOnly shows that the owner has no other instance. A listing that lags could
// hide one, so it launches one more, and asks a provider with no memory for that too.
func (t *trial) expectOnly(ctx context.Context, want []cloudprovider.Instance) error {
	marker, err := t.launch(ctx, t.request(1))
	if err != nil {
		return err
	}
	if t.Restart != nil {
		if err := t.restartProvider(); err != nil {
			return err
		}
	}
	_, err = t.expectListed(ctx, t.owner, slices.Concat(want, marker))
	return err
}

func (t *trial) restartProvider() error {
	restarted, err := t.Restart()
	if err != nil {
		return fmt.Errorf("restart: %w", err)
	}
	t.provider = guarded{restarted}
	return nil
}

// terminate retries, because a cloud may not know a new instance yet.
func (t *trial) terminate(ctx context.Context, owner cloudprovider.Owner, ids []string) error {
	return t.eventually(ctx, func() (bool, error) { return true, t.provider.Terminate(ctx, owner, ids) })
}

func (t *trial) cleanUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	var failures []error
	for _, owner := range []cloudprovider.Owner{t.owner, t.stranger} {
		listed, err := t.provider.List(ctx, owner)
		// A broken provider may list the instances of others, and those must stay.
		t.remember(owner, slices.DeleteFunc(slices.Clone(listed), func(i cloudprovider.Instance) bool { return i.Pool != t.owner.Installation }))
		if ids := slices.Compact(slices.Sorted(slices.Values(t.started[owner]))); len(ids) > 0 {
			err = errors.Join(err, t.terminate(ctx, owner, ids))
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("cleaning up after %s: %w", owner.ID(), err))
		}
	}
	return errors.Join(failures...)
}

// providerIDs returns them sorted.
func providerIDs(instances []cloudprovider.Instance) []string {
	ids := make([]string, len(instances))
	for i, instance := range instances {
		ids[i] = instance.ProviderID
	}
	slices.Sort(ids)
	return ids
}
