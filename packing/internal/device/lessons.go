package device

import (
	"cmp"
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
	// unplugged is true where the pool runs a stock driver, and none of its nodes the device plugin.
	unplugged map[poolDriver]bool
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

// sample is what one driver has published for one node.
type sample struct {
	sheets []*sheet
	size   int
	// short is true if the node has fewer devices than the catalog.
	short bool
}

type sampleKey struct {
	poolType
	driver string
}

func (s *Store) learn(hosts []Host) lessons {
	l := lessons{map[poolType]map[string][]*sheet{}, map[poolModel]*sheet{}, map[poolDriver]bool{}, map[poolDriver]bool{}}
	hosts = lo.Filter(hosts, func(h Host, _ int) bool { return h.Object != nil && h.Pool != nil && h.Type != nil })
	slices.SortStableFunc(hosts, func(a, b Host) int { return b.Object.CreationTimestamp.Compare(a.Object.CreationTimestamp.Time) })
	samples := map[sampleKey][]sample{}
	for _, h := range hosts {
		published, stock := s.On(h.Name), dra.StockOf(h.Type)
		for driver, sheets := range lo.GroupBy(s.sheetsOf(published.Slices), func(own *sheet) string { return own.driver }) {
			inPool, isStock := poolDriver{h.Pool, driver}, driver == stock.Driver
			divides := lo.SomeBy(sheets, func(own *sheet) bool { return slices.ContainsFunc(own.devices, isDivisible) })
			l.unlikeStock[inPool], l.unplugged[inPool] = l.unlikeStock[inPool] || divides, l.unplugged[inPool] || isStock && !h.Booting
			if size := lo.SumBy(sheets, func(own *sheet) int { return len(own.devices) }); size > 0 && published.Has(driver) {
				key := sampleKey{poolType{h.Pool, h.Type.Name}, driver}
				samples[key] = append(samples[key], sample{sheets, size, isStock && size < stock.Count})
			}
			if model := (poolModel{h.Pool, stock.Model}); isStock && l.ofModels[model] == nil && stock.IsWhole(sheets[0].devices) {
				l.ofModels[model] = sheets[0]
			}
		}
	}
	for key, all := range samples {
		if sheets := typical(all); sheets != nil {
			l.ofTypes[key.poolType] = lo.Assign(l.ofTypes[key.poolType], map[string][]*sheet{key.driver: lo.Map(sheets, func(own *sheet, _ int) *sheet { return own.taught() })})
		}
	}
	for _, h := range hosts {
		key := poolDriver{h.Pool, pluggedDriver(h.Object)}
		if delete(l.unplugged, key); key.driver != "" && !h.Booting && !lo.HasKey(l.unlikeStock, key) {
			l.unlikeStock[key] = true
		}
	}
	return l
}

// typical returns the sheets of the first node with the commonest number of devices, or the larger of
// two such, since one node may have lost a device and another been divided by hand. A node with
// fewer than the catalog is broken: it takes two, and none with more, to say otherwise.
func typical(samples []sample) []*sheet {
	if whole := lo.Reject(samples, func(s sample, _ int) bool { return s.short }); len(whole) > 0 {
		samples = whole
	} else if len(samples) == 1 {
		return nil
	}
	counts := lo.CountValuesBy(samples, func(s sample) int { return s.size })
	return slices.MaxFunc(samples, func(a, b sample) int { return cmp.Or(counts[a.size]-counts[b.size], a.size-b.size) }).sheets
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
