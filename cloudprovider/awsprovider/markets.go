package awsprovider

import (
	"context"
	"errors"
	"fmt"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/instancetypes"
)

// sameMarket reports whether two offerings of one capacity type can be in one fleet,
// which takes one kind of reservation, and one capacity block. For a minimum it takes
// one interruptible reservation too, so that checkMinimum speaks for the whole fleet.
func sameMarket(a, b instancetypes.Offering, minCount int) bool {
	alone := a.ReservationKind == instancetypes.CapacityBlock || a.ReservationKind == instancetypes.InterruptibleReservation && minCount > 1
	return a.ReservationKind == b.ReservationKind && (!alone || a.ReservationID == b.ReservationID)
}

// marketOptions returns what a launch template needs for a kind of reservation.
func marketOptions(kind instancetypes.ReservationKind) *ec2types.LaunchTemplateInstanceMarketOptionsRequest {
	switch kind {
	case instancetypes.CapacityBlock:
		return &ec2types.LaunchTemplateInstanceMarketOptionsRequest{MarketType: ec2types.MarketTypeCapacityBlock}
	case instancetypes.InterruptibleReservation:
		return &ec2types.LaunchTemplateInstanceMarketOptionsRequest{MarketType: ec2types.MarketTypeInterruptibleCapacityReservation}
	default:
		return nil
	}
}

// setReservedMarket points a fleet at a capacity block or an interruptible reservation, and reports whether it is for one.
func (f *fleet) setReservedMarket() bool {
	switch f.choices[0].offering.ReservationKind {
	case instancetypes.CapacityBlock:
		f.input.TargetCapacitySpecification.DefaultTargetCapacityType = ec2types.DefaultTargetCapacityTypeCapacityBlock
	case instancetypes.InterruptibleReservation:
		f.input.TargetCapacitySpecification.DefaultTargetCapacityType = ec2types.DefaultTargetCapacityTypeReservedCapacity
		f.input.ReservedCapacityOptions = &ec2types.ReservedCapacityOptionsRequest{
			ReservationTypes: []ec2types.FleetReservationType{ec2types.FleetReservationTypeInterruptibleCapacityReservation},
		}
	default:
		return false
	}
	return true
}

// keepTogether holds a fleet to one zone or else to one type, and to a minimum if that is over 1.
func (f *fleet) keepTogether(minCount int, acrossZones bool) {
	oneZone, oneType := lo.EmptyableToPtr(!acrossZones), lo.EmptyableToPtr(acrossZones)
	minimum := lo.Ternary(minCount > 1, optional(minCount), nil)
	switch {
	case f.input.ReservedCapacityOptions != nil:
		// Fleet has no such options for this market. checkMinimum stands in for them.
	case f.input.SpotOptions != nil:
		options := f.input.SpotOptions
		options.SingleAvailabilityZone, options.SingleInstanceType, options.MinTargetCapacity = oneZone, oneType, minimum
	default:
		options := lo.FromPtr(f.input.OnDemandOptions)
		options.SingleAvailabilityZone, options.SingleInstanceType, options.MinTargetCapacity = oneZone, oneType, minimum
		f.input.OnDemandOptions = &options
	}
}

// checkMinimum stands in for Fleet's own minimum, in the markets for which EC2 does not promise one.
func (p *Provider) checkMinimum(ctx context.Context, minCount int, first instancetypes.Offering) error {
	if minCount < 2 || first.ReservationKind == instancetypes.OrdinaryReservation {
		return nil
	}
	free, err := p.reservations.freeNow(ctx, first.ReservationID)
	if err == nil && free < minCount {
		return &kindError{cloudprovider.ErrNoCapacity, fmt.Errorf("reservation %s has room for %d", first.ReservationID, free)}
	}
	return err
}

// explainMiss takes the scopes off the failures of a launch that missed its minimum,
// since a smaller one may succeed. A fault of the class keeps its scope.
func explainMiss(request cloudprovider.LaunchRequest, final *outcome) {
	if request.MinCount < 2 || len(final.instances) > 0 {
		return
	}
	for _, failure := range final.failures {
		if !blamesClass(failure.Kind) && !errors.Is(failure.Kind, cloudprovider.ErrThrottled) {
			failure.Scope, failure.Message = nil, fmt.Sprintf("%d instances cannot start together: %s", request.MinCount, failure.Message)
		}
	}
	final.failures = distinct(final.failures)
}
