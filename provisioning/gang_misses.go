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
)

// gangMisses knows what each gang has lately failed to get. A missed minimum says
// nothing of smaller launches, so others may go on buying the same offerings.
type gangMisses map[types.NamespacedName]gangMiss

type gangMiss struct {
	clock.Backoff
	shunned []packing.Unavailability
	// acrossZones is true when no one zone had enough, and several have yet to be tried together.
	acrossZones bool
}

func (g gangMisses) beginRound(v *view) {
	for name, miss := range g {
		if miss.Lapsed(v.Now, offeringRests) {
			delete(g, name)
		} else if !miss.Active(v.Now) {
			miss.shunned = nil
			g[name] = miss
		}
	}
}

// demand makes a gang's own launch all or nothing, but for the nodes whose pods it can spare.
func (g gangMisses) demand(one *launch, planned []packing.PlannedGang) {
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
	request, miss, cause := one.request, g[one.gang], joinFailures(one.reply.Failures)
	if request.MinCount < 2 || errors.Is(cause, cloudprovider.ErrThrottled) {
		return false
	}
	if len(one.reply.Instances) > 0 || errors.Is(cause, cloudprovider.ErrPermission) || errors.Is(cause, cloudprovider.ErrConfiguration) {
		if miss.acrossZones {
			miss.acrossZones = false
			g[one.gang] = miss
		}
		return false
	}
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
	}
	g[one.gang] = miss
	return true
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
