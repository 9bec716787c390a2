package plancheck

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

// Launched returns the input of the round after a plan: its nodes are launching,
// and its pods are assigned to them but still pending.
func Launched(in packing.Input, plan *packing.Plan, picks Picks) packing.Input {
	w := NewWorld(in, plan, picks)
	in = w.afterLaunch()
	in.Launching = slices.Concat(in.Launching, w.launched)
	in.Assignments = map[types.NamespacedName]string{}
	for _, step := range w.Steps {
		in.Assignments[Key(step.Pod)] = step.Host.Node.Spec.ProviderID
		if step.Host.Node.Spec.ProviderID == "" {
			in.Assignments[Key(step.Pod)] = step.Host.Node.Name
		}
	}
	return in
}

// Settled returns the input once a plan has come true: its nodes are ready, its
// pods run on them, and the nodes that were leaving are gone.
func Settled(in packing.Input, plan *packing.Plan, picks Picks) packing.Input {
	w := NewWorld(in, plan, picks)
	for _, step := range w.Steps {
		w.Bind(step.Pod, step.Host)
	}
	in = w.afterLaunch()
	in.Templates, in.Launching, in.Assignments, in.Leaving = nil, nil, nil, nil
	cluster, now := &in.Cluster, metav1.NewTime(w.now())
	cluster.Nodes, cluster.CSINodes, cluster.Pods, cluster.ResourceSlices = nil, nil, nil, nil
	cluster.PersistentVolumeClaims, cluster.PersistentVolumes = w.Claims, w.Volumes
	for _, host := range w.Hosts {
		if isReady(host.Node) {
			host.Node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
		}
		stamp(&host.Node.ObjectMeta, now)
		w.ResourceClaims = w.Devices(host).Claims
		cluster.ResourceClaims, cluster.ResourceSlices = w.ResourceClaims, append(cluster.ResourceSlices, host.Slices...)
		cluster.Nodes, cluster.CSINodes = append(cluster.Nodes, host.Node), append(cluster.CSINodes, host.CSINode())
		for _, pod := range host.Pods {
			stamp(&pod.ObjectMeta, now)
			pod.Status.Phase, pod.Status.NominatedNodeName = corev1.PodRunning, ""
			cluster.Pods = append(cluster.Pods, pod)
		}
	}
	for _, left := range plan.Unschedulable {
		pod := left.Pod.DeepCopy()
		pod.Spec.NodeName, pod.Status = "", corev1.PodStatus{Phase: corev1.PodPending}
		cluster.Pods = append(cluster.Pods, pod)
	}
	return in
}

func stamp(object *metav1.ObjectMeta, now metav1.Time) {
	if object.CreationTimestamp.IsZero() {
		object.CreationTimestamp = now
	}
}

// CSINode returns the object that publishes the host's volume limits.
func (h *Host) CSINode() *storagev1.CSINode {
	csiNode := &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: h.Node.Name}}
	for _, driver := range slices.Sorted(maps.Keys(h.VolumeLimits)) {
		csiNode.Spec.Drivers = append(csiNode.Spec.Drivers, storagev1.CSINodeDriver{
			Name: driver, NodeID: h.Node.Name, Allocatable: &storagev1.VolumeNodeResources{Count: new(int32(h.VolumeLimits[driver]))},
		})
	}
	return csiNode
}

// afterLaunch returns the input with its node requests served and its reservations drawn down.
func (w *World) afterLaunch() packing.Input {
	drawn := map[string]int{}
	for _, node := range w.launched {
		if node.Offering.CapacityType == instancetypes.Reserved {
			drawn[node.Offering.ReservationID]++
		}
	}
	in := w.Input
	in.NodeRequests, in.InstanceTypes = nil, map[string][]instancetypes.InstanceType{}
	for class, listed := range w.InstanceTypes {
		for _, t := range listed {
			t.Offerings = slices.Clone(t.Offerings)
			for i := range t.Offerings {
				t.Offerings[i].ReservationFree -= drawn[t.Offerings[i].ReservationID]
			}
			in.InstanceTypes[class] = append(in.InstanceTypes[class], t)
		}
	}
	return in
}
