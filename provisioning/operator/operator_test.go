package operator_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/provisioning/operator"
)

func TestAPodGetsANodeWhichGoesAfterIt(t *testing.T) {
	r := newRig(t)
	r.deploy(fake.Workload{Name: "web", MilliCPU: 500}, 1)
	r.run(time.Minute)

	var pod corev1.Pod
	require.NoError(t, r.client.Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "web-0"}, &pod))
	require.Len(t, r.nodes(), 1)
	assert.Equal(t, r.nodes()[0].Name, pod.Spec.NodeName)
	assert.Empty(t, r.nodes()[0].Spec.Taints)
	assert.Len(t, r.Status().Machines, 1)

	r.deletePods()
	r.run(10 * time.Minute)
	assert.Empty(t, r.cloud.Machines())
	assert.Empty(t, r.nodes())
}

func TestOnlyChangedObjectsGetNewPointers(t *testing.T) {
	r := newRig(t)
	seen := map[string]*corev1.Pod{}
	r.options.Provisioning.Filter = func(pod *corev1.Pod) bool { seen[pod.Name] = pod; return false }
	r.deploy(fake.Workload{}, 2)
	r.round(0)
	same, edited := seen["app-0"], seen["app-1"]
	relabelled := edited.DeepCopy()
	relabelled.Labels["new"] = "yes"
	require.NoError(t, r.client.Update(t.Context(), relabelled))
	r.round(time.Second)
	assert.Same(t, same, seen["app-0"])
	assert.Equal(t, "yes", seen["app-1"].Labels["new"])
	assert.Empty(t, edited.Labels["new"])
	assert.Empty(t, r.cloud.Machines(), "the caller's filter counts")
}

func TestNoRoundRunsOnPartOfTheCluster(t *testing.T) {
	r := newRig(t)
	r.deploy(fake.Workload{MilliCPU: 500}, 1)
	r.run(time.Minute)
	r.onList = func(all client.ObjectList) error {
		if pods, ok := all.(*corev1.PodList); ok {
			pods.Items = nil
			return errors.New("no answer")
		}
		return nil
	}
	for range 10 {
		result, err := r.try(5 * time.Minute)
		require.ErrorContains(t, err, "list Pod: no answer")
		assert.Equal(t, r.now.Add(5*time.Second), result.Next)
	}
	assert.Empty(t, r.nodes()[0].Spec.Taints)
}

func TestAnInstanceWhoseNodeTheSnapshotLacksIsSpared(t *testing.T) {
	r := newRig(t)
	stale, config := false, r.options.Config
	r.options.Config = func(ctx context.Context) (operator.Config, error) {
		stale = true
		return config(ctx)
	}
	r.onList = func(all client.ObjectList) error {
		if nodes, ok := all.(*corev1.NodeList); ok && stale {
			nodes.Items, stale = nil, false
		}
		return nil
	}
	r.deploy(fake.Workload{MilliCPU: 500}, 1)
	first := r.round(0).Launched[0].Instance.ID
	r.deletePods()
	proposed := 0
	for range 30 {
		proposed += len(r.round(time.Minute).Actions.Terminate)
	}
	require.Positive(t, proposed)
	require.Len(t, r.cloud.Machines(), 1)
	assert.Equal(t, first, r.cloud.Machines()[0].Instance.ID)

	require.NoError(t, r.client.Delete(t.Context(), &r.nodes()[0]))
	r.round(time.Minute)
	assert.Empty(t, r.cloud.Machines())
}

func TestANodeWithAPodThatTheSnapshotLacksIsSpared(t *testing.T) {
	r := newRig(t)
	r.deploy(fake.Workload{MilliCPU: 500}, 1)
	r.run(time.Minute)
	r.deletePods()
	r.create(fake.Workload{Name: "elsewhere", NodeSelector: map[string]string{"no": "node"}}.Pods(1)[0])
	r.create(fake.Bind(fake.Workload{Name: "unseen"}.Pods(1)[0], r.nodes()[0].Name))

	// The watch of pods has fallen behind, and that of nodes has not.
	behind, stale, config := true, false, r.options.Config
	var liveErr error
	r.options.Config = func(ctx context.Context) (operator.Config, error) {
		stale = behind
		return config(ctx)
	}
	r.Operator = nil
	r.onList = func(all client.ObjectList) error {
		pods, ok := all.(*corev1.PodList)
		if ok && stale {
			pods.Items, stale = slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return pod.Name == "unseen-0" }), false
		} else if ok {
			return liveErr
		}
		return nil
	}
	var err error
	for range 10 {
		_, err = r.try(time.Minute)
	}
	require.Len(t, r.cloud.Machines(), 1)
	require.ErrorContains(t, err, "it has pod default/unseen-0")
	first := r.cloud.Machines()[0].Instance.ID

	liveErr = errors.New("no answer")
	_, err = r.try(time.Second)
	require.ErrorContains(t, err, "no answer")
	require.Len(t, r.cloud.Machines(), 1)

	behind, liveErr = false, nil
	assert.Empty(t, r.round(time.Second).Actions.Terminate)
	require.Equal(t, first, r.cloud.Machines()[0].Instance.ID)
	r.deletePods()
	r.run(10 * time.Minute)
	assert.Empty(t, r.cloud.Machines())
}

func TestBatching(t *testing.T) {
	r := newRig(t)
	r.options.BatchIdle, r.options.BatchMax = 2*time.Second, 10*time.Second
	workload := fake.Workload{MilliCPU: 500, OnePerNode: true, CreatedAt: r.now}
	pods := workload.Pods(14)
	r.create(pods[0])
	assert.Len(t, r.round(0).Launched, 1, "the pods that are there at the start do not wait")

	r.create(pods[1])
	result := r.round(time.Second)
	assert.Empty(t, result.Launched)
	assert.False(t, result.Next.After(r.now.Add(2*time.Second)))
	assert.Len(t, r.round(2*time.Second).Launched, 1)

	for _, pod := range pods[2:12] {
		r.create(pod)
		assert.Empty(t, r.round(time.Second).Launched)
	}
	r.create(pods[12])
	assert.Len(t, r.round(time.Second).Launched, 11, "a steady stream is cut off")

	gated, marked := pods[13], pods[13].Status.DeepCopy()
	gated.Status.Conditions[0].Reason = corev1.PodReasonSchedulingGated
	r.create(gated)
	r.run(time.Minute)
	gated.Status = *marked
	require.NoError(t, r.client.Status().Update(t.Context(), gated))
	assert.Empty(t, r.round(time.Second).Launched, "a pod's batch begins when its gate opens")
	assert.Len(t, r.round(2*time.Second).Launched, 1)
}

func TestBadOptions(t *testing.T) {
	for want, spoil := range map[string]func(*operator.Options){
		"option Config is nil":   func(o *operator.Options) { o.Config = nil },
		"option Watch[0] is nil": func(o *operator.Options) { o.Watch = []client.Object{nil} },
		"Cluster":                func(o *operator.Options) { o.Provisioning = operator.Recommended("") },
	} {
		r := newRig(t)
		spoil(&r.options)
		_, err := operator.New(r.client, r.cloud, r.options)
		require.ErrorContains(t, err, want)
	}
	r := newRig(t)
	_, err := operator.New(nil, r.cloud, r.options)
	require.ErrorContains(t, err, "the client is nil")
	_, err = operator.New(r.client, nil, r.options)
	require.ErrorContains(t, err, "the cloud is nil")
	_, err = operator.Add(nil, r.cloud, r.options)
	require.ErrorContains(t, err, "the manager is nil")
}
