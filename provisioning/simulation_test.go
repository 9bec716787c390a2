package provisioning_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

var (
	firstSeed = flag.Uint64("sim.seed", 0, "the first seed of the life-cycle simulation")
	simHours  = flag.Int("sim.hours", 150, "simulate further seeds until this many hours have passed")
	simLog    = flag.Bool("sim.log", false, "log each event, fault and action")
)

const (
	stormLength = 6 * time.Hour
	// A snapshot is at most maxStaleness old, and its pods at most maxPodLag older than its nodes.
	maxStaleness = 20 * time.Second
	maxPodLag    = 4 * time.Second
	// replacementTime allows for a replacement that fails to join, and for its successor.
	replacementTime = 40 * time.Minute
)

// TestLifeCycle runs an operator through hours of churn and faults, and then of calm.
func TestLifeCycle(t *testing.T) { simulate(t, func(*simulation) {}) }

func simulate(t *testing.T, prepare func(*simulation)) {
	var total time.Duration
	seed := *firstSeed
	for ; total.Hours() < float64(*simHours); seed++ {
		s := newSimulation(t, seed)
		prepare(s)
		s.elect(0)
		if err := s.run(t.Context()); err != nil {
			t.Errorf("-run '%s$' -sim.seed %d -sim.hours 1 -sim.log: after %s: %v", t.Name(), seed, s.elapsed, err)
		}
		total += s.elapsed
	}
	t.Logf("%.0f simulated hours, seeds %d to %d", total.Hours(), *firstSeed, seed-1)
}

type simulation struct {
	simScript
	t       *testing.T
	random  *rand.Rand
	options provisioning.Options
	pool    packing.Pool
	ensure  []packing.NodeRequest
	budget  int
	// provider, if set, stands in front of the cloud.
	provider cloudprovider.CloudProvider
	// gangs is nil in a run without them.
	gangs *simGangs

	leaders []*leader
	notices []cloudprovider.Interruption
	// brokenZone is one whose nodes do not join.
	brokenZone string
	// behind is how far the operator's clock has stepped back from all others.
	behind time.Duration
	// calm is true once the storm is over.
	calm bool
	// quiet is true if the last round had nothing to do.
	quiet                                             bool
	nextEvent, launchedAt, overSince, overBudgetSince time.Duration
}

// leader is one process, with its caches.
type leader struct {
	*provisioning.Provisioner
	cluster            packing.Cluster
	podsReadAt, endsAt time.Duration
}

func newSimulation(t *testing.T, seed uint64) *simulation {
	random := rand.New(rand.NewPCG(seed, 0))
	s := &simulation{t: t, random: random, budget: 1 + random.IntN(3)}
	s.begin(fake.Options{InstanceTypes: map[string][]instancetypes.InstanceType{"linux": catalog()["linux"][1:]}})
	s.cloud.PickRandomly(seed)
	s.options = provisioning.Options{
		Owner: owner(), HandOver: random.IntN(3) > 0, ScaleDown: &packing.ScaleDownOptions{}, MaxConcurrentLaunches: 1,
		Packing: packing.Options{Effort: packing.EffortLow},
		OnEvent: func(e provisioning.Event) { s.log("%s %s %s: %s", e.Kind, e.Reason, e.ProviderID, e.Message) },
	}
	s.pool = packing.Pool{Name: "general", NodeClass: "linux", Disruption: packing.Disruption{
		Budgets: []packing.Budget{{Nodes: strconv.Itoa(s.budget)}}, ExpireAfter: time.Duration(random.IntN(2)) * 2 * time.Hour,
	}}
	if random.IntN(3) == 0 {
		s.pool.Limits = corev1.ResourceList{packing.ResourceNodes: *resource.NewQuantity(3+random.Int64N(4), resource.DecimalSI)}
	}
	for i := range 2 + random.IntN(3) {
		s.addWorkload(fmt.Sprint("app", i))
	}
	return s
}

func (s *simulation) addWorkload(name string) {
	w := &simWorkload{Workload: fake.Workload{Name: name, MilliCPU: 300 + 100*s.random.Int64N(25)}, replicas: s.random.IntN(6)}
	switch s.random.IntN(8) {
	case 0:
		w.life = func() time.Duration { return 5*time.Minute + s.upTo(40*time.Minute) }
	case 1, 2:
		w.SpreadOver = []string{corev1.LabelTopologyZone}
	case 3:
		w.Tolerations = []corev1.Toleration{{Key: provisioning.TaintLeaving, Operator: corev1.TolerationOpExists}}
	}
	if w.budgeted = w.life == nil && s.random.IntN(2) == 0; w.budgeted {
		s.cluster.PodDisruptionBudgets = append(s.cluster.PodDisruptionBudgets, budgetFor(name))
	}
	s.workloads = append(s.workloads, w)
}

