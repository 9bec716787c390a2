package packing_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/plancheck"
	"github.com/fleetpack/fleetpack/internal/randomcluster"
	"github.com/fleetpack/fleetpack/packing"
)

// withGangs deals some of a random cluster's pending pods out to gangs.
func withGangs(seed uint64) packing.Input {
	in, random := randomcluster.Rich(seed), rand.New(rand.NewPCG(seed, 1))
	sizes := make([]int, 1+random.IntN(4))
	for _, pod := range in.Cluster.Pods {
		plain := pod.Spec.NodeName == "" && pod.Status.NominatedNodeName == "" && pod.DeletionTimestamp == nil && len(pod.Spec.SchedulingGates) == 0 &&
			pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed && pod.Namespace == in.Cluster.Pods[0].Namespace
		if i := random.IntN(2 * len(sizes)); plain && i < len(sizes) && (len(pod.OwnerReferences) == 0 || pod.OwnerReferences[0].Kind != "DaemonSet") {
			pod.Labels, sizes[i] = lo.Assign(pod.Labels, map[string]string{"gang": fmt.Sprint("g", i)}), sizes[i]+1
		}
	}
	for i, size := range sizes {
		if size > 1 {
			gang := declared(fmt.Sprint("g", i), max(size-random.IntN(3), 2), lo.Ternary(random.IntN(2) == 0, zoneKey, ""))
			gang.Namespace = in.Cluster.Pods[0].Namespace
			in.Gangs = append(in.Gangs, gang)
		}
	}
	return in
}

func TestPropertyGangsAreWhole(t *testing.T) {
	placed, refused := 0, 0
	for seed := range propertySeeds(120) {
		in := withGangs(seed)
		plan, err := soundPlan(in)
		require.NoError(t, err, "seed %d", seed)
		require.NoError(t, gangsAreWhole(in, plan), "seed %d", seed)
		require.NoError(t, orderAndCoresChangeNothing(in, plan), "seed %d", seed)
		next, err := soundPlan(plancheck.Launched(in, plan, 1))
		require.NoError(t, err, "seed %d", seed)
		require.Subset(t, lo.Keys(placedByGang(next)), lo.Keys(placedByGang(plan)), "seed %d: the next round drops a gang", seed)
		placed, refused = placed+len(plan.Gangs), refused+len(in.Gangs)-len(plan.Gangs)
	}
	t.Logf("%d gangs placed, %d refused", placed, refused)
}

func gangsAreWhole(in packing.Input, plan *packing.Plan) error {
	for _, gang := range in.Gangs {
		of := func(pod *corev1.Pod) bool { return pod.Labels["gang"] == gang.Name }
		count, zones := lo.CountBy(plancheck.Placed(plan), of), map[string]bool{}
		for _, node := range plan.Nodes {
			if slices.ContainsFunc(node.Pods, of) != slices.ContainsFunc(node.Gangs, func(name types.NamespacedName) bool { return name.Name == gang.Name }) {
				return fmt.Errorf("a node's Gangs are wrong about %s", gang.Name)
			}
			for _, o := range lo.FlatMap(node.Alternatives, func(a instancetypes.Alternative, _ int) []instancetypes.Offering { return a.Offerings }) {
				zones[o.Zone] = zones[o.Zone] || slices.ContainsFunc(node.Pods, of)
			}
		}
		for _, existing := range plan.Existing {
			if node, found := lo.Find(in.Cluster.Nodes, func(n *corev1.Node) bool { return n.Name == existing.Name }); found && slices.ContainsFunc(existing.Pods, of) {
				zones[node.Labels[zoneKey]] = true
			}
		}
		reasons := distinctReasons(lo.Filter(plan.Unschedulable, func(left packing.LeftOut, _ int) bool { return of(left.Pod) }))
		switch {
		case count != placedByGang(plan)[gang.Name]:
			return fmt.Errorf("gang %s has %d pods placed, which the plan's Gangs do not say", gang.Name, count)
		case count > 0 && count < gang.MinCount:
			return fmt.Errorf("gang %s has %d of %d pods placed", gang.Name, count, gang.MinCount)
		case count == 0 && len(reasons) != 1:
			return fmt.Errorf("gang %s has the reasons %q", gang.Name, reasons)
		case gang.TopologyKey != "" && lo.Count(lo.Values(zones), true) > 1:
			return fmt.Errorf("gang %s may land in %v", gang.Name, zones)
		}
	}
	return nil
}

// BenchmarkGangs plans 1,000 gangs of 8, and the same pods without gangs.
func BenchmarkGangs(b *testing.B) {
	for _, shape := range []string{"gpu", "cpu"} {
		for _, kind := range []string{"none", "kueue", "declared", "one-zone", "over-the-limit"} {
			b.Run(shape+"/"+kind, func(b *testing.B) {
				s := newScene(b)
				for i := range 1000 {
					s.addBenchmarkGang(i, shape, kind)
				}
				if kind == "over-the-limit" {
					s.pool().Limits = resources("cpu", "5000")
				}
				for b.Loop() {
					plan := s.planUnchecked()
					b.ReportMetric(plan.Cost.Dollars(), "$/h")
					b.ReportMetric(float64(len(plan.Gangs)), "gangs")
				}
			})
		}
	}
}

func (s *scene) addBenchmarkGang(i int, shape, kind string) {
	name := fmt.Sprint("job-", i)
	w := fake.Workload{Name: name, MilliCPU: int64(500 * (1 + i%7)), MemoryMiB: int64(1024 * (1 + i%5)), Labels: map[string]string{"gang": name}}
	if shape == "gpu" {
		w.MilliCPU, w.MemoryMiB, w.Devices = 4000, 16384, map[corev1.ResourceName]int64{"nvidia.com/gpu": 1 << (i % 4)}
	}
	switch pods := s.add(w, 8); kind {
	case "none":
	case "kueue":
		for _, pod := range pods {
			pod.Annotations = map[string]string{"kueue.x-k8s.io/pod-group-name": name, "kueue.x-k8s.io/pod-group-total-count": "8"}
		}
	default:
		s.Gangs = append(s.Gangs, declared(name, 8, lo.Ternary(kind == "one-zone", zoneKey, "")))
	}
}
