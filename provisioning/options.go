package provisioning

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

// Options configure a [Provisioner]. Only Owner is required. The functions are
// called on the goroutine that runs the round, and must not call the Provisioner,
// except for its Status.
type Options struct {
	// Owner is stored on every node and instance, so changing it abandons them.
	Owner cloudprovider.Owner
	// Packing tunes every plan.
	Packing packing.Options
	// ImageArchitectures, if set, is asked about each image that Packing.ImageArchitectures
	// does not list, and again each minute. It must answer from memory, with nothing for
	// an image that it does not know. Such an image is taken to run only where pods of it
	// are ready or ask to run, or else on amd64. A new pod waits 15 seconds for an answer.
	ImageArchitectures func(image string) []instancetypes.Architecture

	// SchedulerNames lists the schedulers whose pods are served, once the scheduler
	// has marked them unschedulable. Empty means the default scheduler. A pod that
	// has no creation time has met no scheduler, and needs no mark.
	SchedulerNames []string
	// Filter, if set, narrows the pending pods that are served.
	Filter func(*corev1.Pod) bool

	// HandOver makes new nodes register with [TaintHolding], so that their pods can
	// be bound as planned. The caller must carry out [Actions.Bind]. Unless
	// Packing.Spread says otherwise, replicated workloads are then kept on two nodes.
	HandOver bool
	// NodeReady, if set, must also hold before a new node counts as ready.
	NodeReady func(*corev1.Node) bool
	// HoldTimeout is the longest that a node stays held after it registers. Zero
	// means 5 minutes.
	HoldTimeout time.Duration

	// ScaleDown, if set, gives back the nodes that [packing.ScaleDown] proposes.
	// Nodes that are interrupted, lost, released or never join are given back anyway.
	// The Provisioner sets MergeInSteps itself, for each decision.
	ScaleDown *packing.ScaleDownOptions
	// KeepNode, if set, returns a reason not to scale a node down, or "". It becomes
	// the node's [packing.NodeFacts.Veto].
	KeepNode func(*corev1.Node) string
	// Lifetime, if set, says how long a pod that runs to completion is expected to take, or
	// returns zero. It replaces what is learned from earlier pods, and must be quick.
	Lifetime func(*corev1.Pod) time.Duration

	// JoinTimeout is how long an instance has to become a ready node. Zero means
	// 15 minutes. Windows gets twice as long.
	JoinTimeout time.Duration
	// ListingLag is how long the cloud may take to list a new instance. Zero means
	// 30 seconds. For that long after its first round, a Provisioner launches
	// only for pods that are younger than itself, and only in pools without limits,
	// since an earlier process may have launched what it cannot see yet.
	//
	// Every restart costs that wait, so the default is shorter than that of the AWS
	// provider's option of this name, which waits only after a lost reply. If the
	// process dies just after a launch and the cloud is slower than this, a second
	// node is bought, and scale-down gives the spare one back.
	ListingLag time.Duration
	// FirstStart skips that wait. Set it only if no earlier process can have just
	// launched for this owner, as in a test.
	FirstStart bool

	// MaxConcurrentLaunches bounds the requests in flight. Zero means 8.
	MaxConcurrentLaunches int
	// MaxLaunchesPerPod bounds the nodes that are bought for a pod that stays
	// pending. After that it gets one more each hour. Zero means 5.
	MaxLaunchesPerPod int
	// MaxTerminations bounds a round's terminations, and its deletions of Nodes.
	// Zero means 10.
	MaxTerminations int

	// Logger gets a record of each event. Nil discards them.
	Logger *slog.Logger
	// OnEvent, if set, gets each event, for metrics and Kubernetes events.
	OnEvent func(Event)
}

// ControllerAffinity returns the node affinity for the pods of the operator itself:
// Linux, any architecture, and never a node that this owner provisioned, which
// the operator could drain from under itself.
func ControllerAffinity(owner cloudprovider.Owner) *corev1.NodeAffinity {
	return &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
			{Key: corev1.LabelOSStable, Operator: corev1.NodeSelectorOpIn, Values: []string{string(corev1.Linux)}},
			{Key: cloudprovider.LabelOwner, Operator: corev1.NodeSelectorOpNotIn, Values: []string{owner.ID()}},
		}}},
	}}
}

func (o Options) validate() error {
	// The planner judges its own options, and an empty cluster can hold no other fault.
	empty := packing.Input{Options: o.Packing, Now: time.Unix(0, 0)}
	_, err := packing.Pack(context.Background(), empty)
	if err == nil && o.ScaleDown != nil {
		_, err = packing.ScaleDown(context.Background(), packing.ScaleDownInput{Input: empty, Options: *o.ScaleDown})
	}
	return errors.Join(
		o.Owner.Validate(), err,
		notNegative("HoldTimeout", o.HoldTimeout),
		notNegative("JoinTimeout", o.JoinTimeout),
		notNegative("ListingLag", o.ListingLag),
		notNegative("MaxConcurrentLaunches", o.MaxConcurrentLaunches),
		notNegative("MaxLaunchesPerPod", o.MaxLaunchesPerPod),
		notNegative("MaxTerminations", o.MaxTerminations),
	)
}

func notNegative[T int | time.Duration](field string, value T) error {
	if value < 0 {
		return fmt.Errorf("option %s is negative (%v)", field, value)
	}
	return nil
}

func (o Options) withDefaults() Options {
	o.HoldTimeout = cmp.Or(o.HoldTimeout, 5*time.Minute)
	o.JoinTimeout = cmp.Or(o.JoinTimeout, 15*time.Minute)
	o.ListingLag = cmp.Or(o.ListingLag, 30*time.Second)
	o.MaxConcurrentLaunches = cmp.Or(o.MaxConcurrentLaunches, 8)
	o.MaxLaunchesPerPod = cmp.Or(o.MaxLaunchesPerPod, 5)
	o.MaxTerminations = cmp.Or(o.MaxTerminations, 10)
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	o.SchedulerNames = slices.Clone(o.SchedulerNames)
	if len(o.SchedulerNames) == 0 {
		o.SchedulerNames = []string{corev1.DefaultSchedulerName}
	}
	if o.HandOver {
		o.Packing.Spread.MinNodes = cmp.Or(o.Packing.Spread.MinNodes, 2)
	}
	if o.ScaleDown != nil {
		o.ScaleDown = new(*o.ScaleDown)
	}
	return o
}