func budgetFor(app string) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: app},
		Spec: policyv1.PodDisruptionBudgetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}, MaxUnavailable: new(intstr.FromInt32(1)),
		},
		Status: policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: 1},
	}
}

func (s *simulation) log(format string, args ...any) {
	if *simLog {
		s.t.Logf("%9s "+format, append([]any{s.elapsed}, args...)...)
	}
}

func (s *simulation) chance(one int) bool { return !s.calm && s.random.IntN(one) == 0 }

func (s *simulation) upTo(limit time.Duration) time.Duration {
	return time.Duration(1+s.random.IntN(int(limit/time.Second))) * time.Second
}

// elect starts a new process. The old one goes on for the overlap.
func (s *simulation) elect(overlap time.Duration) {
	for _, old := range s.leaders {
		old.endsAt = s.elapsed + overlap
	}
	p, err := provisioning.New(cmp.Or[cloudprovider.CloudProvider](s.provider, s.cloud), s.cloud, s.options)
	require.NoError(s.t, err)
	// A new process whose clock is behind the cloud's cannot tell the age of an instance, and starts its timeout again.
	if s.gangs != nil && s.behind > 0 {
		clear(s.gangs.idleSince)
	}
	s.leaders = append(s.leaders[max(len(s.leaders)-1, 0):], &leader{Provisioner: p})
}

func (s *simulation) run(ctx context.Context) error {
	for s.elapsed < stormLength {
		for s.elapsed >= s.nextEvent {
			s.disturb()
			s.nextEvent, s.quiet = s.elapsed+s.upTo(25*time.Minute)-time.Second, false
			if s.chance(3) { // Trouble comes in runs, and most of all while nodes come and go.
				s.nextEvent = s.elapsed + s.upTo(90*time.Second)
			}
		}
		if err := s.step(ctx); err != nil {
			return err
		}
	}
	s.cloud.Heal()
	s.calm, s.brokenZone, s.pool.Limits, s.pool.Disruption.ExpireAfter, s.launchedAt = true, "", nil, 0, s.elapsed
	for _, w := range s.workloads {
		if w.life != nil {
			w.replicas = 0
		}
	}
	for s.elapsed-s.launchedAt < time.Hour || s.unrest() != "" {
		if err := s.step(ctx); err != nil {
			return err
		}
		if s.elapsed > 3*stormLength {
			return fmt.Errorf("it does not come to rest: the last launch was at %s; %s", s.launchedAt, s.unrest())
		}
	}
	return nil
}

func (s *simulation) disturb() {
	if s.gangs != nil && s.chance(3) {
		s.gangs.disturb()
		return
	}
	w, zone := s.workloads[s.random.IntN(len(s.workloads))], []string{"a", "b"}[s.random.IntN(2)]
	victim := &simHost{dead: true}
	if len(s.hosts) > 0 {
		victim = s.hosts[s.random.IntN(len(s.hosts))]
	}
	kind := s.random.IntN(20)
	s.log("disturbance %d, zone %s, host %s", kind, zone, victim.Instance.ID)
	switch {
	case kind < 7 && w.Labels["gang"] != "":
		s.gangs.disturb()
	case kind < 7:
		w.replicas = s.random.IntN(9)
	case kind == 7:
		require.NoError(s.t, s.cloud.Revise("linux", instancetypes.AspectImage))
	case kind == 8 && !victim.dead:
		victim.diesAt = s.elapsed + 2*time.Minute
		s.notices = append(s.notices, cloudprovider.Interruption{Kind: cloudprovider.InterruptionSpot, InstanceID: victim.Instance.ID})
	case kind == 9 && !victim.dead:
		victim.diesAt = s.elapsed
	case kind == 10 && !victim.dead:
		kinds := []cloudprovider.InterruptionKind{cloudprovider.InterruptionMaintenance, cloudprovider.InterruptionRebalance}
		s.notices = append(s.notices, cloudprovider.Interruption{Kind: kinds[s.random.IntN(2)], InstanceID: victim.Instance.ID})
	case kind == 11:
		s.elect(0)
	case kind == 12:
		s.elect(s.upTo(10 * time.Second))
	case kind == 13:
		s.brokenZone = zone
	case kind == 14:
		s.cloud.FailRandomly(s.random.Uint64(), 0.2)
		s.cloud.LagListing(s.upTo(18 * time.Second))
	case kind == 15:
		s.cloud.NoCapacity(cloudprovider.Scope{Zone: zone, CapacityType: instancetypes.Spot})
	case kind == 16:
		s.ensure = []packing.NodeRequest{{Name: "warm", Count: s.random.IntN(3)}}
	case kind == 17 && s.behind == 0 && s.chance(4):
		s.behind = s.upTo(time.Hour)
	default:
		s.cloud.Heal()
		s.brokenZone = ""
	}
}

