package metrics

import (
	"cmp"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

// pending follows the pods that wait until they are bound.
type pending struct {
	pods, longest, unschedulable *prometheus.GaugeVec
	toBound                      *prometheus.HistogramVec
	followed                     map[podID]bool
}

// podID has the time of creation, since a StatefulSet uses its names again.
type podID struct {
	namespace, name string
	created         int64
}

func newPending(v *vectors) *pending {
	return &pending{
		pods:          v.gauge("fleetpack_pending_pods", "Pods that wait for a node, those whose node is on its way included.", "reason"),
		longest:       v.gauge("fleetpack_oldest_pending_pod_seconds", "Age of the oldest pod that waits for a node.", "reason"),
		unschedulable: v.gauge("fleetpack_unschedulable_pods", "Pods that the last round found no node for.", "reason"),
		toBound:       v.histogram("fleetpack_pod_pending_seconds", "Time from the creation of a pod that waited until it was bound, by its node's pool.", waitBuckets, "pool"),
	}
}

func (p *pending) start(pool string) { p.toBound.WithLabelValues(pool) }

func (p *pending) observe(round *Round) {
	status := &round.Status
	for _, left := range round.Result.Unschedulable {
		p.unschedulable.WithLabelValues(label(left.Reason.Code)).Inc()
	}
	waiting, longest := make(map[podID]bool, len(status.Waiting)), map[packing.ReasonCode]float64{}
	for _, pod := range status.Waiting {
		id := podID{pod.Namespace, pod.Name, pod.Since.Unix()}
		p.pods.WithLabelValues(label(pod.Code)).Inc()
		if !pod.Since.IsZero() {
			longest[pod.Code], waiting[id] = max(longest[pod.Code], seconds(pod.Since, status.Time)), true
			delete(p.followed, id)
		}
	}
	for code, age := range longest {
		p.longest.WithLabelValues(label(code)).Set(age)
	}
	left := p.followed
	if p.followed = waiting; len(left) > 0 {
		p.trace(left, status, round.Snapshot.Cluster.Pods)
	}
}

// trace finds what became of the pods that wait no longer. One that was deleted is not counted.
func (p *pending) trace(left map[podID]bool, status *provisioning.Status, pods []*corev1.Pod) {
	pools := make(map[string]string, len(status.Machines))
	for i := range status.Machines {
		pools[status.Machines[i].Node] = status.Machines[i].Pool
	}
	for _, pod := range pods {
		if pod == nil {
			continue
		}
		id := podID{cmp.Or(pod.Namespace, metav1.NamespaceDefault), pod.Name, pod.CreationTimestamp.Unix()}
		switch {
		case !left[id]:
		case pod.Spec.NodeName == "":
			p.followed[id] = true // It may be waiting for the victims of its preemption.
		default:
			p.toBound.WithLabelValues(label(pools[pod.Spec.NodeName])).Observe(seconds(pod.CreationTimestamp.Time, boundAt(pod, status.Time)))
		}
	}
}

func boundAt(pod *corev1.Pod, noticed time.Time) time.Time {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionTrue && !c.LastTransitionTime.IsZero() {
			return c.LastTransitionTime.Time
		}
	}
	return noticed
}
