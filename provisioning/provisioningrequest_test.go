package provisioning_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

const (
	atomicClass = provisioning.ClassAtomicScaleUp
	checkClass  = provisioning.ClassCheckCapacity
)

var requestSeeds = flag.Int("request.seeds", 8, "the number of seeds for the property of ProvisioningRequests")

// worker takes a whole node of the one type that has a GPU.
func worker(name string) fake.Workload {
	return fake.Workload{Name: name, MilliCPU: 1000, Devices: map[corev1.ResourceName]int64{gpu: 1}}
}

func podSet(workload fake.Workload, count int) provisioning.PodSet {
	return provisioning.PodSet{TemplateName: workload.Name, Template: &workload.DaemonSet().Spec.Template, Count: count}
}

// ask adds a request. The pointer is good until the next.
func (r *rig) ask(name string, class provisioning.ProvisioningClass, sets ...provisioning.PodSet) *provisioning.ProvisioningRequest {
	r.requests = append(r.requests, provisioning.ProvisioningRequest{Name: name, UID: types.UID(name + r.Now().String()), CreatedAt: r.Now(), Class: class, PodSets: sets})
	return r.request(name)
}

func consuming(request string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Annotations = map[string]string{"autoscaling.x-k8s.io/consume-provisioning-request": request}
	}
}

// state returns the condition that Kueue would go by, and its reason.
func (r *rig) state(name string) string {
	conditions := r.request(name).Conditions
	require.Empty(r.t, metavalidation.ValidateConditions(conditions, nil))
	for _, kind := range []string{provisioning.ConditionFailed, provisioning.ConditionBookingExpired, provisioning.ConditionProvisioned} {
		if c := meta.FindStatusCondition(conditions, kind); c != nil {
			return lo.Ternary(c.Status == metav1.ConditionTrue, kind, "Waiting") + "/" + c.Reason
		}
	}
	return ""
}

func (r *rig) message(name, kind string) string {
	return meta.FindStatusCondition(r.request(name).Conditions, kind).Message
}

// idle leaves the rig with so many empty GPU nodes.
func (r *rig) idle(nodes int) {
	r.Scale(worker("filler"), nodes)
	r.run(2 * time.Minute)
	r.Scale(worker("filler"), 0)
}

func TestAnAtomicRequestFromKueue(t *testing.T) {
	for name, arrange := range map[string]func(*rig){
		"plain":      func(*rig) {},
		"hand-over":  func(r *rig) { r.options.HandOver = true; r.restart() },
		"plan first": func(r *rig) { r.planFirst = true },
		"lost reply": func(r *rig) { r.cloud.LoseReply(fake.Launch, 1, 2) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, withScaleDown())
			arrange(r)
			r.afterRound = func(result provisioning.Result) {
				assert.Empty(t, result.Actions.Bind)
				assert.Empty(t, slices.Concat(result.Unschedulable, result.Skipped))
			}
			leader := fake.Workload{Name: "leader", MilliCPU: 7000}
			r.ask("job", atomicClass, podSet(leader, 1), podSet(worker("job"), 4))
			r.run(35 * time.Second)
			assert.Equal(t, "Waiting/Provisioning", r.state("job"))
			assert.True(t, meta.IsStatusConditionTrue(r.request("job").Conditions, provisioning.ConditionAccepted))
			assert.Empty(t, r.Status().Waiting)

			r.run(8 * time.Minute)
			assert.Equal(t, "Provisioned/CapacityIsProvisioned", r.state("job"))
			assert.Equal(t, 5, r.instances(), "empty nodes that are booked stay")
			assert.Contains(t, fmt.Sprint(r.Status().Machines[0].Blockers), "booked for ProvisioningRequest default/job")

			r.Scale(worker("job"), 4, consuming("job"))
			r.run(10 * time.Second)
			assert.Equal(t, "Provisioned/CapacityIsProvisioned", r.state("job"), "the leader is yet to come")
			r.Scale(leader, 1, consuming("job"))
			r.run(10 * time.Second)
			assert.Equal(t, "BookingExpired/CapacityIsConsumed", r.state("job"))
			assert.Empty(t, r.Pending())
			assert.Equal(t, 5, r.bought())
			assert.LessOrEqual(t, r.writes, 4)
			assert.Empty(t, lo.FlatMap(r.events, func(e provisioning.Event, _ int) []*corev1.Pod { return e.Pods }), "no event names a pod that does not exist")
		})
	}
}

