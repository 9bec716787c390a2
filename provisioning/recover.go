package provisioning

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/eviction"
	"github.com/fleetpack/fleetpack/packing"
)

// recoverPlan finds out which pods an earlier process meant for the nodes that are
// still launching. Filling those nodes anew would leave a few pods over, but Pack
// is pure: given the cluster as it was, it makes the same plan again. Where the
// cluster has changed, fewer nodes match and the rest are filled anew.
func (r *round) recoverPlan(ctx context.Context) {
	machines := slices.DeleteFunc(r.inheritedBooting(), func(m *machine) bool {
		return m.instance == nil || r.requestName(m.pool, m.intent.request) != ""
	})
	if !slices.ContainsFunc(machines, func(m *machine) bool { return !m.recovered }) {
		return
	}
	plan, err := packIfNeeded(ctx, r.inputBefore(machines))
	if err != nil {
		return // The round's own plan meets the same error, and reports it.
	}
	for _, m := range machines {
		m.recovered = true
	}
	r.assignExisting(plan.Existing)
	nodes := slices.Clone(plan.Nodes)
	for _, matches := range []func(packing.Node, *machine) bool{r.runsPodOf, isFirstChoice, isAlternative} {
		nodes = slices.DeleteFunc(nodes, func(node packing.Node) bool {
			labels := r.openLabels(node)
			i := slices.IndexFunc(machines, func(m *machine) bool {
				return m.pool == node.Pool && matches(node, m) && maps.Equal(m.intent.labels, labels)
			})
			if i < 0 {
				return false
			}
			for _, pod := range node.Pods {
				r.assign(pod, place{machine: machines[i]})
			}
			machines = slices.Delete(machines, i, i+1)
			return true
		})
	}
}

// inputBefore returns the input without the machines, and without the pods that came after them.
func (r *round) inputBefore(machines []*machine) packing.Input {
	ids, names := map[string]bool{}, map[string]bool{}
	var launchedAt time.Time
	for _, m := range machines {
		ids[m.id] = true
		if m.node != nil {
			names[m.node.Name] = true
		}
		if m.bornAt.After(launchedAt) {
			launchedAt = m.bornAt
		}
	}
	input, _ := r.input()
	input.NodeRequests, input.Templates = nil, r.snapshot.Templates
	maps.DeleteFunc(input.Assignments, func(_ types.NamespacedName, id string) bool { return ids[id] || names[id] })
	input.Launching = slices.DeleteFunc(input.Launching, func(node packing.LaunchingNode) bool { return ids[node.ProviderID] })
	input.Cluster.Nodes = slices.DeleteFunc(input.Cluster.Nodes, func(node *corev1.Node) bool { return names[node.Name] })
	input.Cluster.Pods = nil
	for _, pod := range r.visible {
		if names[pod.Spec.NodeName] {
			if !eviction.Needed(pod) {
				continue
			}
			pod = new(*pod)
			pod.Spec.NodeName, pod.Status = "", corev1.PodStatus{}
		}
		if pod.Spec.NodeName != "" || !pod.CreationTimestamp.After(launchedAt) {
			input.Cluster.Pods = append(input.Cluster.Pods, pod)
		}
	}
	return input
}

func (r *round) runsPodOf(node packing.Node, m *machine) bool {
	if !m.held() || len(r.podsOn[m.node.Name]) == 0 {
		return false
	}
	return slices.ContainsFunc(node.Pods, func(planned *corev1.Pod) bool {
		pod := r.podByKey[keyOf(planned)]
		return pod != nil && pod.Spec.NodeName == m.node.Name
	})
}

func isFirstChoice(node packing.Node, m *machine) bool {
	return offers(node.Alternatives[0], m.instance)
}

func isAlternative(node packing.Node, m *machine) bool {
	return slices.ContainsFunc(node.Alternatives, func(a instancetypes.Alternative) bool { return offers(a, m.instance) })
}

// offers leaves the capacity type aside: the launch may have been a fallback from spot.
func offers(alternative instancetypes.Alternative, instance *cloudprovider.Instance) bool {
	return alternative.InstanceType.Name == instance.InstanceType &&
		slices.ContainsFunc(alternative.Offerings, func(o instancetypes.Offering) bool { return o.Zone == instance.Zone })
}
