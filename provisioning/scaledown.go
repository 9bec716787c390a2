package provisioning

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/packing"
)

const (
	// decisionInterval is how often scale-down is decided. It is the dearest step of a round.
	decisionInterval = 10 * time.Second
	// blockerPatience is how long a retirement waits for a blocker that may pass.
	blockerPatience = time.Minute
	// strandedWindow is how long after an eviction a launch for the same workload is put down to it.
	strandedWindow = 5 * time.Minute
)

// movedWorkload is a controller whose pods a consolidation has evicted.
type movedWorkload struct {
	at       time.Time
	stranded backoff
}

// keepIfStranded stops flapping. The scheduler may not find the tight fit that a
// consolidation counted on. The node that we then buy is as underused as the
// one that went, and the same would happen again.
func (r *round) keepIfStranded(m *machine, pods []*corev1.Pod) {
	for _, pod := range pods {
		if w := r.moved[controllerOf(pod)]; w != nil && pod.Spec.NodeName == "" && !r.elapsed(w.at, strandedWindow) {
			if w.stranded.strike(r.now, strandedRests()); w.stranded.until.After(m.settledUntil) {
				m.settledUntil = w.stranded.until
			}
		}
	}
}

// scaleDown starts what packing.ScaleDown proposes.
func (r *round) scaleDown(ctx context.Context) {
	if r.options.ScaleDown == nil || r.result.Plan == nil || len(r.machineOf) == 0 {
		return
	}
	// Until it is known what an earlier process launched, a replacement may be among it.
	if !r.settled() || !r.elapsed(r.decidedAt, decisionInterval) || r.throttled.active(r.now) {
		r.wakeIn(decisionInterval)
		r.wakeAt(r.decidedAt.Add(decisionInterval))
		return
	}
	r.decidedAt = r.now
	r.wakeIn(decisionInterval)
	decision, err := packing.ScaleDown(ctx, r.scaleDownInput())
	if err != nil {
		r.fail("decide on scale-down", err)
		return
	}
	r.result.Kept = decision.Kept
	proposals := decision.Proposals
	if r.blind() {
		if len(r.leavingNodes()) > 0 {
			return
		}
		proposals = proposals[:min(len(proposals), 1)]
	}
	r.start(ctx, proposals)
}

// start launches the replacements of all the proposals together, and retires the
// nodes of those that got theirs.
func (r *round) start(ctx context.Context, proposals []packing.Proposal) {
	var replacements []packing.Node
	for _, proposal := range proposals {
		replacements = append(replacements, proposal.Replacements...)
	}
	launched := r.launchNodes(ctx, replacements).machines
	for _, proposal := range proposals {
		own := launched[:len(proposal.Replacements)]
		launched = launched[len(own):]
		var machines []*machine
		for _, node := range proposal.Nodes {
			if m := r.machines[node.Spec.ProviderID]; m != nil && m.staying() {
				machines = append(machines, m)
			}
		}
		message := fmt.Sprintf("%s (%s for %s, saving %s)", proposal.Message,
			counted(len(proposal.Nodes), "node"), counted(len(own), "new one"), proposal.Saving)
		t := r.retire(machines, proposal.Reason, message, proposal.GracePeriod)
		t.proposal, t.replacements = &proposal, own
		r.assignExisting(proposal.Existing)
		if slices.ContainsFunc(own, func(m *machine) bool { return m == nil || m.forgotten }) {
			r.cancel(t, "a replacement could not be launched")
		}
	}
}

