package render

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/examples/plan/internal/savings"
)

// Text writes the report for a terminal.
func Text(w io.Writer, r *savings.Report) error {
	v, table := newView(r, 8), tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	row := func(cells ...string) { fmt.Fprintln(table, strings.TrimRight("  "+strings.Join(cells, "\t"), "\t")) }
	heading := func(text string, rows int) {
		if rows > 0 {
			fmt.Fprintf(table, "\n%s\n", text)
		}
	}
	across := func(name string, cell func(bill) string) {
		row(append([]string{name}, lo.Map(v.Bills, func(b bill, _ int) string { return lo.CoalesceOrEmpty(cell(b), "-") })...)...)
	}

	fmt.Fprintf(table, "The bill for a month, for %s:\n", v.Scope)
	across("POOL", func(b bill) string { return strings.ToUpper(b.Title) })
	for _, pool := range v.Pools {
		row(append([]string{pool.Name + lo.Ternary(pool.Kind == "", "", " ("+pool.Kind+")")}, pool.Cells...)...)
	}
	across("Total", func(b bill) string { return b.Amount })
	across("Against today", func(b bill) string { return b.Change })
	across("Size", func(b bill) string { return b.Nodes })

	for _, list := range []struct {
		title string
		items []item
	}{{"Where today's money goes:", v.Parts}, {"By namespace:", v.Namespaces}, {"By workload:", v.Workloads}, {"By daemon:", v.Daemons}} {
		heading(list.title, len(list.items))
		for _, i := range list.items {
			row(i.Name, i.Amount, i.Share, i.Detail)
		}
	}
	heading("What constraints cost, each lifted alone:", len(v.Constraints)+len(v.Free))
	for _, c := range v.Constraints {
		row(fmt.Sprintf("%s: %s a month", c.Name, c.Amount), c.Detail)
	}
	if len(v.Free) > 0 {
		row(v.Free)
	}
	heading("What scale-down may not touch:", len(v.Blocked))
	for _, b := range v.Blocked {
		row(b.Name, b.Amount, "for example, "+b.Detail)
	}
	heading("What the figures assume or leave out:", len(v.Notes))
	for _, n := range v.Notes {
		row("- " + n.Message)
		if n.Names != "" {
			row("    " + n.Names)
		}
	}
	return table.Flush()
}
