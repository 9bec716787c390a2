package operator_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/provisioning"
)

// define installs a CRD that takes any content, and waits until it is served.
func (r *rig) define(group, version, kind string) {
	plural := strings.ToLower(kind) + "s"
	r.Apply(r.t, fmt.Appendf(nil, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: %[4]s.%[1]s
spec:
  group: %[1]s
  scope: Namespaced
  names: {kind: %[3]s, plural: %[4]s}
  versions:
    - name: %[2]s
      served: true
      storage: true
      subresources: {status: {}}
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
`, group, version, kind, plural))
	r.waitFor(func() error {
		_, err := r.Client.Discovery().ServerResourcesForGroupVersion(group + "/" + version)
		return err
	})
}

func (r *rig) grant(feature string) {
	r.Apply(r.t, readFile(r.t, exampleDir+"/deploy/rbac-"+feature+".yaml"))
}

func TestGangs(t *testing.T) {
	r := newRig(t)
	r.grant("gangs")
	r.define("scheduling.x-k8s.io", "v1alpha1", "PodGroup") // The other three kinds are not there.
	r.Apply(t, []byte(`{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {name: train}, spec: {minMember: 3}}`))
	r.deploy(fake.Workload{Name: "train", MilliCPU: 3500, Labels: map[string]string{"scheduling.x-k8s.io/pod-group": "train"}}, 2)
	r.waitUnschedulable(2)
	r.start(smallPool, "-gangs")
	r.waitRounds(4)
	require.Zero(t, r.bought(), "two pods of a gang of three")
	r.scale("train", 3)
	r.settle(3)
	assert.Equal(t, 3, r.bought())
}

func TestProvisioningRequests(t *testing.T) {
	r := newRig(t)
	r.grant("provisioning-requests")
	r.define("autoscaling.x-k8s.io", "v1", "ProvisioningRequest")
	r.start(smallPool, "-provisioning-requests")
	r.Apply(t, []byte(`
apiVersion: v1
kind: PodTemplate
metadata: {name: worker}
template: {spec: {containers: [{name: c, image: worker, resources: {requests: {cpu: 3500m}}}]}}
---
apiVersion: autoscaling.x-k8s.io/v1
kind: ProvisioningRequest
metadata: {name: job}
spec:
  provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io
  podSets: [{podTemplateRef: {name: worker}, count: 3}]
`))
	r.waitUntil("the request is provisioned", func() bool {
		var request struct {
			Status struct{ Conditions []metav1.Condition }
		}
		body, err := r.Client.Discovery().RESTClient().Get().AbsPath("/apis/autoscaling.x-k8s.io/v1/namespaces/default/provisioningrequests/job").DoRaw(t.Context())
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(body, &request))
		return meta.IsStatusConditionTrue(request.Status.Conditions, provisioning.ConditionProvisioned)
	})
	assert.Len(t, r.ourNodes(), 3)
	assert.Equal(t, 3, r.bought())
}

func TestDeviceClaimsWaitForTheirRights(t *testing.T) {
	r := newRig(t)
	r.forbidden = true
	r.Apply(t, []byte(`
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.nvidia.com}
spec: {selectors: [{cel: {expression: "device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'gpu'"}}]}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: gpu}
spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu.nvidia.com, selectors: [{cel: {
  expression: "device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('20Gi')) > 0"}}]}}]}}
`))
	pod := fake.Workload{Name: "train", MilliCPU: 500}.Pods(1)[0]
	pod.OwnerReferences, pod.Spec.ResourceClaims = nil, []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimName: new("gpu")}}
	_, err := r.Client.CoreV1().Pods("default").Create(t.Context(), pod, metav1.CreateOptions{})
	require.NoError(t, err)

	probes := freeAddress(t)
	r.start(smallPool, "-device-claims", "-probe-address="+probes)
	r.waitForText(probes, "/readyz/fleetpack", "error: ResourceClaim.resource.k8s.io")
	r.waitUntil("a round has been put off", func() bool { return strings.Contains(r.controller.Output(), "no round can run yet") })
	code, _ := r.get(probes, "/readyz")
	assert.Equal(t, http.StatusInternalServerError, code)
	assert.Zero(t, r.status().Time)

	r.grant("device-claims")
	r.waitForText(probes, "/readyz?verbose", "[+]fleetpack ok")
	r.waitUntil("a node is launched", func() bool { return r.bought() == 1 })
	assert.True(t, r.account.Machines()[0].InstanceType.Accelerated)
}
