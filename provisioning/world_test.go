package provisioning_test

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/fake/fakecluster"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

const gpu = instancetypes.ResourceNVIDIAGPU

func owner() cloudprovider.Owner { return cloudprovider.Owner{Cluster: "test"} }

// instanceType has 4 GiB a core, in two zones. Spot costs half.
func instanceType(name string, cores int64, cents instancetypes.Price) instancetypes.InstanceType {
	size := corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewQuantity(cores, resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(cores<<32, resource.BinarySI),
		corev1.ResourcePods:   resource.MustParse("110"),
	}
	t := instancetypes.InstanceType{Name: name, Capacity: size, Allocatable: size.DeepCopy(), Labels: map[string]string{
		corev1.LabelArchStable: "amd64", corev1.LabelOSStable: "linux", corev1.LabelInstanceTypeStable: name,
		instancetypes.LabelCPU: strconv.FormatInt(cores, 10), instancetypes.LabelMemory: strconv.FormatInt(cores*4096, 10),
	}}
	for _, zone := range []string{"a", "b"} {
		t.Offerings = append(t.Offerings,
			instancetypes.Offering{Zone: zone, CapacityType: instancetypes.OnDemand, OS: instancetypes.Linux, Price: cents * 10_000},
			instancetypes.Offering{Zone: zone, CapacityType: instancetypes.Spot, OS: instancetypes.Linux, Price: cents * 5_000})
	}
	return t
}

func catalog() map[string][]instancetypes.InstanceType {
	graphics := instanceType("graphics", 4, 100)
	graphics.Accelerated, graphics.Capacity[gpu], graphics.Allocatable[gpu] = true, resource.MustParse("1"), resource.MustParse("1")
	windows := instanceType("medium", 4, 40)
	windows.Labels[corev1.LabelOSStable] = "windows"
	for i := range windows.Offerings {
		windows.Offerings[i].OS = instancetypes.Windows
	}
	return map[string][]instancetypes.InstanceType{
		"linux":   {graphics, instanceType("large", 8, 38), instanceType("medium", 4, 20), instanceType("small", 2, 11)},
		"windows": {windows},
	}
}

func only(key string, values ...string) instancetypes.Requirement {
	return instancetypes.Requirement{Key: key, Operator: instancetypes.In, Values: values}
}

func onDemandPool(name string) packing.Pool {
	return packing.Pool{Name: name, NodeClass: "linux", Requirements: instancetypes.Requirements{only(instancetypes.LabelCapacityType, "on-demand")}}
}

// world is a fake cluster whose rounds, clock and objects a test handles one by one.
// It fails the test if a node is overfull or loses a running pod.
type world struct {
	t       testing.TB
	cluster fakecluster.Cluster
	now     time.Time
	cloud   *fake.Cloud
	options provisioning.Options
	p       *provisioning.Provisioner
	// snapshot holds all but the pods, the nodes and the time.
	snapshot provisioning.Snapshot
	pods     []*corev1.Pod
	nodes    []*corev1.Node
	events   []provisioning.Event

	// boot returns the Node that a machine registers as, or nil.
	boot       func(fake.Machine) *corev1.Node
	registered map[string]bool
	// drop, if set, says whether to lose the next action.
	drop func() bool
	// budgeted pods cannot be evicted.
	budgeted func(*corev1.Pod) bool
	// forced allows the termination of a node that still runs pods.
	forced    bool
	serial    int
	evictions int
}

func newWorld(t testing.TB, options provisioning.Options) *world {
	return newWorldOf(t, options, catalog())
}

func newWorldOf(t testing.TB, options provisioning.Options, types map[string][]instancetypes.InstanceType) *world {
	w := &world{t: t, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), registered: map[string]bool{}}
	var err error
	w.cloud, err = fake.NewCloud(fake.Options{InstanceTypes: types, Now: func() time.Time { return w.now }})
	require.NoError(t, err)
	w.boot = func(m fake.Machine) *corev1.Node { return m.Node(fake.Ready, w.now) }
	w.cluster.Cloud, w.cluster.Kubelet = w.cloud, w.register
	w.snapshot = provisioning.Snapshot{Pools: []packing.Pool{onDemandPool("general")}, EmptyConfirmed: true}
	options.Owner, options.FirstStart = owner(), true
	options.OnEvent = func(event provisioning.Event) { w.events = append(w.events, event) }
	// Most tests count nodes, so they spread a workload only if they ask to.
	options.Packing.Spread.MinNodes = cmp.Or(options.Packing.Spread.MinNodes, 1)
	w.options = options
	w.p, err = provisioning.New(w.cloud, w.cloud, options)
	require.NoError(t, err)
	return w
}

