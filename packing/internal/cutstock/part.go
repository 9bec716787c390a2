package cutstock

import (
	"cmp"
	"context"
	"encoding/binary"
	"math"
	"slices"

	"github.com/fleetpack/fleetpack/packing/internal/bitset"
)

// part is a piece of a problem that shares no bin and no budget with the rest,
// with only the bins that are worth buying. It is read-only once it is built.
type part struct {
	ctx     context.Context
	effort  int
	items   []item
	bins    []bin
	groups  []group
	caps    []int32
	budgets []int64
	units   int
	// scale turns each dimension into a share of a typical bin.
	scale []float64
	// steering lists the dimensions that a fill steers by, scarcest first.
	steering []int
}

type item struct {
	// id is the index in the problem.
	id      int
	size    Vector
	count   int
	access  int
	tallies []Tally
}

type bin struct {
	id      int
	price   int64
	room    Vector
	charges []Charge
	group   int
}

// group is the bins that the same accesses fit and open.
type group struct {
	fits, opens bitset.Set
	// demand is the total size of the items that fit, and least their smallest size.
	demand, least Vector
}

func (p *part) fits(it *item, b *bin) bool  { return p.groups[b.group].fits.Has(it.access) }
func (p *part) opens(it *item, b *bin) bool { return p.groups[b.group].opens.Has(it.access) }

// split divides a problem into its independent parts.
func split(ctx context.Context, problem *Problem) []*part {
	var accesses []*Access
	numbers, accessOf := map[*Access]int{}, make([]int, len(problem.Items))
	for i, it := range problem.Items {
		number, known := numbers[it.Access]
		if !known {
			number, numbers[it.Access], accesses = len(accesses), len(accesses), append(accesses, it.Access)
		}
		accessOf[i] = number
	}
	var parts []*part
	partOf, local := make([]*part, len(accesses)), make([]int, len(accesses))
	own := map[*part][]*Access{}
	for a, root := range connect(problem, accesses) {
		if partOf[root] == nil {
			partOf[root] = &part{ctx: ctx, effort: problem.Effort, caps: problem.Caps, budgets: problem.Budgets}
			parts = append(parts, partOf[root])
		}
		p := partOf[root]
		partOf[a], local[a], own[p] = p, len(own[p]), append(own[p], accesses[a])
	}
	for i, it := range problem.Items {
		p := partOf[accessOf[i]]
		p.items = append(p.items, item{id: i, size: it.Size, count: it.Count, access: local[accessOf[i]], tallies: it.Tallies})
		p.units += it.Count
	}
	for _, p := range parts {
		p.prune(p.groupBins(problem.Bins, own[p]))
		p.chooseSteering()
	}
	return parts
}

func opened(accesses []*Access) bitset.Set {
	bins := slices.Clone(accesses[0].Opens)
	for _, access := range accesses {
		bins.Or(access.Opens)
	}
	return bins
}

// connect returns, for each access, the lowest one that it is linked to by bins or budgets.
func connect(problem *Problem, accesses []*Access) []int {
	root := make([]int, len(accesses))
	if len(accesses) < 2 {
		return root
	}
	find := func(a int) int {
		for root[a] != a {
			a, root[a] = root[a], root[root[a]]
		}
		return a
	}
	// users holds one more than an access that uses each bin, and then each budget.
	users := make([]int32, len(problem.Bins)+len(problem.Budgets))
	link := func(a, resource int) {
		if users[resource] == 0 {
			users[resource] = int32(a) + 1
		} else if mine, theirs := find(a), find(int(users[resource])-1); mine != theirs {
			root[max(mine, theirs)] = min(mine, theirs)
		}
	}
	bought := opened(accesses)
	for a, access := range accesses {
		root[a] = a
		for b := range access.Fits.All() {
			if !bought.Has(b) {
				continue
			}
			link(a, b)
			for _, c := range problem.Bins[b].Charges {
				if len(problem.Budgets) > 0 {
					link(a, len(problem.Bins)+c.Budget)
				}
			}
		}
	}
	for a := range root {
		root[a] = find(a)
	}
	return root
}

// groupBins returns the bins that some item opens, and fills in p.groups.
func (p *part) groupBins(all []Bin, accesses []*Access) []bin {
	var bins []bin
	numbers := map[string]int{}
	fits, opens := bitset.New(len(accesses)), bitset.New(len(accesses))
	var key []byte
	for b := range opened(accesses).All() {
		clear(fits)
		clear(opens)
		for a, access := range accesses {
			if access.Fits.Has(b) {
				if fits.Add(a); access.Opens.Has(b) {
					opens.Add(a)
				}
			}
		}
		key = key[:0]
		for w := range fits {
			key = binary.AppendUvarint(binary.AppendUvarint(key, fits[w]), opens[w])
		}
		number, known := numbers[string(key)]
		if !known {
			number, numbers[string(key)] = len(p.groups), len(p.groups)
			p.groups = append(p.groups, group{fits: slices.Clone(fits), opens: slices.Clone(opens)})
		}
		bins = append(bins, bin{id: b, price: all[b].Price, room: all[b].Room, group: number})
		if len(p.budgets) > 0 {
			bins[len(bins)-1].charges = all[b].Charges
		}
	}
	p.measureGroups(len(accesses))
	return bins
}

