package awsprovider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/instancetypes"
)

// maxChoices keeps a request within EC2's limit on size, which is not
// published. Sixty types in six zones are known to pass.
const maxChoices = 360

// fleet is a CreateFleet request without its client token.
type fleet struct {
	input ec2.CreateFleetInput
	class *class
	// subnets maps zones to subnet IDs.
	subnets        map[string]string
	securityGroups []string
	// expected is set where the templates are those of a caller's resolver.
	expected *expectation
	// choices are cheapest first.
	choices []choice
}

// choice is one type in one zone, which EC2 calls a pool.
type choice struct {
	template     int
	instanceType string
	architecture instancetypes.Architecture
	offering     instancetypes.Offering
	subnetID     string
	imageID      string
	// fallback is true for an on-demand choice outside the zone that the request prefers.
	fallback bool
}

// compareChoices puts the cheaper first, and then the preferred zone.
func compareChoices(a, b choice) int {
	return cmp.Or(cmp.Compare(a.offering.Price, b.offering.Price), cmp.Compare(lo.Ternary(a.fallback, 1, 0), lo.Ternary(b.fallback, 1, 0)))
}

func (p *Provider) prepareFleet(ctx context.Context, request cloudprovider.LaunchRequest) (*fleet, error) {
	c, err := p.class(request.NodeClass)
	if err != nil {
		return nil, err
	}
	found, err := c.findSubnets(ctx)
	if err != nil {
		return nil, err
	}
	offerings := lo.FlatMap(request.Alternatives, func(a instancetypes.Alternative, _ int) []instancetypes.Offering { return a.Offerings })
	zones := lo.Uniq(lo.Map(offerings, func(o instancetypes.Offering, _ int) string { return o.Zone }))
	group, err := p.placementNow(ctx, c)
	if err != nil {
		return nil, err
	}
	// Where the group seems to rule out every zone, EC2 knows better than our count.
	if open := lo.Filter(zones, func(zone string, _ int) bool { return group.Obstacle(zone) == "" }); len(open) > 0 {
		zones = open
	}
	subnets := found.choose(zones, request.Count*max(1, request.Alternatives[0].InstanceType.Kubelet.MaxPods))
	switch {
	case request.Count > math.MaxInt32:
		return nil, misconfigured("Count is %d, which is more than EC2 takes", request.Count)
	case len(subnets) == 0:
		return nil, c.fault(misconfigured("Subnets: there is none in %q", zones))
	}
	reservationIDs := lo.Compact(lo.Map(offerings, func(o instancetypes.Offering, _ int) string { return o.ReservationID }))
	if err := p.reservations.watch(ctx, reservationIDs); err != nil {
		return nil, err
	}
	f, err := p.buildFleet(ctx, request, c, subnets, false)
	if err != nil {
		return nil, err
	}
	return f, p.checkMinimum(ctx, request.MinCount, f.choices[0].offering)
}

func (p *Provider) buildFleet(ctx context.Context, request cloudprovider.LaunchRequest, c *class, subnets map[string]string, refresh bool) (*fleet, error) {
	templates, err := p.resolveTemplates(ctx, templateRequest(request, subnets, refresh))
	if err != nil {
		return nil, err
	}
	f := &fleet{class: c, subnets: subnets, choices: listChoices(request, templates, subnets)}
	if len(f.choices) == 0 {
		return nil, c.fault(misconfigured("no launch template serves any of the alternatives"))
	}
	if p.options.LaunchTemplateResolver == nil {
		if f.securityGroups, err = c.groupIDs(ctx); err != nil {
			return nil, err
		}
	} else {
		expected, err := p.expect(ctx, c, f.choices)
		if err != nil {
			// The resolver may need none of what could not be found.
			p.env.logger.WarnContext(ctx, "the launch's nodes will not drift for their image or security groups", "key", request.Key, "error", err)
		}
		f.expected = &expected
	}
	f.input = ec2.CreateFleetInput{
		Type:              ec2types.FleetTypeInstant,
		Context:           lo.EmptyableToPtr(c.spec.FleetContext),
		TagSpecifications: launchTags(c, p.options.Cluster.Name, request, lo.FromPtr(f.expected)),
		TargetCapacitySpecification: &ec2types.TargetCapacitySpecificationRequest{
			TotalTargetCapacity: aws.Int32(int32(request.Count)), DefaultTargetCapacityType: ec2types.DefaultTargetCapacityTypeOnDemand,
		},
	}
	prioritized := !f.setReservedMarket() && p.setStrategy(ctx, f)
	placement, err := c.findPlacement(ctx)
	if err != nil {
		return nil, err
	}
	if request.MinCount > 1 || placement.group.Strategy == instancetypes.ClusterPlacement {
		f.keepTogether(request.MinCount, request.AcrossZones && placement.group.Strategy != instancetypes.ClusterPlacement)
	}
	f.input.LaunchTemplateConfigs = templateConfigs(templates, f.choices, prioritized)
	return f, nil
}

