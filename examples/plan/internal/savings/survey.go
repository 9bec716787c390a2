package savings

import (
	"cmp"
	"context"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/internal/nodelabels"
	"github.com/fleetpack/fleetpack/packing"
)

// cluster is a dump, made ready for what-ifs. Its objects are the dump's or copies, and are never edited after the survey.
type cluster struct {
	// input has the fleet's nodes and pods, the assumed pools and daemons, and nothing pending.
	input packing.Input
	fleet fleet
	kinds map[string]PoolKind
	// succeeded has the pods that take no room, but still count towards their gangs.
	succeeded []*corev1.Pod

	// These name what the survey left out or assumed.
	waiting, strays, assumedDaemons, assumedMarket []string
}

func survey(ctx context.Context, in Input) (*cluster, error) {
	c := &cluster{input: in.Dump, kinds: map[string]PoolKind{}}
	c.input.Templates, c.input.NodeRequests = nil, nil
	c.input.Pools, c.input.InstanceTypes = slices.Clone(in.Dump.Pools), lo.Assign(in.Dump.InstanceTypes)
	pools := lo.KeyBy(in.Dump.Pools, func(p packing.Pool) string { return p.Name })
	for name := range pools {
		c.kinds[name] = Given
	}

	shop := &shop{catalog: in.Catalog, overrides: in.Overrides}
	var others fleet
	for _, node := range slices.SortedFunc(slices.Values(in.Dump.Cluster.Nodes), func(a, b *corev1.Node) int { return cmp.Compare(a.Name, b.Name) }) {
		m := c.read(node)
		pool, given := pools[node.Labels[instancetypes.LabelNodePool]]
		if m.pool = pool.Name; !given {
			others = append(others, m)
		}
		if err := shop.price(ctx, m, in.Dump.InstanceTypes[pool.NodeClass]); err != nil {
			return nil, err
		}
		if pool.Replicas != nil {
			m.held = cmp.Or(m.held, NoteStatic)
		}
		c.fleet = append(c.fleet, m)
	}
	if err := c.adopt(ctx, others, in.OtherNodes, shop); err != nil {
		return nil, err
	}
	c.seat(in.Dump.Cluster.Pods, in.Plan)
	c.assumeDaemons()
	c.input.Cluster.Nodes, c.input.Cluster.Pods = c.fleet.nodes(), c.fleet.pods()
	return c, nil
}

// read copies a node, with the labels that the packer goes by.
func (c *cluster) read(original *corev1.Node) *machine {
	node := new(*original)
	node.Labels = lo.Assign(lo.MapKeys(node.Labels, func(_, key string) string { return nodelabels.Canonical(key) }), node.Labels)
	node.Labels[corev1.LabelOSStable] = cmp.Or(node.Labels[corev1.LabelOSStable], string(instancetypes.Linux))
	market, stated := marketOf(node.Labels)
	if node.Labels[instancetypes.LabelCapacityType] = string(market); !stated {
		c.assumedMarket = append(c.assumedMarket, node.Name)
	}
	m := &machine{node: node, market: market}
	// What goes anyway, or has yet to get its pods, is no saving.
	if node.DeletionTimestamp != nil || kube.NotReady(node) || slices.ContainsFunc(node.Spec.Taints, kube.MarksRemoval) {
		m.held, node.DeletionTimestamp, node.Spec.Unschedulable = NoteInFlux, nil, true
	}
	return m
}

// seat gives each machine its pods.
func (c *cluster) seat(pods []*corev1.Pod, plan *packing.Plan) {
	machines := lo.KeyBy(c.fleet, func(m *machine) string { return m.node.Name })
	placed := map[types.NamespacedName]*corev1.Pod{}
	for _, existing := range plan.Existing {
		for _, pod := range existing.Pods {
			placed[kube.Name(pod)] = movedTo(existing.Name, recreated(pod))
		}
	}
	all := append(lo.Reject(pods, func(pod *corev1.Pod, _ int) bool { return placed[kube.Name(pod)] != nil }), lo.Values(placed)...)
	for _, pod := range all {
		switch m := machines[pod.Spec.NodeName]; {
		case pod.Status.Phase == corev1.PodSucceeded && pod.Spec.NodeName != "":
			c.succeeded = append(c.succeeded, pod)
		case kube.Finished(pod) || pod.DeletionTimestamp != nil:
		case pod.Spec.NodeName == "":
			c.waiting = append(c.waiting, kube.Name(pod).String())
		case m == nil:
			c.strays = append(c.strays, kube.Name(pod).String())
		case kube.PartOfNode(pod):
			m.daemons = append(m.daemons, pod)
		default:
			m.pods = append(m.pods, keptToItsKind(pod, m))
		}
	}
	byName := func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	}
	for _, m := range c.fleet {
		slices.SortFunc(m.pods, byName)
		slices.SortFunc(m.daemons, byName)
	}
	slices.Sort(c.waiting)
	slices.Sort(c.strays)
}

func (c *cluster) podCount() int {
	return lo.SumBy(c.fleet, func(m *machine) int { return len(m.pods) })
}

// allowance returns how many steps to take, so that steps times pods stays within some work.
func (c *cluster) allowance(work, least, most int) int {
	return lo.Clamp(work/(len(c.input.Cluster.Pods)+1), least, most)
}

func movedTo(node string, pod *corev1.Pod) *corev1.Pod {
	pod = new(*pod)
	pod.Spec.NodeName = node
	return pod
}

// recreated makes a bare pod its own controller, since the packer moves no other.
func recreated(pod *corev1.Pod) *corev1.Pod {
	if kube.Recreated(pod) {
		return pod
	}
	pod = new(*pod)
	pod.OwnerReferences = []metav1.OwnerReference{{Kind: "Pod", Name: pod.Name, UID: types.UID(kube.Name(pod).String()), Controller: new(true)}}
	return pod
}

// keptToItsKind adds the selectors that the packer needs and that a running pod may lack. To the packer,
// a node group's label for its market is a label like any other, and a pod that names no OS is for Linux.
func keptToItsKind(pod *corev1.Pod, m *machine) *corev1.Pod {
	implied := map[string]string{}
	if lo.Some(selectedKeys(&pod.Spec), groupMarketLabels()) {
		implied[instancetypes.LabelCapacityType] = string(m.market)
	}
	if system := m.label(corev1.LabelOSStable); system != string(instancetypes.Linux) {
		implied[corev1.LabelOSStable] = system
	}
	if len(implied) == 0 {
		return pod
	}
	pod = new(*pod)
	pod.Spec.NodeSelector = lo.Assign(pod.Spec.NodeSelector, implied)
	return pod
}
