package fakecluster

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/fake/internal/scheduler"
	"github.com/fleetpack/fleetpack/provisioning"
)

// shown bounds the lines of each kind in an error.
const shown = 3

func (r *run) unsettled(took, still time.Duration) error {
	lines := r.unrest()
	if still < restFor {
		lines = append(lines, fmt.Sprintf("it keeps changing: %s changed %s ago", r.change, still))
	}
	err := fmt.Errorf("fake cluster: %w in %s%s", ErrUnsettled, took.Truncate(time.Minute), strings.Join(slices.Insert(lines, 0, ""), "\n  "))
	if r.err != nil {
		return fmt.Errorf("%w\n  the last round failed: %w", err, r.err)
	}
	return err
}

// unrest has a line for what keeps the cluster from being at rest.
func (r *run) unrest() []string {
	actions := r.result.Actions
	var s *scheduler.Scheduler
	return slices.Concat(
		list("pods wait", r.Pending(), func(pod *corev1.Pod) string {
			if s == nil {
				s = r.scheduler()
			}
			return fmt.Sprintf("pod %s waits: %s", nameOf(pod), r.whyPending(pod, s))
		}),
		list("pods are starting or stopping", slices.DeleteFunc(slices.Clone(r.Pods), func(pod *corev1.Pod) bool { return !inMotion(pod) }), func(pod *corev1.Pod) string {
			return fmt.Sprintf("pod %s is still starting or stopping on %s", nameOf(pod), pod.Spec.NodeName)
		}),
		list("instances and nodes are not in service", r.outOfService(), func(line string) string { return line }),
		list("evictions are refused", actions.Evict, func(pod *corev1.Pod) string {
			return fmt.Sprintf("a PodDisruptionBudget refuses the eviction of pod %s", nameOf(pod))
		}),
		list("terminations are proposed", actions.Terminate, func(t provisioning.Termination) string {
			return fmt.Sprintf("the termination of %s is still proposed (%s)", t.ProviderID, t.Reason)
		}),
	)
}

func list[T any](rest string, all []T, line func(T) string) (lines []string) {
	for _, each := range all[:min(len(all), shown)] {
		lines = append(lines, line(each))
	}
	if len(all) > shown {
		lines = append(lines, fmt.Sprintf("%d more %s", len(all)-shown, rest))
	}
	return lines
}

func (r *run) whyPending(pod *corev1.Pod, s *scheduler.Scheduler) string {
	if gates := pod.Spec.SchedulingGates; len(gates) > 0 {
		return "it has the scheduling gate " + gates[0].Name
	}
	why := s.Explain(pod)
	for _, left := range slices.Concat(r.result.Unschedulable, r.result.Skipped) {
		if nameOf(left.Pod) == nameOf(pod) {
			return fmt.Sprintf("%s; the operator says: %s", why, left.Reason)
		}
	}
	return why
}

// outOfService leaves out the nodes that the test made, which may be in any state.
func (r *run) outOfService() (lines []string) {
	index := r.nodeIndex()
	for _, host := range r.instances {
		var node *corev1.Node
		if k := r.kubelets[host.Instance.ProviderID]; k != nil {
			if i, exists := index[k.report.Name]; exists {
				node = r.Nodes[i]
			}
		}
		switch {
		case host.BootError != nil:
			lines = append(lines, fmt.Sprintf("instance %s cannot boot: %v", host.Instance.ID, host.BootError))
		case node == nil || !ready(node):
			lines = append(lines, fmt.Sprintf("instance %s is %s, and is no ready node", host.Instance.ID, host.Instance.State))
		default:
			for _, taint := range node.Spec.Taints {
				if taint.Key == provisioning.TaintHolding || taint.Key == provisioning.TaintLeaving {
					lines = append(lines, fmt.Sprintf("node %s still has the taint %s", node.Name, taint.Key))
				}
			}
		}
	}
	return lines
}
