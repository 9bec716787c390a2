package provisioning

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/instancetypes"
)

// machine is one of our nodes at any stage: asked for, launched, registered or
// leaving. The cloud and the cluster each report it late, and in either order.
type machine struct {
	// id is the provider ID, or a stand-in while there is none.
	id     string
	pool   string
	intent intent
	// bornAt is the time of the launch, on the caller's clock.
	bornAt time.Time
	// inherited is true unless this process launched the machine.
	inherited bool
	// recovered is true once we have looked for the pods of an inherited machine.
	recovered bool
	// forgotten tells those who still point to the machine that it is no more.
	forgotten bool

	// instance is nil while the launch is undecided, or only the Node is known.
	instance *cloudprovider.Instance
	// undecided is the launch that may or may not have started this machine.
	undecided *launch
	// launchedAs is the type as the plan saw it, in case the provider drops it.
	launchedAs    *instancetypes.InstanceType
	everListed    bool
	unlistedSince time.Time

	// node is the machine's Node in this round's snapshot.
	node         *corev1.Node
	nodeUID      types.UID
	registeredAt time.Time
	// firstSight is true until the Node has been searched for a retirement to resume.
	firstSight bool
	// nodelessSince is the first of the rounds in a row that had no Node for it.
	nodelessSince time.Time
	// opened is true once we have decided to lift the hold. Nothing is bound after
	// that, whatever a stale snapshot shows.
	opened bool
	// boundAt is the latest round that proposed to bind a pod to it.
	boundAt time.Time
	// initialized is true once the node has all that it will get.
	initialized bool
	joinFailed  bool

	podsDigest    uint64
	podsChangedAt time.Time
	// keep is the rest after a retirement was called off.
	keep       backoff
	keepReason string
	// settledUntil is how long the machine's pods are not moved to save money.
	settledUntil time.Time

	retirement *retirement
	drainedAt  time.Time
	// triedAt is the latest attempt to terminate it, and terminatedAt the one that worked.
	triedAt, terminatedAt time.Time
}

func (m *machine) registered() bool { return !m.registeredAt.IsZero() }

func (m *machine) terminated() bool { return !m.terminatedAt.IsZero() }

// staying reports whether the machine counts towards its pool and its request.
func (m *machine) staying() bool { return !m.forgotten && m.retirement == nil && !m.terminated() }

func (m *machine) held() bool { return m.node != nil && hasTaint(m.node, TaintHolding) }

// booting reports whether the machine is still expected to become what was planned.
func (r *round) booting(m *machine) bool {
	switch {
	case !m.staying():
		return false
	case m.undecided != nil:
		return true
	case m.node == nil && m.registered():
		return false
	case m.node != nil && !m.held() && m.node.Annotations[annotationInitialized] != "":
		return false
	}
	return r.now.Before(r.joinDeadline(m))
}

func (r *round) joinDeadline(m *machine) time.Time {
	deadline := m.bornAt.Add(r.options.JoinTimeout)
	if instanceType := r.typeOf(m); instanceType != nil && instanceType.Labels[corev1.LabelOSStable] == string(instancetypes.Windows) {
		deadline = deadline.Add(r.options.JoinTimeout)
	}
	// A node that registers at the last moment still gets time to become ready.
	if late := m.registeredAt.Add(min(r.options.HoldTimeout, r.options.JoinTimeout)); m.registered() && late.After(deadline) {
		return late
	}
	return deadline
}

// typeOf returns the machine's instance type, or nil if that is not known.
func (r *round) typeOf(m *machine) *instancetypes.InstanceType {
	var key typeKey
	if m.instance != nil {
		key = typeKey{m.instance.NodeClass, m.instance.InstanceType}
	} else if pool := r.pools[m.pool]; pool != nil && m.node != nil {
		key = typeKey{pool.NodeClass, m.node.Labels[corev1.LabelInstanceTypeStable]}
	}
	return cmp.Or(r.typeByName[key], m.launchedAs)
}

