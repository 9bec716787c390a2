package fake

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/dra"
)

const resourceAPI = "resource.k8s.io/v1"

// DeviceClasses returns gpu.nvidia.com and neuron.aws.com, the classes that
// NVIDIA's and Neuron's DRA drivers install. Neither maps an extended resource.
func DeviceClasses() []*resourcev1.DeviceClass { return dra.StockClasses() }

// ResourceSlices returns what NVIDIA's or Neuron's DRA driver publishes for the
// machine's Node, or nil if it has no such device. The attributes are the few that
// a plan expects of the instance type. A real driver publishes more.
func (m Machine) ResourceSlices() []*resourcev1.ResourceSlice {
	stock, node := dra.StockOf(cmp.Or(m.InstanceType, &instancetypes.InstanceType{})), m.nodeName()
	if stock.Driver == "" {
		return nil
	}
	name := node + "-" + stock.Driver
	return []*resourcev1.ResourceSlice{{
		TypeMeta:   metav1.TypeMeta{APIVersion: resourceAPI, Kind: "ResourceSlice"},
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: uidOf("ResourceSlice/" + name + "/" + m.Instance.ProviderID)},
		Spec: resourcev1.ResourceSliceSpec{
			Driver: stock.Driver, NodeName: &node, Pool: resourcev1.ResourcePool{Name: node, Generation: 1, ResourceSliceCount: 1}, Devices: stock.Devices(),
		},
	}}
}

// ResourceClaimTemplate returns the template that the workload's pods name, or nil if it has no Claims.
func (w Workload) ResourceClaimTemplate() *resourcev1.ResourceClaimTemplate {
	if len(w.Claims) == 0 {
		return nil
	}
	template := &resourcev1.ResourceClaimTemplate{
		TypeMeta: metav1.TypeMeta{APIVersion: resourceAPI, Kind: "ResourceClaimTemplate"}, ObjectMeta: w.meta("ResourceClaimTemplate", w.name()),
	}
	for i, class := range slices.Sorted(maps.Keys(w.Claims)) {
		template.Spec.Spec.Devices.Requests = append(template.Spec.Spec.Devices.Requests, resourcev1.DeviceRequest{
			Name:    "devices-" + strconv.Itoa(i),
			Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: class, AllocationMode: resourcev1.DeviceAllocationModeExactCount, Count: w.Claims[class]},
		})
	}
	return template
}

func (w Workload) addClaims(spec *corev1.PodSpec) {
	if len(w.Claims) > 0 {
		spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "devices", ResourceClaimTemplateName: new(w.name())}}
		spec.Containers[0].Resources.Claims = []corev1.ResourceClaim{{Name: "devices"}}
	}
}
