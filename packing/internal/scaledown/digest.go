package scaledown

import (
	"cmp"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/eviction"
	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/internal/nodelabels"
	"github.com/fleetpack/fleetpack/packing/internal/compile"
	"github.com/fleetpack/fleetpack/packing/internal/rehearsal"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// digest is what scale-down reads from a compiled node, whatever the time.
type digest struct {
	poolName     string
	instanceType *instancetypes.InstanceType
	// offering is nil when the price is unknown.
	offering     *instancetypes.Offering
	poolDrift    string
	zone         string
	architecture instancetypes.Architecture
	// shunned counts the taints that ask pods to stay away, and steered those of them that are ours.
	shunned, steered int
	// daemons is what those take, whether or not they are there yet, and movable what the other pods take.
	allocatable, daemons, movable rehearsal.Size

	// evicted holds the pods that a drain evicts, and guarded those that could keep the node by themselves.
	evicted, guarded []*compile.Pod
	// covers has the disruption budgets of each evicted pod, once they have been looked up.
	covers []eviction.Cover
	// sketches has the evicted pods, largest first, and weight what evicting them costs, in ordinary pods.
	sketches []sketch
	weight   float64
	// booked is a job's pod that was admitted together with others, through a ProvisioningRequest, or nil.
	booked *compile.Pod
	// pinned is true if one of them is not to be evicted.
	pinned bool
	// lastArrival is when the last pod came, daemons aside.
	lastArrival time.Time
	// tangled is true if an evicted pod has a rule that reaches beyond its node, and
	// needsPartner if that is an affinity.
	tangled, needsPartner bool
}

func newDigest(n *compile.Node, supply *target.Supply) *digest {
	d := &digest{}
	for _, pod := range n.Residents.Pods {
		d.addPod(pod)
	}
	slices.SortStableFunc(d.sketches, func(a, b sketch) int { return cmp.Compare(b.size.MilliCPU, a.size.MilliCPU) })
	d.zone, d.architecture = n.Labels[corev1.LabelTopologyZone], instancetypes.Architecture(n.Labels[corev1.LabelArchStable])
	d.shunned, d.steered = lo.CountBy(n.Taints, func(t corev1.Taint) bool { return t.Effect == corev1.TaintEffectPreferNoSchedule }), nodelabels.Emptying(n.Taints)
	d.allocatable, d.movable = rehearsal.SizeOf(&n.Allocatable), rehearsal.SizeOf(&n.Residents.Requests).Minus(rehearsal.SizeOf(&n.Residents.Daemons))
	d.daemons = rehearsal.SizeOf(&n.Requested).Minus(d.movable)
	if n.Object == nil || !n.Owned {
		return d
	}
	labels := n.Object.Labels
	d.poolName = labels[instancetypes.LabelNodePool]
	pool := supply.Pool(d.poolName)
	if pool == nil {
		return d
	}
	if d.instanceType = pool.Catalog.Type(cmp.Or(labels[corev1.LabelInstanceTypeStable], labels[corev1.LabelInstanceType])); d.instanceType != nil {
		zone, capacityType := cmp.Or(labels[corev1.LabelTopologyZone], labels[corev1.LabelFailureDomainBetaZone]), labels[instancetypes.LabelCapacityType]
		for i := range d.instanceType.Offerings {
			o := &d.instanceType.Offerings[i]
			if o.Zone == zone && string(o.CapacityType) == capacityType && (d.offering == nil || o.Price < d.offering.Price) {
				d.offering = o
			}
		}
	}
	d.poolDrift = d.findPoolDrift(n.Object, pool)
	return d
}

func (d *digest) addPod(pod *compile.Pod) {
	object := pod.Object
	if eviction.Annotated(object) || pod.Drainable && (!pod.ComesBack || kube.RunsToCompletion(object)) {
		d.guarded, d.pinned = append(d.guarded, pod), d.pinned || pod.Drainable && !eviction.Permitted(object)
	}
	if pod.Drainable || !kube.PartOfNode(object) {
		d.lastArrival = latest(d.lastArrival, object.CreationTimestamp.Time, lo.FromPtr(object.Status.StartTime).Time)
	}
	if !pod.Drainable {
		return
	}
	if d.booked == nil && kube.RunsToCompletion(object) && kube.ConsumedRequest(object) != "" {
		d.booked = pod
	}
	d.evicted, d.sketches, d.weight = append(d.evicted, pod), append(d.sketches, sketchOf(pod)), d.weight+podWeight(pod)
	for _, c := range pod.Spec.TopologySpreadConstraints {
		d.tangled = d.tangled || c.WhenUnsatisfiable != corev1.ScheduleAnyway
	}
	for term := range kube.AffinityTerms(pod.Spec) {
		d.needsPartner = d.needsPartner || !term.Preferred && !term.Anti
		d.tangled = d.tangled || !term.Preferred && (!term.Anti || term.TopologyKey != corev1.LabelHostname)
	}
}

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

func (d *digest) price() instancetypes.Price {
	if d.offering == nil {
		return 0
	}
	return d.offering.Price
}

// demandOn returns what draining the node asks of the disruption budgets as they stand.
func (d *digest) demandOn(budgets eviction.Budgets) (demand eviction.Demand) {
	if d.covers == nil {
		d.covers = lo.Map(d.evicted, func(pod *compile.Pod, _ int) eviction.Cover { return budgets.Cover(pod.Object) })
		if !slices.ContainsFunc(d.covers, func(cover eviction.Cover) bool { return len(cover) > 0 }) {
			d.covers = []eviction.Cover{}
		}
	}
	for i, cover := range d.covers {
		if len(cover) > 0 {
			demand.Add(d.evicted[i].Object, cover)
		}
	}
	return demand
}
