package fake

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/instancetypes"
)

// ResolveLaunchTemplates gives one template to each architecture, max pods and
// reservation among the alternatives, in order of first use. It leaves out
// those that would need more than amis.MaxLaunchTemplates.
func (c *Cloud) ResolveLaunchTemplates(ctx context.Context, request amis.Request) ([]amis.LaunchTemplate, error) {
	request.Alternatives, request.Labels = cloneAlternatives(request.Alternatives), maps.Clone(request.Labels)
	request.Taints, request.Devices = slices.Clone(request.Taints), slices.Clone(request.Devices)
	call := &Call{Operation: ResolveLaunchTemplates, NodeClass: request.NodeClass, Templates: &request}
	return serve(ctx, c, call, func() (templates []amis.LaunchTemplate, err error) {
		nodeClass, err := c.class(request.NodeClass)
		if err != nil {
			return nil, fmt.Errorf("fake cloud: %w", err)
		}
		for i, alternative := range request.Alternatives {
			if alternative.InstanceType == nil {
				return nil, fmt.Errorf("fake cloud: alternative %d names no instance type", i)
			}
			image := fmt.Sprintf("ami-%s-%d", alternative.InstanceType.Architecture(), nodeClass.generations[instancetypes.AspectImage])
			for _, offering := range alternative.Offerings {
				name := fmt.Sprintf("%s/%s/%d-pods", request.NodeClass, image, alternative.InstanceType.Kubelet.MaxPods)
				if offering.ReservationID != "" {
					name += "/" + offering.ReservationID
				}
				templates = addOffering(templates, amis.LaunchTemplate{Name: name, Version: "$Latest", ImageID: image}, alternative.InstanceType, offering)
			}
		}
		if len(templates) == 0 {
			return nil, errors.New("fake cloud: the request for launch templates has no offerings")
		}
		return templates[:min(len(templates), amis.MaxLaunchTemplates)], nil
	})
}

func addOffering(templates []amis.LaunchTemplate, to amis.LaunchTemplate, instanceType *instancetypes.InstanceType, offering instancetypes.Offering) []amis.LaunchTemplate {
	sameZone := func(other instancetypes.Offering) bool { return other.Zone == offering.Zone }
	for _, template := range templates {
		for _, alternative := range template.Alternatives {
			if alternative.InstanceType.Name == instanceType.Name && slices.ContainsFunc(alternative.Offerings, sameZone) {
				return templates
			}
		}
	}
	index := slices.IndexFunc(templates, func(t amis.LaunchTemplate) bool { return t.Name == to.Name })
	if index < 0 {
		index, templates = len(templates), append(templates, to)
	}
	alternatives := templates[index].Alternatives
	if len(alternatives) == 0 || alternatives[len(alternatives)-1].InstanceType != instanceType {
		alternatives = append(alternatives, instancetypes.Alternative{InstanceType: instanceType})
	}
	last := &alternatives[len(alternatives)-1]
	last.Offerings = append(last.Offerings, offering)
	templates[index].Alternatives = alternatives
	return templates
}
