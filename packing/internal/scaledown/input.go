// Package scaledown decides which nodes should go, and what keeps the rest. It surveys
// the nodes of one compiled cluster, and then asks package placement what would happen
// if some of them went. Package packing has the public form of its types, and says
// what their fields mean.
package scaledown

import (
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing/internal/compile"
	"github.com/fleetpack/fleetpack/packing/internal/placement"
	"github.com/fleetpack/fleetpack/packing/internal/reason"
)

// Input is a packing.ScaleDownInput that has passed its checks.
type Input struct {
	Cluster  *compile.Cluster
	Policies map[string]*Policy
	Facts    func(node string) Facts
	Growth   map[string]float64
	UnderWay []Ongoing
	Options  Options
}

// Policy is what a pool says about giving its nodes back.
type Policy struct {
	Replicas *int
	// Consolidation names the policy, and the two after it say what that allows.
	Consolidation                                         string
	RemovesEmpty, MovesPods, Balanced                     bool
	ConsolidateAfter, ExpireAfter, TerminationGracePeriod time.Duration
	// Allowed returns how many of the pool's nodes its budgets let go at once.
	Allowed func(reason Reason, nodes int) int
	Fault   error
}

// Facts is a packing.NodeFacts.
type Facts struct {
	LaunchedAt, PodsChangedAt, ImpairedSince, BusyUntil time.Time
	Moved                                               int
	NodeClass                                           string
	Revision                                            instancetypes.Revision
	PoolChanged, Gone, Interrupted, Closed              bool
	Request                                             *compile.NodeRequest
	Drift, DriftVeto, Settled, Veto                     string
}

// Options is a packing.ScaleDownOptions, with its defaults.
type Options struct {
	EvictionCost, MinSaving         instancetypes.Price
	MinSavingPercent                int
	MinNodeAge, UnhealthyAfter      time.Duration
	ConsolidateJobs, AvoidTightFits bool
	NoSteering, MergeInSteps        bool
	Repair                          []RepairCondition
}

// Ongoing is a packing.Proposal that comes back from the caller.
type Ongoing struct {
	Reason       Reason
	Nodes        []*corev1.Node
	Launched     []string
	Replacements []Replacement
	LaterSaving  instancetypes.Price
	// Existing has the pods that each ready node takes, by its name.
	Existing map[string][]*corev1.Pod
}

// Replacement is a node of an ongoing proposal, as it was planned.
type Replacement struct {
	Node    compile.Launching
	Dearest instancetypes.Price
	Pods    []*corev1.Pod
}

// assign records where the pods go, given the replacements' IDs.
func (o *Ongoing) assign(assignments map[types.NamespacedName]string, ids []string) {
	for name, pods := range o.Existing {
		for _, pod := range pods {
			assignments[kube.Name(pod)] = name
		}
	}
	for i, id := range ids[:min(len(ids), len(o.Replacements))] {
		for _, pod := range o.Replacements[i].Pods {
			assignments[kube.Name(pod)] = id
		}
	}
}

// Proposal is a set of nodes to give back together.
type Proposal struct {
	Reason                           Reason
	Message                          string
	Nodes                            []*corev1.Node
	Replacements                     []placement.Node
	Existing                         []placement.Existing
	Saving, LeastSaving, LaterSaving instancetypes.Price
	Estimated                        bool
	GracePeriod                      time.Duration
}

// Kept is a node of ours that stays for now.
type Kept struct {
	Name     string
	Reason   Reason
	Blockers []Blocker
	Closable bool
	Emptying int
}

// Blocker is one thing that keeps a node.
type Blocker struct {
	Code    Code
	Node    string
	Pod     *compile.Pod
	Message string
	// Cause, if set, completes the message.
	Cause *reason.Reason
}

// Code is a packing.BlockerCode.
type Code string

const (
	blockedLeaving       Code = "Leaving"
	blockedNotReady      Code = "NotReady"
	blockedPool          Code = "Pool"
	blockedRequested     Code = "Requested"
	blockedVeto          Code = "Veto"
	blockedAnnotation    Code = "Annotation"
	blockedNoController  Code = "NoController"
	blockedJob           Code = "Job"
	blockedGang          Code = "Gang"
	blockedPodBudget     Code = "PodDisruptionBudget"
	blockedBudget        Code = "Budget"
	blockedUnhealthyPool Code = "UnhealthyPool"
	blockedTooSoon       Code = "TooSoon"
	blockedAwaited       Code = "Awaited"
	blockedNoRoom        Code = "NoRoom"
	blockedSaving        Code = "Saving"
	blockedDeferred      Code = "Deferred"
	blockedChanged       Code = "Changed"
)

// DefaultBudget is that of a pool that states none: a tenth, rounded up, and no limit on repair.
func DefaultBudget(reason Reason, nodes int) int {
	if reason == Unhealthy {
		return math.MaxInt
	}
	return (nodes + 9) / 10
}
