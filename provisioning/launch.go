package provisioning

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

// resendPeriod is how long a request with an unknown outcome is sent again. After
// that only the listing can tell, so that no pod waits for ever.
const resendPeriod = 10 * time.Minute

// launch is one request, and the like nodes that it is for.
type launch struct {
	request cloudprovider.LaunchRequest
	slots   []*slot
	// claimed holds the provider IDs that have been given a slot.
	claimed         map[string]bool
	firstAt, sentAt time.Time
	retry           backoff

	reply cloudprovider.LaunchResult
	err   error
}

// slot is a planned node. Its machine counts as capacity from before the request is sent.
type slot struct {
	planned packing.Node
	machine *machine
	// index is the node's place in its plan.
	index int
}

func (l *launch) openSlots() []*slot {
	return slices.DeleteFunc(slices.Clone(l.slots), func(s *slot) bool { return s.machine.undecided == nil })
}

// outcome is what came of launching planned nodes.
type outcome struct {
	// machines has an entry for each node. It is nil or forgotten if the launch failed.
	machines []*machine
	// fellShort is true when a new plan would avoid what failed.
	fellShort bool
}

func (r *round) launchNodes(ctx context.Context, nodes []packing.Node) outcome {
	result := outcome{machines: make([]*machine, len(nodes))}
	if len(nodes) == 0 {
		return result
	}
	if err := r.cannotLaunch(ctx); err != nil {
		r.result.Failed = append(r.result.Failed, Failed{Planned: nodes, Err: err})
		return result
	}
	launches := r.group(nodes)
	order := map[string]int{}
	for _, l := range launches {
		r.open(l)
	}
	reported := len(r.unreported)
	result.fellShort = r.send(ctx, launches)
	for _, l := range launches {
		for _, s := range l.slots {
			result.machines[s.index], order[s.machine.id] = s.machine, s.index
		}
	}
	slices.SortFunc(r.unreported[reported:], func(a, b Launched) int { return order[a.Instance.ProviderID] - order[b.Instance.ProviderID] })
	return result
}

func (r *round) cannotLaunch(ctx context.Context) error {
	switch {
	case ctx.Err() != nil:
		r.fail("launch", ctx.Err())
		return ctx.Err()
	case r.listedAt.IsZero():
		return errors.New("the instances that already exist could not be listed")
	case r.throttled.active(r.now):
		return fmt.Errorf("%w: resting until %s", cloudprovider.ErrThrottled, r.throttled.until.UTC().Format(time.RFC3339))
	}
	return nil
}

// open gives each slot a machine that stands in for its instance.
func (r *round) open(l *launch) {
	// Until the cloud has chosen, the limits are charged for the largest choice.
	standIn := *l.request.Alternatives[0].InstanceType
	for _, alternative := range l.request.Alternatives[1:] {
		standIn.Capacity = largest(standIn.Capacity, alternative.InstanceType.Capacity)
	}
	for i, s := range l.slots {
		s.machine = &machine{
			id: fmt.Sprintf("launch/%s/%d", l.request.Key, i), pool: l.request.Pool, intent: intentFrom(l.request.Notes),
			bornAt: r.now, undecided: l, launchedAs: &standIn,
		}
		r.machines[s.machine.id] = s.machine
		for _, pod := range s.planned.Pods {
			r.assign(pod, place{machine: s.machine})
		}
	}
	l.firstAt = r.now
	r.undecided = append(r.undecided, l)
}

// send sends the requests, and reports whether a new plan would avoid what failed.
func (r *round) send(ctx context.Context, launches []*launch) (fellShort bool) {
	var calls errgroup.Group
	calls.SetLimit(r.options.MaxConcurrentLaunches)
	for _, l := range launches {
		calls.Go(func() error {
			r.call(ctx, l)
			return nil
		})
	}
	_ = calls.Wait() // Each launch holds its own error.
	if ctx.Err() != nil && len(launches) > 0 {
		r.fail("launch", ctx.Err())
	}

	outOfSpot := map[string]bool{}
	for _, l := range launches {
		if r.settle(l) {
			fellShort = true
			if l.request.Alternatives[0].Offerings[0].CapacityType == instancetypes.Spot && errors.Is(l.err, cloudprovider.ErrNoCapacity) {
				outOfSpot[l.request.NodeClass] = true
			}
		}
	}
	for class := range outOfSpot {
		r.spotFailures[class]++
	}
	r.closeUndecided()
	return fellShort
}

