// Package allocator does for tests what kube-scheduler and the claim controller do with device
// claims. It is slow and obvious on purpose, and its search shares no code with the packer's.
//
// It knows the devices of single nodes that one claim has whole. Nothing here changes its arguments.
package allocator

import (
	"cmp"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/fleetpack/fleetpack/internal/dra"
	"github.com/fleetpack/fleetpack/internal/kube"
)

// Objects are those of a cluster.
type Objects struct {
	Claims    []*resourcev1.ResourceClaim
	Templates []*resourcev1.ResourceClaimTemplate
	Slices    []*resourcev1.ResourceSlice
	Classes   []*resourcev1.DeviceClass
	// Match evaluates selectors. Nil knows those of the stock classes.
	Match dra.Matcher
}

// Allocate returns the pod's claims as they are once it is bound to the node: allocated, and
// reserved for it. Those that are made for the pod are owned by it. ok is false if it cannot go there.
func Allocate(o Objects, pod *corev1.Pod, node *corev1.Node) (claims []*resourcev1.ResourceClaim, ok bool) {
	for _, entry := range pod.Spec.ResourceClaims {
		claim := o.ClaimOf(pod, entry)
		if claim == nil || claim.DeletionTimestamp != nil {
			return nil, false
		}
		claims = append(claims, claim.DeepCopy())
	}
	claims = lo.UniqBy(append(claims, o.extendedClaim(pod, node)...), (*resourcev1.ResourceClaim).GetName)
	var open []*resourcev1.ResourceClaim
	for _, claim := range claims {
		if allocation := claim.Status.Allocation; allocation == nil {
			open = append(open, claim)
		} else if allocation.NodeSelector != nil && !lo.Must(nodeaffinity.NewLazyErrorNodeSelector(allocation.NodeSelector).Match(node)) {
			return nil, false
		}
		if !slices.ContainsFunc(claim.Status.ReservedFor, reserves(pod)) {
			claim.Status.ReservedFor = append(claim.Status.ReservedFor, resourcev1.ResourceClaimConsumerReference{Resource: "pods", Name: pod.Name, UID: pod.UID})
		}
		if len(claim.Status.ReservedFor) > resourcev1.ResourceClaimReservedForMaxSize {
			return nil, false
		}
	}
	return claims, len(open) == 0 || o.allocate(open, node.Name)
}

// Store returns a list with some claims added, or in the place of those of their names.
func Store(list []*resourcev1.ResourceClaim, claims ...*resourcev1.ResourceClaim) []*resourcev1.ResourceClaim {
	return append(lo.Reject(list, func(old *resourcev1.ResourceClaim, _ int) bool {
		return slices.ContainsFunc(claims, func(claim *resourcev1.ResourceClaim) bool { return kube.Name(claim) == kube.Name(old) })
	}), claims...)
}

// Release returns the claims once a pod has gone: without its own, and with no devices for those that it was the last to use.
func Release(claims []*resourcev1.ResourceClaim, pod *corev1.Pod) []*resourcev1.ResourceClaim {
	return lo.FilterMap(claims, func(claim *resourcev1.ResourceClaim, _ int) (*resourcev1.ResourceClaim, bool) {
		if kube.Name(claim).Namespace == kube.Name(pod).Namespace && slices.ContainsFunc(claim.Status.ReservedFor, reserves(pod)) {
			claim = claim.DeepCopy()
			if claim.Status.ReservedFor = slices.DeleteFunc(claim.Status.ReservedFor, reserves(pod)); len(claim.Status.ReservedFor) == 0 {
				claim.Status.Allocation = nil
			}
		}
		return claim, !owns(pod, claim)
	})
}

func reserves(pod *corev1.Pod) func(resourcev1.ResourceClaimConsumerReference) bool {
	return func(r resourcev1.ResourceClaimConsumerReference) bool { return r.Name == pod.Name && r.UID == pod.UID }
}

func owns(pod *corev1.Pod, claim *resourcev1.ResourceClaim) bool {
	owner := metav1.GetControllerOfNoCopy(claim)
	return owner != nil && owner.Name == pod.Name && owner.UID == pod.UID && kube.Name(claim).Namespace == kube.Name(pod).Namespace
}

// ClaimOf returns one of a pod's claims, made from its template if need be, or nil.
func (o Objects) ClaimOf(pod *corev1.Pod, entry corev1.PodResourceClaim) *resourcev1.ResourceClaim {
	const annotation = "resource.kubernetes.io/pod-claim-name"
	namespace := kube.Name(pod).Namespace
	for _, claim := range o.Claims {
		if kube.Name(claim).Namespace == namespace && claim.Name == lo.FromPtr(entry.ResourceClaimName) || owns(pod, claim) && claim.Annotations[annotation] == entry.Name {
			return claim
		}
	}
	for _, template := range o.Templates {
		if kube.Name(template).Namespace == namespace && template.Name == lo.FromPtr(entry.ResourceClaimTemplateName) {
			claim := newClaim(pod, entry.Name, annotation, entry.Name)
			claim.Spec, claim.CreationTimestamp = *template.Spec.Spec.DeepCopy(), template.CreationTimestamp
			return claim
		}
	}
	return nil
}

func newClaim(pod *corev1.Pod, suffix, annotation, value string) *resourcev1.ResourceClaim {
	return &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{
		Namespace: kube.Name(pod).Namespace, Name: pod.Name + "-" + suffix, Annotations: map[string]string{annotation: value}, CreationTimestamp: pod.CreationTimestamp,
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(pod, corev1.SchemeGroupVersion.WithKind("Pod"))},
	}}
}

// ClassFor returns the class whose devices meet requests for a resource on a node, or "" if the node's allocatable must.
func (o Objects) ClassFor(name corev1.ResourceName, node *corev1.Node) string {
	classes := lo.Filter(o.Classes, func(class *resourcev1.DeviceClass, _ int) bool {
		return string(name) == lo.FromPtr(class.Spec.ExtendedResourceName) || string(name) == resourcev1.ResourceDeviceClassPrefix+class.Name
	})
	if amount := node.Status.Allocatable[name]; amount.Sign() > 0 || len(classes) == 0 {
		return ""
	}
	return slices.MinFunc(classes, func(a, b *resourcev1.DeviceClass) int {
		return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), strings.Compare(a.Name, b.Name))
	}).Name
}

// extendedClaim returns the one for the pod's extended resources, if it needs one on the node.
func (o Objects) extendedClaim(pod *corev1.Pod, node *corev1.Node) []*resourcev1.ResourceClaim {
	claim, requests := newClaim(pod, "extended-resources", resourcev1.ExtendedResourceClaimAnnotation, "true"), resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	if old, found := lo.Find(o.Claims, func(old *resourcev1.ResourceClaim) bool { return owns(pod, old) && old.Name == claim.Name }); found {
		return []*resourcev1.ResourceClaim{old.DeepCopy()}
	}
	for _, name := range slices.Sorted(slices.Values(lo.Keys(requests))) {
		if class, amount := o.ClassFor(name, node), requests[name]; class != "" && amount.Sign() > 0 {
			claim.Spec.Devices.Requests = append(claim.Spec.Devices.Requests, resourcev1.DeviceRequest{
				Name:    strings.NewReplacer("/", "-", ".", "-").Replace(string(name)),
				Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: class, AllocationMode: resourcev1.DeviceAllocationModeExactCount, Count: amount.Value()},
			})
		}
	}
	return lo.Ternary(len(claim.Spec.Devices.Requests) > 0, []*resourcev1.ResourceClaim{claim}, nil)
}
