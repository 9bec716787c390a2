package fakecluster

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/fake/internal/scheduler"
)

const (
	registersAfter = 30 * time.Second
	readyAfter     = 45 * time.Second
)

// kubelet is one that has registered. It does so only once, so a Node that is deleted stays so.
type kubelet struct {
	// report is the latest that brought news.
	report     *corev1.Node
	reportedAt time.Time
	published  bool
}

func (c *Cluster) runKubelets() {
	index, running := c.nodeIndex(), map[string]*kubelet{}
	for _, host := range c.hosts() {
		if host.Instance.State != cloudprovider.StateRunning || host.BootError != nil {
			continue
		}
		k := cmp.Or(c.kubelets[host.Instance.ProviderID], &kubelet{})
		if c.runKubelet(k, host.Machine, index); k.report != nil {
			running[host.Instance.ProviderID] = k
			c.runDriver(k, host.Machine)
		}
	}
	for id, k := range c.kubelets {
		if i, exists := index[k.report.Name]; exists && running[id] == nil {
			c.countLost(c.Nodes[i])
			silence := fake.Machine{}.Node(fake.Unreachable, c.Now())
			silence.Status.Capacity, silence.Status.Allocatable = c.Nodes[i].Status.Capacity, c.Nodes[i].Status.Allocatable
			c.Nodes[i] = withStatus(c.Nodes[i], silence)
		}
	}
	c.kubelets = running
}

// countLost is for a node that is about to go. One that cannot be reached has gone already.
func (c *Cluster) countLost(node *corev1.Node) {
	if !reachable(node) {
		return
	}
	for _, pod := range c.Pods {
		if pod != nil && pod.Spec.NodeName == node.Name && active(pod) && controllerKind(pod) != kindDaemonSet && controllerKind(pod) != "Node" {
			c.lost++
		}
	}
}

func (c *Cluster) runKubelet(k *kubelet, machine fake.Machine, index map[string]int) {
	report := c.report(machine, k.report)
	if report != nil && len(c.DeviceClasses) > 0 {
		report = withoutPlugins(report)
	}
	if report == nil || k.report != nil && sameStatus(k.report, report) {
		return
	}
	if i, exists := index[report.Name]; exists {
		c.Nodes[i] = withStatus(c.Nodes[i], report)
	} else if k.report == nil {
		node := report.DeepCopy()
		node.CreationTimestamp = metav1.NewTime(c.Now())
		c.Nodes = append(c.Nodes, node)
	}
	k.report, k.reportedAt = report, c.Now()
}

func (c *Cluster) report(machine fake.Machine, last *corev1.Node) *corev1.Node {
	switch age := c.Now().Sub(machine.Instance.LaunchedAt); {
	case c.Kubelet != nil:
		return c.Kubelet(machine)
	case age >= readyAfter && (last == nil || !ready(last)):
		return machine.Node(fake.Ready, c.Now())
	case age >= registersAfter && last == nil:
		return machine.Node(fake.Booting, c.Now())
	}
	return nil
}

func sameStatus(a, b *corev1.Node) bool {
	return scheduler.Readiness(a) == scheduler.Readiness(b) && maps.EqualFunc(a.Status.Allocatable, b.Status.Allocatable, resource.Quantity.Equal)
}

// withStatus takes the report's resources, its readiness and the taints that go with that.
func withStatus(node, report *corev1.Node) *corev1.Node {
	node = node.DeepCopy()
	node.Status.Capacity, node.Status.Allocatable = report.Status.Capacity.DeepCopy(), report.Status.Allocatable.DeepCopy()
	if scheduler.Readiness(node) == scheduler.Readiness(report) {
		return node
	}
	node.Status.Conditions = replace(node.Status.Conditions, report.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady })
	node.Spec.Taints = replace(node.Spec.Taints, report.Spec.Taints, marksReadiness)
	return node
}

// replace gives own the matching elements of news in place of its own.
func replace[T any](own, news []T, matches func(T) bool) []T {
	return append(slices.DeleteFunc(slices.Clone(news), func(each T) bool { return !matches(each) }), slices.DeleteFunc(own, matches)...)
}

func marksReadiness(taint corev1.Taint) bool {
	return taint.Key == corev1.TaintNodeNotReady || taint.Key == corev1.TaintNodeUnreachable
}

func ready(node *corev1.Node) bool { return scheduler.Readiness(node) == corev1.ConditionTrue }

// reachable reports whether the node's kubelet can start and stop pods.
func reachable(node *corev1.Node) bool { return scheduler.Readiness(node) != corev1.ConditionUnknown }

func (c *Cluster) nodeIndex() map[string]int {
	index := make(map[string]int, len(c.Nodes))
	for i, node := range c.Nodes {
		index[node.Name] = i
	}
	return index
}
