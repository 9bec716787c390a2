package provisioning

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

const (
	// lostAfterLags is how many times Options.ListingLag must pass before an
	// instance that was never listed is taken not to exist.
	lostAfterLags = 10
	// nodelessGrace is how long the snapshots must lack an instance's Node before we believe them.
	nodelessGrace = 2 * time.Minute
	// terminationPatience is how long a terminated instance may stay listed before we try again.
	terminationPatience = 5 * time.Minute
)

// listInstances matches the cloud's listing to the machines. If there is no
// listing, the memory stands and nothing counts as missing.
func (r *round) listInstances(ctx context.Context) {
	instances, err := r.cloud.List(ctx, r.options.Owner)
	if err != nil {
		r.fail("list instances", err)
		return
	}
	r.listedAt = r.now
	listed := make(map[*machine]bool, len(instances))
	for _, instance := range instances {
		if instance.State == cloudprovider.StateTerminated {
			continue
		}
		index := slices.IndexFunc(r.undecided, func(l *launch) bool { return l.request.Key == instance.Key })
		if index >= 0 {
			r.claim(r.undecided[index], instance)
		}
		m := r.adopt(instance)
		m.everListed, m.unlistedSince, listed[m] = true, time.Time{}, true
		if m.terminated() && r.elapsed(m.terminatedAt, terminationPatience) {
			m.terminatedAt = time.Time{}
		}
	}
	for _, m := range r.machines {
		if !listed[m] && m.undecided == nil && m.unlistedSince.IsZero() {
			m.unlistedSince = r.now
		}
	}
	r.closeUndecided()
}

// adopt returns the instance's machine, which is new if an earlier process launched it.
func (r *round) adopt(instance cloudprovider.Instance) *machine {
	m := r.machines[instance.ProviderID]
	if m == nil {
		m = &machine{id: instance.ProviderID, inherited: true}
		r.machines[m.id] = m
	}
	if m.instance == nil {
		m.pool, m.intent, m.bornAt = instance.Pool, intentFrom(instance.Notes), notAfter(instance.LaunchedAt, r.now)
	}
	m.instance = &instance
	return m
}

// matchNodes finds our Nodes. One from a custom image has none of our labels, and
// is known by its provider ID. One whose instance is not listed yet is known by its label.
func (r *round) matchNodes() {
	r.machineOf = map[*corev1.Node]*machine{}
	for _, m := range r.machines {
		m.node = nil
	}
	for _, node := range r.snapshot.Cluster.Nodes {
		if m := r.machineFor(node); m != nil && (m.node == nil || m.node.CreationTimestamp.Before(&node.CreationTimestamp)) {
			m.node = node
		}
	}
	for _, m := range r.machines {
		switch {
		case m.node != nil:
			r.machineOf[m.node], m.nodelessSince = m, time.Time{}
			r.noteNode(m)
		case m.nodelessSince.IsZero():
			m.nodelessSince = r.now
			if m.terminated() {
				r.decidedAt = time.Time{} // Its share of the budget is free again.
			}
		}
	}
}

func (r *round) machineFor(node *corev1.Node) *machine {
	if node == nil {
		return nil
	}
	id := node.Spec.ProviderID
	if id == "" {
		id = "node/" + node.Name
	}
	if r.machines[id] == nil && node.Labels[cloudprovider.LabelOwner] == r.ownerID {
		r.machines[id] = &machine{
			id: id, pool: node.Labels[instancetypes.LabelNodePool], inherited: true,
			bornAt: notAfter(node.CreationTimestamp.Time, r.now),
		}
	}
	return r.machines[id]
}

func (r *round) noteNode(m *machine) {
	if !m.registered() || m.nodeUID != m.node.UID {
		m.nodeUID, m.registeredAt = m.node.UID, notAfter(m.node.CreationTimestamp.Time, r.now)
		if m.registeredAt.Before(m.bornAt) {
			m.registeredAt = m.bornAt // The API server's clock is behind the caller's.
		}
		m.opened, m.initialized, m.firstSight = false, false, true
	}
	if m.node.Annotations[annotationInitialized] != "" {
		m.opened, m.initialized = true, true
	}
}

