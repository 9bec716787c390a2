package metrics

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/provisioning"
)

var capacityTypes = []instancetypes.CapacityType{instancetypes.OnDemand, instancetypes.Spot, instancetypes.Reserved}

// fleet shows a Status as gauges.
type fleet struct {
	nodes, bill, estimated, bound, blocked   *prometheus.GaugeVec
	usage, limit, faulty, allowed, avoidance *prometheus.GaugeVec
	missing                                  *prometheus.GaugeVec
}

func newFleet(v *vectors) *fleet {
	return &fleet{
		nodes:     v.gauge("fleetpack_nodes", "Machines, from the launch request to the termination.", "pool", "capacity_type", "phase"),
		bill:      v.gauge("fleetpack_bill_dollars_per_hour", "What the machines cost at the catalog's prices.", "pool", "capacity_type"),
		estimated: v.gauge("fleetpack_estimated_price_nodes", "Machines whose price is an estimate, or is unknown and not in the bill.", "pool"),
		bound:     v.gauge("fleetpack_bill_lower_bound_dollars_per_hour", "The least that any nodes of the pools could hold the pods for."),
		blocked:   v.gauge("fleetpack_blocked_nodes", "Nodes in service, by what they would go for and by each thing that keeps them.", "pool", "reason", "blocker"),
		usage:     v.gauge("fleetpack_pool_usage", "Capacity that counts against a pool's limits, in cores, bytes or units.", "pool", "resource"),
		limit:     v.gauge("fleetpack_pool_limit", "A pool's limits, in cores, bytes or units.", "pool", "resource"),
		faulty:    v.gauge("fleetpack_pool_faulty", "1 for a pool that is not valid, or is gone and still has machines.", "pool"),
		allowed:   v.gauge("fleetpack_pool_allowed_disruptions", "How many more nodes a pool's budgets let go now.", "pool", "reason"),
		avoidance: v.gauge("fleetpack_avoidances", "Sets of offerings that are not bought for now. The pool is empty where all are affected.", "pool", "reason"),
		missing:   v.gauge("fleetpack_missing_nodes", "Nodes that static pools and requests lack.", "reason"),
	}
}

func (f *fleet) observe(status *provisioning.Status) {
	for i := range status.Pools {
		f.observePool(&status.Pools[i])
	}
	for i := range status.Machines {
		f.observeMachine(&status.Machines[i])
	}
	f.observeBill(status)
	for _, avoided := range status.Avoided {
		f.avoidance.WithLabelValues(label(avoided.Pool), label(avoided.Code)).Inc()
	}
	for _, request := range status.Unmet {
		f.missing.WithLabelValues(label(request.Code)).Add(float64(request.Missing))
	}
	if status.LowerBound != nil {
		f.bound.WithLabelValues().Set(status.LowerBound.Cost.Price.Dollars())
	}
}

func (f *fleet) observePool(pool *provisioning.PoolStatus) {
	name := label(pool.Name)
	for resource, quantity := range pool.Used {
		f.usage.WithLabelValues(name, label(resource)).Set(quantity.AsApproximateFloat64())
	}
	for resource, quantity := range pool.Limits {
		f.limit.WithLabelValues(name, label(resource)).Set(quantity.AsApproximateFloat64())
	}
	for _, budget := range pool.Budgets {
		f.allowed.WithLabelValues(name, label(budget.Reason)).Set(float64(max(budget.Allowed-budget.Used, 0)))
	}
	if faulty := f.faulty.WithLabelValues(name); pool.Fault != "" {
		faulty.Set(1)
	}
}

// observeBill adds whole prices, so that it agrees with the Status to the last digit.
func (f *fleet) observeBill(status *provisioning.Status) {
	type part struct{ pool, capacityType string }
	bill := map[part]instancetypes.Price{}
	// An idle pool costs zero. With no series, an average over time would leave those hours out.
	for _, pool := range status.Pools {
		for _, capacityType := range capacityTypes {
			bill[part{label(pool.Name), string(capacityType)}] = 0
		}
	}
	for i := range status.Machines {
		m := &status.Machines[i]
		bill[part{label(m.Pool), label(m.CapacityType)}] += m.Cost.Price
	}
	for part, price := range bill {
		f.bill.WithLabelValues(part.pool, part.capacityType).Set(price.Dollars())
	}
}

func (f *fleet) observeMachine(m *provisioning.MachineStatus) {
	if m.Phase == provisioning.PhaseTerminated {
		return
	}
	pool := label(m.Pool)
	f.nodes.WithLabelValues(pool, label(m.CapacityType), string(m.Phase)).Inc()
	if m.Cost.Estimated {
		f.estimated.WithLabelValues(pool).Inc()
	}
	if m.Phase != provisioning.PhaseOpen {
		return
	}
	for i, blocker := range m.Blockers {
		if !slices.ContainsFunc(m.Blockers[:i], func(earlier provisioning.MachineBlocker) bool { return earlier.Code == blocker.Code }) {
			f.blocked.WithLabelValues(pool, label(m.Reason), string(blocker.Code)).Inc()
		}
	}
}
