package fakecluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/provisioning"
)

// Operator is the code under test. A [*provisioning.Provisioner] is one, and so is a type
// that embeds it to change a method, or one that plans and launches by itself.
type Operator interface {
	// Provision runs a round. Its actions are carried out even beside an error.
	Provision(ctx context.Context, snapshot provisioning.Snapshot) (provisioning.Result, error)
	// Terminate gets the round's proposals, if there are any.
	Terminate(ctx context.Context, proposals []provisioning.Termination) error
}

// ErrUnsettled is wrapped by the error of a [Cluster.Settle] that gives up.
var ErrUnsettled = errors.New("the cluster does not settle")

const (
	// restFor outlasts a Provisioner's waits before it consolidates or lifts a soft taint.
	restFor = 35 * time.Minute
	// stuckFor outlasts its back-offs for pods that wait.
	stuckFor = 2 * time.Hour
	settleBy = 24 * time.Hour

	// busyStep is the longest step while something boots, starts or stops.
	busyStep = 5 * time.Second
	idleStep = time.Minute
)

// Run plays the cluster and its Operator for so long. A round comes at once, a second
// after each change, when Result.Next asks for one, and at least each minute.
//
// An Operator's errors are expected under faults, so only that of the last round is
// returned. Any other error, such as a binding that does not fit, ends the run.
func (c *Cluster) Run(ctx context.Context, d time.Duration) error {
	r := &run{Cluster: c}
	for end := c.Now().Add(d); ; {
		if err := r.round(ctx); err != nil {
			return err
		}
		if !c.Now().Before(end) {
			return r.err
		}
		r.advance(min(r.pause(), end.Sub(c.Now())))
	}
}

// Settle is [Cluster.Run] until all pods run, every instance is a ready node, and for 35
// minutes no pod, Node or instance has changed. It gives up with [ErrUnsettled], and says
// what is amiss, once a pod has waited for 2 hours, nothing has changed for as long, or 24
// have passed. Use Run where pods are meant to wait, or for what comes later, such as expiry.
func (c *Cluster) Settle(ctx context.Context) error {
	r := &run{Cluster: c}
	for start := c.Now(); ; r.advance(r.pause()) {
		if err := r.round(ctx); err != nil {
			return err
		}
		still, took := c.Now().Sub(r.changedAt), c.Now().Sub(start)
		if still >= restFor && r.err == nil && len(r.unrest()) == 0 {
			return nil
		}
		if still >= stuckFor || took >= stuckFor && slices.ContainsFunc(r.Pods, r.overdue) || took >= settleBy {
			return r.unsettled(took, still)
		}
	}
}

// run is one call of Run or Settle.
type run struct {
	*Cluster
	// result and err are those of the last round.
	result provisioning.Result
	err    error

	// What was last seen, and when and how it last changed.
	pods      []*corev1.Pod
	nodes     []*corev1.Node
	instances []fake.Host
	changedAt time.Time
	change    string
}

func (r *run) overdue(pod *corev1.Pod) bool {
	return waits(pod) && r.Now().Sub(pod.CreationTimestamp.Time) >= stuckFor
}

func (r *run) advance(d time.Duration) {
	r.Advance(d)
	r.look()
}

func (r *run) round(ctx context.Context) error {
	if r.Cloud == nil || r.Operator == nil {
		return errors.New("fake cluster: set Cloud and Operator before Run or Settle")
	}
	if r.changedAt.IsZero() {
		r.changedAt = r.Now()
		r.advance(0)
	}
	snapshot, source := r.Snapshot(), r.noticeSource()
	var notices []cloudprovider.Interruption
	var received, provisioned, terminated, acknowledged error
	// A source waits in real time when it has nothing.
	if source != nil && r.Cloud.PendingNotices() > 0 {
		notices, received = source.Interruptions(ctx)
		snapshot.Interruptions = slices.Concat(snapshot.Interruptions, notices)
	}
	r.result, provisioned = r.Operator.Provision(ctx, snapshot)
	applied := r.Apply(r.result.Actions)
	if proposals := r.result.Actions.Terminate; len(proposals) > 0 {
		terminated = r.Operator.Terminate(ctx, proposals)
	}
	if len(notices) > 0 {
		acknowledged = source.Acknowledge(ctx, notices)
	}
	r.err = errors.Join(received, provisioned, terminated, acknowledged)
	before := r.instances
	r.look()
	return cmp.Or(ctx.Err(), applied, r.checkClock(before))
}

func (r *run) noticeSource() cloudprovider.InterruptionSource {
	if source, is := r.Cloud.(cloudprovider.InterruptionSource); is && r.Notices == nil {
		return source
	}
	return r.Notices
}

// checkClock finds a cloud on another clock, whose instances would boot at once or never.
func (r *run) checkClock(before []fake.Host) error {
	if len(r.instances) == 0 {
		return nil
	}
	newest := r.instances[len(r.instances)-1]
	if r.Now().Sub(newest.Instance.LaunchedAt).Abs() < time.Minute || slices.ContainsFunc(before, func(h fake.Host) bool { return sameHost(h, newest) }) {
		return nil
	}
	return fmt.Errorf("fake cluster: at %s the cloud launched an instance at %s: give it the cluster's Now as its clock",
		r.Now().Format(time.RFC3339), newest.Instance.LaunchedAt.Format(time.RFC3339))
}

func sameHost(a, b fake.Host) bool { return a.Instance.ProviderID == b.Instance.ProviderID }

func (r *run) look() {
	instances := r.hosts()
	change := cmp.Or(
		difference("instance", r.instances, instances, sameHost, func(h fake.Host) string { return h.Instance.ID }),
		difference("node", r.nodes, r.Nodes, same, (*corev1.Node).GetName),
		difference("pod", r.pods, r.Pods, same, (*corev1.Pod).GetName))
	if r.instances = instances; change != "" {
		r.pods, r.nodes, r.change, r.changedAt = slices.Clone(r.Pods), slices.Clone(r.Nodes), change, r.Now()
	}
}

func same[T any](a, b *T) bool { return a == b }

// difference names the first element that has come, gone or changed, or returns "".
func difference[T any](kind string, before, after []T, equal func(a, b T) bool, name func(T) string) string {
	for i, old := range before {
		if i >= len(after) || !equal(old, after[i]) {
			return kind + " " + name(old)
		}
	}
	if len(after) > len(before) {
		return kind + " " + name(after[len(before)])
	}
	return ""
}

// pause returns the time until the next round.
func (r *run) pause() time.Duration {
	pause := idleStep
	if next := r.result.Next; !next.IsZero() {
		pause = min(pause, next.Sub(r.Now()))
	}
	switch {
	case r.changedAt.Equal(r.Now()):
		pause = 0
	case r.busy():
		pause = min(pause, busyStep)
	}
	return max(pause, time.Second)
}

func (r *run) busy() bool {
	return slices.ContainsFunc(r.instances, func(h fake.Host) bool {
		k := r.kubelets[h.Instance.ProviderID]
		return k == nil || !ready(k.report) || len(r.DeviceClasses) > 0 && !k.published
	}) || slices.ContainsFunc(r.Pods, inMotion)
}

// inMotion reports whether the pod is starting or stopping.
func inMotion(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp != nil || pod.Spec.NodeName != "" && pod.Status.Phase == corev1.PodPending
}
