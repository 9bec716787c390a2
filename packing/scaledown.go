package packing

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing/internal/scaledown"
)

// ScaleDownInput is all that [ScaleDown] and [Recheck] know. They read it and
// never change it, and the order of its slices has no effect.
type ScaleDownInput struct {
	// Input is what [Pack] would get now. Its Now is required, and its Cluster must
	// hold the running pods too. Room that its pending pods and templates need is kept.
	//
	// Set OwnerID before you carry out a proposal. Without it, the nodes of any
	// provisioner that has a pool of the same name are taken for ours.
	Input Input
	// Facts holds what Node objects do not say, by node name. It may be empty.
	Facts map[string]NodeFacts
	// UnderWay lists the proposals that are being carried out. Their nodes count
	// against budgets, as do those in Input.Leaving and those being deleted, and
	// the room and the replacements that their pods need are kept.
	UnderWay []Proposal
	Options  ScaleDownOptions
}

// NodeFacts is what the caller knows of a node and its instance.
type NodeFacts struct {
	// LaunchedAt is the start of the node's life. Zero means the Node's creation.
	LaunchedAt time.Time
	// PodsChangedAt is when a pod, other than a daemon, last came or went. A snapshot
	// shows only the pods that came, so without it a node may seem long empty.
	PodsChangedAt time.Time
	// ImpairedSince, unless zero, is when the instance began to fail the cloud's own
	// status checks. After two minutes of that, the node is [DisruptionUnhealthy].
	ImpairedSince time.Time
	// BusyUntil is when the last of the node's pods that run to completion is expected to end.
	// It only ranks the nodes for [KeptNode.Emptying].
	BusyUntil time.Time
	// Moved is the number of its pods that were moved recently. Evicting one costs twice as much.
	Moved int
	// NodeClass and Revision are what the instance was launched with, if known.
	NodeClass string
	Revision  instancetypes.Revision
	// PoolChanged is true when the caller knows that the pool has changed since the
	// launch in a way that the Node cannot show, such as a taint that was dropped.
	PoolChanged bool
	// Drift, unless empty, is the caller's own cause to replace the node as [DisruptionDrifted].
	// DriftVeto is its reason not to, whatever the cause. That holds against no other reason.
	Drift, DriftVeto string
	// Gone is true when the instance is known to be terminated or stopped.
	Gone bool
	// Interrupted is true when the cloud has said that it will take the instance.
	Interrupted bool
	// Closed is true when the caller keeps new pods off the node, since it was
	// [KeptNode.Closable]. Its leaving taint then does not mean that it is going.
	Closed bool
	// Settled, unless empty, is the caller's reason not to move the node's pods to
	// save money. It does not keep a node that is empty or must go.
	Settled string
	// Request is set for a node that was asked for whether or not pods need it. Such
	// a node is never consolidated, and its replacement meets the same request.
	Request *NodeRequest
	// Veto, unless empty, is the caller's reason to keep the node. It holds against
	// every reason that is not [DisruptionReason.Forced].
	Veto string
}

// ScaleDownOptions tune a decision. The zero value is the recommended setting.
type ScaleDownOptions struct {
	// EvictionCost trades the bill for calm. Evicting one ordinary pod is taken to cost as much
	// as an hour at this price. Zero means $0.002, and a negative value that evictions are free.
	EvictionCost instancetypes.Price
	// MinSaving is the least that moving pods must save. Zero means $0.001 an hour.
	MinSaving instancetypes.Price
	// MinSavingPercent is the same as a share of the price of the nodes that go.
	// Both must be met. Zero means 5, and a negative value means none.
	MinSavingPercent int
	// MinNodeAge is how old a node must be before its pods are moved to save money.
	// Zero means 5 minutes, and a negative value means at once.
	MinNodeAge time.Duration
	// UnhealthyAfter is how long a node may be not ready. Zero means 30 minutes.
	UnhealthyAfter time.Duration
	// Repair lists the other conditions for which a node is replaced. Nil means
	// [DefaultRepairPolicy].
	Repair *RepairPolicy
	// ConsolidateJobs lets consolidation evict pods that run to completion.
	ConsolidateJobs bool
	// AvoidTightFits forgoes every consolidation in which the scheduler, by not
	// following the plan, is likely to leave a pod waiting for one more node. Without
	// it they are a last resort, while a fresh plan would save a tenth or more.
	AvoidTightFits bool
	// MergeInSteps allows a consolidation that saves only once later ones have followed it,
	// where the budgets let too few nodes go at once. See [Proposal.LaterSaving].
	// Its new node looks wasteful until then, so protect it with [NodeFacts.Settled].
	// A Provisioner does that, and sets this field by itself.
	MergeInSteps bool
	// NoSteering leaves [KeptNode.Emptying] at zero.
	NoSteering bool
}

