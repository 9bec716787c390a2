package main

import (
	"context"
	"errors"
	"runtime"
	"runtime/metrics"
	"time"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

// outcome is what a planner decided.
type outcome struct {
	cost instancetypes.Price
	// bound is zero from a planner that gives none.
	bound           instancetypes.Price
	nodes, unplaced int
}

// result is an outcome and what it took. A planner that was stopped has no outcome.
type result struct {
	outcome
	stopped   bool
	elapsed   time.Duration
	heapBytes uint64
}

// planner is one run, with its input ready. The call is timed, but not the
// function that it returns, which sums up the plan.
type planner func(context.Context) (func() outcome, error)

// Short runs are repeated, so that warming up counts against nobody.
const (
	maxRuns     = 5
	repeatUntil = 3 * time.Second
)

func measure(ctx context.Context, plan planner) (result, error) {
	var r result
	var summarize func() outcome
	var err error
	timed := func() time.Duration {
		start := time.Now()
		summarize, err = plan(ctx)
		return time.Since(start)
	}
	r.heapBytes = heapGrowth(func() { r.elapsed = timed() })
	if r.stopped = errors.Is(err, context.DeadlineExceeded); r.stopped {
		return r, nil
	}
	if err != nil {
		return r, err
	}
	r.outcome = summarize()
	for runs, spent := 1, r.elapsed; runs < maxRuns && spent < repeatUntil; runs++ {
		runtime.GC()
		elapsed := timed()
		if errors.Is(err, context.DeadlineExceeded) {
			break
		}
		if err != nil {
			return r, err
		}
		r.elapsed, spent = min(r.elapsed, elapsed), spent+elapsed
	}
	return r, nil
}

// heapGrowth returns how far above its starting size the heap was seen during work.
func heapGrowth(work func()) uint64 {
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	heap := func() uint64 {
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	// The second collection empties the pools of an earlier planner.
	runtime.GC()
	runtime.GC()
	before := heap()
	done, peak := make(chan struct{}), make(chan uint64)
	go func() {
		ticker := time.NewTicker(2 * time.Millisecond)
		defer ticker.Stop()
		for most := before; ; {
			select {
			case <-ticker.C:
				most = max(most, heap())
			case <-done:
				peak <- max(most, heap())
				return
			}
		}
	}()
	work()
	close(done)
	return <-peak - before
}

func fleetpack(input packing.Input) planner {
	return func(ctx context.Context) (func() outcome, error) {
		plan, err := packing.Pack(ctx, input)
		return func() outcome {
			return outcome{cost: plan.Cost, bound: plan.LowerBound, nodes: len(plan.Nodes), unplaced: len(plan.Unschedulable)}
		}, err
	}
}
