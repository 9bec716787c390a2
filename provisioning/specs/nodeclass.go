package specs

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/instancetypes"
)

// NodeClass says how a pool's nodes are built.
type NodeClass struct {
	// Family decides the format of the user data and the default disks. The default is
	// the family of the alias in images, or AL2023.
	// +kubebuilder:validation:Enum=AL2;AL2023;Bottlerocket;Windows2019;Windows2022;Windows2025;Custom
	Family amis.Family `json:"family,omitempty"`
	// Images selects the images to boot. The default is the family's latest.
	Images []ImageSelector `json:"images,omitempty"`

	// Subnets selects whatever matches any one selector. A launch needs at least one.
	Subnets []SubnetSelector `json:"subnets,omitempty"`
	// SecurityGroups selects whatever matches any one selector.
	SecurityGroups []SecurityGroupSelector `json:"securityGroups,omitempty"`
	// CapacityReservations selects whatever matches any one selector.
	CapacityReservations []ReservationSelector `json:"capacityReservations,omitempty"`
	// PlacementGroup selects an existing group to launch in.
	PlacementGroup PlacementGroupSelector `json:"placementGroup,omitempty,omitzero"`

	// Role names the nodes' IAM role, for which the provider keeps an instance profile.
	Role string `json:"role,omitempty"`
	// InstanceProfile names an existing profile, in place of a role.
	InstanceProfile string `json:"instanceProfile,omitempty"`

	// Disks replaces the family's default disks.
	Disks []Disk `json:"disks,omitempty"`
	// InstanceStore says what to do with a type's local disks. By default they are left alone.
	// +kubebuilder:validation:Enum=RAID0
	InstanceStore amis.InstanceStorePolicy `json:"instanceStore,omitempty"`
	// Metadata configures the instance metadata service. Its JSON name leaves "metadata" to the object.
	Metadata MetadataOptions `json:"metadataOptions,omitempty,omitzero"`
	// Tags go on instances, and on their volumes and network interfaces.
	Tags               map[string]string `json:"tags,omitempty"`
	DetailedMonitoring bool              `json:"detailedMonitoring,omitempty"`
	// FleetContext is the Context of Fleet requests, a value that AWS gives to some accounts.
	FleetContext string `json:"fleetContext,omitempty"`

	// Tenancy says whether instances share their hosts with other accounts.
	// +kubebuilder:validation:Enum=default;dedicated
	Tenancy amis.Tenancy `json:"tenancy,omitempty"`
	// NestedVirtualization lets nodes run virtual machines.
	NestedVirtualization bool `json:"nestedVirtualization,omitempty"`
	// Enclaves lets nodes run Nitro Enclaves.
	Enclaves bool `json:"enclaves,omitempty"`

	// Interfaces are the network interfaces that every node starts with.
	Interfaces []InterfaceSlot `json:"interfaces,omitempty"`
	// PublicAddress says whether nodes get a public IPv4 address. By default the subnet decides.
	PublicAddress *bool `json:"publicAddress,omitempty"`
	// IPPrefixCount is the number of address prefixes that the primary interface starts with.
	IPPrefixCount int `json:"ipPrefixCount,omitempty"`
	// ConnectionTracking holds the idle timeouts of the network interfaces.
	ConnectionTracking ConnectionTracking `json:"connectionTracking,omitempty,omitzero"`
	// PodNetwork says how pods get addresses. The default is the VPC CNI with one address for each.
	// +kubebuilder:validation:Enum=PrefixDelegation;OtherCNI
	PodNetwork amis.PodNetwork `json:"podNetwork,omitempty"`
	// ReservedENIs is the number of network interfaces that carry no pods.
	ReservedENIs int `json:"reservedENIs,omitempty"`
	// TrunkInterface says that the VPC CNI has ENABLE_POD_ENI on.
	TrunkInterface bool `json:"trunkInterface,omitempty"`

	// Kubelet holds the kubelet settings of every type.
	Kubelet Kubelet `json:"kubelet,omitempty,omitzero"`
	// UserData is merged with what joins the node to the cluster.
	UserData string `json:"userData,omitempty"`
	// Generation is any text, and changing it makes the class's nodes drift.
	Generation string `json:"generation,omitempty"`
	// LaunchTemplates are your own templates, used in place of generated ones.
	LaunchTemplates []CustomTemplate `json:"launchTemplates,omitempty"`
}

// ImageSelector selects images: by alias, ID or SSM parameter, or by name, owner and tags.
type ImageSelector struct {
	// Alias is a family and a release, as in "al2023@latest".
	Alias        string `json:"alias,omitempty"`
	ID           string `json:"id,omitempty"`
	SSMParameter string `json:"ssmParameter,omitempty"`
	// Name may have the wildcards * and ?.
	Name string `json:"name,omitempty"`
	// Owner is an account ID, "self", "amazon" or "aws-marketplace".
	Owner string            `json:"owner,omitempty"`
	Tags  map[string]string `json:"tags,omitempty"`
}