func (w *world) restart() {
	w.options.FirstStart = false
	var err error
	w.p, err = provisioning.New(w.cloud, w.cloud, w.options)
	require.NoError(w.t, err)
}

func (w *world) add(workload fake.Workload, count int) []*corev1.Pod {
	workload.CreatedAt = w.now
	pods := workload.Pods(count)
	w.pods = append(w.pods, pods...)
	return pods
}

func (w *world) view() provisioning.Snapshot {
	snapshot := w.snapshot
	snapshot.Cluster.Pods, snapshot.Cluster.Nodes, snapshot.Now = slices.Clone(w.pods), slices.Clone(w.nodes), w.now
	return snapshot
}

// provision runs a round, and carries nothing out.
func (w *world) provision() provisioning.Result {
	w.t.Helper()
	result, err := w.p.Provision(w.t.Context(), w.view())
	require.NoError(w.t, err)
	require.True(w.t, result.Next.After(w.now))
	w.snapshot.Interruptions = nil
	return result
}

// step runs a round, carries it out, and lets the cluster work for a second.
func (w *world) step() provisioning.Result {
	w.t.Helper()
	result := w.provision()
	w.carryOut(result.Actions)
	w.work()
	w.now = w.now.Add(time.Second)
	return result
}

// run steps for a while, skipping ahead to Result.Next when nothing has changed.
func (w *world) run(duration time.Duration) {
	w.t.Helper()
	for end := w.now.Add(duration); w.now.Before(end); {
		pods, nodes := slices.Clone(w.pods), slices.Clone(w.nodes)
		if next := w.step().Next; next.After(w.now) && slices.Equal(pods, w.pods) && slices.Equal(nodes, w.nodes) {
			w.now = next
		}
	}
}

func (w *world) until(done func(provisioning.Result) bool) provisioning.Result {
	w.t.Helper()
	for range 200 {
		if result := w.step(); done(result) {
			return result
		}
	}
	require.FailNow(w.t, "the condition never held")
	return provisioning.Result{}
}

func (w *world) lost() bool { return w.drop != nil && w.drop() }

// inCluster lends the fake cluster the world's objects and time. Budgets stay as the test wrote them.
func (w *world) inCluster(do func(*fakecluster.Cluster)) {
	c := &w.cluster
	c.Cluster, c.Gangs, c.Start = w.view().Cluster, w.snapshot.Gangs, w.now
	c.PodDisruptionBudgets = nil
	do(c)
	w.pods, w.nodes, w.evictions = c.Pods, c.Nodes, c.Evictions()
	w.snapshot.Cluster.ResourceClaims, w.snapshot.Cluster.ResourceSlices = c.ResourceClaims, c.ResourceSlices
}

// work registers new machines, and schedules pods.
func (w *world) work() { w.inCluster(func(c *fakecluster.Cluster) { c.Advance(0) }) }

func (w *world) register(machine fake.Machine) *corev1.Node {
	node := w.boot(machine)
	if node == nil || w.registered[node.Name] {
		return nil
	}
	w.registered[node.Name] = true
	return node
}

func (w *world) apply(actions provisioning.Actions) {
	w.t.Helper()
	w.inCluster(func(c *fakecluster.Cluster) { require.NoError(w.t, c.Apply(actions)) })
}

func (w *world) carryOut(actions provisioning.Actions) {
	w.t.Helper()
	w.apply(provisioning.Actions{UpdateNodes: unless(w.lost, actions.UpdateNodes)})
	bindings := unless(w.lost, actions.Bind)
	for _, binding := range bindings {
		if slices.Contains(w.pods, binding.Pod) {
			require.True(w.t, tainted(w.node(binding.NodeName), provisioning.TaintHolding), "bound to a node that is not held")
		}
	}
	w.apply(provisioning.Actions{Bind: bindings})
	for _, pod := range actions.Evict {
		if (w.budgeted == nil || !w.budgeted(pod)) && !w.lost() {
			w.apply(provisioning.Actions{Evict: []*corev1.Pod{pod}})
		}
	}
	w.apply(provisioning.Actions{DeletePods: actions.DeletePods})
	w.terminate(actions.Terminate)
	w.apply(provisioning.Actions{DeleteNodes: unless(w.lost, actions.DeleteNodes)})
}

// unless asks for each action whether to leave it out.
func unless[T any](lost func() bool, actions []T) []T {
	return lo.Reject(actions, func(T, int) bool { return lost() })
}

