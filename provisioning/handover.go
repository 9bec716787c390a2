package provisioning

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/admission"
	"github.com/fleetpack/fleetpack/internal/eviction"
	"github.com/fleetpack/fleetpack/packing"
)

// labelled returns the machine's Node with the labels, annotations and taints of
// its plan and pool. Once a node is initialized it is left as it is, and a pool
// that changes makes it drift.
func (r *round) labelled(m *machine) *corev1.Node {
	if m.node.Annotations[annotationInitialized] != "" && m.node.Labels[cloudprovider.LabelOwner] == r.ownerID {
		return m.node
	}
	node := *m.node
	// What the node says of itself is true, whatever we expected.
	node.Labels = r.expectedLabels(m)
	maps.Copy(node.Labels, m.node.Labels)
	maps.Copy(node.Labels, m.intent.labels)
	setLabel(node.Labels, instancetypes.LabelNodePool, m.pool)
	node.Labels[cloudprovider.LabelOwner] = r.ownerID
	if pool := r.pools[m.pool]; pool != nil {
		node.Annotations = map[string]string{}
		maps.Copy(node.Annotations, pool.Annotations)
		maps.Copy(node.Annotations, m.node.Annotations)
		// A node whose user data contradicts its pool would drift at once, and so would each replacement.
		if m.intent.poolRevision == revisionOf(pool) {
			maps.Copy(node.Labels, pool.Labels)
			node.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(have corev1.Taint) bool {
				return slices.ContainsFunc(pool.Taints, func(want corev1.Taint) bool { return want.MatchTaint(&have) && want.Value != have.Value })
			})
		}
		for _, taint := range pool.Taints {
			node.Spec.Taints = withTaint(node.Spec.Taints, taint)
		}
	}
	return &node
}

// usable reports whether pods could run on the machine now, but for its hold.
func (r *round) usable(m *machine) bool {
	return m.staying() && m.instance != nil && m.node != nil && nodeReady(m.node) && !m.node.Spec.Unschedulable &&
		maps.Equal(r.labelled(m).Labels, m.node.Labels) && (r.options.NodeReady == nil || m.initialized || r.options.NodeReady(m.node))
}

// lacks says what the node's daemons have yet to do for the pods, or returns "".
func (r *round) lacks(m *machine, pods []*corev1.Pod) string {
	if !nodeReady(m.node) {
		return "is not ready"
	}
	passing := []corev1.Taint{{Key: corev1.TaintNodeNotReady}, {Key: taintCloudUninitialized}}
	if pool := r.pools[m.pool]; pool != nil {
		passing = append(passing, pool.StartupTaints...)
	}
	for _, taint := range passing {
		if hasTaint(m.node, taint.Key) {
			return "still has the taint " + taint.Key
		}
	}
	devices := slices.Clone(m.intent.devices)
	for _, pod := range pods {
		devices = append(devices, devicesIn(requestsOf(pod))...)
	}
	slices.Sort(devices)
	for _, name := range slices.Compact(devices) {
		if amount := m.node.Status.Allocatable[name]; amount.Sign() <= 0 {
			return "does not advertise " + string(name)
		}
	}
	return ""
}

const taintCloudUninitialized = "node.cloudprovider.kubernetes.io/uninitialized"

