package savings

import (
	"encoding/json"
	"math"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

// Report is part of the command's JSON output. Fields may be added, but none may change or go.
type Report struct {
	Region string `json:"region"`
	// Pods counts those that every bill is for, without daemons.
	Pods int `json:"pods"`
	Bills
	Pools []Pool `json:"pools"`
	// Discounts is for the caller to fill in, with those that are in its prices.
	Discounts  []Discount  `json:"discounts,omitempty"`
	Commitment *Commitment `json:"commitment,omitempty"`
	ScaleDown  ScaleDown   `json:"scaleDown"`
	Spend      Spend       `json:"spend"`
	// Constraints has the dearest first.
	Constraints []Constraint `json:"constraints"`
	Notes       []Note       `json:"notes"`
}

// Discount comes off the prices of a capacity type or a family, or of all if On is empty.
type Discount struct {
	On      string  `json:"on,omitempty"`
	Percent float64 `json:"percent"`
}

// Bills are four prices for the same pods.
type Bills struct {
	Today      Bill `json:"today"`
	AtRest     Bill `json:"atRest"`
	Fresh      Bill `json:"fresh"`
	LowerBound Bill `json:"lowerBound"`
}

// Bill is the price of some nodes.
type Bill struct {
	Cost Money `json:"cost"`
	// Nodes includes those with no price. A lower bound has none.
	Nodes int `json:"nodes,omitempty"`
	// Spot is the part of Cost that is for spot instances.
	Spot Money `json:"spot,omitempty"`
	// SavingsPlan is what the commitment adds to Cost, and is negative where it pays. Only totals have it.
	SavingsPlan Money `json:"savingsPlan,omitempty"`
	// Estimated is true if any price in it is an estimate.
	Estimated bool `json:"estimated"`
}

// Pool is a row of the bills, before any Savings Plan.
type Pool struct {
	Name string   `json:"name"`
	Kind PoolKind `json:"kind"`
	Bills
}

// PoolKind says where a row comes from.
type PoolKind string

const (
	// Given is a pool of the input.
	Given PoolKind = "NodePool"
	// Assumed is a node group, for which a pool like it is assumed.
	Assumed PoolKind = "Assumed"
	// Replaced is a node group that the input's pools take over from.
	Replaced PoolKind = "Replaced"
	// Kept is nodes of no pool, which stay as they are.
	Kept PoolKind = "Kept"
)

// ScaleDown is the way from today's bill to that at rest.
type ScaleDown struct {
	// Rested is false if the limit on decisions came first.
	Rested    bool `json:"rested"`
	Decisions int  `json:"decisions"`
	// Evictions counts a pod each time that it moves.
	Evictions int `json:"evictions"`
	// Blocked has the nodes that something other than their worth keeps, dearest first.
	Blocked []Blocked `json:"blocked"`
}

// Blocked is the nodes that one kind of blocker keeps.
type Blocked struct {
	Code packing.BlockerCode `json:"code"`
	// Example is the reason of the first node.
	Example string   `json:"example"`
	Nodes   []string `json:"nodes"`
	Cost    Money    `json:"cost"`
}

// Spend divides today's bill. Its four amounts sum to that exactly.
type Spend struct {
	Workloads        Money `json:"workloads"`
	Daemons          Money `json:"daemons"`
	Idle             Money `json:"idle"`
	UnusedCommitment Money `json:"unusedCommitment"`
	// ByNamespace and ByWorkload each sum to Workloads, and ByDaemon to Daemons. The dearest come first.
	ByNamespace []Share `json:"byNamespace"`
	ByWorkload  []Share `json:"byWorkload"`
	ByDaemon    []Share `json:"byDaemon"`
}

// Share is what the pods of a namespace, or of one workload in it, cost.
type Share struct {
	Namespace string `json:"namespace"`
	Kind      string `json:"kind,omitempty"`
	Name      string `json:"name,omitempty"`
	Pods      int    `json:"pods"`
	Cost      Money  `json:"cost"`
}

// Negligible returns the amount up to which a constraint is reported as costing nothing.
func (r *Report) Negligible() Money { return negligible(r.Fresh.Cost) }

// Constraint is a rule, and by how much a fresh plan is cheaper without it.
type Constraint struct {
	// Name is as in "amd64 only".
	Name string `json:"name"`
	// Pools or Workloads have the rule.
	Pools     []string `json:"pools,omitempty"`
	Workloads []string `json:"workloads,omitempty"`
	// Further is true for a rule of workloads that pools have too. Cost is then on top of the pools' rule.
	Further   bool  `json:"further,omitempty"`
	Cost      Money `json:"cost"`
	Estimated bool  `json:"estimated"`
}

// Note is something that the figures leave out or assume.
type Note struct {
	Code    NoteCode `json:"code"`
	Message string   `json:"message"`
	// Names has the nodes, pods or pools that it is about.
	Names []string `json:"names,omitempty"`
}

// NoteCode classifies a [Note].
type NoteCode string

// The first five are also why a node stays in every bill.
const (
	NoteUnpriced       NoteCode = "Unpriced"
	NoteNoPool         NoteCode = "NoPool"
	NoteReserved       NoteCode = "Reserved"
	NoteStatic         NoteCode = "Static"
	NoteInFlux         NoteCode = "InFlux"
	NoteLeftOut        NoteCode = "LeftOut"
	NoteWaiting        NoteCode = "Waiting"
	NotePartialDump    NoteCode = "PartialDump"
	NoteAssumedPools   NoteCode = "AssumedPools"
	NoteReplacedGroups NoteCode = "ReplacedGroups"
	NoteAssumedDaemons NoteCode = "AssumedDaemons"
	NoteAssumedMarket  NoteCode = "AssumedMarket"
	NoteNoRequests     NoteCode = "NoRequests"
	NoteEstimated      NoteCode = "Estimated"
	NoteMoreSpot       NoteCode = "MoreSpot"
	NoteNewArch        NoteCode = "NewArchitecture"
	NoteBurstable      NoteCode = "Burstable"
	NoteOneNode        NoteCode = "OneNode"
	NoteCommitment     NoteCode = "Commitment"
	NoteNarrowed       NoteCode = "Narrowed"
	NoteDearer         NoteCode = "Dearer"
	NoteCutShort       NoteCode = "CutShort"
)

// Money is a price for one hour. In JSON it is US dollars.
type Money instancetypes.Price

// HoursInMonth is a twelfth of a year.
const HoursInMonth = 730

// Dollars returns the price of an hour.
func (m Money) Dollars() float64 { return instancetypes.Price(m).Dollars() }

// MarshalJSON writes dollars.
func (m Money) MarshalJSON() ([]byte, error) { return json.Marshal(m.Dollars()) }

// UnmarshalJSON reads dollars.
func (m *Money) UnmarshalJSON(data []byte) error {
	var dollars float64
	err := json.Unmarshal(data, &dollars)
	*m = Money(math.Round(dollars * float64(instancetypes.Dollar)))
	return err
}
