package savings_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/examples/plan/internal/savings"
	"github.com/fleetpack/fleetpack/examples/plan/internal/testdump"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/randomcluster"
)

var seeds = flag.Uint64("property.seeds", 2, "how many seeds each property tries")

func eachSeed(t *testing.T, times uint64, test func(*testing.T, uint64, *rand.Rand)) {
	for seed := range *seeds * times {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { test(t, seed, rand.New(rand.NewPCG(seed, 2))) })
	}
}

// randomScene has up to 12 nodes of m5 and c5, two pools that allow the given offerings, and sometimes a commitment.
func randomScene(seed uint64, requirements ...instancetypes.Requirement) *scene {
	catalog := &instancetypes.Catalog{Region: "us-east-1", Hardware: lo.Filter(snapshot().Hardware, func(h instancetypes.Hardware, _ int) bool {
		return h.VCPUs <= 16 && slices.Contains([]string{"m5.", "c5.", "r5.", "m6g", "c6g", "c6a", "m7i"}, h.Name[:3])
	})}
	s, random := sceneOf(catalog), rand.New(rand.NewPCG(seed, 3))
	nodes := 2 + random.IntN(11)
	s.Dump.Cluster = testdump.New(testdump.Shape{Seed: seed, Nodes: nodes, Pods: nodes * (2 + random.IntN(12)), Types: lo.Filter(s.types, func(t instancetypes.InstanceType, _ int) bool {
		return slices.Contains([]string{"m5.xlarge", "m5.2xlarge", "c5.2xlarge"}, t.Name)
	})})
	s.pool(testdump.General, requirements...).Labels = map[string]string{"workload": testdump.General}
	batch := s.pool(testdump.Batch, requirements...)
	batch.Labels, batch.Taints, batch.Weight = map[string]string{"workload": testdump.Batch}, []corev1.Taint{testdump.Taint()}, random.IntN(2)
	if random.IntN(3) == 0 {
		s.Commitment = savings.Commitment{Hourly: savings.Money(random.IntN(nodes*10)) * cent, DiscountPercent: 27.5}
	}
	return s
}

func TestPropertyAWiderPoolNeverHasAWorseFreshPlan(t *testing.T) {
	eachSeed(t, 1, func(t *testing.T, seed uint64, random *rand.Rand) {
		// Each pool starts with what its own nodes are, and loses one requirement after another.
		keys := []string{corev1.LabelInstanceTypeStable, instancetypes.LabelFamily, instancetypes.LabelCategory, archKey, marketKey, corev1.LabelTopologyZone}
		random.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
		last := savings.Money(1 << 60)
		for dropped := range len(keys) + 1 {
			s := randomScene(seed)
			for i := range s.Dump.Pools {
				pool, all := &s.Dump.Pools[i], s.Dump.Cluster.Nodes
				own := lo.Filter(all, func(node *corev1.Node, _ int) bool { return node.Labels[instancetypes.LabelNodePool] == pool.Name })
				pool.Requirements = lo.Map(keys[dropped:], func(key string, _ int) instancetypes.Requirement {
					return in(key, lo.UniqMap(lo.CoalesceSliceOrEmpty(own, all), func(node *corev1.Node, _ int) string { return node.Labels[key] })...)
				})
			}
			fresh := s.analyze(t).Fresh.Cost
			assert.LessOrEqual(t, fresh, last, "without %v", keys[:dropped])
			last = fresh
		}
	})
}

func TestPropertyAnotherCategoryNeverMakesTheFreshPlanWorse(t *testing.T) {
	eachSeed(t, 1, func(t *testing.T, seed uint64, _ *rand.Rand) {
		fresh := func(categories ...string) savings.Money {
			s := randomScene(seed, in(instancetypes.LabelCategory, categories...))
			s.Dump.Cluster = testdump.New(testdump.Shape{Seed: seed, Nodes: 6, Pods: 60, Types: lo.Filter(s.types, func(t instancetypes.InstanceType, _ int) bool {
				return t.Name == "m5.2xlarge"
			})})
			return s.analyze(t).Fresh.Cost
		}
		assert.IsNonIncreasing(t, []int64{int64(fresh("m")), int64(fresh("m", []string{"c", "r"}[seed%2])), int64(fresh("c", "m", "r"))})
	})
}

// Between two pools that each have some families beyond today's, only the packer's quality stands.
func TestPropertyAnyWideningIsAtMostALittleWorse(t *testing.T) {
	eachSeed(t, 1, func(t *testing.T, seed uint64, random *rand.Rand) {
		more := []string{"r5", "m6g", "c6g", "c6a", "m7i"}
		random.Shuffle(len(more), func(i, j int) { more[i], more[j] = more[j], more[i] })
		market := in(marketKey, []string{"on-demand", "spot"}[:1+random.IntN(2)]...)
		last := savings.Money(1 << 60)
		for n := range more {
			fresh := randomScene(seed, market, in(instancetypes.LabelFamily, append([]string{"m5", "c5"}, more[:n+1]...)...)).analyze(t).Fresh.Cost
			if fresh > last {
				t.Logf("worse by %.2f%% with %s", 100*float64(fresh-last)/float64(last), more[n])
			}
			assert.LessOrEqual(t, fresh, last+last/20, "with %s", more[n])
			last = fresh
		}
	})
}

// These inputs have every scheduling rule, and faults.
func TestPropertyAnyClusterAddsUpInAnyOrderAndIsLeftAlone(t *testing.T) {
	eachSeed(t, 20, func(t *testing.T, seed uint64, random *rand.Rand) {
		s := newScene()
		s.Dump, s.OtherNodes = randomcluster.Rich(seed), savings.OtherNodes(random.IntN(3))
		s.Dump.Now, s.Dump.OwnerID, s.Dump.Launching, s.Dump.Leaving, s.Dump.Assignments = testdump.Time(), "", nil, nil, nil
		before := lo.Must(json.Marshal(s.Dump.Cluster))
		r := s.analyze(t)
		assert.Equal(t, before, lo.Must(json.Marshal(s.Dump.Cluster)))
		s.Dump = randomcluster.Shuffled(s.Dump, seed)
		assert.Equal(t, r, s.analyze(t))
	})
}
