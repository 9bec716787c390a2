package device

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/fleetpack/fleetpack/internal/dra"
	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing/internal/reason"
	"github.com/fleetpack/fleetpack/packing/internal/signature"
)

// Demand is the devices that a pod needs. All but its ID is set by [Demands.Survey].
type Demand struct {
	ID int
	// Takes is what the pod adds to its requests.
	Takes kube.Amounts
	// Rivals are the demands that it must not share a node with.
	Rivals []*Demand

	claims []*claim
	// plugins names the stock drivers whose devices the pod wants from a device plugin.
	plugins []string
	// counted is true if the demand is a sum of counts, and else it is a resource of its own.
	counted bool
	// copies has, for each inventory, the number of such pods that fit. A counted demand stops at one.
	copies []int
}

// Demands are those of one problem's pods.
type Demands struct {
	*Store
	list  []*Demand
	byKey map[string]*Demand
	key   signature.Key
}

// NewDemands returns nil for no store.
func NewDemands(store *Store) *Demands {
	if store == nil {
		return nil
	}
	return &Demands{Store: store, byKey: map[string]*Demand{}}
}

// Wanted is what a pod has yet to get.
type Wanted struct {
	Uses     []dra.Use
	Requests *kube.Amounts
	// Allocated is true if the pod has the devices for its extended resources.
	Allocated bool
	// Contested is true if other pods have claims, so that a device plugin's resources matter.
	Contested bool
}

// Of returns nil for a pod that needs no devices, and a reason if no plan can place it.
func (ds *Demands) Of(w Wanted) (*Demand, *reason.Reason) {
	var claims []*claim
	var plugins []string
	for _, use := range w.Uses {
		c := ds.claimOf(use)
		if c.err != nil {
			return nil, refusal(fmt.Errorf("%s: %w", use.Source, c.err))
		}
		claims = append(claims, c)
	}
	for _, r := range w.Requests.Others {
		if class := ds.ClassFor(r.Name); class != nil {
			// Nothing could tell that a node has such devices, so each one bought would be given back.
			if err := ds.unreadable(class); err != nil {
				return nil, refusal(fmt.Errorf("device class %s, which stands for %s: %w", class.Name, r.Name, err))
			}
		} else if driver := dra.RivalDriver(r.Name); driver != "" && (w.Contested || ds.drivers[driver]) {
			plugins = append(plugins, driver)
		}
	}
	claims = append(claims, ds.extendedClaims(w.Requests, w.Allocated)...)
	if len(claims)+len(plugins) == 0 {
		return nil, nil
	}
	ds.key = ds.key[:0].Texts(plugins)
	for _, c := range claims {
		ds.key = ds.key.Text(c.key)
	}
	return signature.Intern(ds.byKey, ds.key, func() *Demand {
		ds.list = append(ds.list, &Demand{ID: len(ds.list), claims: claims, plugins: plugins})
		return ds.list[len(ds.list)-1]
	}), nil
}

// unreadable returns why the matcher cannot evaluate a class, or nil.
func (s *Store) unreadable(class *resourcev1.DeviceClass) error {
	err, known := s.classFaults[class]
	if !known {
		err = dra.Understands(s.Matcher, class.Spec.Selectors)
		s.classFaults[class] = err
	}
	return err
}

// Empty reports whether no pod needs devices.
func (ds *Demands) Empty() bool { return ds == nil || len(ds.list) == 0 }

func refusal(err error) *reason.Reason {
	return &reason.Reason{Code: lo.Ternary(errors.Is(err, dra.ErrUnsupported), reason.Unsupported, reason.Device), Message: err.Error()}
}

// fits counts the pods that an inventory has devices for.
func (d *Demand) fits(inv inventory) int {
	if d.lacksPlugin(inv) {
		return 0
	}
	return inv.copies(d.claims, lo.Ternary(d.counted, 1, mostCopies))
}

func (d *Demand) lacksPlugin(inv inventory) bool { return slices.Contains(d.plugins, inv.unplugged) }

// requests returns every alternative of every request.
func (d *Demand) requests() (all []request) {
	for _, c := range d.claims {
		all = append(all, slices.Concat(c.requests...)...)
	}
	return all
}

// consuming returns those that keep devices from other pods.
func (d *Demand) consuming() []request {
	return slices.DeleteFunc(d.requests(), func(r request) bool { return r.admin })
}

// isSum reports whether any of the selected devices will do for each request.
func (d *Demand) isSum() bool {
	return lo.EveryBy(d.claims, func(c *claim) bool {
		return len(c.ties) == 0 && lo.EveryBy(c.requests, func(alternatives []request) bool { return len(alternatives) == 1 && !alternatives[0].all })
	}) && len(d.consuming()) == len(d.requests())
}

// takeClasses shows the claims in the pod's requests, as the resources of their classes.
// A request with a choice counts for the least that it is sure to take.
func (d *Demand) takeClasses() {
	for _, c := range d.claims {
		for _, alternatives := range c.requests {
			least := slices.MinFunc(alternatives, func(a, b request) int { return a.count - b.count })
			if least.resource == "" && lo.EveryBy(alternatives, func(r request) bool { return r.class == least.class }) {
				d.Takes.AddAmount(dra.ClassResource(least.class), int64(max(least.count, 1)))
			}
		}
	}
}

// String is as in "2 devices of class gpu.nvidia.com".
func (d *Demand) String() string {
	var parts []string
	for _, c := range d.claims {
		for _, alternatives := range c.requests {
			parts = append(parts, strings.Join(lo.Map(alternatives, func(r request, _ int) string {
				count := cmp.Or(lo.Ternary(r.all, "all its", ""), fmt.Sprint(r.count))
				return count + lo.Ternary(r.own, " selected", "") + lo.Ternary(r.count == 1, " device", " devices") + " of class " + r.class
			}), " or "))
		}
		for _, t := range c.ties {
			if len(parts) > 0 {
				parts[len(parts)-1] += lo.Ternary(t.distinct, " with distinct ", " with one ") + t.attribute
			}
		}
	}
	return strings.Join(parts, " and ")
}
