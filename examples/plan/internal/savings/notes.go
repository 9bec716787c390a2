package savings

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/examples/plan/internal/words"
	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing"
)

// Monthly returns the price of a month, as in "$1,412".
func (m Money) Monthly() string { return words.Dollars(m.Dollars() * HoursInMonth) }

type notes []Note

func (n *notes) sayf(code NoteCode, format string, args ...any) {
	*n = append(*n, Note{Code: code, Message: fmt.Sprintf(format, args...)})
}

// listf adds a note if there are names. The message starts with their count.
func (n *notes) listf(code NoteCode, names []string, noun, format string, args ...any) {
	if len(names) > 0 {
		*n = append(*n, Note{code, words.Count(len(names), noun) + " " + fmt.Sprintf(format, args...), names})
	}
}

func notesOn(r *Report, c *cluster, rest fleet, fresh *choice, untried []string) []Note {
	n := notes{}
	n.onDump(c)
	n.onHeld(c)
	n.onLeftOut(fresh.widest)
	n.onPools(r)
	n.onMoves(homesIn(c.fleet), homesIn(rest), homesIn(fresh.seated()))
	n.onPlan(r, fresh)
	n.onPrices(r, c)
	if !r.ScaleDown.Rested {
		n.sayf(NoteCutShort, "Scale-down was still at work after %d decisions, so it would come to rest at another bill, most likely a lower one.", r.ScaleDown.Decisions)
	}
	n.listf(NoteCutShort, untried, "constraint", "not priced, to bound the time.")
	return n
}

func (n *notes) onDump(c *cluster) {
	pods := c.input.Cluster.Pods
	if !lo.SomeBy(pods, func(pod *corev1.Pod) bool { return pod.Namespace == metav1.NamespaceSystem }) {
		n.sayf(NotePartialDump, "No pod of kube-system is in the dump, so other pods may be missing too, and their room would show as a saving. Dump with -A.")
	}
	n.listf(NotePartialDump, c.strays, "pod", "on nodes that the dump lacks: in no bill.")
	n.listf(NoteWaiting, c.waiting, "pending pod", "with no room on today's nodes: in no bill.")
	n.listf(NoteAssumedDaemons, c.assumedDaemons, "daemon", "with no DaemonSet in the dump: taken to run on the new nodes of the same pools.")
	scales := newScales(c)
	n.listf(NoteNoRequests, lo.FilterMap(pods, func(pod *corev1.Pod, _ int) (string, bool) {
		requests := scales.requests(pod)
		return kube.Name(pod).String(), !kube.PartOfNode(pod) && requests.CPU == 0 && requests.Memory == 0
	}), "pod", "with no request for CPU or memory: what such pods use shows as idle, and plans keep no room for it.")
}

func (n *notes) onHeld(c *cluster) {
	held := lo.GroupBy(c.fleet, func(m *machine) NoteCode { return m.held })
	kinds := lo.Uniq(lo.Map(held[NoteUnpriced], func(m *machine, _ int) string {
		if name := m.label(corev1.LabelInstanceTypeStable); name != "" {
			return string(m.market) + " " + name
		}
		return cmp.Or(m.label("eks.amazonaws.com/compute-type"), "no instance type")
	}))
	n.listf(NoteUnpriced, held[NoteUnpriced].names(), "node", "with no known price (%s): in no bill, and kept with their pods.", words.Some(kinds))
	for _, why := range []struct {
		code       NoteCode
		what, more string
	}{
		{NoteNoPool, "in no pool", " --other-nodes replace plans for them too."},
		{NoteReserved, "on reserved capacity", " A reservation is paid for whether it is used or not, here at the on-demand price."},
		{NoteStatic, "in a static pool", ""},
		{NoteInFlux, "not ready, or being removed", ""},
	} {
		n.listf(why.code, held[why.code].names(), "node", "%s: in every bill at today's %s a month.%s", why.what, held[why.code].cost().Monthly(), why.more)
	}
}

func (n *notes) onLeftOut(l *layout) {
	if len(l.leftOut) == 0 {
		return
	}
	n.listf(NoteLeftOut, l.stuck.names(), "node", "kept in the fresh plan at today's %s a month, for pods that no pool can take.", l.stuck.cost().Monthly())
	for _, alike := range lo.PartitionBy(l.leftOut, func(left packing.LeftOut) packing.ReasonCode { return left.Reason.Code }) {
		names := lo.Map(alike, func(left packing.LeftOut, _ int) string { return kube.Name(left.Pod).String() })
		n.listf(NoteLeftOut, names, "pod", "that no pool can take (%s). For the first: %s.", alike[0].Reason.Code, alike[0].Reason)
	}
}

