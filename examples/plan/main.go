// Plan works out the cheapest EC2 nodes for the pods in some manifests. Given a dump of a
// cluster, it also reports what the cluster costs, where the money goes and what could be saved.
//
//	plan [-f FILE|DIR|-]... [--catalog DIR] [--region NAME] [-o table|json|html] [--launch]
//	     [--effort low|default|high] [--ignore-preferences] [--max-memory MIB]
//	     [--discount [WHAT=]PERCENT]... [--savings-plan DOLLARS --savings-plan-discount PERCENT]
//	     [--other-nodes auto|keep|replace] [--no-report]
//
// With no -f it plans and launches a bundled sample. It never talks to AWS or to a
// cluster: --launch runs the real AWS provider against an account in memory.
//
// The exit status is 0 with a plan, even if some pods are unschedulable, 2 for bad
// input, and 1 for any other failure.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/fleetpack/fleetpack/examples/plan/internal/render"
	"github.com/fleetpack/fleetpack/examples/plan/internal/savings"
	"github.com/fleetpack/fleetpack/internal/printable"
	"github.com/fleetpack/fleetpack/packing"
)

const dumpCommand = "kubectl get nodes,pods,daemonsets,pv,pvc,storageclasses,csinodes,namespaces,pdb -A -o json"

const usage = `Usage: plan [-f FILE|DIR|-]... [flags]

Works out the cheapest EC2 nodes for the pods in some manifests. With no -f it
plans and launches a bundled sample. It never talks to AWS or to a cluster.

  -f FILE|DIR|-         pods, workloads, nodes, NodePools and EC2NodeClasses (repeatable)
  --catalog DIR         instance types and prices, in place of the embedded snapshot
  --region NAME         the region of the snapshot (default the nodes', or us-east-1)
  -o table|json|html    the output format (default table); html is the report alone
  --launch              launch in an in-memory account, and show the requests and IAM policy
  --effort LEVEL        low, default or high: trades planning time for cost
  --ignore-preferences  plan for required rules only, which is often cheaper
  --max-memory MIB      refuse input that needs more memory than this (default 1950)
  --discount [WHAT=]N   N percent off all prices, or off spot, on-demand or a family (repeatable)

If the input has nodes, it also reports their bill and what could be saved:

  ` + dumpCommand + ` | plan -f -

  --savings-plan DOLLARS     a Compute Savings Plan's commitment for each hour
  --savings-plan-discount N  the percentage by which its rates are below on-demand
  --other-nodes MODE         keep or replace the nodes that are in no NodePool; the default,
                             auto, replaces node groups if no node is in a NodePool
  --no-report                leave the report out
`

const (
	exitFailure  = 1
	exitBadInput = 2
)

func main() {
	os.Exit(run(os.Args[1:], os.Stdin, os.Stdout, os.Stderr, holdMemory, time.Tick(3*time.Second)))
}

// run calls hold with the limit on memory, which is the whole process's business. It shows progress at each tick.
func run(args []string, stdin io.Reader, stdout, stderr io.Writer, hold func(mib int64), ticks <-chan time.Time) int {
	options, err := parseFlags(args)
	if errors.Is(err, flag.ErrHelp) {
		fmt.Fprint(stdout, usage)
		return 0
	} else if err != nil {
		fmt.Fprintf(stderr, "plan: %s\n\n%s", printable.Line(err.Error()), usage)
		return exitBadInput
	}

	hold(options.maxMemoryMiB)
	step, stop := showProgress(stderr, ticks)
	result, err := work(context.Background(), options, stdin, step)
	stop()
	for _, warning := range result.warnings {
		fmt.Fprintln(stderr, "warning:", warning)
	}
	if result.plan == nil {
		fmt.Fprintln(stderr, "plan:", printable.Lines(err.Error()))
		return exitBadInput
	}
	// A plan is worth showing even if its launch failed.
	if err := errors.Join(err, options.print(stdout, result)); err != nil {
		fmt.Fprintln(stderr, "plan:", printable.Lines(err.Error()))
		return exitFailure
	}
	return 0
}

type options struct {
	files        []string
	catalog      string
	region       string
	launch       bool
	maxMemoryMiB int64
	// brief is set when the launch was not asked for, and leaves the long IAM policy out of the table.
	brief   bool
	packing packing.Options
	format  format

	terms      terms
	otherNodes savings.OtherNodes
	noReport   bool
}

type format int

const (
	formatTable format = iota
	formatJSON
	formatHTML
)

func (o *options) print(w io.Writer, r *result) error {
	switch {
	case o.format == formatTable:
		return printTable(w, r)
	case o.format == formatJSON:
		return printJSON(w, r)
	case r.report != nil:
		return render.HTML(w, r.report, r.warnings)
	}
	return nil
}

func parseFlags(args []string) (options, error) {
	// EKS runs that admission plug-in.
	o := options{packing: packing.Options{TolerateExtendedResources: true}}
	flags := flag.NewFlagSet("plan", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.Func("f", "", func(name string) error { o.files = append(o.files, name); return nil })
	flags.StringVar(&o.catalog, "catalog", "", "")
	flags.StringVar(&o.region, "region", "", "")
	flags.Int64Var(&o.maxMemoryMiB, "max-memory", defaultMemoryMiB, "")
	flags.BoolVar(&o.launch, "launch", false, "")
	flags.BoolVar(&o.packing.IgnorePreferences, "ignore-preferences", false, "")
	flags.BoolVar(&o.noReport, "no-report", false, "")
	flags.Func("discount", "", o.terms.addDiscount)
	flags.Func("savings-plan", "", o.terms.setCommitment)
	flags.Func("savings-plan-discount", "", o.terms.setCommitmentDiscount)
	flags.Func("other-nodes", "", choice(&o.otherNodes, "auto, keep or replace", map[string]savings.OtherNodes{
		"auto": savings.Auto, "keep": savings.Keep, "replace": savings.Replace,
	}))
	flags.Func("o", "", choice(&o.format, "table or json, or html for the report on a dump", map[string]format{
		"table": formatTable, "json": formatJSON, "html": formatHTML,
	}))
	flags.Func("effort", "", choice(&o.packing.Effort, "low, default or high", map[string]packing.Effort{
		"low": packing.EffortLow, "default": packing.EffortDefault, "high": packing.EffortHigh,
	}))
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	if flags.NArg() > 0 {
		return o, fmt.Errorf("unexpected argument %q: put -f before each file", flags.Arg(0))
	}
	if o.maxMemoryMiB < leastMemoryMiB || o.maxMemoryMiB > mostMemoryMiB {
		return o, fmt.Errorf("--max-memory is %d, but must be from %d to %d MiB", o.maxMemoryMiB, leastMemoryMiB, mostMemoryMiB)
	}
	given := map[string]bool{}
	flags.Visit(func(f *flag.Flag) { given[f.Name] = true })
	if given["savings-plan"] != given["savings-plan-discount"] {
		return o, errors.New("--savings-plan and --savings-plan-discount go together: the dollars for each hour, and the percentage off on-demand")
	}
	if o.noReport && o.format == formatHTML {
		return o, errors.New("-o html is the report alone, so --no-report leaves nothing")
	}
	if len(o.files) == 0 && !given["launch"] {
		o.launch, o.brief = true, true
	}
	return o, nil
}

func choice[T any](target *T, names string, values map[string]T) func(string) error {
	return func(name string) error {
		value, ok := values[name]
		if !ok {
			return errors.New("use " + names)
		}
		*target = value
		return nil
	}
}
