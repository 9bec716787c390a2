package provisioning

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing"
)

var budgetedReasons = [...]packing.DisruptionReason{
	packing.DisruptionEmpty, packing.DisruptionUnderutilized, packing.DisruptionDrifted,
	packing.DisruptionExpired, packing.DisruptionSurplus, packing.DisruptionUnhealthy,
}

// status shares no memory with the bulletin. Its lists are never nil, so that JSON has no null.
func (b *bulletin) status() Status {
	s := Status{Time: b.time.UTC(), Errors: append([]string(nil), b.errors...), Pools: b.poolStatuses(), Machines: b.machineStatuses(), Waiting: b.waitingPods()}
	for _, pool := range s.Pools {
		s.Bill = s.Bill.plus(pool.Bill)
	}
	s.Avoided = lo.Map(b.avoided, func(a Avoidance, _ int) Avoidance {
		a.Labels = maps.Clone(a.Labels)
		for key, values := range a.Labels {
			a.Labels[key] = slices.Clone(values)
		}
		return a
	})
	s.Unmet = lo.Map(b.unmet, func(u packing.UnmetRequest, _ int) WaitingRequest {
		return WaitingRequest{u.Name, u.Missing, u.Reason.Code, u.Reason.String(), u.Reason.Temporary}
	})
	return s
}

func (b *bulletin) machineStatuses() []MachineStatus {
	machines := make([]MachineStatus, len(b.machines))
	for i := range b.machines {
		record, m := &b.machines[i], &machines[i]
		*m = record.MachineStatus
		at, found := slices.BinarySearchFunc(b.kept, m.Node, func(kept packing.KeptNode, name string) int { return cmp.Compare(kept.Name, name) })
		switch {
		case found && record.decided:
			m.Reason, m.Blockers = b.kept[at].Reason, lo.Map(b.kept[at].Blockers, func(b packing.Blocker, _ int) MachineBlocker {
				if b.Pod == nil {
					return MachineBlocker{Code: b.Code, Message: b.Message}
				}
				return MachineBlocker{b.Code, kube.Name(b.Pod).String(), b.Message}
			})
		case m.Phase != PhaseTerminated:
			m.Blockers = []MachineBlocker{record.blocker}
		}
	}
	slices.SortStableFunc(machines, func(a, b MachineStatus) int { return cmp.Compare(a.Pool, b.Pool) })
	return machines
}

func (b *bulletin) waitingPods() []WaitingPod {
	// Like pods share the lists of their reason, and wording those is the dearest step.
	worded := map[*packing.PoolReason]string{}
	return lo.Map(b.waiting, func(w waitRecord, _ int) WaitingPod {
		message := w.reason.Message
		if pools := w.reason.Pools; len(pools) > 0 {
			if worded[&pools[0]] == "" {
				worded[&pools[0]] = w.reason.String()
			}
			message = worded[&pools[0]]
		}
		return WaitingPod{
			Namespace: kube.Namespace(w.pod.Namespace), Name: w.pod.Name, Since: w.pod.CreationTimestamp.UTC(),
			Code: w.reason.Code, Message: message, Temporary: w.reason.Temporary, ProviderID: w.providerID,
		}
	})
}

func (b *bulletin) poolStatuses() []PoolStatus {
	members := map[string][]*machineRecord{}
	for i := range b.machines {
		members[b.machines[i].Pool] = append(members[b.machines[i].Pool], &b.machines[i])
	}
	pools := make([]PoolStatus, 0, len(b.pools))
	for _, p := range b.pools {
		status := poolStatus(p.Name, p.Limits, members[p.Name])
		if err := p.Validate(); err != nil {
			status.Fault = err.Error()
		} else if p.disputed {
			status.Fault = disputedPool
		} else {
			status.Budgets = budgetStatuses(p.Disruption, members[p.Name], b.time)
		}
		pools = append(pools, status)
		delete(members, p.Name)
	}
	for name, machines := range members {
		status := poolStatus(name, nil, machines)
		status.Fault = "the snapshot has no such pool"
		pools = append(pools, status)
	}
	slices.SortFunc(pools, func(a, b PoolStatus) int { return cmp.Compare(a.Name, b.Name) })
	return pools
}

func poolStatus(name string, limits corev1.ResourceList, machines []*machineRecord) PoolStatus {
	status := PoolStatus{Name: name, Limits: limits.DeepCopy(), Used: corev1.ResourceList{}}
	for _, m := range machines {
		status.Bill = status.Bill.plus(m.Cost)
	}
	for _, name := range lo.Union([]corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, packing.ResourceNodes}, lo.Keys(limits)) {
		var total resource.Quantity
		for _, m := range machines {
			if m.counted {
				total.Add(chargeFor(name, m.nodeCapacity, m.typeCapacity))
			}
		}
		status.Used[name] = total
	}
	return status
}

// budgetStatuses counts as scale-down does: a broken node halts all but repair and the removal of empty nodes.
func budgetStatuses(disruption packing.Disruption, machines []*machineRecord, now time.Time) (budgets []BudgetStatus) {
	var nodes, going, repairing, down int
	for _, m := range machines {
		if m.budgeted {
			nodes++
		}
		switch broken := m.budgeted && m.down; {
		case m.Node != "" && !m.LeavingSince.IsZero():
			if going++; broken || m.Reason == packing.DisruptionUnhealthy {
				repairing++
			}
		case broken:
			down++
		}
	}
	for _, reason := range budgetedReasons {
		used := lo.Switch[packing.DisruptionReason, int](reason).Case(packing.DisruptionEmpty, going).Case(packing.DisruptionUnhealthy, repairing).Default(going + down)
		if allowed, limited := disruption.Allowed(reason, nodes, now); limited {
			budgets = append(budgets, BudgetStatus{reason, allowed, used})
		}
	}
	return budgets
}