func (w *world) terminate(proposals []provisioning.Termination) {
	if w.lost() {
		return
	}
	for _, proposal := range proposals {
		for _, node := range w.nodes {
			if node.Spec.ProviderID == proposal.ProviderID && !w.forced {
				// A kubelet that cannot be reached never confirms the end of an evicted pod.
				silent := node.Status.Conditions[0].Status == corev1.ConditionUnknown
				left := lo.Reject(w.podsOn(node.Name), func(pod *corev1.Pod, _ int) bool { return silent && pod.DeletionTimestamp != nil })
				require.Empty(w.t, left, "terminated a node that runs pods")
			}
		}
	}
	if err := w.p.Terminate(w.t.Context(), proposals); w.drop == nil {
		require.NoError(w.t, err)
	}
}

func (w *world) deleteNode(name string) {
	w.apply(provisioning.Actions{DeleteNodes: []*corev1.Node{w.node(name)}})
}

func setReady(node *corev1.Node, status corev1.ConditionStatus, at time.Time) {
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: status, LastTransitionTime: metav1.NewTime(at)}}
}

func (w *world) podsOn(name string) (pods []*corev1.Pod) {
	for _, pod := range w.pods {
		if pod.Spec.NodeName == name {
			pods = append(pods, pod)
		}
	}
	return pods
}

func (w *world) pending() int { return len(w.podsOn("")) }

func (w *world) node(name string) *corev1.Node {
	i := slices.IndexFunc(w.nodes, func(node *corev1.Node) bool { return node.Name == name })
	if i < 0 {
		return nil
	}
	return w.nodes[i]
}

func (w *world) edit(name string, change func(*corev1.Node)) {
	i := slices.Index(w.nodes, w.node(name))
	w.nodes[i] = w.nodes[i].DeepCopy()
	change(w.nodes[i])
}

// keepPods scales the cluster's pods down to every nth.
func (w *world) keepPods(every int) {
	var kept []*corev1.Pod
	for i := 0; i < len(w.pods); i += every {
		kept = append(kept, w.pods[i])
	}
	w.pods = kept
}

func (w *world) instances() int { return len(w.cloud.Machines()) }

// bought counts every instance that was ever started.
func (w *world) bought() int {
	ids := map[string]bool{}
	for _, call := range w.cloud.Calls(fake.Launch) {
		for _, id := range call.ProviderIDs {
			ids[id] = true
		}
	}
	return len(ids)
}

func (w *world) bill() instancetypes.Price { return w.cluster.Bill() }

func (w *world) eventsOf(kind provisioning.EventKind) []provisioning.Event {
	return slices.DeleteFunc(slices.Clone(w.events), func(event provisioning.Event) bool { return event.Kind != kind })
}

// requireAtRest checks that all pods run, and that instances and open Nodes match one to one.
func (w *world) requireAtRest() {
	w.t.Helper()
	require.Zero(w.t, w.pending(), "pending pods")
	instances, nodes := map[string]bool{}, map[string]bool{}
	for _, machine := range w.cloud.Machines() {
		instances[machine.Instance.ProviderID] = true
	}
	for _, node := range w.nodes {
		if w.registered[node.Name] {
			nodes[node.Spec.ProviderID] = true
			require.False(w.t, tainted(node, provisioning.TaintHolding) || tainted(node, provisioning.TaintLeaving), "node %s is stuck", node.Name)
		}
	}
	require.Equal(w.t, slices.Sorted(maps.Keys(instances)), slices.Sorted(maps.Keys(nodes)))
}

func (w *world) neverJoin() { w.boot = func(fake.Machine) *corev1.Node { return nil } }

func (w *world) bootAs(state fake.NodeState) {
	w.boot = func(m fake.Machine) *corev1.Node { return m.Node(state, w.now) }
}

func tainted(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == key })
}

func web(milliCPU int64) fake.Workload {
	return fake.Workload{Name: "web", MilliCPU: milliCPU, MemoryMiB: 128}
}

// only keeps the other machines from joining.
func (w *world) only(works func(fake.Machine) bool) {
	boot := w.boot
	w.boot = func(m fake.Machine) *corev1.Node {
		if !works(m) {
			return nil
		}
		return boot(m)
	}
}

// bootWith changes each Node as it registers.
func (w *world) bootWith(change func(*corev1.Node)) {
	w.boot = func(m fake.Machine) *corev1.Node {
		node := m.Node(fake.Ready, w.now)
		change(node)
		return node
	}
}
