package provisioning

import (
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/nodelabels"
	"github.com/fleetpack/fleetpack/packing"
)

// The keys of the NoSchedule taints that a [Provisioner] uses.
const (
	// TaintHolding keeps the scheduler off a new node until its pods are bound.
	// Daemons that make a node ready should tolerate it.
	TaintHolding = nodelabels.HoldingTaint
	// TaintLeaving marks a node that is being given back.
	TaintLeaving = nodelabels.LeavingTaint
)

// Snapshot is what a round knows of the world. A [Provisioner] never changes its
// objects but keeps pointers to some, so replace an object instead of editing it,
// as an informer's cache does. A round reads only the pods whose pointers are new.
// An entry that is nil, listed twice or not valid is left out, and named in the error.
type Snapshot struct {
	// Cluster should hold all pods and nodes, those of other provisioners too.
	Cluster packing.Cluster
	Pools   []packing.Pool
	// Templates keep headroom: room for pods that do not exist.
	Templates []packing.PodTemplate
	// Ensure asks for nodes whether or not pods need them. Name is the caller's key,
	// a label value, and Count is how many nodes the key should have in all. To
	// release nodes, lower Count and keep the entry until they are gone. The nodes
	// of a key that is left out stay. Other requirements need another key.
	Ensure []packing.NodeRequest
	// ProvisioningRequests ask for room for pods that are yet to be made. Pass all that
	// exist, in every round, and carry out [Actions.UpdateRequests]. Plans list a stand-in for
	// each such pod, with a colon in its name.
	ProvisioningRequests []ProvisioningRequest
	// Gangs declares gangs, beside those that the pods name themselves.
	Gangs []packing.Gang
	// Interruptions are the notices that came since the last round. Acknowledge
	// them once the round's actions are carried out.
	Interruptions []cloudprovider.Interruption
	// EmptyConfirmed says that there really are no pods, nodes or pools, where the
	// snapshot has none. Without it such a snapshot is taken for a cache that has not
	// filled, and leads to one termination in five minutes at most.
	EmptyConfirmed bool
	// Now is the caller's clock. Zero means time.Now.
	Now time.Time
}

// Result is what a round did, and what the caller should do. It points into the
// snapshot, so treat it as read-only.
type Result struct {
	// Plan is the round's first plan, before any fallback. It is nil if the round
	// failed before it had one.
	Plan *packing.Plan
	// Launched lists the new instances, in the order of the plans' nodes.
	Launched []Launched
	// Failed lists the launches that fell short, also where a fallback made up for them.
	Failed []Failed
	// Skipped, Unschedulable and Unmet are what is left out after the last fallback.
	// A static pool's request is named "pool/NAME".
	Skipped       []packing.LeftOut
	Unschedulable []packing.LeftOut
	Unmet         []packing.UnmetRequest
	// Kept says what keeps each node, in the rounds that decide on scale-down.
	Kept []packing.KeptNode

	Actions Actions
	// Next is when to call again if nothing changes before then.
	Next time.Time
}

// Launched is a planned node and the instance that it became.
type Launched struct {
	Instance cloudprovider.Instance
	Planned  packing.Node
	// Price is that of the alternative that the cloud chose.
	Price instancetypes.Price
}

// Failed is planned nodes that have no instance.
type Failed struct {
	Planned []packing.Node
	// Err joins the cloud's failures, for errors.Is and errors.As.
	Err error
	// Unknown is true when the instances may exist. They count as capacity, and
	// later rounds send the same request again until the outcome is known.
	Unknown bool
}

// ErrStalePlan is the error of a planned node that [Provisioner.Launch] leaves
// out, because a node has been launched for its pods or its request since.
var ErrStalePlan = errors.New("the plan is out of date")

// Actions are for the caller's client. None depends on another of the same round
// having worked, and each comes again until a snapshot shows its effect. So
// errors of the kinds "not found", "conflict" and "too many requests" need no care.
type Actions struct {
	// UpdateNodes adds labels, and sets or lifts taints.
	UpdateNodes []NodeUpdate
	// Bind lists pods to bind by UID.
	Bind []Binding
	// Evict lists pods for the eviction API, which keeps their disruption budgets.
	Evict []*corev1.Pod
	// DeletePods lists pods whose node's grace period is running out.
	DeletePods []*corev1.Pod
	// Terminate lists proposals for [Provisioner.Terminate].
	Terminate []Termination
	// DeleteNodes lists Nodes whose instance is gone.
	DeleteNodes []*corev1.Node
	// UpdateRequests sets the conditions of [Snapshot.ProvisioningRequests].
	UpdateRequests []RequestUpdate
}

