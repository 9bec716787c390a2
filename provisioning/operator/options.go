package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

// Cloud sells instance types and runs instances. The AWS provider and the fake are both one.
//
// Three more methods of the AWS provider are called on any Cloud that has them, so a
// wrapper should pass them on: SetNodeClasses when [Config.NodeClasses] changes, and
// under [Add], Preflight after that and DeleteUnusedLaunchTemplates each hour.
type Cloud interface {
	cloudprovider.CloudProvider
	instancetypes.InstanceTypeProvider
}

// Options configure an [Operator]. Provisioning.Owner and Config are required.
//
// The functions here and in Provisioning are called in the round, one at a time. They
// must not change what they are given. Pods and nodes come trimmed: they lack managed
// fields and a node's images, and their containers lack commands, arguments,
// environments, mounts, probes, hooks and security contexts.
type Options struct {
	// Provisioning configures the Provisioner. Start from [Recommended].
	Provisioning provisioning.Options
	// Config is called before each round, so it should read from memory or a cache.
	// After an error the last good Config stands. No round runs before the first.
	Config func(context.Context) (Config, error)
	// Watch has one empty object of each kind that Config reads. A change to any object
	// of these kinds starts a round. They are watched through the manager's cache.
	Watch []client.Object
	// Interruptions, if set, is read for notices: the AWS provider, once it has a queue.
	Interruptions cloudprovider.InterruptionSource

	// Gangs, ProvisioningRequests and DeviceClaims each read more kinds, and need the
	// rights to. A kind that the cluster lacks is looked for again each minute.
	//
	// Gangs reads the Workloads and PodGroups of Kubernetes, scheduler-plugins and Volcano.
	// Kueue's pod groups, and [Config.Gangs], are served without it.
	Gangs bool
	// ProvisioningRequests serves those of autoscaling.x-k8s.io, and writes their conditions.
	ProvisioningRequests bool
	// DeviceClaims reads the claims, claim templates, slices and classes of resource.k8s.io/v1.
	// For CEL selectors, also set Provisioning.Packing.DeviceMatcher.
	DeviceClaims bool

	// VetoLaunch, if set, is asked about each new node of a plan, in order. An error keeps
	// the node from being launched, and its pods wait with [ReasonVetoed] and the error's
	// text. So does the rest of their gang. Later rounds ask again. When a launch falls
	// short, the fallback waits for the next round, so that it is asked about too.
	//
	// The planner seeks no way round a veto, so pods that would fit on a node that you
	// allow wait too. State what is never wanted in the pool's requirements and limits.
	//
	// It is not asked about the replacements that scale-down launches. To keep a node
	// from being replaced or drained, use Provisioning.KeepNode.
	VetoLaunch func(ctx context.Context, plan *packing.Plan, node packing.Node) error
	// VetoTermination, if set, is asked before each instance is ended. An error keeps the
	// instance, drained and paid for, until a later round gets nil.
	VetoTermination func(context.Context, provisioning.Termination) error

	// BatchIdle and BatchMax hold new pending pods back until none has come for BatchIdle,
	// or the first has waited for BatchMax. Zero means 1 and 10 seconds. If either is
	// negative, no pod waits.
	BatchIdle, BatchMax time.Duration

	// ServeStatus serves [StatusPath] under [Add]. It names pods and nodes, and is as open as the metrics are.
	ServeStatus bool
	// Metrics takes the operator's metrics. Nil means controller-runtime's registry
	// under [Add], and none under [New].
	Metrics prometheus.Registerer
	// Now is the clock of the rounds, for a test that skips ahead. Nil means time.Now.
	// Under [Add] it must be safe for concurrent use.
	Now func() time.Time
}

// Recommended returns options for the named cluster, with hand-over and scale-down on.
func Recommended(cluster string) provisioning.Options {
	return provisioning.Options{Owner: cloudprovider.Owner{Cluster: cluster}, HandOver: true, ScaleDown: &packing.ScaleDownOptions{}}
}

func (o Options) validate() error {
	if o.Config == nil {
		return errors.New("option Config is nil: it must return the pools")
	}
	for i, object := range o.Watch {
		if object == nil {
			return fmt.Errorf("option Watch[%d] is nil", i)
		}
	}
	return nil
}

func (o Options) withDefaults() Options {
	o.BatchIdle = cmp.Or(o.BatchIdle, time.Second)
	o.BatchMax = cmp.Or(o.BatchMax, 10*time.Second)
	o.Provisioning.Logger = cmp.Or(o.Provisioning.Logger, slog.New(slog.DiscardHandler))
	if o.Now == nil {
		o.Now = time.Now
	}
	return o
}
