package compile

import (
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing/internal/constraint"
	"github.com/fleetpack/fleetpack/packing/internal/device"
	"github.com/fleetpack/fleetpack/packing/internal/reason"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// Needs is all that a pod asks of a node and of its neighbours, but for its size.
type Needs struct {
	// Conditions must all hold, and Tolerations match the taints.
	Conditions  target.Conditions
	Tolerations []corev1.Toleration
	// Reach holds the targets that pass every check which depends on no other pod.
	Reach       *target.Set
	Preferences Preferences
	// Equipped holds the targets with the devices that the pod claims, and Unequipped describes the others.
	Equipped   *target.Set
	Unequipped string
	// Worse holds the targets that an optional move must avoid, since the pod prefers its own node.
	Worse *target.Set
	// Ranking orders the nodes that are there, heaviest first. Unlike a preference, it never costs money.
	Ranking []*target.Set

	id int
	// pod is the first with these needs.
	pod *Pod
	// fault is set for a pod that no plan can place.
	fault *reason.Reason
	// selectors is the number of conditions that come from the node selector and
	// node affinity, which is all that a topology spread honours.
	selectors int
	// preferred holds the preferred node affinity, heaviest first.
	preferred []instancetypes.Requirements
	weights   []int32
	held      []*constraint.Constraint
	demand    *device.Demand
}

// Preferences is how a pod chooses among the targets that it could use.
type Preferences struct {
	// Hardware holds the ordinary offerings, and the special ones that the pod names.
	Hardware *target.Set
	// Preferred is ordered heaviest first.
	Preferred []*target.Set
}

// selectorOf reads a node selector and required node affinity.
func selectorOf(spec *corev1.PodSpec) (conditions target.Conditions) {
	for _, key := range slices.Sorted(maps.Keys(spec.NodeSelector)) {
		conditions = conditions.With(reason.NodeSelector, "", target.AnyOf{{target.LabelIs(key, spec.NodeSelector[key])}})
	}
	if affinity := nodeAffinityOf(spec); affinity != nil && affinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		conditions = conditions.With(reason.NodeSelector, "", target.ReadSelector(affinity.RequiredDuringSchedulingIgnoredDuringExecution))
	}
	return conditions
}

func nodeAffinityOf(spec *corev1.PodSpec) *corev1.NodeAffinity {
	if spec.Affinity == nil {
		return nil
	}
	return spec.Affinity.NodeAffinity
}

// ask adds to asks.Key every field that newNeeds reads. It returns the architectures that
// suit all the pod's images, or nil if none of the images is listed.
func ask(spec *corev1.PodSpec, images map[string][]instancetypes.Architecture, asks *constraint.Asks) (architectures []string) {
	key := asks.Key.Labels(spec.NodeSelector).Message(spec.OS).Message(nodeAffinityOf(spec)).Number(int64(len(spec.Tolerations)))
	for i := range spec.Tolerations {
		key = key.Message(&spec.Tolerations[i])
	}
	for container := range kube.Containers(spec) {
		if listed, known := images[container.Image]; known {
			names := lo.Map(listed, func(a instancetypes.Architecture, _ int) string { return string(a) })
			if architectures != nil {
				names = lo.Intersect(architectures, names)
			}
			architectures = append([]string{}, slices.Sorted(slices.Values(names))...)
		}
	}
	asks.Key = key.Flag(architectures != nil).Texts(architectures)
	return architectures
}

func newNeeds(pod *Pod, architectures []string, further target.Conditions) *Needs {
	spec := pod.Spec
	n := &Needs{pod: pod, Conditions: selectorOf(spec), Tolerations: spec.Tolerations}
	if err := n.Conditions.Validate(); err != nil {
		n.invalid(fmt.Errorf("nodeAffinity: %w", err))
	}
	if n.selectors = len(n.Conditions); spec.OS != nil {
		n.Conditions = n.Conditions.With(reason.NodeSelector, "spec.os", target.AnyOf{{target.LabelIs(corev1.LabelOSStable, string(spec.OS.Name))}})
	}
	if architectures != nil {
		n.Conditions = n.Conditions.With(reason.NodeSelector, "its images", target.AnyOf{{target.LabelIs(corev1.LabelArchStable, architectures...)}})
	}
	n.Conditions = append(n.Conditions, further...)
	if affinity := nodeAffinityOf(spec); affinity != nil {
		heavier := func(a, b corev1.PreferredSchedulingTerm) int { return int(b.Weight) - int(a.Weight) }
		for _, term := range slices.SortedStableFunc(slices.Values(affinity.PreferredDuringSchedulingIgnoredDuringExecution), heavier) {
			n.preferred, n.weights = append(n.preferred, target.ReadTerm(term.Preference)), append(n.weights, term.Weight)
		}
	}
	return n
}

