package constraint

import (
	"slices"

	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing/internal/device"
	"github.com/fleetpack/fleetpack/packing/internal/reason"
	"github.com/fleetpack/fleetpack/packing/internal/signature"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// kind is one source of constraints.
type kind interface {
	// ask is called for every pending pod. It adds what the pod needs of the node itself,
	// and signs all that read will look at. A reason means that no plan can place the pod.
	ask(pod *Pod, asks *Asks) *reason.Reason
	// read is called for one pod of each signature, and returns the constraints that it holds.
	read(book *Book, pod *Pod, where Where) ([]weighted, error)
}

// Surroundings is what kinds may look at beside the pod.
type Surroundings struct {
	Pending []*Pod
	Running Running
	Storage *Storage
	// Devices is nil if the cluster has no device objects.
	Devices *device.Demands

	// Home returns the node that a pod is to leave, or nil, and Promised reports
	// whether that is being drained and the pod has been given another.
	Home     func(*Pod) *target.Node
	Promised func(*Pod) bool
	// Stays reports whether there is a node of some name, and the plan keeps it.
	Stays func(node string) bool
	// AnyOpen reports whether the labels of a node that takes pods meet some conditions.
	AnyOpen func(target.Conditions) bool
	// Draining is true if the scheduler sees nodes that the plan takes as gone.
	Draining bool

	IgnorePreferences, Optional bool
	MinNodes                    int
	// Before is set for an optional move that keeps preferences.
	Before *Before
}

// NewReader returns the reader for one set of pending pods.
func NewReader(around *Surroundings) Reader {
	return Reader{
		spreads{around},
		affinity{around},
		ports{},
		&volumes{Surroundings: around},
		&deviceClaims{Surroundings: around},
		opaqueClaims{around},
		&replicas{Surroundings: around},
		homes{around},
	}
}

// Reader reads every kind of constraint off pending pods.
type Reader []kind

// Asks is what a pod needs, as far as that is known before there are targets.
type Asks struct {
	// Key is the same for pods that hold the same constraints and have the same Conditions.
	Key        signature.Key
	Conditions target.Conditions
	Requests   kube.Amounts
	// Demand is nil for a pod that needs no devices.
	Demand *device.Demand
}

// Where holds the targets that pass a pod's node selector and affinity, and those whose taints it tolerates.
type Where struct{ Selected, Tolerated *target.Set }

type weighted struct {
	*Constraint
	weight int32
}

// Required constraints come before every preference, and a preferred spread before the other preferences.
const (
	softSpreadWeight = 101 + iota
	requiredWeight
	// physicalWeight is for what no scheduler could get round, which a reason names first.
	physicalWeight
)

// Ask returns a reason if no plan can place the pod.
func (r Reader) Ask(pod *Pod, asks *Asks) *reason.Reason {
	for _, k := range r {
		if refusal := k.ask(pod, asks); refusal != nil {
			return refusal
		}
	}
	return nil
}

// Read adds a pod's constraints to the book. It returns the required ones first, and the rest by weight.
func (r Reader) Read(book *Book, pod *Pod, where Where) ([]*Constraint, error) {
	var all []weighted
	for _, k := range r {
		held, err := k.read(book, pod, where)
		if err != nil {
			return nil, err
		}
		all = append(all, held...)
	}
	slices.SortStableFunc(all, func(a, b weighted) int { return int(b.weight) - int(a.weight) })
	return lo.Map(all, func(w weighted, _ int) *Constraint { return w.Constraint }), nil
}
