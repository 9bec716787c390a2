package provisioning

import (
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/internal/catalog"
	"github.com/fleetpack/fleetpack/provisioning/internal/clock"
	"github.com/fleetpack/fleetpack/provisioning/internal/podindex"
)

const (
	// launchLimitRest is how long a pod that has reached its limit waits for one more node.
	launchLimitRest = time.Hour
	// settleQuiet is how long new nodes must get no pod before the scheduler is taken
	// to be done with them, and settleLimit the longest that a pod waits for that.
	settleQuiet = 3 * time.Second
	settleLimit = 30 * time.Second
	// reportInterval is how often the same reason is reported again for a pod.
	reportInterval = 5 * time.Minute

	restartMessage = "waiting until the cloud lists what an earlier process may have launched (see Options.ListingLag and FirstStart)"
)

// ration counts the nodes that each waiting pod has had, and says when it must not have another.
type ration struct {
	tallies map[podindex.ID]tally
	// spurned has the nodes that a pod could not use, though they were bought for it.
	spurned map[*machine]bool
}

type tally struct {
	launches   int
	launchedAt clock.Instant
	// latest is the last machine that was bought for the pod, and displacedAt
	// when the pod was first found to need another.
	latest      *machine
	displacedAt clock.Instant

	reported   packing.ReasonCode
	reportedAt clock.Instant
}

// waitlist holds the pods, and the templates by index, that no node may be bought for in this round.
type waitlist struct {
	pods      map[*corev1.Pod]packing.Reason
	templates map[int]packing.LeftOut
}

func newWaitlist() *waitlist {
	return &waitlist{map[*corev1.Pod]packing.Reason{}, map[int]packing.LeftOut{}}
}

func (w *waitlist) add(pods []*corev1.Pod, reason packing.Reason) {
	for _, pod := range pods {
		w.pods[pod] = reason
	}
}

// explain adds what waits to a plan.
func (w *waitlist) explain(plan *packing.Plan) {
	waiting := slices.Collect(maps.Values(w.templates))
	for pod, reason := range w.pods {
		waiting = append(waiting, packing.LeftOut{Pod: pod, Reason: reason})
	}
	slices.SortFunc(waiting, func(a, b packing.LeftOut) int { return podindex.Compare(a.Pod, b.Pod) })
	for _, left := range waiting {
		if left.Reason.Code == ReasonLaunchLimit {
			plan.Unschedulable = append(plan.Unschedulable, left)
		} else {
			plan.Skipped = append(plan.Skipped, left)
		}
	}
}

func newRation() *ration { return &ration{map[podindex.ID]tally{}, map[*machine]bool{}} }

func (r *ration) clone(twins twins) *ration {
	c := newRation()
	for id, t := range r.tallies {
		t.latest = twins.of(t.latest)
		c.tallies[id] = t
	}
	return c
}

func (r *ration) follow(v *view, leaving map[string]*machine) {
	maps.DeleteFunc(r.tallies, func(id podindex.ID, t tally) bool {
		return !v.needsNode(id, leaving) && (!v.podless() || t.latest == nil || !t.latest.booting(v))
	})
	if len(r.tallies) == 0 {
		r.tallies = map[podindex.ID]tally{}
	}
}

func (r *ration) update(pod *corev1.Pod, change func(*tally)) {
	t := r.tallies[podindex.IDOf(pod)]
	change(&t)
	r.tallies[podindex.IDOf(pod)] = t
}

func (r *ration) charge(v *view, p purchase) {
	for _, pod := range p.planned.Pods {
		r.update(pod, func(t *tally) { t.launches, t.launchedAt, t.latest, t.displacedAt = t.launches+1, v.Now, p.machine, 0 })
	}
}

// refund takes a machine off the count of its pods.
func (r *ration) refund(m *machine) {
	for id, t := range r.tallies {
		if t.latest == m {
			t.launches, t.latest = t.launches-1, nil
			r.tallies[id] = t
		}
	}
}

