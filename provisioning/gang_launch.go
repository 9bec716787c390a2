package provisioning

import (
	"cmp"
	"context"
	"slices"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

// gangLaunch launches one plan in waves, so that a gang which cannot be had costs little.
type gangLaunch struct {
	*round
	misses gangMisses
	// short has the gangs that have not got a node, and so get no more.
	short     map[types.NamespacedName]bool
	fellShort bool
}

// launchGangsFirst launches the nodes of each gang that are the likeliest to run out,
// beside those of no gang. The others follow only for the gangs that got theirs.
func (r *round) launchGangsFirst(ctx context.Context, nodes []packing.Node) (fellShort bool) {
	if !slices.ContainsFunc(nodes, func(node packing.Node) bool { return len(node.Gangs) > 0 }) {
		return r.launch(ctx, nodes).fellShort
	}
	l := &gangLaunch{round: r, misses: r.launcher.availability.gangs, short: map[types.NamespacedName]bool{}}
	first, rest := l.riskiest(nodes)
	for _, wave := range [][]packing.Node{first, rest} {
		repeats := l.send(ctx, wave, true)
		l.send(ctx, repeats, false)
	}
	return l.fellShort
}

// risk is how likely a node is to be the one that its gang cannot get. An earlier field decides.
type risk struct {
	missed int
	price  instancetypes.Price
	// own is 1 for a node of no other gang. A shared one would be kept for the other if this one failed.
	own int
}

func (a risk) max(b risk) risk {
	return lo.Ternary(cmp.Or(a.missed-b.missed, cmp.Compare(a.price, b.price), a.own-b.own) < 0, b, a)
}

// riskiest splits off the nodes that no gang of theirs has a riskier one than. It keeps those of one request together.
func (l *gangLaunch) riskiest(nodes []packing.Node) (first, rest []packing.Node) {
	risks, highest := make([]map[types.NamespacedName]risk, len(nodes)), map[types.NamespacedName]risk{}
	for _, one := range group(l.view, nodes) {
		byGang := map[types.NamespacedName]risk{}
		for _, p := range one.waiting {
			risks[p.index] = byGang
			for _, gang := range p.planned.Gangs {
				own := risk{l.misses[gang].missed(p.planned), p.planned.Offering.Price, lo.Ternary(len(p.planned.Gangs) == 1, 1, 0)}
				byGang[gang], highest[gang] = byGang[gang].max(own), highest[gang].max(own)
			}
		}
	}
	return lo.FilterReject(nodes, func(node packing.Node, i int) bool {
		return lo.EveryBy(node.Gangs, func(gang types.NamespacedName) bool { return risks[i][gang] == highest[gang] })
	})
}

// send launches the nodes whose gangs are still whole, but for the minimums that the cloud has just refused
// another gang. With onceEach it asks for each minimum once, and returns the nodes of those who want the same.
func (l *gangLaunch) send(ctx context.Context, nodes []packing.Node, onceEach bool) (repeats []packing.Node) {
	nodes = l.ofWholeGangs(nodes)
	refused, asked, unsent := l.misses.refusals(l.view), map[minimum]bool{}, map[int]bool{}
	for _, one := range group(l.view, nodes) {
		if l.misses.demand(one, l.gangs.planned); one.request.MinCount < 2 {
			continue
		}
		wanted := minimumOf(one.request)
		planned := lo.Map(one.waiting, func(p purchase, _ int) packing.Node { return p.planned })
		switch cause := refused[wanted]; {
		case cause != nil:
			l.misses.shun(l.view, one, cause)
			l.short[one.gang], l.fellShort = true, true
			l.out.result.Failed = append(l.out.result.Failed, Failed{Planned: planned, Err: cause})
		case onceEach && asked[wanted]:
			repeats = append(repeats, planned...)
		default:
			asked[wanted] = true
			continue
		}
		for _, p := range one.waiting {
			unsent[p.index] = true
		}
	}
	nodes = l.ofWholeGangs(lo.Reject(nodes, func(_ packing.Node, i int) bool { return unsent[i] }))
	result := l.launch(ctx, nodes)
	for i, m := range result.machines {
		for _, gang := range nodes[i].Gangs {
			l.short[gang] = l.short[gang] || m == nil || m.phase == forgotten
			// A launch that was throttled or is undecided tells nothing.
			if m != nil && (m.instance != nil || m.phase == forgotten && result.fellShort) {
				l.misses.noteNode(l.view, gang, nodes[i], m.phase == forgotten)
			}
		}
	}
	l.fellShort = l.fellShort || result.fellShort
	return repeats
}

// ofWholeGangs reports the other nodes as failed.
func (l *gangLaunch) ofWholeGangs(nodes []packing.Node) []packing.Node {
	dropped, kept := lo.FilterReject(nodes, func(node packing.Node, _ int) bool {
		return slices.ContainsFunc(node.Gangs, func(gang types.NamespacedName) bool { return l.short[gang] })
	})
	if len(dropped) > 0 {
		l.out.result.Failed = append(l.out.result.Failed, partOfGang(dropped))
	}
	return kept
}
