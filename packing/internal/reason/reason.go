// Package reason holds why a pod is left out. Package packing has the public form
// of these types, and says what they mean.
package reason

// Reason is a packing.Reason.
type Reason struct {
	Code      Code
	Temporary bool
	Message   string
	Pools     []Pool
}

// Pool is a packing.PoolReason.
type Pool struct {
	Pool   string
	Types  int
	Misses []Miss
}

// Miss is a packing.Miss.
type Miss struct {
	Code    Code
	Types   int
	Message string
}

// Code is a packing.ReasonCode.
type Code string

// The codes of pods that no pool is asked about.
const (
	Finished    Code = "Finished"
	Deleting    Code = "Deleting"
	Gated       Code = "Gated"
	Nominated   Code = "Nominated"
	Daemon      Code = "Daemon"
	InvalidPod  Code = "InvalidPod"
	Unsupported Code = "Unsupported"
	NoPool      Code = "NoPool"

	GangIncomplete Code = "GangIncomplete"
)

// The checks that a pool's offerings go through, in order.
const (
	InvalidPool      Code = "InvalidPool"
	StaticPool       Code = "StaticPool"
	PoolRequirements Code = "PoolRequirements"
	Excluded         Code = "Excluded"
	NodeSelector     Code = "NodeSelector"
	Volume           Code = "Volume"
	Device           Code = "Device"
	TooSmall         Code = "TooSmall"
	SpecialHardware  Code = "SpecialHardware"
	Taint            Code = "Taint"
	HostPort         Code = "HostPort"
	Topology         Code = "Topology"
	Preference       Code = "Preference"
	NoCapacity       Code = "NoCapacity"
	MinValues        Code = "MinValues"
	Limit            Code = "Limit"
)