// withhold puts the plan's pods that must not have a new node on the list, and reports
// whether there were any. With everyone set, it also asks of those that got a place.
func (r *ration) withhold(v *view, out *report, fleet *tracker, plan *packing.Plan, list *waitlist, everyone bool) (found bool) {
	if len(plan.Nodes) == 0 {
		return false
	}
	var inherited []expectedNode
	for _, m := range fleet.inheritedBooting(v) {
		inherited = append(inherited, expect(v, m))
	}
	check := func(pods []*corev1.Pod, limited bool) {
		for _, pod := range pods {
			if pod = v.pods.Get(podindex.IDOf(pod)); pod == nil || list.pods[pod].Code != "" {
				continue
			}
			if code, message := r.reasonToWait(v, out, fleet, pod, limited, inherited); code != "" {
				list.add(append(v.fellows(v.pending, []*corev1.Pod{pod}), pod), packing.Reason{Code: code, Temporary: true, Message: message})
				found = true
			}
		}
	}
	for _, node := range plan.Nodes {
		check(node.Pods, len(v.pools[node.Pool].Limits) > 0)
		for _, pod := range node.Pods {
			if m := r.tallies[podindex.IDOf(pod)].latest; m != nil && m.phase == open && v.requestName(m.pool, m.intent.Request) == "" {
				r.spurned[m] = true
			}
		}
	}
	if found && everyone {
		check(plan.Order, false)
	}
	return found
}

// unused returns the spurned nodes that no other pod has used by the end of their time to join.
func (r *ration) unused(v *view, wanted func(*view) map[*machine]bool) (findings []finding) {
	maps.DeleteFunc(r.spurned, func(m *machine, _ bool) bool { return !m.staying() || m.occupied(v) })
	for _, m := range slices.SortedFunc(maps.Keys(r.spurned), compareMachines) {
		if m.node != nil && !v.blind && v.Now >= m.joinDeadline(v) && !m.vetoed(v) && !wanted(v)[m] {
			findings = append(findings, finding{machine: m, reason: DisruptionUnfit, cause: "the pods that it was bought for cannot use it"})
		}
	}
	return findings
}

// reasonToWait says why no node may be bought for the pod yet. limited is true for
// a pool with limits, which instances that are not listed yet may have used up.
func (r *ration) reasonToWait(v *view, out *report, fleet *tracker, pod *corev1.Pod, limited bool, inherited []expectedNode) (packing.ReasonCode, string) {
	created, t := pod.CreationTimestamp.Time, r.tallies[podindex.IDOf(pod)]
	// A new pod that needs a second node may have lost its first to an older pod, whose own is yet to be listed.
	exposed := limited || !created.After(v.Wall(fleet.startedAt)) || t.launches > 0
	if fleet.listedAt == 0 || !fleet.settled(v) && !created.IsZero() && exposed {
		out.wakeAt(fleet.startedAt.Add(v.options.ListingLag))
		return ReasonRestart, restartMessage
	}
	// The nodes that a gang has inherited wait for the others.
	if v.groups.Of(pod) == nil && slices.ContainsFunc(inherited, func(node expectedNode) bool { return node.mayBeFor(pod) }) {
		return ReasonRestart, "waiting for nodes that were launched before a restart"
	}
	if image := v.images.awaited(v, pod); image != "" {
		out.wakeIn(soon)
		return ReasonImageUnknown, fmt.Sprintf("waiting to learn the architectures of image %q", image)
	}
	// The pod has lost its place to the scheduler, which is still at work. One plan
	// for all that it strands is cheaper than one for each few.
	if m := t.latest; m != nil && m.staying() && m.node != nil && !m.held() && !v.Elapsed(fleet.filledAt, settleQuiet) {
		if t.displacedAt == 0 {
			t.displacedAt = v.Now
			r.tallies[podindex.IDOf(pod)] = t
		}
		if out.wakeAt(fleet.filledAt.Add(settleQuiet)); !v.Elapsed(t.displacedAt, settleLimit) {
			return ReasonSettling, "waiting for the scheduler to finish filling the new nodes"
		}
	}
	return t.limit(v)
}

