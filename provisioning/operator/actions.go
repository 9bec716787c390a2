package operator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
	"github.com/fleetpack/fleetpack/provisioning/operator/metrics"
)

// actor carries out actions. Its client reads from the API server, not from a cache.
type actor struct {
	client      client.Client
	provisioner *provisioning.Provisioner
	gate        *terminationGate
	metrics     *metrics.Metrics
}

// carryOut does what the round decided from a snapshot with these pods. Every call names a
// UID or a resource version, so none can hit an object that has changed since. It returns
// the nodes whose update is left to the next round.
func (a *actor) carryOut(ctx context.Context, actions provisioning.Actions, pods []*corev1.Pod) ([]*corev1.Node, error) {
	outdated, err := a.updateNodes(ctx, actions.UpdateNodes)
	return outdated, errors.Join(
		err,
		each("bind a pod", actions.Bind, func(b provisioning.Binding) error {
			return a.client.SubResource("binding").Create(ctx, b.Pod, &corev1.Binding{
				ObjectMeta: metav1.ObjectMeta{Namespace: b.Pod.Namespace, Name: b.Pod.Name, UID: b.Pod.UID},
				Target:     corev1.ObjectReference{Kind: "Node", Name: b.NodeName},
			})
		}),
		each("evict a pod", actions.Evict, func(pod *corev1.Pod) error {
			err := a.client.SubResource("eviction").Create(ctx, pod, &policyv1.Eviction{
				ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
				DeleteOptions: metav1.NewPreconditionDeleteOptions(string(pod.UID)),
			})
			a.metrics.ObserveEviction(pod, err)
			return err
		}),
		each("delete a pod", actions.DeletePods, func(pod *corev1.Pod) error {
			err := a.client.Delete(ctx, pod, client.Preconditions{UID: &pod.UID})
			a.metrics.ObserveDeletion(pod, err)
			return err
		}),
		a.terminate(ctx, actions.Terminate, pods),
		each("delete a node", actions.DeleteNodes, func(node *corev1.Node) error {
			return a.client.Delete(ctx, node, client.Preconditions{UID: &node.UID})
		}),
		each("update a ProvisioningRequest", actions.UpdateRequests, func(update provisioning.RequestUpdate) error {
			return updateRequest(ctx, a.client, update)
		}),
	)
}

func (a *actor) updateNodes(ctx context.Context, updates []provisioning.NodeUpdate) (outdated []*corev1.Node, err error) {
	var mu sync.Mutex
	err = each("update a node", updates, func(update provisioning.NodeUpdate) error {
		err := a.client.Patch(ctx, update.New, client.MergeFromWithOptions(update.Old, client.MergeFromWithOptimisticLock{}))
		if err != nil {
			mu.Lock()
			defer mu.Unlock()
			outdated = append(outdated, update.Old)
		}
		return err
	})
	return outdated, err
}

// each makes the calls, a few at a time, and returns the first error that is not
// merely a lost race or a disruption budget. The next round proposes those again.
func each[T any](what string, items []T, call func(T) error) error {
	var calls errgroup.Group
	calls.SetLimit(16)
	for _, item := range items {
		calls.Go(func() error {
			err := call(item)
			if err == nil || apierrors.IsNotFound(err) || apierrors.IsConflict(err) || apierrors.IsTooManyRequests(err) {
				return nil
			}
			return fmt.Errorf("%s: %w", what, err)
		})
	}
	return calls.Wait()
}

// terminate does not take the cache's word that an instance has no Node, or a Node no more pods.
func (a *actor) terminate(ctx context.Context, proposals []provisioning.Termination, pods []*corev1.Pod) error {
	var nodes corev1.NodeList
	if slices.ContainsFunc(proposals, func(t provisioning.Termination) bool { return t.Node == nil }) {
		if err := a.client.List(ctx, &nodes); err != nil {
			return fmt.Errorf("list nodes before a termination: %w", err)
		}
	}
	proposals = slices.DeleteFunc(slices.Clone(proposals), func(t provisioning.Termination) bool {
		return t.Node == nil && slices.ContainsFunc(nodes.Items, func(node corev1.Node) bool { return node.Spec.ProviderID == t.ProviderID })
	})
	return a.gate.pass(ctx, a.provisioner, proposals, func(t provisioning.Termination) error {
		if t.Node == nil || t.Reason == packing.DisruptionGone {
			return nil
		}
		return a.checkPodsSeen(ctx, t.Node.Name, pods)
	})
}

// checkPodsSeen fails if the node has a pod that the round did not see there. The watch of
// pods can fall minutes behind that of nodes, and a node with new pods then looks drained.
func (a *actor) checkPodsSeen(ctx context.Context, node string, seen []*corev1.Pod) error {
	// A fake client refuses a field selector that it has no index for, and ignores a raw one.
	onNode := &client.ListOptions{Raw: &metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node).String()}}
	var live corev1.PodList
	if err := a.client.List(ctx, &live, onNode); err != nil {
		return fmt.Errorf("list the pods of node %s before its termination: %w", node, err)
	}
	for i := range live.Items {
		pod := &live.Items[i]
		if pod.Spec.NodeName != node || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
			continue
		}
		if !slices.ContainsFunc(seen, func(other *corev1.Pod) bool {
			return other.Spec.NodeName == node && other.UID == pod.UID && other.Name == pod.Name
		}) {
			return fmt.Errorf("node %s stays for now: it has pod %s/%s, which the cache has yet to show there", node, pod.Namespace, pod.Name)
		}
	}
	return nil
}