// ScaleDownPlan says which nodes to give back. Every node of ours is in one
// proposal or in Kept. It points into its input, so treat it as read-only.
type ScaleDownPlan struct {
	// Proposals come most urgent first. Any or all of them may be carried out.
	Proposals []Proposal
	// Kept is sorted by name.
	Kept []KeptNode
}

// Proposal is a set of nodes to give back together. To carry it out, launch the
// replacements, wait until they are ready, taint the nodes, call [Recheck], drain
// through the eviction API and terminate.
type Proposal struct {
	Reason DisruptionReason
	// Message gives the cause in words, as in "out of date: image".
	Message string
	Nodes   []*corev1.Node

	// Replacements are the nodes to launch, and Existing the ready nodes that take
	// the other pods. Only a forced proposal may leave a pod out of both.
	Replacements []Node
	Existing     []ExistingNode
	// Launched is for the caller to fill in: the provider IDs of the replacements
	// that it has launched, in the order of Replacements.
	Launched []string

	// Saving is by how much the bill falls at the first choices, and LeastSaving at
	// the dearest alternatives. They can be negative, except in a consolidation.
	Saving, LeastSaving instancetypes.Price
	// LaterSaving is zero without [ScaleDownOptions.MergeInSteps]. It is the price of the further
	// nodes whose pods the replacement has room for. A consolidation then saves only with it.
	LaterSaving instancetypes.Price
	// Estimated is true when a price behind Saving is an estimate or is unknown.
	Estimated bool
	// GracePeriod is how long the drain may take before the nodes are terminated
	// with the pods that are left. Zero means no limit.
	GracePeriod time.Duration
}

// KeptNode is a node of ours that stays for now.
type KeptNode struct {
	Name string
	// Reason is what the node would be given back for, but for its blockers.
	Reason DisruptionReason
	// Blockers is never empty.
	Blockers []Blocker
	// Closable is true for an expired or drifted node that only its own pods keep, and
	// that its pool's budgets have room for. Close it to new pods, so that it runs
	// empty, and say so in [NodeFacts.Closed]. It stays true while that is still right.
	Closable bool
	// Emptying says, from 0 to 8, how strongly new pods should avoid the node, so that it runs
	// empty. Give it so many PreferNoSchedule taints, with the keys fleetpack.io/emptying-1 and up.
	Emptying int
}

// Blocker is one thing that keeps a node.
type Blocker struct {
	Code BlockerCode
	// Node is the node's name. It is empty when [Recheck] blames no single node.
	Node string
	// Pod is the pod at fault, if there is one.
	Pod *corev1.Pod
	// Message is a whole clause, as in "pod ci/build-7 runs to completion".
	Message string
}

// BlockerCode classifies a [Blocker]. Later releases may add codes.
type BlockerCode string