func (s *simulation) step(ctx context.Context) error {
	// A scheduler would put such pods back on a draining node for ever, so once it is calm new pods do not tolerate that.
	for i, pod := range s.cluster.Pods {
		if s.calm && pod.Spec.NodeName == "" && len(pod.Spec.Tolerations) > 0 {
			s.cluster.Pods[i] = pod.DeepCopy()
			s.cluster.Pods[i].Spec.Tolerations = nil
		}
	}
	s.work()
	if s.gangs != nil {
		s.gangs.work()
		if err := s.gangs.checkHolds(); err != nil {
			return err
		}
	}
	s.leaders = slices.DeleteFunc(s.leaders, func(l *leader) bool { return s.due(l.endsAt) })
	quiet := s.quiet
	s.quiet = true
	for _, l := range s.leaders {
		if err := s.round(ctx, l); err != nil {
			return err
		}
	}
	s.notices = nil
	s.discoverHosts()
	// A caller may come later than it is asked to, and that makes the idle hours cheap.
	switch busy := slices.ContainsFunc(s.hosts, func(h *simHost) bool {
		return !h.dead && (h.readyAt > 0 || h.ready && tainted(s.node(h), provisioning.TaintHolding))
	}); {
	case len(s.leaders) > 1:
		s.elapsed += s.upTo(3 * time.Second)
	case !s.quiet || !quiet || busy || s.gangs != nil && len(s.gangs.idleSince) > 0:
		s.elapsed += s.upTo(15 * time.Second)
	case !s.calm:
		s.elapsed += max(min(s.upTo(4*time.Minute), s.nextEvent-s.elapsed), time.Second)
	default:
		s.elapsed += s.upTo(6 * time.Minute)
	}
	return s.checkPool()
}

// refresh brings the leader's caches up to date, unless they lag.
func (s *simulation) refresh(l *leader) {
	if l.podsReadAt > 0 && s.elapsed-l.podsReadAt < maxStaleness && s.chance(6) {
		return
	}
	now := s.cluster.Snapshot().Cluster
	l.cluster.Nodes, l.cluster.PodDisruptionBudgets = now.Nodes, now.PodDisruptionBudgets
	if l.podsReadAt > 0 && s.elapsed-l.podsReadAt <= maxPodLag && s.chance(2) {
		return
	}
	l.cluster.Pods, l.podsReadAt = now.Pods, s.elapsed
}

func (s *simulation) round(ctx context.Context, l *leader) error {
	s.refresh(l)
	result, err := l.Provision(ctx, provisioning.Snapshot{
		Cluster: l.cluster, Pools: []packing.Pool{s.pool}, Gangs: s.cluster.Gangs, Ensure: s.ensure, Interruptions: s.notices,
		EmptyConfirmed: true, Now: s.now().Add(-s.behind),
	})
	// Any other error, such as a move that the table of phases lacks, is the library's own.
	if err != nil && slices.ContainsFunc(strings.Split(err.Error(), "\n"), func(line string) bool { return !strings.Contains(line, "fake cloud") }) {
		return err
	}
	if *simLog {
		for _, line := range describe(result.Actions) {
			s.log("  %s", line)
		}
	}
	a := result.Actions
	s.quiet = s.quiet && l.podsReadAt == s.elapsed && len(result.Launched)+len(a.UpdateNodes)+len(a.Bind)+len(a.Evict)+len(a.Terminate)+len(a.DeleteNodes) == 0
	lost := func() bool { return s.chance(10) }
	a.UpdateNodes, a.Bind, a.DeleteNodes = unless(lost, a.UpdateNodes), unless(lost, a.Bind), unless(lost, a.DeleteNodes)
	a.Evict, a.DeletePods = unless(lost, a.Evict), unless(lost, a.DeletePods)
	if err := cmp.Or(s.checkActions(a), s.cluster.Apply(a)); err != nil || lost() {
		return err
	}
	return s.terminate(ctx, l, a.Terminate)
}

