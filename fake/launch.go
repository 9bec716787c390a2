package fake

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake/internal/faults"
	"github.com/fleetpack/fleetpack/instancetypes"
)

// maxLaunchCount stops a wrong Count from using up the test's memory.
const maxLaunchCount = 100_000

type launchID struct {
	owner string
	key   cloudprovider.LaunchKey
}

func idOf(request cloudprovider.LaunchRequest) launchID {
	return launchID{request.Owner.ID(), request.Key}
}

// launch is the final outcome of a key.
type launch struct {
	fingerprint [sha256.Size]byte
	instances   []*instance
	failures    []*cloudprovider.Failure
	// refusal is set when the request as a whole was turned away.
	refusal *cloudprovider.Failure
}

// choice is one offering of a request.
type choice struct {
	place faults.Place
	price instancetypes.Price
}

// Launch starts instances at the cheapest offerings that have room. Sending a
// request again repeats its outcome, even one of failure. Sending another request
// under a used key is a fault in the caller: it starts nothing, and gets an error
// that is not a *cloudprovider.Failure.
func (c *Cloud) Launch(ctx context.Context, request cloudprovider.LaunchRequest) (cloudprovider.LaunchResult, error) {
	request = cloneRequest(request)
	call := &Call{Operation: Launch, Owner: request.Owner, NodeClass: request.NodeClass, Launch: &request}
	digest := fingerprint(request)
	return serve(ctx, c, call, func() (result cloudprovider.LaunchResult, err error) {
		outcome := c.launches[idOf(request)]
		if outcome == nil {
			if err := request.Validate(); err != nil {
				return result, err
			}
			outcome = c.fulfil(request, call.At)
			outcome.fingerprint = digest
			c.launches[idOf(request)] = outcome
		}
		if outcome.fingerprint != digest {
			return result, fmt.Errorf("fake cloud: launch key %q was used for a different request", request.Key)
		}
		if outcome.refusal != nil {
			return result, cloneFailure(outcome.refusal)
		}
		for _, started := range outcome.instances {
			result.Instances = append(result.Instances, started.report())
			call.ProviderIDs = append(call.ProviderIDs, started.Instance.ProviderID)
		}
		for _, failure := range outcome.failures {
			result.Failures = append(result.Failures, cloneFailure(failure))
		}
		return result, nil
	})
}

func (c *Cloud) fulfil(request cloudprovider.LaunchRequest, now time.Time) *launch {
	nodeClass, err := c.class(request.NodeClass)
	if err == nil && request.Count > maxLaunchCount {
		err = fmt.Errorf("field Count is %d, and the fake cloud's limit is %d", request.Count, maxLaunchCount)
	}
	if err != nil {
		return &launch{refusal: &cloudprovider.Failure{
			Kind: cloudprovider.ErrConfiguration, Scope: &cloudprovider.Scope{NodeClass: request.NodeClass}, Message: err.Error(),
		}}
	}
	choices := choicesOf(request)
	if request.MinCount < 2 {
		return c.fill(request, nodeClass, choices, now)
	}
	missed := &cloudprovider.Failure{Kind: cloudprovider.ErrNoCapacity, Message: fmt.Sprintf("%d instances cannot start together", request.MinCount)}
	for _, together := range lo.PartitionBy(choices, func(c choice) string { return lo.Ternary(request.AcrossZones, c.place.InstanceType, c.place.Zone) }) {
		outcome := c.fill(request, nodeClass, together, now)
		if len(outcome.instances) >= request.MinCount {
			return outcome
		}
		c.unstart(outcome.instances)
		if other, found := lo.Find(outcome.failures, func(f *cloudprovider.Failure) bool { return !errors.Is(f, cloudprovider.ErrNoCapacity) }); found {
			missed.Kind = other.Kind
		}
	}
	return &launch{failures: []*cloudprovider.Failure{missed}}
}

func (c *Cloud) fill(request cloudprovider.LaunchRequest, nodeClass *class, choices []choice, now time.Time) *launch {
	outcome := &launch{}
	for len(outcome.instances) < request.Count && len(choices) > 0 {
		next := 0
		if c.picker != nil {
			next = c.picker.IntN(len(choices))
		}
		place := choices[next].place
		failure := c.obstacle(nodeClass, place)
		if failure == nil {
			outcome.instances = append(outcome.instances, c.start(request, nodeClass, place, now))
			continue
		}
		outcome.failures = append(outcome.failures, failure)
		choices = slices.DeleteFunc(choices, func(other choice) bool { return other.place.In(*failure.Scope) })
	}
	return outcome
}

