package fakeaws

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/fake/internal/userdata"
	"github.com/fleetpack/fleetpack/instancetypes"
)

// Machine is an instance as its own kubelet sees it.
type Machine struct {
	// Machine gives the Node. Its labels, taints, max pods and reservations are read
	// back from the user data, and its disk from the launch template, so a node
	// shows what it was really told. Its Instance has only what EC2 knows: no key,
	// pool, node class, notes or revision.
	fake.Machine
	Tags     map[string]string
	ImageID  string
	SubnetID string
	// UserData is not in base64.
	UserData string
	// BootError says why the user data could not be read, or the image cannot run on
	// the type. A real node would not join.
	BootError error
}

type bootKey struct{ instanceType, imageID, nodeClass string }

// givenTypes serves the same types for every node class.
type givenTypes []instancetypes.InstanceType

func (t givenTypes) InstanceTypes(context.Context, string) ([]instancetypes.InstanceType, error) {
	return t, nil
}

// boot is what all instances of one template, type and image register with.
type boot struct {
	userdata.Node
	instanceType *instancetypes.InstanceType
	err          error
}

// Machines returns the instances that have not been terminated, oldest first. It
// is the truth: no fault or lag affects it, and it is not a recorded call.
func (a *Account) Machines() []Machine {
	now := a.now()
	a.mu.Lock()
	defer a.mu.Unlock()
	a.keepTime(now)
	var machines []Machine
	for _, i := range a.instances.all {
		if i.State.Name == ec2types.InstanceStateNameTerminated {
			continue
		}
		booted, place := a.boot(i), i.place
		if place.CapacityType == instancetypes.Reserved && i.CapacityReservationId == nil {
			place.CapacityType, place.ReservationID = instancetypes.OnDemand, ""
		}
		machines = append(machines, Machine{
			Tags: tagMap(i.Tags), ImageID: *i.ImageId, SubnetID: *i.SubnetId, UserData: i.template.userData, BootError: booted.err,
			Machine: fake.Machine{
				InstanceType: booted.instanceType, Labels: maps.Clone(booted.Labels), Taints: slices.Clone(booted.Taints),
				Instance: cloudprovider.Instance{
					ID: i.id(), ProviderID: "aws:///" + i.place.Zone + "/" + i.id(), HostName: *i.PrivateDnsName,
					InstanceType: i.place.InstanceType, Zone: i.place.Zone, CapacityType: place.CapacityType, ReservationID: place.ReservationID,
					ReservationKind: i.template.reservationKind(), Partition: uint8(aws.ToInt32(i.Placement.PartitionNumber)),
					Architecture: lo.Ternary(i.Architecture == ec2types.ArchitectureValuesArm64, instancetypes.ARM64, instancetypes.AMD64),
					State:        cloudprovider.InstanceState(i.State.Name), LaunchedAt: *i.LaunchTime,
				},
			},
		})
	}
	return machines
}

// Hosts is [Account.Machines] with today's prices, for package fakecluster.
func (a *Account) Hosts() []fake.Host {
	machines := a.Machines()
	a.mu.Lock()
	defer a.mu.Unlock()
	return lo.Map(machines, func(m Machine, _ int) fake.Host {
		i := m.Instance
		offering, _ := a.market.offering(i.InstanceType, i.Zone, i.CapacityType, osOf(a.instances.byID[i.ID].image))
		return fake.Host{Machine: m.Machine, Price: offering.Price, BootError: m.BootError}
	})
}

func (a *Account) boot(i *instance) *boot {
	key := bootKey{i.place.InstanceType, *i.ImageId, i.place.NodeClass}
	if cached := i.template.boots[key]; cached != nil {
		return cached
	}
	booted := &boot{}
	i.template.boots[key] = booted
	if booted.Node, booted.err = userdata.Read(i.template.userData); booted.err != nil {
		return booted
	}
	catalog := instancetypes.Catalog{Region: a.region, Hardware: []instancetypes.Hardware{*a.market.byName[key.instanceType]}}
	// The device plugin finds only the EFA interfaces that were attached at launch.
	catalog.Hardware[0].Network.EFAInterfaces = i.template.efaInterfaces()
	resolved, err := catalog.Resolve(instancetypes.Settings{
		OS: osOf(i.image), WindowsBuild: windowsBuild(i.image), IPv6: a.ipv6(),
		Kubelet: booted.Kubelet, InstanceStoreRAID0: booted.RAID0, PodDisk: podDisk(i, booted.Bottlerocket),
	})
	if booted.err = err; err != nil {
		return booted
	}
	resolved[0].Labels[instancetypes.LabelTenancy] = string(i.template.tenancy())
	if booted.instanceType, booted.err = a.overridden(resolved[0], key.nodeClass); booted.err != nil {
		return booted
	}
	if strings.HasPrefix(key.instanceType, "a1.") && strings.Contains(*i.image.Name, "al2023") {
		booted.err = errors.New("AL2023 panics on the processor of an a1")
	}
	return booted
}

func (a *Account) overridden(t instancetypes.InstanceType, nodeClass string) (*instancetypes.InstanceType, error) {
	provider, err := instancetypes.WithOverrides(givenTypes{t}, a.overrides...)
	if err != nil {
		return nil, err
	}
	// The provider does no I/O, so there is nothing to cancel.
	types, err := provider.InstanceTypes(context.Background(), nodeClass)
	if err != nil {
		return nil, err
	}
	types[0].Offerings = t.Offerings
	return &types[0], nil
}

// podDisk returns the size of the volume that holds pods, or zero for the image's own.
func podDisk(i *instance, bottlerocket bool) resource.Quantity {
	device := lo.Ternary(bottlerocket, "/dev/xvdb", *i.image.RootDeviceName)
	mapping, _ := lo.Find(i.template.data.BlockDeviceMappings, func(m ec2types.LaunchTemplateBlockDeviceMappingRequest) bool {
		return aws.ToString(m.DeviceName) == device
	})
	return *resource.NewQuantity(int64(aws.ToInt32(lo.FromPtr(mapping.Ebs).VolumeSize))<<30, resource.BinarySI)
}

// windowsBuild goes by the year in the image's name or description, and assumes 2022.
func windowsBuild(image *ec2types.Image) string {
	switch name := cmp.Or(aws.ToString(image.Description), *image.Name); {
	case osOf(image) != instancetypes.Windows:
		return ""
	case strings.Contains(name, "Windows_Server-2019"):
		return "10.0.17763"
	case strings.Contains(name, "Windows_Server-2025"):
		return "10.0.26100"
	}
	return "10.0.20348"
}
