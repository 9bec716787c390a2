package provisioning

import (
	"maps"
	"time"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/packing"
)

// interruptionGrace is the notice that EC2 gives before it takes an instance.
const interruptionGrace = 2 * time.Minute

// notice is an interruption whose instance may be ours, but not listed yet.
type notice struct {
	cloudprovider.Interruption
	receivedAt time.Time
}

func (r *round) readInterruptions() {
	for _, interruption := range r.snapshot.Interruptions {
		// Maintenance can wait, so it never hides a notice of another kind.
		if _, waiting := r.notices[interruption.InstanceID]; !waiting || interruption.Kind != cloudprovider.InterruptionMaintenance {
			r.notices[interruption.InstanceID] = notice{interruption, r.now}
		}
	}
	if len(r.notices) == 0 {
		return
	}
	for _, m := range r.sortedMachines() {
		if m.instance == nil {
			continue
		}
		if n, found := r.notices[m.instance.ID]; found && !m.terminated() {
			delete(r.notices, m.instance.ID)
			r.interrupt(m, n.Kind)
		}
	}
	maps.DeleteFunc(r.notices, func(_ string, n notice) bool { return r.elapsed(n.receivedAt, lostAfterLags*r.options.ListingLag) })
}

func (r *round) interrupt(m *machine, kind cloudprovider.InterruptionKind) {
	message := "the cloud sent a notice of the kind " + string(kind)
	switch kind {
	case cloudprovider.InterruptionSpot, cloudprovider.InterruptionReservation:
		if m.retirement == nil || !m.retirement.Reason.Forced() {
			r.markUnavailable(scopeOf(*m.instance))
		}
		r.retireAtOnce(m, packing.DisruptionInterrupted, message, interruptionGrace)
	case cloudprovider.InterruptionStopped:
		r.noteEarlyEnd(m)
		r.retireAtOnce(m, packing.DisruptionInterrupted, message, interruptionGrace)
	case cloudprovider.InterruptionMaintenance:
		if m.retirement == nil || m.retirement.undecided() {
			r.retire([]*machine{m}, DisruptionMaintenance, message, r.gracePeriodOf(m))
		}
	}
}
