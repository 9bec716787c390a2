package instancetypes

import (
	"regexp"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// familyPattern finds the category and the generation. The size in u-6tb1 is neither.
var familyPattern = regexp.MustCompile(`^([a-z]+)(?:-\d+tb)?(\d+)`)

// labels returns the labels that follow from the hardware alone.
func (h *Hardware) labels(networkMbps int) map[string]string {
	labels := make(map[string]string, 24)
	labels[corev1.LabelInstanceTypeStable] = h.Name
	labels[LabelCPU] = strconv.Itoa(h.VCPUs)
	labels[LabelMemory] = strconv.FormatInt(h.MemoryMiB, 10)
	labels[LabelCPUManufacturer] = labelValue(h.CPUManufacturer)
	labels[LabelCPUClockMHz] = strconv.Itoa(h.ClockMHz)
	labels[LabelHypervisor] = labelValue(h.Hypervisor)
	labels[LabelEncryptionInTransit] = strconv.FormatBool(h.Network.EncryptionInTransit)

	family, size, dotted := strings.Cut(h.Name, ".")
	labels[LabelFlex] = strconv.FormatBool(strings.Contains(family, "-flex"))
	if dotted {
		labels[LabelFamily], labels[LabelSize] = labelValue(family), labelValue(size)
	}
	if parts := familyPattern.FindStringSubmatch(family); parts != nil {
		labels[LabelCategory], labels[LabelGeneration] = parts[1], parts[2]
	}
	if arch, err := h.Architecture(); err == nil {
		labels[corev1.LabelArchStable] = string(arch)
	}
	if h.Storage.EBSMaxMbps > 0 {
		labels[LabelEBSBandwidth] = strconv.Itoa(h.Storage.EBSMaxMbps)
	}
	if networkMbps > 0 {
		labels[LabelNetworkBandwidth] = strconv.Itoa(networkMbps)
	}
	if h.Storage.InstanceStoreNVMe && h.Storage.InstanceStoreGB > 0 {
		labels[LabelLocalNVMe] = strconv.FormatInt(h.Storage.InstanceStoreGB, 10)
	}
	// One label cannot describe devices of several kinds.
	if len(h.GPUs) == 1 {
		gpu := h.GPUs[0]
		labels[LabelGPUName] = labelValue(gpu.Name)
		labels[LabelGPUManufacturer] = labelValue(gpu.Manufacturer)
		labels[LabelGPUCount] = strconv.Itoa(gpu.Count)
		labels[LabelGPUMemory] = strconv.FormatInt(gpu.MemoryMiB, 10)
	}
	if len(h.Accelerators) == 1 {
		accelerator := h.Accelerators[0]
		labels[LabelAcceleratorName] = labelValue(accelerator.Name)
		labels[LabelAcceleratorManufacturer] = labelValue(accelerator.Manufacturer)
		labels[LabelAcceleratorCount] = strconv.Itoa(accelerator.Count)
	}
	return labels
}

// labelValue turns a name such as "Radeon Pro V520" into a valid label value.
func labelValue(name string) string {
	value := strings.Map(func(r rune) rune {
		if isLabelRune(r) {
			return r
		}
		return '-'
	}, strings.ToLower(name))
	return strings.Trim(value[:min(len(value), validation.LabelValueMaxLength)], labelPunctuation)
}

const labelPunctuation = "-_."

func isLabelRune(r rune) bool {
	return 'a' <= r && r <= 'z' || '0' <= r && r <= '9' || 'A' <= r && r <= 'Z' || r == '-' || r == '_' || r == '.'
}

// isLabelValue is validation.IsValidLabelValue without its regular expression,
// which is too slow to run on every offering.
func isLabelValue(value string) bool {
	for _, r := range value {
		if !isLabelRune(r) {
			return false
		}
	}
	return len(value) <= validation.LabelValueMaxLength && strings.Trim(value, labelPunctuation) == value
}
