package fakecluster

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/fake/internal/scheduler"
)

const (
	kindDaemonSet   = "DaemonSet"
	kindStatefulSet = "StatefulSet"
)

// names makes the names and UIDs of pods, the same on each run.
type names struct {
	uids, successors int
	// next is the next index of each workload.
	next map[types.NamespacedName]int
	// scaledAway holds the terminating pods that no controller wants back.
	scaledAway map[types.UID]bool
}

func (n *names) uid() types.UID {
	n.uids++
	return types.UID(fmt.Sprintf("00000000-0000-4000-8000-%012d", n.uids))
}

// Scale gives the workload so many pods, as its ReplicaSet would. It deletes pending pods
// first, and then the newest. A workload is known by its namespace and name, and the pods
// that it already has stay as they are. The edits change the new ones, for what a
// Workload cannot say. The template of its Claims is added too.
func (c *Cluster) Scale(workload fake.Workload, replicas int, edits ...func(*corev1.Pod)) {
	if c.names.next == nil {
		c.names.next, c.names.scaledAway = map[types.NamespacedName]int{}, map[types.UID]bool{}
	}
	like := workload.Pods(1)[0]
	key := types.NamespacedName{Namespace: like.Namespace, Name: like.OwnerReferences[0].Name}
	for _, edit := range edits {
		edit(like)
	}
	if owner := metav1.GetControllerOfNoCopy(like); owner != nil {
		key = types.NamespacedName{Namespace: scheduler.Namespace(like), Name: owner.Name}
	}
	c.addClaimTemplate(workload.ResourceClaimTemplate())
	var own []int
	taken := map[string]bool{}
	for i, pod := range c.Pods {
		if owner := metav1.GetControllerOfNoCopy(pod); scheduler.Namespace(pod) == key.Namespace && owner != nil && owner.Name == key.Name && owner.Kind != kindDaemonSet {
			if taken[pod.Name] = true; c.wanted(pod) {
				own = append(own, i)
			}
		}
	}
	slices.SortStableFunc(own, func(a, b int) int {
		p, q := c.Pods[a], c.Pods[b]
		return cmp.Or(cmp.Compare(progress(q), progress(p)), p.CreationTimestamp.Compare(q.CreationTimestamp.Time))
	})
	c.edit(func() {
		nodes := c.nodeIndex()
		for _, i := range own[min(max(replicas, 0), len(own)):] {
			if c.shutDown(i, c.nodeOf(c.Pods[i], nodes)) {
				c.names.scaledAway[c.Pods[i].UID] = true
			} else {
				c.Pods[i] = nil
			}
		}
		for count := len(own); count < replicas; c.names.next[key]++ {
			if name := fmt.Sprintf("%s-%d", key.Name, c.names.next[key]); !taken[name] {
				c.Pods = append(c.Pods, c.create(like, name))
				count++
			}
		}
	})
}

func progress(pod *corev1.Pod) int {
	switch {
	case waits(pod):
		return 0
	case !podReady(pod):
		return 1
	}
	return 2
}

func (c *Cluster) nodeOf(pod *corev1.Pod, index map[string]int) *corev1.Node {
	if i, exists := index[pod.Spec.NodeName]; exists {
		return c.Nodes[i]
	}
	return nil
}

// wanted reports whether the pod counts towards its controller's replicas. A StatefulSet
// cannot replace a pod until it has gone, so a terminating one still does.
func (c *Cluster) wanted(pod *corev1.Pod) bool {
	return active(pod) || pod.DeletionTimestamp != nil && controllerKind(pod) == kindStatefulSet && !c.names.scaledAway[pod.UID]
}

// successor returns the pod that a controller makes in place of this one, or nil.
func (c *Cluster) successor(pod *corev1.Pod) *corev1.Pod {
	switch controllerKind(pod) {
	case "", "Node", kindDaemonSet:
		return nil
	case kindStatefulSet:
		return c.create(pod, pod.Name)
	}
	c.names.successors++
	return c.create(pod, fmt.Sprintf("%s-r%d", metav1.GetControllerOfNoCopy(pod).Name, c.names.successors))
}

// create returns a new pending pod like the given one.
func (c *Cluster) create(like *corev1.Pod, name string) *corev1.Pod {
	pod := *like
	pod.Name, pod.UID, pod.DeletionTimestamp, pod.Spec.NodeName, pod.Status = name, "", nil, "", unschedulable(c.Now())
	return c.admit(&pod)
}

func controllerKind(pod *corev1.Pod) string {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		return owner.Kind
	}
	return ""
}
