package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/fleetpack/fleetpack/provisioning"
)

const (
	// name is that of the controller, of its health checks and of its events' source.
	name = "fleetpack"
	// roundInterval is the time from a change to the round that it starts.
	roundInterval = time.Second
	// stuckAfter is far longer than a round whose every call times out.
	stuckAfter = 30 * time.Minute
)

// Add puts the whole loop into a manager that has not started. A manager takes one Operator.
//
// Rounds run on the leader. Every replica watches the cluster, through a cache that is the
// Operator's own: it sees all namespaces whatever the manager's cache is limited to, and its
// trimmed objects never reach your controllers. The readiness check "fleetpack" passes once
// that cache has filled, and the health check fails when a round has run for half an hour.
//
// Without Options.Provisioning.Logger, it logs to the manager's logger.
func Add(mgr manager.Manager, cloud Cloud, options Options) (*Operator, error) {
	if mgr == nil {
		return nil, errors.New("operator: the manager is nil")
	}
	live, informers, err := connect(mgr)
	if err != nil {
		return nil, fmt.Errorf("operator: %w", err)
	}
	inner, recorder := &options.Provisioning, mgr.GetEventRecorder(name)
	inner.Logger = cmp.Or(inner.Logger, slog.New(logr.ToSlogHandler(mgr.GetLogger().WithName(name))))
	inner.OnEvent = andThen(inner.OnEvent, func(event provisioning.Event) { record(recorder, event) })
	if options.Metrics == nil {
		options.Metrics = ctrlmetrics.Registry
	}
	l := &loop{wake: newSignal(), logger: inner.Logger}
	if l.operator, err = build(live, watchIn(informers, l.wake), cloud, options); err != nil {
		return nil, err
	}
	if err := l.register(mgr, informers, cloud); err != nil {
		return nil, fmt.Errorf("operator: %w", err)
	}
	return l.operator, nil
}

// connect shares the manager's connection, but neither its scheme nor its cache.
func connect(mgr manager.Manager) (client.Client, cache.Cache, error) {
	live, err := client.New(mgr.GetConfig(), client.Options{HTTPClient: mgr.GetHTTPClient(), Mapper: mgr.GetRESTMapper(), Scheme: scheme.Scheme})
	if err != nil {
		return nil, nil, err
	}
	informers, err := cache.New(mgr.GetConfig(), cache.Options{
		HTTPClient: mgr.GetHTTPClient(), Mapper: mgr.GetRESTMapper(), Scheme: scheme.Scheme,
		DefaultTransform: func(item any) (any, error) {
			if object, ok := item.(client.Object); ok {
				trim(object)
			}
			return item, nil
		},
	})
	return live, informers, err
}

// loop reconciles the whole cluster as one object.
type loop struct {
	operator *Operator
	logger   *slog.Logger
	wake     signal
	// began is when the round in progress did, or nil.
	began atomic.Pointer[time.Time]
}

func (l *loop) register(mgr manager.Manager, informers cache.Cache, cloud Cloud) error {
	onChange := handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request {
		l.wake.raise()
		return nil
	})
	// A manager's default can put its controllers on every replica, and each would buy nodes.
	rounds := builder.ControllerManagedBy(mgr).Named(name).WithOptions(controller.Options{NeedLeaderElection: new(true)}).
		WatchesRawSource(source.Func(l.forwardWakes))
	for _, object := range l.operator.options.Watch {
		rounds = rounds.Watches(object, onChange)
	}
	errs := []error{
		rounds.Complete(l),
		mgr.Add(warmCache{informers, l.operator.cluster}),
		mgr.AddReadyzCheck(name, func(request *http.Request) error { return l.operator.cluster.ready(request.Context()) }),
		mgr.AddHealthzCheck(name, l.checkNotStuck),
	}
	if l.operator.options.ServeStatus {
		errs = append(errs, mgr.AddMetricsServerExtraHandler(StatusPath, http.HandlerFunc(l.operator.serveStatus)))
	}
	for _, chore := range l.operator.chores(cloud, l.wake) {
		errs = append(errs, mgr.Add(chore))
	}
	return errors.Join(errs...)
}

func (l *loop) forwardWakes(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	go func() {
		// The first comes unasked: an empty cluster has no change to report, and may still have instances.
		for ctx.Err() == nil {
			queue.AddAfter(reconcile.Request{}, roundInterval)
			select {
			case <-l.wake:
			case <-ctx.Done():
			}
		}
	}()
	return nil
}

// Reconcile returns no error, which would put a growing back-off in place of the round's Next.
func (l *loop) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	l.began.Store(new(time.Now()))
	defer l.began.Store(nil)
	result, err := l.operator.Round(ctx)
	switch {
	case errors.Is(err, errFilling):
		l.logger.InfoContext(ctx, "no round can run yet", "cause", err)
	case err != nil && ctx.Err() == nil:
		l.logger.ErrorContext(ctx, "part of the round failed", "error", err)
	}
	return reconcile.Result{RequeueAfter: max(result.Next.Sub(l.operator.options.Now()), roundInterval)}, nil
}

func (l *loop) checkNotStuck(*http.Request) error {
	if began := l.began.Load(); began != nil && time.Since(*began) > stuckAfter {
		return fmt.Errorf("the round of %s has not ended", began.UTC().Format(time.RFC3339))
	}
	return nil
}

// warmCache runs on every replica, so that a new leader can act at once.
type warmCache struct {
	informers cache.Cache
	cluster   *cluster
}

func (warmCache) NeedLeaderElection() bool { return false }

func (w warmCache) Start(ctx context.Context) error {
	_ = w.cluster.ready(ctx) // Rounds and the readiness check try again, and report what fails.
	return w.informers.Start(ctx)
}
