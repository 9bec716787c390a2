package packing_test

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/allocator"
	"github.com/fleetpack/fleetpack/internal/nodelabels"
	"github.com/fleetpack/fleetpack/internal/plancheck"
	"github.com/fleetpack/fleetpack/internal/randomcluster"
	"github.com/fleetpack/fleetpack/packing"
)

// randomEstate is a random cluster, some time after its plan came true.
func randomEstate(t *testing.T, seed uint64) *estate {
	return estateOf(t, randomcluster.New(seed), seed)
}

// estateOf returns the cluster that an input leads to, once a third of its pods have gone.
func estateOf(t *testing.T, input packing.Input, seed uint64) *estate {
	plan, err := packing.Pack(t.Context(), input)
	require.NoError(t, err)
	e, random := &estate{}, rand.New(rand.NewPCG(seed, 2))
	e.Input, e.Facts = plancheck.Settled(input, plan, plancheck.Picks(seed)), map[string]packing.NodeFacts{}
	e.Input.Now = e.Input.Now.Add(20 * time.Minute)
	e.Options.ConsolidateJobs = true
	for i := range e.Input.Pools {
		e.Input.Pools[i].Disruption.Budgets = []packing.Budget{{Nodes: []string{"100%", "50%"}[random.IntN(2)]}}
	}
	e.Input.Cluster.Pods = slices.DeleteFunc(e.Input.Cluster.Pods, func(pod *corev1.Pod) bool {
		goes := pod.Spec.NodeName == "" || !e.isDaemon(pod) && random.IntN(3) == 0
		if goes && len(e.Input.Cluster.ResourceClaims) > 0 {
			e.Input.Cluster.ResourceClaims = allocator.Release(e.Input.Cluster.ResourceClaims, pod)
		}
		return goes
	})
	for _, node := range e.Input.Cluster.Nodes {
		e.Facts[node.Name] = packing.NodeFacts{PoolChanged: seed%3 == 0 && random.IntN(2) == 0}
	}
	return e
}

// carryOut has the independent checker schedule the pods that the proposals move.
func (e *estate) carryOut(picks plancheck.Picks, proposals ...packing.Proposal) error {
	input, plan, dead := e.Input, &packing.Plan{}, map[string]bool{}
	for _, proposal := range proposals {
		for _, node := range proposal.Nodes {
			input.Leaving, dead[node.Name] = append(input.Leaving, node.Name), proposal.Reason == packing.DisruptionUnhealthy
		}
		plan.Nodes, plan.Existing = append(plan.Nodes, proposal.Replacements...), append(plan.Existing, proposal.Existing...)
	}
	plan.Order = plancheck.Placed(plan)
	for _, pod := range input.Cluster.Pods {
		moved := func(other *corev1.Pod) bool { return plancheck.Key(other) == plancheck.Key(pod) }
		ends := e.isDaemon(pod) || pod.DeletionTimestamp != nil || dead[pod.Spec.NodeName] && len(pod.OwnerReferences) == 0
		if slices.Contains(input.Leaving, pod.Spec.NodeName) && !ends && !slices.ContainsFunc(plan.Order, moved) {
			return fmt.Errorf("pod %s has no new node", pod.Name)
		}
	}
	// A proposal gives no order. As with the scheduler, a refused pod comes again.
	var refusal error
	for attempt := range uint64(20) {
		world := plancheck.NewWorld(input, plan, picks)
		steps := world.Steps
		rand.New(rand.NewPCG(attempt, 0)).Shuffle(len(steps), func(i, j int) { steps[i], steps[j] = steps[j], steps[i] })
		if attempt%2 == 1 {
			slices.SortStableFunc(steps, func(a, b plancheck.Step) int {
				return len(b.Pod.Spec.TopologySpreadConstraints) - len(a.Pod.Spec.TopologySpreadConstraints)
			})
		}
		for before := -1; before != len(steps); {
			before = len(steps)
			steps = slices.DeleteFunc(steps, func(step plancheck.Step) bool {
				if err := world.Refusal(step.Pod, step.Host); err != nil {
					refusal = fmt.Errorf("pod %s on %s: %w", step.Pod.Name, step.Host, err)
					return false
				}
				world.Bind(step.Pod, step.Host)
				return true
			})
		}
		if len(steps) == 0 {
			return nil
		}
	}
	return refusal
}

