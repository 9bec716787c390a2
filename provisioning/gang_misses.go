package provisioning

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/internal/clock"
	"github.com/fleetpack/fleetpack/provisioning/internal/podindex"
)

// gangMisses knows what each gang has lately failed to get. A missed minimum says
// nothing of smaller launches, so others may go on buying the same offerings.
type gangMisses map[types.NamespacedName]gangMiss

type gangMiss struct {
	clock.Backoff
	shunned []packing.Unavailability
	// acrossZones is true when no one zone had enough, and several have yet to be tried together.
	acrossZones bool
	// refused has the cloud's own answers, which hold for every gang that would ask the same.
	refused []refusal
	scarce  map[scarcity]bool
}

// scarcity is a pod whose node could not be had in a zone, or in some zone if that is empty.
type scarcity struct {
	pod  podindex.ID
	zone string
}

// minimum is all of a request that decides whether its MinCount can be met.
type minimum struct {
	nodeClass, offerings string
	count                int
	acrossZones          bool
}

func minimumOf(request cloudprovider.LaunchRequest) minimum {
	offerings := lo.Map(request.Alternatives, func(a instancetypes.Alternative, _ int) string { return fmt.Sprint(a.InstanceType.Name, a.Offerings) })
	return minimum{request.NodeClass, strings.Join(offerings, ""), request.MinCount, request.AcrossZones}
}

type refusal struct {
	minimum
	cause error
	at    clock.Instant
}

func (g gangMisses) beginRound(v *view) {
	for name, miss := range g {
		if miss.Lapsed(v.Now, offeringRests) {
			delete(g, name)
		} else if !miss.Active(v.Now) {
			miss.shunned, miss.refused = nil, nil
			g[name] = miss
		}
	}
}

// demand makes a launch all or nothing if one gang has pods on all its nodes, but for the nodes whose pods it can spare.
func (g gangMisses) demand(one *launch, planned []packing.PlannedGang) {
	one.gang, _ = lo.Find(one.waiting[0].planned.Gangs, func(gang types.NamespacedName) bool {
		return lo.EveryBy(one.waiting, func(p purchase) bool { return slices.Contains(p.planned.Gangs, gang) })
	})
	gang, found := lo.Find(planned, func(gang packing.PlannedGang) bool { return gang.Name == one.gang })
	if !found {
		return
	}
	members, least, spare := lo.Keyify(gang.Pods), one.request.Count, len(gang.Pods)-gang.Needed
	// The nodes are claimed from the front, so it is the last that would be missing.
	for _, p := range slices.Backward(one.waiting) {
		if spare -= max(lo.CountBy(p.planned.Pods, func(pod *corev1.Pod) bool { return lo.HasKey(members, pod) }), 1); spare >= 0 {
			least--
		}
	}
	if least > 1 {
		one.request.MinCount, one.request.AcrossZones = least, g[one.gang].acrossZones && len(zonesOf(one.request)) > 1
	}
}

func zonesOf(request cloudprovider.LaunchRequest) []string {
	return lo.Uniq(lo.FlatMap(request.Alternatives, func(a instancetypes.Alternative, _ int) []string {
		return lo.Map(a.Offerings, func(o instancetypes.Offering, _ int) string { return o.Zone })
	}))
}

// note takes in a final reply, and reports whether it was a missed minimum, which the gang's next launch will avoid.
func (g gangMisses) note(v *view, one *launch) bool {
	cause := joinFailures(one.reply.Failures)
	if len(one.reply.Instances) > 0 {
		g.notePartial(v, one)
	}
	if one.request.MinCount < 2 || errors.Is(cause, cloudprovider.ErrThrottled) {
		return false
	}
	if len(one.reply.Instances) > 0 || errors.Is(cause, cloudprovider.ErrPermission) || errors.Is(cause, cloudprovider.ErrConfiguration) {
		if miss := g[one.gang]; miss.acrossZones {
			miss.acrossZones = false
			g[one.gang] = miss
		}
		return false
	}
	g.shun(v, one, cause)
	miss := g[one.gang]
	miss.refused = append(slices.Clip(miss.refused), refusal{minimumOf(one.request), cause, v.Now})
	g[one.gang] = miss
	return true
}

// shun keeps a gang from asking again for a minimum that cannot be had.
func (g gangMisses) shun(v *view, one *launch, cause error) {
	request, miss := one.request, g[one.gang]
	miss.Strike(v.Now, offeringRests)
	if miss.acrossZones = !request.AcrossZones && len(zonesOf(request)) > 1; !miss.acrossZones {
		first := request.Alternatives[0].Offerings[0]
		u := unavailabilityOf(cloudprovider.Scope{NodeClass: request.NodeClass, CapacityType: first.CapacityType, ReservationID: first.ReservationID},
			lo.Map(request.Alternatives, func(a instancetypes.Alternative, _ int) string { return a.InstanceType.Name }))
		u.Requirements = append(u.Requirements, instancetypes.Requirement{Key: corev1.LabelTopologyZone, Operator: instancetypes.In, Values: zonesOf(request)})
		u.Gang, u.Code, u.Message = one.gang, packing.ReasonNoCapacity, fmt.Sprintf("without capacity for %d nodes at once", request.MinCount)
		if errors.Is(cause, cloudprovider.ErrQuota) || errors.Is(cause, cloudprovider.ErrSubnetFull) {
			u.Code, u.Message = codeOf(cause), fmt.Sprintf("refused (%s)", summary(cause))
		}
		u.Message += " (next try at " + v.Format(miss.Until) + ")"
		miss.shunned = append(slices.Clip(miss.shunned), u)
		if errors.Is(cause, cloudprovider.ErrQuota) && !request.Alternatives[0].InstanceType.Accelerated {
			miss.shunned = append(miss.shunned, ofAllOrdinaryTypes(u))
		}
	}
	g[one.gang] = miss
}

