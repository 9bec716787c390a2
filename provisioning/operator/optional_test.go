package operator_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

func object(t *testing.T, manifest string) *unstructured.Unstructured {
	var object unstructured.Unstructured
	require.NoError(t, yaml.Unmarshal([]byte(manifest), &object))
	return &object
}

func podGroup(t *testing.T) *unstructured.Unstructured {
	return object(t, `{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {name: train, namespace: default}, spec: {minMember: 3}}`)
}

func members() fake.Workload {
	return fake.Workload{Name: "train", MilliCPU: 500, OnePerNode: true, Labels: map[string]string{"scheduling.x-k8s.io/pod-group": "train"}}
}

// install adds the object's API to the cluster, and creates the object.
func (r *rig) install(object client.Object) {
	kind := object.GetObjectKind().GroupVersionKind()
	served := meta.NewDefaultRESTMapper([]schema.GroupVersion{kind.GroupVersion()})
	served.Add(kind, meta.RESTScopeNamespace)
	*r.mapper = append(*r.mapper, served)
	r.create(object)
}

func TestOptionalAPIsAreReadOnlyWhenAskedForAndThere(t *testing.T) {
	for _, asked := range []bool{false, true} {
		r := newRig(t)
		r.options.Gangs, r.options.ProvisioningRequests, r.options.DeviceClaims = asked, asked, asked
		read := map[string]bool{}
		r.onList = func(all client.ObjectList) error {
			if untyped, ok := all.(*unstructured.UnstructuredList); ok {
				read[untyped.GetAPIVersion()] = true
			}
			return nil
		}
		r.round(0)
		assert.Empty(t, read)

		r.install(podGroup(t))
		r.round(time.Minute)
		assert.Equal(t, asked, read["scheduling.x-k8s.io/v1alpha1"])
		r.deploy(members(), 2)
		assert.Equal(t, asked, len(r.round(time.Second).Launched) == 0, "two pods of a gang of three")
	}
}

func TestADeclaredGangNeedsNoOption(t *testing.T) {
	r := newRig(t)
	r.config.Gangs = []packing.Gang{{Namespace: "default", Name: "train", Selector: &metav1.LabelSelector{}, MinCount: 3}}
	pods := members().Pods(3)
	r.create(pods[0], pods[1])
	assert.Empty(t, r.round(0).Launched)
	r.create(pods[2])
	assert.Len(t, r.round(time.Second).Launched, 3)
}

func TestAVetoKeepsAGangWhole(t *testing.T) {
	r := newRig(t)
	r.options.Gangs = true
	r.options.VetoLaunch = func(_ context.Context, _ *packing.Plan, node packing.Node) error {
		if node.Pods[0].Name == "train-2" {
			return errors.New("no")
		}
		return nil
	}
	r.install(podGroup(t))
	r.deploy(members(), 3)
	r.deploy(fake.Workload{Name: "web", Labels: map[string]string{"app": "train"}}, 1)
	result := r.round(0)
	require.Len(t, result.Launched, 1)
	assert.Equal(t, "web-0", result.Launched[0].Planned.Pods[0].Name)
	assert.Len(t, result.Unschedulable, 3)
	assert.Empty(t, result.Plan.Gangs)
	assert.Equal(t, result.Launched[0].Planned.Offering.Price, result.Plan.Cost)
}

func TestAVetoedRequestIsProvisionedOnceTheVetoEnds(t *testing.T) {
	request := object(t, `
apiVersion: autoscaling.x-k8s.io/v1
kind: ProvisioningRequest
metadata: {name: job, namespace: default, uid: job}
spec:
  provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io
  podSets: [{podTemplateRef: {name: worker}, count: 3}]`)
	r := newRig(t, request)
	r.options.ProvisioningRequests = true
	vetoing := true
	r.options.VetoLaunch = func(_ context.Context, plan *packing.Plan, node packing.Node) error {
		if vetoing && node.Pods[0] == plan.Nodes[0].Pods[0] {
			return errors.New("ask finance")
		}
		return nil
	}
	r.install(request)
	r.create(&corev1.PodTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "worker"}, Template: members().DaemonSet().Spec.Template})
	provisioned := func() *metav1.Condition {
		require.NoError(t, r.client.Get(t.Context(), client.ObjectKeyFromObject(request), request))
		read, err := provisioning.ReadProvisioningRequest(request, func(types.NamespacedName) *corev1.PodTemplate { return nil })
		require.NoError(t, err)
		return meta.FindStatusCondition(read.Conditions, provisioning.ConditionProvisioned)
	}
	r.run(30 * time.Second)
	assert.Empty(t, r.cloud.Machines())
	require.NotNil(t, provisioned())
	assert.Equal(t, metav1.ConditionFalse, provisioned().Status)
	assert.Contains(t, provisioned().Message, "ask finance")

	vetoing = false
	r.run(3 * time.Minute)
	assert.Len(t, r.cloud.Machines(), 3)
	assert.Equal(t, metav1.ConditionTrue, provisioned().Status)
}

func TestARequestThatCannotBeReadStallsNothing(t *testing.T) {
	r := newRig(t)
	r.options.ProvisioningRequests = true
	r.install(object(t, `{apiVersion: autoscaling.x-k8s.io/v1, kind: ProvisioningRequest, metadata: {name: odd, namespace: default}, spec: {podSets: 3}}`))
	r.deploy(fake.Workload{}, 1)
	result, err := r.try(0)
	require.ErrorContains(t, err, "default/odd")
	assert.Len(t, result.Launched, 1)
}
