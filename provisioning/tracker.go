package provisioning

import (
	"cmp"
	"hash/maphash"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/internal/catalog"
	"github.com/fleetpack/fleetpack/provisioning/internal/clock"
	"github.com/fleetpack/fleetpack/provisioning/internal/stored"
)

const (
	// nodelessGrace is how long the snapshots must lack an instance's Node before we believe them.
	nodelessGrace = 2 * time.Minute
	// impairedPatience is how long a new instance may fail its status checks.
	impairedPatience = 2 * time.Minute
	// clockSkew allows for the API server's clock against the cloud's.
	clockSkew = time.Minute
)

// tracker knows which machines there are, from the cloud's listing and from the Nodes.
type tracker struct {
	cloud    cloudprovider.CloudProvider
	machines map[string]*machine
	// sorted is nil after a machine has come or gone.
	sorted []*machine
	seed   maphash.Seed
	// startedAt is the time of the first call, and listedAt that of the latest listing that worked.
	startedAt, listedAt clock.Instant
	// filledAt is when the pods of a new, open node last changed.
	filledAt clock.Instant
}

func newTracker(cloud cloudprovider.CloudProvider) *tracker {
	return &tracker{cloud: cloud, machines: map[string]*machine{}, seed: maphash.MakeSeed()}
}

func (t *tracker) clone(twins twins) *tracker {
	c := *t
	c.machines, c.sorted = make(map[string]*machine, len(t.machines)), nil
	for id, m := range t.machines {
		c.machines[id] = twins.of(m)
	}
	return &c
}

// all gives every step the same order on each run. The slice is shared, and never changed.
func (t *tracker) all() []*machine {
	if t.sorted == nil {
		t.sorted = slices.SortedFunc(maps.Values(t.machines), compareMachines)
	}
	return t.sorted
}

func compareMachines(a, b *machine) int { return cmp.Compare(a.id, b.id) }

func (t *tracker) where(test func(*machine) bool) (found []*machine) {
	for _, m := range t.all() {
		if test(m) {
			found = append(found, m)
		}
	}
	return found
}

// leaving returns the machines on their way out, by the names of their Nodes.
func (t *tracker) leaving() map[string]*machine {
	byName := map[string]*machine{}
	for _, m := range t.all() {
		if !m.staying() && m.node != nil {
			byName[m.node.Name] = m
		}
	}
	return byName
}

func (t *tracker) inheritedBooting(v *view) []*machine {
	return t.where(func(m *machine) bool { return m.inheritedAt != 0 && m.booting(v) })
}

func (t *tracker) add(m *machine) *machine {
	t.machines[m.id], t.sorted = m, nil
	return m
}

func (t *tracker) forget(m *machine, out *report) {
	m.enter(forgotten, out)
	delete(t.machines, m.id)
	t.sorted = nil
}

// identify gives a requested machine its instance.
func (t *tracker) identify(v *view, out *report, m *machine, instance *cloudprovider.Instance) {
	m.enter(launched, out)
	delete(t.machines, m.id)
	if seen := t.machines[instance.ProviderID]; seen != nil {
		// Its Node came before the news of its instance.
		pool, intent := m.pool, m.intent
		*m = *seen
		m.pool, m.intent, m.inheritedAt = pool, intent, 0
		t.forget(seen, out)
	}
	m.id, m.instance, m.bornAt = instance.ProviderID, instance, v.Now
	t.add(m)
}

// anonymousID stands in for the provider ID of a Node that has none yet.
func anonymousID(nodeName string) string { return "node/" + nodeName }

// anonymous reports whether the machine is only a Node, which may be that of any instance.
func (m *machine) anonymous() bool {
	return m.instance == nil && m.node != nil && m.node.Spec.ProviderID == ""
}

// attachNodes finds our Nodes. One from a custom image has none of our labels, and is
// known by its provider ID. One whose instance is not listed yet is known by its label.
func (t *tracker) attachNodes(v *view) {
	for _, m := range t.all() {
		m.node = nil
	}
	var byHost map[string]*machine
	for _, node := range v.cluster.Nodes {
		id := node.Spec.ProviderID
		if id == "" {
			if byHost == nil {
				byHost = t.byHostName()
			}
			// The cloud controller sets the ID later. A host's name can be an earlier instance's.
			if id = anonymousID(node.Name); byHost[node.Name] != nil && v.At(node.CreationTimestamp.Time).Add(clockSkew) >= byHost[node.Name].bornAt {
				id = byHost[node.Name].id
			}
		}
		m := t.machines[id]
		if m == nil && node.Labels[cloudprovider.LabelOwner] == v.ownerID {
			m = t.add(&machine{
				id: id, pool: node.Labels[instancetypes.LabelNodePool], phase: launched, progress: launched,
				inheritedAt: v.Now, bornAt: v.At(node.CreationTimestamp.Time),
			})
		}
		if m != nil && (m.node == nil || m.node.CreationTimestamp.Before(&node.CreationTimestamp)) {
			m.node = node
		}
	}
}

func (t *tracker) byHostName() map[string]*machine {
	byHost := map[string]*machine{}
	for _, m := range t.all() {
		if m.instance != nil && m.phase != terminated {
			byHost[m.instance.HostName], byHost[m.instance.ID] = m, m
		}
	}
	return byHost
}

