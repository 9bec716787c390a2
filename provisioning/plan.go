package provisioning

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing"
)

// maxPasses bounds the plans that one round launches.
const maxPasses = 12

func (r *round) planAndLaunch(ctx context.Context) {
	for range maxPasses {
		plan := r.plan(ctx)
		if plan == nil {
			return
		}
		r.record(plan)
		nodes := admitted(plan.Nodes, r.joining.gate())
		if !r.launchGangsFirst(ctx, nodes) && (len(nodes) == len(plan.Nodes) || r.launcher.throttled.Active(r.view.Now)) || ctx.Err() != nil {
			return
		}
	}
	r.out.wakeIn(soon)
}

func (r *round) launch(ctx context.Context, nodes []packing.Node) outcome {
	result := r.launcher.launch(ctx, r.view, r.out, r.tracker, nodes, r.gangs.planned)
	for i, m := range result.machines {
		if m != nil {
			r.assignments.assign(place{machine: m}, nodes[i].Pods...)
		}
	}
	r.book(result)
	return result
}

func (r *round) record(plan *packing.Plan) {
	result := &r.out.result
	result.Plan, r.latestPlan = cmp.Or(result.Plan, plan), plan
	result.Skipped, result.Unschedulable, result.Unmet = plan.Skipped, plan.Unschedulable, plan.Unmet
	if len(plan.Nodes) > 0 {
		r.out.emit(Event{Kind: EventPlanned, Price: plan.Cost, Message: fmt.Sprintf("planned %s at %s", counted(len(plan.Nodes), "node"), plan.Cost)})
	}
}

// plan packs, and packs again for as long as the plan buys for a pod that must not
// have a new node. Such pods take part at first, since they may use what exists.
func (r *round) plan(ctx context.Context) *packing.Plan {
	v, out := r.view, r.out
	for attempt := 0; ; attempt++ {
		requests, unmet := lackingNodes(v, out, r.tracker)
		plan, err := r.pack(ctx, requests)
		switch {
		case err != nil:
			out.fail("plan", err)
			return nil
		case r.bookings.withhold(plan, r.waiting):
		// Each new plan may push other such pods off the existing nodes. Keep the places
		// that they have, and if that does not end it, let all of them wait.
		case r.ration.withhold(v, out, r.tracker, plan, r.waiting, attempt >= 3):
			r.assignments.assignExisting(r.tracker, plan.Existing)
		case r.ration.withholdHeadroom(v, r.tracker, plan, r.waiting), r.joining.relent(v, plan), r.terminator.callOffUnfit(v, out, r.tracker, plan):
		default:
			if r.assignments.replace(v, r.tracker, plan); r.releasePartialGangs(plan) {
				continue // Their share of a limit is free again, and their other pods need nodes.
			}
			plan.Unmet = append(plan.Unmet, unmet...)
			r.waiting.explain(plan)
			return plan
		}
	}
}

// pack spares a cluster at rest the work of planning nothing.
func (r *round) pack(ctx context.Context, requests []packing.NodeRequest) (*packing.Plan, error) {
	v := r.view
	var templates []packing.PodTemplate
	if len(v.templates) > 0 && r.plansHeadroom() {
		for i, template := range v.templates {
			if _, waits := r.waiting.templates[i]; !waits {
				templates = append(templates, template)
			}
		}
	}
	moving := slices.ContainsFunc(r.tracker.all(), func(m *machine) bool { return !m.staying() && m.occupied(v) })
	if !moving && len(v.pending)+len(templates)+len(requests) == 0 {
		return &packing.Plan{}, nil
	}
	input := r.input()
	input.Cluster.Pods, input.Templates, input.NodeRequests = without(v.cluster.Pods, r.waiting.pods), templates, requests
	input.Growth = r.outlook.growth(v)
	return packing.Pack(ctx, input)
}

// plansHeadroom waits for the nodes that an earlier process may have bought for it. Those of a gang wait for a plan themselves.
func (r *round) plansHeadroom() bool {
	return r.tracker.settled(r.view) && !slices.ContainsFunc(r.tracker.inheritedBooting(r.view), func(m *machine) bool { return !m.intent.Gang })
}

