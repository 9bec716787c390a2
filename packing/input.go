package packing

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
)

// Input is all that [Pack] knows. Pack reads it and never changes it, and the
// order of its slices has no effect on the plan.
type Input struct {
	Cluster Cluster
	Pools   []Pool
	// InstanceTypes holds the types of each pool's node class, by the class's name.
	InstanceTypes map[string][]instancetypes.InstanceType

	// Templates stand for pods that do not exist, for headroom and estimates.
	Templates []PodTemplate
	// NodeRequests ask for new nodes, whether or not pods need them.
	NodeRequests []NodeRequest
	// Gangs declares gangs, beside those that the pods name themselves.
	Gangs []Gang

	// Launching lists the nodes that are bought but not yet ready. They count as
	// capacity, and against their pools' limits.
	Launching []LaunchingNode
	// Assignments maps pending pods to the nodes that an earlier plan chose, by
	// provider ID or node name. Pack keeps each one for as long as it is valid.
	Assignments map[types.NamespacedName]string
	// Leaving names nodes that are to be given back, as if they were being deleted.
	// They take no pods and do not count against limits, and those of their pods
	// that a controller would recreate are planned again. A node that another owner
	// is deleting counts as gone too, but its pods are left to that owner.
	Leaving []string
	// Opened names nodes that are held for a hand-over, and are to be taken as they
	// will be the moment that the hold is lifted: with the labels, taints and
	// resources that they report, and with nothing more expected of them.
	Opened []string
	// Growth holds, by pool, the share from 0 to 1 by which its pods are expected to grow
	// within minutes. New nodes may then have that much room to spare, since a few large
	// nodes are cheaper than many small ones, and [ScaleDown] is slower to give room up.
	Growth map[string]float64
	// Unavailable takes offerings off sale for now, each for a stated cause.
	Unavailable []Unavailability

	// OwnerID is the cloudprovider.Owner.ID that labels this installation's nodes, and new
	// nodes get it. Only nodes that carry it belong to the pools. When it is empty,
	// every node whose karpenter.sh/nodepool label names a pool belongs to it.
	OwnerID string
	// Now tells a node that is still booting from one that is broken. The zero
	// value means the latest time that any node reports.
	Now time.Time

	Options Options
	// Cache, if set, saves work between calls. It has no effect on the result.
	Cache *Cache
}

// Unavailability is a set of offerings that must not be bought for now. One
// with no pool, node class or requirement covers them all.
type Unavailability struct {
	Pool      string
	NodeClass string
	// Requirements select offerings by the labels that their nodes would have.
	Requirements instancetypes.Requirements
	// Gang, if set, is the only one that must not buy them, as when there are too few for all its pods.
	Gang types.NamespacedName
	// Code and Message become the [Miss] of a pod that waits for such an offering. The
	// message completes a count of types. They default to those of a shortage.
	Code    ReasonCode
	Message string
}

// Cluster is a snapshot of Kubernetes objects. Every field is optional.
type Cluster struct {
	// Pods holds pending and running pods alike. A pod with no creation time has
	// not been through the API server, so it is planned with what admission would
	// add to it, and an empty namespace means "default".
	Pods       []*corev1.Pod
	Nodes      []*corev1.Node
	DaemonSets []*appsv1.DaemonSet
	// Namespaces are needed for the namespace selectors of affinity terms.
	Namespaces []*corev1.Namespace

	PersistentVolumes      []*corev1.PersistentVolume
	PersistentVolumeClaims []*corev1.PersistentVolumeClaim
	StorageClasses         []*storagev1.StorageClass
	CSINodes               []*storagev1.CSINode

	// Pods with device claims are planned once any of these four lists has a member.
	ResourceClaims         []*resourcev1.ResourceClaim
	ResourceClaimTemplates []*resourcev1.ResourceClaimTemplate
	ResourceSlices         []*resourcev1.ResourceSlice
	DeviceClasses          []*resourcev1.DeviceClass

	LimitRanges     []*corev1.LimitRange
	RuntimeClasses  []*nodev1.RuntimeClass
	PriorityClasses []*schedulingv1.PriorityClass

	// PodGroups give the sizes of the gangs that pods name: Workloads and PodGroups of scheduling.k8s.io,
	// and PodGroups of scheduling.x-k8s.io and scheduling.volcano.sh, in any version. A pod
	// whose group is not here is planned alone.
	PodGroups []*unstructured.Unstructured

	// PodDisruptionBudgets matter only when nodes are given back.
	PodDisruptionBudgets []*policyv1.PodDisruptionBudget
}

