package amis

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/fleetpack/fleetpack/instancetypes"
)

// ImageParameter is a public SSM parameter whose value is the ID of an image.
type ImageParameter struct {
	Name string
	// Architecture and Variants are those of the [Image].
	Architecture instancetypes.Architecture
	Variants     []Variant
}

// ImageParameters returns the parameters that the class's alias stands for, or
// those of its family's latest images when it has no image selector.
// kubernetesVersion is as in "1.35". Some may not exist: AWS does not publish
// every variant of every release.
//
// It returns none for a class with other selectors or with its own launch
// templates, and for a family that has no images for that version.
func (c *NodeClass) ImageParameters(kubernetesVersion string) ([]ImageParameter, error) {
	if err := c.Validate(); err != nil {
		return nil, err
	}
	release, ok := c.release()
	if !ok {
		return nil, nil
	}
	kubernetes, err := parseVersion(kubernetesVersion)
	if err != nil {
		return nil, c.fault(err)
	}
	if release.family.unpublished(kubernetes) != "" {
		return nil, nil
	}
	return release.parameters(fmt.Sprintf("%d.%d", kubernetes.Major(), kubernetes.Minor())), nil
}

func parseVersion(text string) (*version.Version, error) {
	parsed, err := version.ParseGeneric(text)
	if err != nil {
		return nil, fmt.Errorf("%q is not a Kubernetes version such as 1.35", text)
	}
	return parsed, nil
}

// unpublished says why the family has no images for a Kubernetes version, if so.
func (f Family) unpublished(kubernetes *version.Version) string {
	switch {
	case f == AL2 && kubernetes.AtLeast(version.MajorMinor(1, 33)):
		return "AL2 ends at Kubernetes 1.32"
	case f == Windows2025 && !kubernetes.AtLeast(version.MajorMinor(1, 35)):
		return "Windows2025 needs Kubernetes 1.35 or later"
	}
	return ""
}

// release is a parsed alias. An empty pin means the latest.
type release struct {
	family Family
	pin    string
}

// release returns the published images that the class boots, if it does.
func (c *NodeClass) release() (release, bool) {
	switch {
	case len(c.LaunchTemplates) > 0:
		return release{}, false
	case len(c.Images) > 0:
		parsed, err := parseAlias(c.Images[0].Alias)
		return parsed, err == nil
	case c.Family == "":
		return release{family: AL2023}, true
	}
	return release{family: c.Family}, slices.Contains(families(), c.Family)
}

var (
	datePin   = regexp.MustCompile(`^v\d{8}$`)
	semverPin = regexp.MustCompile(`^v?\d+\.\d+\.\d+(-[0-9a-f]+)?$`)
)

func parseAlias(alias string) (release, error) {
	name, pin, found := strings.Cut(alias, "@")
	if !found {
		return release{}, fmt.Errorf("%q is not FAMILY@RELEASE, as in al2023@latest", alias)
	}
	index := slices.IndexFunc(families(), func(f Family) bool { return f.alias() == name })
	if index < 0 {
		return release{}, fmt.Errorf("unknown family %q: use al2, al2023, bottlerocket, windows2019, windows2022 or windows2025", name)
	}
	family := families()[index]
	switch {
	case pin == "latest":
		return release{family: family}, nil
	case family.windows():
		return release{}, fmt.Errorf("%q: Windows releases cannot be pinned, so use %s@latest or select an image by ID", alias, name)
	case family == Bottlerocket && semverPin.MatchString(pin):
		return release{family, strings.TrimPrefix(pin, "v")}, nil
	case family == Bottlerocket:
		return release{}, fmt.Errorf("%q: the release must be latest or a version such as v1.46.0", alias)
	case !datePin.MatchString(pin):
		return release{}, fmt.Errorf("%q: the release must be latest or a date such as v20240807", alias)
	}
	return release{family, pin}, nil
}

func (r release) parameters(kubernetes string) []ImageParameter {
	const amd64, arm64 = instancetypes.AMD64, instancetypes.ARM64
	var parameters []ImageParameter
	add := func(path string, architecture instancetypes.Architecture, variants ...Variant) {
		parameters = append(parameters, ImageParameter{"/aws/service/" + path + "/image_id", architecture, variants})
	}
	eks := func(folder, pinPrefix string) string {
		last := "recommended"
		if r.pin != "" {
			last = pinPrefix + "-" + kubernetes + "-" + r.pin
		}
		return "eks/optimized-ami/" + kubernetes + "/" + folder + "/" + last
	}
	al2023 := func(machine string, architecture instancetypes.Architecture, variant Variant) {
		folder := fmt.Sprintf("amazon-linux-2023/%s/%s", machine, variant)
		add(eks(folder, fmt.Sprintf("amazon-eks-node-al2023-%s-%s", machine, variant)), architecture, variant)
	}
	bottlerocket := func(flavour, machine string) string {
		last := "latest"
		if r.pin != "" {
			last = r.pin
		}
		return "bottlerocket/aws-k8s-" + kubernetes + flavour + "/" + machine + "/" + last
	}

	switch r.family {
	case AL2:
		add(eks("amazon-linux-2", "amazon-eks-node"), amd64, Standard)
		add(eks("amazon-linux-2-gpu", "amazon-eks-gpu-node"), amd64, NVIDIA, Neuron)
		add(eks("amazon-linux-2-arm64", "amazon-eks-arm64-node"), arm64, Standard)
	case AL2023:
		al2023("x86_64", amd64, Standard)
		al2023("x86_64", amd64, NVIDIA)
		al2023("x86_64", amd64, Neuron)
		al2023("arm64", arm64, Standard)
		al2023("arm64", arm64, NVIDIA)
	case Bottlerocket:
		add(bottlerocket("", "x86_64"), amd64, Standard, Neuron)
		add(bottlerocket("-nvidia", "x86_64"), amd64, NVIDIA)
		add(bottlerocket("", "arm64"), arm64, Standard)
		add(bottlerocket("-nvidia", "arm64"), arm64, NVIDIA)
	default:
		year := strings.TrimPrefix(string(r.family), "Windows")
		add("ami-windows-latest/Windows_Server-"+year+"-English-Core-EKS_Optimized-"+kubernetes, amd64, Standard)
	}
	return parameters
}
