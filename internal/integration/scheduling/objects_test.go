package scheduling_test

import (
	"context"
	"slices"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/internal/plancheck"
	"github.com/fleetpack/fleetpack/internal/randomcluster"
	"github.com/fleetpack/fleetpack/packing"
)

func create[T interface{ DeepCopy() T }](r *rig, call func(context.Context, T, metav1.CreateOptions) (T, error), object T) T {
	created, err := call(r.t.Context(), object.DeepCopy(), metav1.CreateOptions{})
	require.NoError(r.t, err)
	return created
}

func (r *rig) createFixtures() {
	fixtures, core := randomcluster.Fixtures(), r.client.CoreV1()
	for _, namespace := range fixtures.Namespaces {
		if namespace.Name == metav1.NamespaceDefault {
			_, err := core.Namespaces().Update(r.t.Context(), namespace, metav1.UpdateOptions{})
			require.NoError(r.t, err)
		} else {
			create(r, core.Namespaces().Create, namespace)
		}
	}
	for _, limitRange := range fixtures.LimitRanges {
		create(r, core.LimitRanges(limitRange.Namespace).Create, limitRange)
	}
	for _, class := range fixtures.RuntimeClasses {
		create(r, r.client.NodeV1().RuntimeClasses().Create, class)
	}
	for _, class := range fixtures.PriorityClasses {
		create(r, r.client.SchedulingV1().PriorityClasses().Create, class)
	}
	for _, class := range fixtures.StorageClasses {
		create(r, r.client.StorageV1().StorageClasses().Create, class)
	}
}

// load replaces the cluster's storage, devices, nodes and pods with those of a world.
func (r *rig) load(in packing.Input, w *plancheck.World) {
	r.clear()
	if r.clearDevices(); len(in.Cluster.DeviceClasses) > 0 {
		r.loadDevices(in, w)
	}
	core := r.client.CoreV1()
	for _, volume := range w.Volumes {
		create(r, core.PersistentVolumes().Create, volume)
	}
	for _, claim := range w.Claims {
		create(r, core.PersistentVolumeClaims(claim.Namespace).Create, claim)
	}
	for _, host := range w.Hosts {
		// Limits on attachments cost two requests a node, and matter only with volumes.
		if slices.ContainsFunc(w.Steps, func(step plancheck.Step) bool { return len(step.Pod.Spec.Volumes) > 0 }) || len(w.Claims) > 0 {
			create(r, r.client.StorageV1().CSINodes().Create, host.CSINode())
		}
		create(r, core.Nodes().Create, host.Node)
	}
	for _, host := range w.Hosts {
		for _, pod := range host.Pods {
			resident := r.submittable(w, pod)
			resident.Spec.NodeName = host.Node.Name
			create(r, core.Pods(pod.Namespace).Create, resident)
			if pod.DeletionTimestamp != nil {
				require.NoError(r.t, core.Pods(pod.Namespace).Delete(r.t.Context(), pod.Name, *metav1.NewDeleteOptions(3600)))
			}
		}
	}
}

func (r *rig) clear() {
	core := r.client.CoreV1()
	var collections []func(context.Context, metav1.DeleteOptions, metav1.ListOptions) error
	for _, namespace := range randomcluster.Fixtures().Namespaces {
		collections = append(collections, core.Pods(namespace.Name).DeleteCollection, core.PersistentVolumeClaims(namespace.Name).DeleteCollection)
	}
	for _, deleteAll := range append(collections,
		core.Nodes().DeleteCollection, core.PersistentVolumes().DeleteCollection, r.client.StorageV1().CSINodes().DeleteCollection) {
		require.NoError(r.t, deleteAll(r.t.Context(), *metav1.NewDeleteOptions(0), metav1.ListOptions{}))
	}
}

// submittable returns a pod as its controller would submit it, and creates the
// claims of its ephemeral volumes and its devices.
func (r *rig) submittable(w *plancheck.World, pod *corev1.Pod) *corev1.Pod {
	fresh := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: plancheck.Key(pod).Namespace, Name: pod.Name, Labels: pod.Labels},
		Spec:       *pod.Spec.DeepCopy(),
	}
	fresh.Spec.NodeName = ""
	r.nameClaims(w, pod, fresh)
	for i, volume := range fresh.Spec.Volumes {
		if volume.Ephemeral != nil {
			claim := w.ClaimOf(pod, volume)
			create(r, r.client.CoreV1().PersistentVolumeClaims(claim.Namespace).Create, claim)
			fresh.Spec.Volumes[i].VolumeSource = corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name}}
		}
	}
	if affinity := fresh.Spec.Affinity; affinity != nil && (!pod.CreationTimestamp.IsZero() || pod.Spec.NodeName != "") {
		// These keys are in the selectors already, and the API server refuses them twice.
		if affinity.PodAffinity != nil {
			dropLabelKeys(affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
		}
		if affinity.PodAntiAffinity != nil {
			dropLabelKeys(affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
		}
	}
	return fresh
}

func dropLabelKeys(terms []corev1.PodAffinityTerm) {
	for i := range terms {
		terms[i].MatchLabelKeys, terms[i].MismatchLabelKeys = nil, nil
	}
}

// provision does a storage driver's work for the volumes that a world has just gained.
func (r *rig) provision(w *plancheck.World, volumes []*corev1.PersistentVolume) {
	for _, volume := range volumes {
		create(r, r.client.CoreV1().PersistentVolumes().Create, volume)
		claim := w.Claims[slices.IndexFunc(w.Claims, func(c *corev1.PersistentVolumeClaim) bool { return c.Spec.VolumeName == volume.Name })]
		_, err := r.client.CoreV1().PersistentVolumeClaims(claim.Namespace).Update(r.t.Context(), claim, metav1.UpdateOptions{})
		require.NoError(r.t, err)
	}
}
