package packing

import (
	"fmt"
	"strings"
)

// Reason says why a pod was left out.
type Reason struct {
	Code ReasonCode
	// Temporary is true when waiting could help, with no change to the pod or the pools.
	Temporary bool
	// Message is set when the cause lies with the pod and not with any one pool, and for a pod of a gang.
	Message string
	// Pools says what each pool lacked, nearest miss first.
	Pools []PoolReason
}

// PoolReason counts a pool's instance types by what ruled them out.
type PoolReason struct {
	Pool string
	// Types is the number of instance types that the pool allows. Where it allows
	// none, it is the number in its node class, and Misses names the requirements.
	Types int
	// Misses is ordered nearest first: its first types passed the most checks.
	Misses []Miss
}

// Miss is a number of instance types that one constraint ruled out.
type Miss struct {
	Code  ReasonCode
	Types int
	// Message completes the count, as in "too small (memory: needs 900Gi, largest has 708Gi)".
	Message string
}

// ReasonCode classifies a [Reason] or a [Miss]. Later releases may add codes.
type ReasonCode string

// Why a pod is skipped.
const (
	ReasonFinished  ReasonCode = "Finished"
	ReasonDeleting  ReasonCode = "Deleting"
	ReasonGated     ReasonCode = "Gated"
	ReasonNominated ReasonCode = "Nominated"
	ReasonDaemon    ReasonCode = "Daemon"
	// ReasonGangIncomplete is a pod whose gang has too few pods so far, or some with a scheduling gate.
	ReasonGangIncomplete ReasonCode = "GangIncomplete"
)

// Why a pod is unschedulable.
const (
	ReasonInvalidPod       ReasonCode = "InvalidPod"
	ReasonUnsupported      ReasonCode = "Unsupported"
	ReasonNoPool           ReasonCode = "NoPool"
	ReasonInvalidPool      ReasonCode = "InvalidPool"
	ReasonStaticPool       ReasonCode = "StaticPool"
	ReasonPoolRequirements ReasonCode = "PoolRequirements"
	ReasonExcluded         ReasonCode = "Excluded"
	ReasonTaint            ReasonCode = "Taint"
	ReasonNodeSelector     ReasonCode = "NodeSelector"
	ReasonVolume           ReasonCode = "Volume"
	ReasonDevice           ReasonCode = "Device"
	ReasonHostPort         ReasonCode = "HostPort"
	ReasonTooSmall         ReasonCode = "TooSmall"
	ReasonSpecialHardware  ReasonCode = "SpecialHardware"
	ReasonTopology         ReasonCode = "Topology"
	ReasonNoCapacity       ReasonCode = "NoCapacity"
	ReasonMinValues        ReasonCode = "MinValues"
	ReasonLimit            ReasonCode = "Limit"
)

// String returns the reason as one line, for an event or a log.
func (r Reason) String() string {
	var parts []string
	if r.Message != "" {
		parts = append(parts, r.Message)
	}
	for _, pool := range r.Pools {
		parts = append(parts, pool.String())
	}
	return strings.Join(parts, "; ")
}

// String returns a line such as "pool general: 812 types, 640 too small (...), 172 not amd64".
func (r PoolReason) String() string {
	if r.Types == 0 && len(r.Misses) == 1 {
		return fmt.Sprintf("pool %s: %s", r.Pool, r.Misses[0].Message)
	}
	var line strings.Builder
	fmt.Fprintf(&line, "pool %s: %d type", r.Pool, r.Types)
	if r.Types != 1 {
		line.WriteByte('s')
	}
	for _, miss := range r.Misses {
		fmt.Fprintf(&line, ", %d %s", miss.Types, miss.Message)
	}
	return line.String()
}
