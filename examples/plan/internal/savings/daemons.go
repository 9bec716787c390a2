package savings

import (
	"maps"
	"slices"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/kube"
)

// assumeDaemons adds a DaemonSet for the daemons and static pods that have none in the
// dump. Without it, new nodes would seem to have their room to spare.
func (c *cluster) assumeDaemons() {
	known := lo.Keyify(lo.Map(c.input.Cluster.DaemonSets, func(set *appsv1.DaemonSet, _ int) string { return kube.Name(set).String() }))
	type sighting struct {
		pod   *corev1.Pod
		name  string
		pools map[string]bool
	}
	seen := map[string]*sighting{}
	for _, m := range c.fleet {
		for i, pod := range m.daemons {
			w := workloadOf(pod)
			key := w.namespace + "/" + w.name
			if lo.HasKey(known, key) {
				continue
			}
			if seen[key] == nil {
				seen[key] = &sighting{pod, w.name, map[string]bool{}}
			}
			seen[key].pools[m.pool] = true
			if w.kind == staticPod {
				// Or its node would keep room for it twice.
				m.daemons[i] = new(*pod)
				m.daemons[i].OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet", Name: w.name, Controller: new(true)}}
			}
		}
	}
	inUse := lo.Uniq(lo.Map(c.fleet, func(m *machine, _ int) string { return m.pool }))
	c.assumedDaemons = slices.Sorted(maps.Keys(seen))
	for _, key := range c.assumedDaemons {
		s := seen[key]
		// A daemon's pod has its node's name in place of the set's affinity, so the pools stand in for that.
		spec := s.pod.Spec
		spec.NodeName, spec.Affinity = "", nil
		without := lo.Filter(inUse, func(pool string, _ int) bool { return !s.pools[pool] && lo.HasKey(c.kinds, pool) })
		if !lo.SomeBy(lo.Keys(s.pools), func(pool string) bool { return lo.HasKey(c.kinds, pool) }) {
			continue
		}
		if len(without) > 0 {
			spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
					{Key: instancetypes.LabelNodePool, Operator: corev1.NodeSelectorOpNotIn, Values: without},
				}}},
			}}}
		}
		c.input.Cluster.DaemonSets = append(slices.Clip(c.input.Cluster.DaemonSets), &appsv1.DaemonSet{
			ObjectMeta: metav1.ObjectMeta{Namespace: s.pod.Namespace, Name: s.name},
			Spec:       appsv1.DaemonSetSpec{Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: s.pod.Labels}, Spec: spec}},
		})
	}
}
