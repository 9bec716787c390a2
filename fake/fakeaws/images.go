package fakeaws

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/fleetpack/fleetpack/instancetypes"
)

const (
	amazonID       = "602401143452"
	imageTimestamp = "2006-01-02T15:04:05.000Z"
	maxParameters  = 10
)

type parameter struct {
	value   string
	version int
}

// PutImage adds an image, or replaces the one with its ID, and returns the ID. By
// default an image is the account's own, available, for Linux on x86_64, and made now.
func (a *Account) PutImage(image ec2types.Image) (id string) {
	a.change(func() { id = a.putImage(image) })
	return id
}

func (a *Account) putImage(image ec2types.Image) string {
	image.ImageId = cmp.Or(image.ImageId, aws.String(a.newID("ami")))
	image.Name = cmp.Or(image.Name, aws.String("image-"+*image.ImageId))
	image.OwnerId = cmp.Or(image.OwnerId, aws.String(accountID))
	image.State = cmp.Or(image.State, ec2types.ImageStateAvailable)
	image.Architecture = cmp.Or(image.Architecture, ec2types.ArchitectureValuesX8664)
	image.RootDeviceName = cmp.Or(image.RootDeviceName, aws.String(lo.Ternary(osOf(&image) == instancetypes.Windows, "/dev/sda1", "/dev/xvda")))
	image.PlatformDetails = cmp.Or(image.PlatformDetails, aws.String(platformOf(osOf(&image))))
	// A later release is newer even when the clock stands still.
	created := a.now().Add(time.Duration(a.releases) * time.Millisecond)
	image.CreationDate = cmp.Or(image.CreationDate, aws.String(created.UTC().Format(imageTimestamp)))
	a.images[*image.ImageId] = &image
	return *image.ImageId
}

// windowsPlatform is what EC2 sends, although the SDK's constant has a capital.
const windowsPlatform ec2types.PlatformValues = "windows"

func osOf(image *ec2types.Image) instancetypes.OS {
	if strings.EqualFold(string(image.Platform), string(windowsPlatform)) {
		return instancetypes.Windows
	}
	return instancetypes.Linux
}

// PutParameter sets an SSM parameter.
func (a *Account) PutParameter(name, value string) { a.change(func() { a.putParameter(name, value) }) }

func (a *Account) putParameter(name, value string) {
	a.parameters[name] = parameter{value, a.parameters[name].version + 1}
}

// PublishImages puts a new image behind each public parameter that names a latest
// release, for the cluster's version: AL2023, Bottlerocket and Windows, and AL2 up
// to Kubernetes 1.32. Older images stay, and so do pinned releases.
func (a *Account) PublishImages() {
	a.change(func() {
		a.releases++
		for _, line := range publicImages(a.cluster.Version) {
			name := fmt.Sprintf("%s-v%d", line.name, 20260100+a.releases)
			a.publish("/aws/service/"+line.path+"/image_id", name, line.architecture)
		}
	})
}

func (a *Account) publish(parameterName, imageName string, architecture ec2types.ArchitectureValues) {
	a.putParameter(parameterName, a.putImage(ec2types.Image{
		Name: &imageName, Architecture: architecture, Public: aws.Bool(true),
		OwnerId: aws.String(amazonID), ImageOwnerAlias: aws.String("amazon"),
		Platform: lo.Ternary(strings.HasPrefix(imageName, "Windows"), windowsPlatform, ""),
	}))
}

// imageLine is a series of images that AWS publishes under one parameter.
type imageLine struct {
	path, name   string
	architecture ec2types.ArchitectureValues
}

