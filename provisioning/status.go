package provisioning

import (
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

// Status is the fleet as the latest round left it. Its JSON form gains fields, phases and
// codes, and loses none. Messages are for people, and may be reworded.
type Status struct {
	// Time is that of the round, and zero before the first.
	Time time.Time `json:"time,omitzero"`
	// Errors says which parts of the round could not run, and so what may be out of date.
	Errors []string `json:"errors,omitempty"`
	// Bill sums the machines' costs.
	Bill Cost `json:"bill"`
	// LowerBound is the latest result of [Provisioner.LowerBound], or nil.
	LowerBound *LowerBound `json:"lowerBound,omitempty"`
	// Pools is sorted by name, Machines by pool and provider ID, and Waiting by namespace and name.
	Pools    []PoolStatus    `json:"pools"`
	Machines []MachineStatus `json:"machines"`
	Avoided  []Avoidance     `json:"avoided"`
	Waiting  []WaitingPod    `json:"waiting"`
	// Unmet lists the requests for nodes, static pools among them, that lack some.
	Unmet []WaitingRequest `json:"unmet"`
}

// Cost is an hourly price. In JSON it is {"dollarsPerHour": 0.096, "estimated": true}.
type Cost struct {
	Price instancetypes.Price
	// Estimated is true when a part of the price is an estimate, or is unknown and left out.
	Estimated bool
}

type costJSON struct {
	Dollars   json.Number `json:"dollarsPerHour"`
	Estimated bool        `json:"estimated,omitempty"`
}

// MarshalJSON writes the price in dollars, exactly.
func (c Cost) MarshalJSON() ([]byte, error) {
	return json.Marshal(costJSON{json.Number(strconv.FormatFloat(c.Price.Dollars(), 'f', -1, 64)), c.Estimated})
}

// UnmarshalJSON reads what MarshalJSON writes.
func (c *Cost) UnmarshalJSON(text []byte) error {
	read := costJSON{Dollars: "0"}
	if err := json.Unmarshal(text, &read); err != nil {
		return err
	}
	price, err := instancetypes.ParsePrice(read.Dollars.String())
	if err != nil {
		return fmt.Errorf("dollarsPerHour: %w", err)
	}
	*c = Cost{price, read.Estimated}
	return nil
}

func (c Cost) plus(other Cost) Cost {
	return Cost{c.Price + other.Price, c.Estimated || other.Estimated}
}

// MachineStatus is an instance, or a launch that may have started one.
type MachineStatus struct {
	// ProviderID is empty in [PhaseRequested], and Node while the snapshot has none.
	ProviderID string `json:"providerID,omitempty"`
	Node       string `json:"node,omitempty"`
	Pool       string `json:"pool"`
	Phase      Phase  `json:"phase"`
	// AgeSeconds runs from LaunchedAt to [Status.Time].
	LaunchedAt time.Time `json:"launchedAt"`
	AgeSeconds int64     `json:"ageSeconds"`

	// In [PhaseRequested], the offering is the first choice.
	InstanceType  string                     `json:"instanceType,omitempty"`
	Zone          string                     `json:"zone,omitempty"`
	CapacityType  instancetypes.CapacityType `json:"capacityType,omitempty"`
	ReservationID string                     `json:"reservationID,omitempty"`
	// Cost is the catalog's current price. It is zero in a reservation, which is paid for
	// either way, and once the instance has stopped or ended.
	Cost Cost `json:"cost"`

	// Reason is what the machine is being given back for, or would be but for its blockers.
	Reason packing.DisruptionReason `json:"reason,omitempty"`
	// LeavingSince is set from [PhaseLeaving] on.
	LeavingSince time.Time `json:"leavingSince,omitzero"`
	// Deadline is when the wait in the phase ends, if it does.
	Deadline time.Time `json:"deadline,omitzero"`
	// Blockers says why the machine is still there. It is empty only in [PhaseTerminated].
	Blockers []MachineBlocker `json:"blockers,omitempty"`
}

// Phase is how far a machine has come. Later releases may add phases.
type Phase string

// The phases, in their usual order.
const (
	// PhaseRequested is a launch whose outcome is unknown.
	PhaseRequested Phase = "Requested"
	// PhaseLaunched is an instance with no Node yet.
	PhaseLaunched Phase = "Launched"
	// PhaseOverdue is an instance whose Node is so late that it is no longer counted on.
	PhaseOverdue Phase = "Overdue"
	// PhaseRegistered is a new Node, which is held if hand-over is on.
	PhaseRegistered Phase = "Registered"
	// PhaseUnheld is a Node that is not held, and still lacks something.
	PhaseUnheld Phase = "Unheld"
	// PhaseOpen is a node in service.
	PhaseOpen Phase = "Open"
	// PhaseLeaving is a node that is tainted, and waits for its replacements.
	PhaseLeaving Phase = "Leaving"
	// PhaseDraining is a node that is losing its pods.
	PhaseDraining Phase = "Draining"
	// PhaseTerminated is an instance that has been ended, and is still listed or has a Node.
	PhaseTerminated Phase = "Terminated"
)

// MachineBlocker is one thing that keeps a machine: a [packing.Blocker] with names for pointers.
type MachineBlocker struct {
	Code packing.BlockerCode `json:"code"`
	// Pod is "NAMESPACE/NAME", if a pod is the cause.
	Pod     string `json:"pod,omitempty"`
	Message string `json:"message"`
}

// BlockedScaleDownOff keeps every node in service while [Options.ScaleDown] is nil.
const BlockedScaleDownOff packing.BlockerCode = "ScaleDownOff"

// PoolStatus is a pool of the snapshot, or one that only machines still name.
type PoolStatus struct {
	Name string `json:"name"`
	// Fault says why the pool cannot be used. One that is only paused is in [Status.Avoided].
	Fault string `json:"fault,omitempty"`
	// Used is what counts against Limits: the capacity of the machines that are not on
	// their way out. It has cpu, memory, nodes and whatever has a limit.
	Used   corev1.ResourceList `json:"used"`
	Limits corev1.ResourceList `json:"limits,omitempty"`
	Bill   Cost                `json:"bill"`
	// Budgets has an entry for each reason that the pool's budgets limit now.
	Budgets []BudgetStatus `json:"budgets,omitempty"`
}

// BudgetStatus is a pool's strictest active budget for one reason.
type BudgetStatus struct {
	Reason packing.DisruptionReason `json:"reason"`
	// Allowed is how many nodes may be disrupted at once. Used is how many are going or,
	// for most reasons, not ready. It can be the larger, since no budget stops an interruption.
	Allowed int `json:"allowed"`
	Used    int `json:"used"`
}

// Avoidance is a set of offerings that is not bought for now. One with no pool, node
// class or labels covers them all.
type Avoidance struct {
	Pool      string `json:"pool,omitempty"`
	NodeClass string `json:"nodeClass,omitempty"`
	// Gang, as NAMESPACE/NAME, is set where only one avoids them.
	Gang string `json:"gang,omitempty"`
	// Labels selects the offerings whose nodes would have one of the values under each key,
	// and lack each key that has none.
	Labels  map[string][]string `json:"labels,omitempty"`
	Code    packing.ReasonCode  `json:"code"`
	Message string              `json:"message"`
	// Until is zero while one node tries again, and the others wait for it to join.
	Until time.Time `json:"until,omitzero"`
}

// WaitingPod is a pending pod that the Provisioner serves.
type WaitingPod struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Since is when the pod was created.
	Since   time.Time          `json:"since,omitzero"`
	Code    packing.ReasonCode `json:"code"`
	Message string             `json:"message"`
	// Temporary is true when waiting could help, with no change to the pod or the pools.
	Temporary bool `json:"temporary"`
	// ProviderID is that of the machine that the pod is meant for, if there is one.
	ProviderID string `json:"providerID,omitempty"`
}

