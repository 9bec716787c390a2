package provisioning

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/internal/clock"
	"github.com/fleetpack/fleetpack/provisioning/internal/stored"
)

// resendPeriod is how long a request with an unknown outcome is sent again. After
// that only the listing can tell, so that no pod waits for ever.
const resendPeriod = 10 * time.Minute

var throttleRests = clock.Rests{First: time.Second, Longest: time.Minute}

// launcher turns planned nodes into instances, each at most once.
type launcher struct {
	cloud cloudprovider.CloudProvider
	// undecided holds the launches whose outcome is unknown, oldest first.
	undecided    []*launch
	throttled    clock.Backoff
	availability *availability
}

// launch is one request, and the like nodes that it is for.
type launch struct {
	request cloudprovider.LaunchRequest
	// gang is set if one has pods on all the nodes.
	gang types.NamespacedName
	// waiting holds the nodes that have no instance yet, and claimed the provider IDs of the others.
	waiting []purchase
	claimed map[string]bool
	sentAt  clock.Instant
	retry   clock.Backoff

	reply cloudprovider.LaunchResult
	err   error
}

// purchase is a planned node. Its machine counts as capacity from before the request is sent.
type purchase struct {
	planned packing.Node
	machine *machine
	// index is the node's place in its plan.
	index int
}

// outcome is what came of launching planned nodes.
type outcome struct {
	// machines has an entry for each node. It is nil or forgotten if the launch failed.
	machines []*machine
	bought   []purchase
	// stillborn has the instances that had ended by the time of the reply.
	stillborn []finding
	// fellShort is true when a new plan would avoid what failed.
	fellShort bool
}

func newLauncher(cloud cloudprovider.CloudProvider) *launcher {
	return &launcher{cloud: cloud, availability: newAvailability()}
}

func (l *launcher) clone(twins twins) *launcher {
	c := &launcher{cloud: l.cloud, throttled: l.throttled, availability: l.availability.clone()}
	for _, old := range l.undecided {
		copied := *old
		copied.waiting, copied.claimed = slices.Clone(old.waiting), maps.Clone(old.claimed)
		for i, p := range copied.waiting {
			copied.waiting[i].machine = twins.of(p.machine)
		}
		c.undecided = append(c.undecided, &copied)
	}
	return c
}

func (l *launcher) launch(ctx context.Context, v *view, out *report, fleet *tracker, nodes []packing.Node, gangs []packing.PlannedGang) outcome {
	machines := make([]*machine, len(nodes))
	if len(nodes) == 0 {
		return outcome{}
	}
	if err := l.hindrance(ctx, v, out, fleet); err != nil {
		out.result.Failed = append(out.result.Failed, Failed{Planned: nodes, Err: err})
		return outcome{machines: machines}
	}
	launches := group(v, nodes)
	for _, one := range launches {
		l.availability.gangs.demand(one, gangs)
		standIn := largestOf(one.request.Alternatives)
		for i := range one.waiting {
			p := &one.waiting[i]
			p.machine = fleet.add(&machine{
				id: fmt.Sprintf("launch/%s/%d", one.request.Key, i), pool: one.request.Pool,
				intent: stored.IntentFrom(one.request.Notes), bornAt: v.Now, planned: standIn,
			})
			machines[p.index] = p.machine
		}
	}
	l.undecided = append(l.undecided, launches...)
	result := l.send(ctx, v, out, fleet, launches)
	result.machines = machines
	return result
}

func (l *launcher) hindrance(ctx context.Context, v *view, out *report, fleet *tracker) error {
	switch {
	case ctx.Err() != nil:
		out.fail("launch", ctx.Err())
		return ctx.Err()
	case fleet.listedAt == 0:
		return errors.New("the instances that already exist could not be listed")
	case l.throttled.Active(v.Now):
		return fmt.Errorf("%w: resting until %s", cloudprovider.ErrThrottled, v.Format(l.throttled.Until))
	}
	return nil
}

// largestOf returns the first choice with the capacity of the largest, which the
// limits are charged for until the cloud has chosen.
func largestOf(alternatives []instancetypes.Alternative) *instancetypes.InstanceType {
	standIn := *alternatives[0].InstanceType
	standIn.Capacity, standIn.Offerings = corev1.ResourceList{}, slices.Clone(alternatives[0].Offerings[:1])
	for _, alternative := range alternatives {
		for name, amount := range alternative.InstanceType.Capacity {
			if amount.Cmp(standIn.Capacity[name]) > 0 {
				standIn.Capacity[name] = amount
			}
		}
	}
	return &standIn
}