// ofAllOrdinaryTypes widens what a quota has refused. They share one, and a gang would try them all, 60 at a time.
func ofAllOrdinaryTypes(u packing.Unavailability) packing.Unavailability {
	u.Requirements = append(lo.Reject(u.Requirements, func(r instancetypes.Requirement, _ int) bool { return r.Key == corev1.LabelInstanceTypeStable }),
		instancetypes.Requirement{Key: instancetypes.LabelGPUCount, Operator: instancetypes.DoesNotExist},
		instancetypes.Requirement{Key: instancetypes.LabelAcceleratorCount, Operator: instancetypes.DoesNotExist})
	return u
}

// notePartial rests what has run out for the gangs that got only part of a launch. An offering's own rest
// starts over with each instance that it yields, so they would buy that part and give it back every minute.
func (g gangMisses) notePartial(v *view, one *launch) {
	soldOut := map[cloudprovider.Scope][]string{}
	for _, failure := range one.reply.Failures {
		if failure.Scope != nil && errors.Is(failure, cloudprovider.ErrNoCapacity) {
			scope := *failure.Scope
			scope.InstanceType = ""
			soldOut[scope] = append(soldOut[scope], failure.Scope.InstanceType)
		}
	}
	scopes := slices.SortedFunc(maps.Keys(soldOut), func(a, b cloudprovider.Scope) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
	for _, gang := range lo.Uniq(lo.FlatMap(one.waiting, func(p purchase, _ int) []types.NamespacedName { return p.planned.Gangs })) {
		miss := g[gang]
		miss.Strike(v.Now, offeringRests)
		for _, scope := range scopes {
			u := unavailabilityOf(scope, soldOut[scope])
			u.Gang, u.Code, u.Message = gang, packing.ReasonNoCapacity, "without capacity for all the gang's nodes (next try at "+v.Format(miss.Until)+")"
			miss.shunned = append(slices.Clip(miss.shunned), u)
		}
		g[gang] = miss
	}
}

// noteNode remembers whether a gang has got a node, so that its next launch starts with those that it has not.
func (g gangMisses) noteNode(v *view, gang types.NamespacedName, node packing.Node, failed bool) {
	miss := g[gang]
	if failed {
		if miss.Strike(v.Now, offeringRests); miss.scarce == nil {
			miss.scarce = map[scarcity]bool{}
		}
		g[gang] = miss
	}
	for _, pod := range node.Pods {
		for _, zone := range []string{"", node.Offering.Zone} {
			if key := (scarcity{podindex.IDOf(pod), zone}); failed {
				miss.scarce[key] = true
			} else {
				delete(miss.scarce, key)
			}
		}
	}
}

// missed is 2 if one of the node's pods has failed to get a node in its zone, 1 if in another, and else 0.
func (m gangMiss) missed(node packing.Node) int {
	for i, zone := range []string{node.Offering.Zone, ""} {
		if slices.ContainsFunc(node.Pods, func(pod *corev1.Pod) bool { return m.scarce[scarcity{podindex.IDOf(pod), zone}] }) {
			return 2 - i
		}
	}
	return 0
}

// refusals returns why the cloud has refused each minimum, of those that it need not be asked for again yet.
func (g gangMisses) refusals(v *view) map[minimum]error {
	latest := map[minimum]refusal{}
	for _, miss := range g {
		for _, r := range miss.refused {
			if !v.Elapsed(r.at, offeringRests.First) && r.at >= latest[r.minimum].at {
				latest[r.minimum] = r
			}
		}
	}
	return lo.MapValues(latest, func(r refusal, _ minimum) error { return r.cause })
}

// rest lets a gang whose nodes did not all join buy nothing for a while.
func (g gangMisses) rest(v *view, name types.NamespacedName) {
	miss := g[name]
	miss.Strike(v.Now, offeringRests)
	miss.shunned = []packing.Unavailability{{
		Gang: name, Code: ReasonJoinFailures, Message: "avoided until " + v.Format(miss.Until) + ": the gang's nodes did not all join",
	}}
	g[name] = miss
}

func (g gangMisses) unavailable() (list []resting) {
	for _, name := range slices.SortedFunc(maps.Keys(g), func(a, b types.NamespacedName) int { return strings.Compare(a.String(), b.String()) }) {
		for _, u := range g[name].shunned {
			list = append(list, resting{u, g[name].Until})
		}
	}
	return list
}
