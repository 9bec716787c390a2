package provisioning

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/nodelabels"
	"github.com/fleetpack/fleetpack/provisioning/internal/stored"
)

// poolLabels returns the labels that all of a pool's nodes have.
func poolLabels(v *view, name string) map[string]string {
	var own map[string]string
	if pool := v.pools[name]; pool != nil {
		own = pool.Labels
	}
	return labelsOfPool(v.ownerID, name, own)
}

func labelsOfPool(ownerID, name string, own map[string]string) map[string]string {
	labels := make(map[string]string, len(own)+2)
	maps.Copy(labels, own)
	setLabel(labels, instancetypes.LabelNodePool, name)
	labels[cloudprovider.LabelOwner] = ownerID
	return labels
}

// plannedLabels returns the machine's labels beside its type's and its offering's.
func (m *machine) plannedLabels(v *view) map[string]string {
	labels := poolLabels(v, m.pool)
	maps.Copy(labels, m.intent.Labels)
	return labels
}

// expectedLabels returns every label that the plan counted on.
func (m *machine) expectedLabels(v *view) map[string]string {
	labels := map[string]string{}
	if t := m.instanceType(v); t != nil {
		maps.Copy(labels, t.Labels)
		maps.Copy(labels, nodelabels.AutoModeAliases(t.Labels))
	}
	offering := m.offering(v)
	if m.instance != nil {
		offering.Partition = m.instance.Partition // A guess would stay on the Node.
	}
	for _, key := range instancetypes.OfferingLabels() {
		value, _ := offering.Label(key)
		setLabel(labels, key, value)
	}
	maps.Copy(labels, m.plannedLabels(v))
	return labels
}

func setLabel(labels map[string]string, key, value string) {
	if value != "" {
		labels[key] = value
	}
}

// labelled returns the machine's Node with the labels, annotations and taints of
// its plan and pool. Once a node is initialized only the cloud changes its labels,
// and a pool that changes makes it drift.
func (m *machine) labelled(v *view) *corev1.Node {
	if m.initialized && m.node.Labels[cloudprovider.LabelOwner] == v.ownerID {
		return m.relabelled()
	}
	node := *m.node
	// What the node says of itself is true, whatever we expected.
	node.Labels = m.expectedLabels(v)
	maps.Copy(node.Labels, m.node.Labels)
	maps.Copy(node.Labels, m.intent.Labels)
	setLabel(node.Labels, instancetypes.LabelNodePool, m.pool)
	node.Labels[cloudprovider.LabelOwner] = v.ownerID
	pool := v.pools[m.pool]
	if pool == nil {
		return &node
	}
	node.Annotations = map[string]string{}
	maps.Copy(node.Annotations, pool.Annotations)
	maps.Copy(node.Annotations, m.node.Annotations)
	// A node whose user data contradicts its pool would drift at once, and so would each replacement.
	if m.intent.PoolRevision == pool.revision {
		maps.Copy(node.Labels, pool.Labels)
		node.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(have corev1.Taint) bool {
			return slices.ContainsFunc(pool.Taints, func(want corev1.Taint) bool { return want.MatchTaint(&have) && want.Value != have.Value })
		})
	}
	for _, taint := range pool.Taints {
		node.Spec.Taints = withTaint(node.Spec.Taints, taint)
	}
	return &node
}

// updateNodes proposes whatever makes each Node agree with what has been decided.
func (r *round) updateNodes() {
	actions := &r.out.result.Actions
	for _, m := range r.tracker.all() {
		if m.node == nil || m.retirement != nil && slices.Contains(actions.DeleteNodes, m.node) {
			continue
		}
		node, departure := m.labelled(r.view), stored.Departure{ClosedFor: r.rotation.closed[m]}
		if m.retirement != nil {
			departure = m.retirement.record
		}
		level := r.steering.level(r.view, m)
		if node == m.node && !m.held() && departure.ShownBy(node) && level == nodelabels.Emptying(node.Spec.Taints) {
			continue
		}
		node = node.DeepCopy()
		node.Spec.Taints = nodelabels.WithEmptying(node.Spec.Taints, level)
		if m.progress >= unheld {
			node.Spec.Taints = withoutTaint(node.Spec.Taints, TaintHolding)
		}
		if m.progress == open {
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, stored.Initialized, cmp.Or(node.Annotations[stored.Initialized], "true"))
		}
		departure.WriteTo(node)
		if !maps.Equal(node.Labels, m.node.Labels) || !maps.Equal(node.Annotations, m.node.Annotations) ||
			!equality.Semantic.DeepEqual(node.Spec.Taints, m.node.Spec.Taints) {
			actions.UpdateNodes = append(actions.UpdateNodes, NodeUpdate{Old: m.node, New: node})
		}
	}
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
