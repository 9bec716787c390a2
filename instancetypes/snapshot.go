package instancetypes

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/fleetpack/fleetpack/internal/snapshot"
)

// storedHardware is Hardware without its JSON methods, which are slower to read.
type storedHardware Hardware

// The embedded data is decoded on first use, and never changes after that.
var (
	embeddedCatalog = sync.OnceValues(snapshot.LoadCatalog[storedHardware])
	embeddedLimits  = sync.OnceValues(snapshot.LoadLimits)
)

// The rules for the prices that the snapshot lacks.
const (
	spotMillionths          = 400_000
	windowsPerVCPU          = 46 * Dollar / 1000
	burstableWindowsPerVCPU = 184 * Dollar / 10_000
)

// Snapshot returns a region's catalog from data that is embedded in the library,
// so it needs no AWS account. The result belongs to the caller. The error for a
// region that the snapshot lacks lists those that it has.
//
// The hardware, the zones and the Linux on-demand prices of us-east-1 are real,
// but age with the release. Every other price is marked [Offering.Estimated]:
// other regions cost what us-east-1 does, spot is 40% of on-demand, and Windows
// adds $0.046 an hour for each vCPU ($0.0184 on burstable types).
func Snapshot(region string) (*Catalog, error) {
	data, err := embeddedCatalog()
	if err != nil {
		return nil, fmt.Errorf("embedded snapshot: %w", err)
	}
	zones, ok := data.Regions[region]
	if !ok {
		return nil, fmt.Errorf("the snapshot has no region %q: use one of %s", region, strings.Join(slices.Sorted(maps.Keys(data.Regions)), ", "))
	}
	catalog := &Catalog{Region: region, Hardware: make([]Hardware, 0, len(data.Types))}
	var offering []*snapshot.Zone
	for i := range data.Types {
		offering = offering[:0]
		for z := range zones {
			if zones[z].Offers(i) {
				offering = append(offering, &zones[z])
			}
		}
		if len(offering) == 0 {
			continue
		}
		h := (*Hardware)(&data.Types[i].Hardware).clone()
		prices := snapshotPrices(&data.Types[i], region)
		h.Offerings = slices.Grow(h.Offerings, len(offering)*len(prices))
		for _, zone := range offering {
			for _, o := range prices {
				o.Zone, o.ZoneID = zone.Name, zone.ID
				h.Offerings = append(h.Offerings, o)
			}
		}
		catalog.Hardware = append(catalog.Hardware, h)
	}
	return catalog, nil
}

// snapshotPrices returns a type's offerings, but for their zone.
func snapshotPrices(t *snapshot.Type[storedHardware], region string) []Offering {
	if t.Price == 0 {
		return nil
	}
	prices := make([]Offering, 0, 4)
	if t.OnDemand {
		prices = append(prices, Offering{CapacityType: OnDemand, OS: Linux, Price: Price(t.Price), Estimated: region != snapshot.PricedRegion})
	}
	if t.Spot {
		prices = append(prices, Offering{CapacityType: Spot, OS: Linux, Price: Price(shareOf(t.Price, spotMillionths)), Estimated: true})
	}
	h := (*Hardware)(&t.Hardware)
	if !slices.Contains(h.Architectures, "x86_64") || len(h.Accelerators) > 0 {
		return prices
	}
	licence := windowsPerVCPU
	if h.Burstable {
		licence = burstableWindowsPerVCPU
	}
	for _, linux := range prices {
		prices = append(prices, Offering{CapacityType: linux.CapacityType, OS: Windows, Price: linux.Price + licence*Price(h.VCPUs), Estimated: true})
	}
	return prices
}
