package operator

import (
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// trim drops the bulky fields that the library never reads. It names what goes and not
// what stays, so a field that Kubernetes adds is kept. Actions never write these back:
// a node's update is a patch of the difference between two trimmed copies.
func trim(object client.Object) {
	object.SetManagedFields(nil)
	switch object := object.(type) {
	case *corev1.Node:
		object.Status.Images = nil
	case *corev1.Pod:
		delete(object.Annotations, corev1.LastAppliedConfigAnnotation)
		trimContainers(object.Spec.InitContainers, object.Status.InitContainerStatuses)
		trimContainers(object.Spec.Containers, object.Status.ContainerStatuses)
		for i := range object.Spec.Volumes {
			if volume := &object.Spec.Volumes[i]; volume.Projected != nil {
				volume.Projected = &corev1.ProjectedVolumeSource{}
			}
		}
	}
}

func trimContainers(containers []corev1.Container, statuses []corev1.ContainerStatus) {
	for i := range containers {
		c := &containers[i]
		c.Command, c.Args, c.Env, c.EnvFrom, c.VolumeMounts = nil, nil, nil, nil, nil
		c.LivenessProbe, c.ReadinessProbe, c.StartupProbe, c.Lifecycle, c.SecurityContext = nil, nil, nil, nil, nil
	}
	for i := range statuses {
		statuses[i].VolumeMounts = nil
	}
}
