package operator

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"time"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/provisioning"
)

// vetoLogInterval is the time between records of one instance's veto.
const vetoLogInterval = 5 * time.Minute

// terminationGate stands between the Provisioner and the cloud, and makes a veto look like
// a failed termination. The Provisioner proposes those last, so they cannot use up its cap.
type terminationGate struct {
	cloudprovider.CloudProvider
	veto   func(context.Context, provisioning.Termination) error
	logger *slog.Logger
	now    func() time.Time

	loggedAt map[string]time.Time
	// refused holds the refusals of the call in progress, and cloudErr the cloud's own answer to it.
	refused  map[string]error
	cloudErr error
}

func newTerminationGate(cloud cloudprovider.CloudProvider, options Options) *terminationGate {
	return &terminationGate{
		CloudProvider: cloud, veto: options.VetoTermination, logger: options.Provisioning.Logger, now: options.Now,
		loggedAt: map[string]time.Time{},
	}
}

// pass has the Provisioner end the instances that are not vetoed, and then pass the check.
// A veto is no error. It comes first, since it may last for hours and the check costs a call.
func (g *terminationGate) pass(ctx context.Context, provisioner *provisioning.Provisioner, proposals []provisioning.Termination, check func(provisioning.Termination) error) error {
	g.refused, g.cloudErr = map[string]error{}, nil
	maps.DeleteFunc(g.loggedAt, func(_ string, at time.Time) bool { return g.now().Sub(at) >= vetoLogInterval })
	var checkErr error
	for _, proposal := range proposals {
		refusal := g.ask(ctx, proposal)
		if refusal == nil {
			refusal = check(proposal)
			checkErr = errors.Join(checkErr, refusal)
		}
		if refusal != nil {
			g.refused[proposal.ProviderID] = refusal
		}
	}
	err := provisioner.Terminate(ctx, proposals)
	refused := len(g.refused)
	if g.refused = nil; refused > 0 {
		return errors.Join(checkErr, g.cloudErr)
	}
	return err
}

func (g *terminationGate) ask(ctx context.Context, proposal provisioning.Termination) error {
	if g.veto == nil {
		return nil
	}
	err := g.veto(ctx, proposal)
	if _, logged := g.loggedAt[proposal.ProviderID]; err != nil && !logged {
		g.loggedAt[proposal.ProviderID] = g.now()
		g.logger.WarnContext(ctx, "a termination was vetoed", "providerID", proposal.ProviderID, "reason", proposal.Reason, "veto", err)
	}
	return err
}

func (g *terminationGate) Terminate(ctx context.Context, owner cloudprovider.Owner, providerIDs []string) error {
	if len(g.refused) == 0 {
		return g.CloudProvider.Terminate(ctx, owner, providerIDs)
	}
	var allowed []string
	var errs []error
	for _, id := range providerIDs {
		if err := g.refused[id]; err != nil {
			errs = append(errs, &cloudprovider.TerminateError{ProviderID: id, Cause: err})
		} else {
			allowed = append(allowed, id)
		}
	}
	if len(allowed) > 0 {
		g.cloudErr = g.CloudProvider.Terminate(ctx, owner, allowed)
	}
	return errors.Join(append(errs, g.cloudErr)...)
}