func (n *notes) onPools(r *Report) {
	named := func(kind PoolKind) []string {
		return lo.FilterMap(r.Pools, func(pool Pool, _ int) (string, bool) { return pool.Name, pool.Kind == kind })
	}
	n.listf(NoteAssumedPools, named(Assumed), "node group", "with no NodePool: each is taken for a pool with its labels, taints, zones, architecture and "+
		"capacity type, that may buy any c, m or r type. Groups with GPUs or local disks keep their families.")
	n.listf(NoteReplacedGroups, named(Replaced), "node group", "whose pods the input's pools take over. --other-nodes keep leaves them as they are.")
}

func (n *notes) onPlan(r *Report, fresh *choice) {
	spot := func(b Bill) float64 { return 100 * float64(b.Spot) / float64(max(b.Cost, 1)) }
	if spot(r.Fresh) > spot(r.Today)+5 {
		n.sayf(NoteMoreSpot, "Spot is %.0f%% of the fresh plan's bill, and %.0f%% of today's. EC2 can take spot nodes back at two minutes' notice.", spot(r.Fresh), spot(r.Today))
	}
	widest := lo.FromPtr(r.Commitment).bill(fresh.widest.fleet).Cost
	switch {
	case fresh.asToday:
		n.sayf(NoteDearer, "No fresh plan beats today's nodes, so its column has those that run pods. Planned from nothing, the pools cost %s a month.", widest.Monthly())
	case widest-r.Fresh.Cost > widest/noise:
		n.sayf(NoteNarrowed, "The fresh plan narrows the pools' choice of %s towards today's. Left to themselves they cost %s a month.",
			strings.Join(lo.Map(fresh.narrowed, func(l limit, _ int) string { return nounOf(l.key) }), " and "), widest.Monthly())
	}
	n.listf(NoteNarrowed, lo.Without(fresh.stuck, fresh.widest.stuck...).names(), "node", "of today kept in the fresh plan, since the pools have nothing as cheap.")
	if r.AtRest.Cost > r.Today.Cost {
		n.sayf(NoteDearer, "The bill at rest is above today's: scale-down replaces nodes that their pools no longer allow, and knows nothing of a Savings Plan.")
	}
	if r.AtRest.Cost > r.Fresh.Cost+r.Fresh.Cost/4 {
		n.sayf(NoteDearer, "Scale-down stops well above the fresh plan. It moves pods only where it may, where that pays, and where kube-scheduler is likely to find them room.")
	}
	if r.Fresh.Cost > r.AtRest.Cost {
		n.sayf(NoteDearer, "The fresh plan is above the bill at rest: it buys anew for every pod and preference, or keeps a node whole. "+
			"Scale-down can fill the nodes that run, and keeps only the preferences that hold today.")
	}
}

func (n *notes) onPrices(r *Report, c *cluster) {
	unpriced := lo.Keyify(c.fleet.where(func(m *machine) bool { return m.held == NoteUnpriced }).names())
	n.listf(NoteAssumedMarket, lo.Reject(c.assumedMarket, func(name string, _ int) bool { return lo.HasKey(unpriced, name) }),
		"node", "with no label for the capacity type: taken to be on demand.")
	if slices.ContainsFunc([]Bill{r.Today, r.AtRest, r.Fresh}, func(b Bill) bool { return b.Estimated }) ||
		slices.ContainsFunc(r.Constraints, func(c Constraint) bool { return c.Estimated }) {
		guessed := c.fleet.where(func(m *machine) bool { return m.estimated })
		n.sayf(NoteEstimated, "Figures with ~ rest on estimated prices. The built-in catalog has real ones only for Linux on demand in us-east-1, "+
			"and takes spot for 40%% of on-demand. --catalog takes yours.")
		n.listf(NoteEstimated, guessed.names(), "node", "with an estimated price today, of %s a month.", guessed.cost().Monthly())
	}
	if plan := r.Commitment; plan != nil {
		n.sayf(NoteCommitment, "The Savings Plan costs %s a month whatever runs, and pays for %s of on-demand nodes. Below that, neither fewer nodes nor spot saves anything.",
			plan.Hourly.Monthly(), plan.Covers().Monthly())
	}
}
