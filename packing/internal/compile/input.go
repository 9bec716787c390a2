// Package compile turns Kubernetes objects into a [Problem] for package placement, in two
// steps. A [Cache] turns an [Input] into a [Cluster], and reads only the objects that it
// has not seen before. The cluster and a [Change] make a problem, at a cost that depends
// on the number of nodes and of pods to place, and not on the pods that run.
package compile

import (
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/dra"
	"github.com/fleetpack/fleetpack/internal/podgroup"
	"github.com/fleetpack/fleetpack/packing/internal/device"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// Input is a packing.Input that has passed its checks. Package packing says what the fields mean.
type Input struct {
	Objects       Objects
	Pools         []target.PoolSpec
	InstanceTypes map[string][]instancetypes.InstanceType
	Shortages     []target.Shortage
	Gangs         []podgroup.Declaration
	GangShortages map[types.NamespacedName][]target.Shortage
	// Headroom holds the pods that templates stand for.
	Headroom        []*corev1.Pod
	Requests        []NodeRequest
	Launching       []Launching
	Growth          map[string]float64
	Assignments     map[types.NamespacedName]string
	Leaving, Opened []string
	// Resumed names nodes to take as they were before we began to give them back.
	Resumed []string
	OwnerID string
	Now     time.Time
	Options Options

	DeviceMatcher   dra.Matcher
	DeviceTemplates []device.Template
}

// Objects is a packing.Cluster.
type Objects struct {
	Pods                   []*corev1.Pod
	Nodes                  []*corev1.Node
	DaemonSets             []*appsv1.DaemonSet
	Namespaces             []*corev1.Namespace
	PersistentVolumes      []*corev1.PersistentVolume
	PersistentVolumeClaims []*corev1.PersistentVolumeClaim
	StorageClasses         []*storagev1.StorageClass
	CSINodes               []*storagev1.CSINode
	ResourceClaims         []*resourcev1.ResourceClaim
	ResourceClaimTemplates []*resourcev1.ResourceClaimTemplate
	ResourceSlices         []*resourcev1.ResourceSlice
	DeviceClasses          []*resourcev1.DeviceClass
	LimitRanges            []*corev1.LimitRange
	RuntimeClasses         []*nodev1.RuntimeClass
	PriorityClasses        []*schedulingv1.PriorityClass
	PodGroups              []*unstructured.Unstructured
	PodDisruptionBudgets   []*policyv1.PodDisruptionBudget
}

// NodeRequest is a packing.NodeRequest.
type NodeRequest struct {
	Name         string
	Pool         string
	Requirements instancetypes.Requirements
	Resources    corev1.ResourceList
	Count        int
}

// Launching is a packing.LaunchingNode.
type Launching struct {
	ProviderID   string
	Pool         string
	InstanceType *instancetypes.InstanceType
	Offering     instancetypes.Offering
	Labels       map[string]string
	Closed       bool
}

// Options is a packing.Options, with its defaults.
type Options struct {
	Effort                    int
	IgnorePreferences         bool
	SpotAlternatives          int
	MinNodes                  int
	TolerateExtendedResources bool
	ImageArchitectures        map[string][]instancetypes.Architecture
}
