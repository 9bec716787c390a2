package metrics_test

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
	"github.com/fleetpack/fleetpack/provisioning/operator/metrics"
)

var (
	general = packing.Pool{Name: "general", NodeClass: "default"}
	web     = fake.Workload{Name: "web", MilliCPU: 1000, MemoryMiB: 1024, OnePerNode: true}
	start   = time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)
)

func TestAWorkloadFromPendingToGone(t *testing.T) {
	pool := general
	pool.Limits = corev1.ResourceList{"nodes": resource.MustParse("10"), "memory": resource.MustParse("1Ti")}
	r := newRig(t, pool)
	r.Scale(web, 3)
	r.Advance(5 * time.Second)
	r.run(10 * time.Second)
	r.is(3, "pending_pods reason=Launching")
	r.is(3, "nodes pool=general capacity_type=spot phase=Launched")
	r.is(3, "launches_total pool=general capacity_type=spot")
	r.is(3*(5+2), "node_launch_seconds_sum pool=general")
	r.is(0, "terminations_total pool=general reason=PartialGang")
	r.is(0, "pod_pending_seconds_count")

	r.run(2 * time.Minute)
	assert.Empty(t, r.series("pending_pods"))
	assert.Empty(t, r.series("oldest_pending_pod_seconds"))
	r.is(3, "nodes")
	r.is(3, "nodes phase=Open")
	r.is(3, "node_ready_seconds_count pool=general")
	r.is(3, "pod_pending_seconds_count pool=general")
	// The fake's machines take 45 seconds, and a round follows a second after a change.
	assert.InDelta(t, 45, r.series("node_ready_seconds_sum")[0]/3, 2)
	assert.InDelta(t, 50, r.series("pod_pending_seconds_sum")[0]/3, 2)
	require.Positive(t, r.Bill())
	assert.Equal(t, []float64{r.Bill().Dollars()}, r.series("bill_dollars_per_hour pool=general capacity_type=spot"))
	r.is(0, "bill_dollars_per_hour capacity_type=on-demand")
	r.is(3, "pool_usage resource=nodes")
	r.is(1<<40, "pool_limit resource=memory")
	r.is(1, "pool_allowed_disruptions reason=Drifted")
	r.is(0, "pool_faulty")
	r.is(3, "blocked_nodes blocker=TooSoon")

	assert.Empty(t, r.series("bill_lower_bound_dollars_per_hour"))
	bound, err := r.provisioner.LowerBound(t.Context())
	require.NoError(t, err)
	r.Scale(web, 0)
	r.run(time.Second)
	r.is(bound.Cost.Price.Dollars(), "bill_lower_bound_dollars_per_hour")

	require.NoError(t, r.Settle(t.Context()))
	assert.Empty(t, r.series("nodes"))
	r.is(0, "bill_dollars_per_hour")
	r.is(3, "disruptions_total pool=general reason=Empty")
	r.is(3, "terminations_total pool=general reason=Empty")
	r.is(3, "events_total kind=Terminated pool=general reason=Empty")
	r.is(3, "node_leaving_seconds_count")
	r.is(0, "round_errors_total")
	r.is(0, "cloud_errors_total")
	r.is(float64(len(r.cloud.Calls(fake.Launch))), "cloud_call_seconds_count operation=Launch")
}

func TestAnInterruption(t *testing.T) {
	r := newRig(t, general)
	r.Scale(web, 1)
	r.run(2 * time.Minute)
	r.is(0, "disruptions_total reason=Interrupted")
	r.cloud.Interrupt(r.cloud.Machines()[0].Instance.ID, cloudprovider.InterruptionSpot)
	r.run(5 * time.Minute)
	r.is(1, "interruption_notices_total kind=SpotInterruption")
	r.is(1, "disruptions_total reason=Interrupted")
	r.is(1, "evictions_total pool=general reason=Interrupted result=Evicted")
	r.is(1, "evictions_total")
	r.is(2, "launches_total")
}

func TestAReplacementIsNoWait(t *testing.T) {
	pool := general
	pool.Disruption.ExpireAfter = time.Hour
	r := newRig(t, pool)
	r.Scale(web, 1)
	r.run(90 * time.Minute)
	r.is(1, "terminations_total reason=Expired")
	r.is(2, "node_ready_seconds_count")
	r.is(1, "node_launch_seconds_count")
}

func TestHeadroomIsNoWait(t *testing.T) {
	r := newRig(t, general)
	r.OnSnapshot = func(s *provisioning.Snapshot) {
		s.Templates = []packing.PodTemplate{{Name: "spare", Count: 1, Template: web.DaemonSet().Spec.Template}}
	}
	r.run(2 * time.Minute)
	r.is(1, "launches_total")
	r.is(0, "node_launch_seconds_count")
}