func (s *simulation) checkActions(a provisioning.Actions) error {
	for _, node := range a.DeleteNodes {
		if h := s.host(node.Name); h != nil && !h.dead {
			return fmt.Errorf("the Node of %s is deleted while it runs", h.Instance.ID)
		}
	}
	for i, pod := range slices.Concat(a.Evict, a.DeletePods) {
		if pod, deleted := s.pod(pod), i >= len(a.Evict); pod != nil && (deleted || isJob(pod)) && !s.host(pod.Spec.NodeName).doomed() {
			return fmt.Errorf("%s is stopped against its protection", pod.Name)
		}
	}
	if s.gangs != nil {
		return s.gangs.checkActions(a)
	}
	return nil
}

func (s *simulation) terminate(ctx context.Context, l *leader, proposals []provisioning.Termination) error {
	for _, pod := range s.cluster.Pods {
		h := s.host(pod.Spec.NodeName)
		if h == nil || h.doomed() || !slices.ContainsFunc(proposals, func(t provisioning.Termination) bool { return t.ProviderID == h.Instance.ProviderID }) {
			continue
		}
		// A pod that follows the drain onto its node cannot be waited for, unless a budget has long counted on it.
		readyFor := s.now().Sub(pod.Status.StartTime.Time) - s.cluster.PodStartup
		if chased := len(pod.Spec.Tolerations) > 0 && (!s.workloadOf(pod).budgeted || !running(pod) || readyFor <= maxStaleness+15*time.Second); !chased {
			return fmt.Errorf("%s is terminated under %s", h.Instance.ID, pod.Name)
		}
	}
	_ = l.Terminate(ctx, proposals) // One that fails is proposed again.
	return nil
}

// discoverHosts follows the truth of the cloud, whatever the operator was told.
func (s *simulation) discoverHosts() {
	if s.quiet && s.calm {
		return
	}
	machines := s.cloud.Machines()
	for _, h := range s.hosts {
		h.dead = !slices.ContainsFunc(machines, func(m fake.Machine) bool { return m.Instance.ID == h.Instance.ID })
	}
	for _, m := range machines {
		if s.host(m.Instance.HostName) != nil {
			continue
		}
		h := &simHost{Machine: m, registersAt: s.elapsed + s.upTo(40*time.Second)}
		switch {
		case m.Instance.Zone == s.brokenZone || s.chance(30):
			h.registersAt = 0
		case !s.chance(30):
			h.readyAt = h.registersAt + s.upTo(10*time.Second)
		}
		s.hosts, s.launchedAt = append(s.hosts, h), s.elapsed
	}
}

// retirement returns what the host's Node says of being given back.
func (s *simulation) retirement(h *simHost) string {
	if node := s.node(h); node != nil {
		return node.Annotations["fleetpack.io/retirement"]
	}
	return ""
}

func voluntary(retirement string) bool {
	return slices.ContainsFunc([]string{"Empty", "Underutilized", "Drifted", "Expired"}, func(reason string) bool {
		return strings.HasPrefix(retirement, `{"reason":"`+reason)
	})
}

// checkPool holds the pool to its disruption budget and its limit.
func (s *simulation) checkPool() error {
	marked, draining, staying := 0, 0, int64(0)
	for _, h := range s.hosts {
		record := s.retirement(h)
		if voluntary(record) {
			marked, draining = marked+1, draining+strings.Count(record, "drainingSince")
		}
		if !h.dead && !strings.HasPrefix(record, `{"reason"`) {
			staying++
		}
	}
	if limit, limited := s.pool.Limits[packing.ResourceNodes]; !limited || staying <= limit.Value() {
		s.overSince = s.elapsed
	}
	// The taint of a node that is kept after all may take a few rounds to lift.
	if marked <= s.budget {
		s.overBudgetSince = s.elapsed
	}
	switch {
	case draining > s.budget || s.elapsed-s.overBudgetSince > 2*time.Minute:
		return fmt.Errorf("%d nodes are tainted and %d draining under a budget of %d", marked, draining, s.budget)
	case s.elapsed-s.overSince > replacementTime:
		return fmt.Errorf("the pool has had too many nodes since %s, and now has %d", s.overSince, staying)
	}
	return nil
}

// unrest says why the cluster is not at rest, or returns "".
func (s *simulation) unrest() string {
	for _, pod := range s.cluster.Pods {
		if !running(pod) {
			return "pod " + pod.Name + " does not run"
		}
	}
	for _, h := range s.hosts {
		if h.dead || !h.ready || len(s.node(h).Spec.Taints) > 0 {
			return "host " + h.Instance.ID + " has leaked or is stuck"
		}
	}
	if len(s.ensure) > 0 && len(s.hosts) < s.ensure[0].Count {
		return "an ensured node is missing"
	}
	return ""
}
