package main

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func trainingJob() string { return string(lo.Must(os.ReadFile("samples/training.yaml"))) }

func TestATrainingJobIsLaunchedAsOneGang(t *testing.T) {
	out := planned(t, trainingJob(), "--launch")
	require.Len(t, out.Nodes, 4)
	for _, node := range out.Nodes {
		// Only the claims keep two workers from sharing a node.
		assert.Len(t, node.Pods, 1)
		assert.Equal(t, []string{"lab/pretrain"}, node.Gangs)
		assert.Equal(t, out.Nodes[0].Zone, node.Zone)
	}
	require.Len(t, out.Fleets, 1)
	assert.EqualValues(t, 4, *out.Fleets[0].TargetCapacitySpecification.TotalTargetCapacity)
	assert.Regexp(t, `"Group(Id|Name)":"`, string(lo.Must(json.Marshal(out.LaunchTemplates[0].LaunchTemplateData.Placement))))

	_, table, _ := command(trainingJob(), "-f", "-")
	assert.Regexp(t, `GANG\n4 +training +p4d.24xlarge .* lab/pretrain\n`, table)
}

func TestAGangThatDoesNotFitGetsNoNode(t *testing.T) {
	out := planned(t, strings.Replace(trainingJob(), "nodes: 4", "nodes: 3", 1))
	assert.Empty(t, out.Nodes)
	require.Len(t, out.Unschedulable, 4)
	assert.Contains(t, out.Unschedulable[0].Reason, "gang")
}

func TestTheReportPricesAndMovesAPodWithAnAllocatedClaim(t *testing.T) {
	dump := object("v1", "Node", "n, labels: {eks.amazonaws.com/nodegroup: gpu, node.kubernetes.io/instance-type: g5.12xlarge, topology.kubernetes.io/zone: us-east-1a}",
		"status: {allocatable: {cpu: 47, memory: 170Gi, pods: 234}}") +
		object("resource.k8s.io/v1", "ResourceSlice", "n-gpus",
			"spec: {driver: gpu.nvidia.com, nodeName: n, pool: {name: n, resourceSliceCount: 1}, devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}]}") +
		object("resource.k8s.io/v1", "ResourceClaimTemplate", "one", "spec: {spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu.nvidia.com}}]}}}") +
		object("resource.k8s.io/v1", "ResourceClaim", "model-gpu", "spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu.nvidia.com}}]}}, "+
			"status: {allocation: {devices: {results: [{request: gpu, driver: gpu.nvidia.com, pool: n, device: gpu-0}]}, "+
			"nodeSelector: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [n]}]}]}}}") +
		object("v1", "Pod", "model", "spec: {nodeName: n, resourceClaims: [{name: gpu, resourceClaimTemplateName: one}], containers: [{name: main, resources: {requests: {cpu: 1}}}]}, "+
			"status: {resourceClaimStatuses: [{name: gpu, resourceClaimName: model-gpu}]}")
	r := planned(t, dump).Report
	one := planned(t, class("")+pod+pool("p", "c", "{key: node.kubernetes.io/instance-type, operator: In, values: [g5.xlarge]}, "+
		"{key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}"))
	assert.InDelta(t, one.Cost, r.Fresh.Cost.Dollars(), 1e-9, r.Notes)
	assert.Equal(t, r.Today.Cost, r.AtRest.Cost)
	assert.Greater(t, r.Spend.Idle, r.Today.Cost/2, "three of the four GPUs are idle")
	assert.Greater(t, r.Spend.Workloads, r.Today.Cost/10)
}

func TestAProvisioningRequestIsPlannedWholeOrNotAtAll(t *testing.T) {
	request := object("v1", "PodTemplate", "workers", "template: {spec: {containers: [{name: main, resources: {requests: {cpu: 7}}}]}}") +
		object("autoscaling.x-k8s.io/v1", "ProvisioningRequest", "job",
			"spec: {provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io, podSets: [{podTemplateRef: {name: workers}, count: 3}]}")
	limited := func(nodes string) string {
		return class("") + strings.Replace(pool("p", "c", ""), "spec: {", "spec: {limits: {nodes: "+nodes+"}, ", 1) + request
	}
	out := planned(t, limited("3"), "--catalog", smallCatalog(t), "--launch")
	require.Len(t, out.Nodes, 3)
	assert.Equal(t, []string{"default/ProvisioningRequest/job"}, out.Nodes[0].Gangs)
	assert.Len(t, out.Fleets, 1)
	assert.Empty(t, planned(t, limited("2"), "--catalog", smallCatalog(t)).Nodes)
}
