package pools

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
	"github.com/fleetpack/fleetpack/provisioning/operator"
)

// Add puts an operator into the manager that follows the resources, and keeps the pools' status.
func Add(mgr manager.Manager, cloud operator.Cloud, options operator.Options) error {
	AddToScheme(mgr.GetScheme())
	options.Config = Config(mgr.GetClient())
	options.Watch = []client.Object{&Pool{}, &NodeClass{}}
	op, err := operator.Add(mgr, cloud, options)
	if err != nil {
		return err
	}
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			if err := Report(ctx, mgr.GetClient(), op.Status()); err != nil {
				mgr.GetLogger().Error(err, "the pools' status is out of date")
			}
		}, 10*time.Second)
		return nil
	}))
}

// Config reads the resources. It passes on those that are not valid too, since a pool
// that is left out loses its nodes.
func Config(c client.Reader) func(context.Context) (operator.Config, error) {
	return func(ctx context.Context) (operator.Config, error) {
		var pools PoolList
		var classes NodeClassList
		if err := errors.Join(c.List(ctx, &pools), c.List(ctx, &classes)); err != nil {
			return operator.Config{}, err
		}
		var config operator.Config
		for _, pool := range pools.Items {
			config.Pools = append(config.Pools, pool.Spec.ToPool(pool.Name))
		}
		for _, class := range classes.Items {
			config.NodeClasses = append(config.NodeClasses, class.Spec.ToNodeClass(class.Name))
		}
		return config, nil
	}
}

// Report writes the status of each pool for which it has changed.
func Report(ctx context.Context, c client.Client, status provisioning.Status) error {
	var errs []error
	for _, latest := range status.Pools {
		nodes := latest.Used[packing.ResourceNodes]
		want := PoolStatus{Nodes: nodes.Value(), Bill: latest.Bill.Price.String(), Fault: latest.Fault}
		var pool Pool
		err := c.Get(ctx, client.ObjectKey{Name: latest.Name}, &pool)
		if err == nil && pool.Status != want {
			pool.Status = want
			err = c.Status().Update(ctx, &pool)
		}
		errs = append(errs, client.IgnoreNotFound(err))
	}
	return errors.Join(errs...)
}
