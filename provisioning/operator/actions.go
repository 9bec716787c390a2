package operator

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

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

// carryOut does what the round decided. Every call names a UID or a resource
// version, so none can hit an object that has changed since the snapshot.
func (a *actor) carryOut(ctx context.Context, actions provisioning.Actions) error {
	return errors.Join(
		each("update a node", actions.UpdateNodes, func(update provisioning.NodeUpdate) error {
			return a.client.Patch(ctx, update.New, client.MergeFromWithOptions(update.Old, client.MergeFromWithOptimisticLock{}))
		}),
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
		a.terminate(ctx, actions.Terminate),
		each("delete a node", actions.DeleteNodes, func(node *corev1.Node) error {
			return a.client.Delete(ctx, node, client.Preconditions{UID: &node.UID})
		}),
		each("update a ProvisioningRequest", actions.UpdateRequests, func(update provisioning.RequestUpdate) error {
			return updateRequest(ctx, a.client, update)
		}),
	)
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

// terminate does not take the cache's word that an instance has no Node.
func (a *actor) terminate(ctx context.Context, proposals []provisioning.Termination) error {
	var nodes corev1.NodeList
	if slices.ContainsFunc(proposals, func(t provisioning.Termination) bool { return t.Node == nil }) {
		if err := a.client.List(ctx, &nodes); err != nil {
			return fmt.Errorf("list nodes before a termination: %w", err)
		}
	}
	return a.gate.pass(ctx, a.provisioner, slices.DeleteFunc(slices.Clone(proposals), func(t provisioning.Termination) bool {
		return t.Node == nil && slices.ContainsFunc(nodes.Items, func(node corev1.Node) bool { return node.Spec.ProviderID == t.ProviderID })
	}))
}
