package provisioning_test

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

var (
	mixedSeeds = flag.Uint64("mixed.seeds", 2, "the number of seeds of the mixed trace; odd ones have hand-over")
	mixedScale = flag.Int("mixed.scale", 1, "multiplies the demand of the mixed trace")
)

const (
	// mixedLength is one whole wave of demand.
	mixedLength = 4 * time.Hour
	// spotLife is far shorter than on EC2, so that each run has several interruptions.
	spotLife = 6 * time.Hour
	// longestWait allows for a node that is interrupted as it boots.
	longestWait = 5 * time.Minute
)

// TestMixedTrace plays services that follow a curve and jobs that may not be evicted, on
// spot and on-demand nodes, with interruptions. Then demand stays level, and then it ends.
func TestMixedTrace(t *testing.T) {
	for seed := range *mixedSeeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			m := newMixedTrace(t, seed)
			for minute := time.Minute; minute <= mixedLength; minute += time.Minute {
				m.vary()
				m.playUntil(minute)
			}
			t.Log(m.tally)
			require.Positive(t, m.tally.interruptions)

			// A small saving pays only after hours of stillness, and none after a day.
			m.level = true
			m.playUntil(mixedLength + 26*time.Hour)
			before := m.tally
			m.playUntil(m.elapsed + 2*time.Hour)
			require.Empty(t, m.unrest())
			before.dollars = m.tally.dollars
			require.Equal(t, before, m.tally, "level demand must bring no launch, eviction or patch")

			for _, service := range m.services {
				service.replicas = 0
			}
			m.playUntil(m.elapsed + 2*time.Hour)
			require.Empty(t, m.cloud.Machines(), "leaked instances")
			require.Empty(t, m.hosts, "leaked Nodes")
		})
	}
}

// mixedTrace has the simulation's cluster and operator, which fail if a pod is lost.
type mixedTrace struct {
	*simulation
	// demand has a source of its own, so that it does not depend on any decision.
	demand   *rand.Rand
	services []mixedService
	jobs     int
	level    bool
	tally    mixedTally
}

type mixedService struct {
	*simWorkload
	mean, phase float64
}

type mixedTally struct {
	dollars float64
	// evictions leaves out those from interrupted nodes.
	evictions, launches, patches, interruptions int
	longestWait                                 time.Duration
}

func (t mixedTally) String() string {
	return fmt.Sprintf("$%.2f, %d evictions, %d launches, %d patches, %d interruptions, longest wait %s",
		t.dollars, t.evictions, t.launches, t.patches, t.interruptions, t.longestWait)
}

func newMixedTrace(t *testing.T, seed uint64) *mixedTrace {
	s := &simulation{t: t, random: rand.New(rand.NewPCG(seed, 0)), calm: true}
	sold := lo.Filter(lo.Must(lo.Must(instancetypes.Snapshot("us-east-1")).Resolve(instancetypes.Settings{})), func(t instancetypes.InstanceType, _ int) bool {
		return slices.Contains([]string{"c5", "c6a", "c6i", "m6a"}, t.Labels[instancetypes.LabelFamily])
	})
	s.begin(fake.Options{InstanceTypes: map[string][]instancetypes.InstanceType{"linux": sold}})
	s.options = provisioning.Options{Owner: owner(), HandOver: seed%2 == 1, ScaleDown: &packing.ScaleDownOptions{}, MaxConcurrentLaunches: 1, FirstStart: true}
	s.pool = packing.Pool{Name: "general", NodeClass: "linux", Requirements: instancetypes.Requirements{
		only(instancetypes.LabelCapacityType, "spot", "on-demand"), only(corev1.LabelTopologyZone, "us-east-1a", "us-east-1b"),
	}}
	s.elect(0)
	m := &mixedTrace{simulation: s, demand: rand.New(rand.NewPCG(seed, 1))}
	for i := range 6 {
		like := fake.Workload{Name: fmt.Sprint("service", i), MilliCPU: 250 * (1 + m.demand.Int64N(6)), MemoryMiB: 128}
		if i < 2 {
			like.NodeSelector = map[string]string{instancetypes.LabelCapacityType: "on-demand"}
		}
		workload := &simWorkload{Workload: like}
		s.workloads = append(s.workloads, workload)
		m.services = append(m.services, mixedService{workload, float64(*mixedScale * (5 + m.demand.IntN(10))), m.demand.Float64() * math.Pi / 2})
	}
	return m
}

