package provisioning

import (
	"time"

	"github.com/fleetpack/fleetpack/packing"
)

// policy is how the nodes that go for one reason are given back.
type policy struct {
	// voluntary retirements are proposed by scale-down, within the pool's budgets and
	// its blockers. They are checked again before they drain, and until then can be called off.
	voluntary bool
	// atOnce drains without waiting for replacements, and overrides another retirement.
	atOnce bool
	// refills also waits for the replacement of a node that was asked for without pods.
	refills bool
	// grace bounds the drain. Zero leaves that to the proposal, or else to the pool.
	grace time.Duration
	// forced drains go on whatever protects a pod, since the cloud takes the node anyway.
	forced bool
	// sparesJobs waits for a job that slipped in after the last check: none is killed to save money.
	sparesJobs bool
}

const (
	// interruptionGrace is the notice that EC2 gives before it takes an instance.
	interruptionGrace = 2 * time.Minute
	// brokenNodeGrace bounds the drain of a node whose kubelet may never finish a pod.
	brokenNodeGrace = 2 * time.Minute
)

// policies has a row for each reason. One that a later release has stored gets the
// zero policy, which waits for replacements and for protected pods.
var policies = map[packing.DisruptionReason]policy{
	packing.DisruptionEmpty:         {voluntary: true, sparesJobs: true},
	packing.DisruptionUnderutilized: {voluntary: true, sparesJobs: true},
	packing.DisruptionDrifted:       {voluntary: true},
	packing.DisruptionExpired:       {voluntary: true},
	packing.DisruptionSurplus:       {voluntary: true},
	packing.DisruptionUnhealthy:     {voluntary: true},
	DisruptionUnfit:                 {},
	DisruptionReleased:              {},
	DisruptionMaintenance:           {refills: true},
	DisruptionPartialGang:           {atOnce: true, sparesJobs: true},
	DisruptionNodeDeleted:           {atOnce: true},
	DisruptionNeverJoined:           {atOnce: true, grace: brokenNodeGrace},
	packing.DisruptionInterrupted:   {atOnce: true, grace: interruptionGrace, forced: true},
	packing.DisruptionGone:          {atOnce: true, forced: true},
}
