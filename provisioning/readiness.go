package provisioning

import (
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/internal/dra"
	"github.com/fleetpack/fleetpack/internal/kube"
)

// usable reports whether pods could run on the machine now, but for its hold.
func (m *machine) usable(v *view) bool {
	return m.staying() && m.instance != nil && m.ready() && !m.shifted() && !m.node.Spec.Unschedulable &&
		maps.Equal(m.labelled(v).Labels, m.node.Labels) && (v.options.NodeReady == nil || m.phase == open || v.options.NodeReady(m.node))
}

// lacks says what the node's daemons have yet to do for the pods, or returns "".
func (m *machine) lacks(v *view, pods []*corev1.Pod) string {
	if !m.ready() {
		return "is not ready"
	}
	var startup []corev1.Taint
	if pool := v.pools[m.pool]; pool != nil {
		startup = pool.StartupTaints
	}
	for _, taint := range m.node.Spec.Taints {
		if taint.Key != TaintHolding && kube.MarksBooting(taint, startup) {
			return "still has the taint " + taint.Key
		}
	}
	if device := m.missingDevice(v, pods); device != "" {
		return describeMissing(device)
	}
	// The planner knows that a label such as a CSI driver's zone will come. The kubelet does not, and fails the pod.
	node := m.labelled(v)
	if at := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return !kube.Selects(pod, node) }); at >= 0 {
		return "lacks a label that pod " + kube.Name(pods[at]).String() + " selects"
	}
	return ""
}

func (m *machine) missingDevice(v *view, pods []*corev1.Pod) corev1.ResourceName {
	devices := slices.Clone(m.intent.Devices)
	for _, pod := range pods {
		devices = append(devices, devicesIn(kube.Requests(pod))...)
	}
	if class := v.devices.unpublished(m.node, pods); class != "" {
		devices = append(devices, dra.ClassResource(class))
	}
	for _, name := range devices {
		if !v.devices.provides(m.node, name) {
			return name
		}
	}
	return ""
}

// described reports whether the round has the machine's pool and types. A node that
// was initialized without them would lack their labels for good.
func (m *machine) described(v *view) bool {
	pool := v.pools[m.pool]
	return pool != nil && (m.instanceType(v) != nil || v.types.Has(pool.NodeClass))
}

// holdsUpDaemon reports whether the hold alone keeps a daemon off the node. That
// daemon may be the very one that the node waits for.
func (m *machine) holdsUpDaemon(v *view) bool {
	node := m.labelled(v)
	others := withoutTaint(node.Spec.Taints, TaintHolding)
	if !m.ready() {
		others = withTaint(others, noSchedule(corev1.TaintNodeNotReady))
	}
	return slices.ContainsFunc(v.cluster.DaemonSets, func(daemons *appsv1.DaemonSet) bool {
		tolerations := kube.DaemonTolerations(&daemons.Spec.Template.Spec)
		return !kube.Tolerates(tolerations, noSchedule(TaintHolding)) && kube.ToleratesAll(tolerations, others) &&
			kube.Selects(&corev1.Pod{Spec: daemons.Spec.Template.Spec}, node)
	})
}
