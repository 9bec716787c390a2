package amis

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/fleetpack/fleetpack/instancetypes"
)

// OfflineOptions configures [NewOfflineProvider]. The zero value works.
type OfflineOptions struct {
	// KubernetesVersion, as in "1.35", rules out the families that have no images
	// for it. Empty rules out none.
	KubernetesVersion string
	// Settings holds what the classes do not decide, as in [NodeClass.InstanceTypes].
	Settings instancetypes.Settings
}

// NewOfflineProvider returns the types of the classes with no AWS account. It
// assumes that every zone has a subnet and that the images which a class selects
// exist: those of its [NodeClass.ImageParameters], or else one for each architecture.
//
// It resolves the catalog for each class at once, and keeps neither. The error
// names every class that is not valid.
func NewOfflineProvider(catalog *instancetypes.Catalog, classes []NodeClass, options OfflineOptions) (instancetypes.InstanceTypeProvider, error) {
	provider := make(offlineProvider, len(classes))
	var errs []error
	for i := range classes {
		class := &classes[i]
		if _, seen := provider[class.Name]; seen {
			errs = append(errs, class.fault(errors.New("is listed twice")))
			continue
		}
		types, err := class.offlineTypes(catalog, options)
		provider[class.Name], errs = types, append(errs, err)
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return provider, nil
}

func (c *NodeClass) offlineTypes(catalog *instancetypes.Catalog, options OfflineOptions) ([]instancetypes.InstanceType, error) {
	images, err := c.assumedImages(options.KubernetesVersion)
	if err != nil {
		return nil, err
	}
	types, err := c.InstanceTypes(catalog, Cluster{Version: options.KubernetesVersion}, images, options.Settings)
	for i := range types {
		// Beside a made-up image, every real instance would seem to have drifted.
		delete(types[i].Revisions, instancetypes.AspectImage)
	}
	return types, err
}

// offlineProvider holds the types of each class by its name.
type offlineProvider map[string][]instancetypes.InstanceType

func (p offlineProvider) InstanceTypes(ctx context.Context, nodeClass string) ([]instancetypes.InstanceType, error) {
	types, ok := p[nodeClass]
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case !ok:
		return nil, fmt.Errorf("%w %q: the classes are %q", instancetypes.ErrUnknownNodeClass, nodeClass, sortedKeys(p))
	}
	return types, nil
}

// assumedImages returns stand-ins, with made-up IDs, for the images that the class
// would find in an account: one for each of its [NodeClass.ImageParameters], or
// one for each architecture where it selects images in another way. An empty
// kubernetesVersion means one for which the family has images.
func (c *NodeClass) assumedImages(kubernetesVersion string) ([]Image, error) {
	if err := c.Validate(); err != nil {
		return nil, err
	}
	var parameters []ImageParameter
	release, published := c.release()
	switch {
	case len(c.LaunchTemplates) > 0:
	case !published:
		for _, architecture := range []instancetypes.Architecture{instancetypes.AMD64, instancetypes.ARM64} {
			parameters = append(parameters, ImageParameter{Name: c.Name + "/" + string(architecture), Architecture: architecture})
		}
	case kubernetesVersion == "":
		parameters = release.parameters("any")
	default:
		var err error
		if parameters, err = c.ImageParameters(kubernetesVersion); err != nil {
			return nil, err
		}
	}
	var images []Image
	for _, p := range parameters {
		id := fmt.Sprintf("ami-%x", sha256.Sum256([]byte(p.Name)))[:len("ami-")+17]
		images = append(images, Image{ID: id, Name: p.Name, Architecture: p.Architecture, Variants: p.Variants})
	}
	return images, nil
}
