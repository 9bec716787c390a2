package device

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/dra"
	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing/internal/signature"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// Pod is one that may take devices.
type Pod struct {
	Object   *corev1.Pod
	Requests *kube.Amounts
}

// Daemon is the pod of a DaemonSet.
type Daemon struct {
	*target.Daemon
	Object *corev1.Pod
}

// Host is a node that runs or is launching.
type Host struct {
	*target.Node
	// Object is nil until the node has registered, and Type if no pool sells the node's.
	Object *corev1.Node
	Type   *instancetypes.InstanceType
	// Booting is true while a driver may be yet to start, and Launching if the caller says so too.
	Booting, Launching bool
	// Pods returns those that are on the node, and the daemons that it has yet to get.
	Pods func() []Pod
}

// Fleet knows the devices of a cluster's nodes, and of those that its pools could buy.
type Fleet struct {
	*Store
	supply  *target.Supply
	daemons []Daemon
	lessons lessons

	// offered has each distinct inventory of a new node, and ofTypes the index of each of a pool's types into it.
	offered []inventory
	ofTypes map[*target.Pool][]int
	ofHosts map[hostKey]inventory
}

type hostKey struct {
	node    *target.Node
	hopeful bool
}

// NewFleet learns from the hosts.
func NewFleet(store *Store, supply *target.Supply, daemons []Daemon, hosts []Host) *Fleet {
	f := &Fleet{
		Store: store, supply: supply, lessons: store.learn(hosts),
		ofTypes: map[*target.Pool][]int{}, ofHosts: map[hostKey]inventory{},
	}
	f.daemons = lo.Filter(daemons, func(d Daemon, _ int) bool { return len(f.takenBy(Pod{d.Object, &d.Requests}, "", nil)) > 0 })
	numbers := map[string]int{}
	for _, pool := range supply.Pools {
		if pool.Listing == nil {
			continue
		}
		for _, t := range pool.Listing.Types() {
			f.ofTypes[pool] = append(f.ofTypes[pool], f.offer(pool, t, numbers))
		}
	}
	return f
}

// expected returns the sheets of a new node, sorted by driver.
func (f *Fleet) expected(pool *target.Pool, t *instancetypes.InstanceType) (sheets []*sheet) {
	byDriver, stock := f.lessons.ofTypes[poolType{pool, t.Name}], dra.StockOf(t)
	if stock.Driver != "" && byDriver[stock.Driver] == nil && !f.lessons.unlikeStock[poolDriver{pool, stock.Driver}] {
		byDriver = lo.Assign(byDriver, map[string][]*sheet{stock.Driver: {f.stockSheet(stock, f.lessons.ofModels[poolModel{pool, stock.Model}])}})
	}
	for i, template := range slices.Backward(f.templates) {
		if pool != nil && lo.EveryBy(template.Requirements, func(r instancetypes.Requirement) bool { return pool.TypeMeets(t, r) }) {
			byDriver = lo.Assign(byDriver, map[string][]*sheet{template.Driver: {f.given[i]}})
		}
	}
	if len(byDriver) == 0 {
		return nil
	}
	for _, driver := range slices.Sorted(maps.Keys(byDriver)) {
		sheets = append(sheets, byDriver[driver]...)
	}
	return sheets
}

// offer returns the index of a new node's inventory.
func (f *Fleet) offer(pool *target.Pool, t *instancetypes.InstanceType, numbers map[string]int) int {
	sheets := f.expected(pool, t)
	unplugged := f.unplugged(pool, sheets)
	key := signature.Key{}.Text(unplugged)
	var daemons [][]*claim
	for _, s := range sheets {
		key = key.Text(fmt.Sprintf("%p", s))
	}
	for i, d := range lo.Ternary(len(sheets) > 0, f.daemons, nil) {
		if kube.ToleratesAll(d.Tolerations, pool.Taints) && pool.TypeMayMeet(t, d.Conditions) {
			key, daemons = key.Text("").Number(int64(i)), append(daemons, f.takenBy(Pod{d.Object, &d.Requests}, "", nil))
		}
	}
	return signature.Intern(numbers, key, func() int {
		inv := f.newInventory(sheets)
		inv.unplugged, f.offered = unplugged, append(f.offered, inv.without(daemons))
		return len(f.offered) - 1
	})
}

