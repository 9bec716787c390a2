package admission_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/admission"
)

func cpu(amount string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(amount)}
}

func podSpec(resources corev1.ResourceRequirements) *corev1.PodSpec {
	return &corev1.PodSpec{Containers: []corev1.Container{{Resources: resources}}}
}

func TestDefaultRequests(t *testing.T) {
	for name, test := range map[string]struct {
		own   corev1.ResourceRequirements
		given corev1.LimitRangeItem
		want  string
	}{
		"its own request":     {corev1.ResourceRequirements{Requests: cpu("1"), Limits: cpu("2")}, corev1.LimitRangeItem{DefaultRequest: cpu("3")}, "1"},
		"its own limit":       {corev1.ResourceRequirements{Limits: cpu("2")}, corev1.LimitRangeItem{DefaultRequest: cpu("3")}, "2"},
		"the default request": {given: corev1.LimitRangeItem{DefaultRequest: cpu("3"), Default: cpu("4")}, want: "3"},
		"the default limit":   {given: corev1.LimitRangeItem{Default: cpu("4"), Max: cpu("5")}, want: "4"},
		"the maximum":         {given: corev1.LimitRangeItem{Max: cpu("5"), Min: cpu("1")}, want: "5"},
	} {
		t.Run(name, func(t *testing.T) {
			test.given.Type = corev1.LimitTypeContainer
			rules := admission.NewRules([]*corev1.LimitRange{{Spec: corev1.LimitRangeSpec{Limits: []corev1.LimitRangeItem{test.given}}}}, nil, nil)
			spec := podSpec(test.own)
			before := spec.DeepCopy()
			admitted, err := rules.Admit("default", spec)
			require.NoError(t, err)
			assert.Equal(t, test.want, admitted.Containers[0].Resources.Requests.Cpu().String())
			assert.Equal(t, before, spec)
		})
	}
}

func TestPodLevelLimit(t *testing.T) {
	for want, own := range map[string]corev1.ResourceList{"4": nil, "0": cpu("1")} {
		spec := podSpec(corev1.ResourceRequirements{Requests: own})
		spec.Resources = &corev1.ResourceRequirements{Limits: cpu("4")}
		admitted, err := admission.NewRules(nil, nil, nil).Admit("", spec)
		require.NoError(t, err)
		assert.Equal(t, want, admitted.Resources.Requests.Cpu().String())
	}
}

func TestPriority(t *testing.T) {
	rules := admission.NewRules(nil, nil, []*schedulingv1.PriorityClass{
		{ObjectMeta: metav1.ObjectMeta{Name: "usual"}, Value: 3, GlobalDefault: true},
		{ObjectMeta: metav1.ObjectMeta{Name: "high"}, Value: 9},
	})
	for class, want := range map[string]int32{"": 3, "high": 9, "system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000} {
		admitted, err := rules.Admit("", &corev1.PodSpec{PriorityClassName: class})
		require.NoError(t, err)
		assert.Equal(t, want, *admitted.Priority)
	}
	_, err := rules.Admit("", &corev1.PodSpec{PriorityClassName: "typo"})
	require.EqualError(t, err, `priorityClassName: PriorityClass "typo" is not in the input`)
}

func TestRuntimeClass(t *testing.T) {
	rules := admission.NewRules(nil, []*nodev1.RuntimeClass{{
		ObjectMeta: metav1.ObjectMeta{Name: "windows"}, Overhead: &nodev1.Overhead{PodFixed: cpu("1")},
		Scheduling: &nodev1.Scheduling{NodeSelector: map[string]string{corev1.LabelOSStable: "windows"}, Tolerations: []corev1.Toleration{{Key: "os"}}},
	}}, nil)
	spec := podSpec(corev1.ResourceRequirements{})
	spec.RuntimeClassName = new("windows")
	admitted, err := rules.Admit("", spec)
	require.NoError(t, err)
	assert.Equal(t, "1", admitted.Overhead.Cpu().String())
	assert.Len(t, admitted.Tolerations, 1)
	assert.Contains(t, admitted.Containers[0].Resources.Requests, instancetypes.ResourceWindowsAddress)

	spec.NodeSelector = map[string]string{corev1.LabelOSStable: "linux"}
	_, err = rules.Admit("", spec)
	require.EqualError(t, err, `nodeSelector: kubernetes.io/os is "linux", but RuntimeClass "windows" needs "windows"`)
	spec.RuntimeClassName = new("typo")
	_, err = rules.Admit("", spec)
	require.EqualError(t, err, `runtimeClassName: RuntimeClass "typo" is not in the input`)
}

func TestHostNetwork(t *testing.T) {
	spec := &corev1.PodSpec{
		HostNetwork: true, NodeSelector: map[string]string{corev1.LabelOSStable: "windows"},
		Containers: []corev1.Container{{Ports: []corev1.ContainerPort{{ContainerPort: 53}}}},
	}
	admitted, err := admission.NewRules(nil, nil, nil).Admit("", spec)
	require.NoError(t, err)
	assert.EqualValues(t, 53, admitted.Containers[0].Ports[0].HostPort)
	assert.Empty(t, admitted.Containers[0].Resources.Requests, "it uses the node's address")
}