func TestAnAtomicRequestUsesFreeRoomFirst(t *testing.T) {
	r := newRig(t, provisioning.Options{})
	r.idle(3)
	r.ask("job", atomicClass, podSet(worker("job"), 4))
	r.run(2 * time.Minute)
	assert.Equal(t, "Provisioned/CapacityIsProvisioned", r.state("job"))
	assert.Equal(t, 4, r.bought())
}

func TestABookingEndsAfterTenMinutesWhateverRestarts(t *testing.T) {
	r := newRig(t, withScaleDown())
	r.ask("job", atomicClass, podSet(worker("job"), 2))
	r.run(time.Minute)
	since := meta.FindStatusCondition(r.request("job").Conditions, provisioning.ConditionProvisioned).LastTransitionTime.Time
	require.NoError(t, r.cloud.Revise("linux", instancetypes.AspectImage))
	for range 4 {
		r.restart()
		r.run(2 * time.Minute)
	}
	assert.Equal(t, []int{2, 2}, []int{r.instances(), r.bought()}, "not even drift takes booked room")

	r.run(10 * time.Minute)
	assert.Equal(t, "BookingExpired/CapacityReservationTimeExpired", r.state("job"))
	assert.Equal(t, 10*time.Minute, meta.FindStatusCondition(r.request("job").Conditions, provisioning.ConditionBookingExpired).LastTransitionTime.Sub(since))
	assert.Zero(t, r.instances())
}

func TestARestartAtAnyMomentBuysNoSecondSet(t *testing.T) {
	for _, after := range []time.Duration{1, 10, 31, 44, 46, 48} {
		r := newRig(t, withScaleDown())
		r.cloud.LagListing(20 * time.Second)
		r.ask("job", atomicClass, podSet(worker("job"), 3))
		r.run(after * time.Second)
		r.restart()
		r.run(3 * time.Minute)
		assert.Equal(t, "Provisioned/CapacityIsProvisioned", r.state("job"), after)
		assert.Equal(t, 3, r.bought(), after)
	}
}

func TestBookedRoomGoesToNoOtherRequest(t *testing.T) {
	for _, restart := range []bool{false, true} {
		r := newRig(t, provisioning.Options{})
		r.idle(3)
		r.ask("z-first", checkClass, podSet(worker("z"), 2))
		r.Advance(time.Second)
		r.ask("check", checkClass, podSet(worker("check"), 2))
		r.run(time.Minute)
		assert.Equal(t, "Provisioned/CapacityIsFound", r.state("z-first"))

		if restart {
			r.restart()
		}
		r.ask("atomic", atomicClass, podSet(worker("atomic"), 2))
		r.run(3 * time.Minute)
		assert.Equal(t, "Waiting/CapacityIsNotFound", r.state("check"))
		assert.Equal(t, "Provisioned/CapacityIsProvisioned", r.state("atomic"))
		assert.Equal(t, 4, r.bought())

		r.run(8 * time.Minute)
		assert.Equal(t, "Provisioned/CapacityIsFound", r.state("check"), "the first booking has run out")
	}
}

func TestABookingKeepsWhatIsLeftOfItsRoom(t *testing.T) {
	for lost := range 3 {
		r := newRig(t, withScaleDown())
		r.ask("job", atomicClass, podSet(worker("job"), 3))
		r.run(2 * time.Minute)
		r.Scale(worker("thief"), 1, func(pod *corev1.Pod) {
			pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: r.Nodes[lost].Name}
		})
		r.ask("check", checkClass, podSet(worker("check"), 1))
		r.run(7 * time.Minute)
		assert.Equal(t, "Waiting/CapacityIsNotFound", r.state("check"), lost)
		assert.Equal(t, []int{3, 3}, []int{r.bought(), r.instances()}, lost)
	}
}

