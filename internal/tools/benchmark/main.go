// Command benchmark plans the same pods with fleetpack and with Karpenter's
// scheduler, and prints cost, time and memory as a Markdown table.
//
// From internal/tools:
//
//	go run ./benchmark -svg chart.svg    # every seeded workload, beside Karpenter
//	go run ./benchmark -f DIR            # your own manifests
//	go run ./benchmark -compare spot     # the price of keeping spot alternatives open
//	go run ./benchmark -compare effort   # what each level of effort buys
//
// Both planners get the same instance types, allocatable and prices. Each plans
// one round, with no later consolidation, and a node costs what its cheapest
// option does. A time is the best of up to five runs, and leaves out loading the
// input. Memory is the most that the heap grew in the first run, garbage included.
// Karpenter is not told of reservations, or of EBS attachment limits on new nodes.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/fleetpack/fleetpack/instancetypes"
)

func main() {
	if err := run(context.Background(), os.Args[1:], os.Stdout, os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, "benchmark:", err)
		os.Exit(1)
	}
}

type config struct {
	workloads, compare   string
	files                []string
	region, catalog, svg string
	seed                 uint64
	limit                time.Duration
}

func parseFlags(args []string) (config, error) {
	var c config
	flags := flag.NewFlagSet("benchmark", flag.ExitOnError)
	flags.StringVar(&c.workloads, "workloads", "", "seeded workloads to run, by comma-separated `names`: "+workloadNames()+" (default all, or none with -f)")
	flags.Func("f", "`file` or folder of manifests, planned as one workload; may be repeated", func(path string) error {
		c.files = append(c.files, path)
		return nil
	})
	flags.StringVar(&c.compare, "compare", "karpenter", "`what` to compare: karpenter, spot or effort")
	flags.Uint64Var(&c.seed, "seed", 1, "seed of the workloads")
	flags.DurationVar(&c.limit, "limit", 5*time.Minute, "time after which Karpenter is stopped, for each workload")
	flags.StringVar(&c.region, "region", "us-east-1", "region of the embedded snapshot")
	flags.StringVar(&c.catalog, "catalog", "", "catalog `folder` to use in place of the snapshot")
	flags.StringVar(&c.svg, "svg", "", "`file` to write a chart to")
	if err := flags.Parse(args); err != nil {
		return c, err
	}
	switch {
	case flags.NArg() > 0:
		return c, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case c.limit <= 0:
		return c, errors.New("-limit must be above zero")
	}
	return c, nil
}

func run(ctx context.Context, args []string, out, progress io.Writer) error {
	c, err := parseFlags(args)
	if err != nil {
		return err
	}
	comparison, err := newComparison(c.compare, c.limit)
	if err != nil {
		return err
	}
	sources, err := c.sources(progress)
	if err != nil {
		return err
	}
	catalog, err := c.loadCatalog()
	if err != nil {
		return err
	}
	var rows []row
	for _, source := range sources {
		fmt.Fprintln(progress, "planning", source.name)
		input, err := source.input(catalog)
		if err != nil {
			return fmt.Errorf("%s: %w", source.name, err)
		}
		r, err := comparison.run(ctx, source.name, input)
		if err != nil {
			return fmt.Errorf("%s: %w", source.name, err)
		}
		rows = append(rows, r)
	}
	_, err = fmt.Fprintf(out, "%s\n%s, %s/%s, %d cores: `go run ./benchmark%s`\n", comparison.table(rows),
		runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0), strings.Join(append([]string{""}, args...), " "))
	if err != nil || c.svg == "" {
		return err
	}
	return os.WriteFile(c.svg, comparison.chart(rows), 0o644)
}

func (c config) loadCatalog() (*instancetypes.Catalog, error) {
	if c.catalog != "" {
		return instancetypes.ReadCatalog(os.DirFS(c.catalog))
	}
	return instancetypes.Snapshot(c.region)
}
