package main

import (
	"slices"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/fake/fakeaws"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/manifests"
)

// assumeClasses lets pools be priced alone. Where the input has some class, a
// missing one is more likely a slip, and the plan gives that as a reason.
func (r *result) assumeClasses(set *manifests.Set) {
	if len(set.NodeClasses) > 0 || len(set.Pools) == 0 {
		return
	}
	r.warnf("the input has no EC2NodeClass, so nodes are taken to run AL2023 with its default disk")
	for _, name := range lo.Uniq(lo.Map(set.Pools, func(pool packing.Pool, _ int) string { return pool.NodeClass })) {
		set.NodeClasses = append(set.NodeClasses, amis.NodeClass{Name: name})
	}
}

// warnOfGuesses says where a plan rests on what only the real account knows.
func (r *result) warnOfGuesses(set *manifests.Set, catalog *instancetypes.Catalog) {
	for _, class := range set.NodeClasses {
		byID := len(class.Subnets) > 0 && lo.EveryBy(class.Subnets, func(s amis.SubnetSelector) bool { return s.ID != "" })
		if byID && len(class.Subnets) < len(allowed(class.Name, set.Pools, corev1.LabelTopologyZone, zones(catalog))) {
			r.warnf("EC2NodeClass %s: the zones of its subnets are a guess: require %s in its pools", class.Name, corev1.LabelTopologyZone)
		}
		oneImage := len(class.Images) == 1 && class.Images[0].ID+class.Images[0].SSMParameter != ""
		if oneImage && class.OS() == instancetypes.Linux && len(architectures(class.Name, set.Pools)) > 1 {
			r.warnf("EC2NodeClass %s: the architecture of its image is a guess: require %s in its pools", class.Name, corev1.LabelArchStable)
		}
		if len(class.CapacityReservations) > 0 {
			r.warnf("EC2NodeClass %s: capacityReservationSelectorTerms cannot be looked up without AWS", class.Name)
		}
	}
}

// placeByPools puts subnets and images that a class names outright where its
// pools can use them. [fakeaws.Account.Prepare] makes the rest.
func placeByPools(account *fakeaws.Account, class *amis.NodeClass, pools []packing.Pool, catalog *instancetypes.Catalog) {
	usable := allowed(class.Name, pools, corev1.LabelTopologyZone, zones(catalog))
	for i, subnet := range class.Subnets {
		if subnet.ID != "" && len(usable) > 0 {
			account.PutSubnet(ec2types.Subnet{SubnetId: &subnet.ID, AvailabilityZone: &usable[i%len(usable)]})
		}
	}
	if !slices.Equal(architectures(class.Name, pools), []string{string(instancetypes.ARM64)}) {
		return
	}
	for _, image := range class.Images {
		if image.Alias != "" {
			continue
		}
		id := account.PutImage(ec2types.Image{
			ImageId: lo.EmptyableToPtr(image.ID), Name: lo.EmptyableToPtr(image.Name), Architecture: ec2types.ArchitectureValuesArm64,
			OwnerId: lo.EmptyableToPtr(lo.Ternary(image.Owner == "self", "", image.Owner)), ImageOwnerAlias: lo.EmptyableToPtr(image.Owner),
		})
		if image.SSMParameter != "" {
			account.PutParameter(image.SSMParameter, id)
		}
	}
}

func architectures(class string, pools []packing.Pool) []string {
	return allowed(class, pools, corev1.LabelArchStable, []string{string(instancetypes.AMD64), string(instancetypes.ARM64)})
}

// allowed returns the values of a label that some pool of the class allows.
func allowed(class string, pools []packing.Pool, label string, values []string) []string {
	return lo.Filter(values, func(value string, _ int) bool {
		return lo.SomeBy(pools, func(pool packing.Pool) bool {
			return pool.NodeClass == class && lo.EveryBy(pool.Requirements, func(r instancetypes.Requirement) bool {
				return r.Key != label || r.Allows(value, true)
			})
		})
	})
}

func zones(catalog *instancetypes.Catalog) []string {
	var names []string
	for i := range catalog.Hardware {
		for _, offering := range catalog.Hardware[i].Offerings {
			if !slices.Contains(names, offering.Zone) {
				names = append(names, offering.Zone)
			}
		}
	}
	slices.Sort(names)
	return names
}
