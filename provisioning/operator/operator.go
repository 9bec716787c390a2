package operator

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fleetpack/fleetpack/provisioning"
)

// retryInterval follows a round that could not begin.
const retryInterval = 5 * time.Second

// Operator is a Provisioner with a client. It is safe for concurrent use.
type Operator struct {
	options     Options
	provisioner *provisioning.Provisioner
	cluster     *cluster
	// provisioned is raised by each round that reaches the Provisioner.
	provisioned signal

	// turn makes rounds take turns, and guards what follows.
	turn    sync.Mutex
	config  *configured
	batch   *batch
	actor   *actor
	notices *notices
}

// New returns an Operator that does nothing but for calls of [Operator.Round]. It is for
// tests: each round lists the whole cluster through the client, whose RESTMapper says which
// of the optional APIs are there. It records no Kubernetes events, and uses neither
// Options.Watch nor Options.Interruptions.
func New(c client.Client, cloud Cloud, options Options) (*Operator, error) {
	if c == nil {
		return nil, errors.New("operator: the client is nil")
	}
	return build(c, listFrom(c), cloud, options)
}

func build(live client.Client, open opener, cloud Cloud, options Options) (*Operator, error) {
	if cloud == nil {
		return nil, errors.New("operator: the cloud is nil")
	}
	if err := options.validate(); err != nil {
		return nil, fmt.Errorf("operator: %w", err)
	}
	options = options.withDefaults()
	o := &Operator{
		options: options, provisioned: newSignal(),
		cluster: newCluster(live, open, options),
		config:  &configured{read: options.Config, cloud: cloud, types: cloud, changed: newSignal()},
		batch:   &batch{idle: options.BatchIdle, max: options.BatchMax},
		notices: newNotices(options.Interruptions),
	}
	gate := newTerminationGate(cloud, options)
	inner := options.Provisioning
	inner.Filter = func(pod *corev1.Pod) bool {
		return o.batch.closedFor(pod) && (options.Provisioning.Filter == nil || options.Provisioning.Filter(pod))
	}
	var err error
	if o.provisioner, err = provisioning.New(gate, o.config, inner); err != nil {
		return nil, err
	}
	o.actor = &actor{client: live, provisioner: o.provisioner, gate: gate}
	return o, nil
}

// Round reads the Config and the cluster, provisions, and carries out the actions. An
// error says that a part failed, and the Result tells of the rest. Its Next is always
// set. Under [Add], the manager calls Round, and you need not.
func (o *Operator) Round(ctx context.Context) (provisioning.Result, error) {
	o.turn.Lock()
	defer o.turn.Unlock()
	snapshot, ok, readErr := o.snapshot(ctx)
	if !ok {
		return provisioning.Result{Next: o.options.Now().Add(retryInterval)}, readErr
	}
	batchCloses := o.batch.update(snapshot.Cluster.Pods, snapshot.Now)
	result, err := o.provision(ctx, snapshot)
	o.provisioned.raise()
	actErr := o.actor.carryOut(ctx, result.Actions)
	if actErr == nil {
		actErr = o.notices.acknowledge(ctx, snapshot.Interruptions)
	}
	if result.Next.IsZero() {
		result.Next = snapshot.Now.Add(retryInterval)
	}
	if !batchCloses.IsZero() && batchCloses.Before(result.Next) {
		result.Next = batchCloses
	}
	return result, errors.Join(readErr, err, actErr)
}

// snapshot can succeed beside an error, when an earlier Config stands.
func (o *Operator) snapshot(ctx context.Context) (snapshot provisioning.Snapshot, ok bool, err error) {
	configErr := o.config.refresh(ctx)
	config := o.config.current
	if config == nil {
		return snapshot, false, configErr
	}
	if snapshot, err = o.cluster.read(ctx); err != nil {
		return snapshot, false, errors.Join(configErr, err)
	}
	snapshot.Pools, snapshot.Templates, snapshot.Ensure = config.Pools, config.Templates, config.Ensure
	snapshot.EmptyConfirmed = snapshot.EmptyConfirmed && (len(config.Pools) > 0 || config.NoPoolsConfirmed)
	snapshot.Interruptions, snapshot.Now = o.notices.take(), o.options.Now()
	return snapshot, true, configErr
}

func (o *Operator) provision(ctx context.Context, snapshot provisioning.Snapshot) (provisioning.Result, error) {
	if o.options.VetoLaunch == nil {
		return o.provisioner.Provision(ctx, snapshot)
	}
	plan, planErr := o.provisioner.Plan(ctx, snapshot)
	// With no plan, the rest of the round must still run.
	result, err := o.provisioner.Launch(ctx, snapshot, withoutVetoed(ctx, plan, o.options.VetoLaunch))
	if plan == nil {
		err = errors.Join(planErr, err) // Otherwise both calls met the same faults.
	}
	return result, err
}
