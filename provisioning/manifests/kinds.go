package manifests

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/fleetpack/fleetpack/internal/spelling"
	"github.com/fleetpack/fleetpack/packing"
)

const (
	kindPod           = "Pod"
	kindClaim         = "PersistentVolumeClaim"
	kindDeployment    = "Deployment"
	kindReplicaSet    = "ReplicaSet"
	kindStatefulSet   = "StatefulSet"
	kindJob           = "Job"
	kindCronJob       = "CronJob"
	kindPodTemplate   = "PodTemplate"
	kindRollout       = "Rollout"
	kindRayCluster    = "RayCluster"
	kindAutoModeClass = "NodeClass"
	kindNodePool      = "NodePool"
	kindNodeClass     = "EC2NodeClass"

	// podGroupVersion stands for the three projects that have the kind.
	podGroupVersion = "scheduling.k8s.io/v1alpha2"

	groupPools   = "karpenter.sh"
	groupClasses = "karpenter.k8s.aws"
)

// kind is a kind of object that is read.
type kind struct {
	apiVersion string
	namespaced bool
	decode     func(*decoder)
}

func builtInKind[T any, P interface {
	*T
	metav1.Object
}](apiVersion string, namespaced bool) kind {
	return kind{apiVersion, namespaced, func(d *decoder) { d.builtIn(P(new(T))) }}
}

var kinds = sync.OnceValue(func() map[string]kind {
	return lo.Assign(controllerKinds(), map[string]kind{
		kindPod:                 builtInKind[corev1.Pod]("v1", true),
		kindPodTemplate:         builtInKind[corev1.PodTemplate]("v1", true),
		"Node":                  builtInKind[corev1.Node]("v1", false),
		"Namespace":             builtInKind[corev1.Namespace]("v1", false),
		"PersistentVolume":      builtInKind[corev1.PersistentVolume]("v1", false),
		kindClaim:               builtInKind[corev1.PersistentVolumeClaim]("v1", true),
		"LimitRange":            builtInKind[corev1.LimitRange]("v1", true),
		"DaemonSet":             builtInKind[appsv1.DaemonSet]("apps/v1", true),
		kindDeployment:          builtInKind[appsv1.Deployment]("apps/v1", true),
		kindReplicaSet:          builtInKind[appsv1.ReplicaSet]("apps/v1", true),
		kindStatefulSet:         builtInKind[appsv1.StatefulSet]("apps/v1", true),
		kindJob:                 builtInKind[batchv1.Job]("batch/v1", true),
		kindCronJob:             builtInKind[batchv1.CronJob]("batch/v1", true),
		"StorageClass":          builtInKind[storagev1.StorageClass]("storage.k8s.io/v1", false),
		"CSINode":               builtInKind[storagev1.CSINode]("storage.k8s.io/v1", false),
		"RuntimeClass":          builtInKind[nodev1.RuntimeClass]("node.k8s.io/v1", false),
		"PriorityClass":         builtInKind[schedulingv1.PriorityClass]("scheduling.k8s.io/v1", false),
		"PodDisruptionBudget":   builtInKind[policyv1.PodDisruptionBudget]("policy/v1", true),
		"ResourceClaim":         builtInKind[resourcev1.ResourceClaim]("resource.k8s.io/v1", true),
		"ResourceClaimTemplate": builtInKind[resourcev1.ResourceClaimTemplate]("resource.k8s.io/v1", true),
		"ResourceSlice":         builtInKind[resourcev1.ResourceSlice]("resource.k8s.io/v1", false),
		"DeviceClass":           builtInKind[resourcev1.DeviceClass]("resource.k8s.io/v1", false),
		kindNodePool:            {groupPools + "/v1", false, func(d *decoder) { d.nodePool(d.karpenterVersion(d.node.Get("apiVersion").Text())) }},
		kindNodeClass:           {groupClasses + "/v1", false, func(d *decoder) { d.nodeClass(d.karpenterVersion(d.node.Get("apiVersion").Text())) }},
		kindAutoModeClass:       {"eks.amazonaws.com/v1", false, (*decoder).autoModeClass},
		"NodeOverlay":           {groupPools + "/v1alpha1", false, (*decoder).nodeOverlay},
		"CapacityBuffer":        {"autoscaling.x-k8s.io/v1beta1", true, (*decoder).capacityBuffer},
		"Workload":              {"scheduling.k8s.io/v1alpha1", true, (*decoder).podGroup},
		"PodGroup":              {podGroupVersion, true, (*decoder).podGroup},
		"ProvisioningRequest":   {"autoscaling.x-k8s.io/v1", true, (*decoder).provisioningRequest},
	})
})