// WaitingRequest is a [packing.UnmetRequest] with its reason as one line.
type WaitingRequest struct {
	Name      string             `json:"name"`
	Missing   int                `json:"missing"`
	Code      packing.ReasonCode `json:"code"`
	Message   string             `json:"message"`
	Temporary bool               `json:"temporary"`
}

// The codes that only a [Status] has.
const (
	// ReasonLaunching is a pod whose node is on its way.
	ReasonLaunching packing.ReasonCode = "Launching"
	// ReasonScheduling is a pod that has room on a running node, and waits for the scheduler.
	ReasonScheduling packing.ReasonCode = "Scheduling"
	// ReasonNotLaunched is a pod for which the round could not plan or launch, or whose node the caller refused.
	ReasonNotLaunched packing.ReasonCode = "NotLaunched"
	// ReasonThrottled is a rest from all launches, since the cloud has throttled one.
	ReasonThrottled packing.ReasonCode = "Throttled"
)

// Status returns the fleet as the latest round, and any termination since, left it. It
// waits for no round and calls no provider, so any goroutine may call it at any time, from
// [Options.OnEvent] too. The result is the caller's own.
func (p *Provisioner) Status() Status {
	status := p.bulletin.Load().status()
	if bound := p.bounds.latest.Load(); bound != nil {
		status.LowerBound = new(*bound)
	}
	return status
}
