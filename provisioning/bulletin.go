package provisioning

import (
	"cmp"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/internal/podindex"
)

// bulletin is what a round leaves for those who ask. Nothing changes it once it is posted.
// The round only copies, and the asker sorts, sums and words it.
type bulletin struct {
	time     time.Time
	errors   []string
	pools    []pool
	machines []machineRecord
	// kept is from the latest decision on scale-down.
	kept    []packing.KeptNode
	avoided []Avoidance
	waiting []waitRecord
	unmet   []packing.UnmetRequest
}

// machineRecord has no Blockers yet.
type machineRecord struct {
	MachineStatus
	// blocker is what keeps the machine. If decided is true, a decision on scale-down knows better.
	blocker MachineBlocker
	decided bool
	// counted is true if the machine counts against its pool's limits, with its Node's capacity or else its type's.
	counted                    bool
	nodeCapacity, typeCapacity corev1.ResourceList
	// budgeted is true if it counts towards the size of its pool's budgets, and down if it is not ready.
	budgeted, down bool
}

type waitRecord struct {
	pod        *corev1.Pod
	reason     *packing.Reason
	providerID string
}

// bulletin returns what the round has come to.
func (r *round) bulletin() *bulletin {
	v, result := r.view, &r.out.result
	b := &bulletin{
		time: v.Time(), errors: lo.Map(r.out.errs, func(err error, _ int) string { return err.Error() }),
		kept: r.scaler.kept, unmet: slices.Clone(result.Unmet), waiting: waitRecords(v, r.assignments, result),
		avoided: append(r.launcher.avoided(v), r.joining.avoided(v, r.tracker)...),
	}
	for _, p := range v.pools {
		copied := *p
		copied.Limits, copied.Disruption.Budgets = p.Limits.DeepCopy(), slices.Clone(p.Disruption.Budgets)
		b.pools = append(b.pools, copied)
	}
	replacing := map[*machine]bool{}
	for _, p := range parties(r.tracker) {
		for _, m := range p.replacements {
			replacing[m] = p.voluntary
		}
	}
	b.machines = make([]machineRecord, len(r.tracker.all()))
	for i, m := range r.tracker.all() {
		b.machines[i] = m.record(v)
		b.machines[i].budgeted = m.node != nil && m.progress == open && !replacing[m]
	}
	return b
}

func (m *machine) record(v *view) machineRecord {
	t, offering := m.instanceType(v), m.offering(v)
	r := machineRecord{counted: m.staying() && !m.anonymous(), down: m.node != nil && !m.ready(), MachineStatus: MachineStatus{
		ProviderID: m.providerID(), Pool: m.pool, Phase: phases[m.phase].name,
		LaunchedAt: v.Wall(m.bornAt).UTC(), AgeSeconds: int64(m.age(v) / time.Second),
		InstanceType: m.typeName(), Zone: offering.Zone, CapacityType: offering.CapacityType, ReservationID: offering.ReservationID,
	}}
	if m.billed() {
		unknown := offering.Price == 0 && offering.CapacityType != instancetypes.Reserved
		r.Cost = Cost{offering.Price, offering.Estimated || unknown || m.phase == requested}
	}
	if t != nil {
		r.typeCapacity = t.Capacity
	}
	if m.node != nil {
		r.Node, r.nodeCapacity = m.node.Name, m.node.Status.Capacity
	}
	if m.retirement != nil {
		r.Reason, r.LeavingSince = m.retirement.record.Reason, v.Wall(m.retirement.since).UTC()
	}
	if deadline := m.deadline(v); deadline != 0 {
		r.Deadline = v.Wall(deadline).UTC()
	}
	r.blocker, r.decided = m.blocker(v)
	return r
}

// billed leaves out a Node that has no provider ID yet, since its instance is listed as well.
func (m *machine) billed() bool {
	gone := m.retirement != nil && m.retirement.record.Reason == packing.DisruptionGone
	return m.phase != terminated && !gone && !m.anonymous() && (m.instance == nil || m.instance.State != cloudprovider.StateStopped)
}