// handOver binds the pods of held nodes, and decides which nodes to open to the
// scheduler. A hold is lifted only after a snapshot shows its pods bound, so no
// action has to wait for another.
func (r *round) handOver(ctx context.Context) {
	var arriving, receiving []*machine
	awaiting := r.podsAwaiting()
	for _, m := range r.sortedMachines() {
		if m.node == nil || m.initialized || !m.staying() {
			continue
		}
		arriving = append(arriving, m)
		if m.held() && r.elapsed(m.registeredAt, r.options.HoldTimeout) {
			m.opened = true
		}
		if m.held() && !m.opened && len(awaiting[m]) > 0 && r.usable(m) {
			receiving = append(receiving, m)
		}
	}
	busy := r.bind(ctx, receiving)
	for _, v := range r.vacancies {
		busy[v.place.machine] = true
	}
	for _, m := range arriving {
		// The successors of the pods that are to be evicted need the room too.
		moving := slices.ContainsFunc(awaiting[m], func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" })
		// The scheduler may learn of a lifted hold before it learns of our bindings, and
		// overfill the node with the pods that other nodes are about to get.
		crowded := len(r.result.Actions.Bind) > 0 && !r.elapsed(m.boundAt, settleLimit)
		r.decideOpening(m, awaiting[m], busy[m] || moving || crowded)
	}
}

func (r *round) decideOpening(m *machine, pods []*corev1.Pod, busy bool) {
	lacks, usable := r.lacks(m, pods), r.usable(m)
	switch {
	case !m.held():
		m.opened = true
	case m.opened:
	case usable && lacks == "":
		m.opened = !busy
	case lacks != "" && (usable || !nodeReady(m.node)) && r.holdsUpDaemon(m):
		m.opened = !slices.ContainsFunc(r.result.Actions.Bind, func(b Binding) bool { return b.NodeName == m.node.Name })
	}
	switch {
	case !m.opened:
		r.wakeAt(m.registeredAt.Add(r.options.HoldTimeout))
	case r.booting(m) && !r.described(m):
	case usable && lacks == "":
		m.initialized = true
		r.healthOf(m.pool).joinFailures = 0
		r.emitFor(m, EventNodeReady, "", fmt.Sprintf("the node is ready, %s after its launch", r.now.Sub(m.bornAt).Round(time.Second)))
	case !r.booting(m) && nodeReady(m.node):
		// It may be of use as it is. If not, scale-down will find it empty.
		m.initialized = true
		if lacks != "" {
			r.noteJoinFailure(m, "the node "+lacks)
		}
	}
}

// described reports whether the round has the machine's pool and types. A node that
// was initialized without them would lack their labels for good.
func (r *round) described(m *machine) bool {
	pool := r.pools[m.pool]
	return pool != nil && (r.typeOf(m) != nil || r.types[pool.NodeClass] != nil)
}

// holdsUpDaemon reports whether the hold alone keeps a daemon off the node. That
// daemon may be the very one that the node waits for.
func (r *round) holdsUpDaemon(m *machine) bool {
	node := r.labelled(m)
	others := withoutTaint(node.Spec.Taints, TaintHolding)
	if !nodeReady(node) {
		others = withTaint(others, noSchedule(corev1.TaintNodeNotReady))
	}
	return slices.ContainsFunc(r.snapshot.Cluster.DaemonSets, func(daemons *appsv1.DaemonSet) bool {
		if daemons == nil {
			return false
		}
		pod := &corev1.Pod{Spec: daemons.Spec.Template.Spec}
		pod.Spec.Tolerations = admission.DaemonTolerations(&pod.Spec)
		return !tolerates(&pod.Spec, []corev1.Taint{noSchedule(TaintHolding)}) && tolerates(&pod.Spec, others) && selects(pod, node)
	})
}

// asOpened returns the input with the machines as their Nodes report them, without
// the hold, and with nothing more expected of them.
func asOpened(input packing.Input, machines []*machine) packing.Input {
	opened := map[string]bool{}
	for _, m := range machines {
		opened[m.id] = true
	}
	input.Launching = slices.DeleteFunc(slices.Clone(input.Launching), func(node packing.LaunchingNode) bool { return opened[node.ProviderID] })
	input.Cluster.Nodes = slices.Clone(input.Cluster.Nodes)
	for i, node := range input.Cluster.Nodes {
		if opened[node.Spec.ProviderID] {
			lifted := *node
			lifted.Spec.Taints = withoutTaint(node.Spec.Taints, TaintHolding)
			input.Cluster.Nodes[i] = &lifted
		}
	}
	return input
}

// bind checks the machines' pods again on the real nodes, since binding checks
// nothing. It returns the machines that must stay held for now.
func (r *round) bind(ctx context.Context, receiving []*machine) map[*machine]bool {
	busy := map[*machine]bool{}
	if len(receiving) == 0 {
		return busy
	}
	input, _ := r.input()
	input = asOpened(input, receiving)
	input.InstanceTypes, input.NodeRequests, input.Templates = nil, nil, nil
	input.Cluster.Pods = slices.DeleteFunc(slices.Clone(input.Cluster.Pods), func(pod *corev1.Pod) bool {
		return pod.Spec.NodeName == "" && r.placeOf(pod).name() == ""
	})
	plan, err := packing.Pack(ctx, input)
	if err != nil {
		r.fail("check pods before binding", err)
		for _, m := range receiving {
			busy[m] = true
		}
		return busy
	}
	r.bindInOrder(plan, receiving, busy)
	return busy
}

func (r *round) bindInOrder(plan *packing.Plan, receiving []*machine, busy map[*machine]bool) {
	confirmed := map[types.NamespacedName]*machine{}
	for _, node := range plan.Existing {
		for _, pod := range node.Pods {
			confirmed[keyOf(pod)] = r.machines[node.ProviderID]
		}
	}
	receives := lo.Keyify(receiving)
	boundClaims := r.boundClaims()
	// A pod that we offered for binding may be on its node though the snapshot does not
	// show it. If the check gave its room to others, those must not be bound as well.
	unsure := map[*machine]bool{}
	for key, record := range r.pods {
		if pod := r.podByKey[key]; record.offeredTo != nil && pod != nil && pod.Spec.NodeName == "" && confirmed[key] != record.offeredTo {
			unsure[record.offeredTo] = true
		}
	}
	var earlier precedence
	for _, pod := range plan.Order {
		m, pod := confirmed[keyOf(pod)], r.podByKey[keyOf(pod)]
		if m == nil || r.placeOf(pod).machine != m || !bindable(pod, boundClaims) {
			continue
		}
		switch _, ready := receives[m]; {
		case !ready:
			if !m.opened {
				earlier.add(pod)
			}
		case !tolerates(&pod.Spec, withoutTaint(m.node.Spec.Taints, TaintHolding)):
		case unsure[m] && r.recordOf(pod).offeredTo != m:
		case earlier.holdsBack(pod):
			earlier.add(pod)
			busy[m] = true
		default:
			r.result.Actions.Bind = append(r.result.Actions.Bind, Binding{Pod: pod, NodeName: m.node.Name})
			record := r.recordOf(pod)
			record.offeredTo, m.boundAt, busy[m] = m, r.now, true
		}
	}
}

func (r *round) boundClaims() map[types.NamespacedName]bool {
	bound := map[types.NamespacedName]bool{}
	for _, claim := range r.snapshot.Cluster.PersistentVolumeClaims {
		if claim != nil && claim.Spec.VolumeName != "" && claim.DeletionTimestamp == nil && claim.Status.Phase != corev1.ClaimPending {
			bound[types.NamespacedName{Namespace: cmp.Or(claim.Namespace, metav1.NamespaceDefault), Name: claim.Name}] = true
		}
	}
	return bound
}

// bindable reports whether choosing a node is all that the scheduler would do for the pod.
func bindable(pod *corev1.Pod, boundClaims map[types.NamespacedName]bool) bool {
	if pod.Spec.NodeName != "" || !eviction.Needed(pod) || schedulerOf(pod) != corev1.DefaultSchedulerName ||
		len(pod.Spec.ResourceClaims)+len(pod.Spec.SchedulingGates) > 0 {
		return false
	}
	claim := keyOf(pod)
	for _, volume := range pod.Spec.Volumes {
		switch {
		case volume.PersistentVolumeClaim != nil:
			claim.Name = volume.PersistentVolumeClaim.ClaimName
		case volume.Ephemeral != nil:
			claim.Name = pod.Name + "-" + volume.Name
		default:
			continue
		}
		if !boundClaims[claim] {
			return false
		}
	}
	return true
}

// updateNodes proposes whatever makes each Node agree with what has been decided.
func (r *round) updateNodes() {
	for _, m := range r.sortedMachines() {
		if m.node == nil || slices.Contains(r.result.Actions.DeleteNodes, m.node) {
			continue
		}
		node := *r.labelled(m)
		node.Labels, node.Annotations = maps.Clone(node.Labels), maps.Clone(node.Annotations)
		if m.opened {
			node.Spec.Taints = withoutTaint(node.Spec.Taints, TaintHolding)
		}
		if m.initialized {
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, annotationInitialized, "true")
		}
		markRetirement(&node, m.retirement)
		if !maps.Equal(node.Labels, m.node.Labels) || !maps.Equal(node.Annotations, m.node.Annotations) ||
			!equality.Semantic.DeepEqual(node.Spec.Taints, m.node.Spec.Taints) {
			r.result.Actions.UpdateNodes = append(r.result.Actions.UpdateNodes, NodeUpdate{Old: m.node, New: node.DeepCopy()})
		}
	}
}
