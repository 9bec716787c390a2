package provisioning

import (
	"cmp"
	"hash/fnv"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/internal/eviction"
	"github.com/fleetpack/fleetpack/packing"
)

const (
	// vacancyLife is how long a moved pod's place waits for its successor, once the pod is gone.
	vacancyLife = 15 * time.Second
	// reportInterval is how often the same reason is reported again for a pod.
	reportInterval = 5 * time.Minute
)

// place is where a plan put a pod: one of our machines, or another's node.
type place struct {
	machine *machine
	node    string
}

func (p place) name() string {
	switch {
	case p.machine == nil:
		return p.node
	case !p.machine.staying():
		return ""
	case p.machine.instance == nil && p.machine.node != nil:
		return p.machine.node.Name
	}
	return p.machine.id
}

// podRecord is what we remember of a pod that needs a node.
type podRecord struct {
	uid   types.UID
	place place
	// offeredTo is the machine that we last proposed to bind the pod to.
	offeredTo *machine
	// movingFor is the controller of a pod that is running, and is to be evicted.
	movingFor types.UID
	// headroom is true for a pod that a template stands for.
	headroom bool

	launches   int
	launchedAt time.Time
	// launchedOn is the latest machine that was bought for the pod, and displacedAt
	// when the pod was first found to need another.
	launchedOn  *machine
	displacedAt time.Time

	reported   packing.ReasonCode
	reportedAt time.Time
}

// vacancy is the place of an evicted pod. Its successor has another name, and
// inherits the place, since a tight plan cannot be found twice.
type vacancy struct {
	controller types.UID
	pod        types.NamespacedName
	podUID     types.UID
	place      place
	seenAt     time.Time
}

func keyOf(pod *corev1.Pod) types.NamespacedName {
	return types.NamespacedName{Namespace: cmp.Or(pod.Namespace, metav1.NamespaceDefault), Name: pod.Name}
}

func controllerOf(pod *corev1.Pod) types.UID {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		return owner.UID
	}
	return ""
}

func (r *round) indexPods() {
	r.podByKey = make(map[types.NamespacedName]*corev1.Pod, len(r.snapshot.Cluster.Pods))
	r.podsOn = map[string][]*corev1.Pod{}
	// Whoever deletes a node of their own also finds room for its pods.
	abandoned := map[string]bool{}
	for _, node := range r.snapshot.Cluster.Nodes {
		if node != nil && node.DeletionTimestamp != nil && r.machineOf[node] == nil {
			abandoned[node.Name] = true
		}
	}
	for _, pod := range r.snapshot.Cluster.Pods {
		if pod == nil {
			continue
		}
		r.podByKey[keyOf(pod)] = pod
		nodeName := pod.Spec.NodeName
		if nodeName != "" {
			r.podsOn[nodeName] = append(r.podsOn[nodeName], pod)
		}
		if nodeName != "" && !abandoned[nodeName] || nodeName == "" && r.serves(pod) {
			r.visible = append(r.visible, pod)
		}
	}
	for node, m := range r.machineOf {
		if digest := digestOf(r.podsOn[node.Name]); digest != m.podsDigest || m.podsChangedAt.IsZero() {
			m.podsDigest, m.podsChangedAt = digest, r.now
		}
		if !m.held() && !r.elapsed(m.bornAt, r.options.JoinTimeout) && m.podsChangedAt.After(r.filledAt) {
			r.filledAt = m.podsChangedAt
		}
	}
}

// digestOf changes when a pod other than a daemon comes or goes.
func digestOf(pods []*corev1.Pod) (digest uint64) {
	for _, pod := range pods {
		if eviction.Needed(pod) {
			hash := fnv.New64a()
			hash.Write([]byte(pod.Namespace + "/" + pod.Name + "/" + string(pod.UID)))
			digest += hash.Sum64()
		}
	}
	return digest
}

func (r *round) serves(pod *corev1.Pod) bool {
	marked := pod.CreationTimestamp.IsZero() || slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse && c.Reason == corev1.PodReasonUnschedulable
	})
	return marked && slices.Contains(r.options.SchedulerNames, schedulerOf(pod)) && (r.options.Filter == nil || r.options.Filter(pod))
}

func schedulerOf(pod *corev1.Pod) string {
	return cmp.Or(pod.Spec.SchedulerName, corev1.DefaultSchedulerName)
}

