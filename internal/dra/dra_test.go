package dra_test

import (
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/dra"
)

func TestPlainMatcher(t *testing.T) {
	device := &resourcev1.Device{Attributes: map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{
		"name": {StringValue: new("1")}, "a.io/index": {IntValue: new(int64(1))}, "b.io/fast": {BoolValue: new(true)}, "driver": {VersionValue: new("1.0.0")},
	}}
	for expression, want := range map[string]bool{
		"device.driver == 'a.io'": true,
		"device.driver==\"a.io\" &&\n  device.attributes['a.io'][\"name\"] == '1'\n": true,
		"device.attributes['a.io'].name == 1":                                        false,
		"device.attributes['a.io'].index == 1":                                       true,
		"device.attributes['b.io'].fast != true":                                     false,
		"device.attributes['a.io'].missing == 1 && device.driver == 'b.io'":          false,
	} {
		got, err := dra.Plain{}.MatchDevice(expression, "a.io", device)
		require.NoError(t, err, expression)
		assert.Equal(t, want, got, expression)
	}
	for _, expression := range []string{"device.attributes['b.io'].name == '1'", "device.attributes['a.io'].driver == '1.0.0'"} {
		_, err := dra.Plain{}.MatchDevice(expression, "a.io", device)
		require.Error(t, err, expression)
		require.NotErrorIs(t, err, dra.ErrUnsupported, expression)
	}
	for _, expression := range []string{"", "true", "device.driver == 'a' || device.driver == 'a.io'", "device.driver == 'a && b'", `device.driver == '\x61.io'`, "device.attributes[''].a == 1"} {
		_, err := dra.Plain{}.MatchDevice(expression, "a.io", device)
		assert.ErrorIs(t, err, dra.ErrUnsupported, expression)
	}
}

func TestTheNewestClassMapsAResourceAndThenTheFirst(t *testing.T) {
	class := func(name string, hour int) *resourcev1.DeviceClass {
		return &resourcev1.DeviceClass{
			ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.Date(2026, 1, 1, hour, 0, 0, 0, time.UTC)},
			Spec:       resourcev1.DeviceClassSpec{ExtendedResourceName: new("a.io/gpu")},
		}
	}
	x := dra.NewIndex(dra.Objects{Classes: []*resourcev1.DeviceClass{class("a", 1), class("c", 2), class("b", 2), class("d", 2)}}, nil)
	assert.Equal(t, "b", x.ClassFor("a.io/gpu").Name)
	assert.Equal(t, "a", x.ClassFor(dra.ClassResource("a")).Name)
}

func TestTheCatalogKnowsEveryGPUAndNeuronType(t *testing.T) {
	for _, sold := range lo.Must(lo.Must(instancetypes.Snapshot("us-east-1")).Resolve(instancetypes.Settings{})) {
		stock, gpus, neurons := dra.StockOf(&sold), sold.Capacity[instancetypes.ResourceNVIDIAGPU], sold.Capacity[instancetypes.ResourceNeuron]
		assert.Len(t, stock.Devices(), int(lo.Ternary(sold.Labels[instancetypes.LabelFamily] == "inf1", 0, gpus.Value()+neurons.Value())), sold.Name)
		if stock.Driver == dra.NVIDIA {
			assert.NotEmpty(t, dra.Attribute(dra.NVIDIA, &stock.Devices()[0], "cudaComputeCapability"), sold.Name)
		}
	}
}
