package specs

import (
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/copies"
)

// FromNodeClass returns the form of a class. The two share no memory. It refuses what JSON
// cannot hold, since the nodes would drift without it: a function, or user data that is not UTF-8.
func FromNodeClass(class amis.NodeClass) (NodeClass, error) {
	switch {
	case class.KubeletFor != nil:
		return NodeClass{}, fmt.Errorf("node class %q: KubeletFor: a function has no JSON form: set it after ToNodeClass", class.Name)
	case class.UserDataFor != nil:
		return NodeClass{}, fmt.Errorf("node class %q: UserDataFor: a function has no JSON form: set it after ToNodeClass", class.Name)
	case !utf8.ValidString(class.UserData):
		return NodeClass{}, fmt.Errorf("node class %q: UserData: bytes that are not UTF-8 have no JSON form: set them after ToNodeClass", class.Name)
	}
	c := class.DeepCopy()
	return NodeClass{
		Family:               c.Family,
		Images:               copies.Slice(c.Images, func(s amis.ImageSelector) ImageSelector { return ImageSelector(s) }),
		Subnets:              copies.Slice(c.Subnets, func(s amis.SubnetSelector) SubnetSelector { return SubnetSelector(s) }),
		SecurityGroups:       copies.Slice(c.SecurityGroups, func(s amis.SecurityGroupSelector) SecurityGroupSelector { return SecurityGroupSelector(s) }),
		CapacityReservations: copies.Slice(c.CapacityReservations, func(s amis.ReservationSelector) ReservationSelector { return ReservationSelector(s) }),
		PlacementGroup:       PlacementGroupSelector(c.PlacementGroup),
		Role:                 c.Role,
		InstanceProfile:      c.InstanceProfile,
		Disks:                copies.Slice(c.Disks, func(d amis.Disk) Disk { return Disk(d) }),
		InstanceStore:        c.InstanceStore,
		Metadata:             MetadataOptions(c.Metadata),
		Tags:                 c.Tags,
		DetailedMonitoring:   c.DetailedMonitoring,
		FleetContext:         c.FleetContext,
		Tenancy:              c.Tenancy,
		NestedVirtualization: c.NestedVirtualization,
		Enclaves:             c.Enclaves,
		Interfaces:           copies.Slice(c.Interfaces, func(s amis.InterfaceSlot) InterfaceSlot { return InterfaceSlot(s) }),
		PublicAddress:        c.PublicAddress,
		IPPrefixCount:        c.IPPrefixCount,
		ConnectionTracking: ConnectionTracking{
			TCPEstablished: Duration(c.ConnectionTracking.TCPEstablished),
			UDPStream:      Duration(c.ConnectionTracking.UDPStream),
			UDP:            Duration(c.ConnectionTracking.UDP),
		},
		PodNetwork:      c.PodNetwork,
		ReservedENIs:    c.ReservedENIs,
		TrunkInterface:  c.TrunkInterface,
		Kubelet:         fromKubelet(c.Kubelet),
		UserData:        c.UserData,
		Generation:      c.Generation,
		LaunchTemplates: copies.Slice(c.LaunchTemplates, func(t amis.CustomTemplate) CustomTemplate { return CustomTemplate(t) }),
	}, nil
}

