package provisioning

import (
	"cmp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/provisioning/internal/clock"
	"github.com/fleetpack/fleetpack/provisioning/internal/stored"
)

// machine is one of our nodes in any phase. The cloud and the cluster each report it
// late, and in either order.
type machine struct {
	// id is the provider ID, or a stand-in while there is none.
	id     string
	pool   string
	intent stored.Intent
	// inheritedAt is when we learned of a machine that this process did not launch.
	inheritedAt clock.Instant

	// progress is the latest phase up to open, and so the one that a retirement returns to.
	phase, progress                    phase
	bornAt, registeredAt, terminatedAt clock.Instant
	// restrainedAt is the latest round in which it waited for the other nodes of a gang.
	restrainedAt clock.Instant
	// retirement is set from leaving on.
	retirement *retirement

	// instance is nil while the launch is undecided, or only the Node is known.
	instance *cloudprovider.Instance
	// planned is the type with the one offering that the plan saw, in case the provider drops it.
	planned                 *instancetypes.InstanceType
	listedAt, unlistedSince clock.Instant
	// shiftedAt is the latest round in which its zone was shifted away from.
	shiftedAt clock.Instant

	// node is the machine's Node in this round's snapshot, and lastNode the latest that it had.
	node, lastNode *corev1.Node
	nodelessSince  clock.Instant
	// initialized is true when the Node shows the end of its start.
	initialized bool
	// size is the digest of what lastNode teaches of its type, or zero.
	size          uint64
	podsDigest    uint64
	podsChangedAt clock.Instant
}

// staying reports whether the machine counts towards its pool and its request.
func (m *machine) staying() bool { return m.phase <= open }

// providerID is empty while the machine's id is a stand-in.
func (m *machine) providerID() string {
	if m.phase == requested || m.anonymous() {
		return ""
	}
	return m.id
}

// instanceID goes by the Node's provider ID until the instance is listed, which may take a new process long.
func (m *machine) instanceID() string {
	if m.instance != nil {
		return m.instance.ID
	}
	id := m.providerID()
	return id[strings.LastIndex(id, "/")+1:]
}

func (m *machine) maintenanceAt() time.Time {
	if m.instance == nil {
		return time.Time{}
	}
	return m.instance.MaintenanceAt
}

func (m *machine) age(v *view) time.Duration { return time.Duration(v.Now - m.bornAt) }

func (m *machine) held() bool { return m.node != nil && kube.HasTaint(m.node, TaintHolding) }

func (m *machine) ready() bool { return m.node != nil && kube.Ready(m.node) }

func (m *machine) occupied(v *view) bool { return m.node != nil && v.pods.Occupied(m.node.Name) }

// shifted reports whether the machine's zone is out. It is then neither counted on nor blamed.
func (m *machine) shifted() bool { return m.instance != nil && m.instance.ZoneShifted }

// booting reports whether the machine is still expected to become what was planned.
// That lasts until a snapshot shows it open.
func (m *machine) booting(v *view) bool {
	switch {
	case m.phase == requested:
		return true
	case !m.staying(), m.shifted(), m.node == nil && m.phase != launched, m.node != nil && m.initialized && !m.held():
		return false
	}
	return v.Now < m.joinDeadline(v) || m.intent.Gang && m.awaitsGang(v)
}

func (m *machine) joinDeadline(v *view) clock.Instant {
	timeout := v.options.JoinTimeout
	deadline := max(m.bornAt, m.shiftedAt).Add(timeout)
	if t := m.instanceType(v); t != nil && t.Labels[corev1.LabelOSStable] == string(instancetypes.Windows) {
		deadline = deadline.Add(timeout)
	}
	// A node that registers at the last moment still gets time to become ready.
	return max(deadline, m.registeredAt.Add(min(v.options.HoldTimeout, timeout)))
}

// instanceType returns nil if the type is not known.
func (m *machine) instanceType(v *view) *instancetypes.InstanceType {
	if m.instance != nil {
		return cmp.Or(v.types.Type(m.instance.NodeClass, m.instance.InstanceType), m.planned)
	}
	if pool := v.pools[m.pool]; pool != nil && m.node != nil {
		return v.types.Type(pool.NodeClass, m.node.Labels[corev1.LabelInstanceTypeStable])
	}
	return m.planned
}

// typeName is known even for a type that the catalog lacks.
func (m *machine) typeName() string {
	switch {
	case m.instance != nil:
		return m.instance.InstanceType
	case m.node != nil:
		return m.node.Labels[corev1.LabelInstanceTypeStable]
	case m.planned != nil:
		return m.planned.Name
	}
	return ""
}

// offering returns how the machine was bought. It has no price if the type no longer lists it.
func (m *machine) offering(v *view) instancetypes.Offering {
	var bought instancetypes.Offering
	switch {
	case m.instance != nil:
		bought = offeringOf(m.instance)
	case m.phase == requested:
		return m.planned.Offerings[0]
	case m.node != nil:
		labels := m.node.Labels
		bought = instancetypes.Offering{
			Zone: labels[corev1.LabelTopologyZone], ReservationID: labels[instancetypes.LabelReservationID],
			CapacityType: instancetypes.CapacityType(labels[instancetypes.LabelCapacityType]),
		}
	}
	if t := m.instanceType(v); t != nil {
		return findOffering(t.Offerings, bought)
	}
	return bought
}

func (m *machine) offeringScope(v *view) cloudprovider.Scope {
	offering := m.offering(v)
	return cloudprovider.Scope{InstanceType: m.typeName(), Zone: offering.Zone, CapacityType: offering.CapacityType, ReservationID: offering.ReservationID}
}

func offeringOf(instance *cloudprovider.Instance) instancetypes.Offering {
	return instancetypes.Offering{
		Zone: instance.Zone, CapacityType: instance.CapacityType, Partition: instance.Partition,
		ReservationID: instance.ReservationID, ReservationKind: instance.ReservationKind,
	}
}

// findOffering takes the first partition for one that is not known yet, so that a pod which asks for any has its node.
func findOffering(offerings []instancetypes.Offering, like instancetypes.Offering) instancetypes.Offering {
	for _, offering := range offerings {
		if offering.Zone == like.Zone && offering.CapacityType == like.CapacityType && offering.ReservationID == like.ReservationID {
			offering.Partition = cmp.Or(like.Partition, offering.Partition)
			return offering
		}
	}
	return like
}
