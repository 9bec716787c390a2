package fakeaws

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/instancetypes"
)

// market is what the region sells.
type market struct {
	// hardware is sorted by name. Its offerings are the caller's until a price changes.
	hardware []*instancetypes.Hardware
	byName   map[string]*instancetypes.Hardware
	zones    []string
	zoneIDs  map[string]string
	// sales lists every offering, sorted by key. It is made on first use.
	sales []sale
}

type sale struct {
	instanceType string
	instancetypes.Offering
}

func (s *sale) key() string { return s.instanceType + " " + s.Zone + " " + string(s.OS) }

func newMarket(catalog *instancetypes.Catalog) market {
	m := market{byName: map[string]*instancetypes.Hardware{}, zoneIDs: map[string]string{}}
	for _, hardware := range catalog.Hardware {
		m.byName[hardware.Name] = &hardware
		for _, offering := range hardware.Offerings {
			if m.zoneIDs[offering.Zone] == "" {
				m.zoneIDs[offering.Zone] = offering.ZoneID
			}
		}
	}
	m.hardware = slices.SortedFunc(maps.Values(m.byName), func(a, b *instancetypes.Hardware) int { return cmp.Compare(a.Name, b.Name) })
	m.zones = slices.Sorted(maps.Keys(m.zoneIDs))
	return m
}

func (m *market) zoneID(zone string) *string { return lo.EmptyableToPtr(m.zoneIDs[zone]) }

func (m *market) offering(instanceType, zone string, capacityType instancetypes.CapacityType, os instancetypes.OS) (instancetypes.Offering, bool) {
	hardware := m.byName[instanceType]
	if hardware == nil {
		return instancetypes.Offering{}, false
	}
	return lo.Find(hardware.Offerings, func(o instancetypes.Offering) bool {
		return o.Zone == zone && o.CapacityType == capacityType && cmp.Or(o.OS, instancetypes.Linux) == os
	})
}

func (m *market) allSales() []*sale {
	if m.sales == nil {
		for _, hardware := range m.hardware {
			first := len(m.sales)
			for _, offering := range hardware.Offerings {
				offering.OS = cmp.Or(offering.OS, instancetypes.Linux)
				m.sales = append(m.sales, sale{hardware.Name, offering})
			}
			slices.SortStableFunc(m.sales[first:], func(a, b sale) int { return cmp.Or(cmp.Compare(a.Zone, b.Zone), cmp.Compare(a.OS, b.OS)) })
		}
	}
	return lo.Map(m.sales, func(_ sale, i int) *sale { return &m.sales[i] })
}

// SetPrice changes the price of an operating system's offerings in the scope, for
// fleets, the spot price history and the Pricing API alike.
func (a *Account) SetPrice(scope cloudprovider.Scope, os instancetypes.OS, price instancetypes.Price) {
	a.change(func() {
		a.market.sales = nil
		for _, hardware := range a.market.hardware {
			hardware.Offerings = slices.Clone(hardware.Offerings)
			for i, offering := range hardware.Offerings {
				if cmp.Or(offering.OS, instancetypes.Linux) == os && scope.Covers(scope.NodeClass, hardware.Name, offering) {
					hardware.Offerings[i].Price = price
				}
			}
		}
	})
}

func decimal(price instancetypes.Price) string {
	return fmt.Sprintf("%d.%06d", price/instancetypes.Dollar, price%instancetypes.Dollar)
}

func (a *Account) describeAvailabilityZones(_ *exchange, in *ec2.DescribeAvailabilityZonesInput) (*ec2.DescribeAvailabilityZonesOutput, error) {
	constant := func(value string) func(string) string { return func(string) string { return value } }
	name := func(zone string) string { return zone }
	zones := listing[string]{items: a.market.zones, key: name, notFound: "InvalidParameterValue", attributes: map[string]func(string) string{
		"zone-name": name, "zone-id": func(zone string) string { return a.market.zoneIDs[zone] },
		"state": constant("available"), "zone-type": constant("availability-zone"), "region-name": constant(a.region),
	}}
	matches, err := zones.matcher(selection{ids: in.ZoneNames, filters: withFilter(in.Filters, "zone-id", in.ZoneIds...)})
	if err != nil {
		return nil, err
	}
	return &ec2.DescribeAvailabilityZonesOutput{AvailabilityZones: lo.FilterMap(zones.items, func(zone string, _ int) (ec2types.AvailabilityZone, bool) {
		return ec2types.AvailabilityZone{
			ZoneName: &zone, ZoneId: a.market.zoneID(zone), RegionName: &a.region, ZoneType: aws.String("availability-zone"),
			State: ec2types.AvailabilityZoneStateAvailable, OptInStatus: ec2types.AvailabilityZoneOptInStatusOptInNotRequired,
		}, matches(zone)
	})}, nil
}