func (l *launcher) send(ctx context.Context, v *view, out *report, fleet *tracker, launches []*launch) (result outcome) {
	var calls errgroup.Group
	calls.SetLimit(v.options.MaxConcurrentLaunches)
	for _, one := range launches {
		calls.Go(func() error {
			one.call(ctx, l.cloud, v.Now)
			return nil
		})
	}
	_ = calls.Wait() // Each launch holds its own error.
	if ctx.Err() != nil && len(launches) > 0 {
		out.fail("launch", ctx.Err())
	}
	outOfSpot := map[string]bool{}
	for _, one := range launches {
		again := l.settle(v, out, fleet, one, &result)
		result.fellShort = result.fellShort || again
		if again && one.request.MinCount == 0 && one.request.Alternatives[0].Offerings[0].CapacityType == instancetypes.Spot && errors.Is(one.err, cloudprovider.ErrNoCapacity) {
			outOfSpot[one.request.NodeClass] = true
		}
	}
	for class := range outOfSpot {
		l.availability.spotFailures[class]++
	}
	l.closeUndecided(v, out, fleet)
	slices.SortStableFunc(result.bought, func(a, b purchase) int { return cmp.Compare(a.index, b.index) })
	announce(out, result.bought)
	return result
}

// call runs beside other calls, and writes only to its own launch. A lost reply
// is usually the only one, so it asks once more at once.
func (l *launch) call(ctx context.Context, cloud cloudprovider.CloudProvider, now clock.Instant) {
	for range 2 {
		if ctx.Err() != nil {
			l.reply, l.err = cloudprovider.LaunchResult{}, ctx.Err()
			return
		}
		request := l.request
		request.Resend, l.sentAt = l.sentAt != 0, now
		if l.reply, l.err = cloud.Launch(ctx, request); l.final() {
			return
		}
	}
}

func (l *launch) final() bool {
	_, definite := errors.AsType[*cloudprovider.Failure](l.err)
	return l.err == nil || definite
}

// settle takes in the reply to a launch, and reports whether a new plan would avoid what failed.
func (l *launcher) settle(v *view, out *report, fleet *tracker, one *launch, result *outcome) bool {
	if !one.final() {
		one.retry.Strike(v.Now, throttleRests)
		out.wakeAt(one.retry.Until)
		if one.reportFailure(out, one.sentAt != 0); one.sentAt == 0 {
			one.abandon(out, fleet)
		}
		return false
	}
	if failure, definite := errors.AsType[*cloudprovider.Failure](one.err); definite {
		one.reply = cloudprovider.LaunchResult{Failures: []*cloudprovider.Failure{failure}}
	}
	for _, instance := range one.reply.Instances {
		if instance.State != cloudprovider.StateTerminated {
			result.bought = append(result.bought, l.claim(v, out, fleet, one, &instance)...)
		} else if !one.claimed[instance.ProviderID] {
			stillborn := &machine{id: instance.ProviderID, pool: one.request.Pool, instance: &instance, bornAt: v.Now}
			result.stillborn = append(result.stillborn, stillborn.ended("", ""))
		}
	}
	marked := l.availability.mark(v, one.request, one.reply.Failures)
	marked = l.availability.gangs.note(v, one) || marked
	if len(one.waiting) == 0 {
		return false
	}
	one.err = cmp.Or(one.err, joinFailures(one.reply.Failures))
	refused, throttled := len(one.reply.Instances) < one.request.Count, errors.Is(one.err, cloudprovider.ErrThrottled)
	switch {
	case refused && throttled:
		l.throttled.Strike(v.Now, throttleRests)
	case refused && !marked:
		l.availability.pause(v, out, one.request.Pool, summary(one.err)) // Or the next plan would be the same.
	}
	one.reportFailure(out, false)
	one.abandon(out, fleet)
	return !refused || !throttled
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

// summary shortens a joined error, which may have a line for each of 200 offerings.
func summary(err error) string {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		if _, single := err.(*cloudprovider.Failure); !single && len(joined.Unwrap()) > 1 { //nolint:errorlint // Only the outermost error counts.
			return fmt.Sprintf("%v (and %d more)", joined.Unwrap()[0], len(joined.Unwrap())-1)
		}
	}
	return err.Error()
}

