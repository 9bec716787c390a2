package packing_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

func TestNodeSelection(t *testing.T) {
	for name, test := range map[string]struct {
		edit podEdit
		want []string
	}{
		"selector":     {selecting(corev1.LabelArchStable, "amd64"), []string{"m5.large", "m5.xlarge"}},
		"beta alias":   {selecting("beta.kubernetes.io/arch", "arm64"), []string{"m6g.large"}},
		"NotIn":        {onAnyOf(nodeTerm(instancetypes.LabelFamily, corev1.NodeSelectorOpNotIn, "m5")), []string{"m6g.large"}},
		"Gt":           {onAnyOf(nodeTerm(instancetypes.LabelCPU, corev1.NodeSelectorOpGt, "2")), []string{"m5.xlarge"}},
		"DoesNotExist": {onAnyOf(nodeTerm("team", corev1.NodeSelectorOpDoesNotExist)), []string{"m6g.large", "m5.large", "m5.xlarge"}},
		"either term": {
			onAnyOf(nodeTerm(corev1.LabelArchStable, corev1.NodeSelectorOpIn, "arm64"), nodeTerm(instancetypes.LabelSize, corev1.NodeSelectorOpIn, "xlarge")),
			[]string{"m6g.large", "m5.xlarge"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, "m5.large", "m5.xlarge", "m6g.large")
			s.add(app("web", 100), 1, test.edit)
			assert.Equal(t, test.want, alternativeNames(s.planAll().Nodes[0]))
		})
	}
}

func TestBothBoundsOfAPoolHold(t *testing.T) {
	s := newScene(t)
	s.require(instancetypes.LabelFamily, "c5")
	s.demand(instancetypes.LabelCPU, instancetypes.Gte, "8")
	s.demand(instancetypes.LabelCPU, instancetypes.Lt, "36")
	s.add(app("web", 100), 1)
	assert.Equal(t, []string{"c5.2xlarge", "c5.4xlarge"}, alternativeNames(s.planAll().Nodes[0]))
}

func TestMatchFieldsNeverBuys(t *testing.T) {
	s := m5Scene(t)
	s.addNode("old", "m5.large", zoneA)
	s.add(app("pinned", 1000), 2, onAnyOf(corev1.NodeSelectorTerm{MatchFields: []corev1.NodeSelectorRequirement{
		{Key: "metadata.name", Operator: corev1.NodeSelectorOpIn, Values: []string{"old"}},
	}}))
	plan := s.plan()
	assert.Empty(t, plan.Nodes)
	assert.Equal(t, map[string]string{"old": "pinned-0"}, onExisting(plan))
	assert.Equal(t, "pool general: 3 types, 3 not metadata.name=old", plan.Unschedulable[0].Reason.String())
}

func TestImagesDecideTheArchitecture(t *testing.T) {
	s := newScene(t, "m5.large", "m6g.large")
	pod := s.add(app("web", 100), 1)[0]
	pod.Spec.InitContainers = []corev1.Container{{Name: "init", Image: "legacy"}}
	s.Options.ImageArchitectures = map[string][]instancetypes.Architecture{
		pod.Spec.Containers[0].Image: {instancetypes.ARM64, instancetypes.AMD64}, "legacy": {instancetypes.AMD64},
	}
	assert.Equal(t, []string{"m5.large"}, alternativeNames(s.planAll().Nodes[0]))

	s.Options.ImageArchitectures[pod.Spec.Containers[0].Image] = []instancetypes.Architecture{instancetypes.ARM64}
	assert.Equal(t, "pool general: 2 types, 2 not of a common architecture (for its images)", s.plan().Unschedulable[0].Reason.String())
}

func TestOpenLabels(t *testing.T) {
	team := func(n packing.Node) string { return n.Labels["team"] + ": " + nodePods(n) }
	t.Run("each node takes the value that its pods need", func(t *testing.T) {
		s := m5Scene(t)
		s.demand("team", instancetypes.Exists)
		s.add(app("x", 100), 2, selecting("team", "red"))
		s.add(app("y", 100), 1, selecting("team", "blue"))
		s.add(app("z", 100), 1, onAnyOf(nodeTerm("team", corev1.NodeSelectorOpIn, "red", "green")))
		assert.Equal(t, []string{"blue: y-0", "red: x-0 x-1 z-0"}, each(s.planAll(), team))
	})
	t.Run("a number lies within both ranges", func(t *testing.T) {
		s := m5Scene(t)
		s.demand("team", instancetypes.Gt, "3")
		s.add(app("x", 100), 1, onAnyOf(nodeTerm("team", corev1.NodeSelectorOpLt, "5")))
		assert.Equal(t, []string{"4: x-0"}, each(s.planAll(), team))
	})
	t.Run("the listed values are the domains of a spread", func(t *testing.T) {
		s := m5Scene(t)
		s.demand("team", instancetypes.In, "red", "blue")
		s.add(app("x", 100), 2, spreading("x", "team"))
		assert.Equal(t, []string{"blue: x-0", "red: x-1"}, each(s.planAll(), team))
	})
	t.Run("a daemon's selector bears on the price", func(t *testing.T) {
		s := m5Scene(t)
		s.demand("team", instancetypes.In, "blue", "red")
		s.addDaemon(app("agent", 3000), selecting("team", "blue"))
		s.add(app("x", 100), 1)
		assert.Equal(t, []string{"red: x-0"}, each(s.planAll(), team))
	})
	t.Run("many values of several labels", func(t *testing.T) {
		s := m5Scene(t)
		s.demand("team", instancetypes.Exists)
		s.demand("tier", instancetypes.Exists)
		for i := range 20 {
			s.add(app(fmt.Sprint("x", i), 100), 2, selecting("team", fmt.Sprint("team", i)), selecting("tier", fmt.Sprint("tier", i)))
		}
		assert.Len(t, s.planAll().Nodes, 20)
	})
}

