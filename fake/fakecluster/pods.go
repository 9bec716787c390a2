package fakecluster

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/fake/internal/scheduler"
	"github.com/fleetpack/fleetpack/internal/admission"
)

// defaultToleration is how long a pod stays on a node that is not ready, unless it says otherwise.
const defaultToleration = 5 * time.Minute

func active(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil && !scheduler.Finished(pod) }

func waits(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" && active(pod) }

func podReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// admitPods does what the API server does to the pods that the test has added with no creation time.
func (c *Cluster) admitPods() {
	for i, pod := range c.Pods {
		if pod.CreationTimestamp.IsZero() {
			c.Pods[i] = c.admit(pod)
		}
	}
}

func (c *Cluster) admit(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	// A pod that names a missing class gets all else.
	spec, _ := admission.NewRules(c.LimitRanges, c.RuntimeClasses, c.PriorityClasses).Admit(pod.Namespace, &pod.Spec)
	pod.Spec, pod.Namespace, pod.CreationTimestamp = *spec, scheduler.Namespace(pod), metav1.NewTime(c.Now())
	pod.UID, pod.Status.Phase = cmp.Or(pod.UID, c.names.uid()), cmp.Or(pod.Status.Phase, corev1.PodPending)
	return pod
}

// schedule binds the pods that have a place, and marks the others.
func (c *Cluster) schedule() {
	queue := slices.DeleteFunc(c.Pending(), func(pod *corev1.Pod) bool { return len(pod.Spec.SchedulingGates) > 0 })
	if len(queue) == 0 {
		return
	}
	slices.SortStableFunc(queue, func(a, b *corev1.Pod) int { return cmp.Compare(urgency(b), urgency(a)) })
	s := c.scheduler()
	nodes := s.Schedule(queue)
	c.ResourceClaims = s.Claims()
	marks := func(c corev1.PodCondition) bool { return c.Reason == corev1.PodReasonUnschedulable }
	for i, pod := range c.Pods {
		if node, placed := nodes[pod]; placed {
			c.bind(i, node)
			c.Pods[i].Status.ResourceClaimStatuses = s.ClaimStatuses(pod)
		} else if waits(pod) && len(pod.Spec.SchedulingGates) == 0 && !slices.ContainsFunc(pod.Status.Conditions, marks) {
			c.Pods[i] = new(*pod)
			c.Pods[i].Status = unschedulable(c.Now())
		}
	}
}

func (c *Cluster) scheduler() *scheduler.Scheduler {
	return scheduler.New(c.Cluster, c.Gangs, c.DeviceMatcher)
}

// urgency puts daemons first, since nothing is preempted for them.
func urgency(pod *corev1.Pod) int64 {
	switch {
	case controllerKind(pod) == kindDaemonSet:
		return 1 << 32
	case pod.Spec.Priority != nil:
		return int64(*pod.Spec.Priority)
	}
	return 0
}

func unschedulable(now time.Time) corev1.PodStatus {
	return corev1.PodStatus{Phase: corev1.PodPending, Conditions: []corev1.PodCondition{{
		Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable, LastTransitionTime: metav1.NewTime(now),
	}}}
}

func (c *Cluster) bind(i int, nodeName string) {
	pod, now := new(*c.Pods[i]), metav1.NewTime(c.Now())
	pod.Spec.NodeName = nodeName
	pod.Status = corev1.PodStatus{Phase: corev1.PodPending, StartTime: &now, Conditions: []corev1.PodCondition{
		{Type: corev1.PodScheduled, Status: corev1.ConditionTrue, LastTransitionTime: now},
	}}
	c.Pods[i] = pod
}

// startPods makes bound pods ready, and not ready while their node cannot be reached.
func (c *Cluster) startPods() {
	nodes, now := c.nodeIndex(), c.Now()
	for i, pod := range c.Pods {
		at, bound := nodes[pod.Spec.NodeName]
		if !bound || !active(pod) {
			continue
		}
		since := cmp.Or(pod.Status.StartTime, &pod.CreationTimestamp)
		lost := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Reason == reasonNodeLost })
		switch up := reachable(c.Nodes[at]); {
		case !up && podReady(pod):
			c.Pods[i] = withReadiness(pod, corev1.ConditionFalse, reasonNodeLost, now)
		case up && (lost || pod.Status.Phase == corev1.PodPending && !now.Before(since.Add(c.PodStartup))):
			c.Pods[i] = withReadiness(pod, corev1.ConditionTrue, "", now)
		}
	}
}