func (p *part) measureGroups(accesses int) {
	width := len(p.items[0].size)
	blank := func() group {
		return group{demand: make(Vector, width), least: slices.Repeat(Vector{math.MaxInt64}, width)}
	}
	include := func(g *group, demand, least Vector, times int64) {
		const most = math.MaxInt64 / 4
		for d := range width {
			g.least[d] = min(g.least[d], least[d])
			if demand[d] > (most-g.demand[d])/times {
				g.demand[d] = most
			} else {
				g.demand[d] += demand[d] * times
			}
		}
	}
	byAccess := make([]group, accesses)
	for a := range byAccess {
		byAccess[a] = blank()
	}
	for _, it := range p.items {
		include(&byAccess[it.access], it.size, it.size, int64(it.count))
	}
	for i := range p.groups {
		sum := blank()
		for a := range p.groups[i].fits.All() {
			include(&sum, byAccess[a].demand, byAccess[a].least, 1)
		}
		p.groups[i].demand, p.groups[i].least = sum.demand, sum.least
	}
}

// prune keeps the bins that no other matches in every way at the same price or less.
func (p *part) prune(bins []bin) {
	width := len(p.items[0].size)
	rooms, kept := make(Vector, width*len(bins)), make([][]int, len(p.groups))
	for i := range bins {
		b, g := &bins[i], &p.groups[bins[i].group]
		// Room that the items could never use makes no bin better than another.
		useful := rooms[i*width : (i+1)*width]
		for d := range useful {
			useful[d] = min(b.room[d], g.demand[d])
		}
		b.room = useful
		if !g.least.Within(b.room) || Affordable(b.charges, p.budgets) == 0 || isDominated(b, bins, kept[b.group]) {
			continue
		}
		own := kept[b.group]
		tied := len(own)
		for tied > 0 && bins[own[tied-1]].price == b.price {
			tied--
		}
		rivals := slices.DeleteFunc(own[tied:], func(other int) bool { return b.dominates(&bins[other]) })
		kept[b.group] = append(own[:tied+len(rivals)], i)
	}
	var survivors []int
	for g, own := range kept {
		for wider := range kept {
			if wider != g && len(own) > 0 && p.groups[wider].fits.Covers(p.groups[g].fits) && p.groups[wider].opens.Covers(p.groups[g].opens) {
				own = slices.DeleteFunc(slices.Clone(own), func(i int) bool { return isDominated(&bins[i], bins, kept[wider]) })
			}
		}
		survivors = append(survivors, own...)
	}
	slices.Sort(survivors)
	p.bins = make([]bin, len(survivors))
	for at, i := range survivors {
		p.bins[at] = bins[i]
	}
}

func isDominated(b *bin, bins []bin, rivals []int) bool {
	for _, i := range slices.Backward(rivals) {
		if bins[i].dominates(b) {
			return true
		}
	}
	return false
}

func (b *bin) dominates(other *bin) bool {
	if b.price > other.price || !other.room.Within(b.room) {
		return false
	}
	for _, mine := range b.charges {
		if !slices.ContainsFunc(other.charges, func(theirs Charge) bool { return theirs.Budget == mine.Budget && theirs.Amount >= mine.Amount }) {
			return false
		}
	}
	return true
}

// chooseSteering ranks the dimensions by what the items would cost if each alone counted.
func (p *part) chooseSteering() {
	width := len(p.items[0].size)
	p.scale = make([]float64, width)
	pressure := make([]float64, width)
	for d := range width {
		for _, b := range p.bins {
			if perUnit := float64(max(b.price, 1)) / float64(b.room[d]); b.room[d] > 0 && (p.scale[d] == 0 || perUnit < p.scale[d]) {
				p.scale[d] = perUnit
			}
		}
		for _, it := range p.items {
			pressure[d] += float64(float64(it.size[d]) * float64(it.count))
		}
		pressure[d] *= p.scale[d]
		p.steering = append(p.steering, d)
	}
	slices.SortStableFunc(p.steering, func(a, b int) int { return cmp.Compare(pressure[b], pressure[a]) })
	p.steering = p.steering[:min(width, steeredDimensions)]
}
