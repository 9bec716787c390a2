package fake

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/instancetypes"
)

// SetNodeClasses replaces the node classes, as the AWS provider's method does. A
// class that is not valid, or is given twice, stays as it was, and the error joins
// one for each, of the kind cloudprovider.ErrConfiguration. The others take effect, and
// those that are not given are removed.
//
// Instances drift when their class's settings change. The cloud finds nothing
// with selectors, so it takes any change to those of images, subnets or security
// groups for drift too. A cloud that was made with Options.InstanceTypes has no
// classes to replace.
func (c *Cloud) SetNodeClasses(nodeClasses []amis.NodeClass) error {
	if c.typesGiven {
		return errors.New("fake cloud: SetNodeClasses cannot be combined with option InstanceTypes")
	}
	catalog, err := catalogOrSnapshot(c.catalog)
	if err != nil {
		return fmt.Errorf("fake cloud: %w", err)
	}
	var names []string
	var errs []error
	accepted := map[string]acceptedClass{}
	for _, namesakes := range lo.PartitionBy(nodeClasses, func(spec amis.NodeClass) string { return spec.Name }) {
		spec := namesakes[0]
		source, err := classTypes(catalog, namesakes[:1])
		if len(namesakes) > 1 {
			err = fmt.Errorf("node class %q is given twice", spec.Name)
		}
		if names = append(names, spec.Name); err != nil {
			errs = append(errs, fmt.Errorf("fake cloud: %w: %w", cloudprovider.ErrConfiguration, err))
		} else {
			accepted[spec.Name] = acceptedClass{spec, source}
		}
	}
	c.change(func() { errs = append(errs, c.replaceClasses(names, accepted)) })
	return errors.Join(errs...)
}

type acceptedClass struct {
	spec   amis.NodeClass
	source typeSource
}

// replaceClasses leaves the cloud with the named classes, each as accepted or else as it was.
func (c *Cloud) replaceClasses(names []string, accepted map[string]acceptedClass) error {
	classes, specs := map[string]*class{}, map[string]amis.NodeClass{}
	for _, name := range names {
		before, _ := c.class(name) // It is nil for a new name.
		next, ok := accepted[name]
		if !ok {
			if before != nil {
				classes[name], specs[name] = before, c.specs[name]
			}
			continue
		}
		base, err := next.source(name)
		if err != nil {
			return err
		}
		classes[name], specs[name] = c.newClass(base), next.spec
		if before != nil {
			classes[name].generations = before.generations
			for _, aspect := range changedAspects(c.specs[name], next.spec) {
				before.generations[aspect]++
			}
		}
	}
	c.classes, c.specs, c.source = classes, specs, givenTypes(nil)
	return nil
}

func changedAspects(before, after amis.NodeClass) (changed []instancetypes.Aspect) {
	for aspect, same := range map[instancetypes.Aspect]bool{
		instancetypes.AspectSettings:       before.SettingsRevision() == after.SettingsRevision(),
		instancetypes.AspectImage:          reflect.DeepEqual(before.Images, after.Images),
		instancetypes.AspectSubnet:         reflect.DeepEqual(before.Subnets, after.Subnets),
		instancetypes.AspectSecurityGroups: reflect.DeepEqual(before.SecurityGroups, after.SecurityGroups),
	} {
		if !same {
			changed = append(changed, aspect)
		}
	}
	return changed
}
