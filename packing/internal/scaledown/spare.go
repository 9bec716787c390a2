package scaledown

import (
	"context"
	"slices"
	"strconv"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/packing/internal/compile"
	"github.com/fleetpack/fleetpack/packing/internal/rehearsal"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// maxSpareRounds bounds the rehearsals that size spare nodes. Other pods take some of their room too, so one is seldom enough.
const maxSpareRounds = 5

// spare is room, on nodes like one that goes, for pods that the scheduler could strand.
type spare struct {
	model
	zone string
	need rehearsal.Size
	part rehearsal.Part
}

// withSpares returns a tight trial with further nodes, on which no pod is planned, or nil. The
// more pods move, the surer it is that some order strands a few, and the less their room matters.
func (s *scales) withSpares(ctx context.Context, tight *trial) (*trial, error) {
	// For a few nodes, or while their pods come and go, spares cost more than the move saves.
	if len(tight.nodes) < fewNodes || !lo.EveryBy(tight.nodes, func(n *node) bool { return n.quiet }) {
		return nil, nil
	}
	spares := s.sizeSpares(tight)
	if spares == nil {
		return nil, nil
	}
	// The replacements count against the limits first.
	w := *s.world
	w.coming, w.arrivals = slices.Clip(w.coming), slices.Clip(w.arrivals)
	w.expect(nil, tight.Replacements)
	change := compile.Change{States: w.states()}
	for _, n := range tight.nodes {
		change.States[n.index] = compile.Gone
	}
	for i, spare := range spares {
		request := spare.request(strconv.Itoa(i), spare.part)
		request.Requirements = append(request.Requirements, target.LabelIs(corev1.LabelTopologyZone, spare.zone))
		change.Requests = append(change.Requests, request)
	}
	solution, err := w.solve(ctx, change)
	if err != nil || len(solution.Unmet) > 0 {
		return nil, err
	}
	t := new(*tight)
	t.Replacements = slices.Concat(tight.Replacements, solution.Nodes)
	for i := range t.Replacements {
		t.Replacements[i].Request = ""
	}
	t.secureSaving(s.options.minSaving(t.price()), s.world.cluster.Options.SpotAlternatives)
	return t, nil
}

// sizeSpares returns those with which every order of a rehearsal succeeds, if they leave the minimum saving.
func (s *scales) sizeSpares(tight *trial) (spares []*spare) {
	stage := newStage(s.world, tight)
	drain, hosts := rehearsal.NewDrain(stage.guests), stage.hosts
	for range maxSpareRounds {
		stranded := drain.MostStranded(hosts)
		if len(stranded) == 0 {
			return spares
		}
		for _, guest := range stranded {
			at := slices.IndexFunc(spares, func(spare *spare) bool { return guest.Suits(spare.kind) })
			if at < 0 {
				home := s.world.survey.find([]string{stage.problem.Pods[guest.ID].Object.Spec.NodeName})[0]
				at, spares = len(spares), append(spares, &spare{model: stage.modelOf(home.again()), zone: home.zone})
			}
			spares[at].need = spares[at].need.Plus(guest.Size)
		}
		budget := int64(tight.Saving - s.options.minSaving(tight.price()))
		hosts = slices.Clip(stage.hosts)
		for _, spare := range spares {
			part, price := rehearsal.Cover(s.shapes.of(spare.node.Pool, spare.node.Type.Architecture(), spare.capacityType), spare.daemons, spare.need)
			if spare.part, budget = part, budget-price; part.Count == 0 || budget < 0 {
				return nil
			}
			hosts = append(hosts, spare.hosts(part)...)
		}
	}
	return lo.Ternary(drain.Stranded(hosts) == nil, spares, nil)
}

// again returns a launch of the node's like.
func (n *node) again() compile.Launching {
	return compile.Launching{Pool: n.pool.name, InstanceType: n.instanceType, Offering: *n.offering, Labels: n.Labels}
}
