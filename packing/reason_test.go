package packing_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

func TestReasons(t *testing.T) {
	for _, test := range []struct {
		code packing.ReasonCode
		edit podEdit
		// arrange changes the scene around the pod.
		arrange func(*scene)
		want    string
	}{
		{code: packing.ReasonTooSmall, edit: requesting("memory", "900Gi"), want: "pool general: 3 types, 3 too small (memory: needs 900Gi, largest has 29317Mi)"},
		{code: packing.ReasonTooSmall, edit: requesting("ephemeral-storage", "18Gi"), want: "pool general: 3 types, 3 too small (ephemeral-storage: needs 18Gi, largest has 17407Mi)"},
		{code: packing.ReasonTooSmall, edit: requesting("hugepages-2Mi", "4Mi"), want: "pool general: 3 types, 3 too small (hugepages-2Mi: needs 4Mi, largest has 0)"},
		{code: packing.ReasonNodeSelector, edit: selecting(corev1.LabelArchStable, "arm64"), want: "pool general: 3 types, 3 not arm64"},
		{
			code: packing.ReasonNodeSelector, edit: onAnyOf(nodeTerm(instancetypes.LabelNodePool, corev1.NodeSelectorOpDoesNotExist)),
			want: "pool general: 3 types, 3 not matching karpenter.sh/nodepool DoesNotExist",
		},
		{
			code: packing.ReasonHostPort, edit: holdingPort("", ""), arrange: func(s *scene) { s.addDaemon(app("agent", 1), holdingPort("", "")) },
			want: "pool general: 3 types, 3 with host port 8080/TCP taken",
		},
		{
			code: packing.ReasonTaint, arrange: func(s *scene) { s.pool().Taints = []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}} },
			want: "pool general: 3 types, 3 with the taint gpu:NoSchedule, which the pod does not tolerate",
		},
		{
			code: packing.ReasonExcluded, arrange: func(s *scene) {
				s.require(corev1.LabelInstanceTypeStable, "m5.large")
				s.sold("m5.large").Exclusion = &instancetypes.Exclusion{Code: instancetypes.ExcludedNoImage, Message: "without an image"}
			},
			want: "pool general: 1 type, 1 without an image",
		},
		{
			code: packing.ReasonNoCapacity, edit: requesting("cpu", "5"), arrange: func(s *scene) {
				s.require(zoneKey, zoneA)
				s.offering("m5.2xlarge", zoneA).Unavailable = true
			},
			want: "pool general: 3 types, 1 out of capacity, 2 too small (cpu: needs 5, largest short of it has 3920m)",
		},
		{
			code: packing.ReasonPoolRequirements, arrange: func(s *scene) {
				s.InstanceTypes["default"] = []instancetypes.InstanceType{*s.sold("m5.large"), *s.sold("c5.large")}
				s.require(zoneKey, "us-east-1z")
			},
			want: "pool general: 2 types, 1 not offered with the pool's topology.kubernetes.io/zone In [us-east-1z], " +
				"1 not matching the pool's node.kubernetes.io/instance-type In [m5.large, m5.xlarge, m5.2xlarge]",
		},
		{
			code: packing.ReasonInvalidPool, arrange: func(s *scene) { s.pool().NodeClass = "typo" },
			want: `pool general: node class "typo" has no instance types`,
		},
		{code: packing.ReasonNoPool, arrange: func(s *scene) { s.Pools = nil }, want: "no node has room for the pod, and there is no pool"},
		{
			code: packing.ReasonUnsupported, edit: func(spec *corev1.PodSpec) { spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu"}} },
			want: "resourceClaims: the input has no ResourceClaim, ResourceClaimTemplate, ResourceSlice or DeviceClass",
		},
		{code: packing.ReasonInvalidPod, edit: requesting("cpu", "1e30"), want: "resources: the request for cpu is negative or too large"},
		{code: packing.ReasonInvalidPod, edit: spreading("web", ""), want: "topologySpreadConstraints: topologyKey is empty"},
		{
			code: packing.ReasonInvalidPod, edit: onAnyOf(nodeTerm("size", corev1.NodeSelectorOpGt, "big")),
			want: `nodeAffinity: requirement on "size": Gt needs a whole number, not "big"`,
		},
	} {
		t.Run(string(test.code), func(t *testing.T) {
			s := m5Scene(t)
			pod := s.add(app("web", 100), 1)[0]
			if test.edit != nil {
				test.edit(&pod.Spec)
			}
			if test.arrange != nil {
				test.arrange(s)
			}
			plan := s.planUnchecked()
			require.Len(t, plan.Unschedulable, 1)
			reason := plan.Unschedulable[0].Reason
			assert.Equal(t, test.want, reason.String())
			assert.Equal(t, test.code, reason.Code)
			assert.Equal(t, test.code == packing.ReasonNoCapacity, reason.Temporary)
		})
	}
}

