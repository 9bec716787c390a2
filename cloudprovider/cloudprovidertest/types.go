package cloudprovidertest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
)

func checkTypes(types []instancetypes.InstanceType) error {
	for i := range types {
		if i > 0 && types[i-1].Name >= types[i].Name {
			return fmt.Errorf("%q comes after %q: sort them by name, and list each once", types[i].Name, types[i-1].Name)
		}
		if types[i].Exclusion != nil {
			continue
		}
		if err := checkType(&types[i]); err != nil {
			return fmt.Errorf("type %q: %w", types[i].Name, err)
		}
	}
	if len(cheapest(types, instancetypes.OnDemand)) == 0 {
		return errors.New("the node class has no on-demand offering to launch")
	}
	return nil
}

func checkType(t *instancetypes.InstanceType) error {
	if t.Architecture() == "" || t.Labels[corev1.LabelOSStable] == "" || t.Labels[corev1.LabelInstanceTypeStable] != t.Name {
		return fmt.Errorf("needs the labels %s, %s and %s, the last with its name", corev1.LabelArchStable, corev1.LabelOSStable, corev1.LabelInstanceTypeStable)
	}
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourcePods} {
		allocatable, listed := t.Allocatable[name]
		if capacity := t.Capacity[name]; !listed || allocatable.Cmp(capacity) > 0 {
			return fmt.Errorf("allocatable %s must be listed, and no more than its capacity of %s", name, capacity.String())
		}
	}
	for _, offering := range t.Offerings {
		if offering.Zone == "" || offering.CapacityType == "" || offering.Price < 0 {
			return fmt.Errorf("an offering needs a zone, a capacity type and a price that is not negative: %+v", offering)
		}
	}
	return nil
}

// cheapest returns the two cheapest types of each architecture in a market, cheapest first.
func cheapest(types []instancetypes.InstanceType, market instancetypes.CapacityType) []instancetypes.Alternative {
	var all []instancetypes.Alternative
	for i := range types {
		offerings := slices.DeleteFunc(slices.Clone(types[i].Offerings), func(o instancetypes.Offering) bool {
			return o.CapacityType != market || o.Unavailable || market == instancetypes.Reserved && o.ReservationFree < 1
		})
		if types[i].Exclusion == nil && len(offerings) > 0 {
			slices.SortStableFunc(offerings, func(a, b instancetypes.Offering) int { return cmp.Compare(a.Price, b.Price) })
			all = append(all, instancetypes.Alternative{InstanceType: &types[i], Offerings: offerings})
		}
	}
	slices.SortStableFunc(all, func(a, b instancetypes.Alternative) int {
		return cmp.Compare(a.Offerings[0].Price, b.Offerings[0].Price)
	})
	seen := map[instancetypes.Architecture]int{}
	var kept []instancetypes.Alternative
	for _, alternative := range all {
		if seen[alternative.InstanceType.Architecture()]++; seen[alternative.InstanceType.Architecture()] <= 2 {
			kept = append(kept, alternative)
		}
	}
	return kept
}