func TestACheckTakesNoRoomFromARequestThatWaitsForNodes(t *testing.T) {
	r := newRig(t, provisioning.Options{})
	r.idle(2)
	r.ask("job", atomicClass, podSet(worker("job"), 3))
	r.ask("check", checkClass, podSet(worker("check"), 1))
	r.run(2 * time.Minute)
	assert.Equal(t, []string{"Provisioned/CapacityIsProvisioned", "Waiting/CapacityIsNotFound"}, []string{r.state("job"), r.state("check")})
}

func TestAnAtomicRequestMovesToTheZoneThatHasAllOfIt(t *testing.T) {
	r := newRig(t, provisioning.Options{})
	r.cloud.LimitCapacity(cloudprovider.Scope{Zone: "a"}, 5)
	set := podSet(worker("job"), 8)
	set.Template.Annotations = map[string]string{"fleetpack.io/gang-topology-key": corev1.LabelTopologyZone}
	r.ask("job", atomicClass, set)
	r.run(2 * time.Minute)
	assert.Equal(t, "Provisioned/CapacityIsProvisioned", r.state("job"))
	assert.Equal(t, map[string]int{"b": 8}, lo.CountValuesBy(r.cloud.Machines(), func(m fake.Machine) string { return m.Instance.Zone }))
}

func TestANodeThatFailsToJoinIsReplacedBeforeARequestIsProvisioned(t *testing.T) {
	r := newRig(t, withScaleDown())
	r.Kubelet = func(m fake.Machine) *corev1.Node {
		return lo.Ternary(strings.HasSuffix(m.Instance.ID, "02"), nil, m.Node(fake.Ready, r.Now()))
	}
	r.ask("job", atomicClass, podSet(worker("job"), 3))
	r.run(4 * time.Minute)
	assert.Equal(t, "Waiting/Provisioning", r.state("job"))
	r.run(8 * time.Minute)
	assert.Equal(t, "Provisioned/CapacityIsProvisioned", r.state("job"))
	assert.Equal(t, []int{4, 3}, []int{r.bought(), r.instances()})
}

func TestACheckOfCapacityLaunchesNothing(t *testing.T) {
	r := newRig(t, provisioning.Options{})
	r.idle(1)
	r.ask("patient", checkClass, podSet(worker("a"), 3))
	r.ask("once", checkClass, podSet(worker("b"), 2)).Parameters = map[string]string{"noRetry": "true"}
	r.ask("brief", checkClass, podSet(worker("c"), 2)).Parameters = map[string]string{"ValidUntilSeconds": "90"}
	r.run(5 * time.Minute)
	assert.Equal(t, []string{"Waiting/CapacityIsNotFound", "Failed/CapacityIsNotFound", "Failed/Expired"}, []string{r.state("patient"), r.state("once"), r.state("brief")})
	assert.Equal(t, "running nodes have no room for 2 pods of the request", r.message("patient", provisioning.ConditionProvisioned))
	assert.Equal(t, 1, r.bought())

	r.Advance(7 * 24 * time.Hour)
	r.run(time.Second)
	assert.Equal(t, "Failed/Expired", r.state("patient"))
}

func TestACheckOfCapacityCountsNoNodeThatIsStillStarting(t *testing.T) {
	r := newRig(t, provisioning.Options{})
	r.Scale(web(500), 1)
	r.ask("check", checkClass, podSet(fake.Workload{Name: "check", MilliCPU: 1000}, 1))
	r.run(40 * time.Second)
	assert.Equal(t, "Waiting/CapacityIsNotFound", r.state("check"))
	r.run(time.Minute)
	assert.Equal(t, "Provisioned/CapacityIsFound", r.state("check"))
	assert.Equal(t, 11*cent, r.Bill())
}

