package manifests_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/manifests"
)

const deviceAPI = "resource.k8s.io/v1"

func TestDeviceObjectsLoadAndArePlanned(t *testing.T) {
	const claim = `devices: {requests: [{name: gpu, exactly: {deviceClassName: a.io, count: 1}}], config: [{opaque: {driver: a.io, parameters: {kind: Config, cores: 2}}}]}`
	set := load(t,
		object(deviceAPI, "DeviceClass", "a.io", `spec: {selectors: [{cel: {expression: "device.attributes['a.io'].index != 0"}}]}`),
		object(deviceAPI, "ResourceSlice", "n-a", `spec: {driver: a.io, nodeName: n, pool: {name: n, generation: 1, resourceSliceCount: 1}, devices: [
			{name: a, attributes: {index: {int: 0}}}, {name: b, attributes: {index: {int: 1}, driver: {version: 1.2.0}}, capacity: {memory: {value: 80Gi}}},
			{name: c, attributes: {index: {int: 2}}}]}`),
		object(deviceAPI, "ResourceClaimTemplate", "own", "spec: {metadata: {labels: {a: b}}, spec: {"+claim+"}}"),
		object(deviceAPI, "ResourceClaim", "shared", "spec: {"+claim+"}"),
		object("v1", "Node", "n", `status: {allocatable: {cpu: 4, memory: 4Gi, pods: 10}}`),
		object("v1", "Pod", "a", "spec: {"+containers+", resourceClaims: [{name: gpu, resourceClaimName: shared}]}"),
		object("apps/v1", "Deployment", "b", "spec: {replicas: 2, template: {spec: {"+containers+", resourceClaims: [{name: gpu, resourceClaimTemplateName: own}]}}}"),
	)
	assert.JSONEq(t, `{"kind": "Config", "cores": 2}`, string(set.Cluster.ResourceClaims[0].Spec.Devices.Config[0].Opaque.Parameters.Raw))
	plan, err := packing.Pack(t.Context(), packing.Input{Cluster: set.Cluster})
	require.NoError(t, err)
	assert.Len(t, plan.Order, 2, "the class selects two devices")
	assert.Len(t, plan.Unschedulable, 1)
}

func TestAClaimOfV1InTheOldFormIsAnError(t *testing.T) {
	_, err := tryLoad(object("resource.k8s.io/v1", "ResourceClaim", "old", "spec: {devices: {requests: [{name: gpu, deviceClassName: a.io}]}}"))
	assert.ErrorContains(t, err, "spec.devices.requests[0].deviceClassName")
}

func TestADriversParametersAreKeptAsTheyAre(t *testing.T) {
	const parameters = `{"cores": 2, "name": "2", "list": [true, null, 1.5], "kind": "Config"}`
	set := load(t, `{"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass", "metadata": {"name": "a"},
		"spec": {"config": [{"opaque": {"driver": "a", "parameters": `+parameters+`}}]}}`)
	assert.JSONEq(t, parameters, string(set.Cluster.DeviceClasses[0].Spec.Config[0].Opaque.Parameters.Raw))

	_, err := tryLoad(object(deviceAPI, "DeviceClass", "a", "spec: {config: [{opaque: {parameters: {cores: .inf}}}]}"))
	assert.ErrorContains(t, err, "spec.config[0].opaque.parameters: has no JSON form")
}

func TestClaimsThatAPlanCannotUseGiveAWarning(t *testing.T) {
	for text, want := range map[string]string{
		`{apiVersion: resource.k8s.io/v1beta1, kind: ResourceClaimTemplate, metadata: {name: a}, spec: {spec: {devices: {requests: [{name: gpu, deviceClassName: gpu.nvidia.com}]}}}}`: "resource.k8s.io/v1beta1 is not read",
		`{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {containers: [{name: a, image: a, resources: {claims: [{name: gpu}]}}]}}`:                                              `"gpu" is not among the pod's resourceClaims`,
	} {
		set, err := manifests.Load(manifests.Reader("a.yaml", strings.NewReader(text)))
		require.NoError(t, err)
		require.Len(t, set.Warnings, 1)
		assert.Contains(t, set.Warnings[0].Message, want)
	}
}
