package provisioning

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/internal/podindex"
	"github.com/fleetpack/fleetpack/provisioning/internal/skew"
)

// candidate is a pending pod, and the held node that the check has confirmed for it.
type candidate struct {
	pod *corev1.Pod
	// to is nil while the node cannot take pods.
	to *arrival
}

// bind proposes the bindings that the scheduler could make now, one after another.
func (h *handOver) bind(v *view, out *report, assigned *assignments, arrivals []*arrival, checked *packing.Plan, restrained map[podindex.ID]bool) {
	claims := boundClaims(v)
	waiting := h.candidates(v, assigned, arrivals, checked, claims)
	var pods []*corev1.Pod
	for i, c := range waiting {
		if restrained[podindex.IDOf(c.pod)] {
			waiting[i].to = nil
		}
		pods = append(pods, c.pod)
	}
	counts := skew.New(pods, v.cluster.Pods, v.cluster.Nodes)
	// A pod that a spread holds back may be let through by a later one.
	for before := -1; before != len(waiting); {
		before = len(waiting)
		var earlier precedence
		waiting = slices.DeleteFunc(waiting, func(c candidate) bool {
			if c.to == nil || earlier.holdsBack(c.pod) || !counts.Allows(c.pod, c.to.node) {
				earlier.add(c.pod)
				return false
			}
			counts.Add(c.pod, c.to.node.Name)
			out.result.Actions.Bind = append(out.result.Actions.Bind, Binding{Pod: c.pod, NodeName: c.to.node.Name})
			h.offered[podindex.IDOf(c.pod)], h.boundAt[c.to.machine], c.to.busy = c.to.machine, v.Now, true
			return true
		})
	}
	for _, c := range waiting {
		if c.to == nil {
			continue
		}
		// The pod may be waiting for one that only the scheduler can place, once the hold is lifted.
		c.to.busy = c.to.busy || !slices.ContainsFunc(c.to.pods, func(pod *corev1.Pod) bool { return !bindable(v, pod, c.to.node, claims) })
		if h.offered[podindex.IDOf(c.pod)] == nil && !counts.Allows(c.pod, c.to.node) && trade(assigned, arrivals, counts, c) {
			out.wakeIn(soon)
		}
	}
}

// candidates returns, in the checked plan's order, the pods that are to be bound now or later.
func (h *handOver) candidates(v *view, assigned *assignments, arrivals []*arrival, checked *packing.Plan, claims map[types.NamespacedName]bool) (list []candidate) {
	receiving, confirmed := map[*machine]*arrival{}, map[podindex.ID]string{}
	for _, a := range arrivals {
		if a.receiving {
			receiving[a.machine] = a
		}
	}
	for _, node := range checked.Existing {
		for _, pod := range node.Pods {
			confirmed[podindex.IDOf(pod)] = node.ProviderID
		}
	}
	// A pod that we offered for binding may be on its node though the snapshot does not
	// show it. If the check gave its room to others, those must not be bound as well.
	unsure := map[*machine]bool{}
	for id, m := range h.offered {
		unsure[m] = unsure[m] || confirmed[id] != m.id
	}
	for _, pod := range checked.Order {
		id, m := podindex.IDOf(pod), assigned.placeOf(pod).machine
		if pod = v.pods.Get(id); m == nil || m.phase > registered || confirmed[id] != m.id || !bindable(v, pod, m.node, claims) {
			continue
		}
		to := receiving[m]
		if to == nil || admits(m.node, pod) && (!unsure[m] || h.offered[id] == m) {
			list = append(list, candidate{pod, to})
		}
	}
	return list
}

// admits reports whether the held node has, right now, the labels and taints that the pod needs.
func admits(node *corev1.Node, pod *corev1.Pod) bool {
	return kube.Selects(pod, node) && kube.ToleratesAll(pod.Spec.Tolerations, withoutTaint(node.Spec.Taints, TaintHolding))
}

// trade swaps the place of a pod that its spread keeps out with that of a replica which
// has yet to move. A disruption budget may not let that one move until this one runs.
func trade(assigned *assignments, arrivals []*arrival, counts *skew.Counts, c candidate) bool {
	owner := metav1.GetControllerOfNoCopy(c.pod)
	if owner == nil || owner.Kind != "ReplicaSet" {
		return false
	}
	for _, a := range arrivals {
		at := slices.IndexFunc(a.pods, func(pod *corev1.Pod) bool {
			return pod.Spec.NodeName != "" && kube.Controller(pod) == owner.UID && assigned.placeOf(pod).machine == a.machine
		})
		if at >= 0 && a.receiving && counts.Allows(c.pod, a.node) {
			assigned.assign(place{machine: c.to.machine}, a.pods[at])
			assigned.assign(place{machine: a.machine}, c.pod)
			c.to.busy = true
			return true
		}
	}
	return false
}

func boundClaims(v *view) map[types.NamespacedName]bool {
	bound := map[types.NamespacedName]bool{}
	for _, claim := range v.cluster.PersistentVolumeClaims {
		bound[kube.Name(claim)] = claim.Spec.VolumeName != "" && claim.DeletionTimestamp == nil && claim.Status.Phase != corev1.ClaimPending
	}
	return bound
}

// bindable reports whether choosing a node is all that the scheduler would do for the pod.
func bindable(v *view, pod *corev1.Pod, node *corev1.Node, boundClaims map[types.NamespacedName]bool) bool {
	if pod.Spec.NodeName != "" || !kube.Drainable(pod) || schedulerOf(pod) != corev1.DefaultSchedulerName ||
		len(pod.Spec.SchedulingGates) > 0 || v.devices.needAllocation(pod, node) {
		return false
	}
	return !slices.ContainsFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool {
		claim := types.NamespacedName{Namespace: kube.Namespace(pod.Namespace), Name: kube.ClaimName(pod, &volume)}
		return claim.Name != "" && !boundClaims[claim]
	})
}
