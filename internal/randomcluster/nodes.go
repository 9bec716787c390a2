package randomcluster

import (
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/nodelabels"
	"github.com/fleetpack/fleetpack/internal/plancheck"
	"github.com/fleetpack/fleetpack/packing"
)

func (g *generator) addNodes() {
	if !g.on[existingNodes] && !g.sometimes(unsettledNodes, 50) && !g.sometimes(leavingNodes, 50) {
		return
	}
	for i := range g.between(1, 5) {
		name := fmt.Sprintf("node-%d", i)
		pool := oneOf(g, g.in.Pools...)
		bought := g.purchase(name, pool)
		if g.sometimes(unsettledNodes, 25) {
			g.in.Launching = append(g.in.Launching, bought)
			continue
		}
		node := readyNode(name, pool, bought)
		switch {
		case g.sometimes(unsettledNodes, 30):
			g.makeBooting(node, pool, bought)
		case g.chance(35):
			g.makeForeign(node)
			fallthrough
		default:
			g.age(node)
			host := plancheck.Host{Node: node, VolumeLimits: bought.InstanceType.VolumeLimits}
			g.in.Cluster.CSINodes = append(g.in.Cluster.CSINodes, host.CSINode())
		}
		g.in.Cluster.Nodes = append(g.in.Cluster.Nodes, node)
	}
	g.runDaemons()
}

// purchase need not meet the pool's requirements, since pools change.
func (g *generator) purchase(name string, pool packing.Pool) packing.LaunchingNode {
	types := g.in.InstanceTypes[pool.NodeClass]
	t := &types[g.random.IntN(len(types))]
	labels := map[string]string{instancetypes.LabelNodePool: pool.Name}
	maps.Copy(labels, pool.Labels)
	if g.in.OwnerID != "" {
		labels[nodelabels.Owner] = g.in.OwnerID
	}
	if g.sometimes(customLabels, 60) {
		labels[rackLabel] = oneOf(g, racks()...)
	}
	return packing.LaunchingNode{ProviderID: "random:///" + name, Pool: pool.Name, InstanceType: t, Offering: oneOf(g, t.Offerings...), Labels: labels}
}

func readyNode(name string, pool packing.Pool, bought packing.LaunchingNode) *corev1.Node {
	t := bought.InstanceType
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: plancheck.NodeLabels(name, bought.Labels, t, bought.Offering)},
		Spec:       corev1.NodeSpec{ProviderID: bought.ProviderID, Taints: slices.Clone(pool.Taints)},
		Status:     corev1.NodeStatus{Capacity: t.Capacity.DeepCopy(), Allocatable: t.Allocatable.DeepCopy()},
	}
	setState(node, corev1.ConditionTrue, 48*time.Hour)
	return node
}

func setState(node *corev1.Node, ready corev1.ConditionStatus, age time.Duration) {
	node.CreationTimestamp = ago(age)
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready, LastTransitionTime: ago(age), LastHeartbeatTime: now()}}
	if ready != corev1.ConditionTrue {
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule})
	}
}

// makeBooting leaves a node as it is just after it registers.
func (g *generator) makeBooting(node *corev1.Node, pool packing.Pool, bought packing.LaunchingNode) {
	setState(node, corev1.ConditionFalse, 30*time.Second)
	node.Spec.Taints = append(node.Spec.Taints, pool.StartupTaints...)
	delete(node.Status.Capacity, instancetypes.ResourceNVIDIAGPU)
	delete(node.Status.Allocatable, instancetypes.ResourceNVIDIAGPU)
	if g.chance(60) {
		g.in.Launching = append(g.in.Launching, bought)
		delete(node.Labels, rackLabel)
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: nodelabels.HoldingTaint, Effect: corev1.TaintEffectNoSchedule})
	}
}

// makeForeign gives a node to a node group, perhaps in a zone that no pool offers.
func (g *generator) makeForeign(node *corev1.Node) {
	delete(node.Labels, nodelabels.Owner)
	if g.in.OwnerID == "" || g.chance(70) {
		delete(node.Labels, instancetypes.LabelNodePool)
		delete(node.Labels, instancetypes.LabelCapacityType)
	}
	if g.chance(20) {
		for _, key := range []string{corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone, ebsZoneLabel, instancetypes.LabelZoneID} {
			node.Labels[key] = "zone-d"
		}
	}
	if node.Spec.Taints = nil; g.sometimes(taints, 40) {
		node.Spec.Taints = []corev1.Taint{g.taint()}
	}
}

// age lets something befall a node.
func (g *generator) age(node *corev1.Node) {
	switch {
	case g.sometimes(leavingNodes, 25):
		g.in.Leaving = append(g.in.Leaving, node.Name)
	case g.sometimes(leavingNodes, 20):
		node.DeletionTimestamp = new(ago(time.Minute))
	case g.chance(10):
		node.Spec.Unschedulable = true
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule})
	case g.sometimes(unsettledNodes, 15):
		setState(node, corev1.ConditionFalse, 48*time.Hour)
	}
}

// runDaemons starts most of the daemon pods that the old nodes should have.
func (g *generator) runDaemons() {
	for _, host := range plancheck.NewWorld(g.in, &packing.Plan{}, plancheck.FirstChoices).Hosts {
		if i := slices.IndexFunc(g.in.Cluster.Nodes, func(n *corev1.Node) bool { return n.Name == host.Node.Name }); i >= 0 {
			for _, pod := range host.Pods {
				if g.chance(75) {
					pod.CreationTimestamp = ago(time.Hour)
					g.run(pod, g.in.Cluster.Nodes[i])
				}
			}
		}
	}
}

// run starts an admitted pod on a node, if that has the room and is not booting.
func (g *generator) run(pod *corev1.Pod, node *corev1.Node) bool {
	pods := []*corev1.Pod{pod}
	for _, other := range g.in.Cluster.Pods {
		if other.Spec.NodeName == node.Name {
			pods = append(pods, other)
		}
	}
	for name, amount := range plancheck.Requests(pods...) {
		if amount.Cmp(node.Status.Allocatable[name]) > 0 || node.CreationTimestamp.After(pod.CreationTimestamp.Time) {
			return false
		}
	}
	pod.Spec.NodeName, pod.Status = node.Name, corev1.PodStatus{Phase: corev1.PodRunning}
	g.in.Cluster.Pods = append(g.in.Cluster.Pods, pod)
	return true
}
