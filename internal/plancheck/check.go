// Package plancheck judges plans. It is slow and obvious on purpose, and shares
// no code with the packer: it builds the cluster that a plan would bring about,
// and then schedules one pod after another by the scheduler's rules.
//
// Nothing here changes its arguments.
package plancheck

import (
	"errors"
	"fmt"

	"github.com/fleetpack/fleetpack/packing"
)

// replays is the number of ways of picking among the alternatives that Check
// tries for the rules that involve several nodes.
const replays = 5

// Check returns every fault that it finds in a plan, or nil.
func Check(in packing.Input, plan *packing.Plan) error {
	s := newSnapshot(in)
	// The other checks rely on a plan that is well formed.
	if err := errors.Join(s.checkAccounts(plan), s.checkShape(plan)); err != nil {
		return err
	}
	faults := []error{checkCosts(plan), checkReservations(plan), s.checkRequests(plan)}
	for i := range plan.Nodes {
		faults = append(faults, within(fmt.Sprintf("node %d", i), s.checkNode(&plan.Nodes[i])))
	}
	for _, pool := range in.Pools {
		faults = append(faults, within("pool "+pool.Name, s.checkLimits(pool, plan)))
	}
	if err := errors.Join(faults...); err != nil {
		return err
	}
	for picks := range Picks(replays) {
		if err := s.newWorld(plan, picks).replay(); err != nil {
			return fmt.Errorf("with picks %d: %w", picks, err)
		}
	}
	return nil
}

// replay schedules the plan's pods in order, and stops at the first refusal.
func (w *World) replay() error {
	for _, step := range w.Steps {
		pod := w.admitted(step.Pod)
		if err := w.refusal(pod, step.Host, w.reachableNodes(pod)); err != nil {
			return fmt.Errorf("pod %s on %s: %w", Key(pod), step.Host, err)
		}
		w.Bind(step.Pod, step.Host)
	}
	return nil
}

func within(place string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", place, err)
}
