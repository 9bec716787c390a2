package main

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/examples/plan/internal/render"
	"github.com/fleetpack/fleetpack/examples/plan/internal/savings"
	"github.com/fleetpack/fleetpack/examples/plan/internal/words"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/printable"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

// page is text in which cells that end in a tab line up.
type page struct{ *tabwriter.Writer }

func (p page) linef(format string, args ...any) { fmt.Fprintf(p, format+"\n", args...) }

func printTable(w io.Writer, r *result) error {
	var text strings.Builder
	p := page{tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)}
	placed := lo.SumBy(r.plan.Nodes, func(node packing.Node) int { return len(node.Pods) })
	p.linef("%s for %s, planned in %v.", words.Count(len(r.plan.Nodes), "new node"), words.Count(placed, "pod"), r.planTime.Round(10*time.Microsecond))
	if len(r.plan.Nodes) > 0 {
		p.nodes(r.plan.Nodes)
		p.cost(r.plan)
	}
	p.existing(r.plan.Existing)
	p.leftOut("Unschedulable", r.plan.Unschedulable)
	p.leftOut("Skipped", r.plan.Skipped)
	for _, unmet := range r.plan.Unmet {
		p.linef("\nThe static pool %s is short of %s:\n  %s", unmet.Name, words.Count(unmet.Missing, "node"), printable.Line(explainUnmet(unmet)))
	}
	if r.savings != nil {
		p.savings(r.savings, r.report != nil)
	}
	if r.report != nil {
		p.linef("")
		if err := render.Text(p, r.report); err != nil {
			return err
		}
	}
	if r.launch != nil {
		p.launch(r.launch, r.brief)
	}
	if err := p.Flush(); err != nil {
		return err
	}
	_, err := io.WriteString(w, printable.Lines(text.String()))
	return err
}

func (p page) nodes(nodes []packing.Node) {
	ganged := lo.SomeBy(nodes, func(node packing.Node) bool { return len(node.Gangs) > 0 })
	p.linef("\nNODES\tPOOL\tFIRST CHOICE\tZONE\tCAPACITY\tPODS\tCPU\tMEMORY\tPRICE\tOPTIONS%s", lo.Ternary(ganged, "\tGANG", ""))
	rows, alike := tally(len(nodes), func(i int) string {
		node := nodes[i]
		architectures := lo.Uniq(lo.Map(node.Alternatives, func(a instancetypes.Alternative, _ int) string {
			return string(a.InstanceType.Architecture())
		}))
		gangs := lo.Ternary(len(node.Gangs) > 0, printable.Line(words.Some(lo.Map(node.Gangs, gangName))), "-")
		return fmt.Sprintf("%s\t%s\t%s\t%s\t%d\t%s\t%s\t%s\t%s (%s)%s",
			node.Pool, node.InstanceType.Name, node.Offering.Zone, node.Offering.CapacityType, len(node.Pods),
			fullness(node, corev1.ResourceCPU), fullness(node, corev1.ResourceMemory), price(node.Offering.Price, node.Offering.Estimated),
			words.Count(len(node.Alternatives), "type"), strings.Join(architectures, ", "), lo.Ternary(ganged, "\t"+gangs, ""))
	})
	for _, row := range rows {
		p.linef("%d\t%s", len(alike[row]), row)
	}
}

// tally returns the different texts of n things in the order in which they come, and the things that have each.
func tally(n int, textOf func(int) string) (texts []string, things map[string][]int) {
	things = map[string][]int{}
	for i := range n {
		text := textOf(i)
		if things[text] == nil {
			texts = append(texts, text)
		}
		things[text] = append(things[text], i)
	}
	return texts, things
}

func fullness(node packing.Node, name corev1.ResourceName) string {
	used, room := node.Requested[name], node.InstanceType.Allocatable[name]
	if room.IsZero() {
		return "-"
	}
	return fmt.Sprintf("%.0f%%", 100*used.AsApproximateFloat64()/room.AsApproximateFloat64())
}

func (p page) cost(plan *packing.Plan) {
	p.linef("\nFirst choices\t%s\t%s", price(plan.Cost, plan.Estimated), monthly(plan.Cost))
	p.linef("Dearest options\t%s\t%s", price(plan.MaxCost, plan.Estimated), monthly(plan.MaxCost))
	switch bound := price(plan.LowerBound, plan.Estimated); {
	case plan.LowerBound == plan.Cost:
		p.linef("Lower bound\t%s\tno plan is cheaper", bound)
	case plan.LowerBound > 0:
		// Rounding up keeps the claim true.
		gap := math.Ceil(1000*float64(plan.Cost-plan.LowerBound)/float64(plan.LowerBound)) / 10
		p.linef("Lower bound\t%s\tthis plan is at most %.1f%% above the best possible", bound, gap)
	}
	if plan.Estimated {
		p.linef("Prices with ~ are estimates. --catalog takes real ones.")
	}
}