func (a Actions) count() int {
	return len(a.UpdateNodes) + len(a.Bind) + len(a.Evict) + len(a.DeletePods) + len(a.Terminate) + len(a.DeleteNodes) + len(a.UpdateRequests)
}

// NodeUpdate changes a Node's labels, annotations and taints. Send it as a patch
// that checks the resource version, since a patch replaces the whole list of taints.
type NodeUpdate struct {
	// Old is the Node of the snapshot, and New is a changed copy.
	Old, New *corev1.Node
}

// Binding puts a pod on a held node.
type Binding struct {
	Pod      *corev1.Pod
	NodeName string
}

// Termination proposes to end an instance.
type Termination struct {
	ProviderID string
	// Node is the drained Node. It is nil if the snapshot has none for the instance:
	// a caller that reads from a cache can confirm that with the API server first.
	Node   *corev1.Node
	Reason packing.DisruptionReason
}

// Why a [Provisioner] leaves a pod or a request out, beside the reasons of [packing.Pack].
const (
	// ReasonRestart waits for nodes that an earlier process may have launched.
	ReasonRestart packing.ReasonCode = "Restart"
	// ReasonSettling is a pod whose room the scheduler gave to others. It waits, for
	// 30 seconds at most, until the scheduler has filled the new nodes.
	ReasonSettling packing.ReasonCode = "Settling"
	// ReasonLaunchLimit is a pod that has reached [Options.MaxLaunchesPerPod].
	ReasonLaunchLimit packing.ReasonCode = "LaunchLimit"
	// ReasonPoolPaused is a pool whose nodes keep failing to launch or to join.
	ReasonPoolPaused packing.ReasonCode = "PoolPaused"
	// ReasonJoinFailures is a zone, family or image of a pool whose nodes have failed to join.
	ReasonJoinFailures packing.ReasonCode = "JoinFailures"
	// ReasonImageUnknown is a new pod that waits for [Options.ImageArchitectures] to know its image.
	ReasonImageUnknown packing.ReasonCode = "ImageUnknown"
	// ReasonInvalidRequest is an entry of [Snapshot.Ensure] that is not valid.
	ReasonInvalidRequest packing.ReasonCode = "InvalidRequest"
	// ReasonQuota, ReasonSubnetFull, ReasonLaunchDenied and ReasonMisconfigured are launches
	// that the cloud refused with the like kind of [cloudprovider.Failure].
	ReasonQuota         packing.ReasonCode = "Quota"
	ReasonSubnetFull    packing.ReasonCode = "SubnetFull"
	ReasonLaunchDenied  packing.ReasonCode = "LaunchDenied"
	ReasonMisconfigured packing.ReasonCode = "Misconfigured"
)

// Why a [Provisioner] gives a node back, beside the reasons of [packing.ScaleDown].
const (
	// DisruptionNeverJoined is an instance that did not become a ready node in time.
	DisruptionNeverJoined packing.DisruptionReason = "NeverJoined"
	// DisruptionUnfit is a ready node that never became what its pods needed.
	DisruptionUnfit packing.DisruptionReason = "Unfit"
	// DisruptionNodeDeleted is an instance whose Node somebody deleted.
	DisruptionNodeDeleted packing.DisruptionReason = "NodeDeleted"
	// DisruptionMaintenance is an instance that the cloud will stop at a later date.
	DisruptionMaintenance packing.DisruptionReason = "Maintenance"
	// DisruptionReleased is an ensured node that is no longer asked for, or a replacement
	// that is no longer needed and that its pool's limits have no room for.
	DisruptionReleased packing.DisruptionReason = "Released"
	// DisruptionPartialGang is an unused node that was bought for a gang which cannot start on it.
	DisruptionPartialGang packing.DisruptionReason = "PartialGang"
)
