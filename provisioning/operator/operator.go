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
	"github.com/fleetpack/fleetpack/provisioning/operator/metrics"
)

// retryInterval follows a round that could not begin.
const retryInterval = 5 * time.Second

// Operator is a Provisioner with a client. It is safe for concurrent use.
type Operator struct {
	options     Options
	provisioner *provisioning.Provisioner
	cluster     *cluster
	metrics     *metrics.Metrics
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
	m := metrics.New()
	o := &Operator{
		options: options, metrics: m, provisioned: newSignal(),
		cluster: newCluster(live, open, options),
		config:  newConfigured(options.Config, cloud, m.InstanceTypes(cloud)),
		batch:   &batch{idle: options.BatchIdle, max: options.BatchMax},
		notices: newNotices(m.Interruptions(options.Interruptions)),
	}
	gate := newTerminationGate(m.Cloud(cloud), options)
	inner := options.Provisioning
	inner.OnEvent = andThen(inner.OnEvent, m.ObserveEvent)
	inner.Filter = func(pod *corev1.Pod) bool {
		return o.batch.admits(pod) && (options.Provisioning.Filter == nil || options.Provisioning.Filter(pod))
	}
	var err error
	if o.provisioner, err = provisioning.New(gate, o.config, inner); err != nil {
		return nil, err
	}
	o.actor = &actor{client: live, provisioner: o.provisioner, gate: gate, metrics: m}
	if options.Metrics != nil {
		if err := options.Metrics.Register(m); err != nil {
			return nil, fmt.Errorf("operator: register the metrics: %w", err)
		}
	}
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
		o.metrics.ObserveRound(metrics.Round{Err: readErr})
		return provisioning.Result{Next: o.options.Now().Add(retryInterval)}, readErr
	}
	began := time.Now()
	batchCloses := o.batch.update(snapshot.Cluster.Pods, snapshot.Now)
	result, err := o.provision(ctx, snapshot)
	o.provisioned.raise()
	outdated, actErr := o.actor.carryOut(ctx, result.Actions, snapshot.Cluster.Pods)
	if actErr == nil {
		actErr = o.notices.acknowledge(ctx, snapshot.Interruptions, outdated)
	}
	err = errors.Join(readErr, err, actErr)
	o.metrics.ObserveRound(metrics.Round{Snapshot: snapshot, Result: result, Status: o.Status(), Took: time.Since(began), Err: err})
	if result.Next.IsZero() {
		result.Next = snapshot.Now.Add(retryInterval)
	}
	if !batchCloses.IsZero() && batchCloses.Before(result.Next) {
		result.Next = batchCloses
	}
	return result, err
}

// snapshot can succeed beside an error: an earlier Config may stand, or a request be left out.
func (o *Operator) snapshot(ctx context.Context) (snapshot provisioning.Snapshot, ok bool, err error) {
	configErr := o.config.refresh(ctx)
	config := o.config.current
	if config == nil {
		return snapshot, false, configErr
	}
	read, err := o.cluster.read(ctx)
	if err != nil {
		return snapshot, false, errors.Join(configErr, err)
	}
	requests, requestErr := readRequests(read.requests, read.templates)
	return provisioning.Snapshot{
		Cluster: read.Cluster, ProvisioningRequests: requests,
		Pools: config.Pools, Templates: config.Templates, Ensure: config.Ensure, Gangs: config.Gangs,
		EmptyConfirmed: len(config.Pools) > 0 && o.cluster.confirmsEmpty(ctx, read),
		Interruptions:  o.notices.take(), Now: o.options.Now(),
	}, true, errors.Join(configErr, requestErr)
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
