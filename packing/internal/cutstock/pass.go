package cutstock

import (
	"container/heap"
	"math"
	"math/rand/v2"
	"slices"
)

// packer holds the memory of one line of search. It is for one goroutine.
type packer struct {
	filler
	prices *shadowPrices
	// values holds what a unit of each item is taken to be worth.
	values []float64
	// weights holds what each bin is taken to cost.
	weights []float64
	// candidates lists the bins that a pass may buy.
	candidates []int
	fills      []binFill
	queue      fillQueue
	size       Vector
	random     *rand.Rand
	paid       []float64
}

// binFill is the last fill of one bin.
type binFill struct {
	bin      int
	contents []Content
	// ratio is value for weight. Units only ever leave the shelves, so an old
	// ratio is about the most that a new fill could reach.
	ratio float64
}

type fillQueue []*binFill

func (q fillQueue) Len() int      { return len(q) }
func (q fillQueue) Swap(i, k int) { q[i], q[k] = q[k], q[i] }
func (q fillQueue) Less(i, k int) bool {
	return q[i].ratio > q[k].ratio || q[i].ratio == q[k].ratio && q[i].bin > q[k].bin
}
func (q *fillQueue) Push(any) {}
func (q *fillQueue) Pop() any { *q = (*q)[:len(*q)-1]; return nil }

func (p *part) newPacker(prices *shadowPrices, seed uint64) *packer {
	k := &packer{
		filler: p.newFiller(), prices: prices, values: slices.Clone(prices.items), paid: make([]float64, len(p.items)),
		weights: make([]float64, len(p.bins)), fills: make([]binFill, len(p.bins)), size: p.newVector(), random: rand.New(rand.NewPCG(seed, 0)),
	}
	for i, b := range p.bins {
		k.weights[i], k.candidates = float64(max(b.price, 1)), append(k.candidates, i)
	}
	return k
}

// pass packs the demand once: it buys the fill with the best value for money, as
// often as the units last, and goes on with the rest.
func (k *packer) pass(demand []Content, budgets []int64) packing {
	budgets = slices.Clone(budgets)
	k.restock(k.part, demand, k.values)
	var result packing
	worth := 0.0
	for _, c := range demand {
		result.missing += c.Count
		worth += float64(k.values[c.Item] * float64(c.Count))
	}
	k.queue = k.queue[:0]
	for _, b := range k.candidates {
		k.fills[b] = binFill{bin: b, contents: k.fills[b].contents[:0], ratio: math.Inf(1)}
		k.queue = append(k.queue, &k.fills[b])
	}
	heap.Init(&k.queue)
	for result.missing > 0 && len(k.queue) > 0 {
		top := k.queue[0]
		affordable := Affordable(k.bins[top.bin].charges, budgets)
		if repeat := min(k.repeats(top.contents), affordable); len(top.contents) > 0 && repeat > 0 {
			worth -= float64(float64(top.ratio*k.weights[top.bin]) * float64(repeat))
			k.buy(&result, Pattern{Bin: top.bin, Repeat: repeat, Contents: slices.Clone(top.contents)}, budgets)
			if len(result.patterns)%64 == 0 && k.ctx.Err() != nil {
				return result
			}
			continue
		}
		if most := worth / k.weights[top.bin]; top.ratio > most*(1+1e-9) && most > 0 {
			// Even all that is left would not keep up its old ratio.
			top.ratio = most
		} else {
			var value float64
			if top.contents, value = k.fill(&k.bins[top.bin], top.contents); len(top.contents) == 0 || affordable == 0 {
				heap.Pop(&k.queue)
				continue
			}
			top.ratio = value / k.weights[top.bin]
			if len(k.queue) > 2 && top.ratio*tune.accept >= max(k.queue[1].ratio, k.queue[2].ratio) {
				continue
			}
		}
		heap.Fix(&k.queue, 0)
	}
	k.packStragglers(&result, demand, budgets)
	return result
}

// buy moves the pattern to the cheapest bin that holds it, and takes its units off the shelves.
func (k *packer) buy(result *packing, pattern Pattern, budgets []int64) {
	cheaper := k.cheapestBin(pattern.Contents, k.sizeOf(pattern.Contents, k.size), 0, pattern.Bin, nil)
	if k.work += pattern.Bin / 2; cheaper >= 0 && k.weights[cheaper] <= k.weights[pattern.Bin] && Affordable(k.bins[cheaper].charges, budgets) >= pattern.Repeat {
		pattern.Bin = cheaper
	}
	for _, c := range pattern.Contents {
		k.left[c.Item] -= c.Count * pattern.Repeat
		result.missing -= c.Count * pattern.Repeat
	}
	k.spend(budgets, pattern.Bin, pattern.Repeat)
	result.add(k.part, pattern)
}

// packStragglers gives a bin of its own to each unit that no candidate took.
func (k *packer) packStragglers(result *packing, demand []Content, budgets []int64) {
	for _, c := range demand {
		for k.left[c.Item] > 0 {
			alone := []Content{{c.Item, 1}}
			b := k.cheapestBin(alone, k.items[c.Item].size, 0, len(k.bins), budgets)
			if b < 0 {
				if len(budgets) > 0 {
					return // the pass has failed already
				}
				break
			}
			k.buy(result, Pattern{Bin: b, Repeat: min(k.left[c.Item], Affordable(k.bins[b].charges, budgets)), Contents: alone}, budgets)
		}
	}
}

// reprice moves each item's value towards what its units cost in a packing. An
// item that ended up in poor bins gains value, and is packed earlier next time.
func (k *packer) reprice(demand []Content, last *packing, step, noise float64) {
	for _, c := range demand {
		k.paid[c.Item] = 0
	}
	for _, pattern := range last.patterns {
		value := 0.0
		for _, c := range pattern.Contents {
			value += float64(k.values[c.Item] * float64(c.Count))
		}
		markup := k.weights[pattern.Bin] / value * float64(pattern.Repeat)
		for _, c := range pattern.Contents {
			k.paid[c.Item] += float64(markup * float64(c.Count))
		}
	}
	const missedMarkup = 2
	for _, c := range demand {
		markup := (k.paid[c.Item] + float64(missedMarkup*float64(k.left[c.Item]))) / float64(c.Count)
		k.values[c.Item] *= 1 + float64(step*(min(markup, 4)-1)) + float64(noise*(float64(k.random.Float64())-0.5))
	}
}
