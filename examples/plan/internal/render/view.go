// Package render writes a savings report for a terminal, and as a page for a browser.
// Both show one view, in which every text from the cluster has been made printable.
package render

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/examples/plan/internal/savings"
	"github.com/fleetpack/fleetpack/examples/plan/internal/words"
	"github.com/fleetpack/fleetpack/internal/printable"
)

// view has every amount for a month.
type view struct {
	Scope string
	// Bills and the cells of each of Pools are in the order today, at rest, fresh, lower bound.
	Bills                          []bill
	Pools                          []poolRow
	Parts                          []item
	Namespaces, Workloads, Daemons []item
	Constraints, Blocked           []item
	// Free lists the constraints that cost nothing to speak of.
	Free  string
	Notes []note
}

type bill struct {
	Title, Meaning, Amount, Change, Nodes string
	Segments                              []item
}

type poolRow struct {
	Name, Kind string
	Cells      []string
}

// item is an amount, with the start and width of its bar in percent.
type item struct {
	Name, Detail, Amount, Share, Class string
	Start, Width                       float64
	cost                               savings.Money
}

type note struct{ Message, Names string }

// newView lists up to so many namespaces, workloads and daemons, and sums up the rest.
func newView(r *savings.Report, most int) view {
	v := view{Bills: billsOf(r), Pools: poolRows(r)}
	v.Scope = fmt.Sprintf("%s and %s", words.Count(r.Today.Nodes, "node"), words.Count(r.Pods, "pod"))
	if r.Region != "" {
		v.Scope += " in " + printable.Line(r.Region)
	}
	if unpriced, found := lo.Find(r.Notes, func(n savings.Note) bool { return n.Code == savings.NoteUnpriced }); found {
		v.Scope += fmt.Sprintf(", %s not priced", words.Count(len(unpriced.Names), "node"))
	}
	if lo.SomeBy(r.Notes, func(n savings.Note) bool { return n.Code == savings.NotePartialDump }) {
		v.Scope += ", from a dump that may be partial"
	}
	for _, d := range r.Discounts {
		v.Scope += printable.Line(fmt.Sprintf(", %v%% off %s", d.Percent, lo.CoalesceOrEmpty(d.On, "all prices")))
	}

	part := func(name, detail, class string, cost savings.Money) item {
		return item{Name: name, Detail: detail, Class: class, cost: cost, Amount: amount(cost, r.Today.Estimated), Share: percent(cost, r.Today.Cost)}
	}
	v.Parts = []item{
		part("Workloads", "what their pods request", "main", r.Spend.Workloads),
		part("Daemons", "pods that run on each node", "second", r.Spend.Daemons),
		part("Idle", "room that no pod requests", "waste", r.Spend.Idle),
	}
	if r.Commitment != nil {
		v.Parts = append(v.Parts, part("Unused commitment", "of the Savings Plan", "plan", r.Spend.UnusedCommitment))
	}
	stack(v.Parts, r.Today.Cost)
	top := func(shares []savings.Share, class string) []item {
		shown := shares[:lo.Ternary(len(shares) > most+1, most, len(shares))]
		items := rank(lo.Map(shown, func(s savings.Share, _ int) item {
			if s.Name == "" {
				return part(printable.Line(s.Namespace), words.Count(s.Pods, "pod"), class, s.Cost)
			}
			return part(printable.Line(s.Namespace+"/"+s.Name), printable.Line(s.Kind)+", "+words.Count(s.Pods, "pod"), class, s.Cost)
		}))
		if rest := shares[len(shown):]; len(rest) > 0 {
			pods := lo.SumBy(rest, func(s savings.Share) int { return s.Pods })
			items = append(items, part(fmt.Sprintf("%d others", len(rest)), words.Count(pods, "pod"), "", lo.SumBy(rest, func(s savings.Share) savings.Money { return s.Cost })))
		}
		return items
	}
	v.Namespaces, v.Workloads, v.Daemons = top(r.Spend.ByNamespace, "main"), top(r.Spend.ByWorkload, "main"), top(r.Spend.ByDaemon, "second")

	dear, free := lo.FilterReject(r.Constraints, func(c savings.Constraint, _ int) bool { return c.Cost > 0 })
	v.Constraints = rank(lo.Map(dear, func(c savings.Constraint, _ int) item {
		return item{Name: printable.Line(c.Name), Detail: holders(c), Class: "waste", Amount: amount(c.Cost, c.Estimated), cost: c.Cost}
	}))
	if len(free) > 0 {
		v.Free = printable.Line(fmt.Sprintf("No more than %s each: %s.", words.Dollars(math.Ceil(r.Negligible().Dollars()*savings.HoursInMonth)), strings.Join(lo.Map(free, func(c savings.Constraint, _ int) string {
			return c.Name + lo.Ternary(len(c.Pools) > 0, " (pools)", " (pods)")
		}), "; ")))
	}
	v.Blocked = rank(lo.Map(r.ScaleDown.Blocked, func(b savings.Blocked, _ int) item {
		return item{Name: words.Count(len(b.Nodes), "node"), Detail: printable.Line(b.Example), Class: "second", Amount: amount(b.Cost, r.AtRest.Estimated), cost: b.Cost}
	}))
	v.Notes = lo.Map(r.Notes, func(n savings.Note, _ int) note {
		return note{printable.Line(n.Message), lo.Ternary(len(n.Names) > 0, printable.Line(words.Some(n.Names)), "")}
	})
	return v
}

