package provisioning

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/internal/clock"
)

var offeringRests = clock.Rests{First: time.Minute, Longest: 16 * time.Minute}

// spotPassesPerRound is how often a round tries other spot types before it moves
// on. A request names 60 types of a thousand, and each next 60 cost more.
const spotPassesPerRound = 2

// availability knows what the cloud has lately refused to sell, and why.
type availability struct {
	scopes map[cloudprovider.Scope]outage
	pools  map[string]outage
	gangs  gangMisses
	// spotFailures counts, by class, this round's passes in which spot ran out.
	spotFailures map[string]int
}

type outage struct {
	clock.Backoff
	// code and message are empty for a shortage.
	code    packing.ReasonCode
	message string
}

func newAvailability() *availability {
	return &availability{scopes: map[cloudprovider.Scope]outage{}, pools: map[string]outage{}, gangs: gangMisses{}}
}

func (a *availability) clone() *availability {
	return &availability{scopes: maps.Clone(a.scopes), pools: maps.Clone(a.pools), gangs: maps.Clone(a.gangs)}
}

func (a *availability) beginRound(v *view) {
	a.spotFailures = map[string]int{}
	a.gangs.beginRound(v)
	maps.DeleteFunc(a.scopes, func(_ cloudprovider.Scope, o outage) bool { return o.Lapsed(v.Now, offeringRests) })
	maps.DeleteFunc(a.pools, func(_ string, o outage) bool { return o.Lapsed(v.Now, offeringRests) })
}

// mark rests the scope of each failure, and reports whether one has an offering of the request.
func (a *availability) mark(v *view, request cloudprovider.LaunchRequest, failures []*cloudprovider.Failure) (marked bool) {
	for _, failure := range failures {
		if failure.Scope == nil {
			continue
		}
		a.rest(v, *failure.Scope, failure)
		marked = marked || slices.ContainsFunc(request.Alternatives, func(alternative instancetypes.Alternative) bool {
			return slices.ContainsFunc(alternative.Offerings, func(offering instancetypes.Offering) bool {
				return failure.Scope.Covers(request.NodeClass, alternative.InstanceType.Name, offering)
			})
		})
	}
	return marked
}

func (a *availability) rest(v *view, scope cloudprovider.Scope, cause error) {
	o := outage{Backoff: a.scopes[scope].Backoff}
	o.Strike(v.Now, offeringRests)
	if !errors.Is(cause, cloudprovider.ErrNoCapacity) {
		o.code, o.message = codeOf(cause), fmt.Sprintf("refused (%v)", cause)
	}
	a.scopes[scope] = o
}

func codeOf(failure error) packing.ReasonCode {
	switch {
	case errors.Is(failure, cloudprovider.ErrQuota):
		return ReasonQuota
	case errors.Is(failure, cloudprovider.ErrSubnetFull):
		return ReasonSubnetFull
	case errors.Is(failure, cloudprovider.ErrConfiguration):
		return ReasonMisconfigured
	}
	return ReasonLaunchDenied
}

// confirm forgets the failures of an offering that has just been bought.
func (a *availability) confirm(v *view, instance *cloudprovider.Instance) {
	if !a.scopes[scopeOf(instance)].Active(v.Now) {
		delete(a.scopes, scopeOf(instance))
	}
}

func scopeOf(instance *cloudprovider.Instance) cloudprovider.Scope {
	return cloudprovider.Scope{
		InstanceType: instance.InstanceType, Zone: instance.Zone,
		CapacityType: instance.CapacityType, ReservationID: instance.ReservationID,
	}
}

func (a *availability) pause(v *view, out *report, pool, cause string) {
	if o := a.pools[pool]; !o.Active(v.Now) {
		o.Strike(v.Now, offeringRests)
		o.code, o.message = ReasonPoolPaused, fmt.Sprintf("paused until %s: %s", v.Format(o.Until), cause)
		a.pools[pool] = o
		out.emit(Event{Kind: EventPoolPaused, Pool: pool, Message: "the pool is " + o.message})
	}
}

