package savings

import (
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/nodelabels"
	"github.com/fleetpack/fleetpack/packing"
)

// hardware is what a pool requires of the labels that the cloud decides.
type hardware struct{ ofType, ofOffering instancetypes.Requirements }

func hardwareOf(pool packing.Pool) (h hardware) {
	for _, r := range slices.Concat(pool.Requirements, equalities(pool.Labels)) {
		r.Key = nodelabels.Canonical(r.Key)
		if _, ofOffering := new(instancetypes.Offering).Label(r.Key); ofOffering {
			h.ofOffering = append(h.ofOffering, r)
		} else if ofType(r.Key) {
			h.ofType = append(h.ofType, r)
		}
	}
	return h
}

func ofType(key string) bool {
	return key == corev1.LabelArchStable || key == corev1.LabelInstanceTypeStable || strings.HasPrefix(key, "karpenter.k8s.aws/instance-")
}

func (h hardware) allowsOffering(o *instancetypes.Offering) bool {
	return lo.EveryBy(h.ofOffering, func(r instancetypes.Requirement) bool {
		value, _ := o.Label(r.Key)
		return r.Allows(value, value != "")
	})
}

func sellsAccelerators(pool packing.Pool, in packing.Input) bool {
	h := hardwareOf(pool)
	return lo.SomeBy(in.InstanceTypes[pool.NodeClass], func(t instancetypes.InstanceType) bool { return t.Accelerated && h.ofType.Matches(t.Labels) })
}

// offer says, for every offering of a pool's class, whether the pool may buy it.
type offer []bool

func offerOf(pool packing.Pool, in packing.Input) (o offer) {
	h, types := hardwareOf(pool), in.InstanceTypes[pool.NodeClass]
	for i := range types {
		allowed := h.ofType.Matches(types[i].Labels)
		for j := range types[i].Offerings {
			o = append(o, allowed && h.allowsOffering(&types[i].Offerings[j]))
		}
	}
	return o
}

func (o offer) equals(other offer) bool { return slices.Equal(o, other) }

func (o offer) within(other offer) bool {
	return slices.EqualFunc(o, other, func(here, there bool) bool { return !here || there })
}
