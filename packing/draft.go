package packing

import (
	"cmp"
	"math/rand/v2"
	"slices"

	"github.com/samber/lo"
)

// The draft walks through the pods in an order that the scheduler would accept.
// It gives each pod room on a node that is there, or else only a cell: the
// domains that it will be counted in. What is left for the solver is then free of
// every rule but those between the pods of one node.

// lot is a number of like units that need new nodes. A unit is one pod, or
// several that must share a node.
type lot struct {
	sites   *siteSet
	size    vector
	tallies tallies
	taste   taste
	// pods holds the units one after another, each of width pods.
	pods  []podID
	width int
}

func (l *lot) units() int { return len(l.pods) / l.width }

type draft struct {
	*attempt
	// onSale holds the offers that can be bought for pods now.
	onSale *siteSet
	lots   []*lot
	// gangs holds, by rule, the lots that pods with affinity to a node may join.
	gangs map[*rule][]*lot
	// stale marks the blocks of the room index in which pods were placed.
	stale   []bool
	blockOf map[*host]int
	growth  map[*host]growth
}

// drafter places the pods of one class.
type drafter struct {
	judge
	*draft
	*attempt
	waiting []podID
	search  roomSearch
	options []option
	gang    gangSearch
	grown   int
}

// option is a cell in which a new node could hold the class's pods.
type option struct {
	menu
	sites *siteSet
	// strands is the number of profiles with affinity to the class that could not follow it there.
	strands int
	lot     *lot
}

func (a *attempt) draft(classes []*class) []*lot {
	a.indexRooms()
	shared := &draft{
		attempt: a, onSale: a.and(a.growing, a.affordable(a.left)), gangs: map[*rule][]*lot{},
		stale: make([]bool, len(a.rooms)), blockOf: make(map[*host]int, len(a.hosts)), growth: map[*host]growth{},
	}
	for i, h := range a.hosts {
		shared.blockOf[h] = i / blockSize
	}
	var blocked []*drafter
	for i, c := range classes {
		if a.ctx.Err() != nil {
			break
		}
		waiting := a.waiting(c)
		if a.quotas != nil {
			waiting = waiting[:min(max(a.quotas[c.id]-(len(c.pods)-len(waiting)), 0), len(waiting))]
		}
		if len(waiting) > 0 {
			d := &drafter{judge: a.newJudge(c), draft: shared, attempt: a, waiting: waiting}
			if d.run(); len(d.waiting) > 0 && len(c.marks) > 0 {
				blocked = append(blocked, d)
			} else if len(d.waiting) == 0 {
				d.loosen()
			}
		}
		if i == len(classes)-1 || classes[i+1].priority != c.priority {
			blocked = a.retry(blocked)
		}
	}
	return shared.lots
}

// retry lets classes that wait for each other take turns, and returns those that still wait.
func (a *attempt) retry(blocked []*drafter) []*drafter {
	for placed := -1; placed < len(a.order) && a.ctx.Err() == nil; {
		placed = len(a.order)
		blocked = slices.DeleteFunc(blocked, func(d *drafter) bool {
			if slices.ContainsFunc(d.class.marks, func(m mark) bool { return m.column == nil && m.holds && m.mayOpenUp(d.class) }) {
				d.search, d.gang = roomSearch{}, gangSearch{}
			}
			d.run()
			return len(d.waiting) == 0
		})
	}
	return blocked
}

// mayOpenUp reports whether a node that the mark refused may be allowed once other pods are placed.
func (m mark) mayOpenUp(c *class) bool {
	return m.kind == together || m.kind == spread && (!c.buyable || len(m.daemonSites) > 0)
}

func (a *attempt) waiting(c *class) []podID {
	if !slices.ContainsFunc(c.pods, func(pod podID) bool { return a.hostOf[pod] != nil }) {
		return c.pods
	}
	return lo.Filter(c.pods, func(pod podID, _ int) bool { return a.hostOf[pod] == nil })
}

func (d *drafter) run() {
	d.refreshHostFloors()
	for len(d.waiting) > 0 {
		pod := d.waiting[0]
		d.refresh()
		if !d.useRoom(pod) && !d.joinGang(pod) && !d.pin(pod) && !d.growHost(pod) {
			return
		}
		d.waiting = d.waiting[1:]
	}
}

func (d *drafter) useRoom(pod podID) bool {
	copies := 1
	if d.class.buyable && slices.ContainsFunc(d.class.marks, func(m mark) bool { return m.bindsToNode() && m.holds && !m.soft && d.isFirst(m) }) {
		// The others must follow the first, so it takes only a node with room for all.
		copies = len(d.waiting)
	}
	h := d.findRoom(copies)
	if h == nil && copies > 1 && len(d.listOptions()) == 0 {
		h = d.findRoom(1)
	}
	if h != nil {
		d.place(pod, h)
		d.stale[d.blockOf[h]] = true
	}
	return h != nil
}

