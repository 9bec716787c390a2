package provisioning

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/instancetypes"
)

// backoff is a rest that doubles each time that it is needed again.
type backoff struct {
	until time.Time
	rest  time.Duration
}

// restRange is the first and the longest rest of a backoff.
type restRange struct{ first, longest time.Duration }

func offeringRests() restRange { return restRange{time.Minute, 16 * time.Minute} }
func throttleRests() restRange { return restRange{time.Second, time.Minute} }
func poolRests() restRange     { return restRange{5 * time.Minute, time.Hour} }
func keepRests() restRange     { return restRange{2 * time.Minute, time.Hour} }
func strandedRests() restRange { return restRange{10 * time.Minute, 24 * time.Hour} }

func (b *backoff) active(now time.Time) bool { return now.Before(b.until) }

// lapsed reports whether the last failure is too long ago to count.
func (b *backoff) lapsed(now time.Time, rests restRange) bool {
	return now.After(b.until.Add(rests.longest))
}

// strike starts a rest. Failures during a rest have the same cause, and do not lengthen it.
func (b *backoff) strike(now time.Time, rests restRange) {
	if b.active(now) {
		return
	}
	if b.lapsed(now, rests) {
		b.rest = 0
	}
	b.rest = min(max(2*b.rest, rests.first), rests.longest)
	b.until = now.Add(b.rest)
}

func (p *Provisioner) markUnavailable(scope cloudprovider.Scope) {
	if p.unavailable[scope] == nil {
		p.unavailable[scope] = &backoff{}
	}
	p.unavailable[scope].strike(p.now, offeringRests())
}

func scopeOf(instance cloudprovider.Instance) cloudprovider.Scope {
	return cloudprovider.Scope{
		InstanceType: instance.InstanceType, Zone: instance.Zone,
		CapacityType: instance.CapacityType, ReservationID: instance.ReservationID,
	}
}

// scopeSet indexes scopes by the instance type that they name, if any.
type scopeSet map[string][]cloudprovider.Scope

func (s scopeSet) add(scope cloudprovider.Scope) {
	s[scope.InstanceType] = append(s[scope.InstanceType], scope)
}

func (s scopeSet) covers(class, instanceType string, offering instancetypes.Offering) bool {
	covers := func(scope cloudprovider.Scope) bool { return scope.Covers(class, instanceType, offering) }
	return slices.ContainsFunc(s[""], covers) || slices.ContainsFunc(s[instanceType], covers)
}

// spotPassesPerRound is how often a round tries other spot types before it moves
// on. A request names 60 types of a thousand, and each next 60 cost more.
const spotPassesPerRound = 2

// availableTypes returns the types with every resting offering marked.
func (r *round) availableTypes() map[string][]instancetypes.InstanceType {
	resting := scopeSet{}
	for scope, rest := range r.unavailable {
		if rest.active(r.now) {
			resting.add(scope)
		} else if rest.lapsed(r.now, offeringRests()) {
			delete(r.unavailable, scope)
		}
	}
	for class, passes := range r.spotFailures {
		if passes >= spotPassesPerRound {
			resting.add(cloudprovider.Scope{NodeClass: class, CapacityType: instancetypes.Spot})
		}
	}
	if len(resting) == 0 {
		return r.types
	}
	available := maps.Clone(r.types)
	for class, shared := range available {
		available[class] = slices.Clone(shared)
		for i := range shared {
			available[class][i].Offerings = resting.mark(class, &shared[i])
		}
	}
	return available
}

func (s scopeSet) mark(class string, instanceType *instancetypes.InstanceType) []instancetypes.Offering {
	offerings, shared := instanceType.Offerings, true
	for i, offering := range offerings {
		if s.covers(class, instanceType.Name, offering) {
			if shared {
				offerings, shared = slices.Clone(offerings), false
			}
			offerings[i].Unavailable = true
		}
	}
	return offerings
}

func (r *round) wakeAfterBackoffs() {
	r.wakeAt(r.throttled.until)
	for _, rest := range r.unavailable {
		r.wakeAt(rest.until)
	}
	for _, health := range r.poolHealth {
		r.wakeAt(health.pause.until)
	}
}

// joinFailuresToPause is how many of a pool's nodes must fail in a row.
const joinFailuresToPause = 3

type poolHealth struct {
	joinFailures int
	pause        backoff
	cause        string
}

func (p *Provisioner) healthOf(pool string) *poolHealth {
	if p.poolHealth[pool] == nil {
		p.poolHealth[pool] = &poolHealth{}
	}
	return p.poolHealth[pool]
}

func (p *Provisioner) paused(pool string) bool {
	health := p.poolHealth[pool]
	return health != nil && health.pause.active(p.now)
}

func (p *Provisioner) pausePool(pool, cause string, rests restRange) {
	if p.paused(pool) {
		return
	}
	health := p.healthOf(pool)
	health.pause.strike(p.now, rests)
	health.cause = fmt.Sprintf("paused until %s: %s", health.pause.until.UTC().Format(time.RFC3339), cause)
	p.emit(Event{Kind: EventPoolPaused, Pool: pool, Message: "the pool is " + health.cause})
}

func (r *round) noteJoinFailure(m *machine, message string) {
	if m.joinFailed {
		return
	}
	m.joinFailed = true
	r.emitFor(m, EventJoinFailed, "", message)
	if r.joinDeadline(m).Before(r.startedAt) {
		return // It failed before our time, and says little of the pool as it is now.
	}
	health := r.healthOf(m.pool)
	if health.joinFailures++; health.joinFailures >= joinFailuresToPause {
		r.pausePool(m.pool, fmt.Sprintf("%d nodes in a row failed to join", health.joinFailures), poolRests())
	}
}