func (a *Account) describeInstanceTypes(x *exchange, in *ec2.DescribeInstanceTypesInput) (*ec2.DescribeInstanceTypesOutput, error) {
	name := func(h *instancetypes.Hardware) string { return h.Name }
	page, next, err := listing[*instancetypes.Hardware]{
		items: a.market.hardware, key: name, notFound: "InvalidInstanceType", minPage: 5, maxPage: 100, defaultPage: 100,
		attributes: map[string]func(*instancetypes.Hardware) string{"instance-type": name},
	}.page(a, x, selection{texts(in.InstanceTypes), in.Filters, in.MaxResults, in.NextToken})
	if err != nil {
		return nil, err
	}
	out := &ec2.DescribeInstanceTypesOutput{NextToken: next, InstanceTypes: make([]ec2types.InstanceTypeInfo, len(page))}
	for i, hardware := range page {
		if err := describeHardware(*hardware, &out.InstanceTypes[i]); err != nil {
			return nil, refusal("InternalError", "The catalog's %s cannot be described: %v", hardware.Name, err)
		}
	}
	return out, nil
}

func describeHardware(hardware instancetypes.Hardware, info *ec2types.InstanceTypeInfo) error {
	for _, market := range []instancetypes.CapacityType{instancetypes.OnDemand, instancetypes.Spot} {
		if slices.ContainsFunc(hardware.Offerings, func(o instancetypes.Offering) bool { return o.CapacityType == market }) {
			info.SupportedUsageClasses = append(info.SupportedUsageClasses, ec2types.UsageClassType(market))
		}
	}
	info.SupportedVirtualizationTypes = []ec2types.VirtualizationType{ec2types.VirtualizationTypeHvm}
	info.InstanceStorageSupported = aws.Bool(hardware.Storage.InstanceStoreGB > 0)
	// Hardware's JSON has EC2's field names.
	hardware.Offerings = nil
	text, err := json.Marshal(hardware)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, info)
}

func (a *Account) describeInstanceTypeOfferings(x *exchange, in *ec2.DescribeInstanceTypeOfferingsInput) (*ec2.DescribeInstanceTypeOfferingsOutput, error) {
	locationType := cmp.Or(in.LocationType, ec2types.LocationTypeRegion)
	location := map[ec2types.LocationType]func(*sale) string{
		ec2types.LocationTypeRegion:             func(*sale) string { return a.region },
		ec2types.LocationTypeAvailabilityZone:   func(s *sale) string { return s.Zone },
		ec2types.LocationTypeAvailabilityZoneId: func(s *sale) string { return a.market.zoneIDs[s.Zone] },
	}[locationType]
	if location == nil {
		return nil, invalidValue("The fake account has no locations of type '%s'", locationType)
	}
	page, next, err := listing[*sale]{
		items: slices.CompactFunc(a.market.allSales(), func(s, t *sale) bool { return s.instanceType == t.instanceType && location(s) == location(t) }),
		key:   (*sale).key, minPage: 5, maxPage: 1000, defaultPage: 1000,
		attributes: map[string]func(*sale) string{"location": location, "instance-type": func(s *sale) string { return s.instanceType }},
	}.page(a, x, selection{nil, in.Filters, in.MaxResults, in.NextToken})
	return &ec2.DescribeInstanceTypeOfferingsOutput{NextToken: next, InstanceTypeOfferings: lo.Map(page, func(s *sale, _ int) ec2types.InstanceTypeOffering {
		return ec2types.InstanceTypeOffering{InstanceType: ec2types.InstanceType(s.instanceType), Location: aws.String(location(s)), LocationType: locationType}
	})}, err
}

func platformOf(os instancetypes.OS) string {
	if os == instancetypes.Windows {
		return "Windows"
	}
	return "Linux/UNIX"
}

// describeSpotPriceHistory knows only the current prices, whatever times are asked for.
func (a *Account) describeSpotPriceHistory(x *exchange, in *ec2.DescribeSpotPriceHistoryInput) (*ec2.DescribeSpotPriceHistoryOutput, error) {
	filters := withFilter(in.Filters, "instance-type", texts(in.InstanceTypes)...)
	filters = withFilter(filters, "product-description", in.ProductDescriptions...)
	filters = withFilter(filters, "availability-zone", aws.ToString(in.AvailabilityZone))
	page, next, err := listing[*sale]{
		items: a.market.allSales(), key: (*sale).key, minPage: 1, maxPage: 1000, defaultPage: 1000,
		visible: func(s *sale) bool { return s.CapacityType == instancetypes.Spot },
		attributes: map[string]func(*sale) string{
			"instance-type":       func(s *sale) string { return s.instanceType },
			"product-description": func(s *sale) string { return platformOf(s.OS) },
			"availability-zone":   func(s *sale) string { return s.Zone },
		},
	}.page(a, x, selection{nil, filters, in.MaxResults, in.NextToken})
	// EC2 ends this listing with an empty token, not with none.
	return &ec2.DescribeSpotPriceHistoryOutput{NextToken: cmp.Or(next, aws.String("")), SpotPriceHistory: lo.Map(page, func(s *sale, _ int) ec2types.SpotPrice {
		return ec2types.SpotPrice{
			InstanceType: ec2types.InstanceType(s.instanceType), AvailabilityZone: &s.Zone, Timestamp: &x.At,
			ProductDescription: ec2types.RIProductDescription(platformOf(s.OS)), SpotPrice: aws.String(decimal(s.Price)),
		}
	})}, err
}