// limit has a code if the pod has had all the nodes that it gets for now.
func (t tally) limit(v *view) (packing.ReasonCode, string) {
	if t.launches < v.options.MaxLaunchesPerPod || v.Elapsed(t.launchedAt, launchLimitRest) {
		return "", ""
	}
	return ReasonLaunchLimit, fmt.Sprintf("still pending after %s launched for it; the next is at %s",
		counted(t.launches, "node"), v.Format(t.launchedAt.Add(launchLimitRest)))
}

// withholdHeadroom puts on the list each template whose nodes keep turning out unfit
// for it, and reports whether the plan had one. Headroom needs a new node whenever
// real pods use the last, so only the launches that served nobody count.
func (r *ration) withholdHeadroom(v *view, fleet *tracker, plan *packing.Plan, list *waitlist) (found bool) {
	if len(v.templates) == 0 {
		return false
	}
	receiving := map[*machine]bool{}
	for _, node := range plan.Existing {
		m := placeFor(fleet, node).machine
		for _, pod := range node.Pods {
			if _, imagined := v.headroom[podindex.IDOf(pod)]; !imagined {
				receiving[m] = true
			} else if m != nil && m.progress == open {
				r.update(pod, func(t *tally) { t.launches = 0 })
			}
		}
	}
	for _, node := range plan.Nodes {
		for _, pod := range node.Pods {
			template, imagined := v.headroom[podindex.IDOf(pod)]
			t := r.tallies[podindex.IDOf(pod)]
			if !imagined || t.latest == nil {
				continue
			}
			if receiving[t.latest] || t.latest.occupied(v) {
				r.update(pod, func(t *tally) { t.launches = 0 })
			} else if code, message := t.limit(v); code != "" && list.templates[template].Pod == nil {
				list.templates[template], found = packing.LeftOut{Pod: pod, Reason: packing.Reason{Code: code, Temporary: true, Message: message}}, true
			}
		}
	}
	return found
}

// report emits an event for each unschedulable pod whose reason is new, or was last given long ago.
func (r *ration) report(v *view, out *report) {
	for _, left := range out.result.Unschedulable {
		if v.standIn(left.Pod) {
			continue
		}
		r.update(left.Pod, func(t *tally) {
			if t.reported != left.Reason.Code || v.Elapsed(t.reportedAt, reportInterval) {
				t.reported, t.reportedAt = left.Reason.Code, v.Now
				out.emit(Event{Kind: EventUnschedulable, Reason: string(left.Reason.Code), Message: left.Reason.String(), Pods: []*corev1.Pod{left.Pod}})
			}
		})
	}
}

// expectedNode is an inherited machine as it will be. Its pods are not on record.
type expectedNode struct {
	node   corev1.Node
	bornAt time.Time
	// known is false if we have nothing but the pool to go by.
	known bool
}

func expect(v *view, m *machine) expectedNode {
	expected := expectedNode{bornAt: v.Wall(m.bornAt)}
	expected.node.Labels = m.expectedLabels(v)
	if pool := v.pools[m.pool]; pool != nil {
		expected.node.Spec.Taints = pool.Taints
	}
	if t := m.instanceType(v); t != nil {
		expected.node.Status.Allocatable, expected.known = t.Allocatable, true
	}
	return expected
}

// mayBeFor reports whether the node can have been launched for the pod.
func (e expectedNode) mayBeFor(pod *corev1.Pod) bool {
	if pod.CreationTimestamp.After(e.bornAt.Add(clockSkew)) || !kube.ToleratesAll(pod.Spec.Tolerations, e.node.Spec.Taints) {
		return false
	}
	return !e.known || kube.Selects(pod, &e.node) && len(catalog.Shortfall(kube.Requests(pod), e.node.Status.Allocatable)) == 0
}