// What keeps a node.
const (
	// BlockedLeaving is a node that is already being given back.
	BlockedLeaving BlockerCode = "Leaving"
	// BlockedNotReady is a node, or a replacement, that is starting or not ready.
	BlockedNotReady BlockerCode = "NotReady"
	// BlockedPool is a pool that is invalid, or whose policy keeps the node.
	BlockedPool BlockerCode = "Pool"
	// BlockedRequested is a node of a static pool or of a [NodeRequest].
	BlockedRequested BlockerCode = "Requested"
	// BlockedVeto is [NodeFacts.Veto].
	BlockedVeto BlockerCode = "Veto"
	// BlockedAnnotation is do-not-disrupt, safe-to-evict or scale-down-disabled.
	BlockedAnnotation BlockerCode = "Annotation"
	// BlockedNoController is a pod that nothing would recreate.
	BlockedNoController BlockerCode = "NoController"
	// BlockedJob is a pod that runs to completion.
	BlockedJob BlockerCode = "Job"
	// BlockedGang is a pod of a gang, whose other pods would stop with it.
	BlockedGang BlockerCode = "Gang"
	// BlockedPodBudget is a PodDisruptionBudget.
	BlockedPodBudget BlockerCode = "PodDisruptionBudget"
	// BlockedBudget is a [Budget] of the pool.
	BlockedBudget BlockerCode = "Budget"
	// BlockedUnhealthyPool is a pool with over a fifth of its nodes unwell, rounded up.
	BlockedUnhealthyPool BlockerCode = "UnhealthyPool"
	// BlockedTooSoon is ConsolidateAfter or MinNodeAge.
	BlockedTooSoon BlockerCode = "TooSoon"
	// BlockedAwaited is a node that pending or moving pods are meant for.
	BlockedAwaited BlockerCode = "Awaited"
	// BlockedNoRoom is a pod, or a request, that would have nowhere to go.
	BlockedNoRoom BlockerCode = "NoRoom"
	// BlockedSaving is a saving that is too small, uncertain or unknown.
	BlockedSaving BlockerCode = "Saving"
	// BlockedDeferred is a node that is left to a later decision.
	BlockedDeferred BlockerCode = "Deferred"
	// BlockedChanged comes from [Recheck]: the proposal's reason holds no longer.
	BlockedChanged BlockerCode = "Changed"
)

// ScaleDown decides which nodes to give back, and says what keeps each of the
// others. Like [Pack] it is pure and safe for concurrent use. It fails only on
// input that is invalid as a whole, or when ctx ends.
func ScaleDown(ctx context.Context, input ScaleDownInput) (*ScaleDownPlan, error) {
	cache := input.Input.Cache.acquire()
	defer cache.release()
	in, err := input.internal(ctx, cache, nil)
	if err != nil {
		return nil, fmt.Errorf("scale down: %w", err)
	}
	proposals, kept, err := scaledown.Decide(ctx, &in, &cache.scaleDown)
	if err != nil {
		return nil, fmt.Errorf("scale down: %w", err)
	}
	return scaleDownPlanOf(proposals, kept), nil
}

// Recheck returns what now stands against a proposal, given a fresh snapshot. If
// it returns nothing, the proposal may go on. The proposal's own nodes may be
// tainted, leaving or under way. Only its Reason and Nodes are required.
//
// While Launched is empty, the replacements are taken as planned. After that they
// must be Ready nodes, which may still be held for a hand-over, and the pods must
// fit without any further launch.
func Recheck(ctx context.Context, input ScaleDownInput, proposal Proposal) ([]Blocker, error) {
	if err := proposal.check(); err != nil {
		return nil, fmt.Errorf("recheck: %w", err)
	}
	cache := input.Input.Cache.acquire()
	defer cache.release()
	in, err := input.internal(ctx, cache, proposal.Nodes)
	if err != nil {
		return nil, fmt.Errorf("recheck: %w", err)
	}
	blockers, err := scaledown.Recheck(ctx, in, new(proposal.internal()), &cache.scaleDown)
	if err != nil {
		return nil, fmt.Errorf("recheck: %w", err)
	}
	return appendBlockers(nil, blockers), nil
}