// offeringOf returns how the machine was bought. It has no price if the type no longer lists it.
func (r *round) offeringOf(m *machine) instancetypes.Offering {
	var bought instancetypes.Offering
	switch {
	case m.instance != nil:
		bought = instancetypes.Offering{Zone: m.instance.Zone, CapacityType: m.instance.CapacityType, ReservationID: m.instance.ReservationID}
	case m.undecided != nil:
		return m.undecided.request.Alternatives[0].Offerings[0]
	case m.node != nil:
		labels := m.node.Labels
		bought = instancetypes.Offering{
			Zone: labels[corev1.LabelTopologyZone], ReservationID: labels[instancetypes.LabelReservationID],
			CapacityType: instancetypes.CapacityType(labels[instancetypes.LabelCapacityType]),
		}
	}
	if instanceType := r.typeOf(m); instanceType != nil {
		return findOffering(instanceType.Offerings, bought)
	}
	return bought
}

func findOffering(offerings []instancetypes.Offering, like instancetypes.Offering) instancetypes.Offering {
	for _, offering := range offerings {
		if offering.Zone == like.Zone && offering.CapacityType == like.CapacityType && offering.ReservationID == like.ReservationID {
			return offering
		}
	}
	return like
}

// poolLabels returns the labels that all of a pool's nodes have.
func (r *round) poolLabels(name string) map[string]string {
	labels := map[string]string{}
	if pool := r.pools[name]; pool != nil {
		maps.Copy(labels, pool.Labels)
	}
	setLabel(labels, instancetypes.LabelNodePool, name)
	labels[cloudprovider.LabelOwner] = r.ownerID
	return labels
}

// plannedLabels returns the machine's labels beside its type's and its offering's.
func (r *round) plannedLabels(m *machine) map[string]string {
	labels := r.poolLabels(m.pool)
	maps.Copy(labels, m.intent.labels)
	return labels
}

// expectedLabels returns every label that the plan counted on.
func (r *round) expectedLabels(m *machine) map[string]string {
	labels := map[string]string{}
	if instanceType := r.typeOf(m); instanceType != nil {
		maps.Copy(labels, instanceType.Labels)
	}
	offering := r.offeringOf(m)
	setLabel(labels, corev1.LabelTopologyZone, offering.Zone)
	setLabel(labels, instancetypes.LabelZoneID, offering.ZoneID)
	setLabel(labels, instancetypes.LabelCapacityType, string(offering.CapacityType))
	setLabel(labels, instancetypes.LabelReservationID, offering.ReservationID)
	maps.Copy(labels, r.plannedLabels(m))
	return labels
}

func setLabel(labels map[string]string, key, value string) {
	if value != "" {
		labels[key] = value
	}
}

func nodeReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(condition corev1.NodeCondition) bool {
		return condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue
	})
}

func hasTaint(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == key })
}

// withTaint and withoutTaint never change their argument.
func withTaint(taints []corev1.Taint, taint corev1.Taint) []corev1.Taint {
	if slices.ContainsFunc(taints, func(other corev1.Taint) bool { return other.MatchTaint(&taint) }) {
		return taints
	}
	return append(slices.Clip(taints), taint)
}

func withoutTaint(taints []corev1.Taint, key string) []corev1.Taint {
	return slices.DeleteFunc(slices.Clone(taints), func(taint corev1.Taint) bool { return taint.Key == key })
}

func noSchedule(key string) corev1.Taint {
	return corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule}
}

// tolerates reports whether none of the taints keeps the pod off a node.
func tolerates(spec *corev1.PodSpec, taints []corev1.Taint) bool {
	for _, taint := range taints {
		matches := func(t corev1.Toleration) bool {
			return (t.Effect == "" || t.Effect == taint.Effect) && (t.Key == "" || t.Key == taint.Key) &&
				(t.Operator == corev1.TolerationOpExists || cmp.Or(t.Operator, corev1.TolerationOpEqual) == corev1.TolerationOpEqual && t.Value == taint.Value)
		}
		if taint.Effect != corev1.TaintEffectPreferNoSchedule && !slices.ContainsFunc(spec.Tolerations, matches) {
			return false
		}
	}
	return true
}