func choicesOf(request cloudprovider.LaunchRequest) []choice {
	var choices []choice
	for _, alternative := range request.Alternatives {
		for _, offering := range alternative.Offerings {
			choices = append(choices, choice{price: offering.Price, place: faults.Place{
				NodeClass: request.NodeClass, InstanceType: alternative.InstanceType.Name,
				Zone: offering.Zone, CapacityType: offering.CapacityType, ReservationID: offering.ReservationID,
			}})
		}
	}
	elsewhere := func(c choice) int { return lo.Ternary(c.place.Zone == request.PreferredZone, 0, 1) }
	slices.SortStableFunc(choices, func(a, b choice) int {
		return cmp.Or(cmp.Compare(a.price, b.price), cmp.Compare(elsewhere(a), elsewhere(b)))
	})
	return choices
}

// obstacle says why an instance cannot start at a place, with no wider a scope
// than EC2 would reveal. It returns nil when one can.
func (c *Cloud) obstacle(nodeClass *class, place faults.Place) *cloudprovider.Failure {
	if failure := c.placementFailure(place); failure != nil {
		return failure
	}
	scope, kind := cloudprovider.Scope(place), c.supply.Refusal(place)
	switch r := c.reservation(place.ReservationID); {
	case r != nil && r.ended:
		return &cloudprovider.Failure{Kind: cloudprovider.ErrNoCapacity, Scope: &cloudprovider.Scope{ReservationID: r.id}, Message: "reservation " + r.id + " has ended"}
	case !c.sells(nodeClass, place):
		kind = cloudprovider.ErrConfiguration
	case kind == nil && r != nil && r.room() <= 0:
		kind, scope.NodeClass = cloudprovider.ErrNoCapacity, ""
	case kind == nil:
		return nil
	case c.supply.SubnetsFull(place.Zone):
		kind, scope = cloudprovider.ErrSubnetFull, cloudprovider.Scope{NodeClass: place.NodeClass, Zone: place.Zone}
	case c.groupOf(place.NodeClass) == nil:
		scope.NodeClass = ""
	}
	message := fmt.Sprintf("%s %s in %s", place.CapacityType, place.InstanceType, place.Zone)
	if !c.sells(nodeClass, place) {
		message += fmt.Sprintf(" is not on sale for node class %q", place.NodeClass)
	}
	return &cloudprovider.Failure{Kind: kind, Scope: &scope, Message: message}
}

// fingerprint covers all of a request that can change what is launched.
func fingerprint(request cloudprovider.LaunchRequest) (sum [sha256.Size]byte) {
	hash := sha256.New()
	fmt.Fprintf(hash, "%d %d %t %q %q %q %q %q %q", request.Count, request.MinCount, request.AcrossZones, request.Pool, request.NodeClass, request.PreferredZone, request.Labels, request.Devices, request.Notes)
	for _, taint := range request.Taints {
		fmt.Fprintf(hash, " %q", taint.ToString())
	}
	for _, alternative := range request.Alternatives {
		if alternative.InstanceType != nil {
			fmt.Fprintf(hash, " %q", alternative.InstanceType.Name)
		}
		for _, offering := range alternative.Offerings {
			fmt.Fprint(hash, " ", offering.Zone, " ", offering.CapacityType, " ", offering.ReservationID, " ", offering.Partition)
		}
	}
	hash.Sum(sum[:0])
	return sum
}

func cloneRequest(request cloudprovider.LaunchRequest) cloudprovider.LaunchRequest {
	request.Alternatives = cloneAlternatives(request.Alternatives)
	request.Labels, request.Notes = maps.Clone(request.Labels), maps.Clone(request.Notes)
	request.Taints, request.Devices = slices.Clone(request.Taints), slices.Clone(request.Devices)
	return request
}

func cloneAlternatives(alternatives []instancetypes.Alternative) []instancetypes.Alternative {
	alternatives = slices.Clone(alternatives)
	for i := range alternatives {
		alternatives[i].Offerings = slices.Clone(alternatives[i].Offerings)
	}
	return alternatives
}

func cloneFailure(failure *cloudprovider.Failure) *cloudprovider.Failure {
	clone := *failure
	if failure.Scope != nil {
		clone.Scope = new(*failure.Scope)
	}
	return &clone
}
