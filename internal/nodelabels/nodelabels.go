// Package nodelabels holds the node label and taint names that several
// packages must agree on.
package nodelabels

import corev1 "k8s.io/api/core/v1"

// Names that fleetpack stores on nodes. They can never change.
const (
	// Owner names the cluster and the installation that launched a node.
	Owner = "fleetpack.io/owner"
	// HoldingTaint keeps the scheduler off a node until its pods are bound.
	HoldingTaint = "fleetpack.io/holding"
	// LeavingTaint marks a node that is being given back.
	LeavingTaint = "fleetpack.io/leaving"
)

// Canonical returns the stable label that key is an alias of, or else key.
func Canonical(key string) string {
	switch key {
	case "beta.kubernetes.io/arch":
		return corev1.LabelArchStable
	case "beta.kubernetes.io/os":
		return corev1.LabelOSStable
	case corev1.LabelInstanceType:
		return corev1.LabelInstanceTypeStable
	case corev1.LabelFailureDomainBetaZone, "topology.ebs.csi.aws.com/zone":
		return corev1.LabelTopologyZone
	case corev1.LabelFailureDomainBetaRegion:
		return corev1.LabelTopologyRegion
	}
	return key
}
