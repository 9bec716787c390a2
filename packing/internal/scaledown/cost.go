package scaledown

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing/internal/compile"
)

const (
	// leastHorizon is how long a saving lasts in a cluster that keeps changing. Demand
	// follows the day, so within an hour it has moved by about a node in ten.
	leastHorizon = time.Hour
	// longestHorizon is a day, within which most workloads are deployed or scaled again.
	longestHorizon = 24 * time.Hour
	// overlap is how long old and new nodes are both paid for: a boot and a drain.
	overlap = 2 * time.Minute
)

// money is an amount of dollars, in the units of a price times hours.
type money float64

func over(price instancetypes.Price, period time.Duration) money {
	return money(float64(price) * period.Hours())
}

func (m money) String() string {
	return strings.TrimSuffix(instancetypes.Price(min(m, 1<<62)).String(), "/h")
}

// horizon is how long a saving on the node is likely to last: the longer that its pods
// have stayed as they are, the longer they will.
func (s *survey) horizon(n *node) time.Duration {
	return leastHorizon + min(max(s.now.Sub(n.podsChangedAt()), 0), longestHorizon-leastHorizon)
}

// evictionCost is what draining the node costs. A pod that was just moved counts twice.
func (s *survey) evictionCost(n *node) money {
	return money(float64(s.options.EvictionCost) * (n.weight + float64(min(max(n.facts.Moved, 0), len(n.evicted)))))
}

// podWeight is what evicting a pod costs, in ordinary pods. The scale is Karpenter's.
func podWeight(pod *compile.Pod) float64 {
	var deletionCost int64
	if text := pod.Object.Annotations[corev1.PodDeletionCost]; text != "" {
		deletionCost, _ = strconv.ParseInt(text, 10, 32) // The API server refuses any other text.
	}
	return min(max(1+float64(deletionCost)/(1<<27)+float64(lo.FromPtr(pod.Spec.Priority))/(1<<25), 0), 10)
}

// rebought is the share of the room that a pool gives up which it will soon buy again. It
// is half of the most at a growth of 2%, which is what noise alone can look like.
func (p *pool) rebought() float64 { return 0.9 * p.growth / (p.growth + 0.02) }

// purchase is the new nodes of a move.
type purchase struct {
	price instancetypes.Price
	// room is the worth of their room for pods.
	room float64
}

// account is what a move brings in and what it costs.
type account struct {
	saving  instancetypes.Price
	horizon time.Duration
	cost    money
}

// accountOf prices the exchange of some nodes for new ones.
func (s *survey) accountOf(nodes []*node, bought purchase) account {
	a := account{saving: -bought.price, horizon: longestHorizon, cost: over(bought.price, overlap)}
	lost := -bought.room
	for _, n := range nodes {
		lost += n.roomWorth
		a.saving, a.horizon, a.cost = a.saving+n.price(), min(a.horizon, n.horizon), a.cost+s.evictionCost(n)
	}
	a.cost += over(instancetypes.Price(lost*nodes[0].pool.rebought()), a.horizon)
	return a
}

func (a account) gain() money { return over(a.saving, a.horizon) - a.cost }

// objection says why the move is not worth making, or returns "".
func (s *survey) objection(nodes []*node, bought purchase) string {
	a := s.accountOf(nodes, bought)
	if a.gain() <= 0 {
		return fmt.Sprintf("saving %s for the %s that it is likely to last would not pay back the move's cost of %s", a.saving, a.horizon.Round(time.Minute), a.cost)
	}
	for p, own := range lo.GroupBy(nodes, func(n *node) *pool { return n.pool }) {
		// The saving is split among the pools by the prices of their nodes.
		saved := float64(a.saving) * float64(lo.SumBy(own, (*node).price)) / float64(a.saving+bought.price) / float64(p.price)
		if disrupted := lo.SumBy(own, func(n *node) float64 { return 1 + n.weight }) / p.weight; p.Balanced && saved < disrupted/2 {
			return "the consolidation policy is Balanced, and the share of the pool's bill that is saved is under half the share of it that is disrupted"
		}
	}
	return ""
}