const reasonNodeLost = "NodeLost"

func withReadiness(pod *corev1.Pod, status corev1.ConditionStatus, reason string, now time.Time) *corev1.Pod {
	pod = new(*pod)
	others := slices.DeleteFunc(slices.Clone(pod.Status.Conditions), func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady })
	others = append(others, corev1.PodCondition{Type: corev1.PodReady, Status: status, Reason: reason, LastTransitionTime: metav1.NewTime(now)})
	pod.Status.Phase, pod.Status.Conditions = corev1.PodRunning, others
	return pod
}

// endPods removes the pods that have shut down or lost their Node, and deletes those that a taint drives out.
func (c *Cluster) endPods() {
	nodes, now := c.nodeIndex(), c.Now()
	for i, pod := range c.Pods {
		switch at, exists := nodes[pod.Spec.NodeName]; {
		case pod.Spec.NodeName == "":
		case !exists:
			c.remove(i)
		case pod.DeletionTimestamp != nil:
			if reachable(c.Nodes[at]) && !now.Before(pod.DeletionTimestamp.Time) {
				c.remove(i)
			}
		case slices.ContainsFunc(c.Nodes[at].Spec.Taints, func(taint corev1.Taint) bool { return drivesOut(taint, pod, now) }):
			c.stop(i, c.Nodes[at])
		}
	}
}

func drivesOut(taint corev1.Taint, pod *corev1.Pod, now time.Time) bool {
	if taint.Effect != corev1.TaintEffectNoExecute {
		return false
	}
	over := func(stay time.Duration) bool { return taint.TimeAdded != nil && now.Sub(taint.TimeAdded.Time) >= stay }
	for i, toleration := range pod.Spec.Tolerations {
		if scheduler.Tolerates(pod.Spec.Tolerations[i:i+1], taint) {
			return toleration.TolerationSeconds != nil && over(time.Duration(*toleration.TolerationSeconds)*time.Second)
		}
	}
	return !marksReadiness(taint) || over(defaultToleration)
}

// stop deletes a pod gracefully, and its controller replaces it. The node is nil if it has none.
func (c *Cluster) stop(i int, node *corev1.Node) {
	pod := c.Pods[i]
	if !c.shutDown(i, node) {
		c.remove(i)
	} else if active(pod) && controllerKind(pod) != kindStatefulSet {
		c.Pods = append(c.Pods, c.successor(pod))
	}
}

// shutDown marks the pod as terminating, or reports false if it can go at once.
func (c *Cluster) shutDown(i int, node *corev1.Node) bool {
	pod, wait := c.Pods[i], c.PodShutdown
	if grace := pod.Spec.TerminationGracePeriodSeconds; grace != nil {
		wait = min(wait, time.Duration(*grace)*time.Second)
	}
	switch {
	case pod.DeletionTimestamp != nil:
	case node == nil || scheduler.Finished(pod) || wait <= 0 && reachable(node):
		return false
	default:
		c.Pods[i] = new(*pod)
		c.Pods[i].DeletionTimestamp = new(metav1.NewTime(c.Now().Add(wait)))
	}
	return true
}

// remove takes a pod away at once. Its successor, if it is still owed one, takes its place in Pods.
func (c *Cluster) remove(i int) {
	if pod := c.Pods[i]; c.wanted(pod) {
		c.Pods[i] = c.successor(pod)
	} else {
		c.Pods[i] = nil
	}
}
