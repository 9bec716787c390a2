package devicecel_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fleetpack/fleetpack/packing/devicecel"
)

func h100() *resourcev1.Device {
	return &resourcev1.Device{
		Name: "gpu-0",
		Attributes: map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{
			"architecture":                    {StringValue: new("Hopper")},
			"cudaComputeCapability":           {VersionValue: new("9.0.0")},
			"resource.kubernetes.io/pcieRoot": {StringValue: new("pci0000:10")},
		},
		Capacity: map[resourcev1.QualifiedName]resourcev1.DeviceCapacity{"memory": {Value: resource.MustParse("80Gi")}},
	}
}

func Example() {
	matcher := devicecel.New() // the value for packing.Options.DeviceMatcher

	for _, least := range []string{"40Gi", "100Gi"} {
		expression := fmt.Sprintf("device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('%s')) >= 0", least)
		matches, err := matcher.MatchDevice(expression, "gpu.nvidia.com", h100())
		fmt.Println(least, matches, err)
	}
	// Output:
	// 40Gi true <nil>
	// 100Gi false <nil>
}

func TestMatchDevice(t *testing.T) {
	matcher := devicecel.New()
	for expression, want := range map[string]bool{
		"device.driver == 'neuron.aws.com'":                                                        false,
		"device.attributes['gpu.nvidia.com'].architecture in ['Hopper', 'Blackwell']":              true,
		"device.attributes['gpu.nvidia.com'].cudaComputeCapability.isGreaterThan(semver('8.6.0'))": true,
		"device.attributes['resource.kubernetes.io'].pcieRoot.startsWith('pci')":                   true,
		"has(device.attributes['dra.net'].rdma)":                                                   false,
		"device.allowMultipleAllocations":                                                          false,
	} {
		got, err := matcher.MatchDevice(expression, "gpu.nvidia.com", h100())
		require.NoError(t, err, expression)
		assert.Equal(t, want, got, expression)
	}
}

func TestFaultyExpressionsNameTheCause(t *testing.T) {
	for expression, want := range map[string]string{
		"device.driver ==": "compilation failed",
		"device.driver":    "must evaluate to bool",
		"device.attributes['gpu.nvidia.com'].brand == 'Tesla'": "no such key: brand",
	} {
		_, err := devicecel.New().MatchDevice(expression, "gpu.nvidia.com", h100())
		assert.ErrorContains(t, err, want, expression)
	}
}