// resolveTemplates checks the answer, which may be that of a caller's resolver.
func (p *Provider) resolveTemplates(ctx context.Context, request amis.Request) ([]amis.LaunchTemplate, error) {
	templates, err := p.resolver.ResolveLaunchTemplates(ctx, request)
	failure, isFailure := errors.AsType[*cloudprovider.Failure](err)
	switch {
	case isFailure:
		// Only Launch can tell whether an outcome is final, so the Failure itself must not get out.
		return nil, &kindError{cmp.Or(failure.Kind, cloudprovider.ErrConfiguration), errors.New("LaunchTemplateResolver: " + failure.Message)}
	case err != nil && p.options.LaunchTemplateResolver != nil && ctx.Err() == nil:
		return nil, &kindError{errorKind(err), fmt.Errorf("LaunchTemplateResolver: %w", err)}
	case err != nil:
		return nil, err
	case len(templates) > amis.MaxLaunchTemplates:
		return nil, misconfigured("LaunchTemplateResolver gave %d templates, and Fleet takes %d", len(templates), amis.MaxLaunchTemplates)
	case lo.SomeBy(templates, func(t amis.LaunchTemplate) bool { return t.ID == "" && t.Name == "" || t.Version == "" }):
		return nil, misconfigured("LaunchTemplateResolver gave a template without an ID or Name, or without a Version")
	}
	return templates, nil
}

// templateRequest leaves out the offerings in zones that have no subnet, and those that cannot share a fleet with the first.
func templateRequest(request cloudprovider.LaunchRequest, subnets map[string]string, refresh bool) amis.Request {
	var first *instancetypes.Offering
	reachable := lo.FilterMap(request.Alternatives, func(a instancetypes.Alternative, _ int) (instancetypes.Alternative, bool) {
		a.Offerings = lo.Filter(a.Offerings, func(o instancetypes.Offering, _ int) bool {
			if subnets[o.Zone] == "" {
				return false
			}
			first = cmp.Or(first, &o)
			return sameMarket(*first, o, request.MinCount)
		})
		return a, len(a.Offerings) > 0
	})
	return amis.Request{
		NodeClass: request.NodeClass, Owner: request.Owner.ID(), Alternatives: reachable,
		Labels: request.Labels, Taints: request.Taints, Devices: request.Devices, Refresh: refresh,
	}
}

// listChoices returns the templates' pools that the request allows, each once, in the caller's order.
func listChoices(request cloudprovider.LaunchRequest, templates []amis.LaunchTemplate, subnets map[string]string) []choice {
	type pool struct{ instanceType, zone, reservationID string }
	type service struct {
		template  int
		partition uint8
	}
	served := map[pool]service{}
	for i, template := range slices.Backward(templates) {
		for _, a := range template.Alternatives {
			for _, o := range a.Offerings {
				served[pool{lo.FromPtr(a.InstanceType).Name, o.Zone, o.ReservationID}] = service{i, o.Partition}
			}
		}
	}
	var choices []choice
	for _, a := range request.Alternatives {
		for _, o := range a.Offerings {
			if by, ok := served[pool{a.InstanceType.Name, o.Zone, o.ReservationID}]; ok && subnets[o.Zone] != "" {
				// For spot, EC2's knowledge of spare capacity is worth more than the hint.
				fallback := o.CapacityType == instancetypes.OnDemand && request.PreferredZone != "" && o.Zone != request.PreferredZone
				o.Partition = by.partition
				choices = append(choices, choice{by.template, a.InstanceType.Name, a.InstanceType.Architecture(), o, subnets[o.Zone], templates[by.template].ImageID, fallback})
			}
		}
	}
	slices.SortStableFunc(choices, compareChoices)
	return trimChoices(lo.UniqBy(choices, func(c choice) pool { return pool{c.instanceType, c.offering.Zone, ""} }))
}

