package main

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

func karpenterPool(pool packing.Pool) *karpv1.NodePool {
	converted := &karpv1.NodePool{}
	converted.Name = pool.Name
	converted.Spec.Weight = new(int32(pool.Weight))
	converted.Spec.Limits = karpv1.Limits(pool.Limits)
	converted.Spec.Template.Labels = maps.Clone(pool.Labels)
	spec := &converted.Spec.Template.Spec
	spec.NodeClassRef = &karpv1.NodeClassReference{Group: "karpenter.k8s.aws", Kind: "EC2NodeClass", Name: pool.NodeClass}
	spec.Taints, spec.StartupTaints = pool.Taints, pool.StartupTaints
	for _, r := range pool.Requirements {
		requirement := karpv1.NodeSelectorRequirementWithMinValues{Key: r.Key, Operator: corev1.NodeSelectorOperator(r.Operator), Values: r.Values}
		if r.MinValues > 0 {
			requirement.MinValues = &r.MinValues
		}
		spec.Requirements = append(spec.Requirements, requirement)
	}
	return converted
}

// karpenterTypes converts the usable types. It registers their labels in
// Karpenter's globals, as its AWS provider does.
func karpenterTypes(types []instancetypes.InstanceType) []*cloudprovider.InstanceType {
	keys := sets.New(corev1.LabelWindowsBuild)
	for i := range types {
		keys = keys.Union(sets.KeySet(types[i].Labels))
	}
	karpv1.WellKnownLabels.Insert(keys.UnsortedList()...).Insert(instancetypes.LabelZoneID)
	karpv1.NormalizedLabels["topology."+instancetypes.EBSDriver+"/zone"] = corev1.LabelTopologyZone

	var converted []*cloudprovider.InstanceType
	for i := range types {
		if types[i].Exclusion == nil {
			converted = append(converted, karpenterType(&types[i], keys))
		}
	}
	return converted
}

func karpenterType(t *instancetypes.InstanceType, labelKeys sets.Set[string]) *cloudprovider.InstanceType {
	heldBack := corev1.ResourceList{}
	for name, amount := range t.Capacity.DeepCopy() {
		if amount.Sub(t.Allocatable[name]); !amount.IsZero() {
			heldBack[name] = amount
		}
	}
	converted := &cloudprovider.InstanceType{
		Name:         t.Name,
		Capacity:     t.Capacity.DeepCopy(),
		Overhead:     &cloudprovider.InstanceTypeOverhead{KubeReserved: heldBack},
		Requirements: scheduling.NewLabelRequirements(t.Labels),
	}
	// Karpenter takes a label that a type does not mention as open to any value.
	for key := range labelKeys.Difference(sets.KeySet(t.Labels)) {
		converted.Requirements.Add(scheduling.NewRequirement(key, corev1.NodeSelectorOpDoesNotExist))
	}
	offered := map[string][]string{}
	for _, o := range t.Offerings {
		if o.CapacityType == instancetypes.Reserved {
			continue // The benchmark does not give Karpenter reservations.
		}
		labels := map[string]string{corev1.LabelTopologyZone: o.Zone, instancetypes.LabelCapacityType: string(o.CapacityType)}
		if o.ZoneID != "" {
			labels[instancetypes.LabelZoneID] = o.ZoneID
		}
		for key, value := range labels {
			offered[key] = append(offered[key], value)
		}
		converted.Offerings = append(converted.Offerings, &cloudprovider.Offering{
			Requirements: scheduling.NewLabelRequirements(labels), Price: o.Price.Dollars(), Available: !o.Unavailable,
		})
	}
	for key, values := range offered {
		converted.Requirements.Add(scheduling.NewRequirement(key, corev1.NodeSelectorOpIn, values...))
	}
	return converted
}
