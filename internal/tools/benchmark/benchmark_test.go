package main

import (
	"context"
	"encoding/xml"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/instancetypes"
)

func TestWorkloadsDependOnlyOnTheSeed(t *testing.T) {
	for _, w := range workloads() {
		w.pods = 300
		first := w.generate(rand.NewPCG(1, 0))
		assert.Len(t, first.Cluster.Pods, 300, w.name)
		assert.Equal(t, first, w.generate(rand.NewPCG(1, 0)), w.name)
		assert.NotEqual(t, first, w.generate(rand.NewPCG(2, 0)), w.name)
	}
}

func TestBothPlannersPlaceEveryKindOfWorkload(t *testing.T) {
	catalog, err := instancetypes.Snapshot("us-east-1")
	require.NoError(t, err)
	contenders, err := newComparison("karpenter", time.Minute)
	require.NoError(t, err)
	for _, w := range workloads() {
		w.pods = 40
		input, err := seeded(w, rand.NewPCG(1, 0)).input(catalog)
		require.NoError(t, err)
		r, err := contenders.run(t.Context(), w.name, input)
		require.NoError(t, err)
		for _, result := range r.results {
			assert.Zero(t, result.unplaced, w.name)
			assert.Positive(t, result.cost, w.name)
			assert.GreaterOrEqual(t, result.cost, r.results[0].bound, w.name)
		}
	}
}

func output(t *testing.T, args ...string) string {
	t.Helper()
	var out strings.Builder
	require.NoError(t, run(t.Context(), args, &out, io.Discard))
	return out.String()
}

func TestManifests(t *testing.T) {
	chart := filepath.Join(t.TempDir(), "chart.svg")
	table := output(t, "-f", filepath.Join("testdata", "cluster.yaml"), "-svg", chart)
	assert.Regexp(t, `\| fleetpack \| 0\.192 \| \S+ \| 2 \| 0 \|`, table)
	assert.Regexp(t, `\| Karpenter \| 0\.192 \| \S+ \| 2 \| 0 \|`, table)
	svg, err := os.ReadFile(chart)
	require.NoError(t, err)
	assert.Contains(t, string(svg), ">cluster.yaml<")
}

func TestOtherComparisons(t *testing.T) {
	assert.Contains(t, output(t, "-workloads", "burst", "-compare", "spot"), "Against one spot type, default choice has")
	assert.Contains(t, output(t, "-workloads", "burst", "-compare", "effort"), "Against default effort, high effort has")
	assert.Contains(t, output(t, "-workloads", "burst", "-limit", "1ns"), "| Karpenter | stopped |")
}

func TestBadArguments(t *testing.T) {
	for want, args := range map[string][]string{
		"unknown workload":    {"-workloads", "x"},
		"cannot compare":      {"-compare", "x"},
		"no region":           {"-region", "x"},
		"instance-types.json": {"-catalog", t.TempDir()},
		"above zero":          {"-limit", "0"},
		"unexpected argument": {"x"},
	} {
		require.ErrorContains(t, run(t.Context(), args, io.Discard, io.Discard), want)
	}
}

func TestReport(t *testing.T) {
	contenders := comparison{{name: "ours"}, {name: "theirs"}}
	ours := result{outcome: outcome{cost: 1_010_000, bound: 1_000_000, nodes: 2}, elapsed: 2 * time.Millisecond, heapBytes: 1_500_000}
	rows := []row{
		{"<a|b>", 9, []result{ours, {outcome: outcome{cost: 1_515_000, nodes: 3}, elapsed: time.Second}}},
		{"fewer", 9, []result{ours, {outcome: outcome{cost: 500_000, nodes: 1, unplaced: 4}, elapsed: time.Second}}},
		{"slow", 9, []result{ours, {stopped: true, elapsed: time.Minute}}},
	}
	table := contenders.table(rows)
	for _, want := range []string{
		`| <a\|b> | 9 | 1.000 | ours | 1.010 | 1.0% | 2 | 0 | 2.0 ms | 1.5 MB |`,
		"| theirs | 1.515 | 51.5% | 3 | 0 | 1.0 s |",
		"| theirs | 0.500 |  | 1 | 4 |",
		"| theirs | stopped |  |  |  | over 60 s |",
		"1.500 times the cost and 500.00 times the time (geometric means over the 1 of 3 ",
	} {
		assert.Contains(t, table, want)
	}

	var svg struct {
		Text []string `xml:"text"`
	}
	require.NoError(t, xml.Unmarshal(contenders.chart(rows), &svg))
	assert.Subset(t, svg.Text, []string{"<a|b>", "51.5%", "not comparable", "over 60 s"})
}

func TestMeasure(t *testing.T) {
	assert.GreaterOrEqual(t, heapGrowth(func() {
		held := make([]byte, 20<<20)
		t.Cleanup(func() { runtime.KeepAlive(held) })
	}), uint64(19<<20))

	broken := errors.New("broken")
	_, err := measure(t.Context(), func(context.Context) (func() outcome, error) { return nil, broken })
	require.ErrorIs(t, err, broken)
}