func TestALongQueueOfChecksIsServedInOrder(t *testing.T) {
	r := newRig(t, provisioning.Options{})
	r.idle(12)
	for i := range 20 {
		r.ask(fmt.Sprint("job", 30-i), checkClass, podSet(worker("job"), 1)).CreatedAt = r.Now().Add(time.Duration(i-60) * time.Second)
	}
	r.run(10 * time.Second)
	for i, request := range r.requests {
		assert.Equal(t, lo.Ternary(i < 12, "Provisioned/CapacityIsFound", "Waiting/CapacityIsNotFound"), r.state(request.Name))
	}
}

func TestRequestsBeyondTheLimitOnPodsQueue(t *testing.T) {
	r := newRig(t, provisioning.Options{})
	r.ask("vast", atomicClass, slices.Repeat([]provisioning.PodSet{podSet(worker("vast"), 10_000)}, 10)...)
	r.Advance(time.Second)
	r.ask("small", atomicClass, podSet(worker("small"), 1))
	r.run(time.Minute)
	assert.Equal(t, []string{"Waiting/Queued", "Provisioned/CapacityIsProvisioned"}, []string{r.state("vast"), r.state("small")})

	r.request("vast").PodSets = []provisioning.PodSet{podSet(worker("vast"), 1)}
	r.run(time.Minute)
	assert.Equal(t, "Provisioned/CapacityIsProvisioned", r.state("vast"))
}

func TestConsumersAreNeverStranded(t *testing.T) {
	for name, c := range map[string]struct {
		arrange func(*rig)
		bought  int
	}{
		"others took some room": {func(r *rig) { r.Scale(worker("thief"), 1) }, 4},
		"a node was lost":       {func(r *rig) { require.NoError(r.t, r.cloud.Reclaim(r.cloud.Machines()[0].Instance.ID)) }, 4},
		"the booking ran out":   {func(r *rig) { r.run(30 * time.Minute) }, 6},
		"the request is gone":   {func(r *rig) { r.requests = nil; r.run(20 * time.Minute) }, 6},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, withScaleDown())
			r.ask("job", atomicClass, podSet(worker("job"), 3))
			r.run(2 * time.Minute)
			c.arrange(r)
			r.run(2 * time.Minute)
			assert.Equal(t, 3, r.bought(), "nothing is bought twice for pods that may never come")
			r.Scale(worker("job"), 3, consuming("job"))
			r.run(2 * time.Minute)
			assert.Empty(t, r.Pending())
			assert.Equal(t, c.bought, r.bought())
		})
	}
}

func TestConsumersThatComeEarlyWaitForTheirRequest(t *testing.T) {
	r := newRig(t, withScaleDown())
	r.ask("job", atomicClass, podSet(worker("job"), 3))
	r.Scale(worker("job"), 3, func(pod *corev1.Pod) {
		pod.Annotations = map[string]string{"cluster-autoscaler.kubernetes.io/consume-provisioning-request": "job"}
	})
	r.ask("check", checkClass, podSet(worker("check"), 1)).Parameters = map[string]string{"ValidUntilSeconds": "300"}
	r.run(10 * time.Second)
	assert.Equal(t, provisioning.ReasonProvisioningRequest, r.Status().Waiting[0].Code)
	r.Scale(worker("late"), 1, consuming("check"))
	r.run(2 * time.Minute)
	assert.Equal(t, "BookingExpired/CapacityIsConsumed", r.state("job"))
	assert.Equal(t, []int{3, 1}, []int{r.bought(), len(r.Pending())})

	r.run(5 * time.Minute)
	assert.Equal(t, []int{4, 0}, []int{r.bought(), len(r.Pending())}, "the pod of a request that has failed is served like any other")
}

