package target

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing/internal/cutstock"
	"github.com/fleetpack/fleetpack/packing/internal/signature"
)

// Sources is what a table is made of.
type Sources struct {
	Supply    *Supply
	Shortages *Shortages
	Daemons   *Daemons
	Resources Resources
	// Wishes is called only if a pool has open labels.
	Wishes func() Wishes

	Nodes *Nodes
	// Present says which of the nodes are in the table.
	Present func(node int) bool
	// Arriving is what the pods on their way to a node request, by its index.
	Arriving map[int]*kube.Amounts
	// Devices is nil unless a pod has claims.
	Devices Devices
}

// Table is the targets of one plan.
type Table struct {
	Resources Resources
	// Pools is sorted by name.
	Pools []PoolOfferings

	All, Nothing, Offerings, Cordoned *Set
	Reserved, Spot, Windows           *Set
	Burstable, Metal, Accelerated     *Set
	// Available offerings have capacity, and Growing ones are in pools that grow for pods.
	Available, Growing *Set
	// Weights has the offerings of each pool weight, heaviest first.
	Weights []*Set

	blocks    []block
	nodes     *Nodes
	shortages *Shortages
	ordinary  *Set

	sets     map[uint64][]*Set
	setCount int32
	combined map[uint64]*Set
	columns  map[string]*Column
	matches  map[string]*Set
}

// PoolOfferings is a pool with its targets.
type PoolOfferings struct {
	*Pool
	Offerings *Set
	// Fault also covers those that depend on the pods.
	Fault error
}

// block has the offerings of one variant of a pool or, with neither, the nodes.
type block struct {
	*space
	*rooms
	number  int
	pool    *Pool
	variant *Variant
	whole   *Set
}

// NewTable reuses whatever earlier tables have worked out about the same sources.
func NewTable(from Sources) *Table {
	t := &Table{
		Resources: from.Resources, nodes: from.Nodes, shortages: from.Shortages,
		sets: map[uint64][]*Set{}, combined: map[uint64]*Set{}, columns: map[string]*Column{}, matches: map[string]*Set{},
	}
	for _, p := range from.Supply.Pools {
		var choices []map[string]string
		fault := p.Fault
		if fault == nil {
			choices, fault = p.labelChoices(from.Wishes)
		}
		for _, labels := range choices {
			v := p.variant(labels, from.Daemons)
			t.blocks = append(t.blocks, block{space: p.Listing.space, rooms: p.Listing.roomsFor(t.Resources, v.groups), number: len(t.blocks), pool: p, variant: v})
		}
		t.Pools = append(t.Pools, PoolOfferings{Pool: p, Fault: fault})
	}
	t.blocks = append(t.blocks, block{space: t.nodes.space, rooms: t.nodes.roomsFor(t.Resources, from.Arriving), number: len(t.blocks)})
	for i := range t.blocks {
		if from.Devices != nil {
			t.blocks[i].equip(from.Devices, t.Resources)
		}
	}

	t.Nothing, t.Offerings = t.ofPools(func(*Pool) bool { return false }), t.ofPools(func(*Pool) bool { return true })
	t.All = t.Offerings.Or(t.NodesWhere(from.Present))
	t.Cordoned = t.All.And(t.ofNodes(t.nodes.cordoned))
	t.Growing = t.ofPools(func(p *Pool) bool { return !p.Static })
	t.Available = t.ofOfferings(t.shortages.available)
	var weights []int
	for i, p := range t.Pools {
		t.Pools[i].Offerings, weights = t.ofPools(func(other *Pool) bool { return other == p.Pool }), append(weights, p.Weight)
	}
	slices.Sort(weights)
	for _, weight := range slices.Backward(slices.Compact(weights)) {
		t.Weights = append(t.Weights, t.ofPools(func(p *Pool) bool { return p.Weight == weight }))
	}
	t.sortHardware()
	return t
}

func (t *Table) ofOfferings(part func(b *block) *subset) *Set {
	return t.build(func(b *block) *subset {
		if b.pool == nil {
			return b.none
		}
		return part(b)
	})
}

func (t *Table) ofPools(holds func(*Pool) bool) *Set {
	return t.ofOfferings(func(b *block) *subset { return b.allIf(holds(b.pool)) })
}

func (t *Table) ofNodes(members *subset) *Set {
	return t.build(func(b *block) *subset {
		if b.pool == nil {
			return members
		}
		return b.none
	})
}

// NodesWhere returns nodes by their indexes, whether or not they are present.
func (t *Table) NodesWhere(holds func(node int) bool) *Set { return t.ofNodes(t.nodes.where(holds)) }

