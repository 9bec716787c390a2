package cloudprovider

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
)

// CloudProvider launches, lists and terminates instances. Implementations are
// safe for concurrent use, and touch only the instances of the given Owner. They
// never change their arguments. The interface will not gain methods.
type CloudProvider interface {
	// Launch starts up to request.Count instances.
	//
	// A nil error means that the outcome is final: the result lists every instance
	// that the key ever started, and Failures explains any shortfall. An error
	// for which errors.As finds a *Failure is final too, and means that the key
	// started nothing. After any other error the outcome is unknown: send the same
	// request again with Resend set, and do not launch a substitute. The outcome
	// may stay unknown for as long as the cloud's listing lags.
	//
	// Sending a request again, from this process or a later one, never starts more
	// than Count instances in all. For as long as the provider remembers the key, it
	// repeats a final outcome, even once it could make up the shortfall. So after a
	// final outcome, use a new key.
	Launch(ctx context.Context, request LaunchRequest) (LaunchResult, error)

	// List returns the owner's instances that have not been terminated. It may
	// lag behind Launch, so a new instance that is missing is not yet gone.
	List(ctx context.Context, owner Owner) ([]Instance, error)

	// Terminate ends the instances with these provider IDs. One that is already
	// gone is no error. One that fails, or has another owner, does not stop the
	// rest: the error joins a *TerminateError for each.
	Terminate(ctx context.Context, owner Owner, providerIDs []string) error
}

// LaunchKey names one immutable request. Make a new, random key for each new
// request: a hash of the content would replay an old launch for the next
// identical burst. A key is up to 128 bytes of printable text without *, ? or \.
type LaunchKey string

// LaunchRequest asks for Count like nodes.
type LaunchRequest struct {
	Owner Owner
	// Key is the owner's own: under another owner, it names another request.
	Key   LaunchKey
	Count int
	// MinCount, when it is over 1, makes the launch all or nothing: the instances start
	// in one zone, and none starts unless MinCount can. It is at most Count, and at
	// most 1,000. The Failure for a missed minimum has no Scope, since a smaller
	// launch may succeed. A provider may be unable to promise this, so check the result.
	MinCount int
	// AcrossZones lets the instances of such a launch start in several zones. They are then of one type.
	AcrossZones bool
	Pool        string
	NodeClass   string
	// Alternatives are what the provider may choose from, cheapest first by the
	// caller's prices. All their offerings have one capacity type.
	Alternatives []instancetypes.Alternative
	// PreferredZone, if set, is tried first among offerings of one price. The other
	// zones remain fallbacks. It is a hint, which a provider may ignore.
	PreferredZone string
	// Labels and Taints are what the nodes register with. Keep them the same for
	// all of a pool's nodes, so that launch templates are shared.
	Labels map[string]string
	Taints []corev1.Taint
	// Devices lists the extended resources that the nodes' pods request, for
	// hardware that must be attached at launch, such as EFA.
	Devices []corev1.ResourceName
	// Notes are stored with each instance and come back from List, so that a
	// caller needs no database. There may be 16 at most, with keys of up to 63
	// lower-case letters, digits and hyphens, and values of up to 256 bytes of
	// printable text.
	Notes map[string]string

	// Resend says that the key may have been sent before, by this process or an
	// earlier one. It is the one field that may change between sends. Without it, a
	// provider with no memory of the key takes a refusal, such as throttling, for
	// proof that the key started nothing. Count is never exceeded either way.
	Resend bool
}

// LaunchResult is the final outcome of a request.
type LaunchResult struct {
	Instances []Instance
	// Failures is not empty when there are fewer instances than were asked for.
	// It may also name offerings that failed before others made up the count.
	Failures []*Failure
}

// Instance is one machine. Its maps may be shared with the provider, so do not
// change them.
type Instance struct {
	// ID is the cloud's own name for it, such as "i-0abc".
	ID string
	// ProviderID equals spec.providerID of the Node that the instance registers as.
	ProviderID string
	// HostName is empty while the cloud has not reported it.
	HostName      string
	InstanceType  string
	Architecture  instancetypes.Architecture
	Zone          string
	CapacityType  instancetypes.CapacityType
	ReservationID string
	// ReservationKind and Partition are as in [instancetypes.Offering]. Where the cloud
	// chose the partition, it is zero until the cloud has reported it.
	ReservationKind instancetypes.ReservationKind
	Partition       uint8
	State           InstanceState
	LaunchedAt      time.Time
	// Revision is for [instancetypes.InstanceType.Drift]. It may be nil.
	Revision instancetypes.Revision

	// Key, Pool, NodeClass and Notes are those of the request.
	Key       LaunchKey
	Pool      string
	NodeClass string
	Notes     map[string]string

	// The rest is what List knows of the instance's health. A provider that does
	// not watch it leaves them zero, and each is zero again once it has passed.

	// ImpairedSince is when the instance, or its host, began to fail the cloud's own checks.
	ImpairedSince time.Time
	// MaintenanceAt is the earliest time at which the cloud plans to reboot, stop
	// or retire the instance.
	MaintenanceAt time.Time
	// ReclaimAt is when the cloud will begin to terminate the instance whatever it
	// runs, as at the end of a capacity block. It moves if the block is extended.
	ReclaimAt time.Time
	// ZoneShifted is true while work is being kept away from the instance's zone.
	// What its Node reports then says little about the instance, and a replacement
	// cannot go in the same zone.
	ZoneShifted bool
}

// InstanceState is where an instance is in its life.
type InstanceState string

// The states of an instance.
const (
	// StateRunning includes an instance that is still starting.
	StateRunning InstanceState = "running"
	// StateStopped is an instance that runs nothing but still has to be terminated.
	StateStopped InstanceState = "stopped"
	// StateTerminated includes an instance that is shutting down. Only a repeated
	// Launch reports it.
	StateTerminated InstanceState = "terminated"
)
