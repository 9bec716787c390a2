package dra

import (
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/internal/kube"
)

// podClaimName is the annotation that says which of its owner's claims a generated one is.
const podClaimName = "resource.kubernetes.io/pod-claim-name"

// generatedFor finds a claim that was made for a pod. The pod's status names it too, but may lag.
type generatedFor struct {
	pod types.NamespacedName
	uid types.UID
	// claim is empty for that of the pod's extended resources.
	claim string
}

// Use is one of a pod's claims.
type Use struct {
	// Source names the object that Spec is from, such as "resource claim gpu".
	Source string
	Spec   *resourcev1.DeviceClaim
	// Claim is nil for one that has yet to be made.
	Claim *resourcev1.ResourceClaim
	// Shared is true if other pods can name the claim too.
	Shared bool
	// Offline is true if the source has not been through the API server.
	Offline bool
}

// Allocation returns nil for a claim that has no devices yet.
func (u Use) Allocation() *resourcev1.AllocationResult {
	if u.Claim == nil {
		return nil
	}
	return u.Claim.Status.Allocation
}

func (x *Index) readClaims(claims []*resourcev1.ResourceClaim) {
	x.claims, x.generated, x.held = make(map[types.NamespacedName]*resourcev1.ResourceClaim, len(claims)), map[generatedFor]*resourcev1.ResourceClaim{}, map[DeviceID]bool{}
	for _, claim := range claims {
		name := kube.Name(claim)
		x.claims[name] = claim
		if owner := metav1.GetControllerOfNoCopy(claim); owner != nil && owner.Kind == "Pod" &&
			claim.Annotations[podClaimName]+claim.Annotations[resourcev1.ExtendedResourceClaimAnnotation] != "" {
			key := generatedFor{types.NamespacedName{Namespace: name.Namespace, Name: owner.Name}, owner.UID, claim.Annotations[podClaimName]}
			if old := x.generated[key]; old == nil || claim.Name < old.Name {
				x.generated[key] = claim
			}
		}
		for _, result := range lo.FromPtr(claim.Status.Allocation).Devices.Results {
			if !lo.FromPtr(result.AdminAccess) {
				x.held[DeviceID{result.Driver, result.Pool, result.Device}] = true
			}
		}
	}
}

// Uses returns a pod's claims, and the first reason for which the scheduler would keep it
// waiting. With next, they are those of the pod that would take a running one's place.
func (x *Index) Uses(pod *corev1.Pod, next bool) (uses []Use, firstErr error) {
	for _, entry := range pod.Spec.ResourceClaims {
		use, err := x.use(pod, entry, next && pod.Spec.NodeName != "")
		switch {
		case err != nil && firstErr == nil:
			firstErr = err
		case err == nil && use.Spec != nil && !slices.ContainsFunc(uses, func(other Use) bool { return use.Shared && other.Claim == use.Claim }):
			uses = append(uses, use)
		}
	}
	return uses, firstErr
}

func (x *Index) use(pod *corev1.Pod, entry corev1.PodResourceClaim, anew bool) (Use, error) {
	named := func(name string) types.NamespacedName {
		return types.NamespacedName{Namespace: kube.Namespace(pod.Namespace), Name: name}
	}
	switch {
	case (entry.ResourceClaimName == nil) == (entry.ResourceClaimTemplateName == nil):
		return Use{}, fmt.Errorf("resourceClaims: %q must have one of resourceClaimName and resourceClaimTemplateName", entry.Name)
	case entry.ResourceClaimName != nil:
		claim := x.claims[named(*entry.ResourceClaimName)]
		if claim == nil {
			return Use{}, fmt.Errorf("resource claim %s does not exist", *entry.ResourceClaimName)
		}
		return useOf(claim, true)
	case !anew:
		claim := x.generated[generatedFor{kube.Name(pod), pod.UID, entry.Name}]
		if status, made := lo.Find(pod.Status.ResourceClaimStatuses, func(s corev1.PodResourceClaimStatus) bool { return s.Name == entry.Name }); made {
			if status.ResourceClaimName == nil {
				return Use{}, nil // the controller has found that the pod needs none
			}
			claim = x.claims[named(*status.ResourceClaimName)]
		}
		if claim != nil {
			return useOf(claim, false)
		}
	}
	template := x.templates[named(*entry.ResourceClaimTemplateName)]
	if template == nil {
		return Use{}, fmt.Errorf("resource claim template %s does not exist", *entry.ResourceClaimTemplateName)
	}
	return Use{Source: "resource claim template " + template.Name, Spec: &template.Spec.Spec.Devices, Offline: template.CreationTimestamp.IsZero()}, nil
}

func useOf(claim *resourcev1.ResourceClaim, shared bool) (Use, error) {
	use := Use{Source: "resource claim " + claim.Name, Spec: &claim.Spec.Devices, Claim: claim, Shared: shared, Offline: claim.CreationTimestamp.IsZero()}
	if claim.DeletionTimestamp != nil {
		return use, fmt.Errorf("%s is being deleted", use.Source)
	}
	return use, nil
}

// ExtendedAllocation returns what the scheduler has allocated for a pod's extended resources, or nil.
func (x *Index) ExtendedAllocation(pod *corev1.Pod) *resourcev1.AllocationResult {
	claim := x.generated[generatedFor{kube.Name(pod), pod.UID, ""}]
	if status := pod.Status.ExtendedResourceClaimStatus; status != nil {
		claim = x.claims[types.NamespacedName{Namespace: kube.Namespace(pod.Namespace), Name: status.ResourceClaimName}]
	}
	return Use{Claim: claim}.Allocation()
}

// NodeOf returns the node that an allocation is tied to by name, or "".
func NodeOf(allocation *resourcev1.AllocationResult) string {
	if selector := allocation.NodeSelector; selector != nil && len(selector.NodeSelectorTerms) == 1 {
		for _, field := range selector.NodeSelectorTerms[0].MatchFields {
			if field.Key == metav1.ObjectNameField && field.Operator == corev1.NodeSelectorOpIn && len(field.Values) == 1 {
				return field.Values[0]
			}
		}
	}
	return ""
}

// Alternatives returns the ways of meeting a request, in the order in which the scheduler tries them.
func Alternatives(request *resourcev1.DeviceRequest) []resourcev1.DeviceSubRequest {
	if e := request.Exactly; e != nil {
		return []resourcev1.DeviceSubRequest{{
			DeviceClassName: e.DeviceClassName, Selectors: e.Selectors, AllocationMode: e.AllocationMode, Count: e.Count, Tolerations: e.Tolerations, Capacity: e.Capacity,
		}}
	}
	return request.FirstAvailable
}
