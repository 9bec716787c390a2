package instancetypes

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Kubelet holds kubelet settings. In a node class, what is left unset takes its
// default. On an [InstanceType], MaxPods, KubeReserved and EvictionHard are
// filled in with the values that its Allocatable assumes.
type Kubelet struct {
	MaxPods        int
	PodsPerCore    int
	KubeReserved   corev1.ResourceList
	SystemReserved corev1.ResourceList
	// EvictionHard and EvictionSoft map a signal, such as memory.available, to a
	// quantity or a percentage.
	EvictionHard                map[string]string
	EvictionSoft                map[string]string
	EvictionSoftGracePeriod     map[string]time.Duration
	EvictionMaxPodGracePeriod   *int
	ImageGCHighThresholdPercent *int
	ImageGCLowThresholdPercent  *int
	CPUCFSQuota                 *bool
	ClusterDNS                  []string
}
