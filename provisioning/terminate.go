package provisioning

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/packing"
)

const (
	// trickleInterval is the time between terminations that rest on a doubtful snapshot.
	trickleInterval = 5 * time.Minute
	// strayInterval is the time between batches of instances that have no Node.
	strayInterval = time.Minute
)

// blind reports whether the snapshot has no pods, no nodes or no pools. That may be
// true, but is what a cache that has not filled looks like too.
func (r *round) blind() bool {
	return !r.snapshot.EmptyConfirmed && (len(r.podByKey) == 0 || len(r.snapshot.Cluster.Nodes) == 0 || len(r.pools) == 0)
}

// proposeTerminations lists the instances to end and the Nodes to delete.
func (r *round) proposeTerminations() {
	var certain, drained, strays []Termination
	machines := r.sortedMachines()
	// One that keeps failing must not use up the cap.
	slices.SortStableFunc(machines, func(a, b *machine) int { return a.triedAt.Compare(b.triedAt) })
	for _, m := range machines {
		t, stray := m.retirement, r.strayReason(m)
		switch {
		case m.node != nil && (m.terminated() || t != nil && t.Reason == packing.DisruptionGone && r.gone(m)):
			if len(r.result.Actions.DeleteNodes) < r.options.MaxTerminations && m.node.DeletionTimestamp == nil {
				r.result.Actions.DeleteNodes = append(r.result.Actions.DeleteNodes, m.node)
			}
		case m.terminated():
		case t != nil && (m.node == nil && (t.Reason.Forced() || !m.registered() && !m.inherited) || t.Reason == packing.DisruptionGone):
			certain = append(certain, Termination{m.id, m.node, t.Reason})
		case t != nil && m.node != nil && r.drained(m):
			drained = append(drained, Termination{m.id, m.node, t.Reason})
		case stray != "":
			strays = append(strays, Termination{m.id, nil, stray})
		}
	}
	doubtful := slices.Concat(drained, r.believable(strays))
	if r.blind() {
		doubtful = r.trickle(doubtful, r.terminatedAt)
	}
	all := slices.Concat(certain, doubtful)
	r.result.Actions.Terminate = all[:min(len(all), r.options.MaxTerminations)]
}

// believable paces the instances that have no Node. If many that should have one
// lack it, the snapshot is more likely at fault than they are.
func (r *round) believable(strays []Termination) []Termination {
	veterans := 0
	for _, stray := range strays {
		if m := r.machines[stray.ProviderID]; m.registered() || r.joinDeadline(m).Before(r.startedAt) {
			veterans++
		}
	}
	switch {
	case veterans > max(1, len(r.machines)/5):
		return r.trickle(strays, r.strayTerminatedAt)
	case !r.elapsed(r.strayTerminatedAt, strayInterval):
		return nil
	}
	return strays
}

func (r *round) trickle(terminations []Termination, last time.Time) []Termination {
	if !r.elapsed(last, trickleInterval) {
		return nil
	}
	return terminations[:min(len(terminations), 1)]
}

// Terminate ends the instances of the proposals that the caller accepts. A later
// round lists their Nodes in [Actions.DeleteNodes]. One failure does not stop the
// rest: the error joins a [*cloudprovider.TerminateError] for each.
func (p *Provisioner) Terminate(ctx context.Context, accepted []Termination) error {
	if len(accepted) == 0 {
		return nil
	}
	if err := p.lock(ctx); err != nil {
		return err
	}
	defer p.unlock()
	ids := make([]string, len(accepted))
	for i, termination := range accepted {
		ids[i] = termination.ProviderID
	}
	err := p.cloud.Terminate(ctx, p.options.Owner, ids)
	failed := map[string]bool{}
	itemized := collectFailed(err, failed)
	for _, termination := range accepted {
		m := p.machines[termination.ProviderID]
		if m == nil || m.terminated() {
			continue
		}
		m.triedAt = p.now
		if !itemized || failed[m.id] {
			continue
		}
		m.terminatedAt, p.terminatedAt = p.now, p.now
		if m.node == nil && m.retirement == nil {
			p.strayTerminatedAt = p.now
		}
		if m.retirement == nil {
			m.retirement = &retirement{retirementRecord: retirementRecord{Reason: packing.DisruptionGone, Since: p.now, DrainingSince: p.now}}
		}
		p.emitFor(m, EventTerminated, string(termination.Reason), "terminated the instance")
	}
	if err != nil {
		return fmt.Errorf("provisioning: %w", err)
	}
	return nil
}

// collectFailed adds the instances that err names, and reports whether it is about those alone.
func collectFailed(err error, failed map[string]bool) bool {
	switch err := err.(type) { //nolint:errorlint // This walks the tree itself, to find every match.
	case nil:
		return true
	case *cloudprovider.TerminateError:
		failed[err.ProviderID] = true
		return true
	case interface{ Unwrap() []error }:
		itemized := true
		for _, part := range err.Unwrap() {
			itemized = collectFailed(part, failed) && itemized
		}
		return itemized
	}
	inner := errors.Unwrap(err)
	return inner != nil && collectFailed(inner, failed)
}