// input is the snapshot with all that we remember. It asks for no nodes and no headroom.
func (r *round) input() packing.Input {
	v := r.view
	input := packing.Input{
		Cluster: v.cluster, Gangs: v.gangs, Pools: v.poolList, InstanceTypes: v.types.Types(),
		Unavailable: append(r.launcher.availability.unavailable(v), r.joining.unavailable(v, r.tracker)...),
		Assignments: r.assignments.byName(), Leaving: slices.Sorted(maps.Keys(r.tracker.leaving())),
		OwnerID: v.ownerID, Now: v.Time(), Options: v.options.Packing, Cache: r.cache,
	}
	input.Options.ImageArchitectures = v.images.table
	completed := map[*corev1.Node]*corev1.Node{}
	for _, m := range r.tracker.all() {
		if m.node != nil {
			if node := m.plannerNode(v); node != m.node {
				completed[m.node] = node
			}
		}
		if m.staying() && (m.node == nil || m.booting(v) && !m.anonymous() || m.phase < open && m.shifted()) {
			input.Launching = append(input.Launching, m.asLaunching(v)...)
		}
	}
	input.Cluster.Nodes = slices.Clone(v.cluster.Nodes)
	for i, node := range input.Cluster.Nodes {
		input.Cluster.Nodes[i] = cmp.Or(completed[node], node)
	}
	return input
}

// asLaunching returns the machine as a launching node, if the planner can use it as one.
func (m *machine) asLaunching(v *view) []packing.LaunchingNode {
	instanceType := m.instanceType(v)
	if instanceType == nil && m.node == nil && m.instance != nil {
		instanceType = &instancetypes.InstanceType{Name: m.instance.InstanceType}
	}
	if instanceType == nil || v.pools[m.pool] == nil {
		return nil
	}
	return []packing.LaunchingNode{{
		ProviderID: m.id, Pool: m.pool, InstanceType: instanceType, Offering: m.offering(v), Labels: m.plannedLabels(v), Closed: !m.booting(v),
	}}
}

// launchGiven launches the caller's plan, but for the nodes that would be duplicates.
func (r *round) launchGiven(ctx context.Context, plan *packing.Plan) {
	r.reviewGangs(ctx)
	r.record(plan)
	have, lacking := machinesByRequest(r.view, r.tracker), map[string]int{}
	for _, request := range r.view.requests {
		lacking[request.Name] = request.Count - len(have[request.Name])
	}
	var nodes []packing.Node
	for i, node := range plan.Nodes {
		if err := checkGiven(r.view, r.assignments, node, lacking); err != nil {
			r.out.result.Failed = append(r.out.result.Failed, Failed{Planned: []packing.Node{node}, Err: fmt.Errorf("node %d of the plan: %w", i, err)})
			r.out.wakeIn(soon)
			continue
		}
		nodes = append(nodes, node)
	}
	for _, node := range plan.Existing {
		for _, pod := range node.Pods {
			if r.assignments.placeOf(pod).name() == "" {
				r.assignments.assign(placeFor(r.tracker, node), pod)
			}
		}
	}
	if r.launchGangsFirst(ctx, r.wholeGangs(plan, nodes)) {
		r.reviewGangs(ctx)
		r.out.wakeIn(soon)
	}
}

func checkGiven(v *view, assigned *assignments, node packing.Node, lacking map[string]int) error {
	incomplete := func(a instancetypes.Alternative) bool { return a.InstanceType == nil || len(a.Offerings) == 0 }
	switch {
	case v.pools[node.Pool] == nil:
		return fmt.Errorf("pool %q is not in the snapshot", node.Pool)
	case len(node.Alternatives) == 0 || slices.ContainsFunc(node.Alternatives, incomplete):
		return errors.New("it needs Alternatives, each with an instance type and offerings")
	case slices.Contains(node.Pods, nil):
		return errors.New("one of its Pods is nil")
	}
	for _, pod := range node.Pods {
		if m := assigned.placeOf(pod).machine; m != nil && m.booting(v) {
			return fmt.Errorf("%w: pod %s has a node on its way", ErrStalePlan, kube.Name(pod))
		}
		if current := v.pods.Named(kube.Name(pod)); current != nil && current.Spec.NodeName != pod.Spec.NodeName {
			return fmt.Errorf("%w: pod %s has been bound", ErrStalePlan, kube.Name(pod))
		}
	}
	name := v.requestName(node.Pool, node.Request)
	if count, known := lacking[name]; known {
		if count <= 0 {
			return fmt.Errorf("%w: request %s has all its nodes", ErrStalePlan, name)
		}
		lacking[name]--
	}
	return nil
}
