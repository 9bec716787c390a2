package provisioning

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/internal/clock"
)

const (
	// decisionInterval is how often scale-down is decided. It is the dearest step of a round.
	decisionInterval = 10 * time.Second
	// maxDecisions lets a replacement get past spot within a round, and then try on-demand twice.
	maxDecisions = spotPassesPerRound + 2
	// strandedWindow is how long after an eviction a launch for the same workload is put down to it.
	strandedWindow = 5 * time.Minute
	// mergerTime allows for eight nodes to be drained in turn.
	mergerTime = 45 * time.Minute
)

var (
	strandedRests = clock.Rests{First: 10 * time.Minute, Longest: 24 * time.Hour}
	mergerRests   = clock.Rests{First: 15 * time.Minute, Longest: 24 * time.Hour}
)

// scaler knows when to decide on scale-down, and what earlier decisions have taught.
type scaler struct {
	decidedAt clock.Instant
	// kept is what the latest decision said of the nodes that stay.
	kept []packing.KeptNode
	// yielded is true when the decision that is due has given way to bindings once.
	yielded bool
	// moved has the controllers whose pods a consolidation has evicted.
	moved map[types.UID]movedWorkload
	// draining has the nodes that a consolidation was evicting pods from in the latest round.
	draining map[string]bool
	// settled has the machines whose pods are not moved to save money for now.
	settled map[*machine]settlement
	// mergers spaces those in steps, which cost money if their later steps fail.
	mergers clock.Backoff
}

type settlement struct {
	until clock.Instant
	cause string
}

type movedWorkload struct {
	at       clock.Instant
	stranded clock.Backoff
}

func newScaler() *scaler {
	return &scaler{moved: map[types.UID]movedWorkload{}, settled: map[*machine]settlement{}}
}

func (s *scaler) noteEvictions(v *view, consolidated []*corev1.Pod) {
	maps.DeleteFunc(s.settled, func(_ *machine, s settlement) bool { return v.Now >= s.until })
	maps.DeleteFunc(s.moved, func(_ types.UID, w movedWorkload) bool {
		return v.Elapsed(w.at, strandedWindow) && w.stranded.Lapsed(v.Now, strandedRests)
	})
	s.draining = map[string]bool{}
	for _, pod := range consolidated {
		s.draining[pod.Spec.NodeName] = true
		if controller := kube.Controller(pod); controller != "" {
			s.moved[controller] = movedWorkload{v.Now, s.moved[controller].stranded}
		}
	}
}

// keepIfStranded stops flapping. The scheduler may not find the tight fit that a
// consolidation counted on. The node that we then buy is as underused as the
// one that went, and the same would happen again.
func (s *scaler) keepIfStranded(v *view, p purchase) {
	for _, pod := range p.planned.Pods {
		if w := s.moved[kube.Controller(pod)]; (pod.Spec.NodeName == "" || s.draining[pod.Spec.NodeName]) && !v.Elapsed(w.at, strandedWindow) {
			w.stranded.Strike(v.Now, strandedRests)
			s.moved[kube.Controller(pod)] = w
			s.settled[p.machine] = settlement{max(s.settled[p.machine].until, w.stranded.Until), "it was launched for pods that a consolidation left without room"}
		}
	}
}

// keepForMerger protects a node that is too large until other nodes' pods have followed.
func (s *scaler) keepForMerger(v *view, m *machine) {
	s.mergers.Strike(v.Now, mergerRests)
	s.settled[m] = settlement{v.Now.Add(mergerTime), "it was launched for the pods of several nodes, which go one after another"}
}

// due reports whether to decide in this round, and if so notes that it has been done.
func (s *scaler) due(v *view, out *report, fleet *tracker) bool {
	freed := slices.ContainsFunc(fleet.all(), func(m *machine) bool { return m.phase == terminated && m.nodelessSince > s.decidedAt })
	if !freed && !v.Elapsed(s.decidedAt, decisionInterval) { // A node that has gone frees its share of the budget.
		out.wakeAt(s.decidedAt.Add(decisionInterval))
		return false
	}
	// The caller gets the bindings only when the round ends.
	if s.yielded = !s.yielded && len(out.result.Actions.Bind) > 0; s.yielded {
		return false
	}
	s.decidedAt = v.Now
	return true
}

