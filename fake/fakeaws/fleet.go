package fakeaws

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"hash/crc32"
	"math"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake/internal/faults"
	"github.com/fleetpack/fleetpack/instancetypes"
)

const (
	maxFleetConfigs  = 50
	maxFleetCapacity = 10_000
	maxMinimum       = 1000
	// maxFleetBytes lets through 60 types in six zones and stops 100, as EC2 is known to.
	maxFleetBytes = 160 << 10
)

// fleet is a request that got a successful reply, even one with no instance.
type fleet struct {
	id, token string
	digest    [sha256.Size]byte
	reply     *ec2.CreateFleetOutput
}

// fleetRequest is a checked CreateFleetInput.
type fleetRequest struct {
	count    int
	market   instancetypes.CapacityType
	strategy string
	pools    []*pool
	// marketType is set for a capacity block or an interruptible reservation, and market is then on-demand.
	marketType ec2types.MarketType
	// oneZone and oneType keep the instances to one, which must have room for minimum.
	oneZone, oneType bool
	minimum          int
}

func notModelled(what string) error {
	return refusal("UnsupportedOperation", "The fake account does not model %s", what)
}

func (a *Account) createFleet(x *exchange, in *ec2.CreateFleetInput) (*ec2.CreateFleetOutput, error) {
	token, digest := aws.ToString(in.ClientToken), sha256.Sum256(x.body)
	if earlier := a.fleets[token]; earlier != nil {
		if earlier.digest != digest {
			return nil, tokenMismatch(token)
		}
		return earlier.reply, nil
	}
	request, err := readFleet(in)
	if err != nil {
		return nil, err
	}
	if request.pools, err = a.readPools(x, in, request.market); err != nil {
		return nil, err
	}
	if err := a.checkMarketTypes(request); err != nil {
		return nil, err
	}
	made := &fleet{id: a.newID("fleet"), token: token, digest: digest}
	a.allocate(x, made, request)
	made.reply = fleetReply(made.id, request)
	if a.faults.padsErrors && lo.SumBy(request.pools, func(p *pool) int { return len(p.started) }) < request.count {
		for _, p := range request.pools {
			filler := refusal("UnfulfillableCapacity", "Unable to fulfill capacity due to your request configuration. Please adjust your request and try again.")
			made.reply.Errors = append(made.reply.Errors, p.report(filler))
		}
	}
	if token != "" {
		a.fleets[token] = made
	}
	return made.reply, nil
}