// unavailable lists all that is resting, in a fixed order.
func (a *availability) unavailable(v *view) (list []packing.Unavailability) {
	for _, pool := range v.poolList {
		if v.pools[pool.Name].disputed {
			list = append(list, packing.Unavailability{Pool: pool.Name, Code: packing.ReasonInvalidPool, Message: "not on sale, since " + disputedPool})
		} else if o := a.pools[pool.Name]; o.Active(v.Now) {
			list = append(list, packing.Unavailability{Pool: pool.Name, Code: o.code, Message: o.message})
		}
	}
	for _, r := range append(a.restingScopes(v, false), a.gangs.unavailable()...) {
		list = append(list, r.Unavailability)
	}
	for _, class := range slices.Sorted(maps.Keys(a.spotFailures)) {
		if a.spotFailures[class] >= spotPassesPerRound {
			list = append(list, unavailabilityOf(cloudprovider.Scope{NodeClass: class, CapacityType: instancetypes.Spot}, nil))
		}
	}
	return list
}

// resting is offerings that are not bought until a time.
type resting struct {
	packing.Unavailability
	until clock.Instant
}

// restingScopes joins the scopes that differ only in their type, of which one reply may
// name 60. Unless timed is true, it also joins those whose rests end at different times.
func (a *availability) restingScopes(v *view, timed bool) (list []resting) {
	type kind struct {
		code    packing.ReasonCode
		message string
		scope   cloudprovider.Scope
		until   clock.Instant
	}
	types := map[kind][]string{}
	for scope, o := range a.scopes {
		if k := (kind{o.code, o.message, scope, lo.Ternary(timed, o.Until, 0)}); o.Active(v.Now) {
			k.scope.InstanceType = ""
			types[k] = append(types[k], scope.InstanceType)
		}
	}
	// A refusal is blamed before a shortage, since waiting does not end it.
	for _, k := range slices.SortedFunc(maps.Keys(types), func(a, b kind) int {
		return cmp.Or(cmp.Compare(b.code, a.code), cmp.Compare(fmt.Sprint(a), fmt.Sprint(b)))
	}) {
		u := unavailabilityOf(k.scope, slices.Sorted(slices.Values(types[k])))
		u.Code, u.Message = k.code, k.message
		list = append(list, resting{u, k.until})
	}
	return list
}

// avoided lists what is resting, for a status.
func (a *availability) avoided(v *view) (list []Avoidance) {
	for _, pool := range slices.Sorted(maps.Keys(a.pools)) {
		if o := a.pools[pool]; o.Active(v.Now) {
			list = append(list, resting{packing.Unavailability{Pool: pool, Code: o.code, Message: o.message}, o.Until}.avoidance(v))
		}
	}
	for _, r := range append(a.restingScopes(v, true), a.gangs.unavailable()...) {
		list = append(list, r.avoidance(v))
	}
	return list
}

func (r resting) avoidance(v *view) Avoidance {
	a := Avoidance{Pool: r.Pool, NodeClass: r.NodeClass, Code: cmp.Or(r.Code, packing.ReasonNoCapacity), Message: cmp.Or(r.Message, "the cloud is short of capacity")}
	if r.Gang.Name != "" {
		a.Gang = r.Gang.String()
	}
	if len(r.Requirements) > 0 {
		a.Labels = lo.SliceToMap(r.Requirements, func(r instancetypes.Requirement) (string, []string) { return r.Key, append([]string{}, r.Values...) })
	}
	if r.until > v.Now {
		a.Until = v.Wall(r.until).UTC()
	}
	return a
}

// unavailabilityOf takes the types in place of the scope's own. None, or an empty name, means all.
func unavailabilityOf(scope cloudprovider.Scope, types []string) packing.Unavailability {
	u := packing.Unavailability{NodeClass: scope.NodeClass}
	require := func(key string, values ...string) {
		if len(values) > 0 && !slices.Contains(values, "") {
			u.Requirements = append(u.Requirements, instancetypes.Requirement{Key: key, Operator: instancetypes.In, Values: values})
		}
	}
	require(corev1.LabelInstanceTypeStable, types...)
	require(corev1.LabelTopologyZone, scope.Zone)
	require(instancetypes.LabelCapacityType, string(scope.CapacityType))
	require(instancetypes.LabelReservationID, scope.ReservationID)
	return u
}

func (a *availability) wakeAfterRests(out *report) {
	for _, o := range a.scopes {
		out.wakeAt(o.Until)
	}
	for _, miss := range a.gangs {
		out.wakeAt(miss.Until)
	}
	for _, o := range a.pools {
		out.wakeAt(o.Until)
	}
	if len(a.spotFailures) > 0 && len(out.result.Unschedulable)+len(out.result.Unmet) > 0 {
		out.wakeIn(pollInterval) // There may be spot types left to try.
	}
}
