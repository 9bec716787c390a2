package operator

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fleetpack/fleetpack/packing"
)

// kind is a kind of object that goes into snapshots.
type kind struct {
	// An empty Version stands for the one that the server prefers, read as unstructured.
	schema.GroupVersionKind
	// optional kinds are read only where the API server has them.
	optional bool
	// put adds the objects to the contents that the kind was made for.
	put func([]client.Object)
}

// contents is what a round knows of the cluster.
type contents struct {
	packing.Cluster
	requests  []*unstructured.Unstructured
	templates []*corev1.PodTemplate
}

// kindsOf lists what the options need, each with its place in c.
func kindsOf(options Options, c *contents) []kind {
	kinds := []kind{
		required(corev1.SchemeGroupVersion, "Node", &c.Nodes),
		required(corev1.SchemeGroupVersion, "Pod", &c.Pods),
		required(appsv1.SchemeGroupVersion, "DaemonSet", &c.DaemonSets),
		required(corev1.SchemeGroupVersion, "Namespace", &c.Namespaces),
		required(corev1.SchemeGroupVersion, "PersistentVolume", &c.PersistentVolumes),
		required(corev1.SchemeGroupVersion, "PersistentVolumeClaim", &c.PersistentVolumeClaims),
		required(storagev1.SchemeGroupVersion, "StorageClass", &c.StorageClasses),
		required(storagev1.SchemeGroupVersion, "CSINode", &c.CSINodes),
		required(corev1.SchemeGroupVersion, "LimitRange", &c.LimitRanges),
		required(nodev1.SchemeGroupVersion, "RuntimeClass", &c.RuntimeClasses),
		required(schedulingv1.SchemeGroupVersion, "PriorityClass", &c.PriorityClasses),
		required(policyv1.SchemeGroupVersion, "PodDisruptionBudget", &c.PodDisruptionBudgets),
	}
	if options.Gangs {
		kinds = append(kinds,
			optional(schema.GroupVersion{Group: schedulingv1.GroupName}, "Workload", &c.PodGroups),
			optional(schema.GroupVersion{Group: schedulingv1.GroupName}, "PodGroup", &c.PodGroups),
			optional(schema.GroupVersion{Group: "scheduling.x-k8s.io"}, "PodGroup", &c.PodGroups),
			optional(schema.GroupVersion{Group: "scheduling.volcano.sh"}, "PodGroup", &c.PodGroups),
		)
	}
	if options.DeviceClaims {
		kinds = append(kinds,
			optional(resourcev1.SchemeGroupVersion, "ResourceClaim", &c.ResourceClaims),
			optional(resourcev1.SchemeGroupVersion, "ResourceClaimTemplate", &c.ResourceClaimTemplates),
			optional(resourcev1.SchemeGroupVersion, "ResourceSlice", &c.ResourceSlices),
			optional(resourcev1.SchemeGroupVersion, "DeviceClass", &c.DeviceClasses),
		)
	}
	if options.ProvisioningRequests {
		kinds = append(kinds,
			optional(schema.GroupVersion{Group: requestKind().Group}, requestKind().Kind, &c.requests),
			required(corev1.SchemeGroupVersion, "PodTemplate", &c.templates),
		)
	}
	return kinds
}

func required[T client.Object](api schema.GroupVersion, name string, field *[]T) kind {
	return kind{GroupVersionKind: api.WithKind(name), put: func(objects []client.Object) {
		for _, object := range objects {
			*field = append(*field, object.(T))
		}
	}}
}

func optional[T client.Object](api schema.GroupVersion, name string, field *[]T) kind {
	k := required(api, name, field)
	k.optional = true
	return k
}
