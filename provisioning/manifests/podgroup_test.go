package manifests_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/internal/podgroup"
	"github.com/fleetpack/fleetpack/provisioning/manifests"
)

func TestPodGroupsMakeGangs(t *testing.T) {
	for group, template := range map[string]string{
		`{apiVersion: scheduling.volcano.sh/v1beta1, kind: PodGroup, metadata: {name: train}, spec: {minMember: 8, queue: default}, status: {phase: Pending}}`: `metadata: {annotations: {scheduling.k8s.io/group-name: train}}, spec: {`,
		`{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {name: train}, spec: {minMember: 8, scheduleTimeoutSeconds: 10}}`:                `metadata: {labels: {scheduling.x-k8s.io/pod-group: train}}, spec: {`,
		`{apiVersion: scheduling.k8s.io/v1alpha1, kind: Workload, metadata: {name: train}, spec: {podGroups: [{name: a, policy: {gang: {minCount: 8}}}]}}`:     `spec: {workloadRef: {name: train, podGroup: a}, `,
	} {
		set, err := manifests.Load(manifests.Reader("job.yaml", strings.NewReader(group+"\n---\n"+
			`{apiVersion: batch/v1, kind: Job, metadata: {name: train}, spec: {parallelism: 8, template: {`+template+`containers: [{name: a, image: a}]}}}}`)))
		require.NoError(t, err, group)
		assert.Empty(t, set.Warnings, group)
		gang := podgroup.NewDirectory(set.Cluster.PodGroups, nil).Of(set.Cluster.Pods[7])
		require.NotNil(t, gang, group)
		assert.Equal(t, 8, gang.MinCount, group)
	}
}

func TestFaultsOfPodGroups(t *testing.T) {
	for spec, want := range map[string]string{
		`{minMember: -1}`:                "PodGroup default/a: spec.minMember: ",
		`{minMember: eight}`:             "PodGroup default/a: spec.minMember: ",
		`{schedulingPolicy: {gang: {}}}`: "spec.schedulingPolicy.gang.minCount: is missing",
	} {
		_, err := manifests.Load(manifests.Reader("a.yaml", strings.NewReader(`{apiVersion: scheduling.k8s.io/v1alpha2, kind: PodGroup, metadata: {name: a}, spec: `+spec+`}`)))
		require.ErrorContains(t, err, want)
	}
	set, err := manifests.Load(manifests.Reader("a.yaml", strings.NewReader(`{apiVersion: kueue.x-k8s.io/v1beta1, kind: Workload, metadata: {name: a}}`)))
	require.NoError(t, err)
	assert.Empty(t, set.Cluster.PodGroups, "Kueue's Workload is another kind")
}
