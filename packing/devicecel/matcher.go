// Package devicecel evaluates the selectors of device classes and claims with Kubernetes' own
// CEL environment, so that a plan selects the devices that the scheduler will.
//
// Set packing.Options.DeviceMatcher to the result of [New]. The package is a module of its
// own, since the evaluator brings in cel-go and k8s.io/apiserver. It needs nothing of the
// rest of the library, so any version of one works with any version of the other.
package devicecel

import (
	"context"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/cel"
)

// remembered is the number of compiled expressions that a Matcher keeps.
const remembered = 1024

// Matcher is a packing.DeviceMatcher. It is safe for concurrent use.
type Matcher struct{ compiled *cel.Cache }

// New returns a Matcher. Keep it, since it remembers what it has compiled.
func New() *Matcher {
	return &Matcher{cel.NewCache(remembered, cel.Features{EnableConsumableCapacity: true})}
}

// MatchDevice reports whether an expression selects a device of a driver. It fails for an
// expression that does not compile, that reads an attribute which the device lacks, or
// that runs past Kubernetes' cost limit.
func (m *Matcher) MatchDevice(expression, driver string, device *resourcev1.Device) (bool, error) {
	program := m.compiled.GetOrCompile(expression)
	if program.Error != nil {
		return false, program.Error
	}
	// The cost limit bounds the work, and a deadline would make plans depend on the machine.
	matches, _, err := program.DeviceMatches(context.Background(), cel.Device{
		Driver: driver, Attributes: device.Attributes, Capacity: device.Capacity, AllowMultipleAllocations: device.AllowMultipleAllocations,
	})
	return matches, err
}