// call runs beside other calls, and writes only to its own launch. A lost reply
// is usually the only one, so it asks once more at once.
func (r *round) call(ctx context.Context, l *launch) {
	for range 2 {
		if ctx.Err() != nil {
			l.reply, l.err = cloudprovider.LaunchResult{}, ctx.Err()
			return
		}
		request := l.request
		request.Resend = !l.sentAt.IsZero()
		l.sentAt = r.now
		if l.reply, l.err = r.cloud.Launch(ctx, request); final(l.err) {
			return
		}
	}
}

func final(err error) bool {
	_, definite := errors.AsType[*cloudprovider.Failure](err)
	return err == nil || definite
}

// settle takes in the reply to a launch, and reports whether a new plan would avoid what failed.
func (r *round) settle(l *launch) bool {
	if !final(l.err) {
		neverSent := l.sentAt.IsZero()
		l.retry.strike(r.now, throttleRests())
		r.wakeAt(l.retry.until)
		r.reportFailure(l, !neverSent)
		if neverSent {
			r.abandon(l)
		}
		return false
	}
	failures := l.reply.Failures
	if failure, definite := errors.AsType[*cloudprovider.Failure](l.err); definite {
		failures = []*cloudprovider.Failure{failure}
	} else {
		for _, instance := range l.reply.Instances {
			if instance.State != cloudprovider.StateTerminated {
				r.claim(l, instance)
			} else if !l.claimed[instance.ProviderID] {
				r.noteEarlyEnd(&machine{id: instance.ProviderID, pool: l.request.Pool, instance: &instance, bornAt: r.now})
			}
		}
	}
	short := len(l.openSlots()) > 0
	again := r.rest(l, failures, short && len(l.reply.Instances) < l.request.Count)
	if !short {
		return false
	}
	if l.err == nil {
		l.err = joinFailures(failures)
	}
	r.reportFailure(l, false)
	r.abandon(l)
	return again
}

func joinFailures(failures []*cloudprovider.Failure) error {
	if len(failures) == 0 {
		return errors.New("the cloud has no running instance for the request, and gave no reason")
	}
	errs := make([]error, len(failures))
	for i, failure := range failures {
		errs[i] = failure
	}
	return errors.Join(errs...)
}

// rest marks what failed, and reports whether it is worth planning again at once.
// If the request was refused, it sees to it that the next plan is not the same.
func (r *round) rest(l *launch, failures []*cloudprovider.Failure, refused bool) bool {
	marked, throttled := scopeSet{}, false
	for _, failure := range failures {
		if failure.Scope != nil {
			r.markUnavailable(*failure.Scope)
			marked.add(*failure.Scope)
		}
		throttled = throttled || errors.Is(failure.Kind, cloudprovider.ErrThrottled)
	}
	if !refused {
		return true
	}
	if throttled {
		r.throttled.strike(r.now, throttleRests())
		return false
	}
	for _, alternative := range l.request.Alternatives {
		for _, offering := range alternative.Offerings {
			if marked.covers(l.request.NodeClass, alternative.InstanceType.Name, offering) {
				return true
			}
		}
	}
	r.pausePool(l.request.Pool, summary(joinFailures(failures)), offeringRests())
	return true
}

// summary shortens a joined error, which may have a line for each of 200 offerings.
func summary(err error) string {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		if _, single := err.(*cloudprovider.Failure); !single && len(joined.Unwrap()) > 1 { //nolint:errorlint // Only the outermost error counts.
			return fmt.Sprintf("%v (and %d more)", joined.Unwrap()[0], len(joined.Unwrap())-1)
		}
	}
	return err.Error()
}

