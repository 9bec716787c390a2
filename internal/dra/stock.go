package dra

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
)

// The drivers that the catalog knows. Each has a device class of its own name.
const (
	NVIDIA = "gpu.nvidia.com"
	Neuron = "neuron.aws.com"
)

// RivalDriver returns the driver whose devices a device plugin hands out as a resource,
// or "". A node runs one or the other.
func RivalDriver(name corev1.ResourceName) string {
	switch name {
	case instancetypes.ResourceNVIDIAGPU:
		return NVIDIA
	case instancetypes.ResourceNeuron, instancetypes.ResourceNeuronCore:
		return Neuron
	}
	return ""
}

// CountedAs returns the resource of a node's capacity that a pool's limit on a name counts.
// No node advertises a device class, so the stock ones go by their device plugins' resources.
func CountedAs(name corev1.ResourceName) corev1.ResourceName {
	switch name {
	case ClassResource(NVIDIA):
		return instancetypes.ResourceNVIDIAGPU
	case ClassResource(Neuron):
		return instancetypes.ResourceNeuron
	}
	return name
}

// catalogued has the devices that instance types have in their capacity.
var catalogued = []corev1.ResourceName{
	instancetypes.ResourceNVIDIAGPU, instancetypes.ResourceAMDGPU, instancetypes.ResourceGaudi,
	instancetypes.ResourceNeuron, instancetypes.ResourceNeuronCore, instancetypes.ResourceEFA,
}

// CheckLimit fails if a name stands for a class's devices and is not in the catalog,
// so that a limit on it holds only if the caller has added it to the types.
func CheckLimit(name corev1.ResourceName, classes []*resourcev1.DeviceClass) error {
	ofClass := strings.HasPrefix(string(name), resourcev1.ResourceDeviceClassPrefix) ||
		slices.ContainsFunc(classes, func(class *resourcev1.DeviceClass) bool {
			return lo.FromPtr(class.Spec.ExtendedResourceName) == string(name)
		})
	if !ofClass || slices.Contains(catalogued, CountedAs(name)) {
		return nil
	}
	return fmt.Errorf("limits nothing, since the devices of its class are in no type's capacity: limit %s, %s or nodes, or add it to the types' capacity",
		instancetypes.ResourceNVIDIAGPU, instancetypes.ResourceNeuron)
}

// StockClasses returns the classes that the two drivers install, with no extended resource.
func StockClasses() []*resourcev1.DeviceClass {
	class := func(name, expression string) *resourcev1.DeviceClass {
		return &resourcev1.DeviceClass{
			TypeMeta: metav1.TypeMeta{APIVersion: "resource.k8s.io/v1", Kind: "DeviceClass"}, ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec: resourcev1.DeviceClassSpec{Selectors: []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: expression}}}},
		}
	}
	return []*resourcev1.DeviceClass{
		class(NVIDIA, "device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'gpu'"),
		class(Neuron, "device.driver == 'neuron.aws.com'"),
	}
}

// Stock is all that a type's devices depend on. The zero value has none.
type Stock struct {
	Driver string
	Model  Model
	Count  int
}

// Model is the same for devices that are alike.
type Model struct {
	// name is the GPU's or, for Neuron, the instance type's.
	name      string
	memoryMiB int
}

// StockOf reads the type's labels, since its resources may be set to count time slices.
func StockOf(t *instancetypes.InstanceType) Stock {
	number := func(key string) int {
		n, _ := strconv.Atoi(t.Labels[key]) // no number is no device
		return n
	}
	var s Stock
	switch {
	case !t.Accelerated || t.Labels[corev1.LabelOSStable] == string(instancetypes.Windows):
	case t.Labels[instancetypes.LabelGPUManufacturer] == "nvidia":
		s = Stock{NVIDIA, Model{t.Labels[instancetypes.LabelGPUName], number(instancetypes.LabelGPUMemory)}, number(instancetypes.LabelGPUCount)}
	// The driver does not support the first Inferentia.
	case t.Labels[instancetypes.LabelAcceleratorManufacturer] == "aws" && t.Labels[instancetypes.LabelAcceleratorName] != "inferentia":
		s = Stock{Neuron, Model{name: t.Name}, number(instancetypes.LabelAcceleratorCount)}
	}
	if s.Count < 1 || s.Count > resourcev1.ResourceSliceMaxDevices {
		return Stock{}
	}
	return s
}