func TestARestartCountsNoOldNodeAgain(t *testing.T) {
	r := newRig(t, general)
	r.Scale(web, 2)
	r.run(time.Hour)
	r.restart(t)
	r.run(2 * time.Minute)
	r.is(2, "nodes phase=Open")
	r.is(r.Bill().Dollars(), "bill_dollars_per_hour")
	r.is(0, "launches_total")
	r.is(0, "node_ready_seconds_count")
}

func TestWhatKeepsANode(t *testing.T) {
	pool := general
	pool.Disruption.ExpireAfter = 10 * time.Minute
	r := newRig(t, pool)
	r.Scale(fake.Workload{MilliCPU: 100}, 2, func(pod *corev1.Pod) { pod.Annotations = map[string]string{"karpenter.sh/do-not-disrupt": "true"} })
	r.run(20 * time.Minute)
	r.is(1, "blocked_nodes pool=general reason=Expired blocker=Annotation")
}

func TestAShortageAndItsFallback(t *testing.T) {
	pool := general
	pool.Requirements = instancetypes.Requirements{{Key: instancetypes.LabelCapacityType, Operator: instancetypes.Exists}}
	r := newRig(t, pool)
	r.cloud.LimitQuota(cloudprovider.Scope{CapacityType: instancetypes.Spot}, 0)
	r.Scale(web, 2)
	r.run(5 * time.Second)
	refused := float64(len(r.cloud.Calls(fake.Launch)) - 1)
	require.Positive(t, refused)
	r.is(2*refused, "launch_failures_total pool=general error=Quota")
	r.is(refused, "cloud_errors_total operation=Launch error=Quota")
	r.is(2, "launches_total capacity_type=on-demand")
	r.is(float64(len(r.provisioner.Status().Avoided)), "avoidances reason=Quota")
}

func TestALostReplyIsNoFailedLaunch(t *testing.T) {
	r := newRig(t, general)
	r.cloud.LoseReply(fake.Launch, 1)
	r.Scale(web, 1)
	r.run(2 * time.Minute)
	r.is(1, "cloud_errors_total operation=Launch")
	r.is(0, "launch_failures_total")
	r.is(1, "launches_total")
}

func TestPodsAndPoolsThatGetNoNode(t *testing.T) {
	static := packing.Pool{Name: "static", NodeClass: "default", Replicas: new(3), Limits: corev1.ResourceList{"nodes": resource.MustParse("1")}}
	r := newRig(t, general, static)
	r.Scale(fake.Workload{MilliCPU: 1e7}, 2)
	r.run(10*time.Minute + time.Second)
	status := r.provisioner.Status()
	reason := " reason=" + string(status.Waiting[0].Code)
	r.is(2, "unschedulable_pods"+reason)
	r.is(2, "pending_pods"+reason)
	r.is(status.Time.Sub(start).Seconds(), "oldest_pending_pod_seconds"+reason)
	r.is(2, "missing_nodes")
	r.is(float64(status.Time.Unix()), "last_round_timestamp_seconds")

	r.Scale(fake.Workload{MilliCPU: 1e7}, 0)
	r.run(time.Minute)
	assert.Empty(t, r.series("unschedulable_pods"))
	r.is(0, "pod_pending_seconds_count")
}

func TestAPoolThatIsGoneLeavesNoSeries(t *testing.T) {
	r := newRig(t, general)
	r.Scale(web, 1)
	r.run(2 * time.Minute)
	r.Pools = []packing.Pool{{Name: "other", NodeClass: "default"}}
	r.run(time.Second)
	r.is(1, "pool_faulty pool=general")

	r.run(8 * time.Minute)
	assert.Empty(t, r.series("bill_dollars_per_hour pool=general"))
	r.is(1, "terminations_total pool=general")
	r.run(10 * time.Minute)
	assert.Empty(t, r.series("* pool=general"))
	r.is(1, "launches_total pool=other")

	r.Pools = append(r.Pools, general)
	r.run(time.Second)
	r.is(0, "launches_total pool=general")
}

func TestAStandbyHasNoGauges(t *testing.T) {
	s := newScraper(t)
	families, err := s.registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		assert.NotEqual(t, "GAUGE", family.GetType().String(), family.GetName())
	}
	s.is(0, "round_seconds_count")
}

func TestARoundThatCannotBeginChangesNoGauge(t *testing.T) {
	s := newScraper(t)
	s.metrics.ObserveRound(metrics.Round{Status: provisioning.Status{Time: start, Pools: []provisioning.PoolStatus{{Name: "p"}}}})
	s.metrics.ObserveRound(metrics.Round{Err: errors.New("no snapshot")})
	s.is(1, "round_errors_total")
	s.is(1, "round_seconds_count")
	s.is(0, "pool_faulty pool=p")
	s.is(float64(start.Unix()), "last_round_timestamp_seconds")
}

