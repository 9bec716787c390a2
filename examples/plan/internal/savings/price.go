package savings

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
)

const eksMarketLabel = "eks.amazonaws.com/capacityType"

// groupMarketLabels are those by which node groups say how they are bought.
func groupMarketLabels() []string {
	return []string{eksMarketLabel, "node.kubernetes.io/lifecycle", "node-lifecycle", "lifecycle"}
}

// marketOf returns on-demand, and false, for a node that does not say.
func marketOf(labels map[string]string) (market instancetypes.CapacityType, stated bool) {
	for _, key := range append([]string{instancetypes.LabelCapacityType}, groupMarketLabels()...) {
		switch strings.ToLower(strings.NewReplacer("-", "", "_", "").Replace(labels[key])) {
		case "spot", "ec2spot":
			return instancetypes.Spot, true
		case "ondemand", "normal":
			return instancetypes.OnDemand, true
		case "reserved", "capacityblock":
			return instancetypes.Reserved, true
		}
	}
	if lo.HasKey(labels, "node-role.kubernetes.io/spot-worker") {
		return instancetypes.Spot, true
	}
	return instancetypes.OnDemand, false
}

// shop has the types and prices for nodes that come with no class.
type shop struct {
	catalog   *instancetypes.Catalog
	overrides []instancetypes.Override
	plain     map[instancetypes.OS][]instancetypes.InstanceType
}

func (s *shop) resolve(ctx context.Context, settings instancetypes.Settings) ([]instancetypes.InstanceType, error) {
	const class = "(assumed)"
	provider, err := instancetypes.NewProvider(s.catalog, map[string]instancetypes.Settings{class: settings})
	if err == nil {
		provider, err = instancetypes.WithOverrides(provider, s.overrides...)
	}
	if err != nil {
		return nil, err
	}
	return provider.InstanceTypes(ctx, class)
}

// price prices a node from its class's types or, failing that, from the catalog.
func (s *shop) price(ctx context.Context, m *machine, own []instancetypes.InstanceType) error {
	system := instancetypes.OS(m.node.Labels[corev1.LabelOSStable])
	if m.priceFrom(own) {
		return nil
	}
	if s.plain[system] == nil && (system == instancetypes.Linux || system == instancetypes.Windows) {
		types, err := s.resolve(ctx, instancetypes.Settings{OS: system})
		if err != nil {
			return err
		}
		s.plain = lo.Assign(s.plain, map[instancetypes.OS][]instancetypes.InstanceType{system: types})
	}
	if !m.priceFrom(s.plain[system]) {
		m.held = NoteUnpriced
	}
	return nil
}

func (m *machine) priceFrom(types []instancetypes.InstanceType) bool {
	labels := m.node.Labels
	i := slices.IndexFunc(types, func(t instancetypes.InstanceType) bool { return t.Name == labels[corev1.LabelInstanceTypeStable] })
	if i < 0 {
		return false
	}
	m.kind = &types[i]
	// A reservation is free to the packer, but is billed as on demand, used or not.
	market := lo.Ternary(m.market == instancetypes.Reserved, instancetypes.OnDemand, m.market)
	offerings := lo.Filter(m.kind.Offerings, func(o instancetypes.Offering, _ int) bool { return o.CapacityType == market })
	if len(offerings) == 0 {
		return false
	}
	offering, inZone := lo.Find(offerings, func(o instancetypes.Offering) bool { return o.Zone == labels[corev1.LabelTopologyZone] })
	if !inZone {
		// The cheapest overstates no saving.
		offering = lo.MinBy(offerings, func(a, b instancetypes.Offering) bool { return a.Price < b.Price })
	}
	block := labels[instancetypes.LabelReservationType] == "capacity-block" || labels[eksMarketLabel] == "CAPACITY_BLOCK"
	m.price, m.estimated, m.coverable = Money(offering.Price), offering.Estimated || !inZone || block, market == instancetypes.OnDemand && !block
	if m.market == instancetypes.Reserved {
		m.held = cmp.Or(m.held, NoteReserved)
	}
	return true
}

// label returns one of the node's labels, or else of its type's.
func (m *machine) label(key string) string {
	if m.node != nil && m.node.Labels[key] != "" {
		return m.node.Labels[key]
	}
	return lo.FromPtr(m.kind).Labels[key]
}

// inUse returns a requirement for the values that the fleet has of a label, or none if a node lacks it.
func (f fleet) inUse(key string) instancetypes.Requirements {
	values := lo.Uniq(lo.Map(f, func(m *machine, _ int) string { return m.label(key) }))
	if slices.Sort(values); len(values) == 0 || values[0] == "" {
		return nil
	}
	return instancetypes.Requirements{{Key: key, Operator: instancetypes.In, Values: values}}
}
