package rehearsal

import (
	"cmp"
	"math"
	"slices"
)

// Shape is the allocatable and the price of a kind of node.
type Shape struct {
	Size  Size
	Price int64
}

// Frontier returns the shapes that no cheaper one is as large as, cheapest first.
// It reorders its argument.
func Frontier(all []Shape) []Shape {
	slices.SortFunc(all, func(a, b Shape) int {
		return cmp.Or(cmp.Compare(a.Price, b.Price),
			cmp.Compare(b.Size.MilliCPU, a.Size.MilliCPU), cmp.Compare(b.Size.Memory, a.Size.Memory), cmp.Compare(b.Size.Pods, a.Size.Pods))
	})
	var shapes []Shape
	for _, shape := range all {
		if !slices.ContainsFunc(shapes, func(cheaper Shape) bool { return shape.Size.Within(cheaper.Size) }) {
			shapes = append(shapes, shape)
		}
	}
	return shapes
}

// Worth returns what size would cost as a share of the shape that suits it best.
func Worth(shapes []Shape, size Size) int64 {
	worth := int64(math.MaxInt64)
	for _, shape := range shapes {
		worth = min(worth, shape.Price*size.Share(shape.Size)/Whole)
	}
	return worth
}

// Mix is a set of nodes to buy: some of one size, and at most one of another.
type Mix struct {
	Parts [2]Part
	Price int64
}

// Part is a number of like nodes.
type Part struct {
	Size  Size
	Count int
}

// maxCount bounds the like nodes of a mix.
const maxCount = 100

// Mixes lists those that hold need, beside each node's daemons, with little to
// spare and within a budget. The cheapest come first.
func Mixes(shapes []Shape, daemons, need Size, budget int64) []Mix {
	shapes = slices.DeleteFunc(slices.Clone(shapes), func(s Shape) bool {
		return s.Price > budget || !daemons.Plus(Size{1, 1, 1}).Within(s.Size)
	})
	var mixes []Mix
	add := func(bulk Shape, other Part, price int64, need Size) {
		least := max((need.Share(bulk.Size.Minus(daemons))+Whole-1)/Whole, 1)
		for _, count := range []int64{least, least + 1 + least/16} {
			if total := price + bulk.Price*count; total <= budget && count <= maxCount {
				mixes = append(mixes, Mix{[2]Part{{bulk.Size, int(count)}, other}, total})
			}
		}
	}
	for _, bulk := range shapes {
		add(bulk, Part{}, 0, need)
		for _, other := range shapes {
			if other != bulk {
				add(bulk, Part{other.Size, 1}, other.Price, need.Minus(other.Size.Minus(daemons)))
			}
		}
	}
	nodes := func(m Mix) int { return m.Parts[0].Count + m.Parts[1].Count }
	slices.SortStableFunc(mixes, func(a, b Mix) int { return cmp.Or(cmp.Compare(a.Price, b.Price), cmp.Compare(nodes(a), nodes(b))) })
	return mixes
}

// Cover returns the cheapest like nodes that hold need beside their daemons, and their price.
// It returns none if no shape would do.
func Cover(shapes []Shape, daemons, need Size) (best Part, price int64) {
	for _, shape := range shapes {
		if !daemons.Plus(Size{1, 1, 1}).Within(shape.Size) {
			continue
		}
		// Pods leave gaps, the more the smaller the node, so several must save a tenth.
		count := max((need.Share(shape.Size.Minus(daemons))+Whole-1)/Whole, 1)
		if total := shape.Price * count; count <= maxCount && (best.Count == 0 || total < price || int(count) < best.Count && total*9 < price*10) {
			best, price = Part{shape.Size, int(count)}, total
		}
	}
	return best, price
}

// Rates are the prices of a millicore and of a byte.
type Rates struct{ cpu, memory float64 }

// RatesFor returns those that value a mix of pods highest, with no shape worth more than it costs.
func RatesFor(shapes []Shape, mix Size) (best Rates) {
	// The ratio runs from a core for 256 GiB to a core for 1 GiB, and beyond what any cloud charges.
	for ratio := 1000.0 / (256 << 30); ratio < 1000.0/(1<<30); ratio *= 1.25 {
		rates, scale := Rates{1, ratio}, math.Inf(1)
		for _, shape := range shapes {
			scale = min(scale, float64(shape.Price)/rates.Worth(shape.Size))
		}
		if rates = (Rates{scale, scale * ratio}); len(shapes) > 0 && rates.Worth(mix.Plus(Size{MilliCPU: 1, Memory: 4 << 20})) > best.Worth(mix.Plus(Size{MilliCPU: 1, Memory: 4 << 20})) {
			best = rates
		}
	}
	return best
}

// Worth returns the price of a size.
func (r Rates) Worth(s Size) float64 {
	return float64(r.cpu*float64(s.MilliCPU)) + float64(r.memory*float64(s.Memory))
}