func (e *estate) copies() ([]*corev1.Node, []*corev1.Pod) {
	nodes, pods := slices.Clone(e.Input.Cluster.Nodes), slices.Clone(e.Input.Cluster.Pods)
	for i, node := range nodes {
		nodes[i] = node.DeepCopy()
	}
	for i, pod := range pods {
		pods[i] = pod.DeepCopy()
	}
	return nodes, pods
}

// listPrice looks a node's price up by its labels.
func (e *estate) listPrice(node *corev1.Node) instancetypes.Price {
	pool := slices.IndexFunc(e.Input.Pools, func(p packing.Pool) bool { return p.Name == node.Labels[instancetypes.LabelNodePool] })
	for _, sold := range e.Input.InstanceTypes[e.Input.Pools[pool].NodeClass] {
		for _, offering := range sold.Offerings {
			if sold.Name == node.Labels[corev1.LabelInstanceTypeStable] && offering.Zone == node.Labels[corev1.LabelTopologyZone] &&
				string(offering.CapacityType) == node.Labels[instancetypes.LabelCapacityType] {
				return offering.Price
			}
		}
	}
	return 0
}

func (e *estate) checkSaving(t *testing.T, proposal packing.Proposal) {
	var before, after instancetypes.Price
	for _, node := range proposal.Nodes {
		before += e.listPrice(node)
		assert.True(t, e.Input.OwnerID == "" || node.Labels[nodelabels.Owner] == e.Input.OwnerID, "node %s is not ours", node.Name)
	}
	for _, node := range proposal.Replacements {
		var dearest instancetypes.Price
		for _, alternative := range node.Alternatives {
			for _, offering := range alternative.Offerings {
				dearest = max(dearest, offering.Price)
			}
		}
		after += dearest
		assert.Equal(t, node.InstanceType.Name, node.Alternatives[0].InstanceType.Name)
	}
	assert.Equal(t, before-after, proposal.LeastSaving)
	if proposal.Reason == packing.DisruptionUnderutilized {
		assert.Less(t, after, before)
		assert.LessOrEqual(t, after*100, before*95)
	}
}

func estateDigest(plan *packing.ScaleDownPlan) []string {
	var lines []string
	for _, proposal := range plan.Proposals {
		lines = append(lines, fmt.Sprint(proposal.Reason, proposal.Message, proposal.Saving, proposal.LeastSaving))
		for _, node := range proposal.Nodes {
			lines = append(lines, node.Name)
		}
		for _, node := range proposal.Replacements {
			lines = append(lines, fmt.Sprint(node.InstanceType.Name, node.Offering, len(node.Alternatives), len(node.Pods)))
		}
	}
	for _, kept := range plan.Kept {
		lines = append(lines, fmt.Sprint(kept.Name, kept.Reason, estateCodes(kept.Blockers)))
	}
	return lines
}

func TestScaleDownProperties(t *testing.T) {
	seen := map[packing.DisruptionReason]int{}
	for seed := range propertySeeds(150) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			e := randomEstate(t, seed)
			nodes, pods := e.copies()
			plan := e.decide(t)
			require.True(t, reflect.DeepEqual(nodes, e.Input.Cluster.Nodes) && reflect.DeepEqual(pods, e.Input.Cluster.Pods), "the input was changed")
			for _, proposal := range plan.Proposals {
				seen[proposal.Reason]++
				e.checkSaving(t, proposal)
				require.NoError(t, e.carryOut(plancheck.Picks(seed), proposal), "alone")
			}
			for picks := range plancheck.Picks(3) {
				require.NoError(t, e.carryOut(picks, plan.Proposals...), "together")
			}

			e.Input = randomcluster.Shuffled(e.Input, seed)
			again, err := packing.ScaleDown(t.Context(), e.ScaleDownInput)
			require.NoError(t, err)
			assert.Equal(t, estateDigest(plan), estateDigest(again), "the order of the input matters")
		})
	}
	t.Log(seen)
}
