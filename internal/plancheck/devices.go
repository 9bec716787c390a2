package plancheck

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/allocator"
	"github.com/fleetpack/fleetpack/internal/dra"
)

func (s *snapshot) knowsDevices() bool {
	c := &s.Cluster
	return len(c.ResourceClaims)+len(c.ResourceClaimTemplates)+len(c.ResourceSlices)+len(c.DeviceClasses) > 0
}

// lastingClaims returns the claims once the nodes that are leaving have gone.
func (s *snapshot) lastingClaims() []*resourcev1.ResourceClaim {
	claims := s.Cluster.ResourceClaims
	for _, pod := range lo.Ternary(len(claims) > 0, s.Cluster.Pods, nil) {
		if node := s.node(pod.Spec.NodeName); node != nil && s.isLeaving(node) {
			claims = allocator.Release(claims, pod)
		}
	}
	return lo.Map(claims, func(claim *resourcev1.ResourceClaim, _ int) *resourcev1.ResourceClaim {
		if name := dra.NodeOf(cmp.Or(claim.Status.Allocation, &resourcev1.AllocationResult{})); name != "" && (s.node(name) == nil || s.isLeaving(s.node(name))) {
			claim = claim.DeepCopy()
			claim.Status = resourcev1.ResourceClaimStatus{}
		}
		return claim
	})
}

// Devices returns the device objects that bear on a host, once the pods that it has are allocated for.
func (w *World) Devices(host *Host) allocator.Objects {
	o := allocator.Objects{
		Claims: w.ResourceClaims, Templates: w.Cluster.ResourceClaimTemplates, Slices: host.Slices, Classes: w.Cluster.DeviceClasses, Match: w.Options.DeviceMatcher,
	}
	for _, pod := range lo.Ternary(w.knowsDevices(), host.Pods, nil) {
		if claims, ok := allocator.Allocate(o, pod, host.Node); ok && len(claims) > 0 {
			o.Claims = allocator.Store(o.Claims, claims...)
		}
	}
	return o
}

func (w *World) deviceRefusal(pod *corev1.Pod, host *Host) error {
	if !w.knowsDevices() {
		return w.opaqueClaimRefusal(pod, host)
	}
	if _, ok := allocator.Allocate(w.Devices(host), pod, host.Node); !ok {
		return errors.New("its claims cannot be allocated")
	}
	return nil
}

// withoutDelegated leaves out the requests that a host's devices must meet.
func (s *snapshot) withoutDelegated(requests corev1.ResourceList, host *Host) corev1.ResourceList {
	for name := range lo.Ternary(len(s.Cluster.DeviceClasses) > 0, requests, nil) {
		if (allocator.Objects{Classes: s.Cluster.DeviceClasses}).ClassFor(name, host.Node) != "" {
			delete(requests, name)
		}
	}
	return requests
}

func (s *snapshot) slicesOn(node string) []*resourcev1.ResourceSlice {
	return lo.Filter(s.Cluster.ResourceSlices, func(slice *resourcev1.ResourceSlice, _ int) bool { return lo.FromPtr(slice.Spec.NodeName) == node })
}

// expectDevices has each driver that is yet to publish for a new host do so.
func (s *snapshot) expectDevices(host *Host, t *instancetypes.InstanceType) {
	if !s.knowsDevices() {
		return
	}
	node, expected := host.Node, s.expectedDevices(host, t)
	for _, driver := range slices.Sorted(maps.Keys(expected)) {
		if len(expected[driver]) == 0 || len(wholeDevices(host.Slices, driver)) > 0 {
			continue
		}
		host.Slices = append(lo.Reject(host.Slices, func(slice *resourcev1.ResourceSlice, _ int) bool { return slice.Spec.Driver == driver }), &resourcev1.ResourceSlice{
			ObjectMeta: metav1.ObjectMeta{Name: node.Name + "-" + driver},
			Spec: resourcev1.ResourceSliceSpec{
				Driver: driver, NodeName: &node.Name, Pool: resourcev1.ResourcePool{Name: node.Name, ResourceSliceCount: 1}, Devices: expected[driver],
			},
		})
	}
	// Where a class has devices for a resource, no device plugin will advertise it.
	for _, class := range s.Cluster.DeviceClasses {
		name := corev1.ResourceName(lo.FromPtr(class.Spec.ExtendedResourceName))
		asks := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: one(name)}}}}}
		o := allocator.Objects{Slices: host.Slices, Classes: s.Cluster.DeviceClasses, Match: s.Options.DeviceMatcher}
		reported := lo.FromPtr(s.node(node.Name)).Status.Allocatable[name]
		if claims, ok := allocator.Allocate(o, asks, &corev1.Node{ObjectMeta: node.ObjectMeta}); ok && len(claims) > 0 && reported.IsZero() {
			node.Status.Allocatable = lo.OmitByKeys(node.Status.Allocatable, []corev1.ResourceName{name})
		}
	}
}

func (s *snapshot) expectedDevices(host *Host, t *instancetypes.InstanceType) map[string][]resourcev1.Device {
	expected, stock := map[string][]resourcev1.Device{}, dra.StockOf(t)
	plugged, published := false, false
	for _, node := range s.Cluster.Nodes {
		if pool := s.poolOf(node); pool == nil || pool.Name != host.pool {
			continue
		}
		own := s.slicesOn(node.Name)
		for _, slice := range lo.Ternary(node.Labels[corev1.LabelInstanceTypeStable] == t.Name, own, nil) {
			if devices := wholeDevices(own, slice.Spec.Driver); len(devices) > len(expected[slice.Spec.Driver]) {
				expected[slice.Spec.Driver] = devices
			}
		}
		published = published || len(wholeDevices(own, stock.Driver)) > 0
		for name, amount := range node.Status.Allocatable {
			plugged = plugged || dra.RivalDriver(name) == stock.Driver && amount.Sign() > 0 && s.now().Sub(node.CreationTimestamp.Time) > longestBoot
		}
	}
	if stock.Driver != "" && len(expected[stock.Driver]) < stock.Count && (published || !plugged) {
		expected[stock.Driver] = stock.Devices()
	}
	for _, template := range slices.Backward(s.Options.DeviceTemplates) {
		if template.Requirements.Matches(host.Node.Labels) {
			expected[template.Driver] = template.Devices
		}
	}
	return expected
}

// wholeDevices returns those of a driver on one node, or none if a slice is missing.
func wholeDevices(all []*resourcev1.ResourceSlice, driver string) (devices []resourcev1.Device) {
	own := lo.Filter(all, func(slice *resourcev1.ResourceSlice, _ int) bool { return slice.Spec.Driver == driver })
	latest := lo.Max(lo.Map(own, func(slice *resourcev1.ResourceSlice, _ int) int64 { return slice.Spec.Pool.Generation }))
	own = slices.DeleteFunc(own, func(slice *resourcev1.ResourceSlice) bool { return slice.Spec.Pool.Generation < latest })
	slices.SortFunc(own, func(a, b *resourcev1.ResourceSlice) int { return strings.Compare(a.Name, b.Name) })
	for _, slice := range own {
		if int64(len(own)) >= slice.Spec.Pool.ResourceSliceCount {
			devices = append(devices, slice.Spec.Devices...)
		}
	}
	return devices
}
