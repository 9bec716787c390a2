package podgroup

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"
)

func parse[T any](t *testing.T, text string) *T {
	value := new(T)
	require.NoError(t, yaml.Unmarshal([]byte(text), value))
	return value
}

func kubernetesGroups(t *testing.T) *Directory {
	return NewDirectory([]*unstructured.Unstructured{
		parse[unstructured.Unstructured](t, `{apiVersion: scheduling.k8s.io/v1alpha1, kind: Workload, metadata: {name: train}, spec: {podGroups: [{name: workers, policy: {gang: {minCount: 8}}}]}}`),
		parse[unstructured.Unstructured](t, `{apiVersion: scheduling.k8s.io/v1alpha2, kind: PodGroup, metadata: {name: train},
			spec: {schedulingPolicy: {gang: {minCount: 8}}, schedulingConstraints: {topology: [{key: topology.kubernetes.io/zone}]}}}`),
	}, nil)
}

// CI runs this with the oldest k8s.io/api and with the newest, each of which keeps one of the two fields.
func TestThePodsFieldIsFoundInAnyVersion(t *testing.T) {
	pod := parse[corev1.Pod](t, `{spec: {workloadRef: {name: train, podGroup: workers, podGroupReplicaKey: "1"}, schedulingGroup: {podGroupName: train}}}`)
	group := kubernetesGroups(t).Of(pod)
	require.NotNil(t, group)
	assert.Equal(t, 8, group.MinCount)
	assert.Contains(t, []string{"train/workers/1", "train"}, group.Name.Name)
}

func TestSchedulingGroup(t *testing.T) {
	var spec struct {
		SchedulingGroup *struct{ PodGroupName *string }
	}
	at := fieldsOf(reflect.TypeOf(spec))
	assert.Zero(t, fromSpec(reflect.ValueOf(spec), &at))

	spec.SchedulingGroup = &struct{ PodGroupName *string }{new("train")}
	assert.Equal(t, &Group{Name: types.NamespacedName{Namespace: "default", Name: "train"}, MinCount: 8, TopologyKey: corev1.LabelTopologyZone},
		kubernetesGroups(t).Resolve(&corev1.Pod{}, &Reference{mention: fromSpec(reflect.ValueOf(spec), &at)}))
}
