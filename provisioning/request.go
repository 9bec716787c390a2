package provisioning

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

// maxNodesPerRequest keeps one request well within what a cloud launches in a burst.
const maxNodesPerRequest = 500

// group makes one launch for each set of like nodes.
func (r *round) group(nodes []packing.Node) []*launch {
	var launches []*launch
	candidates := map[string][]*launch{}
	for index, node := range nodes {
		intent := r.intentOf(node)
		first := node.Alternatives[0]
		key := fmt.Sprintf("%q %q %v %s %v", node.Pool, node.NodeClass, intent, first.InstanceType.Name, first.Offerings)
		at := slices.IndexFunc(candidates[key], func(l *launch) bool {
			return len(l.slots) < maxNodesPerRequest && sameAlternatives(l.request.Alternatives, node.Alternatives)
		})
		if at < 0 {
			at = len(candidates[key])
			l := &launch{request: r.requestFor(node, intent), claimed: map[string]bool{}}
			candidates[key], launches = append(candidates[key], l), append(launches, l)
		}
		l := candidates[key][at]
		l.slots = append(l.slots, &slot{planned: node, index: index})
		l.request.Count++
	}
	return launches
}

func sameAlternatives(a, b []instancetypes.Alternative) bool {
	return slices.EqualFunc(a, b, func(a, b instancetypes.Alternative) bool {
		return a.InstanceType.Name == b.InstanceType.Name && slices.Equal(a.Offerings, b.Offerings)
	})
}

// openLabels returns the node's labels that are not the same for all of its pool.
func (r *round) openLabels(node packing.Node) map[string]string {
	labels := maps.Clone(node.Labels)
	for key := range r.poolLabels(node.Pool) {
		delete(labels, key)
	}
	return labels
}

func (r *round) intentOf(node packing.Node) intent {
	i := intent{poolRevision: revisionOf(r.pools[node.Pool]), labels: r.openLabels(node)}
	if !r.static(node.Pool) {
		i.request = node.Request
	}
	needs := []corev1.ResourceList{}
	for _, request := range r.snapshot.Ensure {
		if request.Name == node.Request {
			needs = append(needs, request.Resources)
		}
	}
	i.devices = devicesIn(append(needs, node.Requested)...)
	return i
}

// devicesIn returns, sorted, the extended resources that the lists ask for.
func devicesIn(lists ...corev1.ResourceList) []corev1.ResourceName {
	var devices []corev1.ResourceName
	for _, list := range lists {
		for name, amount := range list {
			if isDevice(name) && amount.Sign() > 0 {
				devices = append(devices, name)
			}
		}
	}
	slices.Sort(devices)
	return slices.Compact(devices)
}

func (r *round) requestFor(node packing.Node, intent intent) cloudprovider.LaunchRequest {
	pool := r.pools[node.Pool]
	var taints []corev1.Taint
	for _, taint := range slices.Concat(pool.Taints, pool.StartupTaints) {
		taints = withTaint(taints, taint)
	}
	if r.options.HandOver {
		taints = withTaint(taints, noSchedule(TaintHolding))
	}
	return cloudprovider.LaunchRequest{
		Owner: r.options.Owner, Key: cloudprovider.LaunchKey(strings.ToLower(rand.Text())),
		Pool: node.Pool, NodeClass: node.NodeClass, Alternatives: node.Alternatives,
		Labels: r.poolLabels(node.Pool), Taints: taints, Devices: intent.devices, Notes: intent.notes(),
	}
}

// launchGiven launches the caller's plan, but for the nodes that would be duplicates.
func (r *round) launchGiven(ctx context.Context, plan *packing.Plan) {
	r.record(plan)
	requests, _ := r.requests()
	have, lacking := r.machinesByRequest(), map[string]int{}
	for _, request := range requests {
		lacking[request.Name] = request.Count - len(have[request.Name])
	}
	var nodes []packing.Node
	for i, node := range plan.Nodes {
		if err := r.checkGiven(node, lacking); err != nil {
			r.result.Failed = append(r.result.Failed, Failed{Planned: []packing.Node{node}, Err: fmt.Errorf("node %d of the plan: %w", i, err)})
			r.wakeIn(soon)
			continue
		}
		nodes = append(nodes, node)
	}
	for _, node := range plan.Existing {
		for _, pod := range node.Pods {
			if r.placeOf(pod).name() == "" {
				r.assign(pod, r.placeFor(node))
			}
		}
	}
	if r.launchNodes(ctx, nodes).fellShort {
		r.wakeIn(soon)
	}
}

func (r *round) checkGiven(node packing.Node, lacking map[string]int) error {
	incomplete := func(a instancetypes.Alternative) bool { return a.InstanceType == nil || len(a.Offerings) == 0 }
	switch {
	case r.pools[node.Pool] == nil:
		return fmt.Errorf("pool %q is not in the snapshot", node.Pool)
	case len(node.Alternatives) == 0 || slices.ContainsFunc(node.Alternatives, incomplete):
		return errors.New("it needs Alternatives, each with an instance type and offerings")
	case slices.Contains(node.Pods, nil):
		return errors.New("one of its Pods is nil")
	}
	for _, pod := range node.Pods {
		if m := r.placeOf(pod).machine; m != nil && r.booting(m) {
			return fmt.Errorf("%w: pod %s has a node on its way", ErrStalePlan, keyOf(pod))
		}
		if current := r.podByKey[keyOf(pod)]; current != nil && current.Spec.NodeName != pod.Spec.NodeName {
			return fmt.Errorf("%w: pod %s has been bound", ErrStalePlan, keyOf(pod))
		}
	}
	name := r.requestName(node.Pool, node.Request)
	if count, known := lacking[name]; known {
		if count <= 0 {
			return fmt.Errorf("%w: request %s has all its nodes", ErrStalePlan, name)
		}
		lacking[name]--
	}
	return nil
}
