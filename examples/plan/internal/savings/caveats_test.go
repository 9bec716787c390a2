package savings_test

import (
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fleetpack/fleetpack/examples/plan/internal/savings"
	"github.com/fleetpack/fleetpack/instancetypes"
)

func TestAMoveToTheHardwareOfAnotherGroupIsNamed(t *testing.T) {
	for kind, code := range map[string]savings.NoteCode{"m6g.large": savings.NoteNewArch, "t3.large": savings.NoteBurstable} {
		s := sceneOf(snapshot())
		s.groupNode("a", "m5.2xlarge", "web")
		s.pod("web", "a", "1500m")
		s.groupNode("b", kind, "system")
		s.pod("dns", "b", "100m")
		assert.Equal(t, []string{"shop/web"}, named(s.analyze(t), code), kind)
	}
}

func TestAReplicaThatMovesToAKeptNodeStillCounts(t *testing.T) {
	s := newScene()
	s.plainPool()
	s.node("kept", "m5.large", "karpenter.sh/nodepool=")
	for _, name := range []string{"a", "b"} {
		s.node(name, "m5.2xlarge")
		s.pod(name, name, "1500m").OwnerReferences[0].Name = "web"
	}
	r := s.analyze(t)
	assert.Equal(t, 20*cent, r.Fresh.Cost)
	assert.Nil(t, named(r, savings.NoteOneNode))
}

func TestAPodOnWindowsStaysThereWithNoSelector(t *testing.T) {
	s := sceneOf(snapshot())
	s.groupNode("a", "m5.xlarge", "linux")
	s.pod("web", "a", "500m")
	s.groupNode("b", "m5.xlarge", "windows", "kubernetes.io/os=windows")
	s.pod("iis", "b", "500m")
	row, _ := lo.Find(s.analyze(t).Pools, func(p savings.Pool) bool { return p.Name == "windows" })
	assert.Equal(t, []int{1, 1}, []int{row.AtRest.Nodes, row.Fresh.Nodes})
	assert.Less(t, row.Fresh.Cost, row.Today.Cost)
}

func TestAnotherGPUIsNotThePriceOfAnOrdinaryPoolsRule(t *testing.T) {
	s := sceneOf(snapshot())
	s.groupNode("a", "m5.large", "web")
	s.groupNode("b", "g5.xlarge", "gpu")
	s.pod("model", "b", "1").Spec.Containers[0].Resources.Limits = corev1.ResourceList{instancetypes.ResourceNVIDIAGPU: resource.MustParse("1")}
	costs := dear(s.analyze(t))
	assert.Contains(t, costs, "instance family g5 only")
	assert.NotContains(t, costs, "instance category c, m, r only")
}

func TestUnderADollarAMonthIsNothing(t *testing.T) {
	s := sceneOf(snapshot())
	s.groupNode("a", "c6g.xlarge", "web")
	s.pod("web", "a", "1500m")
	r := s.analyze(t)
	assert.Equal(t, "$1", r.Negligible().Monthly())
	assert.NotContains(t, dear(r), "arm64 only")
}

func TestPodsOnANodeWithNoPriceAreNotShownAsFree(t *testing.T) {
	s := newScene()
	s.node("odd", "z9.huge")
	s.pod("web", "odd", "1")
	assert.Empty(t, s.analyze(t).Spend.ByWorkload)
}
