package randomcluster

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fleetpack/fleetpack/instancetypes"
)

// The node classes of the catalog.
const (
	linuxClass   = "linux"
	windowsClass = "windows"
)

func zones() []string { return []string{"zone-a", "zone-b", "zone-c"} }

// family describes instance types that differ only in size.
type family struct {
	name        string
	arch        instancetypes.Architecture
	gibPerCPU   int
	pricePerCPU instancetypes.Price
	sizes       []int
}

// families gives each family as many generations as the scale, named c, c2, c3 and so on.
func (g *generator) families() []family {
	first := []family{
		{"c", instancetypes.AMD64, 2, 42_000, []int{2, 4, 16}},
		{"cg", instancetypes.ARM64, 2, 34_000, []int{1, 4}},
		{"gpu", instancetypes.AMD64, 4, 130_000, []int{4, 8}},
		{"m", instancetypes.AMD64, 4, 48_000, []int{2, 8}},
		{"metal", instancetypes.AMD64, 4, 47_000, []int{32}},
		{"mg", instancetypes.ARM64, 4, 38_000, []int{2, 8}},
		{"r", instancetypes.AMD64, 8, 63_000, []int{4}},
		{"t", instancetypes.AMD64, 2, 21_000, []int{2}},
	}
	all := slices.Clone(first)
	for generation := 2; generation <= g.scale; generation++ {
		for _, f := range first {
			f.name += strconv.Itoa(generation)
			all = append(all, f)
		}
	}
	return all
}

// Catalog returns a few made-up Linux instance types, on demand in three zones.
// The seed moves their prices, and takes some types out of some zones.
func Catalog(seed uint64) []instancetypes.InstanceType {
	return newGenerator(seed).catalog(instancetypes.Linux)
}

func (g *generator) addCatalog() {
	g.in.InstanceTypes = map[string][]instancetypes.InstanceType{linuxClass: g.catalog(instancetypes.Linux)}
	if g.on[windows] {
		g.in.InstanceTypes[windowsClass] = g.catalog(instancetypes.Windows)
	}
}

func (g *generator) catalog(os instancetypes.OS) []instancetypes.InstanceType {
	var types []instancetypes.InstanceType
	for _, f := range g.families() {
		for _, cpus := range f.sizes {
			t := f.instanceType(cpus, os)
			// Half of the prices are in exact proportion, as EC2's are, which makes ties.
			price := f.pricePerCPU * instancetypes.Price(cpus*oneOf(g, 100, g.between(85, 115))) / 100
			t.Offerings = g.offerings(t.Name, os, price)
			if os == instancetypes.Windows && f.arch == instancetypes.ARM64 || g.sometimes(markets, 5) {
				t.Exclusion = &instancetypes.Exclusion{Code: instancetypes.ExcludedNoImage, Message: "without an image"}
			}
			types = append(types, t)
		}
	}
	return types
}

func (f family) instanceType(cpus int, os instancetypes.OS) instancetypes.InstanceType {
	name := fmt.Sprintf("%s.%02d", f.name, cpus)
	capacity := resources("cpu", strconv.Itoa(cpus), "memory", fmt.Sprintf("%dGi", cpus*f.gibPerCPU),
		"pods", strconv.Itoa(4+2*cpus), "ephemeral-storage", "20Gi")
	kind := strings.TrimRight(f.name, "0123456789")
	switch kind {
	case "gpu":
		capacity[instancetypes.ResourceNVIDIAGPU] = *resource.NewQuantity(int64(cpus/4), resource.DecimalSI)
	case "r", "m":
		capacity[hugePages] = resource.MustParse("512Mi")
	}
	if os == instancetypes.Windows {
		capacity[instancetypes.ResourceWindowsAddress] = *resource.NewQuantity(int64(1+cpus), resource.DecimalSI)
	}
	allocatable := maps.Clone(capacity)
	maps.Copy(allocatable, resources("cpu", fmt.Sprintf("%dm", 1000*cpus-100),
		"memory", fmt.Sprintf("%dMi", 950*cpus*f.gibPerCPU-300), "ephemeral-storage", "17Gi"))
	return instancetypes.InstanceType{
		Name: name, Capacity: capacity, Allocatable: allocatable,
		Labels: map[string]string{
			corev1.LabelInstanceTypeStable: name,
			corev1.LabelArchStable:         string(f.arch),
			corev1.LabelOSStable:           string(os),
			corev1.LabelTopologyRegion:     "region",
			instancetypes.LabelFamily:      f.name,
			instancetypes.LabelCPU:         strconv.Itoa(cpus),
		},
		VolumeLimits: map[string]int{instancetypes.EBSDriver: 2 + cpus/4},
		Burstable:    kind == "t", Metal: kind == "metal", Accelerated: kind == "gpu",
	}
}

func (g *generator) offerings(name string, os instancetypes.OS, price instancetypes.Price) []instancetypes.Offering {
	var offerings []instancetypes.Offering
	absent := g.random.IntN(4 * len(zones()))
	for i, zone := range zones() {
		if i == absent {
			continue
		}
		onDemand := instancetypes.Offering{Zone: zone, ZoneID: fmt.Sprintf("az%d", i), CapacityType: instancetypes.OnDemand, OS: os, Price: price}
		spot, reserved := onDemand, onDemand
		onDemand.Unavailable = g.sometimes(markets, 8)
		offerings = append(offerings, onDemand)
		if g.sometimes(markets, 70) {
			spot.CapacityType, spot.Price = instancetypes.Spot, price*instancetypes.Price(g.between(30, 70))/100
			spot.Estimated, spot.Unavailable = g.chance(20), g.chance(15)
			offerings = append(offerings, spot)
		}
		if g.sometimes(markets, 3) {
			reserved.CapacityType, reserved.Price = instancetypes.Reserved, 0
			reserved.ReservationID, reserved.ReservationFree = fmt.Sprintf("cr-%s-%s-%s", os, name, zone), g.between(0, 2)
			offerings = append(offerings, reserved)
		}
	}
	return offerings
}