// pin gives the pod the best cell that the rules allow.
func (d *drafter) pin(pod podID) bool {
	var best *option
	var bestMissed uint32
	options := d.listOptions()
	if d.seed%2 == 1 {
		d.sortOptions(uint64(pod)) // a fresh choice for each pod finds the uneven spreads
	}
	for i := range options {
		o := &options[i]
		if best != nil && (bestMissed == 0 || o.strands > best.strands || o.rank.missed > best.rank.missed) {
			break
		}
		if v := d.consider(spot{site: o.first, unbought: true}); v.broken < 0 && (best == nil || v.missed < bestMissed) {
			best, bestMissed = o, v.missed
		}
	}
	if best == nil {
		return false
	}
	if best.lot == nil || d.formsGangs() {
		best.lot = d.newLot(best.sites)
	}
	best.lot.pods = append(best.lot.pods, pod)
	d.count(pod, best.first)
	for _, m := range d.class.marks {
		// A spread that counts daemons must expect each pod to bring a node.
		if m.kind == spread && m.holds && m.column != nil {
			d.record(m.rule, best.first, d.sites[best.first].residents.tallies.of(m.rule))
		}
	}
	d.offerAsGang(best.lot)
	return true
}

func (d *drafter) newLot(sites *siteSet) *lot {
	l := &lot{sites: sites, size: d.class.size, tallies: withHostMarks(nil, d.class.marks), taste: d.class.taste, width: 1}
	d.lots = append(d.lots, l)
	return l
}

// listOptions returns the class's options, best first. Equal ones keep the order
// of the cells, so that odd pods gather in few domains and can share nodes.
func (d *drafter) listOptions() []option {
	if d.options != nil {
		return d.options
	}
	d.options = make([]option, 0, len(d.class.cells))
	for _, cell := range d.class.cells {
		cell = d.minus(cell, cmp.Or(d.barred[d.class], d.none))
		if menu, ok := d.menuFor(d.and(cell, d.growing), d.onSale, d.class.taste, d.class.size); ok {
			d.options = append(d.options, option{menu: menu, sites: cell, strands: d.strandedBy(menu.first)})
		}
	}
	d.pinned = d.pinned || len(d.options) > 1
	d.sortOptions(uint64(d.class.id))
	return d.options
}

func (d *drafter) sortOptions(salt uint64) {
	price := func(o option) int64 { return d.bins[o.first].Price }
	if d.seed != 0 {
		rand.New(rand.NewPCG(d.seed, salt)).Shuffle(len(d.options), func(i, k int) { d.options[i], d.options[k] = d.options[k], d.options[i] })
		price = func(option) int64 { return 0 }
	}
	slices.SortStableFunc(d.options, func(a, b option) int {
		return cmp.Or(a.strands-b.strands, cmp.Compare(a.rank.missed, b.rank.missed), a.rank.level-b.rank.level, a.rank.market-b.rank.market, cmp.Compare(price(a), price(b)))
	})
}

func (d *drafter) strandedBy(site int) (stranded int) {
	for _, m := range d.class.marks {
		if m.kind != together || m.soft || !m.matches {
			continue
		}
		domain := d.none
		if m.column == nil {
			domain = d.class.cells[cellAt(d.class.cells, site)]
		} else if m.column.of[site] >= 0 {
			domain = d.model.domains(m.column)[m.column.of[site]]
		}
		stranded += lo.CountBy(m.holders, func(p *profile) bool { return !p.reach.Meets(domain.Set) })
	}
	return stranded
}

// loosen gives the solver back a choice that the draft did not need to make. If a
// spread ends at 4, 4 and 3, the last pod of a full domain may as well go to the
// third. That is safe only for a rule which concerns no other class.
func (d *drafter) loosen() {
	marks := lo.Filter(d.class.marks, func(m mark, _ int) bool { return m.column != nil })
	if len(marks) != 1 || len(d.options) < 2 || d.formsGangs() {
		return
	}
	m := marks[0]
	if m.kind == together || !m.holds || !m.matches || m.classCount > 1 || len(m.daemonSites) > 0 {
		return
	}
	// Cells that differ in more than the domain would let two pods drift into one.
	options := lo.Filter(d.options, func(o option, _ int) bool { return m.column.of[o.first] >= 0 })
	if len(lo.UniqBy(options, func(o option) int32 { return m.column.of[o.first] })) < len(options) {
		return
	}
	countIn := func(o option) int32 { return d.tallyAt(m.rule, spot{site: o.first}).Matching }
	d.refresh()
	drafted := lo.Filter(options, func(o option, _ int) bool { return o.lot != nil })
	most := lo.Max(lo.Map(drafted, func(o option, _ int) int32 { return countIn(o) }))
	givers := lo.Filter(drafted, func(o option, _ int) bool { return countIn(o) == most })
	wider := lo.Map(givers, func(o option, _ int) *siteSet { return o.sites })
	next := len(givers) - 1
	for _, o := range options {
		if len(givers) > 0 && countIn(o) < most && o.rank == givers[next].rank && d.consider(spot{site: o.first, unbought: true}) == (verdict{broken: -1}) {
			wider[next] = d.or(wider[next], o.sites)
			next = (next + len(givers) - 1) % len(givers)
		}
	}
	for i, giver := range givers {
		if last := len(giver.lot.pods) - 1; wider[i] != giver.sites {
			d.newLot(wider[i]).pods = []podID{giver.lot.pods[last]}
			giver.lot.pods = giver.lot.pods[:last]
		}
	}
}
