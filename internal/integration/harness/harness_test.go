package harness_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/fleetpack/fleetpack/internal/integration/harness"
)

const manifest = `
apiVersion: v1
kind: ServiceAccount
metadata: {name: reader}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: reader}
rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: reader}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reader}
subjects: [{kind: ServiceAccount, name: reader, namespace: default}]
---
apiVersion: v1
kind: Node
metadata: {name: only}
---
apiVersion: v1
kind: Pod
metadata: {name: web}
spec: {containers: [{name: web, image: web}]}
`

func TestControlPlaneSchedulesAndEnforcesRBAC(t *testing.T) {
	plane := harness.StartControlPlane(t, harness.Options{})
	plane.Apply(t, []byte(manifest))
	nodes := plane.Client.CoreV1().Nodes()
	_, err := nodes.PatchStatus(t.Context(), "only", []byte(`{"status":{"allocatable":{"pods":"10"}}}`))
	require.NoError(t, err)
	reader, err := kubernetes.NewForConfig(plane.ServiceAccountConfig(t, "default", "reader"))
	require.NoError(t, err)

	require.EventuallyWithT(t, func(c *assert.CollectT) {
		pod, err := reader.CoreV1().Pods("default").Get(t.Context(), "web", metav1.GetOptions{})
		require.NoError(c, err)
		assert.Equal(c, "only", pod.Spec.NodeName)
	}, 2*time.Minute, 50*time.Millisecond)

	_, err = reader.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
	assert.True(t, apierrors.IsForbidden(err), "listing nodes gave %v", err)
}
