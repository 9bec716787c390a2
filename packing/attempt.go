package packing

import (
	"cmp"
	"maps"
	"slices"

	"github.com/fleetpack/fleetpack/packing/internal/bitset"
	"github.com/fleetpack/fleetpack/packing/internal/cutstock"
)

// maxRounds bounds how often the pods that are left are tried again. The first
// round places all of them unless a limit or a tangle of rules gets in the way.
const maxRounds = 24

// attempt is one try at a plan.
type attempt struct {
	*model
	// seed varies the choice between domains that are equally good. Zero takes the first.
	seed uint64
	// hosts has the existing nodes, in the order of their sites, and then the new ones.
	hosts  []*host
	hostOf []*host
	// order lists the placed pods in the order in which they were placed.
	order []podID
	left  ledger
	census
	rooms roomIndex

	barred       map[*class]*siteSet
	unmetVariety map[*request]bool
	// disruptive holds the offers whose mere presence would upset a spread.
	disruptive *siteSet
	// quotas, if set, limits the pods of each class in the first batch.
	quotas []int
	// misjudged is true once a pod has lost the new node that was bought for it.
	misjudged bool
	// pinned is true once a pod was given one of several domains.
	pinned bool
	// solved is the last problem that went to the solver, and solution its answer.
	solved   []cutstock.Item
	solution cutstock.Solution
}

// host is a node of the plan, existing or new.
type host struct {
	site    int
	pods    []podID
	used    vector
	tallies tallies

	// The rest is for new nodes.
	request *request
	charges []cutstock.Charge
	// required holds the alternatives that the pool's minValues rely on.
	required []int
	// sealed is true for a node that must take no more pods.
	sealed bool
	// resized is true once a cheaper type was looked for.
	resized bool
	// reprieved is true for a node that keeps its pods for one more replay.
	reprieved bool
}

// load is what each of the host's alternatives must have room for.
func (h *host) load() vector {
	if h.request == nil {
		return h.used
	}
	load := slices.Clone(h.used)
	load.Raise(h.request.size)
	return load
}

// census counts the pods that the rules care about.
type census struct {
	// counts has a tally for each domain of each rule with a column.
	counts []cutstock.Tally
	// matching is the number of pods that match each rule, anywhere.
	matching []int32
	occupied bitset.Set
}

func (m *model) newAttempt(seed uint64) *attempt {
	a := &attempt{
		model: m, seed: seed, hostOf: make([]*host, len(m.pods)), order: make([]podID, 0, len(m.pods)), left: slices.Clone(m.limits),
		census: census{counts: make([]cutstock.Tally, m.rules.domainCount), matching: make([]int32, len(m.rules.list)), occupied: m.newBits()},
		barred: map[*class]*siteSet{}, unmetVariety: map[*request]bool{}, disruptive: m.none,
	}
	for site := m.offerCount; site < len(m.sites); site++ {
		a.hosts = append(a.hosts, &host{site: site, used: m.resources.zero()})
	}
	return a
}

// run places each batch of classes in turn.
func (a *attempt) run(batches ...[]*class) error {
	a.meetRequests()
	a.settle()
	a.keepAssignments()
	for _, batch := range batches {
		for round := range maxRounds {
			placed, barred := len(a.order), maps.Clone(a.barred)
			if err := a.buy(a.draft(batch)); err != nil {
				return err
			}
			drafted := len(a.order)
			a.settle()
			stalled := len(a.order) <= placed && maps.Equal(a.barred, barred)
			// Kept assignments are first verified in round 0, and what fails there deserves another.
			if a.isComplete() || stalled && (round > 0 || len(a.order) == drafted) {
				break
			}
		}
		a.quotas = nil
	}
	return a.ctx.Err()
}

// settle takes off their nodes the pods that break a rule, and gives up new
// nodes that are empty, until all that is left is valid.
func (a *attempt) settle() {
	for changed := true; changed && a.ctx.Err() == nil; {
		changed = a.replay() || a.secureVariety()
	}
}

func (a *attempt) newHosts() []*host { return a.hosts[len(a.nodes):] }

// buyHost returns nil if the budgets do not allow the offer.
func (a *attempt) buyHost(site int) *host {
	h := &host{site: site, used: a.resources.zero()}
	if !a.charge(h, site) {
		return nil
	}
	a.hosts = append(a.hosts, h)
	return h
}

// place puts a pod on a node and counts it.
func (a *attempt) place(pod podID, h *host) {
	c := a.classOf[pod]
	a.hostOf[pod], h.pods = h, append(h.pods, pod)
	h.used.Add(c.size, 1)
	h.tallies = withHostMarks(h.tallies, c.marks)
	a.count(pod, h.site)
}

func withHostMarks(ts tallies, marks []mark) tallies {
	for _, m := range marks {
		if m.column == nil {
			ts = ts.with(m)
		}
	}
	return ts
}

// count adds a pod to the order and the census, whether or not it has a node yet.
func (a *attempt) count(pod podID, site int) {
	a.order = append(a.order, pod)
	for _, m := range a.classOf[pod].marks {
		a.record(m.rule, site, m.tally())
	}
}

func (c *census) record(r *rule, site int, t cutstock.Tally) {
	if r.kind == spread && !r.counted.Has(site) || r.column != nil && r.column.of[site] < 0 {
		return
	}
	c.matching[r.id] += t.Matching
	if r.column != nil {
		c.counts[r.offset+int(r.column.of[site])].Add(t)
	}
}

// rewind takes every pod off the nodes, which keep their residents.
func (a *attempt) rewind() {
	clear(a.counts)
	clear(a.matching)
	clear(a.occupied)
	for _, h := range a.hosts {
		clear(h.used)
		h.pods, h.tallies = h.pods[:0], h.tallies[:0]
		a.occupied.Add(h.site)
		for _, t := range a.sites[h.site].residents.tallies {
			a.record(a.rules.list[t.Rule], h.site, t)
		}
	}
}

func (a *attempt) hasRoom(h *host, size vector, copies int) bool {
	for d, room := range a.bins[h.site].Room {
		if free := room - h.used[d]; size[d] > free || copies > 1 && size[d] > free/int64(copies) {
			return false
		}
	}
	return !h.sealed
}

func (a *attempt) cost() (sum int64) {
	for _, h := range a.newHosts() {
		sum += a.bins[h.site].Price
	}
	return sum
}

// comparePlaced is positive if a leaves out fewer pods than b, the most urgent first.
func comparePlaced(a, b *attempt) int {
	lead := map[int32]int{}
	for _, pod := range a.order {
		lead[a.classOf[pod].priority]++
	}
	for _, pod := range b.order {
		lead[b.classOf[pod].priority]--
	}
	verdict, decidedAt := 0, int32(0)
	for priority, n := range lead {
		if n != 0 && (verdict == 0 || priority > decidedAt) {
			verdict, decidedAt = cmp.Compare(n, 0), priority
		}
	}
	return verdict
}