// gone reports whether the machine's instance has ended.
func (r *round) gone(m *machine) bool {
	if m.unlistedSince.IsZero() {
		return false
	}
	lag := r.options.ListingLag
	if m.node != nil && nodeReady(m.node) && !m.terminated() {
		return false // A kubelet that reports outweighs a listing.
	}
	if !m.everListed {
		lag *= lostAfterLags
	}
	return r.listedAt.Sub(m.unlistedSince) >= lag
}

// checkMachines retires the machines that are lost or broken, and forgets those that have ended.
func (r *round) checkMachines() {
	for _, m := range r.sortedMachines() {
		running := m.instance != nil && m.instance.State == cloudprovider.StateRunning &&
			(m.unlistedSince.IsZero() || m.node != nil && nodeReady(m.node))
		if running && !m.terminated() && m.retirement != nil && m.retirement.Reason == packing.DisruptionGone {
			m.retirement = nil // An earlier listing was wrong, or the instance was started again.
		}
		switch {
		case m.undecided != nil:
		case m.node == nil:
			r.checkNodeless(m)
		case m.terminated() || m.node.Spec.ProviderID == "":
		case r.gone(m):
			r.noteEarlyEnd(m)
			r.retireAtOnce(m, packing.DisruptionGone, "its instance has ended", 0)
		case m.instance != nil && m.instance.State == cloudprovider.StateStopped:
			r.noteEarlyEnd(m)
			r.retireAtOnce(m, packing.DisruptionGone, "its instance has stopped", 0)
		case m.retirement != nil:
		case m.node.DeletionTimestamp != nil:
			r.retireAtOnce(m, DisruptionNodeDeleted, "its Node is being deleted", r.gracePeriodOf(m))
		case !m.initialized && !r.booting(m) && !nodeReady(m.node):
			r.noteJoinFailure(m, "the node did not become ready in time")
			r.retireAtOnce(m, DisruptionNeverJoined, "it did not become ready in time", brokenNodeGrace)
		}
	}
}

func (r *round) checkNodeless(m *machine) {
	switch {
	case m.instance == nil && (m.retirement == nil || m.terminated()):
		r.forget(m) // Only its Node told us of it. If it exists, a listing will bring it back.
	case r.gone(m):
		r.noteEarlyEnd(m)
		r.forget(m)
	case !m.staying() || m.instance == nil:
	case m.instance.State == cloudprovider.StateStopped:
		r.noteEarlyEnd(m)
		r.retireAtOnce(m, packing.DisruptionGone, "its instance has stopped", 0)
	case r.strayReason(m) == DisruptionNeverJoined:
		r.noteJoinFailure(m, "the instance did not join in time")
	}
}

// noteEarlyEnd counts an instance that ended by itself, before it became a ready node.
func (r *round) noteEarlyEnd(m *machine) {
	if m.staying() && !m.initialized {
		r.noteJoinFailure(m, "the instance ended or stopped before it joined")
	}
}

// strayReason returns why an instance with no Node should end, or "". It is no
// lasting decision, since the next snapshot may have the Node.
func (r *round) strayReason(m *machine) packing.DisruptionReason {
	switch {
	case m.node != nil || m.instance == nil || m.terminated() || r.booting(m):
		return ""
	case !r.elapsed(m.nodelessSince, min(nodelessGrace, r.options.JoinTimeout)):
		return ""
	case m.registered():
		return DisruptionNodeDeleted
	}
	return DisruptionNeverJoined
}

func (p *Provisioner) forget(m *machine) {
	m.forgotten = true
	if p.machines[m.id] == m {
		delete(p.machines, m.id)
	}
}
