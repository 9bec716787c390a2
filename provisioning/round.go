package provisioning

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

// How soon a round asks to be called again.
const (
	// soon follows an action, whose effect leads to the next step.
	soon = time.Second
	// pollInterval applies while a node boots or drains.
	pollInterval = 5 * time.Second
	idleInterval = time.Minute
)

// round is the state of one call, on top of the Provisioner's memory.
type round struct {
	*Provisioner
	snapshot Snapshot
	pools    map[string]*packing.Pool
	// types holds each class's types with what has been learned, and typeByName indexes them.
	types      map[string][]instancetypes.InstanceType
	typeByName map[typeKey]*instancetypes.InstanceType

	podByKey  map[types.NamespacedName]*corev1.Pod
	podsOn    map[string][]*corev1.Pod
	machineOf map[*corev1.Node]*machine
	// visible holds the bound pods and the pending pods that we serve.
	visible []*corev1.Pod
	// deferred holds the pods that no node may be bought for in this round.
	deferred map[types.NamespacedName]packing.Reason
	// restingHeadroom has a pod of each template that no node may be bought for.
	restingHeadroom []packing.LeftOut
	// filledAt is when the pods of a new, open node last changed.
	filledAt time.Time
	// spotFailures counts, by class, this round's passes in which spot ran out.
	spotFailures map[string]int

	result Result
	errs   []error
}

// observe brings the memory up to date with the cloud and the snapshot.
func (p *Provisioner) observe(ctx context.Context, snapshot Snapshot) *round {
	p.now = snapshot.Now
	if p.now.IsZero() {
		p.now = time.Now()
	}
	if p.startedAt.IsZero() {
		p.startedAt = p.now
	}
	r := &round{
		Provisioner: p, snapshot: snapshot, pools: map[string]*packing.Pool{},
		deferred: map[types.NamespacedName]packing.Reason{}, spotFailures: map[string]int{},
		result: Result{Next: p.now.Add(idleInterval)},
	}
	for i := range snapshot.Pools {
		r.pools[snapshot.Pools[i].Name] = &snapshot.Pools[i]
	}
	r.listInstances(ctx)
	r.matchNodes()
	r.indexPods()
	r.resolveTypes(ctx)
	r.resumeRetirements()
	r.readInterruptions()
	r.checkMachines()
	r.releaseSurplus()
	r.cancelBrokenRetirements()
	r.recoverPlan(ctx)
	r.followPods()
	return r
}

func (r *round) finish() Result {
	r.result.Launched, r.unreported = r.unreported, nil
	if r.result.Actions.count() > 0 {
		r.wakeIn(soon)
	}
	if len(r.errs) > 0 {
		r.wakeIn(pollInterval)
	}
	for _, m := range r.machines {
		if r.booting(m) || m.retirement != nil && m.node != nil {
			r.wakeIn(pollInterval)
		}
	}
	if len(r.result.Unschedulable)+len(r.result.Unmet)+len(r.result.Failed) > 0 {
		r.wakeAfterBackoffs()
	}
	return r.result
}

func (r *round) fail(doing string, err error) {
	r.errs = append(r.errs, fmt.Errorf("provisioning: %s: %w", doing, err))
}

func (r *round) wakeIn(delay time.Duration) { r.wakeAt(r.now.Add(delay)) }

func (r *round) wakeAt(at time.Time) {
	if at.After(r.now) && at.Before(r.result.Next) {
		r.result.Next = at
	}
}

// elapsed reports whether the period that began at start is over.
func (p *Provisioner) elapsed(start time.Time, period time.Duration) bool {
	return !p.now.Before(start.Add(period))
}

// settled reports whether every launch of an earlier process has had time to be listed.
func (p *Provisioner) settled() bool {
	return !p.listedAt.IsZero() && (p.options.FirstStart || p.listedAt.Sub(p.startedAt) >= p.options.ListingLag)
}

// sortedMachines gives every step the same order on each run.
func (p *Provisioner) sortedMachines() []*machine {
	sorted := make([]*machine, 0, len(p.machines))
	for _, id := range slices.Sorted(maps.Keys(p.machines)) {
		sorted = append(sorted, p.machines[id])
	}
	return sorted
}

// notAfter returns t, unless it is unset or later than limit. Other clocks than
// the caller's may run ahead, and must not put a deadline out of reach.
func notAfter(t, limit time.Time) time.Time {
	if t.IsZero() || t.After(limit) {
		return limit
	}
	return t
}