func readFleet(in *ec2.CreateFleetInput) (*fleetRequest, error) {
	target, spot, onDemand := lo.FromPtr(in.TargetCapacitySpecification), lo.FromPtr(in.SpotOptions), lo.FromPtr(in.OnDemandOptions)
	request := &fleetRequest{count: int(aws.ToInt32(target.TotalTargetCapacity)), market: instancetypes.CapacityType(target.DefaultTargetCapacityType)}
	strategies, otherMarket := texts(onDemand.AllocationStrategy.Values()), target.SpotTargetCapacity
	request.strategy = string(onDemand.AllocationStrategy)
	request.oneZone, request.minimum = aws.ToBool(onDemand.SingleAvailabilityZone), int(aws.ToInt32(onDemand.MinTargetCapacity))
	request.oneType = aws.ToBool(onDemand.SingleInstanceType)
	switch target.DefaultTargetCapacityType {
	case ec2types.DefaultTargetCapacityTypeCapacityBlock:
		request.market, request.marketType = instancetypes.OnDemand, ec2types.MarketTypeCapacityBlock
	case ec2types.DefaultTargetCapacityTypeReservedCapacity:
		request.market, request.marketType = instancetypes.OnDemand, ec2types.MarketTypeInterruptibleCapacityReservation
		request.oneZone, request.oneType, request.minimum = false, false, 0
	default:
	}
	if request.market == instancetypes.Spot {
		request.oneZone, request.minimum = aws.ToBool(spot.SingleAvailabilityZone), int(aws.ToInt32(spot.MinTargetCapacity))
		request.oneType = aws.ToBool(spot.SingleInstanceType)
		strategies, otherMarket = texts(spot.AllocationStrategy.Values()), target.OnDemandTargetCapacity
		request.strategy = string(spot.AllocationStrategy)
	}
	spot.SingleAvailabilityZone, spot.MinTargetCapacity, onDemand.SingleAvailabilityZone, onDemand.MinTargetCapacity = nil, nil, nil, nil
	spot.SingleInstanceType, onDemand.SingleInstanceType = nil, nil
	switch {
	case in.Type != ec2types.FleetTypeInstant:
		return nil, notModelled("fleets of any type but instant")
	case len(in.LaunchTemplateConfigs) < 1 || len(in.LaunchTemplateConfigs) > maxFleetConfigs:
		return nil, refusal("InvalidFleetConfig", "A fleet takes from 1 to %d launch template configs", maxFleetConfigs)
	case request.count < 1 || request.count > maxFleetCapacity:
		return nil, refusal("InvalidTargetCapacitySpecification", "TotalTargetCapacity must be from 1 to %d", maxFleetCapacity)
	case request.market != instancetypes.Spot && request.market != instancetypes.OnDemand:
		return nil, refusal("InvalidTargetCapacitySpecification", "DefaultTargetCapacityType must be spot, on-demand, capacity-block or reserved-capacity")
	case request.strategy != "" && !slices.Contains(strategies, request.strategy):
		return nil, invalidValue("The allocation strategy %s is not valid for %s", request.strategy, request.market)
	case aws.ToInt32(otherMarket) != 0 || target.TargetCapacityUnitType != "":
		return nil, notModelled("fleets that mix capacity types, or count anything but instances")
	case spot != ec2types.SpotOptionsRequest{AllocationStrategy: spot.AllocationStrategy, InstanceInterruptionBehavior: spot.InstanceInterruptionBehavior},
		onDemand != ec2types.OnDemandOptionsRequest{AllocationStrategy: onDemand.AllocationStrategy}:
		return nil, notModelled("fleet options other than the allocation strategy, a single zone or type, and a minimum")
	case (len(lo.FromPtr(in.ReservedCapacityOptions).ReservationTypes) > 0) != (request.marketType == ec2types.MarketTypeInterruptibleCapacityReservation):
		return nil, refusal("InvalidFleetConfig", "ReservedCapacityOptions and the capacity type reserved-capacity need each other")
	case request.minimum < 0 || request.minimum > min(request.count, maxMinimum) || request.minimum > 0 && !request.oneZone && !request.oneType:
		return nil, refusal("InvalidFleetConfig", "MinTargetCapacity needs a single zone or type, and can be neither over the target capacity nor over %d", maxMinimum)
	}
	return request, checkToken(aws.ToString(in.ClientToken))
}

// allocate starts instances in the pools, in the order of the strategy, and notes
// the error of each pool that it tried in vain.
func (a *Account) allocate(x *exchange, f *fleet, request *fleetRequest) {
	open := lo.Filter(request.pools, func(p *pool, _ int) bool { return p.failure == nil })
	slices.SortStableFunc(open, func(p, q *pool) int {
		return cmp.Or(cmp.Compare(rank(request.strategy, p), rank(request.strategy, q)), cmp.Compare(p.offering.Price, q.offering.Price))
	})
	if !request.oneZone && !request.oneType {
		a.fill(x, f, request, open)
		return
	}
	before := len(a.instances.all)
	shared := func(p *pool) [2]string {
		return [2]string{lo.Ternary(request.oneZone, p.place.Zone, ""), lo.Ternary(request.oneType, p.place.InstanceType, "")}
	}
	for _, together := range lo.PartitionBy(open, shared) {
		a.fill(x, f, request, slices.Clone(together))
		if len(a.instances.all)-before >= max(request.minimum, 1) {
			return
		}
		a.unstart(before, x.At)
		for _, p := range together {
			if len(p.started) > 0 && p.failure.code == codeNoCapacity {
				p.failure = refusal("UnfulfillableCapacity", "Unable to fulfill request due to MinTargetCapacity constraints.")
			}
			p.started = nil
		}
	}
}

func (a *Account) fill(x *exchange, f *fleet, request *fleetRequest, open []*pool) {
	for started := 0; started < request.count && len(open) > 0; {
		next := 0
		switch {
		case a.faults.picker != nil:
			next = a.faults.picker.IntN(len(open))
		case request.strategy == string(ec2types.SpotAllocationStrategyDiversified):
			next = started % len(open)
		}
		p := open[next]
		place, failure := a.findRoom(p)
		if failure != nil {
			p.failure, open = failure, slices.Delete(open, next, next+1)
			continue
		}
		p.started = append(p.started, a.start(x.At, f, p, place))
		started++
	}
}