// Devices returns what the driver will publish, as far as that can be known before the node runs.
func (s Stock) Devices() []resourcev1.Device {
	devices := make([]resourcev1.Device, s.Count)
	for i := range devices {
		if s.Driver == NVIDIA {
			devices[i] = s.gpu(i)
		} else {
			devices[i] = s.neuron(i)
		}
	}
	return devices
}

// IsWhole reports whether some devices are a type's GPUs, with none divided.
func (s Stock) IsWhole(devices []resourcev1.Device) bool {
	return s.Driver == NVIDIA && len(devices) == s.Count && Attribute(NVIDIA, &devices[0], "type") == `"gpu"`
}

// CopyModel gives a GPU of the catalog what a real one shows of their model and their driver.
func CopyModel(to, from *resourcev1.Device) {
	for _, name := range []string{"productName", "brand", "architecture", "cudaComputeCapability", "driverVersion", "cudaDriverVersion"} {
		if value, found := Lookup(NVIDIA, from.Attributes, name); found {
			to.Attributes[resourcev1.QualifiedName(name)] = value
		}
	}
	to.Capacity = from.Capacity
}

type attributes = map[resourcev1.QualifiedName]resourcev1.DeviceAttribute

func text(value string) resourcev1.DeviceAttribute {
	return resourcev1.DeviceAttribute{StringValue: &value}
}

func (s Stock) gpu(index int) resourcev1.Device {
	device := resourcev1.Device{Name: "gpu-" + strconv.Itoa(index), Attributes: attributes{"type": text("gpu")}}
	product, architecture, capability := s.describeGPU()
	if product != "" {
		device.Attributes["productName"] = text(product)
	}
	if architecture != "" {
		device.Attributes["architecture"], device.Attributes["cudaComputeCapability"] = text(architecture), resourcev1.DeviceAttribute{VersionValue: &capability}
	}
	// The driver reports a little less than EC2 does, and too high a guess would buy a node that the pod cannot use.
	memory := int64(s.Model.memoryMiB) * 99 / 100
	if architecture == "Turing" {
		memory = memory * 15 / 16 // error correction takes the rest
	}
	if memory > 0 {
		device.Capacity = map[resourcev1.QualifiedName]resourcev1.DeviceCapacity{"memory": {Value: *resource.NewQuantity(memory<<20, resource.BinarySI)}}
	}
	return device
}

func (s Stock) describeGPU() (product, architecture, capability string) {
	size := strconv.Itoa(s.Model.memoryMiB>>10) + "GB"
	switch s.Model.name {
	case "v100":
		return "Tesla V100-SXM2-" + size, "Volta", "7.0.0"
	case "t4":
		return "Tesla T4", "Turing", "7.5.0"
	case "t4g":
		return "NVIDIA T4G", "Turing", "7.5.0"
	case "a100":
		return "NVIDIA A100-SXM4-" + size, "Ampere", "8.0.0"
	case "a10g":
		return "NVIDIA A10G", "Ampere", "8.6.0"
	case "l4":
		return "NVIDIA L4", "Ada Lovelace", "8.9.0"
	case "l40s":
		return "NVIDIA L40S", "Ada Lovelace", "8.9.0"
	case "h100":
		return "NVIDIA H100 80GB HBM3", "Hopper", "9.0.0"
	case "h200":
		return "NVIDIA H200", "Hopper", "9.0.0"
	case "b200":
		return "NVIDIA B200", "Blackwell", "10.0.0"
	case "b300":
		return "", "Blackwell", "10.3.0"
	case "rtx-pro-server-6000":
		return "", "Blackwell", "12.0.0"
	}
	return "", "", ""
}

func (s Stock) neuron(index int) resourcev1.Device {
	device := resourcev1.Device{Name: "neuron-device-" + strconv.Itoa(index), Attributes: attributes{
		"deviceId": {IntValue: new(int64(index))}, "instanceType": text(s.Model.name), "resourceType": text("neuron_device"),
	}}
	// Only the full-size Trainium types have groups of connected devices. The real IDs are hashes.
	if s.Count == 16 {
		for _, size := range []int{1, 4, 8, 16} {
			device.Attributes[resourcev1.QualifiedName("resource.aws.com/devicegroup"+strconv.Itoa(size)+"_id")] = text(strconv.Itoa(index / size))
		}
	}
	return device
}
