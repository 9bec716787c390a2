package device

import (
	"regexp"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/fleetpack/fleetpack/internal/dra"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// lessons is what the nodes of each pool show of its next ones. Other pools may set their drivers up in other ways.
type lessons struct {
	// ofTypes has sheets by driver.
	ofTypes map[poolType]map[string][]*sheet
	// ofModels has a sheet of whole GPUs for each model.
	ofModels map[poolModel]*sheet
	// unlikeStock is true where the catalog would mislead: the pool runs the device plugin and not the
	// driver, or the driver divides its devices.
	unlikeStock map[poolDriver]bool
}

type poolType struct {
	pool *target.Pool
	name string
}

type poolModel struct {
	pool  *target.Pool
	model dra.Model
}

type poolDriver struct {
	pool   *target.Pool
	driver string
}

// learn takes each driver's sheets from the node that has most devices, since another may have lost one, and then from the newest.
func (s *Store) learn(hosts []Host) lessons {
	l := lessons{map[poolType]map[string][]*sheet{}, map[poolModel]*sheet{}, map[poolDriver]bool{}}
	hosts = lo.Filter(hosts, func(h Host, _ int) bool { return h.Object != nil && h.Pool != nil && h.Type != nil })
	slices.SortStableFunc(hosts, func(a, b Host) int { return b.Object.CreationTimestamp.Compare(a.Object.CreationTimestamp.Time) })
	size := func(sheets []*sheet) int { return lo.SumBy(sheets, func(s *sheet) int { return len(s.devices) }) }
	short := map[poolType]int{}
	for _, h := range hosts {
		published, stock, key := s.On(h.Name), dra.StockOf(h.Type), poolType{h.Pool, h.Type.Name}
		for driver, sheets := range lo.GroupBy(s.sheetsOf(published.Slices), func(own *sheet) string { return own.driver }) {
			divides := lo.SomeBy(sheets, func(own *sheet) bool { return slices.ContainsFunc(own.devices, isDivisible) })
			l.unlikeStock[poolDriver{h.Pool, driver}] = l.unlikeStock[poolDriver{h.Pool, driver}] || divides
			// One node with fewer devices than its type is broken. It takes two to say otherwise.
			if driver == stock.Driver && size(sheets) < stock.Count && published.Has(driver) {
				if short[key]++; short[key] < 2 {
					continue
				}
			}
			if published.Has(driver) && size(sheets) > size(l.ofTypes[key][driver]) {
				l.ofTypes[key] = lo.Assign(l.ofTypes[key], map[string][]*sheet{driver: lo.Map(sheets, func(own *sheet, _ int) *sheet { return own.taught() })})
			}
			if model := (poolModel{h.Pool, stock.Model}); driver == stock.Driver && l.ofModels[model] == nil && stock.IsWhole(sheets[0].devices) {
				l.ofModels[model] = sheets[0]
			}
		}
	}
	for _, h := range hosts {
		if key := (poolDriver{h.Pool, pluggedDriver(h.Object)}); key.driver != "" && !h.Booting && !lo.HasKey(l.unlikeStock, key) {
			l.unlikeStock[key] = true
		}
	}
	return l
}

// pluggedDriver returns the stock driver whose rival device plugin runs on a node, or "".
func pluggedDriver(node *corev1.Node) (driver string) {
	for name, amount := range node.Status.Allocatable {
		if amount.Sign() > 0 {
			driver = max(driver, dra.RivalDriver(name))
		}
	}
	return driver
}

var identityPattern = regexp.MustCompile(`(?i)uuid|serial|(^|/)(mac|ipv[46])$`)

// taught returns what the sheet says of the next node like its own. That one's devices have no
// taints, and other identities, of which those that are equal here are equal there.
func (s *sheet) taught() *sheet {
	if s.lesson != nil {
		return s.lesson
	}
	s.lesson = &sheet{driver: s.driver, devices: slices.Clone(s.devices)}
	for i := range s.lesson.devices {
		device := &s.lesson.devices[i]
		device.Taints, device.Attributes = nil, lo.MapValues(device.Attributes, func(a resourcev1.DeviceAttribute, name resourcev1.QualifiedName) resourcev1.DeviceAttribute {
			if a.StringValue != nil && identityPattern.MatchString(string(name)) {
				a.StringValue = new("unlike " + *a.StringValue)
			}
			return a
		})
	}
	return s.lesson
}
