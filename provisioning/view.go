package provisioning

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/internal/podgroup"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/internal/catalog"
	"github.com/fleetpack/fleetpack/provisioning/internal/clock"
	"github.com/fleetpack/fleetpack/provisioning/internal/podindex"
	"github.com/fleetpack/fleetpack/provisioning/internal/stored"
)

// maxHeadroom is the most pods that the planner lets templates stand for.
const maxHeadroom = 1_000_000

// view is a round's snapshot, indexed and without the entries that would stall the
// rest. Every part may read it, and only the round changes it.
type view struct {
	clock.Clock
	options *Options
	ownerID string

	// cluster has the bound pods, and the pending ones that we serve.
	cluster packing.Cluster
	pods    *podindex.Index
	pending []*corev1.Pod
	images  *images
	devices devices
	// gangs has the valid declarations, and groups tells the gang of any pod.
	gangs  []packing.Gang
	groups *podgroup.Directory
	// standIns has the pods of ProvisioningRequests, which are in the index. Those that are true are pending.
	standIns map[podindex.ID]bool
	// consumers has the pending pods that those requests were made for.
	consumers map[*corev1.Pod]bool
	// blind is true with no pods, no nodes or no pools. That may be true, but is what
	// a cache that has not filled looks like too.
	blind bool

	poolList []packing.Pool
	pools    map[string]*pool
	types    *catalog.Catalog

	templates []packing.PodTemplate
	// headroom gives the index of the template that each imagined pod stands for.
	headroom map[podindex.ID]int
	// requests has the valid requests for nodes, static pools among them, and refused the others.
	requests []packing.NodeRequest
	refused  []packing.UnmetRequest
}

type pool struct {
	packing.Pool
	revision string
	// disputed is true if the snapshot has two different pools of the name. Leaving both
	// out would retire their nodes, so the pool stays, and neither grows nor shrinks.
	disputed bool
}

const disputedPool = "the pool is listed twice, with different settings"

func (v *view) index(pods, standIns []*corev1.Pod, out *report) {
	if len(standIns) > 0 {
		pods = slices.Concat(pods, standIns)
	}
	if twice := v.pods.Update(pods); len(twice) > 0 {
		out.fail("snapshot", fmt.Errorf("pod %s is listed twice, and only its latest entry counts (%d such)", twice[0], len(twice)))
	}
}

// read takes in the rest of a snapshot whose pods have been indexed.
func (v *view) read(snapshot Snapshot, out *report) {
	leaveOut := func(format string, args ...any) { out.fail("snapshot", fmt.Errorf(format, args...)) }
	c := snapshot.Cluster
	err := errors.Join(
		dropNil("Nodes", &c.Nodes), dropNil("DaemonSets", &c.DaemonSets), dropNil("Namespaces", &c.Namespaces),
		dropNil("PersistentVolumes", &c.PersistentVolumes), dropNil("PersistentVolumeClaims", &c.PersistentVolumeClaims),
		dropNil("StorageClasses", &c.StorageClasses), dropNil("CSINodes", &c.CSINodes), dropNil("LimitRanges", &c.LimitRanges),
		dropNil("RuntimeClasses", &c.RuntimeClasses), dropNil("PriorityClasses", &c.PriorityClasses),
		dropNil("PodDisruptionBudgets", &c.PodDisruptionBudgets),
		dropNil("ResourceClaims", &c.ResourceClaims), dropNil("ResourceClaimTemplates", &c.ResourceClaimTemplates),
		dropNil("ResourceSlices", &c.ResourceSlices), dropNil("DeviceClasses", &c.DeviceClasses),
	)
	if err != nil {
		out.fail("snapshot", err)
	}
	v.cluster, v.devices = c, readDevices(&c, v.options.Packing.DeviceMatcher)
	v.readGangs(snapshot.Gangs, leaveOut)
	v.readPods()
	v.readNodes(leaveOut)
	v.readPools(snapshot.Pools, leaveOut)
	v.readTemplates(snapshot.Templates, leaveOut)
	v.requests, v.refused = readRequests(snapshot.Ensure, v)
	v.blind = !snapshot.EmptyConfirmed && (v.podless() || len(c.Nodes) == 0 || len(v.pools) == 0)
}

func dropNil[T any](field string, objects *[]*T) error {
	at := slices.Index(*objects, nil)
	if at < 0 {
		return nil
	}
	*objects = slices.DeleteFunc(slices.Clone(*objects), func(object *T) bool { return object == nil })
	return fmt.Errorf("cluster: %s[%d] is nil", field, at)
}

func (v *view) readPods() {
	unserved := map[*corev1.Pod]bool{}
	for _, pod := range v.pods.Unbound() {
		if planned, standIn := v.standIns[podindex.IDOf(pod)]; planned || v.consumers[pod] || !standIn && v.serves(pod) {
			v.pending = append(v.pending, pod)
		} else {
			unserved[pod] = true
		}
	}
	// A gang's scheduler may mark only the pod that it failed at, and leaves those with a gate alone.
	if fellows := slices.DeleteFunc(v.fellows(lo.Keys(unserved), v.pending), func(pod *corev1.Pod) bool { return !v.mayServe(pod) || v.standIn(pod) }); len(fellows) > 0 {
		for _, pod := range fellows {
			delete(unserved, pod)
		}
		v.pending = slices.SortedFunc(slices.Values(slices.Concat(v.pending, fellows)), podindex.Compare)
	}
	v.cluster.Pods = without(v.pods.All(), unserved)
}

