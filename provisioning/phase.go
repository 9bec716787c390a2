package provisioning

import (
	"fmt"
	"slices"
	"time"

	"github.com/fleetpack/fleetpack/provisioning/internal/clock"
)

// phase is how far a machine has come.
type phase int

const (
	requested  phase = iota // The launch is sent, and its outcome is unknown.
	launched                // There is an instance, and no Node yet.
	overdue                 // The Node is late, so the machine is no longer counted on.
	registered              // There is a Node, which is held if it has the taint.
	unheld                  // Nothing is bound from here on, whatever a stale snapshot shows.
	open                    // The node has all that it will get.
	leaving                 // It is tainted, and waits for its replacements.
	draining
	terminated
	forgotten // Only those who still point to the machine know of it.
)

// terminationPatience is how long a terminated instance may stay listed before we try again.
const terminationPatience = 5 * time.Minute

// phases has the legal moves from each phase, and when the wait in it ends. Beside
// these moves, any machine can be forgotten, and the caller can terminate any instance.
// A move back follows a Node that registers anew, or a retirement that is called off.
var phases = [...]struct {
	name     Phase
	next     []phase
	deadline func(*machine, *view) clock.Instant
}{
	requested: {PhaseRequested, []phase{launched}, func(m *machine, _ *view) clock.Instant { return m.bornAt.Add(resendPeriod) }},
	launched:  {PhaseLaunched, []phase{overdue, registered, leaving}, (*machine).joinDeadline},
	overdue:   {PhaseOverdue, []phase{registered, leaving}, nil},
	registered: {PhaseRegistered, []phase{unheld, leaving}, func(m *machine, v *view) clock.Instant {
		return max(m.registeredAt, m.restrainedAt).Add(v.options.HoldTimeout)
	}},
	unheld: {PhaseUnheld, []phase{open, registered, leaving}, (*machine).joinDeadline},
	open:   {PhaseOpen, []phase{registered, leaving}, nil},
	leaving: {PhaseLeaving, []phase{draining, launched, overdue, registered, unheld, open}, func(m *machine, v *view) clock.Instant {
		return m.retirement.waitEnds(v.options)
	}},
	draining: {PhaseDraining, []phase{leaving, launched, overdue, registered, unheld, open}, func(m *machine, _ *view) clock.Instant {
		return m.retirement.graceEnds()
	}},
	terminated: {PhaseTerminated, []phase{draining}, func(m *machine, _ *view) clock.Instant { return m.terminatedAt.Add(terminationPatience) }},
	forgotten:  {"Forgotten", nil, nil},
}

func (p phase) String() string { return string(phases[p].name) }

// enter is the only way to change a machine's phase. A move that the table lacks is
// made all the same, since it follows the facts, and reported as our fault.
func (m *machine) enter(to phase, out *report) {
	if to != m.phase && to < terminated && !slices.Contains(phases[m.phase].next, to) {
		out.fail("internal fault", fmt.Errorf("machine %s went from %s to %s", m.id, m.phase, to))
	}
	if m.phase = to; to <= open {
		m.progress = to
	}
}

// reach notes how far the machine's Node has come, also while the machine is on its way out.
func (m *machine) reach(to phase, out *report) {
	if m.progress = to; m.staying() {
		m.enter(to, out)
	}
}

// deadline is when the wait in the machine's phase ends, or zero for never.
func (m *machine) deadline(v *view) clock.Instant {
	if deadline := phases[m.phase].deadline; deadline != nil {
		return deadline(m, v)
	}
	return 0
}

func (m *machine) pastDeadline(v *view) bool {
	deadline := m.deadline(v)
	return deadline != 0 && v.Now >= deadline
}
