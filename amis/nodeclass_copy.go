package amis

import (
	"maps"
	"slices"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/copies"
)

// DeepCopy returns a copy that shares only its functions with the class, or nil for nil.
func (c *NodeClass) DeepCopy() *NodeClass {
	if c == nil {
		return nil
	}
	out := new(NodeClass)
	c.DeepCopyInto(out)
	return out
}

// DeepCopyInto overwrites out with a copy that shares only its functions with the class.
func (c *NodeClass) DeepCopyInto(out *NodeClass) {
	*out = *c
	out.Images = copies.Slice(c.Images, func(s ImageSelector) ImageSelector {
		s.Tags = maps.Clone(s.Tags)
		return s
	})
	out.Subnets = copies.Slice(c.Subnets, func(s SubnetSelector) SubnetSelector {
		s.Tags = maps.Clone(s.Tags)
		return s
	})
	out.SecurityGroups = copies.Slice(c.SecurityGroups, func(s SecurityGroupSelector) SecurityGroupSelector {
		s.Tags = maps.Clone(s.Tags)
		return s
	})
	out.CapacityReservations = copies.Slice(c.CapacityReservations, func(s ReservationSelector) ReservationSelector {
		s.Tags = maps.Clone(s.Tags)
		return s
	})
	out.Disks = copies.Slice(c.Disks, func(d Disk) Disk {
		d.Encrypted, d.DeleteOnTermination = copies.Pointer(d.Encrypted), copies.Pointer(d.DeleteOnTermination)
		return d
	})
	out.Tags = maps.Clone(c.Tags)
	out.Interfaces = slices.Clone(c.Interfaces)
	out.PublicAddress = copies.Pointer(c.PublicAddress)
	out.Kubelet = copyKubelet(c.Kubelet)
	out.LaunchTemplates = copies.Slice(c.LaunchTemplates, func(t CustomTemplate) CustomTemplate {
		t.Architectures = slices.Clone(t.Architectures)
		return t
	})
}

func copyKubelet(k instancetypes.Kubelet) instancetypes.Kubelet {
	k.KubeReserved = k.KubeReserved.DeepCopy()
	k.SystemReserved = k.SystemReserved.DeepCopy()
	k.EvictionHard = maps.Clone(k.EvictionHard)
	k.EvictionSoft = maps.Clone(k.EvictionSoft)
	k.EvictionSoftGracePeriod = maps.Clone(k.EvictionSoftGracePeriod)
	k.EvictionMaxPodGracePeriod = copies.Pointer(k.EvictionMaxPodGracePeriod)
	k.ImageGCHighThresholdPercent = copies.Pointer(k.ImageGCHighThresholdPercent)
	k.ImageGCLowThresholdPercent = copies.Pointer(k.ImageGCLowThresholdPercent)
	k.CPUCFSQuota = copies.Pointer(k.CPUCFSQuota)
	k.ClusterDNS = slices.Clone(k.ClusterDNS)
	return k
}