// unplugged returns the driver of some sheets that their pool runs in place of the device plugin, or "".
func (f *Fleet) unplugged(pool *target.Pool, sheets []*sheet) string {
	for _, s := range sheets {
		if len(s.devices) > 0 && f.lessons.unplugged[poolDriver{pool, s.driver}] {
			return s.driver
		}
	}
	return ""
}

// inventoryOf returns what a host has left. Only a hopeful caller counts on a node that merely seems to be booting.
func (f *Fleet) inventoryOf(h Host, hopeful bool) inventory {
	key := hostKey{h.Node, h.Booting && h.Type != nil && (h.Launching || hopeful && h.Pool != nil)}
	if inv, known := f.ofHosts[key]; known {
		return inv
	}
	published := f.On(h.Name)
	sheets, incomplete := f.sheetsOf(published.Slices), published.Incomplete
	if key.hopeful {
		for _, s := range f.expected(h.Pool, h.Type) {
			if !published.Has(s.driver) && (h.Launching || pluggedDriver(h.Object) != s.driver) {
				sheets = append(slices.DeleteFunc(sheets, func(other *sheet) bool { return other.pool != "" && other.driver == s.driver }), s)
				incomplete = lo.Without(incomplete, s.driver)
			}
		}
		slices.SortStableFunc(sheets, func(a, b *sheet) int { return cmp.Compare(a.driver, b.driver) })
	}
	inv := f.newInventory(sheets)
	if inv.incomplete = len(incomplete) > 0; h.Object != nil {
		inv.advertised = h.Object.Status.Allocatable
	}
	// A node that seems to be booting is expected to advertise its type's devices, but not beside their driver.
	if inv.unplugged = f.unplugged(h.Pool, sheets); !key.hopeful && h.Type != nil && h.Object != nil {
		if driver := dra.StockOf(h.Type).Driver; published.Has(driver) && pluggedDriver(h.Object) != driver {
			inv.unplugged = driver
		}
	}
	if len(sheets) > 0 {
		inv = inv.without(f.takenByAll(h.Pods(), h.Name))
	}
	f.ofHosts[key] = inv
	return inv
}

func (f *Fleet) takenByAll(pods []Pod, node string) [][]*claim {
	counted := map[*resourcev1.ResourceClaim]bool{}
	return lo.Map(pods, func(pod Pod, _ int) []*claim { return f.takenBy(pod, node, counted) })
}

// takenBy returns the claims that a pod takes to a node, and that no allocation there shows yet.
func (f *Fleet) takenBy(pod Pod, node string, counted map[*resourcev1.ResourceClaim]bool) (claims []*claim) {
	moves := pod.Object.Spec.NodeName != "" && pod.Object.Spec.NodeName != node
	shown := func(allocation *resourcev1.AllocationResult) bool {
		return allocation != nil && cmp.Or(dra.NodeOf(allocation), node) == node
	}
	uses, _ := f.Uses(pod.Object, moves) // nothing is known of a claim that is missing
	for _, use := range uses {
		if shown(use.Allocation()) || counted[use.Claim] {
			continue
		}
		if c := f.claimOf(use); c.err == nil {
			claims = append(claims, c)
		}
		if use.Shared && counted != nil {
			counted[use.Claim] = true
		}
	}
	if moves || !shown(f.ExtendedAllocation(pod.Object)) {
		claims = append(claims, f.extendedClaims(pod.Requests, false)...)
	}
	return claims
}

// extendedClaims returns those for the resources that a class maps. Allocated ones take nothing more.
func (s *Store) extendedClaims(requests *kube.Amounts, allocated bool) (claims []*claim) {
	for _, r := range requests.Others {
		if class := s.ClassFor(r.Name); class != nil {
			claims = append(claims, s.extendedClaim(class, r.Name, lo.Ternary(allocated, 0, r.Amount)))
		}
	}
	return claims
}