// SubnetSelector selects subnets, by ID or by tags. The tag value "*" matches any.
type SubnetSelector struct {
	ID   string            `json:"id,omitempty"`
	Tags map[string]string `json:"tags,omitempty"`
}

// SecurityGroupSelector selects security groups, by one of ID, name and tags.
type SecurityGroupSelector struct {
	ID   string            `json:"id,omitempty"`
	Name string            `json:"name,omitempty"`
	Tags map[string]string `json:"tags,omitempty"`
}

// ReservationSelector selects capacity reservations, by ID or by all the other fields that are set.
type ReservationSelector struct {
	ID      string            `json:"id,omitempty"`
	Tags    map[string]string `json:"tags,omitempty"`
	OwnerID string            `json:"ownerID,omitempty"`
	// +kubebuilder:validation:Enum=open;targeted
	InstanceMatchCriteria string `json:"instanceMatchCriteria,omitempty"`
}

// PlacementGroupSelector selects one placement group, by ID or by name.
type PlacementGroupSelector struct {
	ID   string `json:"id,omitempty"`
	Name string `json:"name,omitempty"`
}

// Disk is an EBS volume that is made with the instance.
type Disk struct {
	// DeviceName is as in "/dev/xvda".
	DeviceName string `json:"deviceName"`
	// HoldsPods marks the volume whose size is the node's ephemeral storage.
	HoldsPods bool `json:"holdsPods,omitempty"`
	// SizeGiB may be left out when there is a snapshot.
	SizeGiB int64 `json:"sizeGiB,omitempty"`
	// Type is an EBS volume type, such as "gp3".
	Type                string `json:"type,omitempty"`
	IOPS                int    `json:"iops,omitempty"`
	ThroughputMiBps     int    `json:"throughputMiBps,omitempty"`
	Encrypted           *bool  `json:"encrypted,omitempty"`
	KMSKeyID            string `json:"kmsKeyID,omitempty"`
	SnapshotID          string `json:"snapshotID,omitempty"`
	DeleteOnTermination *bool  `json:"deleteOnTermination,omitempty"`
	// InitializationMiBps is the rate at which the snapshot is fetched.
	InitializationMiBps int `json:"initializationMiBps,omitempty"`
}

// MetadataOptions configures the instance metadata service. The default requires
// IMDSv2, and keeps out pods that are not on the host's network.
type MetadataOptions struct {
	Disabled    bool `json:"disabled,omitempty"`
	AllowIMDSv1 bool `json:"allowIMDSv1,omitempty"`
	IPv6        bool `json:"ipv6,omitempty"`
	// HopLimit is from 1 to 64. Pods need 2 to reach the service.
	HopLimit int `json:"hopLimit,omitempty"`
}

// InterfaceSlot places one network interface. The primary one is {}.
type InterfaceSlot struct {
	Card        int `json:"card,omitempty"`
	DeviceIndex int `json:"deviceIndex,omitempty"`
	// EFAOnly makes it an EFA that carries no IP traffic.
	EFAOnly bool `json:"efaOnly,omitempty"`
}

// ConnectionTracking holds idle timeouts, in whole seconds. The defaults are EC2's.
type ConnectionTracking struct {
	TCPEstablished Duration `json:"tcpEstablished,omitempty"`
	UDPStream      Duration `json:"udpStream,omitempty"`
	UDP            Duration `json:"udp,omitempty"`
}

// Kubelet holds kubelet settings, under the names of a KubeletConfiguration.
type Kubelet struct {
	MaxPods                     int                 `json:"maxPods,omitempty"`
	PodsPerCore                 int                 `json:"podsPerCore,omitempty"`
	KubeReserved                corev1.ResourceList `json:"kubeReserved,omitempty"`
	SystemReserved              corev1.ResourceList `json:"systemReserved,omitempty"`
	EvictionHard                map[string]string   `json:"evictionHard,omitempty"`
	EvictionSoft                map[string]string   `json:"evictionSoft,omitempty"`
	EvictionSoftGracePeriod     map[string]Duration `json:"evictionSoftGracePeriod,omitempty"`
	EvictionMaxPodGracePeriod   *int                `json:"evictionMaxPodGracePeriod,omitempty"`
	ImageGCHighThresholdPercent *int                `json:"imageGCHighThresholdPercent,omitempty"`
	ImageGCLowThresholdPercent  *int                `json:"imageGCLowThresholdPercent,omitempty"`
	CPUCFSQuota                 *bool               `json:"cpuCFSQuota,omitempty"`
	ClusterDNS                  []string            `json:"clusterDNS,omitempty"`
}

// CustomTemplate is a launch template that you keep. It has an ID or a name.
type CustomTemplate struct {
	ID   string `json:"id,omitempty"`
	Name string `json:"name,omitempty"`
	// Version is a number, "$Latest" or "$Default", which is the default.
	Version string `json:"version,omitempty"`
	// Architectures are those that the template's image runs on.
	// +required
	// +kubebuilder:validation:items:Enum=amd64;arm64
	Architectures []instancetypes.Architecture `json:"architectures,omitempty"`
}
