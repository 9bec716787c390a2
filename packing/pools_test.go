package packing_test

import (
	"slices"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

func gpuWorkload() fake.Workload {
	return fake.Workload{Name: "train", MilliCPU: 1000, MemoryMiB: 12_000, Devices: map[corev1.ResourceName]int64{instancetypes.ResourceNVIDIAGPU: 1}}
}

func TestWeights(t *testing.T) {
	s := newScene(t, "m6g.large")
	s.addPool("dear", 0, "m5.large")
	s.add(app("web", 1500), 2)
	assert.Equal(t, []string{"general", "general"}, each(s.planAll(), nodePool), "equal weights compete on price")
	s.pool().Weight = 1
	assert.Equal(t, []string{"dear", "dear"}, each(s.planAll(), nodePool))
	s.pool().Limits = resources("nodes", "1")
	assert.Equal(t, []string{"dear", "general"}, each(s.planAll(), nodePool))
}

func TestLimits(t *testing.T) {
	t.Run("the largest alternative is charged", func(t *testing.T) {
		s := m5Scene(t)
		s.pool().Limits = resources("cpu", "6")
		s.add(fake.Workload{OnePerNode: true}, 2)
		plan := s.planAll()
		assert.Equal(t, []string{"m5.large", "m5.xlarge"}, alternativeNames(plan.Nodes[0]))
		assert.Equal(t, []string{"m5.large"}, alternativeNames(plan.Nodes[1]))
	})
	t.Run("dearer nodes are bought if that fits every pod", func(t *testing.T) {
		s := newScene(t, "g5.xlarge", "g5.12xlarge")
		s.add(gpuWorkload(), 3)
		assert.Equal(t, []string{"g5.xlarge", "g5.xlarge", "g5.xlarge"}, each(s.planAll(), nodeType))
		s.pool().Limits = resources("nodes", "2")
		assert.Equal(t, []string{"g5.12xlarge"}, each(s.planAll(), nodeType))
	})
	t.Run("urgent pods go first, and one that is too large delays nobody", func(t *testing.T) {
		s := m5Scene(t)
		s.pool().Limits = resources("cpu", "4")
		s.add(app("huge", 7000), 1, withPriority(9))
		s.add(app("urgent", 1000), 2, withPriority(5))
		s.add(app("batch", 1800), 3)
		plan := s.plan()
		assert.Equal(t, "batch-0 urgent-0 urgent-1", joinNames(plan.Order))
		assert.Equal(t, "pool general: 3 types, 3 over the pool's limit (cpu: 0 left of 4)", plan.Unschedulable[0].Reason.String())
		assert.True(t, plan.Unschedulable[0].Reason.Temporary)
	})
	t.Run("an urgent pod that overflows gets the next pool", func(t *testing.T) {
		s := newScene(t, "m5.large")
		s.pool().Limits = resources("nodes", "1")
		s.addPool("first", 1, "m5.large")
		s.pool().Limits = resources("nodes", "1")
		s.add(app("urgent", 1500), 2, withPriority(5))
		s.add(app("batch", 1500), 1, selecting(instancetypes.LabelNodePool, "general"))
		assert.Equal(t, "urgent-0 urgent-1", joinNames(s.plan().Order))
	})
	t.Run("waiting does not help a pod that is larger than the limit", func(t *testing.T) {
		s := m5Scene(t)
		s.pool().Limits = resources("cpu", "4")
		s.add(app("huge", 7000), 1)
		reason := s.plan().Unschedulable[0].Reason
		assert.Equal(t, packing.ReasonLimit, reason.Code)
		assert.False(t, reason.Temporary)
	})
	t.Run("a spread is cut evenly", func(t *testing.T) {
		s := newScene(t, "m5.large")
		s.pool().Limits = resources("nodes", "6")
		s.add(app("web", 600), 100, spreading("web", zoneKey))
		assert.Equal(t, map[string]int{zoneA: 6, zoneB: 6, zoneC: 6}, podsPerZone(s.plan(), "web"))
	})
}

func TestMinValues(t *testing.T) {
	t.Run("the cut to 60 types keeps them", func(t *testing.T) {
		s := newScene(t)
		s.demand(instancetypes.LabelCategory, instancetypes.Exists).MinValues = 6
		s.pool().MaxPremiumPercent = new(5000)
		s.add(app("web", 20_000), 1)
		alternatives := s.planAll().Nodes[0].Alternatives
		assert.Len(t, alternatives, 60)
		assert.Len(t, lo.UniqBy(alternatives, func(a instancetypes.Alternative) string { return a.InstanceType.Labels[instancetypes.LabelCategory] }), 6)
	})
	t.Run("zones count as far as the pods allow", func(t *testing.T) {
		s := m5Scene(t)
		s.demand(zoneKey, instancetypes.Exists).MinValues = 3
		s.add(app("web", 100), 1)
		assert.Len(t, s.planAll().Nodes[0].Alternatives[0].Offerings, 3)
		s.add(app("db", 100), 1, selecting(zoneKey, zoneB))
		assert.Equal(t, []string{zoneB}, each(s.planAll(), nodeZone))
		s.demand(zoneKey, instancetypes.Exists).MinValues = 4
		assert.Equal(t, packing.ReasonMinValues, s.plan().Unschedulable[0].Reason.Code)
	})
	t.Run("a pod that cannot have them takes no other down", func(t *testing.T) {
		s := newScene(t, "m5.large", "m6g.large")
		s.demand(instancetypes.LabelFamily, instancetypes.Exists).MinValues = 2
		s.add(app("legacy", 500), 1, selecting(corev1.LabelArchStable, "amd64"))
		s.add(app("web", 100), 2)
		plan := s.plan()
		assert.Equal(t, []string{"web-0 web-1"}, each(plan, nodePods))
		assert.Equal(t, packing.ReasonMinValues, plan.Unschedulable[0].Reason.Code)
	})
}

func TestCapacityTypes(t *testing.T) {
	build := func() *scene {
		s := newScene(t, "m5.large", "m5.24xlarge")
		s.require(instancetypes.LabelCapacityType, "reserved", "spot", "on-demand")
		s.add(app("web", 1500), 3)
		return s
	}
	t.Run("reserved up to its count, and then spot", func(t *testing.T) {
		s := build()
		sold := s.sold("m5.large")
		sold.Offerings = append(sold.Offerings, instancetypes.Offering{Zone: zoneB, CapacityType: instancetypes.Reserved, ReservationID: "cr-1", ReservationFree: 2})
		plan := s.planAll()
		assert.Equal(t, []string{"reserved", "reserved", "spot"}, each(plan, nodeMarket))
		assert.True(t, plan.Estimated, "the snapshot's spot prices are estimates")
	})
	t.Run("on-demand where the spot that is left costs more", func(t *testing.T) {
		s := build()
		sold := s.sold("m5.large")
		for i, offering := range sold.Offerings {
			sold.Offerings[i].Unavailable = offering.CapacityType == instancetypes.Spot
		}
		assert.Equal(t, []string{"on-demand", "on-demand", "on-demand"}, each(s.planAll(), nodeMarket))
	})
}

func TestSpotKeepsAlternatives(t *testing.T) {
	s := newScene(t)
	s.require(instancetypes.LabelCapacityType, "spot")
	s.require(instancetypes.LabelFamily, "m5", "m6i")
	s.add(app("web", 3000), 200)
	fewest := func() int {
		return slices.Min(lo.Map(s.planUnchecked().Nodes, func(n packing.Node, _ int) int { return len(n.Alternatives) }))
	}
	assert.GreaterOrEqual(t, fewest(), 5)
	s.Options.MinSpotAlternatives = 12
	assert.GreaterOrEqual(t, fewest(), 12)
	s.Options.MinSpotAlternatives = 1
	assert.Less(t, fewest(), 5)
}

func TestAlternatives(t *testing.T) {
	s := newScene(t)
	s.require(instancetypes.LabelCategory, "c", "m", "r")
	s.add(app("web", 12_000), 1)
	plan := s.planAll()
	node := plan.Nodes[0]
	assert.Len(t, lo.UniqBy(node.Alternatives, func(a instancetypes.Alternative) instancetypes.Architecture { return a.InstanceType.Architecture() }), 2)
	assert.Greater(t, len(node.Alternatives), 20)
	assert.LessOrEqual(t, plan.MaxCost, plan.Cost*3/2)

	s.pool().MaxPremiumPercent = new(5)
	plan = s.planAll()
	assert.LessOrEqual(t, plan.MaxCost, plan.Cost*105/100)
}

func TestFloorOfAlternativesHasACeiling(t *testing.T) {
	s := newScene(t, "m5.large", "m5.8xlarge", "m5.24xlarge")
	s.add(app("web", 100), 1)
	assert.Equal(t, []string{"m5.large", "m5.8xlarge"}, alternativeNames(s.planAll().Nodes[0]))
}

func TestLinuxPodsStayOffWindows(t *testing.T) {
	s := newScene(t, "m5.large")
	s.addPool("windows", 10, "m5.large")
	s.pool().NodeClass = "windows"
	s.InstanceTypes["windows"] = snapshotTypes(instancetypes.Settings{OS: instancetypes.Windows, WindowsBuild: "10.0.20348"})
	s.add(app("iis", 100), 1, selecting(corev1.LabelOSStable, "windows"))
	s.add(app("web", 100), 1)
	assert.Equal(t, []string{"general web-0", "windows iis-0"}, each(s.planAll(), func(n packing.Node) string { return n.Pool + " " + nodePods(n) }))
}

func TestSpecialHardware(t *testing.T) {
	types := []string{"t3.large", "m5.large", "m5.metal", "g4dn.xlarge"}
	families := func(s *scene) {
		s.demand(corev1.LabelInstanceTypeStable, instancetypes.NotIn, lo.Without(lo.Map(linuxTypes(), func(t instancetypes.InstanceType, _ int) string { return t.Name }), types...)...)
	}
	for name, test := range map[string]struct {
		workload fake.Workload
		edit     func(*scene)
		want     []string
	}{
		"nothing asks for it":      {app("web", 100), families, []string{"m5.large"}},
		"the pool names it":        {app("web", 100), func(s *scene) { s.require(corev1.LabelInstanceTypeStable, types...) }, []string{"t3.large", "m5.large"}},
		"the pod names it":         {fake.Workload{NodeSelector: map[string]string{instancetypes.LabelFamily: "t3"}}, families, []string{"t3.large"}},
		"the pod needs a GPU":      {gpuWorkload(), families, []string{"g4dn.xlarge"}},
		"nothing else is as large": {app("web", 50_000), families, []string{"m5.metal"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			test.edit(s)
			s.add(test.workload, 1)
			assert.Equal(t, test.want, alternativeNames(s.planAll().Nodes[0]))
		})
	}
	t.Run("a shortage is no reason for it", func(t *testing.T) {
		s := newScene(t)
		families(s)
		for _, zone := range []string{zoneA, zoneB, zoneC} {
			s.offering("m5.large", zone).Unavailable = true
		}
		s.add(app("web", 100), 1)
		assert.Equal(t, "pool general: 4 types, 1 out of capacity, 3 burstable, metal or accelerated, and not asked for", s.plan().Unschedulable[0].Reason.String())
	})
	t.Run("a plain pod rides on a GPU node that is bought anyway", func(t *testing.T) {
		s := newScene(t)
		families(s)
		s.add(gpuWorkload(), 1)
		s.add(app("web", 1000), 1)
		require.Equal(t, []string{"train-0 web-0"}, each(s.planAll(), nodePods))
	})
}
