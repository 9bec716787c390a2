package pools_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	fakeclient "sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/fleetpack/fleetpack/examples/crd/pools"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/provisioning/operator"
	"github.com/fleetpack/fleetpack/provisioning/specs"
)

// rig is the operator on a fake client and a fake cloud, with the sample's resources.
type rig struct {
	client.Client
	t        *testing.T
	cloud    *fake.Cloud
	operator *operator.Operator
	now      time.Time
}

func newRig(t *testing.T) *rig {
	scheme := runtime.NewScheme()
	require.NoError(t, clientscheme.AddToScheme(scheme))
	pools.AddToScheme(scheme)
	r := &rig{t: t, now: time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)}
	r.Client = fakeclient.NewClientBuilder().WithScheme(scheme).WithStatusSubresource(&pools.Pool{}).Build()

	sample, err := os.ReadFile("../sample.yaml")
	require.NoError(t, err)
	for text := range strings.SplitSeq(string(sample), "\n---\n") {
		object, err := runtime.Decode(serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDeserializer(), []byte(text))
		require.NoError(t, err)
		require.NoError(t, r.Create(t.Context(), object.(client.Object)))
	}

	options := operator.Options{Provisioning: operator.Recommended("test"), Config: pools.Config(r), BatchIdle: -1, Now: func() time.Time { return r.now }}
	options.Provisioning.HandOver, options.Provisioning.FirstStart = false, true // The fake client cannot bind pods.
	r.cloud, err = fake.NewCloud(fake.Options{Now: options.Now})
	require.NoError(t, err)
	r.operator, err = operator.New(r, r.cloud, options)
	require.NoError(t, err)
	return r
}

// run plays ten minutes, with the test as the kubelets. It returns the last round's error.
func (r *rig) run() (err error) {
	for range 20 {
		_, err = r.operator.Round(r.t.Context())
		require.NoError(r.t, pools.Report(r.t.Context(), r, r.operator.Status()))
		r.now = r.now.Add(30 * time.Second)
		for _, machine := range r.cloud.Machines() {
			require.NoError(r.t, client.IgnoreAlreadyExists(r.Create(r.t.Context(), machine.Node(fake.Ready, r.now))))
		}
	}
	return err
}

func (r *rig) pool() *pools.Pool {
	var pool pools.Pool
	require.NoError(r.t, r.Get(r.t.Context(), client.ObjectKey{Name: "general"}, &pool))
	return &pool
}

func (r *rig) nodes() []corev1.Node {
	var nodes corev1.NodeList
	require.NoError(r.t, r.List(r.t.Context(), &nodes))
	return nodes.Items
}

func TestAPodGetsANodeAndGivesItBack(t *testing.T) {
	r, pod := newRig(t), fake.Workload{MilliCPU: 1000}.Pods(1)[0]
	require.NoError(t, r.Create(t.Context(), pod))
	require.NoError(t, r.run())
	require.Len(t, r.nodes(), 1)
	assert.Equal(t, "web", r.nodes()[0].Labels["team"])
	assert.Equal(t, "100Gi", r.nodes()[0].Status.Capacity.StorageEphemeral().String())
	bill := r.operator.Status().Bill.Price
	assert.Positive(t, bill)
	assert.Equal(t, pools.PoolStatus{Nodes: 1, Bill: bill.String()}, r.pool().Status)

	require.NoError(t, r.Delete(t.Context(), pod))
	require.NoError(t, r.run())
	assert.Empty(t, r.cloud.Machines())
	assert.Empty(t, r.nodes())
	assert.Equal(t, pools.PoolStatus{Bill: "$0.00/h"}, r.pool().Status)
}

// static returns a rig whose pool keeps one node, and that node's name.
func static(t *testing.T) (*rig, string) {
	r := newRig(t)
	pool := r.pool()
	pool.Spec.Replicas = new(1)
	require.NoError(t, r.Update(t.Context(), pool))
	require.NoError(t, r.run())
	require.Len(t, r.nodes(), 1)
	return r, r.nodes()[0].Name
}

func TestAChangedClassReplacesItsNodes(t *testing.T) {
	r, _ := static(t)
	var class pools.NodeClass
	require.NoError(t, r.Get(t.Context(), client.ObjectKey{Name: "linux"}, &class))
	class.Spec.Disks[0].SizeGiB = 200
	require.NoError(t, r.Update(t.Context(), &class))
	require.NoError(t, r.run())
	require.Len(t, r.nodes(), 1)
	assert.Equal(t, "200Gi", r.nodes()[0].Status.Capacity.StorageEphemeral().String())
}

func TestAMistakeShowsAndCostsNoNode(t *testing.T) {
	r, node := static(t)
	pool := r.pool()
	pool.Spec.Disruption.Budgets[1].Schedule = "weekdays"
	require.NoError(t, r.Update(t.Context(), pool))
	_ = r.run() // The rounds may name the fault too.
	assert.Contains(t, r.pool().Status.Fault, `budgets[1]: schedule "weekdays"`)
	require.Len(t, r.nodes(), 1)
	assert.Equal(t, node, r.nodes()[0].Name)
}

func TestADeletedPoolGivesItsNodesBackOnceThereIsAnother(t *testing.T) {
	r, _ := static(t)
	require.NoError(t, r.Delete(t.Context(), r.pool()))
	require.NoError(t, r.run())
	assert.Len(t, r.cloud.Machines(), 1)

	other := &pools.Pool{Spec: specs.Pool{NodeClass: "linux"}}
	other.Name = "other"
	require.NoError(t, r.Create(t.Context(), other))
	require.NoError(t, r.run())
	assert.Empty(t, r.cloud.Machines())
}