func TestWhatComesOfEvictions(t *testing.T) {
	s := newScraper(t)
	pod, pods := fake.Bind(web.Pods(1)[0], "n"), corev1.Resource("pods")
	for _, err := range []error{
		nil, nil, apierrors.NewTooManyRequests("budget", 0), apierrors.NewForbidden(pods, "web-0", errors.New("no")),
		apierrors.NewNotFound(pods, "web-0"), apierrors.NewConflict(pods, "web-0", errors.New("another UID")),
	} {
		s.metrics.ObserveEviction(pod, err)
	}
	s.metrics.ObserveDeletion(pod, nil)
	s.metrics.ObserveEviction(fake.Bind(pod, "unknown"), nil)
	round := metrics.Round{Status: provisioning.Status{Time: start.Add(time.Hour), Machines: []provisioning.MachineStatus{
		{ProviderID: "i", Node: "n", Pool: "p", Phase: provisioning.PhaseDraining, Reason: packing.DisruptionDrifted, LeavingSince: start},
	}}}
	s.metrics.ObserveRound(round)
	s.metrics.ObserveRound(round)
	for result, want := range map[string]float64{"Evicted": 2, "Refused": 1, "Failed": 1, "Deleted": 1} {
		s.is(want, "evictions_total pool=p reason=Drifted result="+result)
	}
	s.is(6, "evictions_total")
	s.is(3600, "oldest_leaving_node_seconds pool=p")

	s.metrics.ObserveEvent(provisioning.Event{Kind: provisioning.EventTerminated, Pool: "p", ProviderID: "i", Time: start.Add(2 * time.Hour)})
	s.is(7200, "node_leaving_seconds_sum pool=p")
}

func TestPendingTimeIsThatOfTheSamePod(t *testing.T) {
	s := newScraper(t)
	pods := fake.Workload{CreatedAt: start}.Pods(3)
	round := func(at time.Duration, waiting []*corev1.Pod, all ...*corev1.Pod) {
		status := provisioning.Status{Time: start.Add(at)}
		for _, pod := range waiting {
			status.Waiting = append(status.Waiting, provisioning.WaitingPod{Namespace: pod.Namespace, Name: pod.Name, Since: pod.CreationTimestamp.Time})
		}
		s.metrics.ObserveRound(metrics.Round{Status: status, Snapshot: provisioning.Snapshot{Cluster: packing.Cluster{Pods: all}}})
	}
	round(time.Second, pods, pods...)

	bound, namesake := fake.Bind(pods[0], "foreign"), fake.Bind(pods[1], "foreign")
	bound.Status.Conditions[0].LastTransitionTime = metav1.NewTime(start.Add(20 * time.Second))
	namesake.CreationTimestamp = metav1.NewTime(start.Add(30 * time.Second))
	round(time.Minute, nil, bound, namesake, pods[2], nil)
	s.is(1, "pod_pending_seconds_count pool=")
	s.is(20, "pod_pending_seconds_sum")

	round(2*time.Minute, nil, bound, namesake, fake.Bind(pods[2], "foreign"))
	s.is(2, "pod_pending_seconds_count")
	s.is(20+120, "pod_pending_seconds_sum")
}

func TestAPoolWhoseNameIsNotText(t *testing.T) {
	r := newRig(t, packing.Pool{Name: "a\xff", NodeClass: "default"})
	_ = r.Run(t.Context(), time.Second) // The round may name the pool in an error.
	r.metrics.ObserveEvent(provisioning.Event{Kind: provisioning.EventPoolPaused, Pool: "a\xff"})
	r.is(1, "pool_faulty pool=a\uFFFD")
}

func TestAScrapeSeesWholeRounds(t *testing.T) {
	s := newScraper(t)
	round := metrics.Round{Status: provisioning.Status{Time: start, Waiting: make([]provisioning.WaitingPod, 500)}}
	s.metrics.ObserveRound(round)
	var rounds sync.WaitGroup
	defer rounds.Wait()
	rounds.Go(func() {
		for range 300 {
			s.metrics.ObserveRound(round)
		}
	})
	for range 100 {
		s.is(500, "pending_pods")
	}
}

// BenchmarkObserveRound is the dear case: some pod has stopped waiting, so all are looked through.
func BenchmarkObserveRound(b *testing.B) {
	m, round := metrics.New(), metrics.Round{Status: provisioning.Status{Time: start}}
	round.Snapshot.Cluster.Pods = fake.Workload{CreatedAt: start}.Pods(30_000)
	round.Status.Waiting = []provisioning.WaitingPod{{Namespace: "default", Name: "app-0", Since: start}}
	m.ObserveRound(round)
	round.Status.Waiting = nil
	for _, pod := range round.Snapshot.Cluster.Pods[:1000] {
		round.Status.Machines = append(round.Status.Machines, provisioning.MachineStatus{
			Node: pod.Name, Pool: "p", Phase: provisioning.PhaseOpen, Blockers: []provisioning.MachineBlocker{{Code: packing.BlockedSaving}},
		})
	}
	for b.Loop() {
		m.ObserveRound(round)
	}
}
