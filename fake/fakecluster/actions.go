package fakecluster

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/fake/internal/scheduler"
	"github.com/fleetpack/fleetpack/provisioning"
)

// Apply carries out the actions that are for the API server, which are all but Terminate.
// Like a client, it passes over one whose object has gone, an update of a Node that has
// changed since, a binding of a pod that has a scheduling gate, and an eviction that a budget refuses.
//
// The error names each binding that a kubelet would reject. Such a pod stays pending,
// and the other actions are carried out.
func (c *Cluster) Apply(actions provisioning.Actions) (err error) {
	c.edit(func() {
		nodes := c.nodeIndex()
		for _, update := range actions.UpdateNodes {
			if i, exists := nodes[update.Old.Name]; exists && reflect.DeepEqual(c.Nodes[i], update.Old) {
				c.Nodes[i] = update.New
			}
		}
		err = c.bindAll(actions.Bind, nodes)
		c.startPods()
		find := c.podFinder()
		for n, pod := range slices.Concat(actions.Evict, actions.DeletePods) {
			if i, exists := find(pod); exists && c.Pods[i].DeletionTimestamp == nil && (n >= len(actions.Evict) || c.mayEvict(c.Pods[i])) {
				c.evictions++
				c.stop(i, c.nodeOf(c.Pods[i], nodes))
			}
		}
		for _, node := range actions.DeleteNodes {
			c.deleteNode(node)
		}
	})
	c.updateBudgets()
	c.updateRequests(actions.UpdateRequests)
	return err
}

func (c *Cluster) updateRequests(updates []provisioning.RequestUpdate) {
	c.ProvisioningRequests = slices.Clone(c.ProvisioningRequests)
	for _, update := range updates {
		for i, request := range c.ProvisioningRequests {
			if request.Namespace == update.Request.Namespace && request.Name == update.Request.Name {
				c.ProvisioningRequests[i].Conditions = update.Conditions
			}
		}
	}
}

func (c *Cluster) bindAll(bindings []provisioning.Binding, nodes map[string]int) error {
	if len(bindings) == 0 {
		return nil
	}
	var errs []error
	s, find := c.scheduler(), c.podFinder()
	for _, binding := range bindings {
		i, exists := find(binding.Pod)
		if _, nodeExists := nodes[binding.NodeName]; !exists || !nodeExists || !waits(c.Pods[i]) || len(c.Pods[i].Spec.SchedulingGates) > 0 {
			continue
		}
		if refusal := s.Admit(c.Pods[i], binding.NodeName); refusal != "" {
			errs = append(errs, fmt.Errorf("fake cluster: pod %s is bound to %s, a node with %s", nameOf(binding.Pod), binding.NodeName, refusal))
		} else {
			c.bind(i, binding.NodeName)
		}
	}
	return errors.Join(errs...)
}

// podFinder finds the pods that are in Pods now, by name and UID, for as long as they stay.
func (c *Cluster) podFinder() func(*corev1.Pod) (int, bool) {
	var index map[types.NamespacedName]int
	return func(pod *corev1.Pod) (int, bool) {
		if index == nil {
			index = make(map[types.NamespacedName]int, len(c.Pods))
			for i, each := range c.Pods {
				index[nameOf(each)] = i
			}
		}
		i, exists := index[nameOf(pod)]
		return i, exists && c.Pods[i] != nil && c.Pods[i].UID == pod.UID
	}
}

func nameOf(pod *corev1.Pod) types.NamespacedName {
	return types.NamespacedName{Namespace: scheduler.Namespace(pod), Name: pod.Name}
}

func (c *Cluster) deleteNode(node *corev1.Node) {
	at := slices.IndexFunc(c.Nodes, func(own *corev1.Node) bool { return own.Name == node.Name && own.UID == node.UID })
	if at < 0 {
		return
	}
	c.countLost(c.Nodes[at])
	c.Nodes = slices.Delete(c.Nodes, at, at+1)
	c.dropSlices(node.Name)
	for i, pod := range c.Pods {
		if pod != nil && pod.Spec.NodeName == node.Name {
			c.remove(i)
		}
	}
}