// The scheduler may mark a pod just before a node opens, and try it again only later.
func TestAMarkedConsumerTakesTheBookedRoom(t *testing.T) {
	r := newRig(t, provisioning.Options{})
	r.ask("job", atomicClass, podSet(worker("job"), 2))
	r.run(2 * time.Minute)
	snapshot := r.Snapshot()
	snapshot.Cluster.Pods = worker("job").Pods(2)
	snapshot.Cluster.Pods[1].Status.Conditions = nil // A gang's scheduler marks only one.
	lo.ForEach(snapshot.Cluster.Pods, func(pod *corev1.Pod, _ int) { consuming("job")(pod) })
	r.ask("next", atomicClass, podSet(worker("next"), 1))
	result := lo.Must(r.Provision(t.Context(), snapshot))
	require.Len(t, result.Launched, 1)
	assert.True(t, strings.HasPrefix(result.Launched[0].Planned.Pods[0].Name, "next:"))
}

func TestTheNodesOfARequestThatComesToNothingAreGivenBack(t *testing.T) {
	for name, end := range map[string]func(*rig){
		"deleted": func(r *rig) { r.requests = nil },
		"expired": func(r *rig) { r.request("job").Parameters = map[string]string{"ValidUntilSeconds": "20"} },
	} {
		for idle, pods := range []int{1, 3} {
			r := newRig(t, provisioning.Options{})
			r.idle(idle)
			r.ask("job", atomicClass, podSet(worker("job"), pods))
			r.run(10 * time.Second)
			end(r)
			r.run(2 * time.Minute)
			assert.Equal(t, []int{pods, idle}, []int{r.bought(), r.instances()}, "%s: only a node that was there before stays", name)
		}
	}
}

func TestRequestsThatAreWrong(t *testing.T) {
	set := podSet(worker("job"), 1)
	negative := podSet(fake.Workload{Name: "negative", MilliCPU: -1}, 1)
	for message, request := range map[string]provisioning.ProvisioningRequest{
		"spec.podSets has 0 entries":          {},
		"spec.podSets has 33 entries":         {PodSets: slices.Repeat([]provisioning.PodSet{set}, 33)},
		"spec.podSets[1].count is 0":          {PodSets: []provisioning.PodSet{set, podSet(worker("job"), 0)}},
		"spec.podSets[0].count is 2000000000": {PodSets: []provisioning.PodSet{podSet(worker("job"), 2_000_000_000)}},
		"has 114688 pods in all":              {PodSets: slices.Repeat([]provisioning.PodSet{podSet(worker("job"), 16384)}, 7)},
		`ValidUntilSeconds is "1h"`:           {PodSets: []provisioning.PodSet{set}, Parameters: map[string]string{"ValidUntilSeconds": "1h"}},
		`noRetry is "never"`:                  {PodSets: []provisioning.PodSet{set}, Parameters: map[string]string{"noRetry": "never"}},
		"negative":                            {PodSets: []provisioning.PodSet{set, negative}},
	} {
		for _, class := range []provisioning.ProvisioningClass{atomicClass, checkClass} {
			r := newRig(t, provisioning.Options{})
			r.ask("job", class, request.PodSets...).Parameters = request.Parameters
			r.Scale(web(500), 1)
			r.run(time.Minute)
			require.Equal(t, "Failed/InvalidRequest", r.state("job"), message)
			assert.Contains(t, r.message("job", provisioning.ConditionFailed), message)
			assert.Equal(t, []int{1, 0}, []int{r.bought(), len(r.Pending())}, message)
		}
	}

	r := newRig(t, provisioning.Options{})
	r.ask("job", atomicClass, set)
	r.ask("job", atomicClass, set)
	r.ask("", atomicClass, set)
	result, err := r.Provision(t.Context(), r.Snapshot())
	require.ErrorContains(t, err, "default/job is listed twice")
	require.ErrorContains(t, err, "ProvisioningRequests[2] has no name")
	assert.Len(t, result.Launched, 1)
}

