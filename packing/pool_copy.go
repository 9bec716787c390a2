package packing

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/copies"
)

// DeepCopy returns a copy that shares no memory with the pool, or nil for nil.
func (p *Pool) DeepCopy() *Pool {
	if p == nil {
		return nil
	}
	out := new(Pool)
	p.DeepCopyInto(out)
	return out
}

// DeepCopyInto overwrites out with a copy that shares no memory with the pool.
func (p *Pool) DeepCopyInto(out *Pool) {
	taint := func(t corev1.Taint) corev1.Taint { return *t.DeepCopy() }
	*out = *p
	out.Requirements = copies.Slice(p.Requirements, func(r instancetypes.Requirement) instancetypes.Requirement {
		r.Values = slices.Clone(r.Values)
		return r
	})
	out.Labels = maps.Clone(p.Labels)
	out.Annotations = maps.Clone(p.Annotations)
	out.Taints = copies.Slice(p.Taints, taint)
	out.StartupTaints = copies.Slice(p.StartupTaints, taint)
	out.Limits = p.Limits.DeepCopy()
	out.MaxPremiumPercent = copies.Pointer(p.MaxPremiumPercent)
	out.Replicas = copies.Pointer(p.Replicas)
	out.Disruption.Budgets = copies.Slice(p.Disruption.Budgets, func(b Budget) Budget {
		b.Reasons = slices.Clone(b.Reasons)
		return b
	})
}
