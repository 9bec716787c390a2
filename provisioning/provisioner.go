package provisioning

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

// Provisioner plans, launches, tracks and retires the nodes of one owner. It is
// safe for concurrent use, and runs one call at a time.
type Provisioner struct {
	cloud        cloudprovider.CloudProvider
	typeProvider instancetypes.InstanceTypeProvider
	options      Options
	ownerID      string
	// turn is a lock that a waiting call can give up on. It guards all that follows.
	turn chan struct{}

	// now is the time of the latest round, startedAt that of the first, and
	// listedAt that of the latest listing that worked.
	now, startedAt, listedAt time.Time

	machines map[string]*machine
	// undecided holds the launches whose outcome is unknown, oldest first.
	undecided []*launch
	// unreported holds the new instances that no Result has listed yet.
	unreported []Launched

	pods      map[types.NamespacedName]*podRecord
	vacancies []vacancy
	moved     map[types.UID]*movedWorkload

	lastTypes   map[string][]instancetypes.InstanceType
	learned     map[typeKey]lesson
	unavailable map[cloudprovider.Scope]*backoff
	throttled   backoff
	poolHealth  map[string]*poolHealth

	// notices holds interruptions, by instance ID, until their instance is listed.
	notices map[string]notice
	// decidedAt is the time of the latest scale-down decision.
	decidedAt time.Time
	// terminatedAt is the time of the latest termination, and strayTerminatedAt
	// that of the latest one for an instance with no Node.
	terminatedAt, strayTerminatedAt time.Time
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
	return &Provisioner{
		cloud: cloud, typeProvider: instanceTypes, options: options.withDefaults(), ownerID: options.Owner.ID(),
		turn:        make(chan struct{}, 1),
		machines:    map[string]*machine{},
		pods:        map[types.NamespacedName]*podRecord{},
		moved:       map[types.UID]*movedWorkload{},
		lastTypes:   map[string][]instancetypes.InstanceType{},
		learned:     map[typeKey]lesson{},
		unavailable: map[cloudprovider.Scope]*backoff{},
		poolHealth:  map[string]*poolHealth{},
		notices:     map[string]notice{},
	}, nil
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

// Plan returns what [Provisioner.Provision] would launch first, and launches
// nothing. As there, an error may come with a plan for what could be planned.
// The plan's nodes share slices and point into the snapshot, so do not edit them.
func (p *Provisioner) Plan(ctx context.Context, snapshot Snapshot) (*packing.Plan, error) {
	if err := p.lock(ctx); err != nil {
		return nil, err
	}
	defer p.unlock()
	r := p.observe(ctx, snapshot)
	plan := r.plan(ctx)
	return plan, errors.Join(r.errs...)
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

func (p *Provisioner) run(ctx context.Context, snapshot Snapshot, buy func(*round)) (Result, error) {
	if err := p.lock(ctx); err != nil {
		return Result{}, err
	}
	defer p.unlock()
	r := p.observe(ctx, snapshot)
	r.resend(ctx)
	buy(r)
	r.reportUnschedulable()
	r.advanceRetirements(ctx)
	r.scaleDown(ctx)
	r.handOver(ctx)
	r.drain()
	r.proposeTerminations()
	r.updateNodes()
	return r.finish(), errors.Join(r.errs...)
}

func (p *Provisioner) lock(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case p.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *Provisioner) unlock() { <-p.turn }