// facts returns what the machine's Node does not say. kept is its rest after a retirement was called off.
func (s *scaler) facts(v *view, m *machine, kept reprieve) packing.NodeFacts {
	facts := packing.NodeFacts{LaunchedAt: v.Wall(m.bornAt), PodsChangedAt: v.Wall(m.podsChangedAt)}
	pool := v.pools[m.pool]
	facts.PoolChanged = pool != nil && m.intent.PoolRevision != "" && m.intent.PoolRevision != pool.revision
	if m.intent.Request != "" {
		facts.Request = v.request(m.intent.Request)
	}
	if m.instance != nil {
		facts.NodeClass, facts.Revision, facts.ImpairedSince = m.instance.NodeClass, m.instance.Revision, m.instance.ImpairedSince
	}
	if settled := s.settled[m]; v.Now < settled.until {
		facts.Settled = settled.cause
	}
	switch {
	case m.instance == nil:
		facts.Veto = "its instance has not been listed"
	case !v.Elapsed(m.shiftedAt, v.options.JoinTimeout):
		facts.Veto = "its zone is shifted away from, or has only just come back"
	case pool != nil && pool.disputed:
		facts.Veto = disputedPool
	case m.intent.Request != "" && facts.Request == nil:
		facts.Veto = fmt.Sprintf("it is ensured under the key %q, and has not been released", m.intent.Request)
	// The rest spares pods and replacements, and an empty node needs neither.
	case kept.Active(v.Now) && (m.occupied(v) || v.requestName(m.pool, m.intent.Request) != ""):
		facts.Veto = kept.cause
	}
	facts.Veto = cmp.Or(m.callersVeto(v), facts.Veto)
	return facts
}

// scaleDown starts what packing.ScaleDown proposes.
func (r *round) scaleDown(ctx context.Context) {
	v, out := r.view, r.out
	if v.options.ScaleDown == nil || out.result.Plan == nil || !slices.ContainsFunc(r.tracker.all(), func(m *machine) bool { return m.node != nil }) {
		return
	}
	// Until it is known what an earlier process launched, a replacement may be among it.
	if out.wakeIn(decisionInterval); !r.tracker.settled(v) || r.launcher.throttled.Active(v.Now) || !r.scaler.due(v, out, r.tracker) {
		return
	}
	for pass := range maxDecisions {
		if !r.decide(ctx, pass+1 < maxDecisions) {
			break
		}
	}
}

// decide reports whether to decide again, for a replacement that can fall back.
func (r *round) decide(ctx context.Context, mayFallBack bool) (again bool) {
	v, out := r.view, r.out
	decision, err := packing.ScaleDown(ctx, r.scaleDownInput())
	if err != nil {
		out.fail("decide on scale-down", err)
		return false
	}
	out.result.Kept, r.scaler.kept = decision.Kept, slices.Clone(decision.Kept)
	r.steering.follow(v, r.tracker, decision.Kept, r.outlook.arrivedAt)
	proposals, admits := decision.Proposals, r.joining.gate()
	if v.blind {
		proposals = proposals[:min(len(proposals), max(1-len(r.tracker.leaving()), 0))]
	} else if r.rotation.follow(v, out, r.tracker, decision) {
		return false
	}
	return r.start(ctx, slices.DeleteFunc(slices.Clone(proposals), func(p packing.Proposal) bool { return !admits(p.Replacements...) }), mayFallBack)
}

