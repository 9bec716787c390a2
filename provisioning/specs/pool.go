package specs

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/copies"
	"github.com/fleetpack/fleetpack/packing"
)

// Pool says what kind of nodes may be launched.
type Pool struct {
	// NodeClass names the class that says how the nodes are built.
	NodeClass string `json:"nodeClass,omitempty"`
	// Weight orders pools: a pod goes to the heaviest that can take it.
	Weight int `json:"weight,omitempty"`
	// Requirements narrow the instance types and offerings.
	Requirements []Requirement `json:"requirements,omitempty"`
	// Labels are put on each node.
	Labels map[string]string `json:"labels,omitempty"`
	// Annotations are put on each node.
	Annotations map[string]string `json:"annotations,omitempty"`
	// Taints are put on each node.
	Taints []corev1.Taint `json:"taints,omitempty"`
	// StartupTaints are removed by something on the node, so pods need not tolerate them.
	StartupTaints []corev1.Taint `json:"startupTaints,omitempty"`
	// Limits cap the total capacity of the nodes. The key "nodes" caps their number.
	Limits corev1.ResourceList `json:"limits,omitempty"`
	// MaxPremiumPercent caps how much dearer than a node's first choice its alternatives may be.
	// +kubebuilder:validation:Minimum=0
	MaxPremiumPercent *int `json:"maxPremiumPercent,omitempty"`
	// Replicas makes the pool static: it keeps that many nodes, and never grows for pods.
	// +kubebuilder:validation:Minimum=0
	Replicas *int `json:"replicas,omitempty"`
	// Disruption says when nodes may be given back.
	Disruption Disruption `json:"disruption,omitempty,omitzero"`
}

// Requirement is a condition on one node label.
type Requirement struct {
	Key string `json:"key"`
	// +kubebuilder:validation:Enum=In;NotIn;Exists;DoesNotExist;Gt;Lt;Gte;Lte
	Operator instancetypes.Operator `json:"operator"`
	Values   []string               `json:"values,omitempty"`
	// MinValues is the least number of values of the label among each node's alternatives.
	// +kubebuilder:validation:Minimum=0
	MinValues int `json:"minValues,omitempty"`
}

// Disruption says when a pool's nodes may be given back.
type Disruption struct {
	// Consolidation says which nodes may go to save money. The default is WhenEmptyOrUnderutilized.
	// +kubebuilder:validation:Enum=WhenEmptyOrUnderutilized;Balanced;WhenEmpty;Never
	Consolidation packing.ConsolidationPolicy `json:"consolidation,omitempty"`
	// ConsolidateAfter is how long a node's pods must have been unchanged.
	ConsolidateAfter Duration `json:"consolidateAfter,omitempty"`
	// ExpireAfter is the longest that a node may live. The default is for ever.
	ExpireAfter Duration `json:"expireAfter,omitempty"`
	// TerminationGracePeriod is the longest that a drain may take. The default is no limit.
	TerminationGracePeriod Duration `json:"terminationGracePeriod,omitempty"`
	// Budgets all apply, so the strictest active one decides. None means 10%.
	Budgets []Budget `json:"budgets,omitempty"`
}

// Budget limits how many of a pool's nodes are disrupted at one time.
type Budget struct {
	// Nodes is a count, such as "5", or a share of the pool, such as "10%".
	// +kubebuilder:validation:Pattern=`^[0-9]+%?$`
	Nodes string `json:"nodes"`
	// Schedule is a cron expression in UTC. Without one the budget is always active.
	Schedule string `json:"schedule,omitempty"`
	// Duration is how long the budget is active after each time that the schedule names.
	Duration Duration `json:"duration,omitempty"`
	// Reasons limits the budget to these reasons. None means all but Unhealthy.
	// +kubebuilder:validation:items:Enum=Empty;Underutilized;Drifted;Expired;Surplus;Unhealthy
	Reasons []packing.DisruptionReason `json:"reasons,omitempty"`
}

// FromPool returns the form of a pool. The two share no memory.
func FromPool(pool packing.Pool) Pool {
	p := pool.DeepCopy()
	return Pool{
		NodeClass:         p.NodeClass,
		Weight:            p.Weight,
		Requirements:      copies.Slice(p.Requirements, func(r instancetypes.Requirement) Requirement { return Requirement(r) }),
		Labels:            p.Labels,
		Annotations:       p.Annotations,
		Taints:            p.Taints,
		StartupTaints:     p.StartupTaints,
		Limits:            p.Limits,
		MaxPremiumPercent: p.MaxPremiumPercent,
		Replicas:          p.Replicas,
		Disruption: Disruption{
			Consolidation:          p.Disruption.Consolidation,
			ConsolidateAfter:       Duration(p.Disruption.ConsolidateAfter),
			ExpireAfter:            Duration(p.Disruption.ExpireAfter),
			TerminationGracePeriod: Duration(p.Disruption.TerminationGracePeriod),
			Budgets: copies.Slice(p.Disruption.Budgets, func(b packing.Budget) Budget {
				return Budget{Nodes: b.Nodes, Schedule: b.Schedule, Duration: Duration(b.Duration), Reasons: b.Reasons}
			}),
		},
	}
}

// ToPool returns the pool that the form describes. The two share no memory.
func (in *Pool) ToPool(name string) packing.Pool {
	p := in.DeepCopy()
	return packing.Pool{
		Name:              name,
		NodeClass:         p.NodeClass,
		Weight:            p.Weight,
		Requirements:      copies.Slice(p.Requirements, func(r Requirement) instancetypes.Requirement { return instancetypes.Requirement(r) }),
		Labels:            p.Labels,
		Annotations:       p.Annotations,
		Taints:            p.Taints,
		StartupTaints:     p.StartupTaints,
		Limits:            p.Limits,
		MaxPremiumPercent: p.MaxPremiumPercent,
		Replicas:          p.Replicas,
		Disruption: packing.Disruption{
			Consolidation:          p.Disruption.Consolidation,
			ConsolidateAfter:       time.Duration(p.Disruption.ConsolidateAfter),
			ExpireAfter:            time.Duration(p.Disruption.ExpireAfter),
			TerminationGracePeriod: time.Duration(p.Disruption.TerminationGracePeriod),
			Budgets: copies.Slice(p.Disruption.Budgets, func(b Budget) packing.Budget {
				return packing.Budget{Nodes: b.Nodes, Schedule: b.Schedule, Duration: time.Duration(b.Duration), Reasons: b.Reasons}
			}),
		},
	}
}
