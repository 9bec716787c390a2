package provisioning

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

const (
	// maxPasses bounds the plans that one round launches.
	maxPasses = 12
	// launchLimitRest is how long a pod that has reached its limit waits for one more node.
	launchLimitRest = time.Hour
	// settleQuiet is how long new nodes must get no pod before the scheduler is taken
	// to be done with them, and settleLimit the longest that a pod waits for that.
	settleQuiet = 3 * time.Second
	settleLimit = 30 * time.Second
	// clockSkew allows for the API server's clock against the cloud's.
	clockSkew = time.Minute
)

func (r *round) planAndLaunch(ctx context.Context) {
	for range maxPasses {
		plan := r.plan(ctx)
		if plan == nil {
			return
		}
		r.record(plan)
		if !r.launchNodes(ctx, plan.Nodes).fellShort || ctx.Err() != nil {
			return
		}
	}
	r.wakeIn(soon)
}

func (r *round) record(plan *packing.Plan) {
	r.result.Plan = cmp.Or(r.result.Plan, plan)
	r.result.Skipped, r.result.Unschedulable, r.result.Unmet = plan.Skipped, plan.Unschedulable, plan.Unmet
	if len(plan.Nodes) > 0 {
		r.emit(Event{Kind: EventPlanned, Message: fmt.Sprintf("planned %s at %s", counted(len(plan.Nodes), "node"), plan.Cost)})
	}
	if len(r.spotFailures) > 0 && len(plan.Unschedulable)+len(plan.Unmet) > 0 {
		r.wakeIn(pollInterval) // There may be spot types left to try.
	}
}

func counted(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}

// plan packs, and packs again for as long as the plan buys for a pod that must not
// have a new node. Such pods take part at first, since they may use what exists.
func (r *round) plan(ctx context.Context) *packing.Plan {
	for attempt := 0; ; attempt++ {
		input, unmet := r.input()
		plan, err := packIfNeeded(ctx, input)
		if err != nil {
			r.fail("plan", err)
			return nil
		}
		if r.deferPods(plan, attempt) || r.deferHeadroom(plan) || r.cancelUnfitRetirements(plan) {
			continue
		}
		for key, record := range r.pods {
			if record.headroom || r.podByKey[key] != nil {
				record.place = place{}
			}
		}
		r.assignExisting(plan.Existing)
		plan.Unmet = append(plan.Unmet, unmet...)
		r.explain(plan)
		return plan
	}
}

