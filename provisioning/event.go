package provisioning

import (
	"context"
	"log/slog"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing"
)

// Event is one step of a round. Fields that do not apply are empty.
type Event struct {
	Kind EventKind
	// Reason is a reason code or a disruption reason. There are few, so it suits a metric's label.
	Reason string
	// Message says what happened, in a line for people.
	Message    string
	Pool       string
	ProviderID string
	Node       *corev1.Node
	Pods       []*corev1.Pod

	// Time is the round's [Snapshot.Now]. A termination has that of the round before it.
	Time time.Time
	// InstanceType, Zone, CapacityType and Price are those of the machine that the event is
	// about. A launch that failed has those of its first choice, and a plan its whole price.
	InstanceType string
	Zone         string
	CapacityType instancetypes.CapacityType
	Price        instancetypes.Price
	// Age is the time since the machine's launch: how long it took to get ready, or has lived.
	Age time.Duration
}

func (e Event) about(instanceType string, offering instancetypes.Offering) Event {
	e.InstanceType, e.Zone, e.CapacityType, e.Price = instanceType, offering.Zone, offering.CapacityType, offering.Price
	return e
}

func (m *machine) event(v *view, kind EventKind, reason packing.DisruptionReason, message string) Event {
	event := Event{Kind: kind, Reason: string(reason), Message: message, Pool: m.pool, ProviderID: m.id, Node: m.node, Age: m.age(v)}
	return event.about(m.typeName(), m.offering(v))
}

// EventKind classifies an [Event]. Later releases may add kinds.
type EventKind string

// The kinds of event.
const (
	// EventPlanned is a plan that has new nodes.
	EventPlanned EventKind = "Planned"
	// EventLaunched is a new instance, with the pods that it is for.
	EventLaunched EventKind = "Launched"
	// EventLaunchFailed is a request that fell short, or whose outcome is unknown.
	EventLaunchFailed EventKind = "LaunchFailed"
	// EventUnschedulable is a pod that gets no node. It comes again when the reason
	// changes, and every five minutes.
	EventUnschedulable EventKind = "Unschedulable"
	// EventNodeReady is a new node that is open to the scheduler.
	EventNodeReady EventKind = "NodeReady"
	// EventJoinFailed is an instance that did not become the node that was planned.
	EventJoinFailed EventKind = "JoinFailed"
	// EventPoolPaused is a pool that launches nothing for a while.
	EventPoolPaused EventKind = "PoolPaused"
	// EventAvoiding is a zone, family or image that a pool avoids for a while.
	EventAvoiding EventKind = "Avoiding"
	// EventDriftLoop is a pool whose replacements keep drifting, and so are left alone for a while.
	EventDriftLoop EventKind = "DriftLoop"
	// EventClosed is an expired or drifted node that takes no new pods, so that it runs empty.
	EventClosed EventKind = "Closed"
	// EventLearned is a node that is smaller than its type's estimate.
	EventLearned EventKind = "Learned"
	// EventRetiring is a node that is to be given back.
	EventRetiring EventKind = "Retiring"
	// EventKept is a node that was to be given back, and stays after all.
	EventKept EventKind = "Kept"
	// EventTerminated is an instance that [Provisioner.Terminate] ended.
	EventTerminated EventKind = "Terminated"
)

// Warning reports whether events of the kind tell of trouble.
func (k EventKind) Warning() bool {
	return slices.Contains([]EventKind{EventLaunchFailed, EventUnschedulable, EventJoinFailed, EventPoolPaused, EventAvoiding, EventDriftLoop}, k)
}

// publish logs the event and passes it to the caller.
func (o *Options) publish(event Event) {
	level := slog.LevelInfo
	if event.Kind.Warning() {
		level = slog.LevelWarn
	}
	attrs := []slog.Attr{slog.String("event", string(event.Kind))}
	add := func(key, value string) {
		if value != "" {
			attrs = append(attrs, slog.String(key, value))
		}
	}
	add("reason", event.Reason)
	add("pool", event.Pool)
	add("providerID", event.ProviderID)
	add("instanceType", event.InstanceType)
	add("zone", event.Zone)
	add("capacityType", string(event.CapacityType))
	if event.Price != 0 {
		attrs = append(attrs, slog.Float64("dollarsPerHour", event.Price.Dollars()))
	}
	if event.Node != nil {
		add("node", event.Node.Name)
	}
	if len(event.Pods) == 1 {
		add("pod", kube.Name(event.Pods[0]).String())
	} else if len(event.Pods) > 1 {
		attrs = append(attrs, slog.Int("pods", len(event.Pods)))
	}
	o.Logger.LogAttrs(context.Background(), level, event.Message, attrs...)
	if o.OnEvent != nil {
		o.OnEvent(event)
	}
}
