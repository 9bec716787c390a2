package randomcluster

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/nodelabels"
	"github.com/fleetpack/fleetpack/packing"
)

// Describe prints an input for a person, with a line of JSON for each object and no
// empty field or label alias.
func Describe(in packing.Input) string {
	var text strings.Builder
	c := in.Cluster
	for _, class := range slices.Sorted(maps.Keys(in.InstanceTypes)) {
		for _, t := range in.InstanceTypes[class] {
			fmt.Fprintf(&text, "type %s/%s: %s", class, t.Name, compact([]any{t.Allocatable, t.Exclusion}))
			for _, offering := range t.Offerings {
				fmt.Fprintf(&text, " [%s]", describeOffering(offering))
			}
			text.WriteByte('\n')
		}
	}
	for _, node := range in.Launching {
		fmt.Fprintf(&text, "launching: %s %s %s %v\n", node.ProviderID, node.InstanceType.Name, describeOffering(node.Offering), node.Labels)
	}
	describeAll(&text, "pool", in.Pools)
	describeAll(&text, "request", in.NodeRequests)
	for _, node := range c.Nodes {
		node = node.DeepCopy()
		maps.DeleteFunc(node.Labels, func(key, _ string) bool { return nodelabels.Canonical(key) != key })
		fmt.Fprintf(&text, "node: %s\n", compact(node))
	}
	describeAll(&text, "csinode", c.CSINodes)
	describeAll(&text, "daemonset", c.DaemonSets)
	describeAll(&text, "pod", c.Pods)
	describeAll(&text, "template", in.Templates)
	describeAll(&text, "claim", c.PersistentVolumeClaims)
	describeAll(&text, "volume", c.PersistentVolumes)
	describeAll(&text, "resourceclaim", c.ResourceClaims)
	describeAll(&text, "resourceclaimtemplate", c.ResourceClaimTemplates)
	describeAll(&text, "resourceslice", c.ResourceSlices)
	describeAll(&text, "deviceclass", c.DeviceClasses)
	fmt.Fprintf(&text, "owner %q, leaving %v, options %s\n", in.OwnerID, in.Leaving, compact(in.Options))
	return text.String()
}

func describeOffering(o instancetypes.Offering) string {
	text := fmt.Sprintf("%s %s %s", o.Zone, o.CapacityType, o.Price)
	if o.CapacityType == instancetypes.Reserved {
		text += fmt.Sprintf(" %d free", o.ReservationFree)
	}
	if o.Unavailable {
		text += " unavailable"
	}
	return text
}

func describeAll[T any](text *strings.Builder, kind string, objects []T) {
	for _, object := range objects {
		fmt.Fprintf(text, "%s: %s\n", kind, compact(object))
	}
}

func compact(value any) string {
	var tree any
	encoded, err := json.Marshal(value)
	if err == nil {
		err = json.Unmarshal(encoded, &tree)
	}
	if err == nil {
		encoded, err = json.Marshal(pruned(tree))
	}
	if err != nil {
		return err.Error()
	}
	return strings.ReplaceAll(string(encoded), `"`, "")
}

// pruned drops empty fields, but for selectors, where empty and absent differ.
func pruned(tree any) any {
	switch tree := tree.(type) {
	case []any:
		for i := range tree {
			tree[i] = pruned(tree[i])
		}
	case map[string]any:
		maps.DeleteFunc(tree, func(key string, value any) bool {
			object, isObject := pruned(value).(map[string]any)
			return value == nil || value == "" || value == 0.0 && key != "Replicas" && key != "MaxPremiumPercent" ||
				isObject && len(object) == 0 && !strings.HasSuffix(key, "Selector")
		})
	}
	return tree
}

// DescribePlan prints all of a plan, so two plans are the same if their texts are.
func DescribePlan(plan *packing.Plan) string {
	var text strings.Builder
	for i, node := range plan.Nodes {
		fmt.Fprintf(&text, "node %d: %v in %s/%s %s %v %s", i, names(node.Pods), node.Pool, node.NodeClass, node.Request, node.Labels, compact(node.Requested))
		for _, alternative := range node.Alternatives {
			fmt.Fprintf(&text, "\n\t%s", alternative.InstanceType.Name)
			for _, offering := range alternative.Offerings {
				fmt.Fprintf(&text, " [%s]", describeOffering(offering))
			}
		}
		text.WriteByte('\n')
	}
	for _, node := range plan.Existing {
		fmt.Fprintf(&text, "existing %s %s: %v\n", node.Name, node.ProviderID, names(node.Pods))
	}
	for _, left := range slices.Concat(plan.Skipped, plan.Unschedulable) {
		fmt.Fprintf(&text, "left out %s: %s, temporary %t: %s\n", left.Pod.Name, left.Reason.Code, left.Reason.Temporary, left.Reason)
	}
	describeAll(&text, "unmet", plan.Unmet)
	fmt.Fprintf(&text, "order %v, cost %s to %s, bound %s, estimated %t\n", names(plan.Order), plan.Cost, plan.MaxCost, plan.LowerBound, plan.Estimated)
	return text.String()
}

func names(pods []*corev1.Pod) []string {
	list := make([]string, len(pods))
	for i, pod := range pods {
		list[i] = pod.Name
	}
	return list
}