func TestTaints(t *testing.T) {
	taint := func(effect corev1.TaintEffect) []corev1.Taint {
		return []corev1.Taint{{Key: "team", Value: "7", Effect: effect}}
	}
	for name, test := range map[string]struct {
		taints, startup []corev1.Taint
		tolerations     []corev1.Toleration
		want            string
	}{
		"NoSchedule repels":            {taints: taint(corev1.TaintEffectNoSchedule), want: "spare"},
		"NoExecute repels":             {taints: taint(corev1.TaintEffectNoExecute), want: "spare"},
		"PreferNoSchedule discourages": {taints: taint(corev1.TaintEffectPreferNoSchedule), want: "spare"},
		"a startup taint will go":      {startup: taint(corev1.TaintEffectNoSchedule), want: "general"},
		"tolerated":                    {taints: taint(corev1.TaintEffectNoSchedule), tolerations: []corev1.Toleration{{Key: "team", Value: "7"}}, want: "general"},
		"another value":                {taints: taint(corev1.TaintEffectNoSchedule), tolerations: []corev1.Toleration{{Key: "team", Value: "8"}}, want: "spare"},
		"above a bound": {
			taints: taint(corev1.TaintEffectNoSchedule), tolerations: []corev1.Toleration{{Key: "team", Operator: corev1.TolerationOpGt, Value: "6"}}, want: "general",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := m5Scene(t)
			s.pool().Taints, s.pool().StartupTaints = test.taints, test.startup
			s.addPool("spare", -1, "m5.large")
			s.add(app("web", 100), 1, func(spec *corev1.PodSpec) { spec.Tolerations = test.tolerations })
			assert.Equal(t, []string{test.want}, each(s.planUnchecked(), nodePool))
		})
	}
	t.Run("PreferNoSchedule does not forbid", func(t *testing.T) {
		s := m5Scene(t)
		s.pool().Taints = taint(corev1.TaintEffectPreferNoSchedule)
		s.add(app("web", 100), 1)
		assert.Len(t, s.planAll().Nodes, 1)
	})
}

func TestHostPorts(t *testing.T) {
	for name, test := range map[string]struct {
		first, second podEdit
		nodes         int
	}{
		"the same port":      {holdingPort("", ""), holdingPort("", corev1.ProtocolTCP), 2},
		"another protocol":   {holdingPort("", ""), holdingPort("", corev1.ProtocolUDP), 1},
		"another address":    {holdingPort("127.0.0.1", ""), holdingPort("127.0.0.2", ""), 1},
		"one on any address": {holdingPort("127.0.0.1", ""), holdingPort("0.0.0.0", ""), 2},
	} {
		t.Run(name, func(t *testing.T) {
			s := m5Scene(t)
			s.add(app("first", 100), 1, test.first)
			s.add(app("second", 100), 1, test.second)
			assert.Len(t, s.planAll().Nodes, test.nodes)
		})
	}
}

func TestPreferences(t *testing.T) {
	inZone := func(zone string) corev1.NodeSelectorTerm { return nodeTerm(zoneKey, corev1.NodeSelectorOpIn, zone) }
	t.Run("the heaviest that can hold wins, and the alternatives keep it", func(t *testing.T) {
		s := m5Scene(t)
		s.add(app("web", 100), 1, preferring(10, inZone(zoneB)), preferring(90, inZone("nowhere")), preferring(50, inZone(zoneC)))
		for _, alternative := range s.planAll().Nodes[0].Alternatives {
			require.Len(t, alternative.Offerings, 1)
			assert.Equal(t, zoneC, alternative.Offerings[0].Zone)
		}
	})
	t.Run("an option ignores them", func(t *testing.T) {
		s := m5Scene(t)
		s.add(app("web", 100), 3, preferablyAwayFrom("web", hostKey))
		assert.Len(t, s.planAll().Nodes, 3)
		s.Options.IgnorePreferences = true
		assert.Len(t, s.planAll().Nodes, 1)
	})
	t.Run("they give way to a limit", func(t *testing.T) {
		s := m5Scene(t)
		s.pool().Limits = resources("nodes", "1")
		s.add(app("web", 100), 3, preferablyAwayFrom("web", hostKey))
		assert.Len(t, s.planAll().Nodes, 1)
	})
	t.Run("they hold for as many pods as they can", func(t *testing.T) {
		s := m5Scene(t)
		s.add(app("web", 100), 5, preferablyAwayFrom("web", zoneKey))
		assert.Equal(t, []string{zoneA, zoneB, zoneC}, each(s.planAll(), nodeZone))
	})
	t.Run("they choose among existing nodes, and buy nothing while those have room", func(t *testing.T) {
		s := m5Scene(t)
		s.addNode("a", "m5.large", zoneA)
		s.addNode("b", "m5.large", zoneB)
		s.add(app("web", 100), 1, preferring(1, inZone(zoneB)))
		s.add(app("db", 100), 1, preferring(1, inZone(zoneC)))
		assert.Equal(t, map[string]string{"a": "db-0", "b": "web-0"}, onExisting(s.planAll()))
	})
}