// readNodes notes what the Nodes say of their machines, and corrects the catalog by them.
// It returns the machines that another process has seen join.
func (t *tracker) readNodes(v *view, out *report) (findings []finding) {
	var samples []catalog.Sample
	sampled := map[uint64]bool{}
	t.filledAt = 0
	for _, m := range t.all() {
		if m.shifted() {
			m.shiftedAt = v.Now
		}
		if m.node == nil {
			m.nodelessSince = cmp.Or(m.nodelessSince, v.Now)
			continue
		}
		before := m.progress
		if m.readNode(v, out); m.progress == open && before != open {
			findings = append(findings, finding{machine: m, joined: true})
		}
		if !v.Elapsed(m.bornAt, v.options.JoinTimeout) && !m.held() {
			t.filledAt = max(t.filledAt, m.podsChangedAt)
		}
		sample := catalog.Sample{Node: m.node, Instance: m.instance}
		if m.size == 0 && m.instance != nil && m.ready() {
			m.size = sample.Digest(t.seed)
		}
		if m.size != 0 && !sampled[m.size] {
			sampled[m.size], samples = true, append(samples, sample)
		}
	}
	v.types.Learn(v.Now, samples, func(s catalog.Sample, message string) {
		out.emitFor(t.machines[s.Instance.ProviderID], EventLearned, "", message)
	})
	return findings
}

func (m *machine) readNode(v *view, out *report) {
	if m.node != m.lastNode || !m.initialized {
		if m.lastNode == nil || m.lastNode.UID != m.node.UID {
			// The API server's clock may be behind the caller's.
			m.registeredAt = max(v.At(m.node.CreationTimestamp.Time), m.bornAt)
			m.reach(registered, out)
		}
		m.lastNode, m.size, m.initialized = m.node, 0, m.node.Annotations[stored.Initialized] != ""
		if m.initialized && m.progress != open {
			m.reach(unheld, out)
			m.reach(open, out)
		}
	}
	if digest := v.pods.Digest(m.node.Name); digest != m.podsDigest || m.podsChangedAt == 0 {
		m.podsDigest, m.podsChangedAt = digest, v.Now
	}
	m.nodelessSince = 0
}

// check returns the machines that are lost or broken, and forgets those that have ended.
func (t *tracker) check(v *view, out *report) (findings []finding) {
	for _, m := range t.all() {
		switch gone := t.gone(v, m); {
		case m.phase == requested, m.anonymous():
		case m.node == nil && m.instance == nil:
			if m.retirement == nil || m.phase == terminated {
				t.forget(m, out) // Only its Node told us of it. If it exists, a listing will bring it back.
			}
		case m.node == nil && gone:
			findings = append(findings, m.ended("", ""))
			t.forget(m, out)
		case m.phase == terminated, m.node == nil && !m.staying():
		case gone:
			findings = append(findings, m.ended(packing.DisruptionGone, "its instance has ended"))
		case m.instance != nil && m.instance.State == cloudprovider.StateStopped:
			findings = append(findings, m.ended(packing.DisruptionGone, "its instance has stopped"))
		case m.phase == launched && m.strayReason(v) != "":
			m.enter(overdue, out)
			findings = append(findings, finding{machine: m, failure: "the instance did not join in time"})
		default:
			if f := m.examine(v); f.reason != "" {
				findings = append(findings, f)
			}
		}
	}
	return findings
}

// examine has a reason if a machine whose instance runs must go.
func (m *machine) examine(v *view) finding {
	f, joining := finding{machine: m}, m.phase < open && m.phase != overdue && !m.shifted()
	switch {
	case m.node != nil && m.staying() && m.node.DeletionTimestamp != nil:
		f.reason, f.cause = DisruptionNodeDeleted, "its Node is being deleted"
	case joining && m.node != nil && !m.booting(v) && !m.ready():
		f.reason, f.cause, f.failure = DisruptionNeverJoined, "it did not become ready in time", "the node did not become ready in time"
	case m.instance == nil:
	case m.drainsAt(v) != 0 && v.Now >= m.drainsAt(v):
		return m.reclaim(v)
	case joining && m.booting(v) && !m.ready() && !m.instance.ImpairedSince.IsZero() && v.Elapsed(v.At(m.instance.ImpairedSince), impairedPatience):
		f.reason, f.cause, f.failure = DisruptionNeverJoined, "it fails its status checks", "the instance failed its status checks before it joined"
	case !m.instance.MaintenanceAt.IsZero() && !m.gangMayFinish(v):
		f.reason, f.cause = DisruptionMaintenance, "the cloud has scheduled maintenance"
	}
	return f
}

// ended counts an instance that ends by itself against its pool, if it had yet to become a node.
func (m *machine) ended(reason packing.DisruptionReason, cause string) finding {
	f := finding{machine: m, reason: reason, cause: cause}
	if m.phase < open && m.phase != overdue && !m.shifted() {
		f.failure = "the instance ended or stopped before it joined"
	}
	return f
}

// strayReason returns why an instance with no Node should end, or "". It is no
// lasting decision, since the next snapshot may have the Node.
func (m *machine) strayReason(v *view) packing.DisruptionReason {
	switch {
	case m.node != nil || m.instance == nil || m.phase == terminated || m.booting(v) || m.shifted():
		return ""
	case !v.Elapsed(max(m.nodelessSince, m.shiftedAt), min(nodelessGrace, v.options.JoinTimeout)):
		return ""
	case m.progress >= registered:
		return DisruptionNodeDeleted
	}
	return DisruptionNeverJoined
}

// plannerNode returns the machine's Node as the planner should see it.
func (m *machine) plannerNode(v *view) *corev1.Node {
	node := m.labelled(v)
	if node.Spec.ProviderID == "" && m.instance != nil {
		node = new(*node)
		node.Spec.ProviderID = m.id
	}
	return node
}
