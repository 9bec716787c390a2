package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/examples/plan/internal/savings"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/printable"
	"github.com/fleetpack/fleetpack/packing"
)

// report is the JSON output. Fields may be added, but none may change or go.
type report struct {
	Nodes         []nodeReport     `json:"nodes"`
	Existing      []existingReport `json:"existing"`
	Unschedulable []leftOutReport  `json:"unschedulable"`
	Skipped       []leftOutReport  `json:"skipped"`
	Unmet         []unmetReport    `json:"unmet"`
	Cost          float64          `json:"cost"`
	MaxCost       float64          `json:"maxCost"`
	LowerBound    float64          `json:"lowerBound"`
	Estimated     bool             `json:"estimated"`
	PlanSeconds   float64          `json:"planSeconds"`
	Warnings      []string         `json:"warnings"`
	Savings       *savingsReport   `json:"savings,omitempty"`
	Report        *savings.Report  `json:"report,omitempty"`
	*launch
}

type nodeReport struct {
	Pool         string                     `json:"pool"`
	InstanceType string                     `json:"instanceType"`
	Zone         string                     `json:"zone"`
	CapacityType instancetypes.CapacityType `json:"capacityType"`
	Price        float64                    `json:"price"`
	Options      []string                   `json:"options"`
	Pods         []string                   `json:"pods"`
	Gangs        []string                   `json:"gangs,omitempty"`
}

type existingReport struct {
	Node string   `json:"node"`
	Pods []string `json:"pods"`
}

type leftOutReport struct {
	Pod       string             `json:"pod"`
	Reason    string             `json:"reason"`
	Code      packing.ReasonCode `json:"code"`
	Temporary bool               `json:"temporary"`
}

type unmetReport struct {
	Pool    string `json:"pool"`
	Missing int    `json:"missing"`
	Reason  string `json:"reason"`
}

type savingsReport struct {
	Saving    float64          `json:"saving"`
	Proposals []proposalReport `json:"proposals"`
	Kept      []keptReport     `json:"kept"`
}

type proposalReport struct {
	Code         packing.DisruptionReason `json:"code"`
	Reason       string                   `json:"reason"`
	Nodes        []string                 `json:"nodes"`
	Replacements []nodeReport             `json:"replacements"`
	Saving       float64                  `json:"saving"`
	Estimated    bool                     `json:"estimated"`
}

type keptReport struct {
	Node   string              `json:"node"`
	Reason string              `json:"reason"`
	Code   packing.BlockerCode `json:"code"`
}

// printJSON builds its lists with lo.Map, which never returns nil, so none is null.
// Those that can have a million items are written one item at a time.
func printJSON(w io.Writer, r *result) error {
	plan := r.plan
	out := report{
		Nodes: []nodeReport{}, Unschedulable: []leftOutReport{}, Skipped: []leftOutReport{},
		Existing: lo.Map(plan.Existing, func(node packing.ExistingNode, _ int) existingReport {
			return existingReport{node.Name, lo.Map(node.Pods, podName)}
		}),
		Unmet: lo.Map(plan.Unmet, func(unmet packing.UnmetRequest, _ int) unmetReport {
			return unmetReport{unmet.Name, unmet.Missing, explainUnmet(unmet)}
		}),
		Cost:        plan.Cost.Dollars(),
		MaxCost:     plan.MaxCost.Dollars(),
		LowerBound:  plan.LowerBound.Dollars(),
		Estimated:   plan.Estimated,
		PlanSeconds: r.planTime.Seconds(),
		Warnings:    append([]string{}, r.warnings...),
		Report:      r.report,
		launch:      r.launch,
	}
	if r.savings != nil {
		out.Savings = reportSavings(r.savings)
	}
	frame, err := indented(out, "")
	buffer := bufio.NewWriter(w)
	for line := range strings.Lines(frame + "\n") {
		switch line {
		case `  "nodes": [],` + "\n":
			err = errors.Join(err, fillList(buffer, line, plan.Nodes, reportNode))
		case `  "unschedulable": [],` + "\n":
			err = errors.Join(err, fillList(buffer, line, plan.Unschedulable, reportLeftOut))
		case `  "skipped": [],` + "\n":
			err = errors.Join(err, fillList(buffer, line, plan.Skipped, reportLeftOut))
		default:
			fmt.Fprint(buffer, line)
		}
	}
	return errors.Join(err, buffer.Flush())
}

// fillList writes a line that has an empty list, with the items in the list.
func fillList[Item, Report any](w io.Writer, line string, items []Item, report func(Item, int) Report) error {
	const indent = "    "
	before, after, _ := strings.Cut(line, "]")
	fmt.Fprint(w, before)
	for i, item := range items {
		text, err := indented(report(item, i), indent)
		if err != nil {
			return err
		}
		fmt.Fprint(w, "\n", indent, text, lo.Ternary(i < len(items)-1, ",", "\n  "))
	}
	fmt.Fprint(w, "]", after)
	return nil
}

func indented(value any, prefix string) (string, error) {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent(prefix, "  ")
	err := encoder.Encode(value)
	return printable.Lines(strings.TrimSuffix(text.String(), "\n")), err
}

func reportNode(node packing.Node, _ int) nodeReport {
	return nodeReport{
		Pool:         node.Pool,
		InstanceType: node.InstanceType.Name,
		Zone:         node.Offering.Zone,
		CapacityType: node.Offering.CapacityType,
		Price:        node.Offering.Price.Dollars(),
		Options:      lo.Map(node.Alternatives, func(a instancetypes.Alternative, _ int) string { return a.InstanceType.Name }),
		Pods:         lo.Map(node.Pods, podName),
		Gangs:        lo.Map(node.Gangs, gangName),
	}
}

func reportLeftOut(left packing.LeftOut, _ int) leftOutReport {
	return leftOutReport{podName(left.Pod, 0), explain(left.Reason), left.Reason.Code, left.Reason.Temporary}
}

func reportSavings(plan *packing.ScaleDownPlan) *savingsReport {
	return &savingsReport{
		Saving: totalSaving(plan).Dollars(),
		Proposals: lo.Map(plan.Proposals, func(p packing.Proposal, _ int) proposalReport {
			return proposalReport{p.Reason, p.Message, lo.Map(p.Nodes, nodeName), lo.Map(p.Replacements, reportNode), p.Saving.Dollars(), p.Estimated}
		}),
		Kept: lo.Map(plan.Kept, func(node packing.KeptNode, _ int) keptReport {
			return keptReport{node.Name, node.Blockers[0].Message, node.Blockers[0].Code}
		}),
	}
}

func totalSaving(plan *packing.ScaleDownPlan) instancetypes.Price {
	return lo.SumBy(plan.Proposals, func(p packing.Proposal) instancetypes.Price { return p.Saving })
}

func explain(reason packing.Reason) string { return cmp.Or(reason.String(), string(reason.Code)) }

// explainUnmet leaves out the other pools, since each request is for the pool of its name.
func explainUnmet(unmet packing.UnmetRequest) string {
	unmet.Reason.Pools = lo.Filter(unmet.Reason.Pools, func(r packing.PoolReason, _ int) bool { return r.Pool == unmet.Name })
	return explain(unmet.Reason)
}

func podName(pod *corev1.Pod, _ int) string { return pod.Namespace + "/" + pod.Name }

func gangName(name types.NamespacedName, _ int) string { return name.String() }

func nodeName(node *corev1.Node, _ int) string { return node.Name }
