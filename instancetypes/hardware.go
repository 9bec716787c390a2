package instancetypes

// Hardware is what EC2 says of an instance type, whatever runs on it.
type Hardware struct {
	Name string
	// Architectures has EC2's names, such as i386, x86_64 and arm64.
	Architectures   []string
	VCPUs           int
	MemoryMiB       int64
	CPUManufacturer string
	ClockMHz        int
	Hypervisor      string
	Burstable       bool
	Metal           bool
	GPUs            []Device
	// Accelerators are Inferentia and Trainium devices.
	Accelerators []Device
	Network      Network
	Storage      Storage
	// Offerings covers every operating system.
	Offerings []Offering
}

// Device is a group of like GPUs or accelerators.
type Device struct {
	Manufacturer string
	Name         string
	Count        int
	// MemoryMiB and Cores are for one device.
	MemoryMiB int64
	Cores     int
}

// Network is an instance type's networking.
type Network struct {
	// Interfaces counts those of the default network card only.
	Interfaces          int
	IPv4PerInterface    int
	Cards               int
	EFAInterfaces       int
	BaselineMbps        int
	EncryptionInTransit bool
}

// Storage is an instance type's disks.
type Storage struct {
	InstanceStoreGB    int64
	InstanceStoreDisks int
	InstanceStoreNVMe  bool
	EBSMaxMbps         int
	EBSAttachments     int
	// EBSAttachmentsShared is true where network interfaces use up attachments too.
	EBSAttachmentsShared bool
}
