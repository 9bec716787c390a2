package operator_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
	"github.com/fleetpack/fleetpack/provisioning/manifests"
	"github.com/fleetpack/fleetpack/provisioning/operator"
)

const poolAndClass = `
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: general}
spec: {template: {spec: {nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: linux}}}}
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: linux}
spec:
  role: node
  amiSelectorTerms: [{alias: al2023@latest}]
  subnetSelectorTerms: [{tags: {cluster: test}}]
  securityGroupSelectorTerms: [{tags: {cluster: test}}]
`

func load(t *testing.T, text string) *manifests.Set {
	set, err := manifests.Load(manifests.Reader("pools.yaml", strings.NewReader(text)))
	require.NoError(t, err)
	return set
}

func TestOverlaysAndBuffersAreHonoured(t *testing.T) {
	r := newRig(t)
	r.options.Config = operator.FromManifests(load(t, poolAndClass+`
---
apiVersion: karpenter.sh/v1alpha1
kind: NodeOverlay
metadata: {name: slices}
spec: {capacity: {example.com/slice: 1}}
---
apiVersion: v1
kind: PodTemplate
metadata: {name: slice}
template: {spec: {containers: [{name: c, resources: {limits: {example.com/slice: 1}}}]}}
---
apiVersion: autoscaling.x-k8s.io/v1alpha1
kind: CapacityBuffer
metadata: {name: spare}
spec: {replicas: 3, podTemplateRef: {name: slice}}
`))
	assert.Len(t, r.round(0).Launched, 3, "the buffer asks for three slices, and the overlay gives a node one")
}

func TestManifestsWithNoPoolRunNoRound(t *testing.T) {
	r := newRig(t)
	r.options.Config = operator.FromManifests(&manifests.Set{})
	_, err := r.try(0)
	require.ErrorContains(t, err, "the manifests have no NodePool")
	assert.Empty(t, r.cloud.Calls())
}

func TestTheLastGoodConfigStands(t *testing.T) {
	for want, spoil := range map[string]func(*rig){
		"config: no answer": func(r *rig) { r.config, r.configErr = operator.Config{}, errors.New("no answer") },
		"config: override 1": func(r *rig) {
			r.config = operator.Config{Overrides: []instancetypes.Override{{DiscountPercent: 200}}}
		},
	} {
		r := newRig(t)
		r.round(0)
		spoil(r)
		r.deploy(fake.Workload{MilliCPU: 500}, 1)
		result, err := r.try(time.Second)
		require.ErrorContains(t, err, want)
		assert.Len(t, result.Launched, 1)
	}
}

func TestAChangedClassReachesTheCloud(t *testing.T) {
	r := newRig(t)
	class := load(t, poolAndClass).NodeClasses[0]
	r.config.NodeClasses = []amis.NodeClass{class}
	r.deploy(fake.Workload{MilliCPU: 500}, 1)
	r.run(10 * time.Minute)
	require.Empty(t, r.eventsOf(provisioning.EventRetiring))

	class.Role = "another"
	r.config.NodeClasses = []amis.NodeClass{class}
	r.run(time.Minute)
	require.NotEmpty(t, r.eventsOf(provisioning.EventRetiring))
	assert.EqualValues(t, packing.DisruptionDrifted, r.eventsOf(provisioning.EventRetiring)[0].Reason)

	r.config.NodeClasses = []amis.NodeClass{class, {Name: "odd", Family: "Plan9"}}
	for range 2 {
		_, err := r.try(time.Second)
		require.ErrorContains(t, err, "Plan9", "a bad class is reported for as long as it is given")
	}
}

// settings counts the calls of SetNodeClasses, after which AWS may discover a class again.
type settings struct {
	*fake.Cloud
	calls int
}

func (s *settings) SetNodeClasses(classes []amis.NodeClass) error {
	s.calls++
	return s.Cloud.SetNodeClasses(classes)
}

func TestClassesThatAreBuiltAnewAreNoChange(t *testing.T) {
	r := newRig(t)
	cloud := &settings{Cloud: r.cloud}
	op, err := operator.New(r.client, cloud, r.options)
	require.NoError(t, err)
	callsAfter := func(classes ...amis.NodeClass) int {
		r.config.NodeClasses = classes
		_, err := op.Round(t.Context())
		require.NoError(t, err)
		return cloud.calls
	}
	plain := load(t, poolAndClass).NodeClasses[0]
	tuned := plain
	tuned.Name = "tuned"
	tuned.KubeletFor = func(instancetypes.Hardware) instancetypes.Kubelet { return instancetypes.Kubelet{MaxPods: 20} }
	require.Equal(t, 1, callsAfter(plain, tuned))
	assert.Equal(t, 1, callsAfter(plain, tuned), "with a function")
	assert.Equal(t, 1, callsAfter(tuned, plain), "in another order")
	tuned.Generation = "2"
	assert.Equal(t, 2, callsAfter(plain, tuned))
	tuned.KubeletFor = nil
	assert.Equal(t, 3, callsAfter(plain, tuned))
}

func TestClassesNeedACloudThatTakesThem(t *testing.T) {
	r := newRig(t)
	r.config.NodeClasses = load(t, poolAndClass).NodeClasses
	op, err := operator.New(r.client, struct{ operator.Cloud }{r.cloud}, r.options)
	require.NoError(t, err)
	_, err = op.Round(t.Context())
	require.ErrorContains(t, err, "has no method SetNodeClasses")
}

func TestNodesGoWithTheirPoolButNotWithEveryPool(t *testing.T) {
	r := newRig(t)
	r.deploy(fake.Workload{MilliCPU: 500}, 1)
	r.run(time.Minute)
	r.config.Pools = nil
	r.run(20 * time.Minute)
	require.Empty(t, r.eventsOf(provisioning.EventRetiring))

	r.config.Pools = []packing.Pool{{Name: "another", NodeClass: "linux"}}
	r.run(2 * time.Minute)
	require.Len(t, r.Status().Machines, 1)
	assert.Equal(t, "another", r.Status().Machines[0].Pool)
}

func TestTheWarningsOfManifestsAreLoggedOnce(t *testing.T) {
	var lines []string
	ctx := log.IntoContext(t.Context(), funcr.New(func(_, line string) { lines = append(lines, line) }, funcr.Options{}))
	config := operator.FromManifests(load(t, poolAndClass+"\n---\n{apiVersion: example.com/v1, kind: Thing, metadata: {name: a}}"))
	for range 2 {
		_, err := config(ctx)
		require.NoError(t, err)
	}
	require.Len(t, lines, 1)
	assert.Contains(t, lines[0], "is not read")
}