func inOrder(b savings.Bills) []savings.Bill {
	return []savings.Bill{b.Today, b.AtRest, b.Fresh, b.LowerBound}
}

func billsOf(r *savings.Report) []bill {
	bills := []bill{
		{Title: "Today", Meaning: "What runs now."},
		{Title: "At rest", Meaning: fmt.Sprintf("When scale-down has done what it can, by %s.", words.Count(r.ScaleDown.Evictions, "eviction"))},
		{Title: "Fresh plan", Meaning: "The same pods, on nodes chosen anew."},
		{Title: "Lower bound", Meaning: "No new nodes from these pools cost less."},
	}
	if !r.ScaleDown.Rested {
		bills[1].Meaning = fmt.Sprintf("After %d decisions, with scale-down still at work.", r.ScaleDown.Decisions)
	}
	dearest := max(r.Today.Cost, r.AtRest.Cost, r.Fresh.Cost)
	for i, b := range inOrder(r.Bills) {
		shown := &bills[i]
		shown.Amount, shown.Segments = amount(b.Cost, b.Estimated), []item{{Name: shown.Title, Class: "bound", cost: b.Cost}}
		if i < len(bills)-1 {
			committed := lo.FromPtr(r.Commitment).Hourly
			shown.Nodes, shown.Segments = words.Count(b.Nodes, "node"), []item{
				{Name: "Savings Plan", Class: "plan", cost: committed},
				{Name: "On demand", Class: "main", cost: b.Cost - b.Spot - committed},
				{Name: "Spot", Class: "second", cost: b.Spot},
			}
		}
		shown.Segments = lo.FilterMap(shown.Segments, func(s item, _ int) (item, bool) {
			s.Amount = amount(s.cost, b.Estimated)
			return s, s.cost > 0
		})
		stack(shown.Segments, dearest)
		switch saving, estimated := r.Today.Cost-b.Cost, b.Estimated || r.Today.Estimated; {
		case saving > 0:
			shown.Change = fmt.Sprintf("%s less (%s)", amount(saving, estimated), percent(saving, r.Today.Cost))
		case saving < 0:
			shown.Change = amount(-saving, estimated) + " more"
		case i > 0:
			shown.Change = "no change"
		}
	}
	return bills
}

// Markets returns one segment of each kind that the bills have, for a legend.
func (v view) Markets() []item {
	return lo.UniqBy(slices.Concat(v.Bills[0].Segments, v.Bills[1].Segments, v.Bills[2].Segments), func(s item) string { return s.Class })
}

func poolRows(r *savings.Report) []poolRow {
	kinds := map[savings.PoolKind]string{savings.Assumed: "assumed", savings.Replaced: "replaced", savings.Kept: "kept"}
	rows := lo.Map(r.Pools, func(pool savings.Pool, _ int) poolRow {
		return poolRow{printable.Line(pool.Name), kinds[pool.Kind], lo.Map(inOrder(pool.Bills), func(b savings.Bill, _ int) string {
			return lo.Ternary(b.Cost == 0 && pool.Kind == savings.Kept, "unknown", amount(b.Cost, b.Estimated))
		})}
	})
	if r.Commitment != nil {
		rows = append(rows, poolRow{Name: "Savings Plan", Cells: lo.Map(inOrder(r.Bills), func(b savings.Bill, _ int) string {
			return lo.Ternary(b.SavingsPlan > 0, "+", "") + b.SavingsPlan.Monthly()
		})})
	}
	return rows
}

func holders(c savings.Constraint) string {
	if len(c.Pools) > 0 {
		return printable.Line(lo.Ternary(len(c.Pools) == 1, "in pool ", "in pools ") + words.Some(c.Pools))
	}
	return printable.Line("in the pods of "+words.Some(c.Workloads)) + lo.Ternary(c.Further, ", once the pools allow more", "")
}

// stack lays bars end to end.
func stack(items []item, whole savings.Money) {
	var start savings.Money
	for i := range items {
		items[i].Start, items[i].Width = share(start, whole), share(items[i].cost, whole)
		start += items[i].cost
	}
}

// rank scales bars to the first.
func rank(items []item) []item {
	for i := range items {
		items[i].Width = share(items[i].cost, items[0].cost)
	}
	return items
}

func share(part, whole savings.Money) float64 {
	return math.Round(10_000*float64(part)/float64(max(whole, 1))) / 100
}

func percent(part, whole savings.Money) string { return fmt.Sprintf("%.0f%%", share(part, whole)) }

func amount(m savings.Money, estimated bool) string {
	return lo.Ternary(estimated && m != 0, "~", "") + m.Monthly()
}