// Block returns all the targets in the block of one.
func (t *Table) Block(id ID) *Set {
	own := &t.blocks[id.Block()]
	if own.whole == nil {
		own.whole = t.All.And(t.build(func(b *block) *subset { return b.allIf(b == own) }))
	}
	return own.whole
}

// compare orders offerings by price, and nodes after them.
func (t *Table) compare(a, b ID) int {
	if t.IsNode(a) || t.IsNode(b) {
		return cmp.Compare(a, b)
	}
	return cmp.Or(cmp.Compare(t.Price(a), t.Price(b)), cmp.Compare(a, b))
}

// Node returns the target of a node, by its index.
func (t *Table) Node(index int) ID { return At(len(t.blocks)-1, index) }

// IsNode is false for an offering.
func (t *Table) IsNode(id ID) bool { return id.Block() == len(t.blocks)-1 }

// Room returns what a target has left for pods.
func (t *Table) Room(id ID) Vector { return t.blocks[id.Block()].bins[id.Index()].Room }

// Price is zero for a node.
func (t *Table) Price(id ID) int64 { return t.blocks[id.Block()].bins[id.Index()].Price }

// Pool returns an offering's pool.
func (t *Table) Pool(id ID) *Pool { return t.blocks[id.Block()].pool }

// Labels returns those that a node of an offering gets from its pool.
func (t *Table) Labels(id ID) map[string]string { return t.blocks[id.Block()].variant.Labels }

// Offering returns how an offering is sold.
func (t *Table) Offering(id ID) *instancetypes.Offering {
	return t.Pool(id).Listing.offerings[id.Index()]
}

// Type returns an offering's instance type.
func (t *Table) Type(id ID) *instancetypes.InstanceType {
	return t.Pool(id).Listing.types[t.TypeNumber(id)]
}

// TypeNumber numbers the instance types of one pool, from zero.
func (t *Table) TypeNumber(id ID) int { return int(t.Pool(id).Listing.typeOf[id.Index()]) }

// ListingNumber is the same for offerings whose pools share a listing.
func (t *Table) ListingNumber(id ID) int {
	return slices.IndexFunc(t.blocks, func(b block) bool { return b.space == t.blocks[id.Block()].space })
}

// Charges returns what a node of an offering takes from the budgets.
func (t *Table) Charges(id ID) []cutstock.Charge {
	if charges := t.Pool(id).charges; charges != nil {
		return charges[id.Index()]
	}
	return nil
}

// Within returns the offerings of which the budgets allow one more.
func (t *Table) Within(budgets []int64) *Set {
	if len(budgets) == 0 {
		return t.Offerings
	}
	return t.ofOfferings(func(b *block) *subset {
		if b.pool.charges == nil {
			return b.all
		}
		return b.where(func(i int) bool {
			return !slices.ContainsFunc(b.pool.charges[i], func(c cutstock.Charge) bool { return c.Amount > max(budgets[c.Budget], 0) })
		})
	})
}

// Stocks returns each block of offerings as the solver takes it.
func (t *Table) Stocks() []cutstock.Stock {
	stocks := make([]cutstock.Stock, len(t.blocks)-1)
	for i := range stocks {
		stocks[i] = cutstock.Stock{Bins: t.blocks[i].bins, Charges: t.blocks[i].pool.charges}
	}
	return stocks
}

// Matching returns the targets whose labels meet all the requirements.
func (t *Table) Matching(requirements ...instancetypes.Requirement) *Set {
	set := t.All
	var buffer [128]byte
	for _, r := range requirements {
		set = set.And(signature.Intern(t.matches, signature.Key(buffer[:0]).Requirements(r), func() *Set {
			return t.build(func(b *block) *subset { return b.matching(r, b.defaults()) })
		}))
	}
	return set
}

func (b *block) defaults() map[string]string {
	if b.variant == nil {
		return nil
	}
	return b.variant.Labels
}

// Meeting returns the targets that meet all the conditions.
func (t *Table) Meeting(conditions ...Condition) *Set {
	set := t.All
	for _, c := range conditions {
		meeting := t.Nothing
		for _, term := range c.Terms {
			meeting = t.Matching(term...).Or(meeting)
		}
		set = set.And(meeting)
	}
	return set
}

// Labelled returns the targets that have a label.
func (t *Table) Labelled(key string) *Set {
	if key == corev1.LabelHostname {
		return t.All
	}
	return t.Matching(instancetypes.Requirement{Key: key, Operator: instancetypes.Exists})
}
