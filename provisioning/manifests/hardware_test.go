package manifests_test

import (
	"strings"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/provisioning/manifests"
)

func TestCPUAndEnclaveOptions(t *testing.T) {
	on := load(t, class("v1", "cpuOptions: {nestedVirtualization: enabled}, enclaveOptions: {enabled: true}")).NodeClasses[0]
	assert.True(t, on.NestedVirtualization)
	assert.True(t, on.Enclaves)

	off := load(t, class("v1", "cpuOptions: {nestedVirtualization: disabled}, enclaveOptions: {enabled: false}")).NodeClasses[0]
	assert.Equal(t, load(t, class("v1", "")).NodeClasses[0], off)

	_, err := tryLoad(class("v1", "cpuOptions: {nestedVirtualization: yes please}"))
	assert.ErrorContains(t, err, "spec.cpuOptions.nestedVirtualization: needs one of enabled, disabled")
}

func requiring(key, operator, values string) string {
	return "requirements: [{key: " + key + ", operator: " + operator + ", values: [" + values + "]}]"
}

const tenancy = "karpenter.k8s.aws/instance-tenancy"

func TestTenancy(t *testing.T) {
	for document, want := range map[string]amis.Tenancy{
		pool("v1", requiring(tenancy, "In", "dedicated"), ""):                                amis.DedicatedTenancy,
		pool("v1", requiring(tenancy, "NotIn", "default"), ""):                               amis.DedicatedTenancy,
		pool("v1beta1", requiring(tenancy, "In", "dedicated")+", kubelet: {maxPods: 9}", ""): amis.DedicatedTenancy,
		pool("v1", requiring(tenancy, "In", "default"), ""):                                  "",
		pool("v1", "", ""): "",
	} {
		set := load(t, document, class("v1", ""))
		byName := lo.KeyBy(set.NodeClasses, func(c amis.NodeClass) string { return c.Name })
		require.Contains(t, byName, set.Pools[0].NodeClass)
		assert.Equal(t, want, byName[set.Pools[0].NodeClass].Tenancy, document)
		assert.Empty(t, byName["default"].Tenancy, "other pools may use it")
	}
}

func TestWarningsAboutHardware(t *testing.T) {
	const ofClass = "deviceclass.resource.kubernetes.io/"
	plain, mapping := class("v1", ""), object("resource.k8s.io/v1", "DeviceClass", "gpus", "spec: {extendedResourceName: example.com/gpu}")
	for want, documents := range map[string][]string{
		"both tenancies are allowed":                                {pool("v1", requiring(tenancy, "In", "default, dedicated"), ""), plain},
		"the values are default, dedicated":                         {pool("v1", requiring(tenancy, "In", "host"), ""), plain},
		"known to have the label eks.amazonaws.com/instance-colour": {pool("v1", requiring("eks.amazonaws.com/instance-colour", "In", "red"), ""), plain},
		"spec.limits." + ofClass + "mig.nvidia.com: limits nothing": {pool("v1", "", "limits: {"+ofClass+"mig.nvidia.com: 1}"), plain},
		"spec.limits.example.com/gpu: limits nothing":               {pool("v1", "", "limits: {example.com/gpu: 1}"), plain, mapping},
		"spec.cpuOptions.coreCount":                                 {class("v1", "cpuOptions: {coreCount: 2}")},
		"httpEndpoint: is disabled":                                 {class("v1", "metadataOptions: {httpEndpoint: disabled}")},
	} {
		set, err := tryLoad(documents...)
		require.NoError(t, err)
		require.Len(t, set.Warnings, 1, want)
		assert.Contains(t, warnings(set)[0], want)
	}
	load(t, pool("v1", requiring("eks.amazonaws.com/instance-category", "In", "r"), ""), plain)
	load(t, pool("v1", "", "limits: {"+ofClass+"gpu.nvidia.com: 1}"), plain)
	load(t, pool("v1", "", "limits: {example.com/gpu: 1}"), plain, mapping, overlay("gpus", "capacity: {example.com/gpu: 1}"))
}

func TestPlacementGroupAndInterfaces(t *testing.T) {
	const primary = "{networkCardIndex: 0, deviceIndex: 0, interfaceType: interface}"
	grouped := func(spec string) (*manifests.Set, error) {
		return manifests.Options{PlacementGroups: true}.Load(manifests.Reader("in.yaml", strings.NewReader(class("v1", spec))))
	}
	set, err := grouped("placementGroupSelector: {name: racks}")
	require.NoError(t, err)
	assert.Equal(t, amis.PlacementGroupSelector{Name: "racks"}, set.NodeClasses[0].PlacementGroup)
	set, err = tryLoad(class("v1", "placementGroupSelector: {name: racks}"))
	require.NoError(t, err)
	assert.Zero(t, set.NodeClasses[0].PlacementGroup, "a new IAM right must be asked for")
	assert.Contains(t, warnings(set)[0], "spec.placementGroupSelector: is not honoured")

	loaded := load(t, class("v1", "networkInterfaces: ["+primary+", {networkCardIndex: 1, deviceIndex: 0, interfaceType: efa-only}]"),
		pool("v1", requiring("karpenter.k8s.aws/capacity-reservation-type", "In", "capacity-block"), "")).NodeClasses[0]
	assert.Equal(t, []amis.InterfaceSlot{{}, {Card: 1, EFAOnly: true}}, loaded.Interfaces)

	for spec, want := range map[string]string{
		"placementGroupSelector: {id: racks}":                                                   "spec.placementGroupSelector.id: ",
		"networkInterfaces: [{interfaceType: efa}]":                                             "spec.networkInterfaces[0].interfaceType: needs one of interface, efa-only",
		"networkInterfaces: [" + primary + ", {networkCardIndex: -1, interfaceType: efa-only}]": "spec.networkInterfaces[1].networkCardIndex: -1 is out of range",
	} {
		_, err := grouped(spec)
		assert.ErrorContains(t, err, want)
	}
}
