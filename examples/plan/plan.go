package main

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/examples/plan/internal/savings"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/printable"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/manifests"
)

//go:embed sample.yaml
var sample []byte

// result is all that the command prints.
type result struct {
	warnings []string
	plan     *packing.Plan
	planTime time.Duration
	// savings, which is one scale-down decision, and report are set when the input has nodes.
	savings *packing.ScaleDownPlan
	report  *savings.Report
	launch  *launch
	brief   bool
}

func (r *result) warnf(format string, args ...any) {
	r.warnings = append(r.warnings, printable.Line(fmt.Sprintf(format, args...)))
}

// work returns what it has so far with its error.
func work(ctx context.Context, o options, stdin io.Reader, step func(string)) (*result, error) {
	r := &result{brief: o.brief}
	step("reading the input")
	set, err := manifests.Options{Estimate: true, PlacementGroups: true, MaxMemory: memoryForInput(o.maxMemoryMiB)}.Load(sources(o.files, stdin)...)
	if err != nil {
		return r, err
	}
	for _, warning := range set.Warnings {
		r.warnf("%v", warning)
	}
	if o.format == formatHTML && len(set.Cluster.Nodes) == 0 {
		return r, fmt.Errorf("-o html reports on a cluster's nodes, and the input has none. This dumps them:\n  %s", dumpCommand)
	}
	r.assumeClasses(set)
	r.assumeClaimsBind(&set.Cluster)
	catalog, err := r.catalogFor(o, set.Cluster.Nodes)
	if err != nil {
		return r, err
	}
	discounts, err := o.terms.overrides(catalog)
	if err != nil {
		return r, err
	}
	overrides := slices.Concat(set.Overrides, discounts)
	r.warnOfGuesses(set, catalog)

	var provider instancetypes.InstanceTypeProvider
	var cloud *rehearsal
	if o.launch {
		cloud, err = r.newRehearsal(set, catalog)
		provider = cloud
	} else {
		provider, err = amis.NewOfflineProvider(catalog, set.NodeClasses, amis.OfflineOptions{})
	}
	if err == nil {
		provider, err = instancetypes.WithOverrides(provider, overrides...)
	}
	if err != nil {
		return r, err
	}
	input := packing.Input{
		Cluster:       set.Cluster,
		Pools:         set.Pools,
		InstanceTypes: map[string][]instancetypes.InstanceType{},
		Templates:     set.Templates,
		NodeRequests:  staticNodes(set),
		Options:       o.packing,
	}
	for _, class := range set.NodeClasses {
		if input.InstanceTypes[class.Name], err = provider.InstanceTypes(ctx, class.Name); err != nil {
			return r, err
		}
	}

	r.warnOfIdleDaemons(input)
	r.warnOfIdleOverlays(set.Overrides, input.InstanceTypes)

	step("planning for pending pods")
	start := time.Now()
	r.plan, err = packing.Pack(ctx, input)
	r.planTime = time.Since(start)
	if err != nil {
		return r, err
	}

	if o.launch {
		step("launching in memory")
		r.launch, err = cloud.launch(ctx, provider, input, r.plan)
	}
	step("checking the pools and nodes")
	err = errors.Join(err, r.checkPools(ctx, input), r.findSavings(ctx, input))
	return r, errors.Join(err, r.makeReport(ctx, o, savings.Input{Dump: input, Catalog: catalog, Overrides: overrides, Progress: step}))
}

func (r *result) makeReport(ctx context.Context, o options, in savings.Input) (err error) {
	if len(in.Dump.Cluster.Nodes) == 0 || o.noReport {
		if o.terms.commitment.Hourly > 0 {
			r.warnf("--savings-plan changes only the report on a cluster's nodes, and there is none")
		}
		return nil
	}
	in.Plan, in.Commitment, in.OtherNodes, in.Dump.Now = r.plan, o.terms.commitment, o.otherNodes, takenAt(in.Dump.Cluster)
	if r.report, err = savings.Analyze(ctx, in); err != nil {
		return fmt.Errorf("the report: %w", err)
	}
	r.report.Discounts = o.terms.discounts
	return nil
}

func sources(files []string, stdin io.Reader) []manifests.Source {
	if len(files) == 0 {
		return []manifests.Source{manifests.Reader("sample.yaml", bytes.NewReader(sample))}
	}
	return lo.Map(files, func(name string, _ int) manifests.Source {
		if name == "-" {
			return manifests.Reader("standard input", stdin)
		}
		return manifests.Path(name)
	})
}

// staticNodes asks for the nodes that pools with replicas lack.
func staticNodes(set *manifests.Set) []packing.NodeRequest {
	var requests []packing.NodeRequest
	for _, pool := range set.Pools {
		if pool.Replicas == nil {
			continue
		}
		have := lo.CountBy(set.Cluster.Nodes, func(node *corev1.Node) bool {
			return node.Labels[instancetypes.LabelNodePool] == pool.Name && node.DeletionTimestamp == nil
		})
		if *pool.Replicas > have {
			requests = append(requests, packing.NodeRequest{Name: pool.Name, Pool: pool.Name, Count: *pool.Replicas - have})
		}
	}
	return requests
}

// checkPools warns of a pool that could never launch a node, which a plan does not
// mention while other pools take the pods. It asks each for one empty node.
func (r *result) checkPools(ctx context.Context, input packing.Input) error {
	probe := packing.Input{Pools: slices.Clone(input.Pools), InstanceTypes: input.InstanceTypes}
	for i := range probe.Pools {
		pool := &probe.Pools[i]
		pool.Limits, pool.Replicas = nil, nil
		probe.NodeRequests = append(probe.NodeRequests, packing.NodeRequest{Name: pool.Name, Pool: pool.Name, Count: 1})
	}
	plan, err := packing.Pack(ctx, probe)
	if err != nil {
		return err
	}
	for _, unmet := range plan.Unmet {
		r.warnf("NodePool %s can launch no node: %s", unmet.Name, explainUnmet(unmet))
	}
	return nil
}

// findSavings asks what could be saved in the end, so it lifts the budgets and
// waiting times that only pace the change, and leaves out expiry.
func (r *result) findSavings(ctx context.Context, input packing.Input) (err error) {
	if len(input.Cluster.Nodes) == 0 {
		return nil
	}
	input.Pools = slices.Clone(input.Pools)
	for i := range input.Pools {
		pool := &input.Pools[i]
		pool.Disruption = packing.Disruption{Consolidation: pool.Disruption.Consolidation, Budgets: []packing.Budget{{Nodes: "100%"}}}
	}
	input.InstanceTypes = withReservationsInUse(input)
	input.Now = takenAt(input.Cluster)
	r.savings, err = packing.ScaleDown(ctx, packing.ScaleDownInput{Input: input, Options: packing.ScaleDownOptions{MinNodeAge: -1}})
	return err
}

// takenAt is the latest time in a dump, so that it gives the same answer on any day.
func takenAt(cluster packing.Cluster) time.Time {
	latest := time.Unix(0, 0)
	for _, node := range cluster.Nodes {
		latest = lo.Latest(latest, node.CreationTimestamp.Time)
		for _, condition := range node.Status.Conditions {
			latest = lo.Latest(latest, condition.LastHeartbeatTime.Time, condition.LastTransitionTime.Time)
		}
	}
	for _, pod := range cluster.Pods {
		latest = lo.Latest(latest, pod.CreationTimestamp.Time)
	}
	return latest
}
