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
	// refused holds the vetoes of the call in progress, and cloudErr the cloud's own answer to it.
	refused  map[string]error
	cloudErr error
}

func newTerminationGate(cloud cloudprovider.CloudProvider, options Options) *terminationGate {
	return &terminationGate{
		CloudProvider: cloud, veto: options.VetoTermination, logger: options.Provisioning.Logger, now: options.Now,
		loggedAt: map[string]time.Time{},
	}
}

// pass has the Provisioner end the instances that are not vetoed. A veto is no error.
func (g *terminationGate) pass(ctx context.Context, provisioner *provisioning.Provisioner, proposals []provisioning.Termination) error {
	g.refused, g.cloudErr = map[string]error{}, nil
	maps.DeleteFunc(g.loggedAt, func(_ string, at time.Time) bool { return g.now().Sub(at) >= vetoLogInterval })
	if g.veto != nil {
		for _, proposal := range proposals {
			g.ask(ctx, proposal)
		}
	}
	err := provisioner.Terminate(ctx, proposals)
	refused := len(g.refused)
	if g.refused = nil; refused > 0 {
		return g.cloudErr
	}
	return err
}

func (g *terminationGate) ask(ctx context.Context, proposal provisioning.Termination) {
	err := g.veto(ctx, proposal)
	if err == nil {
		return
	}
	g.refused[proposal.ProviderID] = err
	if _, logged := g.loggedAt[proposal.ProviderID]; !logged {
		g.loggedAt[proposal.ProviderID] = g.now()
		g.logger.WarnContext(ctx, "a termination was vetoed", "providerID", proposal.ProviderID, "reason", proposal.Reason, "veto", err)
	}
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
