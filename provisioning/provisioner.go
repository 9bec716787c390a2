package provisioning

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/internal/edits"
	"github.com/fleetpack/fleetpack/provisioning/internal/podindex"
)

// Provisioner plans, launches, tracks and retires the nodes of one owner. It is
// safe for concurrent use, and runs one call at a time, but for [Provisioner.Status]
// and [Provisioner.LowerBound].
type Provisioner struct {
	cloud        cloudprovider.CloudProvider
	typeProvider instancetypes.InstanceTypeProvider
	options      Options
	// Rounds leave these for those who ask, and who need no turn.
	bulletin atomic.Pointer[bulletin]
	bounds   bounds
	// turn guards all that follows.
	turn   turn
	memory *memory
	// These save work between rounds. They depend on the latest snapshot alone.
	pods   *podindex.Index
	images *images
	cache  *packing.Cache
	edits  edits.Watch
}

// New returns a Provisioner. It calls neither provider, and fails only on options
// that are not valid. The AWS provider and the fake each serve as both arguments.
func New(cloud cloudprovider.CloudProvider, instanceTypes instancetypes.InstanceTypeProvider, options Options) (*Provisioner, error) {
	if cloud == nil || instanceTypes == nil {
		return nil, errors.New("provisioning: New needs a CloudProvider and an InstanceTypeProvider")
	}
	if err := options.validate(); err != nil {
		return nil, fmt.Errorf("provisioning: %w", err)
	}
	p := &Provisioner{
		cloud: cloud, typeProvider: instanceTypes, options: options.withDefaults(), turn: newTurn(), bounds: bounds{turn: newTurn()},
		memory: newMemory(cloud), pods: &podindex.Index{}, images: &images{}, cache: &packing.Cache{},
	}
	p.bulletin.Store(&bulletin{})
	return p, nil
}

// Provision runs one round: it plans for the pending pods, launches, and says what
// to do in the cluster. Where capacity runs out it marks the offerings, and plans
// and launches again for the pods that are left.
//
// A launch that fails is in [Result.Failed], and is no error. An error says that
// part of the round could not run, such as the listing of instances or one node
// class. The rest did run, so the Result is valid beside it.
func (p *Provisioner) Provision(ctx context.Context, snapshot Snapshot) (Result, error) {
	return p.run(ctx, snapshot, func(r *round) { r.planAndLaunch(ctx) })
}

// Plan returns what [Provisioner.Provision] would launch first. It launches nothing,
// emits no event and remembers nothing of the snapshot, which may so be a what-if.
// As there, an error may come with a plan for what could be planned.
// The plan's nodes share slices and point into the snapshot, so do not edit them.
func (p *Provisioner) Plan(ctx context.Context, snapshot Snapshot) (*packing.Plan, error) {
	if err := p.turn.take(ctx); err != nil {
		return nil, err
	}
	defer p.turn.release()
	if p.memory.clock.Now == 0 {
		// The wait after a restart runs from the first call, or previews alone would never end it.
		p.memory.advance(cmp.Or(snapshot.Now, time.Now()))
	}
	r := p.observe(ctx, snapshot, p.memory.clone(), func(Event) {})
	plan := r.plan(ctx)
	return plan, errors.Join(r.out.errs...)
}

// Launch is [Provisioner.Provision] with the caller's plan, from [Provisioner.Plan]
// or [packing.Pack]. To refuse a node, leave it out of a copy of the plan's Nodes.
//
// It does not fall back or wait after a restart: offerings that fail are marked
// for the next plan. Launching a plan twice buys nothing more for its pods.
func (p *Provisioner) Launch(ctx context.Context, snapshot Snapshot, plan *packing.Plan) (Result, error) {
	if plan == nil {
		return Result{}, errors.New("provisioning: Launch needs a plan")
	}
	return p.run(ctx, snapshot, func(r *round) { r.launchGiven(ctx, plan) })
}

// Terminate ends the instances of the proposals that the caller accepts. A later
// round lists their Nodes in [Actions.DeleteNodes]. One failure does not stop the
// rest: the error joins a [*cloudprovider.TerminateError] for each.
func (p *Provisioner) Terminate(ctx context.Context, accepted []Termination) error {
	if len(accepted) == 0 {
		return nil
	}
	if err := p.turn.take(ctx); err != nil {
		return err
	}
	defer p.turn.release()
	ids := make([]string, len(accepted))
	for i, termination := range accepted {
		ids[i] = termination.ProviderID
	}
	v := &view{Clock: p.memory.clock, options: &p.options, pods: p.pods, types: p.memory.catalog}
	out := &report{view: v, publish: p.options.publish}
	err := p.cloud.Terminate(ctx, p.options.Owner, ids)
	if err != nil {
		out.errs = append(out.errs, fmt.Errorf("provisioning: %w", err))
	}
	p.memory.terminator.noteTerminations(p.memory.clock, out, p.memory.tracker, accepted, err)
	p.bulletin.Store(p.bulletin.Load().afterTerminations(v, p.memory.tracker))
	return errors.Join(out.errs...)
}

func (p *Provisioner) run(ctx context.Context, snapshot Snapshot, buy func(*round)) (Result, error) {
	if err := p.turn.take(ctx); err != nil {
		return Result{}, err
	}
	defer p.turn.release()
	r := p.observe(ctx, snapshot, p.memory, p.options.publish)
	r.act(ctx, buy)
	posted := r.bulletin()
	p.bulletin.Store(posted)
	p.bounds.pose(r.view, r.assignments, posted.machines)
	return r.out.result, errors.Join(r.out.errs...)
}

// observe starts a round, and brings the given memory up to date with the cloud and the snapshot.
func (p *Provisioner) observe(ctx context.Context, snapshot Snapshot, memory *memory, publish func(Event)) *round {
	if snapshot.Now.IsZero() {
		snapshot.Now = time.Now()
	}
	if object := p.edits.Edited(); object != "" {
		p.options.Logger.WarnContext(ctx, "an object was edited in place, so the whole cluster is read again: replace it with a copy instead", "object", object)
		p.pods.Update(nil)
		p.cache = &packing.Cache{}
	}
	memory.advance(snapshot.Now)
	now := memory.clock.Now
	r := &round{memory: memory, cache: p.cache, waiting: newWaitlist()}
	r.view = &view{Clock: memory.clock, options: &p.options, ownerID: p.options.Owner.ID(), pods: p.pods, images: p.images, types: memory.catalog}
	r.out = &report{view: r.view, publish: publish, now: now, next: now.Add(idleInterval)}
	r.view.index(snapshot.Cluster.Pods, r.bookings.receive(r.view, r.out, &snapshot), r.out)
	r.view.standIns, r.view.consumers = r.bookings.follow(r.view, r.assignments, r.waiting)
	snapshot.Gangs = slices.Concat(snapshot.Gangs, r.bookings.gangs())
	r.view.read(snapshot, r.out)
	p.edits.Remember(p.pods.All(), r.view.pending, r.view.cluster.Nodes)
	p.images.update(r.view)
	r.view.resolveTypes(ctx, p.typeProvider, r.out)
	checkDeviceLimits(r.view, r.out)
	r.observe(ctx, snapshot.Interruptions)
	return r
}

// turn is a lock that a waiting call can give up on.
type turn chan struct{}

func newTurn() turn { return make(turn, 1) }

func (t turn) take(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t turn) release() { <-t }
