package amis

import (
	"strings"

	"github.com/fleetpack/fleetpack/instancetypes"
)

// Family is a kind of image, with its own way of joining a cluster. Later
// releases may add families.
type Family string

// The families, under Karpenter's names.
const (
	AL2          Family = "AL2"
	AL2023       Family = "AL2023"
	Bottlerocket Family = "Bottlerocket"
	Windows2019  Family = "Windows2019"
	Windows2022  Family = "Windows2022"
	Windows2025  Family = "Windows2025"
	// Custom joins by the class's user data alone. It is Linux, unless an alias
	// names a Windows image.
	Custom Family = "Custom"
)

// families lists the families for which AWS publishes images.
func families() []Family {
	return []Family{AL2, AL2023, Bottlerocket, Windows2019, Windows2022, Windows2025}
}

// OS returns the operating system of the class's nodes.
func (c *NodeClass) OS() instancetypes.OS {
	if c.imageFamily().windows() {
		return instancetypes.Windows
	}
	return instancetypes.Linux
}

// family returns Family, or its default.
func (c *NodeClass) family() Family {
	if c.Family != "" {
		return c.Family
	}
	if release, ok := c.release(); ok {
		return release.family
	}
	return AL2023
}

// imageFamily returns the family of the images, which differs from family when a
// Custom class boots from an alias.
func (c *NodeClass) imageFamily() Family {
	if release, ok := c.release(); ok {
		return release.family
	}
	return c.family()
}

func (f Family) windows() bool { return f.windowsBuild() != "" }

// windowsBuild returns the node.kubernetes.io/windows-build label.
func (f Family) windowsBuild() string {
	switch f {
	case Windows2019:
		return "10.0.17763"
	case Windows2022:
		return "10.0.20348"
	case Windows2025:
		return "10.0.26100"
	}
	return ""
}

func (f Family) alias() string { return strings.ToLower(string(f)) }

func (f Family) defaultDisks() []Disk {
	disk := func(device string, sizeGiB int64) Disk {
		return Disk{DeviceName: device, SizeGiB: sizeGiB, Type: "gp3", Encrypted: new(true), DeleteOnTermination: new(true)}
	}
	switch {
	case f == Custom:
		return nil
	case f == Bottlerocket:
		return []Disk{disk("/dev/xvda", 4), disk("/dev/xvdb", 20)}
	case f.windows():
		return []Disk{disk("/dev/sda1", 50)}
	}
	return []Disk{disk("/dev/xvda", 20)}
}

// isRoot reports whether the family's images boot from the device.
func (f Family) isRoot(device string) bool {
	if f == Custom {
		return device == "/dev/xvda" || device == "/dev/sda1"
	}
	return device == f.defaultDisks()[0].DeviceName
}
