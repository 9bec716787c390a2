package amis

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
)

// Variant names the drivers that an instance type needs in its image.
type Variant string

// The variants. Types with other makers' GPUs take Standard, as AWS publishes no
// image with their drivers.
const (
	Standard Variant = "standard"
	NVIDIA   Variant = "nvidia"
	// Neuron is for Inferentia and Trainium.
	Neuron Variant = "neuron"
)

// Image is a machine image that a class's selectors found.
type Image struct {
	ID           string
	Name         string
	Architecture instancetypes.Architecture
	// Variants are the kinds of type that the image serves. Copy them from the
	// [ImageParameter] that gave the image. Empty means every type of the
	// architecture, which is right for an image that the user selected.
	Variants   []Variant
	Created    time.Time
	Deprecated bool
}

func variantOf(t *instancetypes.InstanceType) Variant {
	has := func(name corev1.ResourceName) bool { return t.Capacity.Name(name, "").Sign() > 0 }
	accelerator := t.Labels[instancetypes.LabelAcceleratorName]
	switch {
	// The label covers types with a fraction of a GPU, which advertise none.
	case has(instancetypes.ResourceNVIDIAGPU) || t.Labels[instancetypes.LabelGPUManufacturer] == "nvidia":
		return NVIDIA
	case has(instancetypes.ResourceNeuron) || strings.HasPrefix(accelerator, "inferentia") || strings.HasPrefix(accelerator, "trainium"):
		return Neuron
	}
	return Standard
}

// source is what a type boots from: an image, or a template of the caller's.
type source struct {
	image  Image
	custom *CustomTemplate
}

func (c *NodeClass) sourceFor(t *instancetypes.InstanceType, images []Image) (s source, exclusion *instancetypes.Exclusion) {
	if len(c.LaunchTemplates) > 0 {
		s.custom, exclusion = c.customTemplateFor(t)
	} else {
		s.image, exclusion = c.imageFor(t, images)
	}
	return s, exclusion
}

// imageFor returns the image that a type boots, or else why it has none.
func (c *NodeClass) imageFor(t *instancetypes.InstanceType, images []Image) (Image, *instancetypes.Exclusion) {
	family, architecture, variant := c.imageFamily(), t.Architecture(), variantOf(t)
	switch {
	case family == AL2023 && strings.HasPrefix(t.Name, "a1."):
		return Image{}, noImage("with a processor too old for AL2023")
	case family.windows() && architecture != instancetypes.AMD64:
		return Image{}, noImage("without an %s image (Windows is amd64 only)", architecture)
	case family.windows():
		variant = Standard
	}
	suitable := slices.DeleteFunc(slices.Clone(images), func(image Image) bool {
		return image.Architecture != architecture || len(image.Variants) > 0 && !slices.Contains(image.Variants, variant)
	})
	switch {
	case len(suitable) == 0 && variant == Standard:
		return Image{}, noImage("without an %s image", architecture)
	case len(suitable) == 0:
		return Image{}, noImage("without an %s %s image", architecture, variant)
	}
	return slices.MinFunc(suitable, func(a, b Image) int {
		return cmp.Or(
			falseFirst(!a.builtFor(variant), !b.builtFor(variant)),
			falseFirst(a.Deprecated, b.Deprecated),
			b.Created.Compare(a.Created),
			cmp.Compare(a.ID, b.ID))
	}), nil
}

// builtFor reports whether the image is meant for a variant, as far as we can
// tell. One wildcard can match all the variants of a release, and then the newest
// would put GPU types on an image with no drivers. Only the names that AWS gives
// are read.
func (i Image) builtFor(variant Variant) bool {
	named := func(prefix string) bool { return strings.HasPrefix(i.Name, prefix) }
	switch {
	case len(i.Variants) > 0 || !named("amazon-eks-") && !named("bottlerocket-aws-k8s-"):
		return true
	case named("amazon-eks-gpu-node-"):
		return variant != Standard
	case strings.Contains(i.Name, "-nvidia-"):
		return variant == NVIDIA
	case strings.Contains(i.Name, "-neuron-"):
		return variant == Neuron
	}
	return variant == Standard || variant == Neuron && named("bottlerocket-")
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// customTemplateFor returns the caller's template that a type boots from, or
// else why it has none.
func (c *NodeClass) customTemplateFor(t *instancetypes.InstanceType) (*CustomTemplate, *instancetypes.Exclusion) {
	for _, template := range c.LaunchTemplates {
		if slices.Contains(template.Architectures, t.Architecture()) {
			template.Version = cmp.Or(template.Version, "$Default")
			template.Architectures = slices.Clone(template.Architectures)
			return &template, nil
		}
	}
	return nil, noImage("without an %s launch template", t.Architecture())
}

func noImage(format string, args ...any) *instancetypes.Exclusion {
	return &instancetypes.Exclusion{Code: instancetypes.ExcludedNoImage, Message: fmt.Sprintf(format, args...)}
}