// trimChoices drops the dearest choices of a request that is too large, but a
// type's last one only when there are too many types.
func trimChoices(choices []choice) []choice {
	left := lo.CountValuesBy(choices, func(c choice) string { return c.instanceType })
	for i := len(choices) - 1; i >= 0 && len(choices) > maxChoices; i-- {
		if name := choices[i].instanceType; left[name] > 1 {
			left[name]--
			choices = slices.Delete(choices, i, i+1)
		}
	}
	return choices[:min(len(choices), maxChoices)]
}

// setStrategy sets the market and its strategy, and reports whether that reads priorities.
func (p *Provider) setStrategy(ctx context.Context, f *fleet) (prioritized bool) {
	ownOrder := p.hasOwnOrder(ctx, f.class.spec.OS(), f.choices)
	if f.choices[0].offering.CapacityType == instancetypes.Spot {
		strategy := cmp.Or(p.options.SpotStrategy, lo.Ternary(ownOrder,
			ec2types.SpotAllocationStrategyCapacityOptimizedPrioritized, ec2types.SpotAllocationStrategyPriceCapacityOptimized))
		f.input.TargetCapacitySpecification.DefaultTargetCapacityType = ec2types.DefaultTargetCapacityTypeSpot
		f.input.SpotOptions = &ec2types.SpotOptionsRequest{AllocationStrategy: strategy}
		return strategy == ec2types.SpotAllocationStrategyCapacityOptimizedPrioritized
	}
	prefersZone := lo.SomeBy(f.choices, func(c choice) bool { return c.fallback })
	strategy := cmp.Or(p.options.OnDemandStrategy, lo.Ternary(ownOrder || prefersZone,
		ec2types.FleetOnDemandAllocationStrategyPrioritized, ec2types.FleetOnDemandAllocationStrategyLowestPrice))
	f.input.OnDemandOptions = &ec2types.OnDemandOptionsRequest{AllocationStrategy: strategy}
	return strategy == ec2types.FleetOnDemandAllocationStrategyPrioritized
}

func templateConfigs(templates []amis.LaunchTemplate, choices []choice, prioritized bool) []ec2types.FleetLaunchTemplateConfigRequest {
	configs := make([]ec2types.FleetLaunchTemplateConfigRequest, len(templates))
	for i, template := range templates {
		spec := &ec2types.FleetLaunchTemplateSpecificationRequest{Version: &template.Version, LaunchTemplateId: lo.EmptyableToPtr(template.ID)}
		if template.ID == "" {
			spec.LaunchTemplateName = &template.Name
		}
		configs[i].LaunchTemplateSpecification = spec
	}
	rank := 0
	for i, c := range choices {
		// The zone is redundant, but makes EC2's errors name it.
		override := ec2types.FleetLaunchTemplateOverridesRequest{
			InstanceType: ec2types.InstanceType(c.instanceType), SubnetId: &c.subnetID, AvailabilityZone: &c.offering.Zone,
		}
		// Reservations all cost nothing, so there the order of the types decides.
		if i > 0 && (compareChoices(c, choices[i-1]) > 0 || c.offering.CapacityType == instancetypes.Reserved) {
			rank++
		}
		if prioritized {
			override.Priority = aws.Float64(float64(rank))
		}
		configs[c.template].Overrides = append(configs[c.template].Overrides, override)
	}
	return slices.DeleteFunc(configs, func(config ec2types.FleetLaunchTemplateConfigRequest) bool { return len(config.Overrides) == 0 })
}
