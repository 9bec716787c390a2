package savings

import (
	"cmp"
	"slices"
	"strings"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/internal/nodelabels"
	"github.com/fleetpack/fleetpack/packing"
)

// rule is a constraint that can be lifted. Its functions edit a shallow copy, and report whether it had the rule.
type rule struct {
	name string
	// key is the node label that the rule is about, if any.
	key  string
	pool func(*packing.Pool) bool
	pod  func(*corev1.PodSpec) bool
}

// lift returns the input without the rule, and the pools and pods that had it.
func (r rule) lift(in packing.Input) (_ packing.Input, pools []string, pods []*corev1.Pod) {
	if r.pool != nil {
		in.Pools = slices.Clone(in.Pools)
		for i := range in.Pools {
			pool, before := &in.Pools[i], in.Pools[i]
			if pool.Replicas != nil || !r.pool(pool) {
				continue
			}
			if pools = append(pools, pool.Name); ofType(r.key) && !sellsAccelerators(before, in) {
				// Or it would take the pods of a pool of GPUs, and show the price of that pool's rules as its own.
				pool.Requirements = append(slices.Clip(pool.Requirements),
					instancetypes.Requirement{Key: instancetypes.LabelGPUCount, Operator: instancetypes.DoesNotExist},
					instancetypes.Requirement{Key: instancetypes.LabelAcceleratorCount, Operator: instancetypes.DoesNotExist})
			}
		}
	}
	if r.pod != nil {
		in.Cluster.Pods = slices.Clone(in.Cluster.Pods)
		var spec corev1.PodSpec
		for i, pod := range in.Cluster.Pods {
			if spec = pod.Spec; !kube.PartOfNode(pod) && r.pod(&spec) {
				in.Cluster.Pods[i], pods = &corev1.Pod{ObjectMeta: pod.ObjectMeta, Spec: spec, Status: pod.Status}, append(pods, pod)
			}
		}
	}
	if r.key == corev1.LabelArchStable {
		// Nodes of another architecture would need the same daemons.
		in.Cluster.DaemonSets = lo.Map(in.Cluster.DaemonSets, func(set *appsv1.DaemonSet, _ int) *appsv1.DaemonSet {
			set = new(*set)
			dropSelection(&set.Spec.Template.Spec, r.key)
			return set
		})
	}
	slices.Sort(pools)
	return in, pools, pods
}

// rulesOf returns the rules that an input may have: those of pools first.
func rulesOf(in packing.Input) []rule {
	ofPools := lo.FlatMap(in.Pools, func(pool packing.Pool, _ int) []instancetypes.Requirement {
		h := hardwareOf(pool)
		return slices.Concat(h.ofType, h.ofOffering)
	})
	ofPods := lo.FlatMap(in.Cluster.Pods, func(pod *corev1.Pod, _ int) []instancetypes.Requirement {
		if kube.PartOfNode(pod) {
			return nil
		}
		return selections(&pod.Spec)
	})
	return slices.Concat(
		byKey(ofPools, func(r *rule) { r.pool = func(pool *packing.Pool) bool { return dropRequirement(pool, r.key) } }),
		[]rule{
			{name: "limits", pool: func(pool *packing.Pool) bool { return len(take(&pool.Limits)) > 0 }},
			{name: "weights", pool: func(pool *packing.Pool) bool { return take(&pool.Weight) != 0 && len(in.Pools) > 1 }},
			{name: "taints", pool: func(pool *packing.Pool) bool { return len(take(&pool.Taints)) > 0 && len(in.Pools) > 1 }},
		},
		byKey(ofPods, func(r *rule) { r.pod = func(spec *corev1.PodSpec) bool { return dropSelection(spec, r.key) } }),
		[]rule{
			{name: "required anti-affinity", pod: dropAntiAffinity},
			{name: "required pod affinity", pod: dropAffinity},
			{name: "required topology spread", pod: func(spec *corev1.PodSpec) bool { return dropSpreads(spec, corev1.DoNotSchedule) }},
			{name: "preferred affinity and spread", pod: func(spec *corev1.PodSpec) bool { return !in.Options.IgnorePreferences && dropPreferences(spec) }},
		},
	)
}

// byKey makes a rule of the requirements on each label, but for those that no pod could do without.
func byKey(requirements []instancetypes.Requirement, complete func(*rule)) (rules []rule) {
	for key, group := range lo.GroupBy(requirements, func(r instancetypes.Requirement) string { return nodelabels.Canonical(r.Key) }) {
		if key != corev1.LabelOSStable && key != corev1.LabelWindowsBuild && key != corev1.LabelHostname && !slices.Contains(groupMarketLabels(), key) {
			r := &rule{name: describe(key, group), key: key}
			complete(r)
			rules = append(rules, *r)
		}
	}
	slices.SortFunc(rules, func(a, b rule) int { return cmp.Compare(a.key, b.key) })
	return rules
}

func nounOf(key string) string {
	return cmp.Or(map[string]string{
		corev1.LabelArchStable: "architecture", instancetypes.LabelCapacityType: "capacity type", corev1.LabelTopologyZone: "zone",
		corev1.LabelInstanceTypeStable: "instance type", instancetypes.LabelNodePool: "pool",
	}[key], strings.Replace(key, "karpenter.k8s.aws/instance-", "instance ", 1))
}

// describe names the requirements on one label, as in "amd64 only".
func describe(key string, group []instancetypes.Requirement) string {
	noun := nounOf(key)
	values := func(r instancetypes.Requirement) string {
		return strings.Join(slices.Sorted(slices.Values(r.Values)), ", ")
	}
	bare := key == corev1.LabelArchStable || key == instancetypes.LabelCapacityType
	if bare {
		// A list of both rules nothing out, and spot is the market that one would move to.
		narrow := lo.Filter(group, func(r instancetypes.Requirement, _ int) bool {
			return r.Operator != instancetypes.In || len(r.Values) == 1 && r.Values[0] != string(instancetypes.Spot)
		})
		group = lo.Ternary(len(narrow) > 0, narrow, group)
	}
	switch r := group[0]; {
	case len(r.Values) > 4 || lo.SomeBy(group, func(other instancetypes.Requirement) bool {
		return other.Operator != r.Operator || values(other) != values(r)
	}):
		return "choice of " + noun
	case r.Operator != instancetypes.In:
		return strings.TrimSpace(noun + " " + string(r.Operator) + " " + values(r))
	case bare:
		return values(r) + " only"
	default:
		return noun + " " + values(r) + " only"
	}
}

func take[T any](field *T) (old T) {
	old, *field = *field, old
	return old
}

func equalities(labels map[string]string) []instancetypes.Requirement {
	return lo.MapToSlice(labels, func(key, value string) instancetypes.Requirement {
		return instancetypes.Requirement{Key: key, Operator: instancetypes.In, Values: []string{value}}
	})
}

func dropRequirement(pool *packing.Pool, key string) bool {
	before := len(pool.Requirements) + len(pool.Labels)
	pool.Requirements = lo.Reject(pool.Requirements, func(r instancetypes.Requirement, _ int) bool { return nodelabels.Canonical(r.Key) == key })
	pool.Labels = lo.OmitBy(pool.Labels, func(k, _ string) bool { return nodelabels.Canonical(k) == key })
	return len(pool.Requirements)+len(pool.Labels) < before
}
