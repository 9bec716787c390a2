package packing

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/eviction"
	"github.com/fleetpack/fleetpack/packing/internal/rehearsal"
)

// weigh makes a trial that saves the minimum and leaves the scheduler enough room.
//
// Evicted pods are placed by the scheduler, not by the plan. If it strands one, a
// node is bought for it, which can undo the saving and start the same move again.
func (s *shrinkSearch) weigh(ctx context.Context, nodes []*shrinkNode) (*shrinkTrial, error) {
	tight, err := s.trySaving(ctx, nodes)
	if err != nil || len(tight.blockers) > 0 {
		return tight, err
	}
	pod := s.stage(tight).stranded()
	if pod == nil {
		return tight, nil
	}
	if requests := s.roomier(tight); requests != nil {
		trial, err := s.trySaving(ctx, nodes, requests...)
		if err != nil || len(trial.blockers) == 0 && s.stage(trial).stranded() == nil {
			return trial, err
		}
	}
	if len(nodes) <= 2 {
		kept := *tight
		s.tight = append(s.tight, &kept)
	}
	tight.block(BlockedNoRoom, "the pods fit so tightly that the scheduler could leave pod %s without room", eviction.Name(pod))
	tight.blockers[0].Pod = pod
	return tight, nil
}

func (s *shrinkSearch) trySaving(ctx context.Context, nodes []*shrinkNode, extra ...NodeRequest) (*shrinkTrial, error) {
	s.plans--
	trial, err := s.try(ctx, nodes, DisruptionUnderutilized, extra...)
	if err != nil {
		return nil, err
	}
	for i := range trial.Replacements {
		trial.Replacements[i].Request = ""
	}
	if len(trial.blockers) == 0 {
		s.secureSaving(trial)
	}
	return trial, nil
}

// venture takes the most promising tight fit, as a last resort. The cheapest plans
// sort pods by shape, which the scheduler does not, so safe moves alone can come to
// rest far above them. Within a tenth of a fresh plan, the cluster is left alone.
func (s *shrinkSearch) venture(ctx context.Context) error {
	if s.options.AvoidTightFits || s.world.moved || len(s.tight) == 0 || len(s.queue) > shrinkMaxNodes {
		return nil
	}
	all, err := s.try(ctx, s.queue, DisruptionUnderutilized)
	if err != nil {
		return err
	}
	all.tally()
	for _, blocker := range all.blockers {
		all.Saving -= s.byID[blocker.Node].price()
	}
	if all.Saving*10 < all.price() {
		return nil
	}
	var best *shrinkTrial
	var most instancetypes.Price
	for _, trial := range s.tight {
		if saving := s.likelySaving(trial); saving > most {
			best, most = trial, saving
		}
	}
	if best != nil {
		best.Message += ", in a tight fit"
		s.accept(best)
	}
	return nil
}

// likelySaving is zero unless the bill falls in some order of the rehearsal, even with
// nodes bought for the stranded pods. It takes off half of their mean worth: the room
// that they failed to use stays free, and later moves win some of it back.
func (s *shrinkSearch) likelySaving(t *shrinkTrial) instancetypes.Price {
	stage := s.stage(t)
	pool, model, daemons := s.modelFor(t)
	shapes := s.shapesLike(pool, model.InstanceType, model.Offering.CapacityType)
	var sum instancetypes.Price
	var hopeful bool
	shortfalls := rehearsal.NewDrain(stage.guests).Shortfalls(stage.hosts)
	for _, left := range shortfalls {
		sum += min(instancetypes.Price(rehearsal.Worth(shapes, left)), t.price())
		hopeful = hopeful || left.Pods == 0 || len(rehearsal.Mixes(shapes, daemons, left, int64(t.Saving-1))) > 0
	}
	if !hopeful {
		return 0
	}
	return t.Saving - sum/instancetypes.Price(2*len(shortfalls))
}

// shrinkStage is a trial as a rehearsal sees it.
type shrinkStage struct {
	// hosts ends with the trial's replacements.
	hosts  []rehearsal.Host
	guests []rehearsal.Guest
}

func (s shrinkStage) stranded() *corev1.Pod { return rehearsal.NewDrain(s.guests).Stranded(s.hosts) }

func (s *shrinker) stage(t *shrinkTrial) shrinkStage {
	var stage shrinkStage
	planned := map[types.NamespacedName]int{}
	add := func(host rehearsal.Host, pods []*corev1.Pod) {
		for _, pod := range pods {
			planned[eviction.Name(pod)] = len(stage.hosts)
		}
		stage.hosts = append(stage.hosts, host)
	}
	arriving := map[string][]*corev1.Pod{}
	for _, existing := range t.Existing {
		arriving[existing.Name] = existing.Pods
	}
	for _, n := range s.nodes {
		if n.open() && !slices.Contains(t.nodes, n) {
			add(rehearsal.Host{Node: n.Node, Allocatable: rehearsal.SizeOf(n.Status.Allocatable), Used: n.used}, arriving[n.Name])
		}
	}
	for _, node := range t.Replacements {
		add(s.host(node), node.Pods)
	}
	for _, n := range t.nodes {
		for _, pod := range n.evicted {
			if at, moves := planned[eviction.Name(pod)]; moves {
				stage.guests = append(stage.guests, rehearsal.Guest{Pod: pod, Size: rehearsal.Requests(pod), Planned: at})
			}
		}
	}
	return stage
}

