package packing

import (
	"slices"

	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/packing/internal/cutstock"
)

// maxPurchases bounds how often lots move on to their next pool or capacity type.
const maxPurchases = 64

// buy has the solver pack the lots. Where a limit or a reservation runs out, the
// rest keep their cells and are packed again on what is left.
func (a *attempt) buy(lots []*lot) error {
	for range maxPurchases {
		lots = slices.DeleteFunc(lots, func(l *lot) bool { return len(l.pods) == 0 })
		onSale := a.and(a.growing, a.affordable(a.left))
		basket := newBasket(len(lots))
		for _, l := range lots {
			if menu, ok := a.menuFor(a.and(l.sites, a.growing), onSale, l.taste, l.size); ok {
				basket.add(l, cutstock.Item{Size: l.size, Count: l.units(), Access: a.accessFor(menu.fits, menu.opens), Tallies: a.separating(l.tallies, true)})
			}
		}
		if len(basket.items) == 0 {
			break
		}
		problem := a.problem(basket.items)
		if len(a.left) > 0 {
			problem.Budgets, problem.Queue = a.left, a.queue(basket)
		}
		solution, err := cutstock.Solve(a.ctx, problem)
		if err != nil {
			return err
		}
		a.solved, a.solution = basket.items, solution
		a.commit(basket, solution.Patterns)
	}
	return a.ctx.Err()
}

func (a *attempt) problem(items []cutstock.Item) *cutstock.Problem {
	return &cutstock.Problem{
		Bins: a.bins[:a.offerCount], Items: items, Effort: int(a.input.Options.Effort),
		Caps: lo.Map(a.rules.list, func(r *rule, _ int) int32 { return r.maxSkew }),
	}
}

// separating keeps the tallies of the rules that can keep pods off one node.
func (a *attempt) separating(ts tallies, withPreferences bool) tallies {
	return lo.Filter(ts, func(t cutstock.Tally, _ int) bool {
		r := a.rules.list[t.Rule]
		return r.kind != together && len(r.holders) > 0 && (withPreferences || !r.soft)
	})
}

// basket merges the lots that the solver cannot tell apart into one item.
type basket struct {
	items    []cutstock.Item
	lots     [][]*lot
	index    map[string]int
	accesses map[*cutstock.Access]int
	key      signature
}

func newBasket(size int) *basket {
	return &basket{items: make([]cutstock.Item, 0, size), lots: make([][]*lot, 0, size), index: make(map[string]int, size), accesses: map[*cutstock.Access]int{}}
}

func (b *basket) add(l *lot, item cutstock.Item) {
	if _, known := b.accesses[item.Access]; !known {
		b.accesses[item.Access] = len(b.accesses)
	}
	b.key = b.key[:0].number(int64(b.accesses[item.Access])).amounts(item.Size)
	for _, t := range item.Tallies {
		b.key = b.key.number(int64(t.Rule)).number(int64(t.Matching)).number(int64(t.Holding))
	}
	if at := interned(b.index, b.key, func() int { return len(b.items) }); at < len(b.items) {
		b.items[at].Count += item.Count
		b.lots[at] = append(b.lots[at], l)
	} else {
		b.items, b.lots = append(b.items, item), append(b.lots, []*lot{l})
	}
}

// queue lists the units' items in the order of the draft. Any start of that order
// keeps the rules and has the most urgent pods, so it is what a limit should cut.
func (a *attempt) queue(b *basket) []int32 {
	itemOf := make([]int32, len(a.pods))
	for item, lots := range b.lots {
		for _, l := range lots {
			for at := 0; at < len(l.pods); at += l.width {
				itemOf[l.pods[at]] = int32(item) + 1
			}
		}
	}
	return lo.FilterMap(a.order, func(pod podID, _ int) (int32, bool) { return itemOf[pod] - 1, itemOf[pod] > 0 })
}

// commit buys the solver's nodes, and takes their pods from the front of the lots.
func (a *attempt) commit(b *basket, patterns []cutstock.Pattern) {
	for _, pattern := range patterns {
		for range pattern.Repeat {
			h := a.buyHost(pattern.Bin)
			for _, content := range pattern.Contents {
				for range content.Count {
					lots := &b.lots[content.Item]
					l := (*lots)[0]
					for _, pod := range l.pods[:l.width] {
						a.hostOf[pod] = h
					}
					if l.pods = l.pods[l.width:]; len(l.pods) == 0 {
						*lots = (*lots)[1:]
					}
				}
			}
		}
	}
}

func sameItems(a, b []cutstock.Item) bool {
	return slices.EqualFunc(a, b, func(a, b cutstock.Item) bool {
		return a.Count == b.Count && a.Access == b.Access && slices.Equal(a.Size, b.Size) && slices.Equal(a.Tallies, b.Tallies)
	})
}
