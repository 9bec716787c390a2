package plancheck

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/packing"
)

// Placed returns the pods of a plan's new and existing nodes.
func Placed(plan *packing.Plan) []*corev1.Pod {
	var pods []*corev1.Pod
	for _, node := range plan.Nodes {
		pods = append(pods, node.Pods...)
	}
	for _, node := range plan.Existing {
		pods = append(pods, node.Pods...)
	}
	return pods
}

// checkAccounts checks that each pending pod appears once, in the right list.
func (s *snapshot) checkAccounts(plan *packing.Plan) error {
	var faults []error
	seen := map[types.NamespacedName]int{}
	account := func(pod *corev1.Pod, skipped bool) {
		seen[Key(pod)]++
		if s.pending[Key(pod)] == nil {
			faults = append(faults, fmt.Errorf("pod %s is not pending", Key(pod)))
		} else if reasons := s.skipReasons(pod); !skipped && len(reasons) > 0 {
			faults = append(faults, fmt.Errorf("pod %s should be skipped as %s", Key(pod), reasons[0]))
		}
	}
	for _, pod := range Placed(plan) {
		account(pod, false)
	}
	for _, left := range plan.Skipped {
		account(left.Pod, true)
		if !slices.Contains(s.skipReasons(left.Pod), left.Reason.Code) {
			faults = append(faults, fmt.Errorf("pod %s is skipped as %q, which it is not", Key(left.Pod), left.Reason.Code))
		}
	}
	for _, left := range plan.Unschedulable {
		account(left.Pod, false)
		if left.Reason.Code == "" || left.Reason.String() == "" {
			faults = append(faults, fmt.Errorf("pod %s is unschedulable with no reason", Key(left.Pod)))
		}
	}
	for key := range s.pending {
		if seen[key] != 1 {
			faults = append(faults, fmt.Errorf("pod %s appears %d times", key, seen[key]))
		}
	}
	return errors.Join(append(faults, checkOrder(plan))...)
}

// skipReasons lists the reasons for which a pod needs no node.
func (s *snapshot) skipReasons(pod *corev1.Pod) []packing.ReasonCode {
	var reasons []packing.ReasonCode
	for code, applies := range map[packing.ReasonCode]bool{
		packing.ReasonFinished:  isFinished(pod),
		packing.ReasonDeleting:  pod.DeletionTimestamp != nil,
		packing.ReasonGated:     len(pod.Spec.SchedulingGates) > 0,
		packing.ReasonDaemon:    daemonSetOf(pod) != "",
		packing.ReasonNominated: s.isNominated(pod),
	} {
		if applies {
			reasons = append(reasons, code)
		}
	}
	slices.Sort(reasons)
	return reasons
}

// isNominated reports whether a pod waits for a node that is there to stay.
func (s *snapshot) isNominated(pod *corev1.Pod) bool {
	node := s.node(pod.Status.NominatedNodeName)
	return pod.Spec.NodeName == "" && node != nil && !s.isLeaving(node)
}

func checkOrder(plan *packing.Plan) error {
	surplus := map[types.NamespacedName]int{}
	for _, pod := range plan.Order {
		surplus[Key(pod)]++
	}
	for _, pod := range Placed(plan) {
		surplus[Key(pod)]--
	}
	for key, count := range surplus {
		if count != 0 {
			return fmt.Errorf("pod %s is not in Order as often as it is placed", key)
		}
	}
	return nil
}

// checkShape checks that the plan refers only to things that exist.
func (s *snapshot) checkShape(plan *packing.Plan) error {
	for i, node := range plan.Nodes {
		if pool := s.pool(node.Pool); pool == nil || pool.NodeClass != node.NodeClass {
			return fmt.Errorf("node %d: there is no pool %q of class %q", i, node.Pool, node.NodeClass)
		}
		if node.InstanceType == nil || len(node.Alternatives) == 0 {
			return fmt.Errorf("node %d has no instance type", i)
		}
		for _, alternative := range node.Alternatives {
			if alternative.InstanceType == nil || len(alternative.Offerings) == 0 {
				return fmt.Errorf("node %d has an empty alternative", i)
			}
		}
	}
	hosts, seen := s.existingHosts(), map[*Host]bool{}
	for _, node := range plan.Existing {
		host := hostOf(hosts, node)
		if host == nil || seen[host] || len(node.Pods) == 0 {
			return fmt.Errorf("existing node %q (%s) is unknown, leaving, listed twice or given no pods", node.Name, node.ProviderID)
		}
		seen[host] = true
	}
	return nil
}

// checkRequests checks that each requested node is planned or reported.
func (s *snapshot) checkRequests(plan *packing.Plan) error {
	for _, request := range s.NodeRequests {
		count := 0
		for _, node := range plan.Nodes {
			if node.Request == request.Name {
				count++
			}
		}
		for _, unmet := range plan.Unmet {
			if unmet.Name == request.Name {
				count += unmet.Missing
			}
		}
		if count != request.Count {
			return fmt.Errorf("request %s is for %d nodes, but %d are planned or missing", request.Name, request.Count, count)
		}
	}
	return nil
}
