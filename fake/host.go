package fake

import "github.com/fleetpack/fleetpack/instancetypes"

// Host is a Machine with what only its cloud knows. Package fakecluster gets the
// instances of either fake in this form.
type Host struct {
	Machine
	// Price is what the instance costs while it runs. It is zero in a reservation.
	Price instancetypes.Price
	// BootError, if set, says why the machine will never register.
	BootError error
}

// Hosts is [Cloud.Machines] with their prices.
func (c *Cloud) Hosts() []Host {
	machines := c.Machines()
	hosts := make([]Host, len(machines))
	for i, machine := range machines {
		hosts[i].Machine = machine
		for _, offering := range machine.InstanceType.Offerings {
			if offering.Zone == machine.Instance.Zone && offering.CapacityType == machine.Instance.CapacityType {
				hosts[i].Price = offering.Price
			}
		}
	}
	return hosts
}
