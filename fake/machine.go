package fake

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/kubeletlabels"
)

// Machine is an instance with all that it needs to register as a Node. Both
// fakes return their instances as Machines, and a literal makes one from the
// instance of any other provider.
type Machine struct {
	Instance cloudprovider.Instance
	// InstanceType gives the node its resources. It is shared, so do not change
	// it. When it is nil, the node reports none.
	InstanceType *instancetypes.InstanceType
	// Labels and Taints are those that the kubelet was told to register with.
	Labels map[string]string
	Taints []corev1.Taint
}

// NodeState is how a machine's kubelet is doing.
type NodeState int

// The states in which [Machine.Node] can show a machine.
const (
	// Ready is a healthy node with all that its instance type promises.
	Ready NodeState = iota
	// Booting is a node that has registered but is not ready. It has the
	// not-ready taint, and no extended resources, as no device plugin runs yet.
	Booting
	// Undersized is a ready node with a tenth less CPU and memory to allocate
	// than its instance type promises.
	Undersized
	// Unreachable is a node whose kubelet has stopped reporting.
	Unreachable
	// NeverJoins is a machine whose kubelet never registers, so it has no Node.
	NeverJoins
)

// Node returns the machine's Node, which entered the state at the given time, or
// nil for [NeverJoins]. Its creation time is the instance's launch time, if that
// is set and earlier. Each call returns a new object with the same name and UID.
//
// Like a real node, it has only the labels that a kubelet and the cloud
// controller manager set, and those of Labels that a kubelet may give itself.
// Adding the rest is the operator's job.
func (m Machine) Node(state NodeState, at time.Time) *corev1.Node {
	if state == NeverJoins {
		return nil
	}
	name, created := m.nodeName(), at
	if launched := m.Instance.LaunchedAt; !launched.IsZero() && launched.Before(at) {
		created = launched
	}
	instanceType := cmp.Or(m.InstanceType, &instancetypes.InstanceType{})
	node := &corev1.Node{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Node"},
		ObjectMeta: metav1.ObjectMeta{
			Name: name, UID: uidOf("Node/" + name + "/" + m.Instance.ProviderID),
			CreationTimestamp: metav1.NewTime(created), Labels: m.registeredLabels(name, instanceType),
		},
		Spec: corev1.NodeSpec{ProviderID: m.Instance.ProviderID, Taints: slices.Clone(m.Taints)},
		Status: corev1.NodeStatus{
			Capacity: instanceType.Capacity.DeepCopy(), Allocatable: instanceType.Allocatable.DeepCopy(),
			Addresses: []corev1.NodeAddress{{Type: corev1.NodeHostName, Address: name}},
		},
	}
	node.Status.NodeInfo.Architecture = node.Labels[corev1.LabelArchStable]
	node.Status.NodeInfo.OperatingSystem = node.Labels[corev1.LabelOSStable]
	enterState(node, state, metav1.NewTime(at))
	return node
}

// Node returns a node that has been ready since the given time, and carries all
// the labels of its type and offering. It belongs to no fake cloud and no owner,
// like a node of a node group.
func Node(name string, instanceType *instancetypes.InstanceType, offering instancetypes.Offering, since time.Time) *corev1.Node {
	machine := Machine{InstanceType: instanceType, Instance: cloudprovider.Instance{
		ID: name, ProviderID: providerID(offering.Zone, name), Zone: offering.Zone,
	}}
	node := machine.Node(Ready, since)
	if instanceType != nil {
		maps.Copy(node.Labels, instanceType.Labels)
	}
	for _, key := range instancetypes.OfferingLabels() {
		value, _ := offering.Label(key)
		setLabel(node.Labels, key, value)
	}
	return node
}

func (m Machine) nodeName() string { return cmp.Or(m.Instance.HostName, m.Instance.ID) }

const providerScheme = "fake:///"

func providerID(zone, id string) string { return providerScheme + zone + "/" + id }

func (m Machine) registeredLabels(name string, instanceType *instancetypes.InstanceType) map[string]string {
	labels, _ := kubeletlabels.Split(m.Labels)
	for _, key := range []string{corev1.LabelArchStable, corev1.LabelOSStable, corev1.LabelTopologyRegion, corev1.LabelWindowsBuild} {
		setLabel(labels, key, instanceType.Labels[key])
	}
	setLabel(labels, corev1.LabelHostname, name)
	setLabel(labels, corev1.LabelArchStable, string(m.Instance.Architecture))
	setLabel(labels, corev1.LabelInstanceTypeStable, cmp.Or(m.Instance.InstanceType, instanceType.Name))
	setLabel(labels, corev1.LabelTopologyZone, m.Instance.Zone)
	for _, offering := range instanceType.Offerings {
		if offering.Zone == m.Instance.Zone {
			setLabel(labels, instancetypes.LabelZoneID, offering.ZoneID)
		}
	}
	return labels
}

func setLabel(labels map[string]string, key, value string) {
	if value != "" {
		labels[key] = value
	}
}

func enterState(node *corev1.Node, state NodeState, at metav1.Time) {
	ready := corev1.NodeCondition{
		Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady",
		LastHeartbeatTime: at, LastTransitionTime: at,
	}
	switch state {
	case Booting:
		ready.Status, ready.Reason = corev1.ConditionFalse, "KubeletNotReady"
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule})
		extended := func(name corev1.ResourceName, _ resource.Quantity) bool { return strings.Contains(string(name), "/") }
		maps.DeleteFunc(node.Status.Capacity, extended)
		maps.DeleteFunc(node.Status.Allocatable, extended)
	case Undersized:
		if room := node.Status.Allocatable; room != nil {
			room[corev1.ResourceCPU] = *resource.NewMilliQuantity(room.Cpu().MilliValue()/10*9, resource.DecimalSI)
			room[corev1.ResourceMemory] = *resource.NewQuantity(room.Memory().Value()/10*9&^1023, resource.BinarySI)
		}
	case Unreachable:
		ready.Status, ready.Reason = corev1.ConditionUnknown, "NodeStatusUnknown"
		node.Spec.Taints = append(node.Spec.Taints,
			corev1.Taint{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoSchedule},
			corev1.Taint{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoExecute, TimeAdded: &at})
	}
	node.Status.Conditions = []corev1.NodeCondition{ready}
}
