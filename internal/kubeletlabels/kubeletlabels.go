// Package kubeletlabels tells which labels a kubelet may give its own node.
package kubeletlabels

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Allowed reports whether a kubelet may register with the label. A kubelet that
// is given any other label refuses to start.
func Allowed(key string) bool {
	domain, _, qualified := strings.Cut(key, "/")
	if !qualified || !within(domain, "kubernetes.io") && !within(domain, "k8s.io") {
		return true
	}
	switch key {
	case corev1.LabelHostname,
		corev1.LabelArchStable, "beta.kubernetes.io/arch",
		corev1.LabelOSStable, "beta.kubernetes.io/os",
		corev1.LabelInstanceType,
		corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone,
		corev1.LabelTopologyRegion, corev1.LabelFailureDomainBetaRegion:
		return true
	}
	return within(domain, corev1.LabelNamespaceSuffixKubelet) || within(domain, corev1.LabelNamespaceSuffixNode)
}

// Split returns the labels that a kubelet may register with, and the rest, which
// somebody else must put on the Node. Both maps are new.
func Split(labels map[string]string) (allowed, refused map[string]string) {
	allowed, refused = map[string]string{}, map[string]string{}
	for key, value := range labels {
		if Allowed(key) {
			allowed[key] = value
		} else {
			refused[key] = value
		}
	}
	return allowed, refused
}

func within(domain, parent string) bool {
	return domain == parent || strings.HasSuffix(domain, "."+parent)
}
