package manifests

import (
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/provisioning/manifests/internal/document"
)

type kubeletSpec struct {
	ClusterDNS                  []string            `json:"clusterDNS"`
	MaxPods                     *int32              `json:"maxPods"`
	PodsPerCore                 int32               `json:"podsPerCore"`
	SystemReserved              corev1.ResourceList `json:"systemReserved"`
	KubeReserved                corev1.ResourceList `json:"kubeReserved"`
	EvictionHard                map[string]string   `json:"evictionHard"`
	EvictionSoft                map[string]string   `json:"evictionSoft"`
	EvictionSoftGracePeriod     map[string]string   `json:"evictionSoftGracePeriod"`
	EvictionMaxPodGracePeriod   *int                `json:"evictionMaxPodGracePeriod"`
	ImageGCHighThresholdPercent *int                `json:"imageGCHighThresholdPercent"`
	ImageGCLowThresholdPercent  *int                `json:"imageGCLowThresholdPercent"`
	CPUCFSQuota                 *bool               `json:"cpuCFSQuota"`
}

// kubelet is lenient with other keys, which the newest Karpenter passes to the kubelet.
func (d *decoder) kubelet(field string, n document.Node) instancetypes.Kubelet {
	var spec kubeletSpec
	before := len(d.errs)
	d.strict = false
	ok := d.decode(n, field, &spec)
	d.strict = true
	if !ok {
		for i := before; i < len(d.errs); i++ {
			if _, value, _ := strings.Cut(d.errs[i].Message, `, not "`); strings.ContainsAny(value, "(*+/?") {
				d.errs[i].Message += " (expressions are not honoured: set KubeletFor on the node class in Go)"
			}
		}
		return instancetypes.Kubelet{}
	}
	kubelet := instancetypes.Kubelet{
		ClusterDNS:                  spec.ClusterDNS,
		PodsPerCore:                 int(spec.PodsPerCore),
		SystemReserved:              spec.SystemReserved,
		KubeReserved:                spec.KubeReserved,
		EvictionHard:                spec.EvictionHard,
		EvictionSoft:                spec.EvictionSoft,
		EvictionMaxPodGracePeriod:   spec.EvictionMaxPodGracePeriod,
		ImageGCHighThresholdPercent: spec.ImageGCHighThresholdPercent,
		ImageGCLowThresholdPercent:  spec.ImageGCLowThresholdPercent,
		CPUCFSQuota:                 spec.CPUCFSQuota,
	}
	if spec.MaxPods != nil {
		if kubelet.MaxPods = int(*spec.MaxPods); kubelet.MaxPods < 1 {
			d.errorf(field+".maxPods", "must be at least 1")
		}
	}
	if len(spec.EvictionSoftGracePeriod) > 0 {
		kubelet.EvictionSoftGracePeriod = map[string]time.Duration{}
	}
	for _, signal := range slices.Sorted(maps.Keys(spec.EvictionSoftGracePeriod)) {
		kubelet.EvictionSoftGracePeriod[signal] = d.duration(field+".evictionSoftGracePeriod."+signal, spec.EvictionSoftGracePeriod[signal])
	}
	if err := kubelet.Validate(); err != nil && len(d.errs) == before {
		for line := range strings.SplitSeq(err.Error(), "\n") {
			d.errorf(field, "%s", line)
		}
	}
	return kubelet
}
