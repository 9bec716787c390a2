package savings

import (
	"cmp"
	"math"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

// machine is a line of a bill: a node of the dump, or one that a plan buys.
type machine struct {
	// node is nil in a fresh plan.
	node *corev1.Node
	pool string
	// kind is nil if the catalog lacks the node's type.
	kind      *instancetypes.InstanceType
	market    instancetypes.CapacityType
	price     Money
	estimated bool
	// coverable is true where a Savings Plan applies.
	coverable bool
	// held, unless empty, is why the node stays in every bill.
	held NoteCode
	// pods has those that would have to move, and daemons those that end with the node.
	pods, daemons []*corev1.Pod
}

func bought(node *packing.Node) *machine {
	o := node.Offering
	return &machine{
		pool: node.Pool, kind: node.InstanceType, market: o.CapacityType, price: Money(o.Price), estimated: o.Estimated,
		coverable: o.CapacityType == instancetypes.OnDemand, pods: node.Pods,
	}
}

type fleet []*machine

func (f fleet) where(is func(*machine) bool) fleet {
	return lo.Filter(f, func(m *machine, _ int) bool { return is(m) })
}

// cost is that before any Savings Plan.
func (f fleet) cost() Money { return lo.SumBy(f, func(m *machine) Money { return m.price }) }

func (f fleet) coverable() fleet { return f.where(func(m *machine) bool { return m.coverable }) }

func (f fleet) names() []string {
	return lo.Map(f, func(m *machine, _ int) string { return m.node.Name })
}

func (f fleet) nodes() []*corev1.Node {
	return lo.Map(f, func(m *machine, _ int) *corev1.Node { return m.node })
}

func (f fleet) pods() []*corev1.Pod {
	return lo.FlatMap(f, func(m *machine, _ int) []*corev1.Pod { return slices.Concat(m.pods, m.daemons) })
}

func (f fleet) bill() Bill {
	return Bill{
		Cost: f.cost(), Nodes: len(f), Estimated: lo.SomeBy(f, func(m *machine) bool { return m.estimated }),
		Spot: f.where(func(m *machine) bool { return m.market == instancetypes.Spot }).cost(),
	}
}

// Commitment is a Compute Savings Plan, or the part of one that is left for this cluster.
type Commitment struct {
	// Hourly is paid whatever runs.
	Hourly Money `json:"hourly"`
	// DiscountPercent is how far its rates are below on-demand, from 0 to under 100.
	DiscountPercent float64 `json:"discountPercent"`
}

// Covers returns the on-demand usage that the commitment pays for.
func (c Commitment) Covers() Money {
	return Money(math.Round(float64(c.Hourly) * 100 / (100 - c.DiscountPercent)))
}

// charge returns what is paid for so much on-demand usage.
func (c Commitment) charge(usage Money) Money { return c.Hourly + max(0, usage-c.Covers()) }

// unused returns the part of the commitment that buys nothing.
func (c Commitment) unused(usage Money) Money {
	return max(0, c.Hourly-Money(math.Round(float64(usage)*(100-c.DiscountPercent)/100)))
}

func (c Commitment) bill(f fleet) Bill {
	b, usage := f.bill(), f.coverable().cost()
	b.SavingsPlan = c.charge(usage) - usage
	b.Cost += b.SavingsPlan
	return b
}

// apportion divides an amount by weights, with nothing lost to rounding. With no weight at all, the last part has it.
func apportion(amount Money, weights []float64) []Money {
	parts, total := make([]Money, len(weights)), lo.Sum(weights)
	var sum float64
	var given Money
	for i, weight := range weights {
		if sum += weight; i == len(weights)-1 {
			parts[i] = amount - given
		} else if total > 0 {
			parts[i] = Money(math.Round(float64(amount)*(sum/total))) - given
		}
		given += parts[i]
	}
	return parts
}

func poolRows(c *cluster, rest, fresh, bound fleet) []Pool {
	byPool := func(f fleet) map[string]fleet { return lo.GroupBy(f, func(m *machine) string { return m.pool }) }
	todays, rests, freshes, bounds := byPool(c.fleet), byPool(rest), byPool(fresh), byPool(bound)
	rows := lo.Map(lo.UniqKeys(todays, rests, freshes), func(name string, _ int) Pool {
		least := bounds[name].bill()
		return Pool{name, cmp.Or(c.kinds[name], Kept), Bills{
			todays[name].bill(), rests[name].bill(), freshes[name].bill(), Bill{Cost: least.Cost, Estimated: least.Estimated},
		}}
	})
	slices.SortFunc(rows, func(a, b Pool) int {
		return cmp.Or(cmp.Compare(b.Today.Cost, a.Today.Cost), cmp.Compare(a.Name, b.Name))
	})
	return rows
}