// host returns a planned node with only its daemons on it.
func (s *shrinker) host(node Node) rehearsal.Host {
	daemons := rehearsal.SizeOf(node.Requested)
	for _, pod := range node.Pods {
		daemons = daemons.Minus(rehearsal.Requests(pod))
	}
	return rehearsal.Host{Node: s.standIn(node.launching("")), Allocatable: rehearsal.SizeOf(node.InstanceType.Allocatable), Used: daemons}
}

// roomier looks for the cheapest nodes with which a rehearsal succeeds, and returns
// the requests for them. It tries like nodes, among which the scheduler has no wrong
// one to choose, with at most one other.
func (s *shrinkSearch) roomier(t *shrinkTrial) []NodeRequest {
	stage := s.stage(t)
	existing := len(stage.hosts) - len(t.Replacements)
	for i, guest := range stage.guests {
		stage.guests[i].Planned = min(guest.Planned, existing)
	}
	drain, hosts := rehearsal.NewDrain(stage.guests), stage.hosts[:existing]
	pool, model, daemons := s.modelFor(t)
	shapes := s.shapesLike(pool, model.InstanceType, model.Offering.CapacityType)
	mixes := rehearsal.Mixes(shapes, daemons, drain.Shortfalls(hosts)[1], int64(t.price()-s.options.minSaving(t.price())))
	node := s.standIn(model)
	// A large trial can afford few rehearsals, and has the least need of a fine choice.
	tries := max(200_000/(len(stage.guests)*min(existing+4, 100)), 3)
	for i := 0; i < len(mixes); i += 1 + len(mixes)/tries {
		hosts = hosts[:existing]
		for _, part := range mixes[i].Parts {
			hosts = append(hosts, slices.Repeat([]rehearsal.Host{{Node: node, Allocatable: part.Size, Used: daemons}}, part.Count)...)
		}
		if drain.Stranded(hosts) == nil {
			return shrinkRequests(mixes[i], daemons, model)
		}
	}
	return nil
}

func shrinkRequests(mix rehearsal.Mix, daemons rehearsal.Size, model LaunchingNode) []NodeRequest {
	var requests []NodeRequest
	for i, part := range mix.Parts {
		if room := part.Size.Minus(daemons); part.Count > 0 {
			requests = append(requests, NodeRequest{
				Name: strconv.Itoa(i), Pool: model.Pool, Count: part.Count,
				Requirements: instancetypes.Requirements{
					{Key: corev1.LabelArchStable, Operator: instancetypes.In, Values: []string{string(model.InstanceType.Architecture())}},
				},
				Resources: corev1.ResourceList{
					corev1.ResourceCPU:    *resource.NewMilliQuantity(room.MilliCPU, resource.DecimalSI),
					corev1.ResourceMemory: *resource.NewQuantity(room.Memory, resource.BinarySI),
				},
			})
		}
	}
	return requests
}

// modelFor returns the node that roomier ones should be like, and what its daemons
// take: the trial's dearest replacement, or else a node that it removes.
func (s *shrinkSearch) modelFor(t *shrinkTrial) (*shrinkPool, LaunchingNode, rehearsal.Size) {
	if len(t.Replacements) > 0 {
		node := slices.MaxFunc(t.Replacements, func(a, b Node) int { return cmp.Compare(a.Offering.Price, b.Offering.Price) })
		return s.pools[node.Pool], node.launching(""), s.host(node).Used
	}
	n := t.nodes[0]
	var daemons rehearsal.Size
	for _, pod := range n.pods {
		if eviction.PartOfNode(pod) {
			daemons = daemons.Plus(rehearsal.Requests(pod))
		}
	}
	return n.pool, LaunchingNode{Pool: n.pool.Name, InstanceType: n.instanceType, Offering: *n.offering, Labels: n.Labels}, daemons
}

type shrinkMarket struct {
	pool         *shrinkPool
	architecture instancetypes.Architecture
	capacityType instancetypes.CapacityType
}

// shapesLike lists the plain types that the pool sells with this architecture and
// capacity type, without those that a cheaper one is as large as.
func (s *shrinkSearch) shapesLike(pool *shrinkPool, like *instancetypes.InstanceType, capacityType instancetypes.CapacityType) []rehearsal.Shape {
	market := shrinkMarket{pool, like.Architecture(), capacityType}
	if shapes, known := s.shapes[market]; known {
		return shapes
	}
	var all []rehearsal.Shape
	for _, t := range pool.types {
		if t.Architecture() != market.architecture || t.Burstable || t.Metal || t.Accelerated || t.Exclusion != nil {
			continue
		}
		size := rehearsal.SizeOf(t.Allocatable)
		for _, offering := range t.Offerings {
			ruledOut := func(r instancetypes.Requirement) bool {
				value, present := shrinkLabel(t, offering, r.Key)
				return present && !r.Allows(value, true)
			}
			if offering.CapacityType == capacityType && !offering.Unavailable && !slices.ContainsFunc(pool.Requirements, ruledOut) {
				all = append(all, rehearsal.Shape{Size: size, Price: int64(offering.Price)})
			}
		}
	}
	s.shapes[market] = rehearsal.Frontier(all)
	return s.shapes[market]
}
