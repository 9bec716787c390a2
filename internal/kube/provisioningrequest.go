package kube

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
)

// ConsumedRequest returns the name of the ProvisioningRequest that the pod was made for, or "".
func ConsumedRequest(pod *corev1.Pod) string {
	return cmp.Or(pod.Annotations["autoscaling.x-k8s.io/consume-provisioning-request"], pod.Annotations["cluster-autoscaler.kubernetes.io/consume-provisioning-request"])
}
