package main

import (
	"fmt"
	"math"
	"strings"
	"time"
)

// table has a line for each workload and contender, and then each contender's
// geometric means against the baseline.
func (c comparison) table(rows []row) string {
	var text strings.Builder
	line := func(cells ...string) { text.WriteString("| " + strings.Join(cells, " | ") + " |\n") }
	line("Workload", "Pods", "Lower bound, $/h", "Planner", "Cost, $/h", "Over bound", "Nodes", "Unplaced", "Time", "Memory")
	text.WriteString("|---|--:|--:|---|--:|--:|--:|--:|--:|--:|\n")
	for _, r := range rows {
		name, pods, bound := strings.ReplaceAll(r.workload, "|", `\|`), fmt.Sprint(r.pods), fmt.Sprintf("%.3f", r.results[0].bound.Dollars())
		for i, result := range r.results {
			cost, over, nodes, unplaced := "stopped", "", "", ""
			if !result.stopped {
				cost, nodes, unplaced = fmt.Sprintf("%.3f", result.cost.Dollars()), fmt.Sprint(result.nodes), fmt.Sprint(result.unplaced)
			}
			if percent, known := r.overBound(i); known {
				over = fmt.Sprintf("%.1f%%", percent)
			}
			line(name, pods, bound, c[i].name, cost, over, nodes, unplaced, result.timeText(), fmt.Sprintf("%.1f MB", float64(result.heapBytes)/1e6))
			name, pods, bound = "", "", ""
		}
	}
	for i := 1; i < len(c); i++ {
		text.WriteString(c.summary(rows, i))
	}
	return text.String()
}

func (c comparison) summary(rows []row, contender int) string {
	var cost, elapsed, count float64
	for _, r := range rows {
		if r.sameWork(contender) {
			cost += math.Log(float64(r.results[contender].cost) / float64(r.results[0].cost))
			elapsed += math.Log(float64(r.results[contender].elapsed) / float64(r.results[0].elapsed))
			count++
		}
	}
	if count == 0 {
		return ""
	}
	return fmt.Sprintf("\nAgainst %s, %s has %.3f times the cost and %.2f times the time (geometric means over the %.0f of %d workloads where both placed as many pods).\n",
		c[0].name, c[contender].name, math.Exp(cost/count), math.Exp(elapsed/count), count, len(rows))
}

func (r result) timeText() string {
	if r.stopped {
		return "over " + durationText(r.elapsed)
	}
	return durationText(r.elapsed)
}

func durationText(d time.Duration) string {
	value, unit := d.Seconds(), "s"
	if d < time.Second {
		value, unit = value*1000, "ms"
	}
	if value < 10 {
		return fmt.Sprintf("%.1f %s", value, unit)
	}
	return fmt.Sprintf("%.0f %s", value, unit)
}
