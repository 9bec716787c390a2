package provisioning

import (
	"cmp"
	"maps"
	"time"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/provisioning/internal/catalog"
	"github.com/fleetpack/fleetpack/provisioning/internal/clock"
	"github.com/fleetpack/fleetpack/provisioning/internal/suspect"
)

// memory is all that lasts from one round to the next. Each part owns its state, and
// knows of the others only what a round passes to it.
type memory struct {
	clock   clock.Clock
	catalog *catalog.Catalog
	// tracker knows the machines, and launcher the requests for them and what cannot be had.
	tracker  *tracker
	launcher *launcher
	joining  joining
	// assignments say which pods are meant for which node, and handOver binds them there.
	assignments *assignments
	handOver    *handOver
	// gangs keeps their nodes together until they start.
	gangs *gangs
	// ration says which pods must not have another node yet.
	ration *ration
	// bookings keep room for ProvisioningRequests.
	bookings *bookings
	// scaler, rotation and notices lead to retirements, and terminator carries them out.
	rotation   *rotation
	scaler     *scaler
	notices    notices
	terminator *terminator
	// outlook says what to expect of the pods, and steering which nodes new ones should avoid.
	outlook  *outlook
	steering steering
}

func newMemory(cloud cloudprovider.CloudProvider) *memory {
	return &memory{
		catalog: catalog.New(), tracker: newTracker(cloud), launcher: newLauncher(cloud), assignments: newAssignments(), gangs: newGangs(),
		handOver: newHandOver(), ration: newRation(), scaler: newScaler(), notices: notices{}, terminator: newTerminator(),
		joining: joining{suspect.New()}, rotation: newRotation(), outlook: newOutlook(), bookings: &bookings{},
	}
}

func (m *memory) advance(now time.Time) {
	m.clock.Advance(now)
	m.tracker.startedAt = cmp.Or(m.tracker.startedAt, m.clock.Now)
}

// clone returns a memory that a preview may change. The parts that only act on a
// plan start empty, since a preview ends with one.
func (m *memory) clone() *memory {
	t := twins{map[*machine]*machine{}, map[*retirement]*retirement{}}
	return &memory{
		clock: m.clock, catalog: m.catalog.Clone(), tracker: m.tracker.clone(t), launcher: m.launcher.clone(t),
		assignments: m.assignments.clone(t), handOver: newHandOver(), ration: m.ration.clone(t), gangs: m.gangs.clone(t),
		scaler: newScaler(), notices: maps.Clone(m.notices), terminator: m.terminator.clone(t),
		joining: joining{m.joining.record.Clone()}, rotation: newRotation(), outlook: m.outlook.clone(), bookings: m.bookings.clone(),
	}
}

// twins copies each machine and retirement once, however many parts point to it.
type twins struct {
	machines    map[*machine]*machine
	retirements map[*retirement]*retirement
}

func (t twins) of(m *machine) *machine {
	if m == nil || t.machines[m] != nil {
		return t.machines[m]
	}
	twin := new(*m)
	t.machines[m] = twin
	if old := m.retirement; old != nil && t.retirements[old] == nil {
		copied := new(*old)
		t.retirements[old], copied.replacements = copied, nil
		for _, replacement := range old.replacements {
			copied.replacements = append(copied.replacements, t.of(replacement))
		}
	}
	twin.retirement = t.retirements[m.retirement]
	return twin
}