func (l *launch) reportFailure(out *report, unknown bool) {
	failed := Failed{Err: l.err, Unknown: unknown}
	var pods []*corev1.Pod
	for _, p := range l.waiting {
		failed.Planned, pods = append(failed.Planned, p.planned), append(pods, p.planned.Pods...)
	}
	out.result.Failed = append(out.result.Failed, failed)
	what := "could not launch"
	if unknown {
		what = "unknown outcome of launching"
	}
	first := l.request.Alternatives[0]
	out.emit(Event{
		Kind: EventLaunchFailed, Pool: l.request.Pool, Pods: pods,
		Message: fmt.Sprintf("%s %s: %s", what, counted(len(failed.Planned), "node"), summary(l.err)),
	}.about(first.InstanceType.Name, first.Offerings[0]))
}

// recognize claims the listed instances that undecided launches have started.
func (l *launcher) recognize(v *view, out *report, fleet *tracker, instances []*cloudprovider.Instance) (bought []purchase) {
	for _, one := range l.undecided {
		for _, instance := range instances {
			if instance.Key == one.request.Key {
				bought = append(bought, l.claim(v, out, fleet, one, instance)...)
			}
		}
	}
	announce(out, bought)
	return bought
}

// claim gives an instance of the launch to the next waiting node, and returns that if there is one.
func (l *launcher) claim(v *view, out *report, fleet *tracker, one *launch, instance *cloudprovider.Instance) []purchase {
	if one.claimed[instance.ProviderID] {
		return nil
	}
	if len(one.waiting) == 0 {
		fleet.machineFor(v, instance) // More than we asked for, and ours all the same.
		return nil
	}
	p := one.waiting[0]
	one.waiting, one.claimed[instance.ProviderID] = one.waiting[1:], true
	fleet.identify(v, out, p.machine, instance)
	p.machine.planned = nil
	for _, alternative := range one.request.Alternatives {
		if alternative.InstanceType.Name == instance.InstanceType {
			// A pointer into the catalog would keep all of it alive.
			p.machine.planned = new(*alternative.InstanceType)
			p.machine.planned.Offerings = []instancetypes.Offering{findOffering(alternative.Offerings, offeringOf(instance))}
		}
	}
	l.availability.confirm(v, instance)
	return []purchase{p}
}

func announce(out *report, bought []purchase) {
	for _, p := range bought {
		m, launched := p.machine, Launched{Instance: *p.machine.instance, Planned: p.planned}
		if m.planned != nil {
			launched.Price = m.planned.Offerings[0].Price
		}
		out.result.Launched = append(out.result.Launched, launched)
		event := m.event(out.view, EventLaunched, "",
			fmt.Sprintf("launched %s (%s %s in %s) at %s", m.instance.ID, m.instance.CapacityType, m.instance.InstanceType, m.instance.Zone, launched.Price))
		event.Node, event.Pods = nil, p.planned.Pods
		out.emit(event)
	}
}

func (l *launch) abandon(out *report, fleet *tracker) {
	for _, p := range l.waiting {
		fleet.forget(p.machine, out)
	}
	l.waiting = nil
}

// closeUndecided drops the launches that are decided, and those that would have
// been listed long ago if they had started anything.
func (l *launcher) closeUndecided(v *view, out *report, fleet *tracker) {
	l.undecided = slices.DeleteFunc(l.undecided, func(one *launch) bool {
		if len(one.waiting) > 0 && one.waiting[0].machine.pastDeadline(v) && fleet.listedAt >= one.sentAt.Add(lostAfterLags*v.options.ListingLag) {
			one.abandon(out, fleet)
		}
		return len(one.waiting) == 0
	})
}

// resend asks again about the launches with an unknown outcome. It leaves out those
// that nothing waits for any more, since asking may be what starts them.
func (l *launcher) resend(ctx context.Context, v *view, out *report, fleet *tracker, wanted func(*view) map[*machine]bool) outcome {
	if len(l.undecided) == 0 {
		return outcome{}
	}
	awaited := wanted(v)
	due := slices.DeleteFunc(slices.Clone(l.undecided), func(one *launch) bool {
		needed := slices.ContainsFunc(one.waiting, func(p purchase) bool { return p.planned.Request != "" || awaited[p.machine] })
		return !needed || one.retry.Active(v.Now) || one.waiting[0].machine.pastDeadline(v)
	})
	return l.send(ctx, v, out, fleet, due)
}

func (l *launcher) wakeAfterRests(out *report) {
	out.wakeAt(l.throttled.Until)
	l.availability.wakeAfterRests(out)
}

func (l *launcher) avoided(v *view) []Avoidance {
	avoided := l.availability.avoided(v)
	if l.throttled.Active(v.Now) {
		avoided = append(avoided, Avoidance{Code: ReasonThrottled, Message: "the cloud has throttled a launch", Until: v.Wall(l.throttled.Until).UTC()})
	}
	return avoided
}