// ToNodeClass returns the class that the form describes. The two share no memory.
func (in *NodeClass) ToNodeClass(name string) amis.NodeClass {
	c := in.DeepCopy()
	return amis.NodeClass{
		Name:                 name,
		Family:               c.Family,
		Images:               copies.Slice(c.Images, func(s ImageSelector) amis.ImageSelector { return amis.ImageSelector(s) }),
		Subnets:              copies.Slice(c.Subnets, func(s SubnetSelector) amis.SubnetSelector { return amis.SubnetSelector(s) }),
		SecurityGroups:       copies.Slice(c.SecurityGroups, func(s SecurityGroupSelector) amis.SecurityGroupSelector { return amis.SecurityGroupSelector(s) }),
		CapacityReservations: copies.Slice(c.CapacityReservations, func(s ReservationSelector) amis.ReservationSelector { return amis.ReservationSelector(s) }),
		PlacementGroup:       amis.PlacementGroupSelector(c.PlacementGroup),
		Role:                 c.Role,
		InstanceProfile:      c.InstanceProfile,
		Disks:                copies.Slice(c.Disks, func(d Disk) amis.Disk { return amis.Disk(d) }),
		InstanceStore:        c.InstanceStore,
		Metadata:             amis.MetadataOptions(c.Metadata),
		Tags:                 c.Tags,
		DetailedMonitoring:   c.DetailedMonitoring,
		FleetContext:         c.FleetContext,
		Tenancy:              c.Tenancy,
		NestedVirtualization: c.NestedVirtualization,
		Enclaves:             c.Enclaves,
		Interfaces:           copies.Slice(c.Interfaces, func(s InterfaceSlot) amis.InterfaceSlot { return amis.InterfaceSlot(s) }),
		PublicAddress:        c.PublicAddress,
		IPPrefixCount:        c.IPPrefixCount,
		ConnectionTracking: amis.ConnectionTracking{
			TCPEstablished: time.Duration(c.ConnectionTracking.TCPEstablished),
			UDPStream:      time.Duration(c.ConnectionTracking.UDPStream),
			UDP:            time.Duration(c.ConnectionTracking.UDP),
		},
		PodNetwork:      c.PodNetwork,
		ReservedENIs:    c.ReservedENIs,
		TrunkInterface:  c.TrunkInterface,
		Kubelet:         toKubelet(c.Kubelet),
		UserData:        c.UserData,
		Generation:      c.Generation,
		LaunchTemplates: copies.Slice(c.LaunchTemplates, func(t CustomTemplate) amis.CustomTemplate { return amis.CustomTemplate(t) }),
	}
}

func fromKubelet(k instancetypes.Kubelet) Kubelet {
	return Kubelet{
		MaxPods:                     k.MaxPods,
		PodsPerCore:                 k.PodsPerCore,
		KubeReserved:                k.KubeReserved,
		SystemReserved:              k.SystemReserved,
		EvictionHard:                k.EvictionHard,
		EvictionSoft:                k.EvictionSoft,
		EvictionSoftGracePeriod:     durations[Duration](k.EvictionSoftGracePeriod),
		EvictionMaxPodGracePeriod:   k.EvictionMaxPodGracePeriod,
		ImageGCHighThresholdPercent: k.ImageGCHighThresholdPercent,
		ImageGCLowThresholdPercent:  k.ImageGCLowThresholdPercent,
		CPUCFSQuota:                 k.CPUCFSQuota,
		ClusterDNS:                  k.ClusterDNS,
	}
}

func toKubelet(k Kubelet) instancetypes.Kubelet {
	return instancetypes.Kubelet{
		MaxPods:                     k.MaxPods,
		PodsPerCore:                 k.PodsPerCore,
		KubeReserved:                k.KubeReserved,
		SystemReserved:              k.SystemReserved,
		EvictionHard:                k.EvictionHard,
		EvictionSoft:                k.EvictionSoft,
		EvictionSoftGracePeriod:     durations[time.Duration](k.EvictionSoftGracePeriod),
		EvictionMaxPodGracePeriod:   k.EvictionMaxPodGracePeriod,
		ImageGCHighThresholdPercent: k.ImageGCHighThresholdPercent,
		ImageGCLowThresholdPercent:  k.ImageGCLowThresholdPercent,
		CPUCFSQuota:                 k.CPUCFSQuota,
		ClusterDNS:                  k.ClusterDNS,
	}
}

func durations[To, From ~int64](from map[string]From) map[string]To {
	if from == nil {
		return nil
	}
	to := make(map[string]To, len(from))
	for key, value := range from {
		to[key] = To(value)
	}
	return to
}
