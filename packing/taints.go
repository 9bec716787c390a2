package packing

import (
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/internal/nodelabels"
	"github.com/fleetpack/fleetpack/packing/internal/bitset"
)

// taintedSites is one taint and the sites that carry it.
type taintedSites struct {
	taint corev1.Taint
	sites *siteSet
}

func (m *model) indexTaints() {
	index := map[corev1.Taint]int{}
	var members []bitset.Set
	sitesOf := func(taint corev1.Taint) bitset.Set {
		taint.TimeAdded = nil
		if _, known := index[taint]; !known {
			index[taint] = len(members)
			members = append(members, m.newBits())
			m.taints = append(m.taints, taintedSites{taint: taint})
		}
		return members[index[taint]]
	}
	for _, p := range m.pools {
		for _, taint := range p.Taints {
			sitesOf(taint).Or(p.sites.Set)
		}
	}
	for i, node := range m.nodes {
		for _, taint := range node.taints {
			sitesOf(taint).Add(m.offerCount + i)
		}
	}
	for i := range m.taints {
		m.taints[i].sites = m.intern(members[i])
	}
}

// untolerated returns the sites that refuse a pod, and those that ask it to stay away.
func (m *model) untolerated(tolerations []corev1.Toleration) (refusing, discouraging *siteSet) {
	if len(m.taints) == 0 {
		return m.none, m.none
	}
	hard, soft := m.newBits(), m.newBits()
	for _, tainted := range m.taints {
		switch {
		case tolerates(tolerations, tainted.taint):
		case repels(tainted.taint):
			hard.Or(tainted.sites.Set)
		default:
			soft.Or(tainted.sites.Set)
		}
	}
	return m.intern(hard), m.intern(soft)
}

func repels(taint corev1.Taint) bool {
	return taint.Effect == corev1.TaintEffectNoSchedule || taint.Effect == corev1.TaintEffectNoExecute
}

// tolerates stands in for Toleration.ToleratesTaint, whose signature differs
// between the Kubernetes versions that this module builds with.
func tolerates(tolerations []corev1.Toleration, taint corev1.Taint) bool {
	return slices.ContainsFunc(tolerations, func(t corev1.Toleration) bool {
		if t.Effect != "" && t.Effect != taint.Effect || t.Key != "" && t.Key != taint.Key {
			return false
		}
		switch t.Operator {
		case corev1.TolerationOpExists:
			return true
		case corev1.TolerationOpEqual, "":
			return t.Value == taint.Value
		case corev1.TolerationOpGt, corev1.TolerationOpLt:
			bound, boundErr := strconv.ParseInt(t.Value, 10, 64)
			value, valueErr := strconv.ParseInt(taint.Value, 10, 64)
			return boundErr == nil && valueErr == nil && value != bound && (value > bound) == (t.Operator == corev1.TolerationOpGt)
		}
		return false
	})
}

// marksBooting reports whether something removes the taint as the node becomes ready.
func marksBooting(taint corev1.Taint) bool {
	switch taint.Key {
	case corev1.TaintNodeNotReady, corev1.TaintNodeNetworkUnavailable, nodelabels.HoldingTaint,
		"node.cloudprovider.kubernetes.io/uninitialized", "karpenter.sh/unregistered":
		return true
	}
	return strings.HasSuffix(taint.Key, "/agent-not-ready") || strings.HasPrefix(taint.Key, "startup-taint.cluster-autoscaler.kubernetes.io/")
}

// marksRemoval reports whether an autoscaler has begun to remove the node.
func marksRemoval(taint corev1.Taint) bool {
	return taint.Key == nodelabels.LeavingTaint || taint.Key == "karpenter.sh/disrupted" || taint.Key == "ToBeDeletedByClusterAutoscaler"
}
