package provisioning

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/internal/clock"
)

// How soon a round asks to be called again.
const (
	// soon follows an action, whose effect leads to the next step.
	soon = time.Second
	// pollInterval applies while a node boots or drains.
	pollInterval = 5 * time.Second
	idleInterval = time.Minute
)

// round is one call. It alone sees every part: it runs them in order, passes on what
// one finds to the next, and puts their questions to the planner.
type round struct {
	*memory
	view    *view
	cache   *packing.Cache
	waiting *waitlist
	out     *report
	// latestPlan is the last one after any fallback, or nil.
	latestPlan *packing.Plan
}

// observe runs the steps that only read the cloud.
func (r *round) observe(ctx context.Context, interruptions []cloudprovider.Interruption) {
	v, out := r.view, r.out
	r.notices.receive(v, interruptions)
	r.tracker.attachNodes(v)
	if instances, listed := r.tracker.list(ctx, v, out, len(interruptions) > 0); listed {
		bought := r.launcher.recognize(v, out, r.tracker, instances)
		r.tracker.adopt(v, out, instances)
		r.launcher.closeUndecided(v, out, r.tracker)
		r.book(outcome{bought: bought})
	}
	r.dispatch(r.tracker.readNodes(v, out))
	r.launcher.availability.beginRound(v)
	r.terminator.resume(v, out, r.tracker)
	r.rotation.resume(v, r.tracker)
	r.dispatch(r.notices.match(v, r.tracker))
	r.dispatch(r.gangs.joined(v, r.tracker))
	r.endDelays(r.gangs.stragglers(v, out, r.assignments))
	r.dispatch(r.tracker.check(v, out))
	r.dispatch(surplus(v, r.tracker))
	r.dispatch(r.ration.unused(v, r.assignments.wanted))
	r.terminator.review(v, out, r.tracker)
	r.seatBookings(ctx)
	r.recoverPlan(ctx)
	leaving := r.tracker.leaving()
	r.assignments.follow(v, leaving)
	r.ration.follow(v, leaving)
}

// act runs the steps that launch and propose. Pending pods come first.
func (r *round) act(ctx context.Context, buy func(*round)) {
	v, out := r.view, r.out
	if v.options.ScaleDown != nil {
		r.outlook.observe(v, r.tracker)
	}
	r.book(r.launcher.resend(ctx, v, out, r.tracker, r.assignments.wanted))
	buy(r)
	r.endDelays(r.gangs.overdue(v, out, r.assignments))
	r.ration.report(v, out)
	r.handOverPods(ctx)
	r.answerRequests(ctx)
	r.advanceRetirements(ctx)
	r.scaleDown(ctx)
	consolidated := r.terminator.drain(v, out, r.tracker)
	r.scaler.noteEvictions(v, consolidated)
	r.outlook.noteEvictions(v, consolidated)
	r.terminator.propose(v, out, r.tracker)
	r.updateNodes()
	r.scheduleNext()
	out.result.Skipped, out.result.Unschedulable = realPods(v, out.result.Skipped), realPods(v, out.result.Unschedulable)
}

// realPods leaves out the stand-ins, which their requests' conditions speak for.
func realPods(v *view, list []packing.LeftOut) []packing.LeftOut {
	if len(v.standIns) == 0 {
		return list
	}
	return slices.DeleteFunc(slices.Clone(list), func(left packing.LeftOut) bool { return v.standIn(left.Pod) })
}

// finding is news of a machine, from one part to those that act on it.
type finding struct {
	machine *machine
	// joined is true when it has become the node that was planned, and failure says why it has not.
	joined  bool
	failure string
	// reclaimed is true when the cloud wants the machine's capacity back, and atRisk when it may soon.
	reclaimed, atRisk bool
	// reason, if set, retires the machine for the stated cause.
	reason packing.DisruptionReason
	cause  string
	// grace, if set, bounds the drain in place of the reason's.
	grace time.Duration
}

func (r *round) dispatch(findings []finding) {
	r.joining.note(r.view, r.out, r.tracker, findings)
	for _, f := range findings {
		if f.reclaimed || f.atRisk {
			r.launcher.availability.rest(r.view, f.machine.offeringScope(r.view), cloudprovider.ErrNoCapacity)
		}
		if r.rotation.note(r.view, f); f.reason != "" {
			r.terminator.force(r.view, r.out, r.tracker, f)
		}
	}
}

// book tells the parts that count purchases of the new ones.
func (r *round) book(launches outcome) {
	for _, p := range launches.bought {
		r.ration.charge(r.view, p)
		r.scaler.keepIfStranded(r.view, p)
	}
	r.dispatch(launches.stillborn)
}

func (r *round) scheduleNext() {
	out := r.out
	if out.result.Actions.count() > 0 {
		out.wakeIn(soon)
	}
	if len(out.errs) > 0 {
		out.wakeIn(pollInterval)
	}
	for _, m := range r.tracker.all() {
		out.wakeAt(m.drainsAt(r.view))
		if m.booting(r.view) || m.retirement != nil && m.node != nil {
			out.wakeIn(pollInterval)
			out.wakeAt(m.deadline(r.view))
		}
	}
	if len(out.result.Unschedulable)+len(out.result.Unmet)+len(out.result.Failed) > 0 {
		r.launcher.wakeAfterRests(out)
		r.joining.wakeAfterRests(out)
	}
	out.result.Next = r.view.Wall(out.next)
}

// report is all that a round tells its caller.
type report struct {
	result    Result
	errs      []error
	view      *view
	publish   func(Event)
	now, next clock.Instant
}

func (r *report) fail(doing string, err error) {
	r.errs = append(r.errs, fmt.Errorf("provisioning: %s: %w", doing, err))
}

func (r *report) wakeIn(delay time.Duration) { r.wakeAt(r.now.Add(delay)) }

func (r *report) wakeAt(at clock.Instant) {
	if at > r.now {
		r.next = min(r.next, at)
	}
}

func (r *report) emit(event Event) {
	if event.Time = r.view.Time(); len(r.view.standIns) > 0 {
		event.Pods = slices.DeleteFunc(slices.Clone(event.Pods), r.view.standIn)
	}
	r.publish(event)
}

func (r *report) emitFor(m *machine, kind EventKind, reason packing.DisruptionReason, message string) {
	r.emit(m.event(r.view, kind, reason, message))
}

func counted(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}