func (r *round) reportFailure(l *launch, unknown bool) {
	failed := Failed{Err: l.err, Unknown: unknown}
	var pods []*corev1.Pod
	for _, s := range l.openSlots() {
		failed.Planned, pods = append(failed.Planned, s.planned), append(pods, s.planned.Pods...)
	}
	r.result.Failed = append(r.result.Failed, failed)
	what := "could not launch"
	if unknown {
		what = "unknown outcome of launching"
	}
	r.emit(Event{
		Kind: EventLaunchFailed, Pool: l.request.Pool, Pods: pods,
		Message: fmt.Sprintf("%s %s: %s", what, counted(len(failed.Planned), "node"), summary(l.err)),
	})
}

// claim gives an instance of the launch to the next open slot.
func (r *round) claim(l *launch, instance cloudprovider.Instance) {
	if l.claimed[instance.ProviderID] {
		return
	}
	if len(l.claimed) == len(l.slots) {
		r.adopt(instance) // More than we asked for, and ours all the same.
		return
	}
	s := l.slots[len(l.claimed)]
	l.claimed[instance.ProviderID] = true
	m := s.machine
	if seen := r.machines[instance.ProviderID]; seen != nil {
		// Its Node came before the news of its instance.
		r.forget(seen)
		m.node, m.nodeUID, m.registeredAt = seen.node, seen.nodeUID, seen.registeredAt
		m.opened, m.initialized, m.retirement = seen.opened, seen.initialized, seen.retirement
		if r.machineOf[m.node] != nil {
			r.machineOf[m.node] = m
		}
	}
	delete(r.machines, m.id)
	m.id, m.instance, m.undecided, m.launchedAs = instance.ProviderID, &instance, nil, nil
	m.bornAt = r.now
	r.machines[m.id] = m

	bought := instancetypes.Offering{Zone: instance.Zone, CapacityType: instance.CapacityType, ReservationID: instance.ReservationID}
	for _, alternative := range l.request.Alternatives {
		if alternative.InstanceType.Name == instance.InstanceType {
			m.launchedAs, bought = alternative.InstanceType, findOffering(alternative.Offerings, bought)
		}
	}
	if rest := r.unavailable[scopeOf(instance)]; rest != nil && !rest.active(r.now) {
		delete(r.unavailable, scopeOf(instance))
	}
	for _, pod := range s.planned.Pods {
		if record := r.pods[keyOf(pod)]; record != nil && record.uid == pod.UID {
			record.launches, record.launchedAt = record.launches+1, r.now
			record.launchedOn, record.displacedAt = m, time.Time{}
		}
	}
	r.keepIfStranded(m, s.planned.Pods)
	r.unreported = append(r.unreported, Launched{Instance: instance, Planned: s.planned, Price: bought.Price})
	r.emit(Event{
		Kind: EventLaunched, Pool: m.pool, ProviderID: m.id, Pods: s.planned.Pods,
		Message: fmt.Sprintf("launched %s (%s %s in %s) at %s", instance.ID, instance.CapacityType, instance.InstanceType, instance.Zone, bought.Price),
	})
}

func (r *round) abandon(l *launch) {
	for _, s := range l.openSlots() {
		s.machine.undecided = nil
		r.forget(s.machine)
	}
}

// closeUndecided drops the launches that are decided, and those that would have
// been listed long ago if they had started anything.
func (r *round) closeUndecided() {
	r.undecided = slices.DeleteFunc(r.undecided, func(l *launch) bool {
		if r.elapsed(l.firstAt, resendPeriod) && r.listedAt.Sub(l.sentAt) >= lostAfterLags*r.options.ListingLag {
			r.abandon(l)
		}
		return len(l.openSlots()) == 0
	})
}

// resend asks again about the launches with an unknown outcome. It leaves out those
// that nothing waits for any more, since asking may be what starts them.
func (r *round) resend(ctx context.Context) {
	if len(r.undecided) == 0 {
		return
	}
	wanted := map[*machine]bool{}
	for key, record := range r.pods {
		if record.headroom || r.podByKey[key] != nil {
			wanted[record.place.machine] = true
		}
	}
	var due []*launch
	for _, l := range r.undecided {
		needed := slices.ContainsFunc(l.openSlots(), func(s *slot) bool { return s.planned.Request != "" || wanted[s.machine] })
		if needed && !l.retry.active(r.now) && !r.elapsed(l.firstAt, resendPeriod) {
			due = append(due, l)
		}
	}
	r.send(ctx, due)
}