func (n *Needs) invalid(err error) {
	if n.fault == nil {
		n.fault = &reason.Reason{Code: reason.InvalidPod, Message: err.Error()}
	}
}

// wish adds what the pod asks of labels.
func (n *Needs) wish(wishes *target.Wishes) {
	for _, term := range n.Conditions.Terms() {
		wishes.Terms = append(wishes.Terms, term)
		for _, preference := range n.preferred {
			wishes.Terms = append(wishes.Terms, slices.Concat(term, preference))
		}
	}
	for _, c := range n.pod.Spec.TopologySpreadConstraints {
		wishes.TopologyKeys = append(wishes.TopologyKeys, c.TopologyKey)
	}
	for term := range kube.AffinityTerms(n.pod.Spec) {
		wishes.TopologyKeys = append(wishes.TopologyKeys, term.TopologyKey)
	}
}

// locate works out the targets that the pod could use, were they large enough and empty.
func (n *Needs) locate(t *target.Table, closed *target.Set, around *constraint.Surroundings, devices *device.Survey) constraint.Where {
	where := constraint.Where{Selected: t.Meeting(n.Conditions[:n.selectors]...), Tolerated: t.All.Minus(t.Tainted(n.Tolerations, true))}
	n.Reach = where.Selected.And(where.Tolerated).And(t.Meeting(n.Conditions[n.selectors:]...)).Minus(closed)
	if !kube.Tolerates(n.Tolerations, corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}) {
		n.Reach = n.Reach.Minus(t.Cordoned)
	}
	n.reachDevices(devices, t)
	n.keepOffWindows(t)
	n.rank(t, around)
	return where
}

// rank works out how the pod chooses within its reach.
func (n *Needs) rank(t *target.Table, around *constraint.Surroundings) {
	n.Preferences.Hardware, n.Worse = t.Wanted(slices.Concat(n.Conditions.Terms()...)), t.Nothing
	discouraging := t.Tainted(n.Tolerations, false)
	if !around.IgnorePreferences {
		for _, preference := range n.preferred {
			n.Preferences.Hardware, n.Ranking = n.Preferences.Hardware.Or(t.Wanted(preference)), append(n.Ranking, t.Matching(preference...))
		}
		if !around.Optional {
			n.Preferences.Preferred = slices.Clone(n.Ranking)
		} else if len(n.preferred) > 0 {
			n.Worse = n.worseThan(around.Home(&n.pod.Pod), t)
			n.Reach = n.Reach.Minus(n.Worse)
		}
		if discouraging.Meets(t.Offerings) {
			n.Preferences.Preferred = append(n.Preferences.Preferred, t.All.Minus(discouraging))
		}
	}
	if !discouraging.Empty() {
		n.Ranking = append(n.Ranking, t.All.Minus(discouraging))
	}
}

// worseThan returns the targets on which the preferred terms that hold weigh less than on a node.
func (n *Needs) worseThan(home *target.Node, t *target.Table) *target.Set {
	weigh := func(holds func(i int) bool) (sum int32) {
		for i, weight := range n.weights {
			sum += lo.Ternary(holds(i), weight, 0)
		}
		return sum
	}
	parts, least := []*target.Set{t.All}, weigh(func(i int) bool { return home.Meets(n.preferred[i]) })
	for _, preferred := range n.Ranking {
		parts = target.Split(parts, preferred)
	}
	return t.Union(slices.Values(lo.Filter(parts, func(part *target.Set, _ int) bool {
		return weigh(func(i int) bool { return part.Meets(n.Ranking[i]) }) < least
	})))
}

// keepOffWindows takes a pod that says nothing of Windows for a Linux pod, as long as
// a pool has Linux for it. The scheduler would allow either, but only one can start.
func (n *Needs) keepOffWindows(t *target.Table) {
	if t.Windows.Empty() {
		return
	}
	linux := target.LabelIs(corev1.LabelOSStable, string(instancetypes.Linux))
	asks := slices.ContainsFunc(slices.Concat(slices.Concat(n.Conditions.Terms()...), slices.Concat(n.preferred...)), func(r instancetypes.Requirement) bool {
		return r.Operator == instancetypes.In && slices.Contains(r.Values, string(instancetypes.Windows))
	})
	if !asks && n.Reach.And(t.Growing).Meets(t.Matching(linux)) {
		n.Conditions = n.Conditions.With(reason.NodeSelector, "a pod that does not ask for Windows", target.AnyOf{{linux}})
		n.Reach = n.Reach.Minus(t.Matching(target.LabelIs(corev1.LabelOSStable, string(instancetypes.Windows))))
	}
}
