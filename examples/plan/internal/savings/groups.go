package savings

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/internal/nodelabels"
	"github.com/fleetpack/fleetpack/packing"
)

// groupOf returns the name that Karpenter, EKS, eksctl or kOps gives the node's group, or "".
func groupOf(node *corev1.Node) string {
	l := node.Labels
	return cmp.Or(l[instancetypes.LabelNodePool], l["karpenter.sh/provisioner-name"], l["eks.amazonaws.com/nodegroup"],
		l["alpha.eksctl.io/nodegroup-name"], l["kops.k8s.io/instancegroup"])
}

// adopt makes pools of the groups of nodes that are in none, or holds them.
func (c *cluster) adopt(ctx context.Context, others fleet, choice OtherNodes, shop *shop) error {
	kind := lo.Ternary(lo.SomeBy(c.input.Pools, func(p packing.Pool) bool { return p.Replicas == nil }), Replaced, Assumed)
	replaces := func(m *machine, _ int) bool {
		wanted := choice == Replace || choice == Auto && len(others) == len(c.fleet) && groupOf(m.node) != ""
		return wanted && m.held != NoteUnpriced && !lo.HasKey(m.node.Labels, "node-role.kubernetes.io/control-plane")
	}
	adopted, kept := lo.FilterReject(others, replaces)
	for _, group := range lo.PartitionBy(adopted, func(m *machine) string {
		return fmt.Sprint(groupOf(m.node), "/", m.label(corev1.LabelOSStable), lastingTaints(m.node))
	}) {
		pool := poolLike(group, c.freeName(groupOf(group[0].node)), shop.catalog.Region)
		types, err := shop.resolve(ctx, settingsLike(group))
		if err = cmp.Or(ctx.Err(), err); err != nil {
			return fmt.Errorf("the nodes like %s: %w", group[0].node.Name, err)
		}
		if pool.Validate() != nil {
			kept = append(kept, group...)
			continue
		}
		c.kinds[pool.Name], c.input.Pools, c.input.InstanceTypes[pool.NodeClass] = kind, append(c.input.Pools, pool), types
		if kind == Replaced {
			c.input.Unavailable = append(slices.Clip(c.input.Unavailable), packing.Unavailability{Pool: pool.Name, Message: "of a node group that is being replaced"})
		}
		for _, m := range group {
			m.pool, m.node.Labels[instancetypes.LabelNodePool] = pool.Name, pool.Name
		}
	}
	for _, m := range kept {
		m.pool, m.held = cmp.Or(groupOf(m.node), "(no pool)"), cmp.Or(m.held, NoteNoPool)
		if kind, taken := c.kinds[m.pool]; taken && kind == Given {
			m.pool += " (group)"
		}
	}
	return nil
}

func (c *cluster) freeName(group string) string {
	name := cmp.Or(group, "ungrouped")
	for n := 2; lo.HasKey(c.kinds, name); n++ {
		name = fmt.Sprintf("%.56s-%d", cmp.Or(group, "ungrouped"), n)
	}
	return name
}

// poolLike returns a pool that differs from the group only in its choice of types.
func poolLike(group fleet, name, region string) packing.Pool {
	first := group[0]
	pool := packing.Pool{
		Name: name, NodeClass: "(assumed) " + name, Taints: lastingTaints(first.node),
		Labels: lo.PickBy(first.node.Labels, func(key, value string) bool {
			return isCustom(key) && !lo.HasKey(first.kind.Labels, key) && len(validation.IsValidLabelValue(value)) == 0 &&
				lo.EveryBy(group, func(m *machine) bool { return m.node.Labels[key] == value && lo.HasKey(m.node.Labels, key) })
		}),
		Requirements: slices.Concat(group.inUse(corev1.LabelArchStable), group.inUse(instancetypes.LabelCapacityType)),
	}
	// The catalog of another region has none of the group's zones, so its own stand in.
	if region == "" || cmp.Or(first.node.Labels[corev1.LabelTopologyRegion], region) == region {
		pool.Requirements = append(pool.Requirements, group.inUse(corev1.LabelTopologyZone)...)
	}
	// Pods may count on a model of GPU, or on local disks, without saying so.
	hardware := group.inUse(instancetypes.LabelFamily)
	if lo.SomeBy(group, func(m *machine) bool {
		return !m.kind.Accelerated && !m.kind.Metal && m.label(instancetypes.LabelLocalNVMe) == ""
	}) {
		if hardware = group.inUse(instancetypes.LabelCategory); hardware != nil {
			hardware[0].Values = lo.Union([]string{"c", "m", "r"}, hardware[0].Values)
		}
	}
	pool.Requirements = append(pool.Requirements, hardware...)
	return pool
}

// isCustom reports whether a label is one that a pool could give its nodes.
func isCustom(key string) bool {
	key = nodelabels.Canonical(key)
	return !strings.HasPrefix(key, "karpenter.k8s.aws/") && !slices.Contains(instancetypes.OfferingLabels(), key) && !slices.Contains([]string{
		corev1.LabelHostname, corev1.LabelArchStable, corev1.LabelOSStable, corev1.LabelInstanceTypeStable, corev1.LabelTopologyRegion,
		corev1.LabelWindowsBuild, instancetypes.LabelNodePool, nodelabels.Owner,
	}, key)
}

// lastingTaints leaves out those that tell of a node's state.
func lastingTaints(node *corev1.Node) []corev1.Taint {
	taints := lo.FilterMap(node.Spec.Taints, func(t corev1.Taint, _ int) (corev1.Taint, bool) {
		t.TimeAdded = nil
		return t, !strings.HasPrefix(t.Key, "node.kubernetes.io/") && t.Key != "DeletionCandidateOfClusterAutoscaler" &&
			!kube.MarksBooting(t, nil) && !kube.MarksRemoval(t) && !nodelabels.IsEmptying(t)
	})
	slices.SortFunc(taints, func(a, b corev1.Taint) int { return cmp.Compare(a.ToString(), b.ToString()) })
	return taints
}

// settingsLike reads a group's disk and its limit on pods off its nodes.
func settingsLike(group fleet) instancetypes.Settings {
	settings := instancetypes.Settings{
		OS: instancetypes.OS(group[0].label(corev1.LabelOSStable)), WindowsBuild: group[0].label(corev1.LabelWindowsBuild),
	}
	least := func(name corev1.ResourceName) int64 {
		return lo.Min(lo.Map(group, func(m *machine, _ int) int64 { return kube.Amount(name, m.node.Status.Capacity[name]) }))
	}
	if disk := least(corev1.ResourceEphemeralStorage); disk >= 1<<30 {
		settings.PodDisk = *resource.NewQuantity(disk, resource.BinarySI)
	}
	// A limit that is not the type's own was set by hand, or comes with another network plug-in.
	if pods := least(corev1.ResourcePods); pods > 0 && pods < 1<<16 && lo.SomeBy(group, func(m *machine) bool {
		return !m.node.Status.Capacity.Pods().Equal(*m.kind.Capacity.Pods())
	}) {
		settings.Kubelet.MaxPods = int(pods)
		settings.OtherCNI = lo.SomeBy(group, func(m *machine) bool { return m.kind.Capacity.Pods().Value() < pods })
	}
	return settings
}