func TestNearestPoolComesFirst(t *testing.T) {
	s := newScene(t, "m6g.large")
	s.addPool("intel", 0, "m5.large", "m6g.large")
	s.add(app("web", 5000), 1, selecting(corev1.LabelArchStable, "amd64"))
	assert.Equal(t, []packing.PoolReason{
		{Pool: "intel", Types: 2, Misses: []packing.Miss{
			{Code: packing.ReasonTooSmall, Types: 1, Message: "too small (cpu: needs 5, largest has 1930m)"},
			{Code: packing.ReasonNodeSelector, Types: 1, Message: "not amd64"},
		}},
		{Pool: "general", Types: 1, Misses: []packing.Miss{{Code: packing.ReasonNodeSelector, Types: 1, Message: "not amd64"}}},
	}, s.plan().Unschedulable[0].Reason.Pools)
}

func TestInputThatMakesNoSense(t *testing.T) {
	for want, spoil := range map[string]func(*scene){
		"cluster: Pods[1] is nil":           func(s *scene) { s.Cluster.Pods = append(s.Cluster.Pods, nil) },
		"pod default/web-0 is listed twice": func(s *scene) { s.add(app("web", 1), 1) },
		`pool "general" is listed twice`:    func(s *scene) { s.addPool("general", 0, "m5.large") },
		`node "old" is listed twice`:        func(s *scene) { s.addNode("old", "m5.large", zoneA); s.addNode("old", "m5.large", zoneB) },
		`"i-1" has no InstanceType`:         func(s *scene) { s.Launching = []packing.LaunchingNode{{ProviderID: "i-1"}} },
		`template "spare": Count is -1`:     func(s *scene) { s.addTemplate(-1) },
		`node request "x": Count is -1`:     func(s *scene) { s.NodeRequests = []packing.NodeRequest{{Name: "x", Count: -1}} },
		"MinSpotAlternatives is 61":         func(s *scene) { s.Options.MinSpotAlternatives = 61 },
		"Effort is 7":                       func(s *scene) { s.Options.Effort = 7 },
	} {
		s := m5Scene(t)
		s.add(app("web", 1), 1)
		spoil(s)
		plan, err := packing.Pack(t.Context(), s.Input)
		require.ErrorContains(t, err, want)
		assert.Nil(t, plan)
	}
}

func TestPoolValidate(t *testing.T) {
	require.NoError(t, packing.Pool{Name: "general"}.Validate())
	for want, pool := range map[string]packing.Pool{
		`pool "": name is empty`:                    {},
		"labels: karpenter.sh/nodepool is reserved": {Name: "p", Labels: map[string]string{instancetypes.LabelNodePool: "x"}},
		"labels: team=a b:":                         {Name: "p", Labels: map[string]string{"team": "a b"}},
		`taints: gpu: effect "Never"`:               {Name: "p", Taints: []corev1.Taint{{Key: "gpu", Effect: "Never"}}},
		"annotations: bad key:":                     {Name: "p", Annotations: map[string]string{"bad key": ""}},
		"limits: cpu is negative":                   {Name: "p", Limits: resources("cpu", "-1")},
		"maxPremiumPercent is negative":             {Name: "p", MaxPremiumPercent: new(-1)},
		"at most 60 alternatives":                   {Name: "p", Requirements: instancetypes.Requirements{{Key: "k", Operator: instancetypes.Exists, MinValues: 61}}},
		"budgets":                                   {Name: "p", Disruption: packing.Disruption{Budgets: []packing.Budget{{Nodes: "some"}}}},
	} {
		assert.ErrorContains(t, pool.Validate(), want)
	}
}
