package operator

import (
	"context"
	"log/slog"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/fleetpack/fleetpack/cloudprovider"
)

// signal tells one listener that something has happened since it last looked.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// then returns a chore that first waits for the signal.
func (s signal) then(chore func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		select {
		case <-s:
			return chore(ctx)
		case <-ctx.Done():
			return nil
		}
	}
}

// chores returns the leader's work beside the rounds.
func (o *Operator) chores(cloud Cloud, wake signal) (chores []manager.RunnableFunc) {
	logger, owner := o.options.Provisioning.Logger, o.options.Provisioning.Owner
	chores = append(chores, repeat(time.Minute, logger, "cannot work out the lower bound", o.provisioned.then(func(ctx context.Context) error {
		_, err := o.provisioner.LowerBound(ctx)
		return err
	})))
	if o.options.Interruptions != nil {
		chores = append(chores, repeat(time.Second, logger, "cannot read interruptions", func(ctx context.Context) error {
			return o.notices.listen(ctx, wake)
		}))
	}
	if cloud, ok := cloud.(interface {
		Preflight(context.Context, cloudprovider.Owner) error
	}); ok {
		// One class that is not set up must not keep the others from working.
		chores = append(chores, repeat(time.Minute, logger, "the account is not fully set up", o.config.changed.then(func(ctx context.Context) error {
			return cloud.Preflight(ctx, owner)
		})))
	}
	if cloud, ok := cloud.(interface {
		DeleteUnusedLaunchTemplates(context.Context, cloudprovider.Owner) ([]string, error)
	}); ok {
		chores = append(chores, repeat(time.Hour, logger, "cannot delete unused launch templates", func(ctx context.Context) error {
			_, err := cloud.DeleteUnusedLaunchTemplates(ctx, owner)
			return err
		}))
	}
	return chores
}

// repeat runs a chore with a pause after each run, and logs its errors under the message.
func repeat(pause time.Duration, logger *slog.Logger, message string, chore func(context.Context) error) manager.RunnableFunc {
	return func(ctx context.Context) error {
		for {
			if err := chore(ctx); err != nil && ctx.Err() == nil {
				logger.ErrorContext(ctx, message, "error", err)
			}
			select {
			case <-ctx.Done():
				return nil
			case <-time.After(pause):
			}
		}
	}
}
