package cloudprovidertest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/instancetypes"
)

func (t *trial) restart(ctx context.Context) error {
	request := t.request(2)
	launched, err := t.launch(ctx, request)
	if err != nil {
		return err
	}
	if err := t.restartProvider(); err != nil {
		return err
	}
	if _, err := t.relaunch(ctx, request, launched); err != nil {
		return err
	}
	listed, err := t.expectListed(ctx, t.owner, launched)
	if err != nil {
		return err
	}
	if err := checkRunning(request, listed); err != nil {
		return err
	}
	return t.expectOnly(ctx, launched)
}

func (t *trial) lostReply(ctx context.Context) error {
	return t.loseReplyThen(ctx, func() error { return nil })
}

func (t *trial) lostReplyAndRestart(ctx context.Context) error {
	return t.loseReplyThen(ctx, t.restartProvider)
}

func (t *trial) loseReplyThen(ctx context.Context, between func() error) error {
	request := t.request(2)
	t.LoseReplies()
	result, err := t.provider.Launch(ctx, request)
	t.Heal()
	t.remember(t.owner, result.Instances)
	if errors.Is(err, errPanic) {
		return err
	}
	// A provider may find the instances some other way, but must not deny them.
	if isFinal(err) && len(result.Instances) < request.Count {
		return fmt.Errorf("the launch took effect, but its outcome is final with %d of %d instances", len(result.Instances), request.Count)
	}
	if err := between(); err != nil {
		return err
	}
	request.Resend = true
	launched, err := t.launch(ctx, request)
	if err != nil {
		return err
	}
	return t.expectOnly(ctx, launched)
}

func (t *trial) noCapacity(ctx context.Context) error {
	request := t.request(1)
	t.NoCapacity(cloudprovider.Scope{CapacityType: instancetypes.OnDemand})
	result, err := t.send(ctx, request)
	t.Heal()
	switch {
	case err != nil:
		return err
	case len(result.Instances) > 0:
		return errors.New("an instance started although there was no capacity")
	}
	for _, failure := range result.Failures {
		if err := t.checkShortage(failure, request); err != nil {
			return err
		}
	}
	// Its caller has moved on, so the key must not start anything now that it could.
	if _, err := t.relaunch(ctx, request, nil); err != nil {
		return fmt.Errorf("a resend must repeat a final outcome, even once there is capacity: %w", err)
	}
	return t.expectOnly(ctx, nil)
}

func (t *trial) checkShortage(failure *cloudprovider.Failure, request cloudprovider.LaunchRequest) error {
	if !errors.Is(failure, cloudprovider.ErrNoCapacity) || failure.Scope == nil {
		return fmt.Errorf("the failure should be ErrNoCapacity with a scope: %w", failure)
	}
	for _, alternative := range request.Alternatives {
		if slices.ContainsFunc(alternative.Offerings, func(o instancetypes.Offering) bool {
			return failure.Scope.Covers(t.NodeClass, alternative.InstanceType.Name, o)
		}) {
			return nil
		}
	}
	return fmt.Errorf("the scope %+v covers none of the request's offerings", *failure.Scope)
}

func (t *trial) fallback(ctx context.Context) error {
	request := t.request(1)
	first := request.Alternatives[0]
	if len(request.Alternatives) == 1 && len(first.Offerings) == 1 {
		return nil
	}
	empty := cloudprovider.Scope{InstanceType: first.InstanceType.Name}
	if len(request.Alternatives) == 1 {
		empty.Zone = first.Offerings[0].Zone
	}
	t.NoCapacity(empty)
	defer t.Heal()
	launched, err := t.launch(ctx, request)
	if err == nil && empty.Covers("", launched[0].InstanceType, instancetypes.Offering{Zone: launched[0].Zone}) {
		err = fmt.Errorf("it reports %s in %s, which had no capacity", launched[0].InstanceType, launched[0].Zone)
	}
	return err
}

func (t *trial) interruption(ctx context.Context) error {
	launched, err := t.launch(ctx, t.request(1))
	if err != nil {
		return err
	}
	t.Interrupt(launched[0].ID, cloudprovider.InterruptionMaintenance)
	var notices []cloudprovider.Interruption
	receive := func() (err error) {
		notices, err = t.Interruptions.Interruptions(ctx)
		notices = slices.DeleteFunc(slices.Clone(notices), func(n cloudprovider.Interruption) bool { return n.InstanceID != launched[0].ID })
		return err
	}
	for _, missing := range []string{"the notice does not arrive", "the notice does not come again while it is unacknowledged"} {
		if err := t.eventually(ctx, func() (bool, error) {
			if err := receive(); err != nil || len(notices) > 0 {
				return true, err
			}
			return true, errors.New(missing)
		}); err != nil {
			return err
		}
	}
	if notices[0].Kind != cloudprovider.InterruptionMaintenance {
		return fmt.Errorf("a notice of %s has the kind %q", cloudprovider.InterruptionMaintenance, notices[0].Kind)
	}
	// A notice may come twice, but not for ever.
	return t.eventually(ctx, func() (bool, error) {
		if err := t.Interruptions.Acknowledge(ctx, notices); err != nil {
			return false, err
		}
		t.Wait()
		if err := receive(); err != nil || len(notices) == 0 {
			return false, err
		}
		return true, errors.New("the notice keeps coming after it is acknowledged")
	})
}