func (p page) existing(nodes []packing.ExistingNode) {
	if len(nodes) > 0 {
		p.linef("\nRoom on existing nodes:")
	}
	for _, node := range nodes {
		p.linef("  %s\t%s", node.Name, words.Some(lo.Map(node.Pods, podName)))
	}
}

func (p page) leftOut(title string, pods []packing.LeftOut) {
	if len(pods) > 0 {
		p.linef("\n%s, %s:", title, words.Count(len(pods), "pod"))
	}
	p.byCause(len(pods), func(i int) string { return podName(pods[i].Pod, 0) }, func(i int) string {
		cause := strings.ReplaceAll(printable.Line(explain(pods[i].Reason)), "; pool ", "\n    pool ")
		if pods[i].Reason.Temporary {
			cause += "\n    waiting could help"
		}
		return cause
	})
}

// byCause prints the names of n things under their causes, each cause once.
func (p page) byCause(n int, nameOf, causeOf func(int) string) {
	causes, things := tally(n, causeOf)
	for _, cause := range causes {
		p.linef("  %s\n    %s", words.Some(lo.Map(things[cause], func(i, _ int) string { return nameOf(i) })), cause)
	}
}

func (p page) savings(plan *packing.ScaleDownPlan, reported bool) {
	estimated := lo.SomeBy(plan.Proposals, func(proposal packing.Proposal) bool { return proposal.Estimated })
	caveat := lo.Ternary(reported, " That is one scale-down decision. The whole bill follows.", "")
	switch total := totalSaving(plan); {
	case len(plan.Proposals) > 0:
		p.linef("\nPossible savings: %s, %s.%s\n  REASON\tGIVE BACK\tLAUNCH\tSAVING", price(total, estimated), monthly(total), caveat)
	case len(plan.Kept) > 0:
		p.linef("\nPossible savings: none.%s", caveat)
	case !reported:
		p.linef("\nPossible savings: none, as no node has a %s label that names a pool of the input.", instancetypes.LabelNodePool)
	}
	for _, proposal := range plan.Proposals {
		replacements := lo.Map(proposal.Replacements, func(node packing.Node, _ int) string { return node.InstanceType.Name })
		p.linef("  %s\t%s\t%s\t%s", proposal.Reason, words.Some(lo.Map(proposal.Nodes, nodeName)), words.Some(replacements), price(proposal.Saving, proposal.Estimated))
	}
	if len(plan.Kept) > 0 {
		p.linef("\nKept, %s:", words.Count(len(plan.Kept), "node"))
	}
	p.byCause(len(plan.Kept), func(i int) string { return plan.Kept[i].Name },
		func(i int) string { return printable.Line(plan.Kept[i].Blockers[0].Message) })
}

func (p page) launch(sent *launch, brief bool) {
	bill := lo.SumBy(sent.instances, func(instance provisioning.Launched) instancetypes.Price { return instance.Price })
	p.linef("\nLaunched in an in-memory account: %s at %v, from %s and %s.",
		words.Count(len(sent.instances), "instance"), bill, words.Count(len(sent.Fleets), "Fleet request"), words.Count(len(sent.LaunchTemplates), "launch template"))
	for i, fleet := range sent.Fleets {
		target := fleet.TargetCapacitySpecification
		p.linef("  Fleet %d: %d %s", i+1, aws.ToInt32(target.TotalTargetCapacity), target.DefaultTargetCapacityType)
		p.fleet(fleet, sent)
	}
	if brief {
		p.linef("\nAdd --launch to see the IAM policy too, or -f to plan your own manifests.")
	} else if sent.IAMPolicy != nil {
		p.linef("\nIAM policy for the cluster %q:\n%s", clusterName, bytes.TrimSpace(sent.IAMPolicy))
	}
}

// fleet has a line for each image, since a request may have 50 templates.
func (p page) fleet(fleet *ec2.CreateFleetInput, sent *launch) {
	type config = ec2types.FleetLaunchTemplateConfigRequest
	image := func(c config) string {
		return sent.images[aws.ToString(c.LaunchTemplateSpecification.LaunchTemplateName)]
	}
	for _, configs := range lo.PartitionBy(fleet.LaunchTemplateConfigs, image) {
		var types, zones []string
		for _, override := range lo.FlatMap(configs, func(c config, _ int) []ec2types.FleetLaunchTemplateOverridesRequest { return c.Overrides }) {
			types, zones = append(types, string(override.InstanceType)), append(zones, aws.ToString(override.SubnetId))
		}
		p.linef("    %s\t%s\t%s\t%s", image(configs[0]), words.Count(len(configs), "template"), words.Count(len(lo.Uniq(zones)), "zone"), words.Some(lo.Uniq(types)))
	}
}

func price(p instancetypes.Price, estimated bool) string {
	return lo.Ternary(estimated, "~", "") + p.String()
}

func monthly(p instancetypes.Price) string {
	return fmt.Sprintf("%s$%.0f a month", lo.Ternary(p < 0, "-", ""), math.Abs(p.Dollars())*savings.HoursInMonth)
}