func TestARequestWaitsForItsTemplates(t *testing.T) {
	r := newRig(t, provisioning.Options{})
	r.ask("late", atomicClass, provisioning.PodSet{TemplateName: "late", Count: 1})
	r.ask("never", atomicClass, podSet(worker("job"), 1), provisioning.PodSet{TemplateName: "typo", Count: 1})
	r.ask("theirs", "queued-provisioning.gke.io", podSet(worker("job"), 1))
	r.run(time.Minute)
	assert.Equal(t, "Waiting/TemplateNotFound", r.state("late"))

	gated := podSet(worker("late"), 1)
	gated.Template.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "kueue.x-k8s.io/admission"}}
	gated.Template.Labels["kueue.x-k8s.io/pod-group-name"] = "group"
	r.request("late").PodSets = []provisioning.PodSet{gated}
	r.run(6 * time.Minute)
	assert.Equal(t, "Provisioned/CapacityIsProvisioned", r.state("late"))
	assert.Equal(t, `spec.podSets[1]: there is no PodTemplate "typo"`, r.message("never", provisioning.ConditionFailed))
	assert.Empty(t, r.request("theirs").Conditions)
	assert.Equal(t, 1, r.bought())
}

func TestAMissCostsNothing(t *testing.T) {
	for name, arrange := range map[string]func(*rig){
		"shortage":   func(r *rig) { r.cloud.LimitCapacity(cloudprovider.Scope{}, 5) },
		"plan first": func(r *rig) { r.cloud.LimitCapacity(cloudprovider.Scope{}, 5); r.planFirst = true },
		"limit":      func(r *rig) { r.Pools[0].Limits = corev1.ResourceList{gpu: resource.MustParse("5")} },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, provisioning.Options{})
			arrange(r)
			r.ask("job", atomicClass, podSet(worker("job"), 8))
			r.run(30 * time.Minute)
			assert.Equal(t, "Waiting/CapacityIsNotFound", r.state("job"))
			assert.Zero(t, r.instances())
			assert.Less(t, r.Spent(), 0.05)

			r.cloud.Heal()
			r.Pools = []packing.Pool{onDemandPool("general")}
			r.run(25 * time.Minute)
			assert.True(t, meta.IsStatusConditionTrue(r.request("job").Conditions, provisioning.ConditionProvisioned))
			assert.Equal(t, 8, r.instances())
		})
	}
}

func TestTwoRequestsUnderALimitNeverGetHalfEach(t *testing.T) {
	r := newRig(t, provisioning.Options{})
	r.Pools[0].Limits = corev1.ResourceList{gpu: resource.MustParse("6")}
	r.ask("b", atomicClass, podSet(worker("b"), 4))
	r.Advance(time.Second)
	r.ask("a", atomicClass, podSet(worker("a"), 4))
	r.run(5 * time.Minute)
	assert.Equal(t, []string{"Provisioned/CapacityIsProvisioned", "Waiting/CapacityIsNotFound"}, []string{r.state("b"), r.state("a")}, "the older wins")
	assert.Equal(t, 4, r.bought())
}

// A queue makes each job's pods some time after its request is provisioned. Whatever is
// lost or restarted in between, they find their room at once, and the bill ends at nothing.
func TestProvisionedRequestsHaveTheirRoom(t *testing.T) {
	for seed := range uint64(*requestSeeds) {
		random := rand.New(rand.NewPCG(seed, 2))
		r := newRig(t, provisioning.Options{HandOver: seed%2 == 0, ScaleDown: &packing.ScaleDownOptions{}})
		r.planFirst, r.loseWrite = seed%4 == 3, func() bool { return random.IntN(4) == 0 }
		r.Pools[0].Limits = corev1.ResourceList{gpu: resource.MustParse("8")}
		running, admitted := map[string]int{}, 0
		for step := range 60 {
			if step < 30 && random.IntN(3) == 0 {
				name := fmt.Sprint("job", step)
				r.ask(name, lo.Ternary(random.IntN(3) == 0, checkClass, atomicClass), podSet(worker(name), 1+random.IntN(4)))
			}
			if random.IntN(8) == 0 {
				r.restart()
			}
			r.run(time.Duration(5+random.IntN(55)) * time.Second)
			for _, request := range slices.Clone(r.requests) {
				name := request.Name
				if since, started := running[name]; started && step > since+4 {
					r.Scale(worker(name), 0)
					r.requests = slices.DeleteFunc(r.requests, func(other provisioning.ProvisioningRequest) bool { return other.Name == name })
				} else if !started && strings.HasPrefix(r.state(name), "Provisioned") && random.IntN(2) == 0 {
					r.Scale(worker(name), request.PodSets[0].Count, consuming(name))
					r.Advance(0)
					require.Empty(t, r.Pending(), "seed %d, step %d: %s", seed, step, name)
					running[name], admitted = step, admitted+1
				}
			}
		}
		require.Positive(t, admitted, "seed %d", seed)
		r.requests, r.Pods = nil, nil
		r.run(time.Hour)
		require.Zero(t, r.instances(), "seed %d", seed)
	}
}

