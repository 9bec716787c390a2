package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/snapshot"
)

type (
	// storedHardware sheds Hardware's JSON methods, as the snapshot's reader does.
	storedHardware instancetypes.Hardware
	storedType     = snapshot.Type[storedHardware]
	storedCatalog  = snapshot.Catalog[storedHardware]
)

func newClient(endpoint, region string) *ec2.Client {
	return ec2.New(ec2.Options{
		Region:       region,
		BaseEndpoint: &endpoint,
		Credentials:  credentials.NewStaticCredentialsProvider("dummy", "dummy", ""),
	})
}

// readCatalog describes the types once, since a type is the same in every region.
func readCatalog(ctx context.Context, endpoint string, prices map[ec2types.InstanceType]float64) (*storedCatalog, error) {
	client := newClient(endpoint, snapshot.PricedRegion)
	types, err := readTypes(ctx, client, prices)
	if err != nil {
		return nil, fmt.Errorf("instance types: %w", err)
	}
	regions, err := client.DescribeRegions(ctx, &ec2.DescribeRegionsInput{AllRegions: aws.Bool(true)})
	if err != nil {
		return nil, fmt.Errorf("regions: %w", err)
	}
	catalog := &storedCatalog{Types: types, Regions: map[string][]snapshot.Zone{}}
	for _, region := range regions.Regions {
		name := aws.ToString(region.RegionName)
		zones, err := readZones(ctx, newClient(endpoint, name), types)
		if err != nil {
			return nil, fmt.Errorf("zones of %s: %w", name, err)
		}
		if len(zones) > 0 {
			catalog.Regions[name] = zones
		}
	}
	if len(catalog.Regions[snapshot.PricedRegion]) == 0 {
		return nil, errors.New("the endpoint offers nothing in " + snapshot.PricedRegion)
	}
	return catalog, nil
}

func readTypes(ctx context.Context, client *ec2.Client, prices map[ec2types.InstanceType]float64) ([]storedType, error) {
	var types []storedType
	for pages := ec2.NewDescribeInstanceTypesPaginator(client, &ec2.DescribeInstanceTypesInput{}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, info := range page.InstanceTypes {
			var hardware instancetypes.Hardware
			description, err := json.Marshal(info)
			if err == nil {
				err = json.Unmarshal(description, &hardware)
			}
			if err != nil {
				return nil, fmt.Errorf("%s: %w", info.InstanceType, err)
			}
			types = append(types, storedType{
				Hardware: storedHardware(hardware),
				Price:    int64(math.Round(prices[info.InstanceType] * float64(instancetypes.Dollar))),
				OnDemand: slices.Contains(info.SupportedUsageClasses, ec2types.UsageClassTypeOnDemand),
				Spot:     slices.Contains(info.SupportedUsageClasses, ec2types.UsageClassTypeSpot),
			})
		}
	}
	slices.SortFunc(types, func(a, b storedType) int { return cmp.Compare(a.Hardware.Name, b.Hardware.Name) })
	return types, nil
}

// readZones returns the zones that offer any of the types, sorted by name.
func readZones(ctx context.Context, client *ec2.Client, types []storedType) ([]snapshot.Zone, error) {
	described, err := client.DescribeAvailabilityZones(ctx, &ec2.DescribeAvailabilityZonesInput{})
	if err != nil {
		return nil, err
	}
	var zones []snapshot.Zone
	for _, zone := range described.AvailabilityZones {
		zones = append(zones, snapshot.Zone{Name: aws.ToString(zone.ZoneName), ID: aws.ToString(zone.ZoneId)})
	}
	input := &ec2.DescribeInstanceTypeOfferingsInput{LocationType: ec2types.LocationTypeAvailabilityZone}
	for pages := ec2.NewDescribeInstanceTypeOfferingsPaginator(client, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, offering := range page.InstanceTypeOfferings {
			index, known := slices.BinarySearchFunc(types, string(offering.InstanceType), func(t storedType, name string) int {
				return cmp.Compare(t.Hardware.Name, name)
			})
			name := aws.ToString(offering.Location)
			at := slices.IndexFunc(zones, func(z snapshot.Zone) bool { return z.Name == name })
			if at < 0 {
				at, zones = len(zones), append(zones, snapshot.Zone{Name: name})
			}
			if known {
				zones[at].Offer(index)
			}
		}
	}
	zones = slices.DeleteFunc(zones, func(z snapshot.Zone) bool { return len(z.Offered) == 0 })
	slices.SortFunc(zones, func(a, b snapshot.Zone) int { return cmp.Compare(a.Name, b.Name) })
	return zones, nil
}
