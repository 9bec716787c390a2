package packing

import (
	"errors"
	"fmt"

	resourcev1 "k8s.io/api/resource/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing/internal/target"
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
	// Devices are those of one node, as its ResourceSlices will list them. With none,
	// the template says that the driver does not run there.
	Devices []resourcev1.Device
}

// maxTemplateDevices is eight full ResourceSlices.
const maxTemplateDevices = 1024

func (t *DeviceTemplate) check() error {
	for _, r := range t.Requirements {
		if err := r.Validate(); err != nil {
			return err
		}
		if target.IsOfferingLabel(r.Key) {
			return fmt.Errorf("the label %s depends on more than the instance type and the pool", r.Key)
		}
	}
	switch {
	case t.Driver == "":
		return errors.New("it has no Driver")
	case len(t.Devices) > maxTemplateDevices:
		return fmt.Errorf("it has %d devices, and the limit is %d", len(t.Devices), maxTemplateDevices)
	}
	return nil
}