// vary sets a minute's demand. Most jobs take minutes, and one in eight about an hour.
func (m *mixedTrace) vary() {
	for _, s := range m.services {
		wave := math.Sin(2*math.Pi*m.elapsed.Hours()/mixedLength.Hours() - s.phase)
		if wanted := s.mean * (1 + wave/2 + m.demand.NormFloat64()/30); math.Abs(wanted-float64(s.replicas)) > wanted/10 {
			s.replicas = int(math.Round(wanted))
		}
	}
	for range *mixedScale {
		if m.demand.IntN(2) == 0 {
			continue
		}
		like, life := fake.Workload{Name: "test", MilliCPU: 1000, MemoryMiB: 128}, 6*time.Minute
		if m.demand.IntN(8) == 0 {
			like.Name, like.MilliCPU, life = "batch", 2000, time.Hour
		}
		job := like.Pods(1)[0]
		m.jobs++
		job.Name, job.CreationTimestamp, job.OwnerReferences[0].Kind = fmt.Sprint(like.Name, "-", m.jobs), metav1.NewTime(m.now()), "Job"
		job.UID = types.UID(job.Name)
		makeJob(job, time.Duration(float64(life)*(0.5+m.demand.Float64())))
		m.cluster.Pods = append(m.cluster.Pods, job)
	}
}

func (m *mixedTrace) playUntil(end time.Duration) {
	for m.elapsed < end {
		m.runCluster()
		m.runOperator()
		step := 5 * time.Second
		if m.quiet && !slices.ContainsFunc(m.hosts, m.unsettled) {
			step = lo.Ternary(m.level, 10*time.Minute, 15*time.Second)
		}
		m.tally.dollars = m.cluster.Spent()
		for _, h := range m.hosts {
			if !m.level && !h.dead && h.Instance.CapacityType == instancetypes.Spot && h.diesAt == 0 && m.random.Float64() < step.Hours()/spotLife.Hours() {
				h.diesAt, m.tally.interruptions = m.elapsed+2*time.Minute, m.tally.interruptions+1
				m.notices = append(m.notices, cloudprovider.Interruption{Kind: cloudprovider.InterruptionSpot, InstanceID: h.Instance.ID})
			}
		}
		m.elapsed += step
	}
}

func (m *mixedTrace) unsettled(h *simHost) bool {
	return h.dead || !h.ready || slices.ContainsFunc(m.node(h).Spec.Taints, repels)
}

func repels(taint corev1.Taint) bool { return taint.Effect != corev1.TaintEffectPreferNoSchedule }

func (m *mixedTrace) runCluster() {
	pending := m.cluster.Pending()
	m.work()
	for _, pod := range pending {
		m.tally.longestWait = max(m.tally.longestWait, m.now().Sub(pod.CreationTimestamp.Time))
		require.Less(m.t, m.tally.longestWait, longestWait, "pod %s at %s", pod.Name, m.elapsed)
	}
}

func (m *mixedTrace) runOperator() {
	countStopping := func() int {
		return lo.CountBy(m.cluster.Pods, func(pod *corev1.Pod) bool {
			return pod.DeletionTimestamp != nil && !m.host(pod.Spec.NodeName).doomed()
		})
	}
	stopping, hosts, nodes := countStopping(), len(m.hosts), slices.Clone(m.cluster.Nodes)
	m.quiet = lo.EveryBy(m.cluster.Pods, running)
	require.NoError(m.t, m.round(m.t.Context(), m.leaders[0]), "at %s", m.elapsed)
	m.notices = nil
	m.tally.evictions += countStopping() - stopping
	m.discoverHosts()
	m.tally.launches += len(m.hosts) - hosts
	m.tally.patches += len(lo.Without(nodes, m.cluster.Nodes...))
}
