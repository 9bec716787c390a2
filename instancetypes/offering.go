package instancetypes

// CapacityType is the market that an instance is bought on, and a value of
// [LabelCapacityType].
type CapacityType string

// The capacity types, in the order in which plans prefer them.
const (
	Reserved CapacityType = "reserved"
	Spot     CapacityType = "spot"
	OnDemand CapacityType = "on-demand"
)

// Offering is one way to buy an instance type.
type Offering struct {
	Zone string
	// ZoneID may be empty, and then nodes are not expected to carry [LabelZoneID].
	ZoneID       string
	CapacityType CapacityType
	// OS is the operating system that Price is for.
	OS OS
	// Price is what one more instance adds to the bill. It is zero for a
	// reservation, which is paid for whether it is used or not.
	Price Price
	// Estimated is true when Price comes from a rule and not from a price list.
	Estimated bool
	// Unavailable is true while the offering is known to be out of capacity.
	Unavailable bool

	// ReservationID and ReservationFree are set for the Reserved capacity type.
	// ReservationFree is the number of instances that the reservation can still
	// launch, so instances that are already launching are not in it.
	ReservationID   string
	ReservationFree int
}

// Alternative is an instance type that a node may be launched as, with the
// offerings that may be used for it, cheapest first.
type Alternative struct {
	InstanceType *InstanceType
	Offerings    []Offering
}