// start launches the replacements of all the proposals together, and retires the
// nodes of those that got theirs. It reports whether it has left one for another decision.
func (r *round) start(ctx context.Context, proposals []packing.Proposal, mayFallBack bool) (again bool) {
	var replacements []packing.Node
	for _, proposal := range proposals {
		replacements = append(replacements, proposal.Replacements...)
	}
	outcome := r.launch(ctx, replacements)
	launched, failed := outcome.machines, func(m *machine) bool { return m == nil || m.phase == forgotten }
	for _, proposal := range proposals {
		p := party{retirement: newRetirement(r.clock, proposal.Reason, proposal.GracePeriod)}
		p.proposal, p.replacements, launched = &proposal, launched[:len(proposal.Replacements)], launched[len(proposal.Replacements):]
		// A node that must go would rest for longer than the shortage does, and meet it again each time.
		if mayFallBack && outcome.fellShort && proposal.Reason != packing.DisruptionUnderutilized && len(p.replacements) > 0 && lo.EveryBy(p.replacements, failed) {
			again = true
			continue
		}
		for _, node := range proposal.Nodes {
			if m := r.tracker.machines[node.Spec.ProviderID]; m != nil && m.staying() {
				p.members = append(p.members, m)
			}
		}
		p.begin(r.out, fmt.Sprintf("%s (%s for %s, saving %s)", proposal.Message,
			counted(len(proposal.Nodes), "node"), counted(len(p.replacements), "new one"), proposal.Saving+proposal.LaterSaving))
		r.assignments.assignExisting(r.tracker, proposal.Existing)
		if slices.ContainsFunc(p.replacements, failed) {
			r.terminator.giveUp(r.view, r.out, r.tracker, p, "a replacement could not be launched")
		} else if proposal.LaterSaving > 0 {
			r.scaler.keepForMerger(r.view, p.replacements[0])
		}
	}
	return again
}

func (r *round) scaleDownInput() packing.ScaleDownInput {
	v := r.view
	input := packing.ScaleDownInput{Input: r.input(), Facts: make(map[string]packing.NodeFacts, len(r.tracker.machines)), Options: *v.options.ScaleDown}
	input.Input.Templates, input.Input.Growth = v.templates, r.outlook.growth(v)
	input.Options.MergeInSteps = !r.scaler.mergers.Active(v.Now)
	input.Input.NodeRequests, _ = lackingNodes(v, r.out, r.tracker)
	booked := r.bookings.vetoes(r.assignments)
	// The planner takes a drifted node for closed, but the rest of a gang may be bound already.
	for _, gang := range r.gangs.planned {
		for _, pod := range gang.Pods {
			if m := r.assignments.placeOf(pod).machine; m != nil && booked[m] == "" {
				booked[m] = "a pod of gang " + gang.Name.String() + " is meant for it"
			}
		}
	}
	for _, m := range r.tracker.all() {
		if m.node != nil {
			facts := r.scaler.facts(v, m, r.terminator.kept[m])
			facts.Veto = cmp.Or(facts.Veto, booked[m])
			r.rotation.describe(v, m, &facts)
			r.outlook.describe(v, m, &facts)
			input.Facts[m.node.Name] = facts
		}
	}
	for _, p := range parties(r.tracker) {
		if proposal := p.asProposal(v); p.voluntary && len(proposal.Nodes) > 0 {
			input.UnderWay = append(input.UnderWay, proposal)
		}
	}
	return input
}

func (p party) asProposal(v *view) packing.Proposal {
	proposal := *cmp.Or(p.proposal, &packing.Proposal{Reason: p.record.Reason})
	proposal.Nodes, proposal.Launched = nil, nil
	for _, m := range p.members {
		if m.node != nil {
			proposal.Nodes = append(proposal.Nodes, m.plannerNode(v))
		}
	}
	for _, m := range p.replacements {
		proposal.Launched = append(proposal.Launched, m.id)
	}
	return proposal
}

func (r *round) advanceRetirements(ctx context.Context) {
	if r.out.result.Plan == nil {
		return
	}
	v := r.view
	// One input serves all the checks, until one of them calls a retirement off.
	build := func() packing.ScaleDownInput {
		input := r.scaleDownInput()
		// A replacement stays held during the drain, so that the moved pods land as planned.
		for _, m := range r.tracker.where(func(m *machine) bool { return m.booting(v) && m.usable(v) && m.lacks(v, nil) == "" }) {
			input.Input.Opened = append(input.Input.Opened, m.node.Name)
		}
		return input
	}
	input := sync.OnceValue(build)
	replaced := func(p party) bool { return p.replaced(v, r.tracker, r.assignments, r.waiting) }
	r.terminator.advance(v, r.out, r.tracker, replaced, func(p party) ([]packing.Blocker, error) {
		blockers, err := packing.Recheck(ctx, input(), p.asProposal(v))
		if len(blockers) > 0 {
			input = sync.OnceValue(build)
		}
		return blockers, err
	})
}
