package provisioning

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/internal/clock"
)

// boundRestPerPod keeps the work on bounds to a small share of one core, however often they
// are asked for. A cluster of 150,000 pods has a new one every five minutes.
const boundRestPerPod = 2 * time.Millisecond

// LowerBound is the least that a round's pods could cost.
type LowerBound struct {
	// Time is that of the round, and Bill is what its machines cost.
	Time time.Time `json:"time"`
	Bill Cost      `json:"bill"`
	// Cost is proven: no nodes that the pools may buy hold the Pods, by their required
	// rules, for less. It is never above Bill, and is seldom within reach.
	Cost Cost `json:"cost"`
	// Pods counts those that run on the machines or are meant for them. It leaves out
	// daemons, the pods of reserved nodes, and pods that no pool would take today.
	Pods int `json:"pods"`
}

// LowerBound works out the bound for a recent round, which [Provisioner.Status] then has
// too. It plans all the pods afresh on the caller's goroutine, and neither waits for a
// round nor holds one up. So it reads the objects and instance types of a round that is over,
// which nobody may edit in place. It fails before the first round.
//
// Call it as often as you like. A bound is kept for 2 milliseconds for each pod of the
// cluster, on the rounds' clock.
func (p *Provisioner) LowerBound(ctx context.Context) (LowerBound, error) {
	bound, err := p.bounds.get(ctx)
	if err != nil {
		return LowerBound{}, fmt.Errorf("provisioning: lower bound: %w", err)
	}
	return *bound, nil
}

// bounds passes the questions that rounds leave to those who ask, and keeps the answer.
type bounds struct {
	// posedAt belongs to the rounds.
	posedAt clock.Instant
	// question is nil once it has been answered.
	question atomic.Pointer[boundQuestion]
	latest   atomic.Pointer[LowerBound]
	// turn lets one asker at a time plan.
	turn turn
}

// boundQuestion shares no list with the snapshot.
type boundQuestion struct {
	input packing.Input
	// machines says which nodes are paid for, and meant which pending pods those are to get.
	machines []machineRecord
	meant    map[*corev1.Pod]bool
}

// pose leaves a new question, if one is due.
func (b *bounds) pose(v *view, assigned *assignments, machines []machineRecord) {
	if !v.Elapsed(b.posedAt, time.Duration(len(v.cluster.Pods))*boundRestPerPod) {
		return
	}
	q := &boundQuestion{machines: machines, meant: map[*corev1.Pod]bool{}, input: packing.Input{
		Cluster: cloneLists(v.cluster), Pools: v.poolList, InstanceTypes: v.types.Types(), OwnerID: v.ownerID, Now: v.Time(), Options: v.options.Packing,
	}}
	q.input.Options.ImageArchitectures = v.images.table
	for _, pod := range v.pending {
		if m := assigned.placeOf(pod).machine; m != nil && m.staying() && !v.standIn(pod) && m.offering(v).Price > 0 {
			q.meant[pod] = true
		}
	}
	b.posedAt = v.Now
	b.question.Store(q)
}

// cloneLists lets the caller reuse the lists of a snapshot while an asker reads them.
func cloneLists(cluster packing.Cluster) packing.Cluster {
	for _, list := range reflect.ValueOf(&cluster).Elem().Fields() {
		if list.Kind() == reflect.Slice {
			list.Set(reflect.AppendSlice(reflect.Zero(list.Type()), list))
		}
	}
	return cluster
}

func (b *bounds) get(ctx context.Context) (*LowerBound, error) {
	if err := b.turn.take(ctx); err != nil {
		return nil, err
	}
	defer b.turn.release()
	if q := b.question.Load(); q != nil {
		bound, err := q.answer(ctx)
		if err != nil {
			return nil, err
		}
		b.latest.Store(bound)
		b.question.CompareAndSwap(q, nil)
	}
	if bound := b.latest.Load(); bound != nil {
		return bound, nil
	}
	return nil, errors.New("no round has run yet")
}

func (q *boundQuestion) answer(ctx context.Context) (*LowerBound, error) {
	bound, paid := &LowerBound{Time: q.input.Now.UTC()}, map[string]bool{}
	for i := range q.machines {
		m := &q.machines[i]
		if bound.Bill = bound.Bill.plus(m.Cost); m.Node != "" && m.Cost.Price > 0 {
			paid[m.Node] = true
		}
	}
	plan, err := packing.Pack(ctx, relaxed(q.afresh(paid)))
	if err != nil {
		return nil, err
	}
	// The fleet holds these pods too, and may have nodes that the pools would no longer buy.
	bound.Cost = Cost{min(plan.LowerBound, bound.Bill.Price), plan.Estimated}
	bound.Pods = lo.SumBy(plan.Nodes, func(node packing.Node) int { return len(node.Pods) })
	return bound, nil
}

// afresh returns the input in which the pods of the paid nodes need new ones. The other
// nodes take none, but stay, since the rules between pods may count on what they run.
func (q *boundQuestion) afresh(paid map[string]bool) packing.Input {
	input := q.input
	input.Leaving = lo.Keys(paid)
	input.Cluster.Nodes = lo.Map(input.Cluster.Nodes, func(node *corev1.Node, _ int) *corev1.Node {
		if !paid[node.Name] {
			node = new(*node)
			node.Spec.Unschedulable = true
		}
		return node
	})
	input.Cluster.Pods = lo.FilterMap(input.Cluster.Pods, func(pod *corev1.Pod, _ int) (*corev1.Pod, bool) {
		if paid[pod.Spec.NodeName] && kube.Drainable(pod) && !kube.Recreated(pod) {
			// The planner moves only the pods that would come back by themselves.
			pod = new(*pod)
			pod.Spec.NodeName, pod.Status.NominatedNodeName = "", ""
			return pod, true
		}
		return pod, pod.Spec.NodeName != "" || q.meant[pod]
	})
	return input
}

// relaxed drops all that could make a new plan dearer than a fleet that was bought at another
// time: weights, limits, preferences, gangs and shortages. It drops reservations too, which a plan
// takes as given, and so bounds nothing for.
func relaxed(input packing.Input) packing.Input {
	input.Options.Effort, input.Options.IgnorePreferences = packing.EffortLow, true
	input.Options.MinSpotAlternatives, input.Options.Spread, input.Cluster.PodGroups = 1, packing.Spread{}, nil
	input.Pools = lo.Map(input.Pools, func(pool packing.Pool, _ int) packing.Pool {
		pool.Weight, pool.Limits, pool.Replicas, pool.Requirements = 0, nil, nil, slices.Clone(pool.Requirements)
		for i := range pool.Requirements {
			pool.Requirements[i].MinValues = 0
		}
		return pool
	})
	input.InstanceTypes = lo.MapValues(input.InstanceTypes, func(types []instancetypes.InstanceType, _ string) []instancetypes.InstanceType {
		return lo.Map(types, func(t instancetypes.InstanceType, _ int) instancetypes.InstanceType {
			t.Offerings = lo.FilterMap(t.Offerings, func(o instancetypes.Offering, _ int) (instancetypes.Offering, bool) {
				o.Unavailable, o.UnavailableReason = false, ""
				return o, o.CapacityType != instancetypes.Reserved
			})
			return t
		})
	})
	return input
}
