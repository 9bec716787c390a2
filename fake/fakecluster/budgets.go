package fakecluster

import (
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/fleetpack/fleetpack/fake/internal/scheduler"
)

func (c *Cluster) updateBudgets() {
	c.PodDisruptionBudgets = slices.Clone(c.PodDisruptionBudgets)
	for i, budget := range c.PodDisruptionBudgets {
		if status := c.statusOf(budget); !reflect.DeepEqual(status, budget.Status) {
			c.PodDisruptionBudgets[i] = new(*budget)
			c.PodDisruptionBudgets[i].Status = status
		}
	}
}

// coverOf returns the test for the pods of a budget. One with no valid selector has none.
func coverOf(budget *policyv1.PodDisruptionBudget) func(*corev1.Pod) bool {
	selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
	return func(pod *corev1.Pod) bool {
		return err == nil && scheduler.Namespace(pod) == scheduler.Namespace(budget) && selector.Matches(labels.Set(pod.Labels))
	}
}

// statusOf takes the pods that their controllers want for the scale of the workload.
// A budget whose number cannot be read allows nothing.
func (c *Cluster) statusOf(budget *policyv1.PodDisruptionBudget) policyv1.PodDisruptionBudgetStatus {
	status, covers := policyv1.PodDisruptionBudgetStatus{ObservedGeneration: budget.Generation}, coverOf(budget)
	for _, pod := range c.Pods {
		if pod != nil && covers(pod) && c.wanted(pod) {
			if status.ExpectedPods++; active(pod) && podReady(pod) {
				status.CurrentHealthy++
			}
		}
	}
	var desired int
	var err error
	if expected := int(status.ExpectedPods); budget.Spec.MaxUnavailable != nil {
		desired, err = intstr.GetScaledValueFromIntOrPercent(budget.Spec.MaxUnavailable, expected, true)
		desired = max(expected-desired, 0)
	} else if budget.Spec.MinAvailable != nil {
		desired, err = intstr.GetScaledValueFromIntOrPercent(budget.Spec.MinAvailable, expected, true)
	}
	if status.DesiredHealthy = int32(desired); err == nil {
		status.DisruptionsAllowed = max(status.CurrentHealthy-status.DesiredHealthy, 0)
	}
	return status
}

// mayEvict follows the eviction API.
func (c *Cluster) mayEvict(pod *corev1.Pod) bool {
	budgets := slices.DeleteFunc(slices.Clone(c.PodDisruptionBudgets), func(budget *policyv1.PodDisruptionBudget) bool { return !coverOf(budget)(pod) })
	if len(budgets) == 0 || !active(pod) || pod.Status.Phase == corev1.PodPending {
		return true
	}
	if len(budgets) > 1 {
		return false
	}
	status, policy := c.statusOf(budgets[0]), budgets[0].Spec.UnhealthyPodEvictionPolicy
	unhealthyMayGo := policy != nil && *policy == policyv1.AlwaysAllow || status.DesiredHealthy > 0 && status.CurrentHealthy >= status.DesiredHealthy
	return status.DisruptionsAllowed > 0 || !podReady(pod) && unhealthyMayGo
}