// rank orders pools before their price does. Lower goes first.
func rank(strategy string, p *pool) float64 {
	switch strategy {
	case string(ec2types.FleetOnDemandAllocationStrategyPrioritized), string(ec2types.SpotAllocationStrategyCapacityOptimizedPrioritized):
		return lo.FromPtrOr(p.override.Priority, math.Inf(1))
	case string(ec2types.SpotAllocationStrategyCapacityOptimized):
		return float64(crc32.ChecksumIEEE([]byte(p.place.InstanceType + p.place.Zone)))
	}
	return 0
}

// findRoom returns the place of a pool's next instance, or why there is none.
func (a *Account) findRoom(p *pool) (faults.Place, *apiError) {
	place := p.place
	reservation, failure := a.findReservation(p)
	if failure != nil {
		return place, failure
	}
	if failure := a.roomInGroup(p); failure != nil {
		return place, failure
	}
	if reservation != nil {
		place.CapacityType, place.ReservationID = instancetypes.Reserved, *reservation.CapacityReservationId
	}
	if i := slices.IndexFunc(a.faults.offeringErrors, func(e offeringError) bool { return place.In(e.scope) }); i >= 0 {
		return place, scriptedError(a.faults.offeringErrors[i].code)
	}
	kind := a.faults.supply.Refusal(place)
	if a.overVCPUQuota(place) {
		kind = cloudprovider.ErrQuota
	}
	switch {
	case errors.Is(kind, cloudprovider.ErrQuota) && place.CapacityType == instancetypes.Spot:
		return place, refusal("MaxSpotInstanceCountExceeded", "Max spot instance count exceeded")
	case errors.Is(kind, cloudprovider.ErrQuota):
		return place, refusal("VcpuLimitExceeded", "You have requested more vCPU capacity than your current vCPU limit allows for the instance bucket that the specified instance type belongs to.")
	case errors.Is(kind, cloudprovider.ErrSubnetFull), *p.subnet.AvailableIpAddressCount < p.template.addresses():
		return place, refusal("InsufficientFreeAddressesInSubnet", "There are not enough free addresses in subnet '%s' to satisfy the requested number of instances.", *p.subnet.SubnetId)
	case kind != nil && reservation != nil:
		return place, reservationExceeded()
	case kind != nil, p.offering.Unavailable && reservation == nil:
		return place, insufficientCapacity(place)
	}
	return place, nil
}

const codeNoCapacity = "InsufficientInstanceCapacity"

func insufficientCapacity(place faults.Place) *apiError {
	return refusal(codeNoCapacity, "We currently do not have sufficient %s capacity in the Availability Zone you requested (%s).", place.InstanceType, place.Zone)
}

func fleetReply(id string, request *fleetRequest) *ec2.CreateFleetOutput {
	reply := &ec2.CreateFleetOutput{FleetId: &id}
	for _, p := range request.pools {
		if len(p.started) > 0 {
			reply.Instances = append(reply.Instances, ec2types.CreateFleetInstance{
				InstanceIds: p.started, InstanceType: ec2types.InstanceType(p.place.InstanceType),
				Lifecycle: ec2types.InstanceLifecycle(request.market), Platform: p.image.Platform, LaunchTemplateAndOverrides: p.echo(),
			})
		}
		if p.failure != nil {
			reply.Errors = append(reply.Errors, p.report(p.failure))
		}
	}
	return reply
}

func (p *pool) report(failure *apiError) ec2types.CreateFleetError {
	return ec2types.CreateFleetError{
		ErrorCode: &failure.code, ErrorMessage: &failure.message,
		Lifecycle: ec2types.InstanceLifecycle(p.place.CapacityType), LaunchTemplateAndOverrides: p.echo(),
	}
}

// echo names the template by ID, and repeats only the overrides that were given, as EC2 does.
func (p *pool) echo() *ec2types.LaunchTemplateAndOverridesResponse {
	return &ec2types.LaunchTemplateAndOverridesResponse{
		LaunchTemplateSpecification: &ec2types.FleetLaunchTemplateSpecification{LaunchTemplateId: p.template.LaunchTemplateId, Version: aws.String(p.version)},
		Overrides: &ec2types.FleetLaunchTemplateOverrides{
			InstanceType: p.override.InstanceType, SubnetId: p.override.SubnetId, AvailabilityZone: p.override.AvailabilityZone,
			ImageId: p.override.ImageId, Priority: p.override.Priority,
		},
	}
}