// publicImages does not ask package amis for the paths, so that it is a check on them.
func publicImages(kubernetes string) []imageLine {
	const x86, arm = ec2types.ArchitectureValuesX8664, ec2types.ArchitectureValuesArm64
	var lines []imageLine
	eks := func(folder, name string, architecture ec2types.ArchitectureValues) {
		lines = append(lines, imageLine{"eks/optimized-ami/" + kubernetes + "/" + folder + "/recommended", name + "-" + kubernetes, architecture})
	}
	for _, architecture := range []ec2types.ArchitectureValues{x86, arm} {
		for _, variant := range []string{"standard", "nvidia", "neuron"} {
			if variant != "neuron" || architecture == x86 {
				eks(fmt.Sprintf("amazon-linux-2023/%s/%s", architecture, variant), fmt.Sprintf("amazon-eks-node-al2023-%s-%s", architecture, variant), architecture)
			}
		}
		for _, variant := range []string{"", "-nvidia", "-fips"} {
			flavour := "aws-k8s-" + kubernetes + variant
			lines = append(lines, imageLine{
				fmt.Sprintf("bottlerocket/%s/%s/latest", flavour, architecture),
				"bottlerocket-" + flavour + lo.Ternary(architecture == arm, "-aarch64", "-x86_64"), architecture,
			})
		}
	}
	parsed, years := version.MustParseGeneric(kubernetes), []string{"2019", "2022"}
	if parsed.LessThan(version.MajorMinor(1, 33)) {
		eks("amazon-linux-2", "amazon-eks-node", x86)
		eks("amazon-linux-2-gpu", "amazon-eks-gpu-node", x86)
		eks("amazon-linux-2-arm64", "amazon-eks-arm64-node", arm)
	}
	if parsed.AtLeast(version.MajorMinor(1, 35)) {
		years = append(years, "2025")
	}
	for _, year := range years {
		for _, edition := range []string{"Core", "Full"} {
			name := fmt.Sprintf("Windows_Server-%s-English-%s-EKS_Optimized-%s", year, edition, kubernetes)
			lines = append(lines, imageLine{"ami-windows-latest/" + name, name, x86})
		}
	}
	return lines
}

func (a *Account) getParameters(_ *exchange, in *struct{ Names []string }) (*object, error) {
	if len(in.Names) < 1 || len(in.Names) > maxParameters {
		return nil, refusal("ValidationException", "Value at 'names' failed to satisfy constraint: Member must have length from 1 to %d", maxParameters)
	}
	found, missing := []object{}, []string{}
	// SSM answers in the order of the names, not of the request.
	for _, name := range slices.Compact(slices.Sorted(slices.Values(in.Names))) {
		if p, exists := a.parameters[name]; exists {
			found = append(found, object{"Name": name, "Type": "String", "Value": p.value, "Version": p.version})
		} else {
			missing = append(missing, name)
		}
	}
	return &object{"Parameters": found, "InvalidParameters": missing}, nil
}

// imageListing lists the images of the owners, or everybody's when there are none.
func (a *Account) imageListing(owners []string) listing[ec2types.Image] {
	id := func(i ec2types.Image) string { return *i.ImageId }
	return listing[ec2types.Image]{
		key: id, notFound: "InvalidAMIID.NotFound", minPage: 5, maxPage: 1000,
		items: slices.DeleteFunc(sortedValues(a.images), func(i ec2types.Image) bool {
			return len(owners) > 0 && !slices.ContainsFunc(owners, func(owner string) bool {
				return owner == *i.OwnerId || owner == aws.ToString(i.ImageOwnerAlias) || owner == "self" && *i.OwnerId == accountID
			})
		}),
		tags: func(i ec2types.Image) []ec2types.Tag { return i.Tags },
		attributes: map[string]func(ec2types.Image) string{
			"image-id":     id,
			"name":         func(i ec2types.Image) string { return *i.Name },
			"state":        func(i ec2types.Image) string { return string(i.State) },
			"architecture": func(i ec2types.Image) string { return string(i.Architecture) },
			"owner-id":     func(i ec2types.Image) string { return *i.OwnerId },
		},
	}
}

func (a *Account) describeImages(x *exchange, in *ec2.DescribeImagesInput) (*ec2.DescribeImagesOutput, error) {
	if len(in.ImageIds) > 0 && in.MaxResults != nil {
		return nil, refusal("InvalidParameterCombination", "The parameter imageIdsSet cannot be used with the parameter maxResults")
	}
	images := a.imageListing(in.Owners)
	images.visible = func(i ec2types.Image) bool {
		deprecation, err := time.Parse(time.RFC3339, aws.ToString(i.DeprecationTime))
		deprecated := err == nil && !deprecation.After(x.At)
		return !deprecated || aws.ToBool(in.IncludeDeprecated) || len(in.ImageIds) > 0 || *i.OwnerId == accountID
	}
	page, next, err := images.page(a, x, selection{in.ImageIds, in.Filters, in.MaxResults, in.NextToken})
	return &ec2.DescribeImagesOutput{Images: page, NextToken: next}, err
}
