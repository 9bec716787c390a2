package provisioning

import (
	"maps"
	"time"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/internal/clock"
)

// datePatience is how long a notice of maintenance for a gang's node waits for a listing to tell the date.
const datePatience = 5 * time.Minute

// notices holds interruptions, by instance ID, until their machine is known.
type notices map[string]notice

type notice struct {
	kind       cloudprovider.InterruptionKind
	receivedAt clock.Instant
}

// urgency keeps a notice from hiding one that matters more. A kind that it lacks is ignored.
var urgency = map[cloudprovider.InterruptionKind]int{
	cloudprovider.InterruptionRebalance: 1, cloudprovider.InterruptionMaintenance: 2, cloudprovider.InterruptionStopped: 3,
	cloudprovider.InterruptionSpot: 4, cloudprovider.InterruptionReservation: 4,
}

func (n notices) receive(v *view, interruptions []cloudprovider.Interruption) {
	for _, interruption := range interruptions {
		if interruption.InstanceID != "" && urgency[interruption.Kind] > urgency[n[interruption.InstanceID].kind] {
			n[interruption.InstanceID] = notice{interruption.Kind, v.Now}
		}
	}
}

// match returns what the notices mean for the machines that they name.
func (n notices) match(v *view, fleet *tracker) (findings []finding) {
	if len(n) == 0 {
		return nil
	}
	undated := notices{}
	for _, m := range fleet.where(func(m *machine) bool { return n[m.instanceID()].receivedAt != 0 }) {
		own := n[m.instanceID()]
		kind := own.kind
		delete(n, m.instanceID())
		switch cause := "the cloud sent a notice of the kind " + string(kind); {
		case m.phase == terminated:
		case kind == cloudprovider.InterruptionSpot, kind == cloudprovider.InterruptionReservation:
			reclaimed := m.retirement == nil || !m.retirement.forced
			findings = append(findings, finding{machine: m, reclaimed: reclaimed, reason: packing.DisruptionInterrupted, cause: cause})
		case kind == cloudprovider.InterruptionStopped:
			findings = append(findings, m.ended(packing.DisruptionInterrupted, cause))
		case kind == cloudprovider.InterruptionRebalance:
			findings = append(findings, finding{machine: m, atRisk: true})
		case m.gangMayFinish(v): // The listing's date will take it.
		case m.runsGang(v) && m.maintenanceAt().IsZero() && !v.Elapsed(own.receivedAt, datePatience):
			undated[m.instanceID()] = own
		default:
			findings = append(findings, finding{machine: m, reason: DisruptionMaintenance, cause: cause})
		}
	}
	// Only listings can tell that a notice is about none of ours.
	maps.DeleteFunc(n, func(_ string, old notice) bool {
		return fleet.listedAt >= old.receivedAt.Add(lostAfterLags*v.options.ListingLag)
	})
	maps.Copy(n, undated)
	return findings
}
