package constraint

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/fleetpack/fleetpack/internal/dra"
	"github.com/fleetpack/fleetpack/packing/internal/device"
	"github.com/fleetpack/fleetpack/packing/internal/reason"
	"github.com/fleetpack/fleetpack/packing/internal/signature"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// deviceClaims ties a pod to the devices that its claims have, to the other pods of a claim that
// has none yet, and away from the pods that might take the devices that it needs.
type deviceClaims struct {
	*Surroundings
	of map[*Pod]*claimant
	// users counts the pending pods that name each claim, and asked those that have been read.
	users, asked map[string]int
	contested    bool
}

type claimant struct {
	demand *device.Demand
	// leads and follows name shared claims. Only the pod that leads takes the devices.
	leads, follows []string
}

// namedClaims is the attribute that has the ResourceClaims which a pod names.
type namedClaims struct{}

func (namedClaims) values(pod *Pod, into []string) []string {
	for _, entry := range pod.Object.Spec.ResourceClaims {
		if entry.ResourceClaimName != nil {
			into = append(into, pod.Namespace+"/"+*entry.ResourceClaimName)
		}
	}
	return into
}

// values makes an attribute of a pending pod's demand.
func (d *deviceClaims) values(pod *Pod, into []string) []string {
	if c := d.of[pod]; c != nil && c.demand != nil {
		into = append(into, strconv.Itoa(c.demand.ID))
	}
	return into
}

func (d *deviceClaims) begin() {
	d.of, d.users, d.asked = map[*Pod]*claimant{}, map[string]int{}, map[string]int{}
	for _, pod := range d.Pending {
		d.contested = d.contested || len(pod.Spec.ResourceClaims) > 0
		for _, id := range valuesOf(namedClaims{}, pod, nil) {
			d.users[id]++
		}
	}
}

func (d *deviceClaims) ask(pod *Pod, asks *Asks) *reason.Reason {
	if d.Devices == nil {
		return nil
	}
	if len(pod.Spec.ResourceClaims)+len(asks.Requests.Others) == 0 {
		asks.Key = asks.Key.Number(0).Number(0)
		return nil
	}
	if d.of == nil {
		d.begin()
	}
	c, wanted := &claimant{}, device.Wanted{Requests: &asks.Requests, Contested: d.contested}
	uses, err := d.Devices.Uses(pod.Object, true)
	for _, use := range uses {
		if err == nil {
			err = d.checkSharing(pod, use)
		}
		if !d.keep(use.Allocation(), use.Source, asks) && !d.share(pod, use, c, asks) {
			wanted.Uses = append(wanted.Uses, use)
		}
	}
	if err != nil {
		return &reason.Reason{Code: reason.Device, Temporary: true, Message: err.Error()}
	}
	wanted.Allocated = pod.Object.Spec.NodeName == "" && d.keep(d.Devices.ExtendedAllocation(pod.Object), "its extended resources", asks)
	var refusal *reason.Reason
	if c.demand, refusal = d.Devices.Of(wanted); refusal != nil {
		return refusal
	}
	for _, id := range valuesOf(namedClaims{}, pod, nil) {
		d.asked[id]++
	}
	if asks.Key = asks.Key.Number(0); c.demand == nil {
		asks.Key = asks.Key.Number(0)
	} else {
		asks.Key = asks.Key.Number(1 + int64(c.demand.ID))
	}
	d.of[pod], asks.Demand = c, c.demand
	return nil
}

// lasts reports whether an allocation outlives the nodes that go. The others end with their pods.
func (d *deviceClaims) lasts(allocation *resourcev1.AllocationResult) bool {
	return allocation != nil && (dra.NodeOf(allocation) == "" || d.Stays(dra.NodeOf(allocation)))
}

// keep ties the pod to where an allocation is, if that lasts.
func (d *deviceClaims) keep(allocation *resourcev1.AllocationResult, source string, asks *Asks) bool {
	lasts := d.lasts(allocation)
	if lasts && allocation.NodeSelector != nil {
		terms := target.ReadSelector(allocation.NodeSelector)
		asks.Conditions, asks.Key = asks.Conditions.With(reason.Device, source, terms), terms.Sign(asks.Key.Number(1).Text(source))
	}
	return lasts
}

func (d *deviceClaims) checkSharing(pod *Pod, use dra.Use) error {
	if !use.Shared {
		return nil
	}
	reserved, lasts := use.Claim.Status.ReservedFor, d.lasts(use.Allocation())
	switch has := slices.ContainsFunc(reserved, func(r resourcev1.ResourceClaimConsumerReference) bool {
		return r.Name == pod.Object.Name && r.UID == pod.Object.UID
	}); {
	case d.Optional && !lasts && len(reserved) > 1:
		// No successor can start until the last of them has stopped, which a disruption budget may never allow.
		return fmt.Errorf("%s moves only once all its %d pods have stopped", use.Source, len(reserved))
	case !has && lo.Ternary(lasts, len(reserved), 0)+d.asked[pod.Namespace+"/"+use.Claim.Name] >= resourcev1.ResourceClaimReservedForMaxSize:
		return fmt.Errorf("%s has the %d pods that one claim can serve", use.Source, resourcev1.ResourceClaimReservedForMaxSize)
	}
	return nil
}

// share notes the pod's part in a claim that has no devices yet, and reports whether another pod takes them.
func (d *deviceClaims) share(pod *Pod, use dra.Use, c *claimant, asks *Asks) (follows bool) {
	if !use.Shared || len(use.Spec.Requests) == 0 {
		return false
	}
	id := pod.Namespace + "/" + use.Claim.Name
	follows = d.asked[id] > 0
	for range d.Running.staying(anchor{namedClaims{}, []string{id}}) {
		follows = true
	}
	switch {
	case follows:
		c.follows = append(c.follows, id)
	case d.users[id] > 1:
		c.leads = append(c.leads, id)
	default:
		return false
	}
	asks.Key = asks.Key.Number(2).Text(id).Flag(follows)
	return follows
}

func (d *deviceClaims) read(book *Book, pod *Pod, _ Where) (held []weighted, _ error) {
	c := d.of[pod]
	if c == nil {
		return nil, nil
	}
	for i, id := range slices.Concat(c.leads, c.follows) {
		follows := i >= len(c.leads)
		held = append(held, weighted{book.add(signature.Key{'c'}.Flag(follows), Constraint{
			Relation: Together, Follows: follows, Key: corev1.LabelHostname, anchor: anchor{namedClaims{}, []string{id}},
			miss: func(Role) (reason.Code, string) {
				return reason.Device, "away from the other pods of resource claim " + id
			},
		}), physicalWeight})
	}
	if c.demand != nil && len(c.demand.Rivals) > 0 {
		rivals := lo.Map(c.demand.Rivals, func(rival *device.Demand, _ int) string { return strconv.Itoa(rival.ID) })
		held = append(held, weighted{book.add(signature.Key{'r'}, Constraint{
			Relation: Apart, Key: corev1.LabelHostname, anchor: anchor{d, rivals}, amongPending: true,
			miss: func(Role) (reason.Code, string) { return reason.Device, "with pods that might take the same devices" },
		}), physicalWeight})
	}
	return held, nil
}