func kindNamed(name string) (kind, bool) {
	k, ok := kinds()[name]
	return k, ok
}

func kindNames() []string { return slices.Collect(maps.Keys(kinds())) }

// servedBy accepts any version of the kind's group. The fields decide the rest.
func (k kind) servedBy(apiVersion string) bool {
	group, _, named := strings.Cut(k.apiVersion, "/")
	if !named {
		return apiVersion == k.apiVersion
	}
	if isOldDeviceAPI(apiVersion) {
		return false
	}
	if k.apiVersion == podGroupVersion && (strings.HasPrefix(apiVersion, "scheduling.x-k8s.io/v") || strings.HasPrefix(apiVersion, "scheduling.volcano.sh/v")) {
		return true
	}
	return strings.HasPrefix(apiVersion, group+"/v") || group == "apps" && apiVersion == "extensions/v1beta1"
}

// isOldDeviceAPI is true for the versions whose requests and devices have another shape.
func isOldDeviceAPI(apiVersion string) bool {
	return apiVersion == "resource.k8s.io/v1beta1" || strings.HasPrefix(apiVersion, "resource.k8s.io/v1alpha")
}

// resembles reports whether a group is more likely a slip than another project's.
func (k kind) resembles(group string) bool {
	own, _, _ := strings.Cut(k.apiVersion, "/")
	return spelling.Nearest(group, []string{own, groupPools, groupClasses}) != ""
}

// isInert reports whether objects of a kind are known to have no bearing on a plan.
func isInert(kind, group string) bool {
	switch group {
	case "v1":
		return slices.Contains([]string{"ConfigMap", "Secret", "Service", "ServiceAccount", "Endpoints", "Event"}, kind)
	case "rbac.authorization.k8s.io", "networking.k8s.io", "gateway.networking.k8s.io", "discovery.k8s.io", "events.k8s.io",
		"apiextensions.k8s.io", "apiregistration.k8s.io", "coordination.k8s.io", "certificates.k8s.io", "flowcontrol.apiserver.k8s.io":
		return true
	}
	return slices.Contains([]string{"ControllerRevision", "ValidatingWebhookConfiguration", "ServiceMonitor", "PodMonitor", "PrometheusRule"}, kind)
}

func addToCluster(c *packing.Cluster, value any) {
	switch value := value.(type) {
	case *corev1.Pod:
		c.Pods = append(c.Pods, value)
	case *corev1.Node:
		c.Nodes = append(c.Nodes, value)
	case *corev1.Namespace:
		c.Namespaces = append(c.Namespaces, value)
	case *corev1.PersistentVolume:
		c.PersistentVolumes = append(c.PersistentVolumes, value)
	case *corev1.PersistentVolumeClaim:
		c.PersistentVolumeClaims = append(c.PersistentVolumeClaims, value)
	case *corev1.LimitRange:
		c.LimitRanges = append(c.LimitRanges, value)
	case *appsv1.DaemonSet:
		c.DaemonSets = append(c.DaemonSets, value)
	case *storagev1.StorageClass:
		c.StorageClasses = append(c.StorageClasses, value)
	case *storagev1.CSINode:
		c.CSINodes = append(c.CSINodes, value)
	case *resourcev1.ResourceClaim:
		c.ResourceClaims = append(c.ResourceClaims, value)
	case *resourcev1.ResourceClaimTemplate:
		c.ResourceClaimTemplates = append(c.ResourceClaimTemplates, value)
	case *resourcev1.ResourceSlice:
		c.ResourceSlices = append(c.ResourceSlices, value)
	case *resourcev1.DeviceClass:
		c.DeviceClasses = append(c.DeviceClasses, value)
	case *nodev1.RuntimeClass:
		c.RuntimeClasses = append(c.RuntimeClasses, value)
	case *schedulingv1.PriorityClass:
		c.PriorityClasses = append(c.PriorityClasses, value)
	case *unstructured.Unstructured:
		c.PodGroups = append(c.PodGroups, value)
	case *policyv1.PodDisruptionBudget:
		c.PodDisruptionBudgets = append(c.PodDisruptionBudgets, value)
	}
}
