package scheduler

import (
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/fleetpack/fleetpack/internal/allocator"
)

// Claims returns the cluster's ResourceClaims, with those of the pods that have been placed.
func (s *Scheduler) Claims() []*resourcev1.ResourceClaim { return s.devices.Claims }

// claimed reports whether a device class, and not the node's allocatable, meets requests for the resource.
func (s *Scheduler) claimed(name corev1.ResourceName, h *host) bool {
	return len(s.devices.Classes) > 0 && s.devices.ClassFor(name, h.Node) != ""
}

func (s *Scheduler) needsClaims(p *pod, h *host) bool {
	for name, amount := range p.requests {
		if amount > 0 && s.claimed(name, h) {
			return true
		}
	}
	return len(p.Spec.ResourceClaims) > 0
}

func (s *Scheduler) deviceFilter(p *pod) filter {
	return func(h *host) string {
		if !s.needsClaims(p, h) {
			return ""
		}
		if _, ok := allocator.Allocate(s.devices, p.Pod, h.Node); !ok {
			return "no devices for its claims"
		}
		return ""
	}
}

// allocate gives a pod that has been placed its devices.
func (s *Scheduler) allocate(p *pod) {
	if s.needsClaims(p, p.host) {
		claims, _ := allocator.Allocate(s.devices, p.Pod, p.host.Node) // The filter has tried it.
		s.devices.Claims = allocator.Store(s.devices.Claims, claims...)
	}
}

// ClaimStatuses names the claims that were made for a placed pod from templates.
func (s *Scheduler) ClaimStatuses(object *corev1.Pod) (statuses []corev1.PodResourceClaimStatus) {
	for _, entry := range object.Spec.ResourceClaims {
		if entry.ResourceClaimTemplateName != nil {
			statuses = append(statuses, corev1.PodResourceClaimStatus{Name: entry.Name, ResourceClaimName: new(s.devices.ClaimOf(object, entry).Name)})
		}
	}
	return statuses
}