// blocker says what keeps the machine, and whether a decision on scale-down would know better.
func (m *machine) blocker(v *view) (_ MachineBlocker, decided bool) {
	starting := func(message string) MachineBlocker {
		return MachineBlocker{Code: packing.BlockedNotReady, Message: message}
	}
	switch {
	case !m.staying():
		return m.leavingBlocker(v), false
	case m.phase == requested:
		return starting("the outcome of its launch is not known yet"), false
	case m.node == nil && m.booting(v):
		return starting("its Node has yet to register"), false
	case m.node == nil:
		return starting("the snapshot has no Node for it, and it is terminated if none shows up"), false
	case m.phase < open:
		return starting("the node " + cmp.Or(m.lacks(v, nil), "is being handed over")), false
	case v.options.ScaleDown != nil:
		return MachineBlocker{Code: packing.BlockedDeferred, Message: "scale-down has yet to decide on it"}, true
	case v.requestName(m.pool, m.intent.Request) != "":
		return MachineBlocker{Code: packing.BlockedRequested, Message: "it belongs to request " + v.requestName(m.pool, m.intent.Request)}, false
	}
	return MachineBlocker{Code: BlockedScaleDownOff, Message: "scale-down is off"}, false
}

func (m *machine) leavingBlocker(v *view) MachineBlocker {
	b := MachineBlocker{Code: packing.BlockedLeaving, Message: "it waits to be terminated"}
	switch {
	case m.phase == leaving:
		b.Message = "it drains once its pods have room elsewhere"
	case m.occupied(v):
		pods := slices.DeleteFunc(v.pods.On(m.node.Name), func(pod *corev1.Pod) bool { return !kube.Drainable(pod) })
		b.Message = "it has " + counted(len(pods), "pod") + " left to evict"
		if len(pods) > 0 {
			b.Pod = kube.Name(pods[0]).String()
		}
	}
	if cause := m.retirement.cause; cause != "" {
		b.Message = cause + "; " + b.Message
	}
	return b
}

// waitRecords gives each pending pod its reason.
func waitRecords(v *view, assigned *assignments, result *Result) (records []waitRecord) {
	if len(v.pending) == 0 {
		return nil
	}
	reasons := map[podindex.ID]*packing.Reason{}
	for _, failed := range result.Failed {
		reason := &packing.Reason{Code: ReasonNotLaunched, Temporary: true, Message: "its node could not be launched: " + summary(failed.Err)}
		for _, node := range failed.Planned {
			for _, pod := range lo.Compact(node.Pods) {
				reasons[podindex.IDOf(pod)] = reason
			}
		}
	}
	for _, left := range slices.Concat(result.Skipped, result.Unschedulable) {
		reasons[podindex.IDOf(left.Pod)] = &left.Reason
	}
	launching := &packing.Reason{Code: ReasonLaunching, Temporary: true, Message: "its node is on its way"}
	scheduling := &packing.Reason{Code: ReasonScheduling, Temporary: true, Message: "a running node has room, and the scheduler has yet to use it"}
	passedOver := &packing.Reason{Code: ReasonNotLaunched, Temporary: true, Message: "the round launched no node for it"}
	for _, pod := range v.pending {
		if !kube.Drainable(pod) || v.standIn(pod) {
			continue
		}
		record := waitRecord{pod: pod, reason: cmp.Or(reasons[podindex.IDOf(pod)], passedOver)}
		if at := assigned.placeOf(pod); at.name() != "" {
			if record.reason = scheduling; at.machine != nil {
				record.providerID, record.reason = at.machine.providerID(), lo.Ternary(at.machine.phase < open, launching, scheduling)
			}
		}
		records = append(records, record)
	}
	return records
}

// afterTerminations returns a copy that has the machines which have been ended since the round.
func (b *bulletin) afterTerminations(v *view, fleet *tracker) *bulletin {
	c := *b
	c.machines = slices.Clone(b.machines)
	for i, old := range c.machines {
		if m := fleet.machines[old.ProviderID]; m != nil && m.phase == terminated && old.Phase != PhaseTerminated {
			c.machines[i] = m.record(v)
			c.machines[i].budgeted = old.budgeted
		}
	}
	return &c
}