func TestReadProvisioningRequest(t *testing.T) {
	const object = `
apiVersion: autoscaling.x-k8s.io/v1
kind: ProvisioningRequest
metadata: {name: job, namespace: ml, uid: u-1, resourceVersion: "7", creationTimestamp: "2030-01-01T00:00:00Z"}
spec:
  provisioningClassName: check-capacity.autoscaling.x-k8s.io
  parameters: {noRetry: "true"}
  podSets: [{podTemplateRef: {name: workers}, count: 8}, {podTemplateRef: {name: absent}, count: 1}]
status:
  conditions: [{type: Theirs, status: "True", reason: Kept, message: "", lastTransitionTime: "2030-01-01T00:00:00Z"}]
`
	workers := &corev1.PodTemplate{Template: *podSet(worker("job"), 1).Template}
	read := func(text string) (provisioning.ProvisioningRequest, error) {
		var u unstructured.Unstructured
		require.NoError(t, yaml.Unmarshal([]byte(text), &u))
		return provisioning.ReadProvisioningRequest(&u, func(name types.NamespacedName) *corev1.PodTemplate {
			return lo.Ternary(name.String() == "ml/workers", workers, nil)
		})
	}
	request, err := read(object)
	require.NoError(t, err)
	assert.Equal(t, []provisioning.PodSet{{TemplateName: "workers", Template: &workers.Template, Count: 8}, {TemplateName: "absent", Count: 1}}, request.PodSets)
	assert.Equal(t, []any{checkClass, types.UID("u-1"), "true", int64(1893456000)}, []any{request.Class, request.UID, request.Parameters["noRetry"], request.CreatedAt.Unix()})

	r := newRig(t, provisioning.Options{})
	r.requests = append(r.requests, request)
	assert.JSONEq(t, `{"metadata": {"resourceVersion": "7"}, "status": {"conditions": [
		{"type": "Theirs", "status": "True", "reason": "Kept", "message": "", "lastTransitionTime": "2030-01-01T00:00:00Z"},
		{"type": "Accepted", "status": "True", "reason": "Accepted", "message": "the request is being served", "lastTransitionTime": "2030-01-01T00:00:00Z"},
		{"type": "Provisioned", "status": "False", "reason": "TemplateNotFound", "message": "spec.podSets[1]: there is no PodTemplate \"absent\"", "lastTransitionTime": "2030-01-01T00:00:00Z"}
	]}}`, string(lo.Must(r.Provision(t.Context(), r.Snapshot())).Actions.UpdateRequests[0].Patch()))

	_, err = read(strings.Replace(object, "count: 8", "count: eight", 1))
	require.ErrorContains(t, err, "ml/job")
	require.ErrorContains(t, err, "spec.podSets.count")
	_, err = read(strings.Replace(object, "kind: ProvisioningRequest", "kind: CapacityBuffer", 1))
	require.ErrorContains(t, err, `is a "CapacityBuffer"`)
	_, err = provisioning.ReadProvisioningRequest(nil, nil)
	require.Error(t, err)
}