func (r *round) scaleDownInput() packing.ScaleDownInput {
	input := packing.ScaleDownInput{Facts: map[string]packing.NodeFacts{}, Options: *r.options.ScaleDown}
	input.Input, _ = r.input()
	input.Input.Cluster.Pods, input.Input.Templates = r.visible, r.snapshot.Templates
	requests := map[string]*packing.NodeRequest{}
	valid, _ := r.requests()
	for i := range valid {
		requests[valid[i].Name] = &valid[i]
	}
	revisions := map[string]string{}
	for name, pool := range r.pools {
		revisions[name] = revisionOf(pool)
	}
	for node, m := range r.machineOf {
		facts := packing.NodeFacts{
			LaunchedAt: m.bornAt, PodsChangedAt: m.podsChangedAt, Request: requests[m.intent.request],
			PoolChanged: m.intent.poolRevision != "" && revisions[m.pool] != "" && m.intent.poolRevision != revisions[m.pool],
		}
		if m.instance != nil {
			facts.NodeClass, facts.Revision = m.instance.NodeClass, m.instance.Revision
		}
		facts.Veto = cmp.Or(r.callersVeto(m), r.ownVeto(m, facts))
		input.Facts[node.Name] = facts
	}
	order, members := r.retirements()
	for _, t := range order {
		if t.voluntary() {
			input.UnderWay = append(input.UnderWay, t.asProposal(members[t]))
		}
	}
	return input
}

func (r *round) ownVeto(m *machine, facts packing.NodeFacts) string {
	switch {
	case m.instance == nil:
		return "its instance has not been listed"
	case m.intent.request != "" && facts.Request == nil:
		return fmt.Sprintf("it is ensured under the key %q, and has not been released", m.intent.request)
	case r.requestName(m.pool, m.intent.request) == "" && len(r.podsToEvict(m)) == 0:
		return "" // The rests below spare pods and replacements, and this needs neither.
	case m.keep.active(r.now):
		return m.keepReason
	case r.now.Before(m.settledUntil) && r.sound(m, facts):
		return "it was launched for pods that a consolidation left without room"
	}
	return ""
}

// sound reports whether saving money is the only reason that there can be to give the node back.
func (r *round) sound(m *machine, facts packing.NodeFacts) bool {
	pool, instanceType := r.pools[m.pool], r.typeOf(m)
	if pool == nil || instanceType == nil || facts.PoolChanged || !nodeReady(m.node) {
		return false
	}
	life := pool.Disruption.ExpireAfter
	return len(instanceType.Drift(facts.Revision)) == 0 && (life == 0 || !r.elapsed(m.bornAt, life))
}

func (r *round) callersVeto(m *machine) string {
	if r.options.KeepNode == nil {
		return ""
	}
	return r.options.KeepNode(m.node)
}

func (t *retirement) asProposal(members []*machine) packing.Proposal {
	proposal := packing.Proposal{Reason: t.Reason}
	if t.proposal != nil {
		proposal = *t.proposal
	}
	proposal.Nodes, proposal.Launched = nil, nil
	for _, m := range members {
		if m.node != nil {
			proposal.Nodes = append(proposal.Nodes, m.node)
		}
	}
	for _, m := range t.replacements {
		proposal.Launched = append(proposal.Launched, m.id)
	}
	return proposal
}

// recheck reports whether the retirement may drain, and calls it off if it may not.
func (r *round) recheck(ctx context.Context, t *retirement, members []*machine) bool {
	// A replacement stays held during the drain, so that the moved pods land as planned.
	var ready []*machine
	for _, m := range r.machines {
		if r.booting(m) && r.usable(m) && r.lacks(m, nil) == "" {
			ready = append(ready, m)
		}
	}
	input := r.scaleDownInput()
	input.Input = asOpened(input.Input, ready)
	blockers, err := packing.Recheck(ctx, input, t.asProposal(members))
	if err != nil {
		r.fail("check a scale-down again", err)
		return false
	}
	if len(blockers) == 0 {
		return true
	}
	// A disruption budget is briefly used up, or out of date, after each change to its pods.
	lasting := slices.IndexFunc(blockers, func(b packing.Blocker) bool {
		return b.Code != packing.BlockedPodBudget && b.Code != packing.BlockedNotReady
	})
	if t.blockedAt.IsZero() {
		t.blockedAt = r.now
	}
	if lasting >= 0 || r.elapsed(t.blockedAt, blockerPatience) {
		r.cancel(t, blockers[max(lasting, 0)].Message)
	}
	return false
}