// packIfNeeded spares a cluster at rest the work of reading all its pods and types.
func packIfNeeded(ctx context.Context, input packing.Input) (*packing.Plan, error) {
	pending := slices.ContainsFunc(input.Cluster.Pods, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" })
	if !pending && len(input.Leaving)+len(input.Templates)+len(input.NodeRequests) == 0 {
		return &packing.Plan{}, nil
	}
	return packing.Pack(ctx, input)
}

// input is the snapshot with all that we remember, and the requests that must wait.
func (r *round) input() (packing.Input, []packing.UnmetRequest) {
	input := packing.Input{
		Cluster: r.snapshot.Cluster, Pools: slices.Clone(r.snapshot.Pools), InstanceTypes: r.availableTypes(),
		Templates: r.activeTemplates(), Assignments: r.assignments(), Leaving: r.leavingNodes(),
		OwnerID: r.ownerID, Now: r.now, Options: r.options.Packing,
	}
	input.Cluster.Pods = r.visible
	if len(r.deferred) > 0 {
		input.Cluster.Pods = slices.DeleteFunc(slices.Clone(r.visible), func(pod *corev1.Pod) bool {
			_, deferred := r.deferred[keyOf(pod)]
			return deferred
		})
	}
	if !r.settled() || len(input.Templates) > 0 && len(r.inheritedBooting()) > 0 {
		input.Templates = nil
	}
	input.Cluster.Nodes = make([]*corev1.Node, 0, len(r.snapshot.Cluster.Nodes))
	for _, node := range r.snapshot.Cluster.Nodes {
		if m := r.machineOf[node]; m != nil {
			node = r.labelled(m)
		}
		if node != nil {
			input.Cluster.Nodes = append(input.Cluster.Nodes, node)
		}
	}
	for i := range input.Pools {
		if r.paused(input.Pools[i].Name) {
			input.Pools[i].Limits = corev1.ResourceList{packing.ResourceNodes: resource.Quantity{}}
		}
	}
	for _, m := range r.sortedMachines() {
		if launching, ok := r.asLaunching(m); ok {
			input.Launching = append(input.Launching, launching)
		}
	}
	var unmet []packing.UnmetRequest
	input.NodeRequests, unmet = r.nodeRequests()
	return input, unmet
}

func (r *round) asLaunching(m *machine) (packing.LaunchingNode, bool) {
	instanceType, booting := r.typeOf(m), r.booting(m)
	if r.pools[m.pool] == nil || !m.staying() || m.node != nil && (!booting || m.node.Spec.ProviderID == "") {
		return packing.LaunchingNode{}, false
	}
	if instanceType == nil {
		if m.node != nil {
			return packing.LaunchingNode{}, false
		}
		instanceType = &instancetypes.InstanceType{Name: m.instance.InstanceType}
	}
	if !booting {
		// An instance that lacks its Node has no room, and still counts against the limits.
		instanceType = &instancetypes.InstanceType{Name: instanceType.Name, Labels: instanceType.Labels, Capacity: instanceType.Capacity}
	}
	return packing.LaunchingNode{
		ProviderID: m.id, Pool: m.pool, InstanceType: instanceType, Offering: r.offeringOf(m), Labels: r.plannedLabels(m),
	}, true
}

func (r *round) inheritedBooting() []*machine {
	return slices.DeleteFunc(r.sortedMachines(), func(m *machine) bool { return !m.inherited || !r.booting(m) })
}

// deferPods takes the pods that must not have a new node out of the round, and
// reports whether the plan had any.
func (r *round) deferPods(plan *packing.Plan, attempt int) (found bool) {
	if len(plan.Nodes) == 0 {
		return false
	}
	var inherited []expectedNode
	for _, m := range r.inheritedBooting() {
		inherited = append(inherited, r.expect(m))
	}
	check := func(pod *corev1.Pod, limited bool) {
		_, known := r.deferred[keyOf(pod)]
		if pod = r.podByKey[keyOf(pod)]; pod == nil || known {
			return
		}
		if reason, wait := r.reasonToWait(pod, limited, inherited); wait {
			r.deferred[keyOf(pod)], found = reason, true
		}
	}
	for _, node := range plan.Nodes {
		for _, pod := range node.Pods {
			check(pod, len(r.pools[node.Pool].Limits) > 0)
		}
	}
	// Each new plan may push other such pods off the existing nodes. Keep the places
	// that they have, and if that does not end it, let all of them wait.
	if found {
		r.assignExisting(plan.Existing)
	}
	if found && attempt >= 3 {
		for _, pod := range plan.Order {
			check(pod, false)
		}
	}
	return found
}

// reasonToWait says why no node may be bought for the pod yet. limited is true for
// a pool with limits, which instances that are not listed yet may have used up.
func (r *round) reasonToWait(pod *corev1.Pod, limited bool, inherited []expectedNode) (packing.Reason, bool) {
	wait := func(code packing.ReasonCode, message string) (packing.Reason, bool) {
		return packing.Reason{Code: code, Temporary: true, Message: message}, true
	}
	created, record := pod.CreationTimestamp.Time, r.pods[keyOf(pod)]
	// A new pod that needs a second node may have lost its first to an older pod, whose own is yet to be listed.
	exposed := limited || !created.After(r.startedAt) || record != nil && record.launches > 0
	if r.listedAt.IsZero() || !r.settled() && !created.IsZero() && exposed {
		r.wakeAt(r.startedAt.Add(r.options.ListingLag))
		return wait(ReasonRestart, restartMessage)
	}
	if slices.ContainsFunc(inherited, func(node expectedNode) bool { return node.mayBeFor(pod) }) {
		return wait(ReasonRestart, "waiting for nodes that were launched before a restart")
	}
	if record != nil && r.scrambling(record) {
		return wait(ReasonSettling, "waiting for the scheduler to finish filling the new nodes")
	}
	return r.launchLimit(record)
}

// launchLimit reports whether the pod has had all the nodes that it gets for now.
func (r *round) launchLimit(record *podRecord) (packing.Reason, bool) {
	if record == nil || record.launches < r.options.MaxLaunchesPerPod || r.elapsed(record.launchedAt, launchLimitRest) {
		return packing.Reason{}, false
	}
	return packing.Reason{Code: ReasonLaunchLimit, Temporary: true, Message: fmt.Sprintf("still pending after %s launched for it; the next is at %s",
		counted(record.launches, "node"), record.launchedAt.Add(launchLimitRest).UTC().Format(time.RFC3339))}, true
}

// scrambling reports whether the pod lost its place to the scheduler, which is still
// at work. One plan for all that it strands is cheaper than one for each few.
func (r *round) scrambling(record *podRecord) bool {
	m := record.launchedOn
	if m == nil || !m.staying() || m.node == nil || m.held() || r.elapsed(r.filledAt, settleQuiet) {
		return false
	}
	if record.displacedAt.IsZero() {
		record.displacedAt = r.now
	}
	r.wakeAt(r.filledAt.Add(settleQuiet))
	return !r.elapsed(record.displacedAt, settleLimit)
}

const restartMessage = "waiting until the cloud lists what an earlier process may have launched (see Options.ListingLag and FirstStart)"

// expectedNode is an inherited machine as it will be. Its pods are not on record.
type expectedNode struct {
	node   corev1.Node
	bornAt time.Time
	// known is false if we have nothing but the pool to go by.
	known bool
}

func (r *round) expect(m *machine) expectedNode {
	expected := expectedNode{bornAt: m.bornAt}
	expected.node.Labels = r.expectedLabels(m)
	if pool := r.pools[m.pool]; pool != nil {
		expected.node.Spec.Taints = pool.Taints
	}
	if instanceType := r.typeOf(m); instanceType != nil {
		expected.node.Status.Allocatable, expected.known = instanceType.Allocatable, true
	}
	return expected
}

// mayBeFor reports whether the node can have been launched for the pod.
func (e expectedNode) mayBeFor(pod *corev1.Pod) bool {
	if pod.CreationTimestamp.After(e.bornAt.Add(clockSkew)) || !tolerates(&pod.Spec, e.node.Spec.Taints) {
		return false
	}
	return !e.known || selects(pod, &e.node) && len(shortfall(requestsOf(pod), e.node.Status.Allocatable)) == 0
}

func selects(pod *corev1.Pod, node *corev1.Node) bool {
	matches, err := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
	return matches && err == nil
}

func requestsOf(pod *corev1.Pod) corev1.ResourceList {
	return resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
}

// explain adds the deferred pods to a plan, and names a pause as what it is.
func (r *round) explain(plan *packing.Plan) {
	for i := range plan.Unschedulable {
		r.explainPause(&plan.Unschedulable[i].Reason)
	}
	for i := range plan.Unmet {
		r.explainPause(&plan.Unmet[i].Reason)
	}
	deferred := slices.Clone(r.restingHeadroom)
	for key, reason := range r.deferred {
		deferred = append(deferred, packing.LeftOut{Pod: r.podByKey[key], Reason: reason})
	}
	slices.SortFunc(deferred, func(a, b packing.LeftOut) int {
		return cmp.Or(strings.Compare(a.Pod.Namespace, b.Pod.Namespace), strings.Compare(a.Pod.Name, b.Pod.Name))
	})
	for _, left := range deferred {
		if left.Reason.Code != ReasonLaunchLimit {
			plan.Skipped = append(plan.Skipped, left)
		} else {
			plan.Unschedulable = append(plan.Unschedulable, left)
		}
	}
}

// explainPause rewrites the limit of zero by which input pauses a pool.
func (r *round) explainPause(reason *packing.Reason) {
	for i, pool := range reason.Pools {
		miss := slices.IndexFunc(pool.Misses, func(miss packing.Miss) bool { return miss.Code == packing.ReasonLimit })
		if miss < 0 || !r.paused(pool.Pool) {
			continue
		}
		pool.Misses = slices.Clone(pool.Misses)
		pool.Misses[miss].Code, pool.Misses[miss].Message = ReasonPoolPaused, r.poolHealth[pool.Pool].cause
		reason.Pools = slices.Clone(reason.Pools)
		reason.Pools[i], reason.Temporary = pool, true
		if i == 0 && reason.Code == packing.ReasonLimit {
			reason.Code = ReasonPoolPaused
		}
	}
}
