package randomcluster_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/internal/randomcluster"
	"github.com/fleetpack/fleetpack/packing"
)

func TestASeedNamesOneInput(t *testing.T) {
	for seed := range uint64(50) {
		in, catalog := randomcluster.New(seed), randomcluster.Catalog(seed)
		require.Equal(t, in, randomcluster.New(seed))
		require.Equal(t, catalog, randomcluster.Catalog(seed))
		require.NotEqual(t, in, randomcluster.New(seed+1))
	}
}

func TestSeedsMixEveryRule(t *testing.T) {
	var all strings.Builder
	for seed := range uint64(200) {
		all.WriteString(randomcluster.Describe(randomcluster.New(seed)))
	}
	for _, word := range strings.Fields(`initContainers restartPolicy overhead hugepages nvidia.com/gpu hostNetwork hostIP matchFields
		operator:Gt DoesNotExist beta.kubernetes.io PreferNoSchedule NoExecute StartupTaints minDomains matchLabelKeys mismatchLabelKeys
		nodeTaintsPolicy nodeAffinityPolicy ScheduleAnyway podAffinity podAntiAffinity namespaceSelector preferredDuring ephemeral: claimRef
		unschedulable deletionTimestamp schedulingGates nominatedNodeName launching: template: request: daemonset: Limits MinValues Replicas
		MaxPremiumPercent reserved unavailable priorityClassName ImageArchitectures windows`) {
		assert.True(t, strings.Contains(all.String(), word), "no input has %s", word) //nolint:testifylint // Contains would print megabytes.
	}
}

func TestLargeInputsOutgrowANodesAlternatives(t *testing.T) {
	for _, types := range randomcluster.Large(1).InstanceTypes {
		assert.Greater(t, len(types), 100)
	}
}

func TestVariantsLeaveTheirInputAlone(t *testing.T) {
	in := randomcluster.New(3)
	shuffled, faulty := randomcluster.Shuffled(in, 1), randomcluster.WithFaults(in, 1)

	assert.Equal(t, randomcluster.New(3), in)
	assert.NotEqual(t, in, shuffled)
	assert.ElementsMatch(t, in.Cluster.Pods, shuffled.Cluster.Pods)
	assert.Greater(t, len(faulty.Cluster.Pods), len(in.Cluster.Pods))
	assert.Greater(t, len(faulty.Pools), len(in.Pools))
}

func TestShrinkKeepsOnlyWhatFails(t *testing.T) {
	spreads := func(in packing.Input) bool {
		return slices.ContainsFunc(in.Cluster.Pods, func(pod *corev1.Pod) bool { return len(pod.Spec.TopologySpreadConstraints) > 0 })
	}
	shrunk := 0
	for seed := range uint64(12) {
		if in := randomcluster.New(seed); spreads(in) {
			small := randomcluster.Shrink(in, spreads)
			require.Len(t, small.Cluster.Pods, 1)
			assert.Len(t, small.Cluster.Pods[0].Spec.TopologySpreadConstraints, 1)
			assert.Nil(t, small.Cluster.Pods[0].Spec.Affinity)
			assert.Empty(t, small.Pools)
			assert.Equal(t, randomcluster.New(seed), in)
			shrunk++
		}
	}
	assert.Positive(t, shrunk)
}
