package operator_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"
	clientfake "sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
	"github.com/fleetpack/fleetpack/provisioning/operator"
)

// rig is an Operator on a fake client and a fake cloud. Set its fields before the first round.
type rig struct {
	t       *testing.T
	now     time.Time
	options operator.Options
	config  operator.Config
	// configErr is what the Config function returns, and onList sees each list that the client returns.
	configErr error
	onList    func(client.ObjectList) error

	client client.Client
	mapper *meta.MultiRESTMapper
	cloud  *fake.Cloud
	*operator.Operator
	events     []provisioning.Event
	registered map[string]bool
}

func newRig(t *testing.T, withStatus ...client.Object) *rig {
	r := &rig{t: t, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), mapper: &meta.MultiRESTMapper{}, registered: map[string]bool{}}
	r.config.Pools = []packing.Pool{{Name: "general", NodeClass: "linux"}}
	r.options = operator.Options{
		Provisioning: operator.Recommended("test"), BatchIdle: -1, Now: func() time.Time { return r.now },
		Config: func(context.Context) (operator.Config, error) { return r.config, r.configErr },
	}
	r.options.Provisioning.FirstStart = true
	r.options.Provisioning.OnEvent = func(event provisioning.Event) { r.events = append(r.events, event) }
	var err error
	r.cloud, err = fake.NewCloud(fake.Options{Now: r.options.Now})
	require.NoError(t, err)
	r.client = clientfake.NewClientBuilder().WithRESTMapper(r.mapper).WithStatusSubresource(withStatus...).
		WithInterceptorFuncs(interceptor.Funcs{SubResourceCreate: bindOrEvict, List: r.list}).Build()
	return r
}

// bindOrEvict adds binding, which the fake client lacks.
func bindOrEvict(ctx context.Context, c client.Client, name string, pod, request client.Object, _ ...client.SubResourceCreateOption) error {
	if binding, ok := request.(*corev1.Binding); ok {
		return c.Update(ctx, fake.Bind(pod.(*corev1.Pod), binding.Target.Name))
	}
	return c.SubResource(name).Create(ctx, pod, request)
}

func (r *rig) list(ctx context.Context, c client.WithWatch, all client.ObjectList, options ...client.ListOption) error {
	if err := c.List(ctx, all, options...); err != nil || r.onList == nil {
		return err
	}
	return r.onList(all)
}

func (r *rig) create(objects ...client.Object) {
	for _, object := range objects {
		require.NoError(r.t, r.client.Create(r.t.Context(), object))
	}
}

func (r *rig) deploy(workload fake.Workload, count int) {
	for _, pod := range workload.Pods(count) {
		r.create(pod)
	}
}

func (r *rig) deletePods() {
	require.NoError(r.t, r.client.DeleteAllOf(r.t.Context(), &corev1.Pod{}, client.InNamespace("default")))
}

func (r *rig) nodes() []corev1.Node {
	var nodes corev1.NodeList
	require.NoError(r.t, r.client.List(r.t.Context(), &nodes))
	return nodes.Items
}

// try runs a round after the delay, and then registers the new machines.
func (r *rig) try(delay time.Duration) (provisioning.Result, error) {
	if r.Operator == nil {
		var err error
		r.Operator, err = operator.New(r.client, r.cloud, r.options)
		require.NoError(r.t, err)
	}
	r.now = r.now.Add(delay)
	result, err := r.Round(r.t.Context())
	for _, machine := range r.cloud.Machines() {
		if !r.registered[machine.Instance.ID] {
			r.registered[machine.Instance.ID] = true
			r.create(machine.Node(fake.Ready, r.now))
		}
	}
	return result, err
}

func (r *rig) round(delay time.Duration) provisioning.Result {
	r.t.Helper()
	result, err := r.try(delay)
	require.NoError(r.t, err)
	return result
}

func (r *rig) run(duration time.Duration) {
	r.t.Helper()
	for range duration / (10 * time.Second) {
		r.round(10 * time.Second)
	}
}

func (r *rig) eventsOf(kind provisioning.EventKind) (events []provisioning.Event) {
	for _, event := range r.events {
		if event.Kind == kind {
			events = append(events, event)
		}
	}
	return events
}
