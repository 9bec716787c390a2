package operator_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

func TestAGangIsServedWhenItsSchedulerMarksOnlyOnePod(t *testing.T) {
	r := newRig(t)
	r.options.BatchIdle = 2 * time.Second
	r.config.Gangs = []packing.Gang{{Namespace: "default", Name: "train", Selector: &metav1.LabelSelector{}, MinCount: 3}}
	r.round(0)
	pods := members().Pods(3)
	marked := pods[0].Status
	pods[1].Status, pods[2].Status = corev1.PodStatus{}, corev1.PodStatus{}
	r.create(pods[0], pods[1], pods[2])
	assert.Empty(t, r.round(time.Second).Launched, "the batch is open")
	require.Len(t, r.round(2*time.Second).Launched, 3)

	pods[1].Status = marked
	require.NoError(t, r.client.Status().Update(t.Context(), pods[1]))
	assert.Empty(t, r.round(time.Second).Skipped)
	assert.Len(t, r.Status().Waiting, 3, "a pod that has a node is not held back for being marked")
	r.run(time.Minute)
	assert.Empty(t, r.Status().Waiting)
	assert.Empty(t, r.eventsOf(provisioning.EventRetiring))
	assert.Len(t, r.cloud.Machines(), 3)
}
