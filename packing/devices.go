package packing

import (
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
)

// DeviceMatcher evaluates the CEL selectors of device classes and claims. The module
// github.com/fleetpack/fleetpack/packing/devicecel has Kubernetes' own evaluator.
type DeviceMatcher interface {
	// MatchDevice reports whether an expression selects a device of a driver. It must give the
	// same answer every time, leave the device as it is, and be safe for concurrent use.
	MatchDevice(expression, driver string, device *resourcev1.Device) (bool, error)
}

// DeviceTemplate says which devices a driver will publish for a new node.
type DeviceTemplate struct {
	// Requirements select the nodes, by the labels of their instance type and their pool.
	Requirements instancetypes.Requirements
	Driver       string
	// Devices are those of one node, as its ResourceSlices will list them.
	Devices []resourcev1.Device
}
