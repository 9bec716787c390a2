package randomcluster

import (
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

func in(key string, values ...string) instancetypes.Requirement {
	return instancetypes.Requirement{Key: key, Operator: instancetypes.In, Values: values}
}

func racks() []string { return []string{"r1", "r2", "r3"} }

func (g *generator) addPools() {
	count := 1
	if g.on[severalPools] {
		count = g.between(2, 4)
	}
	for i := range count {
		g.in.Pools = append(g.in.Pools, g.pool(fmt.Sprintf("pool-%d", i), linuxClass))
	}
	if g.on[windows] {
		g.in.Pools = append(g.in.Pools, g.pool("windows", windowsClass))
	}
}

func (g *generator) pool(name, class string) packing.Pool {
	pool := packing.Pool{Name: name, NodeClass: class, Weight: oneOf(g, 0, 0, 10, 20), Requirements: g.poolRequirements()}
	if g.sometimes(customLabels, 50) {
		pool.Labels = map[string]string{tierLabel: oneOf(g, "gold", "silver")}
	}
	if g.sometimes(customLabels, 60) {
		pool.Requirements = append(pool.Requirements, oneOf(g, in(rackLabel, someOf(g, racks()...)...), in(rackLabel, racks()...),
			instancetypes.Requirement{Key: rackLabel, Operator: instancetypes.Exists},
			instancetypes.Requirement{Key: rackLabel, Operator: instancetypes.NotIn, Values: []string{"r1"}}))
	}
	if g.sometimes(taints, 35) {
		pool.Taints = []corev1.Taint{g.taint()}
	}
	if g.sometimes(taints, 30) {
		pool.StartupTaints = []corev1.Taint{{Key: "example.com/starting", Effect: corev1.TaintEffectNoSchedule}}
	}
	if g.sometimes(limits, 60) {
		pool.Limits = oneOf(g, resources("cpu", strconv.Itoa(g.between(0, 40*g.scale))), resources("nodes", strconv.Itoa(g.between(1, 5*g.scale))),
			resources("cpu", "32", "memory", fmt.Sprintf("%dGi", g.between(8, 80))), resources("nvidia.com/gpu", "1"))
	}
	if g.sometimes(markets, 40) {
		pool.MaxPremiumPercent = new(oneOf(g, 0, 20, 300))
	}
	if len(g.in.Pools) > 0 && g.sometimes(nodeRequests, 15) {
		pool.Replicas = new(g.between(0, 2))
	}
	return pool
}

func (g *generator) taint() corev1.Taint {
	return corev1.Taint{Key: dedicatedTaint, Value: oneOf(g, "a", "b"),
		Effect: oneOf(g, corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute, corev1.TaintEffectPreferNoSchedule)}
}

func (g *generator) poolRequirements() instancetypes.Requirements {
	var requirements instancetypes.Requirements
	for _, requirement := range []instancetypes.Requirement{
		in(oneOf(g, corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone), someOf(g, zones()...)...),
		in(corev1.LabelArchStable, someOf(g, "amd64", "arm64")...),
		{Key: instancetypes.LabelFamily, Operator: oneOf(g, instancetypes.In, instancetypes.NotIn), Values: someOf(g, "c", "m", "mg", "gpu", "t")},
		{Key: instancetypes.LabelCPU, Operator: oneOf(g, instancetypes.Gt, instancetypes.Lt, instancetypes.Gte, instancetypes.Lte), Values: []string{oneOf(g, "4", "8")}},
	} {
		if g.chance(18) {
			requirements = append(requirements, requirement)
		}
	}
	if g.sometimes(markets, 60) {
		requirements = append(requirements, in(instancetypes.LabelCapacityType, oneOf(g, []string{"spot"}, []string{"on-demand"},
			[]string{"spot", "on-demand"}, []string{"reserved", "on-demand"})...))
	}
	if g.sometimes(minValues, 60) {
		requirements = append(requirements, instancetypes.Requirement{
			Key:      oneOf(g, instancetypes.LabelFamily, instancetypes.LabelFamily, corev1.LabelInstanceTypeStable, corev1.LabelTopologyZone),
			Operator: instancetypes.Exists, MinValues: g.between(2, 3),
		})
	}
	return requirements
}
