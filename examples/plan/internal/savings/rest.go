package savings

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

const (
	// restWork is the most decisions times pods.
	restWork = 1_200_000
	// calm is how many decisions in a row must propose nothing. Each tries other nodes.
	calm = 3
	// pause is the time between decisions. After a day of quiet, a move has as long to pay back as it ever gets.
	pause = 24 * time.Hour
)

// descent is a cluster on its way to rest, with every proposal carried out as planned.
type descent struct {
	ScaleDown
	input    packing.ScaleDownInput
	fleet    fleet
	launched int
}

func comeToRest(ctx context.Context, c *cluster, progress progress) (*descent, error) {
	d := &descent{input: unpaced(c), fleet: lo.Map(c.fleet, func(m *machine, _ int) *machine { return new(*m) })}
	var plan *packing.ScaleDownPlan
	for idle, most := 0, c.allowance(restWork, 20, 1000); !d.Rested && d.Decisions < most; d.Decisions++ {
		progress.stepf("scale-down, decision %d: %d nodes", d.Decisions+1, len(d.fleet))
		in := &d.input.Input
		in.Now, in.Cluster.Nodes, in.Cluster.Pods = in.Now.Add(pause), d.fleet.nodes(), d.fleet.pods()
		var err error
		if plan, err = packing.ScaleDown(ctx, d.input); err != nil {
			return nil, err
		}
		d.carryOut(plan.Proposals)
		idle = lo.Ternary(len(plan.Proposals) == 0, idle+1, 0)
		d.Rested = idle == calm
	}
	d.Blocked = d.blocked(plan.Kept)
	return d, nil
}

// unpaced lifts what only slows scale-down, and keeps what stops it.
func unpaced(c *cluster) packing.ScaleDownInput {
	in := c.input
	in.Cache = new(packing.Cache)
	in.Pools = lo.Map(in.Pools, func(pool packing.Pool, _ int) packing.Pool {
		bans := lo.Filter(pool.Disruption.Budgets, func(b packing.Budget, _ int) bool {
			return b.Schedule == "" && (b.Nodes == "0" || b.Nodes == "0%")
		})
		pool.Disruption = packing.Disruption{Consolidation: pool.Disruption.Consolidation, Budgets: append(bans, packing.Budget{Nodes: "100%"})}
		return pool
	})
	in.Cluster.PodDisruptionBudgets = lo.Map(in.Cluster.PodDisruptionBudgets, func(budget *policyv1.PodDisruptionBudget, _ int) *policyv1.PodDisruptionBudget {
		if budget.Status.DisruptionsAllowed > 0 {
			budget = new(*budget)
			budget.Status.DisruptionsAllowed = math.MaxInt32
		}
		return budget
	})
	facts := map[string]packing.NodeFacts{}
	for _, m := range c.fleet {
		f := packing.NodeFacts{PodsChangedAt: in.Now, Veto: string(m.held)}
		if lo.SomeBy(m.pods, func(pod *corev1.Pod) bool { return len(pod.Spec.ResourceClaims) > 0 }) {
			// Only a device's driver knows what a moved pod would be given.
			const why = "its pods claim devices, whose moves are not simulated"
			f.Settled, f.DriftVeto = why, why
		}
		facts[m.node.Name] = f
	}
	return packing.ScaleDownInput{Input: in, Facts: facts, Options: packing.ScaleDownOptions{MinNodeAge: -1, NoSteering: true, Repair: &packing.RepairPolicy{}}}
}

func (d *descent) carryOut(proposals []packing.Proposal) {
	machines := lo.KeyBy(d.fleet, func(m *machine) string { return m.node.Name })
	move := func(pods []*corev1.Pod, to *machine) {
		to.pods = slices.Concat(to.pods, lo.Map(pods, func(pod *corev1.Pod, _ int) *corev1.Pod { return movedTo(to.node.Name, pod) }))
		d.Evictions += len(pods)
	}
	gone := map[*corev1.Node]bool{}
	for _, proposal := range proposals {
		for _, node := range proposal.Nodes {
			gone[machines[node.Name].node] = true
		}
		for _, existing := range proposal.Existing {
			move(existing.Pods, machines[existing.Name])
		}
		for i := range proposal.Replacements {
			planned := &proposal.Replacements[i]
			m := bought(planned)
			m.node, m.pods = d.boot(planned), nil
			move(planned.Pods, m)
			d.fleet = append(d.fleet, m)
		}
	}
	d.fleet = d.fleet.where(func(m *machine) bool { return !gone[m.node] })
}

// boot returns the Node that a planned one becomes. It needs no daemons: the packer keeps room for those that are missing.
func (d *descent) boot(planned *packing.Node) *corev1.Node {
	d.launched++
	name := fmt.Sprintf("new-%s-%d", planned.Pool, d.launched)
	labels := lo.Assign(planned.Labels, planned.InstanceType.Labels, map[string]string{corev1.LabelHostname: name})
	for _, key := range instancetypes.OfferingLabels() {
		if value, _ := planned.Offering.Label(key); value != "" {
			labels[key] = value
		}
	}
	pool, _ := lo.Find(d.input.Input.Pools, func(p packing.Pool) bool { return p.Name == planned.Pool })
	if planned.Offering.CapacityType == instancetypes.Reserved {
		d.drawDown(planned.Offering.ReservationID)
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels, CreationTimestamp: metav1.NewTime(d.input.Input.Now)},
		Spec:       corev1.NodeSpec{Taints: pool.Taints},
		Status: corev1.NodeStatus{
			Capacity: planned.InstanceType.Capacity, Allocatable: planned.InstanceType.Allocatable,
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
}

// drawDown takes one instance from a reservation, so that later decisions cannot use it again.
func (d *descent) drawDown(reservation string) {
	in := &d.input.Input
	in.InstanceTypes = lo.MapValues(in.InstanceTypes, func(types []instancetypes.InstanceType, _ string) []instancetypes.InstanceType {
		types = slices.Clone(types)
		for i := range types {
			for j, o := range types[i].Offerings {
				if o.ReservationID == reservation && o.ReservationFree > 0 {
					types[i].Offerings = slices.Clone(types[i].Offerings)
					types[i].Offerings[j].ReservationFree--
				}
			}
		}
		return types
	})
}

// blocked gathers the nodes that their owner could set free.
func (d *descent) blocked(kept []packing.KeptNode) []Blocked {
	machines := lo.KeyBy(d.fleet, func(m *machine) string { return m.node.Name })
	kept = lo.Filter(kept, func(node packing.KeptNode, _ int) bool {
		return machines[node.Name].held == "" && slices.Contains([]packing.BlockerCode{
			packing.BlockedPool, packing.BlockedVeto, packing.BlockedAnnotation, packing.BlockedNoController,
			packing.BlockedJob, packing.BlockedPodBudget, packing.BlockedBudget, packing.BlockedGang,
		}, node.Blockers[0].Code)
	})
	byCode := lo.PartitionBy(kept, func(node packing.KeptNode) packing.BlockerCode { return node.Blockers[0].Code })
	all := lo.Map(byCode, func(nodes []packing.KeptNode, _ int) Blocked {
		f := fleet(lo.Map(nodes, func(node packing.KeptNode, _ int) *machine { return machines[node.Name] }))
		return Blocked{nodes[0].Blockers[0].Code, nodes[0].Blockers[0].Message, f.names(), f.cost()}
	})
	slices.SortStableFunc(all, func(a, b Blocked) int { return cmp.Compare(b.Cost, a.Cost) })
	return all
}