// followPods drops the records of pods that need no node any more, and passes the
// places of evicted pods on.
func (r *round) followPods() {
	leaving := map[string]bool{}
	for _, name := range r.leavingNodes() {
		leaving[name] = true
	}
	var vacated []vacancy
	for key, record := range r.pods {
		pod := r.podByKey[key]
		switch {
		case record.headroom && pod == nil && len(r.snapshot.Templates) > 0:
			continue
		case len(r.podByKey) == 0 && record.place.machine != nil && r.booting(record.place.machine):
			continue // A snapshot with no pods may be a faulty one, and the plan is hard to find again.
		case pod == nil || pod.UID != record.uid || !eviction.Needed(pod):
			if record.movingFor != "" && record.place.name() != "" {
				vacated = append(vacated, vacancy{record.movingFor, key, record.uid, record.place, r.now})
			}
		case pod.Spec.NodeName == "" || leaving[pod.Spec.NodeName]:
			continue
		}
		delete(r.pods, key)
	}
	slices.SortFunc(vacated, func(a, b vacancy) int { return cmp.Compare(a.pod.String(), b.pod.String()) })
	r.vacancies = append(r.vacancies, vacated...)
	r.fillVacancies()
	maps.DeleteFunc(r.moved, func(_ types.UID, w *movedWorkload) bool {
		return r.elapsed(w.at, strandedWindow) && w.stranded.lapsed(r.now, strandedRests())
	})
}

func (r *round) fillVacancies() {
	if len(r.vacancies) == 0 {
		return
	}
	successors := map[types.UID][]*corev1.Pod{}
	for _, pod := range r.visible {
		if pod.Spec.NodeName == "" && eviction.Needed(pod) && r.placeOf(pod).name() == "" {
			successors[controllerOf(pod)] = append(successors[controllerOf(pod)], pod)
		}
	}
	var open []vacancy
	for _, v := range r.vacancies {
		if pod := r.podByKey[v.pod]; pod != nil && pod.UID == v.podUID {
			v.seenAt = r.now // A StatefulSet makes the successor only when the pod is gone.
		}
		waiting := successors[v.controller]
		switch {
		case v.place.name() == "" || r.elapsed(v.seenAt, vacancyLife):
		case len(waiting) > 0:
			r.assign(waiting[0], v.place)
			successors[v.controller] = waiting[1:]
		default:
			open = append(open, v)
		}
	}
	r.vacancies = open
}

func (p *Provisioner) recordOf(pod *corev1.Pod) *podRecord {
	key := keyOf(pod)
	if record := p.pods[key]; record == nil || record.uid != pod.UID {
		p.pods[key] = &podRecord{uid: pod.UID}
	}
	return p.pods[key]
}

func (p *Provisioner) placeOf(pod *corev1.Pod) place {
	if record := p.pods[keyOf(pod)]; record != nil && record.uid == pod.UID {
		return record.place
	}
	return place{}
}

func (r *round) assign(pod *corev1.Pod, to place) {
	record := r.recordOf(pod)
	record.place, record.headroom = to, r.podByKey[keyOf(pod)] == nil
	if pod.Spec.NodeName != "" {
		record.movingFor = controllerOf(pod)
	}
}

func (r *round) placeFor(node packing.ExistingNode) place {
	if m := cmp.Or(r.machines[node.ProviderID], r.machines["node/"+node.Name]); m != nil {
		return place{machine: m}
	}
	return place{node: node.Name}
}

func (r *round) assignExisting(existing []packing.ExistingNode) {
	for _, node := range existing {
		to := r.placeFor(node)
		for _, pod := range node.Pods {
			r.assign(pod, to)
		}
	}
}

func (r *round) assignments() map[types.NamespacedName]string {
	assignments := make(map[types.NamespacedName]string, len(r.pods))
	for key, record := range r.pods {
		if name := record.place.name(); name != "" {
			assignments[key] = name
		}
	}
	return assignments
}

// podsAwaiting returns the snapshot's pods that are meant for each machine.
func (r *round) podsAwaiting() map[*machine][]*corev1.Pod {
	awaiting := map[*machine][]*corev1.Pod{}
	for key, record := range r.pods {
		if pod := r.podByKey[key]; pod != nil && record.place.machine != nil {
			awaiting[record.place.machine] = append(awaiting[record.place.machine], pod)
		}
	}
	return awaiting
}

func (r *round) reportUnschedulable() {
	for _, left := range r.result.Unschedulable {
		record := r.recordOf(left.Pod)
		record.headroom = r.podByKey[keyOf(left.Pod)] == nil
		if record.reported != left.Reason.Code || r.elapsed(record.reportedAt, reportInterval) {
			record.reported, record.reportedAt = left.Reason.Code, r.now
			r.emit(Event{Kind: EventUnschedulable, Reason: string(left.Reason.Code), Message: left.Reason.String(), Pods: []*corev1.Pod{left.Pod}})
		}
	}
}