// PodTemplate stands for Count pods, which a plan names NAME-0, NAME-1 and so on.
type PodTemplate struct {
	Namespace string
	Name      string
	Template  corev1.PodTemplateSpec
	Count     int
}

// NodeRequest asks for Count more nodes. Pending pods may use their room.
type NodeRequest struct {
	// Name comes back as [Node.Request].
	Name string
	// Pool is the pool to use. Empty means any that is not static, by weight.
	Pool         string
	Requirements instancetypes.Requirements
	// Resources is the least that each node must have free after its daemons.
	Resources corev1.ResourceList
	Count     int
}

// LaunchingNode is a node that is bought but not yet ready.
//
// If a Node of the cluster has its provider ID, the two are one node: what the
// Node reports counts, and labels and resources that it lacks are still expected.
type LaunchingNode struct {
	// ProviderID may be any unique text while the instance is not known.
	ProviderID   string
	Pool         string
	InstanceType *instancetypes.InstanceType
	Offering     instancetypes.Offering
	// Labels are those of the planned [Node].
	Labels map[string]string
	// Closed is true for a node that takes no pods, such as one that is overdue.
	// It still counts against its pool's limits.
	Closed bool
}

// Options tune a plan. The zero value is the recommended setting.
type Options struct {
	Effort Effort
	// IgnorePreferences plans for required rules only, which is often cheaper.
	IgnorePreferences bool
	// MinSpotAlternatives is the number of instance types that a spot node keeps
	// open where its pool and pods allow that many. Zero means 5, and 1 asks for
	// the cheapest plan however narrow it is.
	MinSpotAlternatives int
	// ImageArchitectures lists the architectures that each container image, as
	// pods spell it, can run on. An image that is not listed runs on any.
	ImageArchitectures map[string][]instancetypes.Architecture
	// Spread asks for more spread than the pods' own rules do.
	Spread Spread
	// TolerateExtendedResources stands for the ExtendedResourceToleration admission
	// plugin, which EKS has on: a pod tolerates the NoSchedule taints that are named after
	// the extended resources which it requests. It is for pods that have not been
	// through admission, since the others have those tolerations already.
	TolerateExtendedResources bool

	// DeviceMatcher evaluates the selectors of device claims. Without one, only those of
	// NVIDIA's and Neuron's stock device classes, and others as plain, are understood.
	DeviceMatcher DeviceMatcher
	// DeviceTemplates say what new nodes will publish. For its driver, the first one that selects
	// a node takes the place of what running nodes show, and of what the catalog knows.
	DeviceTemplates []DeviceTemplate
}

// Spread keeps a replicated workload, which is a ReplicaSet or a StatefulSet with two
// or more pods, from depending on one node. It is a preference: no pod waits for it,
// and consolidation keeps what there is of it.
type Spread struct {
	// MinNodes is the number of nodes that such a workload should run on, if it has
	// that many pods. From 2 up, new nodes are also balanced over the zones where that
	// costs nothing. 1 asks for no spread. So does zero, except that a Provisioner
	// with hand-over takes it for 2, since its pods are not spread by the scheduler.
	MinNodes int
}

// Effort trades planning time for cost. It sets a count of work, never a time,
// so a plan does not depend on the machine that made it.
type Effort int

// The levels of effort.
const (
	EffortLow     Effort = -1
	EffortDefault Effort = 0
	EffortHigh    Effort = 1
)