// podless reports whether the snapshot has no real pods.
func (v *view) podless() bool { return len(v.pods.All()) == len(v.standIns) }

func (v *view) standIn(pod *corev1.Pod) bool {
	return pod != nil && lo.HasKey(v.standIns, podindex.IDOf(pod))
}

// addStandIns makes stand-ins pending for the rest of the round in which they have found room.
func (v *view) addStandIns(pods []*corev1.Pod) {
	pods = slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return v.standIns[podindex.IDOf(pod)] })
	for _, pod := range pods {
		v.standIns[podindex.IDOf(pod)] = true
	}
	v.pending, v.cluster.Pods = slices.Concat(v.pending, pods), slices.Concat(v.cluster.Pods, pods)
}

// without never changes the list, and copies it only if it must.
func without[V any](pods []*corev1.Pod, dropped map[*corev1.Pod]V) []*corev1.Pod {
	if len(dropped) == 0 {
		return pods
	}
	return slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
		_, drop := dropped[pod]
		return drop
	})
}

func (v *view) serves(pod *corev1.Pod) bool {
	marked := pod.CreationTimestamp.IsZero() || slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse && c.Reason == corev1.PodReasonUnschedulable
	})
	return marked && v.mayServe(pod)
}

func (v *view) mayServe(pod *corev1.Pod) bool {
	return slices.Contains(v.options.SchedulerNames, schedulerOf(pod)) && (v.options.Filter == nil || v.options.Filter(pod))
}

func schedulerOf(pod *corev1.Pod) string {
	return cmp.Or(pod.Spec.SchedulerName, corev1.DefaultSchedulerName)
}

func (v *view) readNodes(leaveOut func(string, ...any)) {
	places, nodes := make(map[string]int, len(v.cluster.Nodes)), make([]*corev1.Node, 0, len(v.cluster.Nodes))
	for _, node := range v.cluster.Nodes {
		at, seen := places[node.Name]
		if !seen {
			places[node.Name], nodes = len(nodes), append(nodes, node)
			continue
		}
		leaveOut("node %q is listed twice, and only its latest entry counts", node.Name)
		if nodes[at].CreationTimestamp.Before(&node.CreationTimestamp) {
			nodes[at] = node
		}
	}
	v.cluster.Nodes = nodes
}

func (v *view) readPools(pools []packing.Pool, leaveOut func(string, ...any)) {
	v.pools = make(map[string]*pool, len(pools))
	for _, given := range pools {
		if first := v.pools[given.Name]; first == nil {
			v.pools[given.Name], v.poolList = &pool{Pool: given, revision: stored.RevisionOf(&given)}, append(v.poolList, given)
		} else if !equality.Semantic.DeepEqual(first.Pool, given) {
			first.disputed = true
			leaveOut("pool %q: %s, so it is left as it is", given.Name, disputedPool)
		}
	}
}

func (v *view) readTemplates(templates []packing.PodTemplate, leaveOut func(string, ...any)) {
	v.headroom = map[podindex.ID]int{}
	seen := map[types.NamespacedName]bool{}
	for _, t := range templates {
		name := types.NamespacedName{Namespace: kube.Namespace(cmp.Or(t.Namespace, t.Template.Namespace)), Name: t.Name}
		switch {
		case t.Count < 0 || t.Count > maxHeadroom-len(v.headroom):
			leaveOut("template %s: Count is %d, but must not be negative or bring the total over %d", name, t.Count, maxHeadroom)
			continue
		case seen[name]:
			leaveOut("template %s is listed twice, and only its first entry counts", name)
			continue
		}
		seen[name] = true
		nth := func(i int) types.NamespacedName {
			return types.NamespacedName{Namespace: name.Namespace, Name: t.Name + "-" + strconv.Itoa(i)}
		}
		for i := range t.Count {
			if v.pods.Named(nth(i)) != nil {
				t.Name += ":headroom" // A StatefulSet names its pods in the same way, but never with a colon.
				break
			}
		}
		for i := range t.Count {
			v.headroom[podindex.ID{NamespacedName: nth(i)}] = len(v.templates)
		}
		v.templates = append(v.templates, t)
	}
}

// resolveTypes reads each class's types. One that fails keeps its last good types, and never stalls the others.
func (v *view) resolveTypes(ctx context.Context, provider instancetypes.InstanceTypeProvider, out *report) {
	var classes []string
	for _, pool := range v.poolList {
		if slices.Contains(classes, pool.NodeClass) {
			continue
		}
		classes = append(classes, pool.NodeClass)
		if current, err := provider.InstanceTypes(ctx, pool.NodeClass); err != nil {
			out.fail(fmt.Sprintf("instance types of node class %q", pool.NodeClass), err)
		} else {
			v.types.Set(pool.NodeClass, current)
		}
	}
	if len(classes) > 0 {
		v.types.Retain(classes)
	}
}

// needsNode reports whether the pod is headroom, pending, or on one of the leaving nodes.
func (v *view) needsNode(id podindex.ID, leaving map[string]*machine) bool {
	if _, imagined := v.headroom[id]; imagined {
		return true
	}
	pod := v.pods.Get(id)
	return pod != nil && kube.Drainable(pod) && (pod.Spec.NodeName == "" || leaving[pod.Spec.NodeName] != nil)
}

// has reports whether the pod is in the snapshot, or is headroom.
func (v *view) has(id podindex.ID) bool {
	_, imagined := v.headroom[id]
	return imagined || v.pods.Get(id) != nil
}
