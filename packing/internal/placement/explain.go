package placement

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing/internal/bitset"
	"github.com/fleetpack/fleetpack/packing/internal/compile"
	"github.com/fleetpack/fleetpack/packing/internal/cutstock"
	"github.com/fleetpack/fleetpack/packing/internal/reason"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// explainer says why pods were left out. It passes each pool's offerings through the
// checks one by one, and charges each type to the check that took its last offering.
type explainer struct {
	layout     *layout
	targets    *target.Table
	onSale     *target.Set
	typeCounts map[*target.Set]int
	starts     map[funnelKey]funnel
}

type funnelKey struct {
	pool  *target.Pool
	needs *compile.Needs
}

// funnel is what is left of a pool's offerings, and what took the rest.
type funnel struct {
	left   *target.Set
	reason reason.Pool
}

func newExplainer(l *layout) *explainer {
	return &explainer{l, l.targets, l.ledger.affordable(), map[*target.Set]int{}, map[funnelKey]funnel{}}
}

func (e *explainer) explainClass(c *compile.Class) *reason.Reason {
	j, followsClaim := newJudge(e.layout, c), false
	j.refresh()
	why := e.combine(func(p target.PoolOfferings) reason.Pool {
		key := funnelKey{p.Pool, c.Needs}
		f, known := e.starts[key]
		if !known {
			f = e.openFunnel(p, !p.Static)
			e.sieveConditions(&f, c.Conditions)
			e.sieve(&f, c.Equipped, reason.Device, c.Unequipped)
			e.starts[key] = f
		}
		e.sieveSize(&f, c.Size)
		e.sieveSpecial(&f, c.Preferences)
		for _, taint := range slices.SortedFunc(slices.Values(p.Taints), func(a, b corev1.Taint) int { return strings.Compare(a.ToString(), b.ToString()) }) {
			if kube.Repels(taint) && !kube.Tolerates(c.Tolerations, taint) {
				e.sieve(&f, e.targets.Nothing, reason.Taint, "with the taint "+taint.ToString()+", which the pod does not tolerate")
			}
		}
		if c.Fence != nil {
			e.sieve(&f, c.Fence.Domain, reason.Topology, "without the gang's value of "+c.Fence.Key)
		}
		for _, subdomain := range c.Subdomains {
			if offerings := f.left.And(subdomain); !offerings.Empty() {
				if v := j.consider(spot{target: offerings.First(), unbought: true}); v.broken >= 0 {
					code, message := c.Roles[v.broken].Miss()
					followsClaim = followsClaim || code == reason.Volume || code == reason.Device
					e.sieve(&f, f.left.Minus(subdomain), code, message)
				}
			}
		}
		e.sieve(&f, f.left.Minus(c.Worse), reason.Preference, "less preferred by the pod than the node that it has")
		return e.closeFunnel(f, p, c.Fence, e.layout.unbarred(c, p.Offerings) != p.Offerings)
	})
	// The pods that have the claim may go, or make room.
	why.Temporary = why.Temporary || followsClaim
	if why.Code == reason.Limit && !c.Reach.And(e.layout.problem.WithinEmptyPools).Holds(c.Size) {
		why.Temporary = false // the pod is larger than the whole limit
	}
	return why
}

func (e *explainer) explainRequest(r *compile.Request) *reason.Reason {
	return e.combine(func(p target.PoolOfferings) reason.Pool {
		f := e.openFunnel(p, !p.Static || p.Name == r.Pool)
		e.sieveConditions(&f, r.Conditions)
		e.sieveSize(&f, r.Size)
		e.sieveSpecial(&f, r.Preferences)
		return e.closeFunnel(f, p, nil, e.layout.unmetVariety[r])
	})
}

// stage returns how far the types that fell to a check had come. A caller's own code stands for a shortage.
func stage(code reason.Code) int {
	order := []reason.Code{
		reason.InvalidPool, reason.StaticPool, reason.PoolRequirements, reason.Excluded, reason.NodeSelector, reason.Volume, reason.Device, reason.TooSmall,
		reason.SpecialHardware, reason.Taint, reason.HostPort, reason.Topology, reason.Preference, reason.NoCapacity, reason.MinValues, reason.Limit,
	}
	if !slices.Contains(order, code) {
		code = reason.NoCapacity
	}
	return slices.Index(order, code)
}

func (e *explainer) combine(explain func(target.PoolOfferings) reason.Pool) *reason.Reason {
	if len(e.targets.Pools) == 0 {
		return &reason.Reason{Code: reason.NoPool, Message: "no node has room for the pod, and there is no pool"}
	}
	why := &reason.Reason{Pools: lo.Map(e.targets.Pools, func(p target.PoolOfferings, _ int) reason.Pool { return explain(p) })}
	slices.SortStableFunc(why.Pools, func(a, b reason.Pool) int { return stage(b.Misses[0].Code) - stage(a.Misses[0].Code) })
	why.Code = why.Pools[0].Misses[0].Code
	why.Temporary = stage(why.Code) >= stage(reason.Topology) && why.Code != reason.MinValues
	return why
}

func (e *explainer) openFunnel(p target.PoolOfferings, mayGrow bool) funnel {
	f := funnel{left: p.Offerings, reason: reason.Pool{Pool: p.Name}}
	if p.Fault != nil {
		f.note(reason.InvalidPool, 0, p.Fault.Error())
		return f
	}
	switch f.reason.Types = e.typesIn(p.Offerings) + len(p.Listing.Excluded); {
	case f.reason.Types == 0:
		f.noteRequirements(p.Pool)
	case !mayGrow:
		f.left = e.targets.Nothing
		f.note(reason.StaticPool, f.reason.Types, "in a static pool")
	default:
		for _, t := range p.Listing.Excluded {
			f.note(reason.Excluded, 1, cmp.Or(t.Exclusion.Message, string(t.Exclusion.Code)))
		}
	}
	return f
}

// noteRequirements says which of its requirements emptied a pool.
func (f *funnel) noteRequirements(p *target.Pool) {
	left := slices.Clone(p.Catalog.Types)
	if f.reason.Types = len(left); len(left) == 0 {
		f.note(reason.PoolRequirements, 0, fmt.Sprintf("node class %q has no instance types", p.NodeClass))
	}
	drop := func(message string, fails func(t *instancetypes.InstanceType) bool) {
		before := len(left)
		if left = slices.DeleteFunc(left, fails); len(left) < before {
			f.note(reason.PoolRequirements, before-len(left), message)
		}
	}
	for _, r := range p.OnType {
		drop("not matching the pool's "+r.String(), func(t *instancetypes.InstanceType) bool { return !p.TypeMeets(t, r) })
	}
	drop("not on sale", func(t *instancetypes.InstanceType) bool { return len(t.Offerings) == 0 })
	for i, r := range p.OnOffering {
		drop("not offered with the pool's "+r.String(), func(t *instancetypes.InstanceType) bool {
			return !slices.ContainsFunc(t.Offerings, func(o instancetypes.Offering) bool { return target.OfferingMeets(&o, p.OnOffering[:i+1]) })
		})
	}
}

// note puts a miss first, as the nearest so far. It never writes to the old list, which may be shared.
func (f *funnel) note(code reason.Code, types int, message string) {
	misses := append(make([]reason.Miss, 0, len(f.reason.Misses)+1), reason.Miss{Code: code, Types: types, Message: message})
	for _, miss := range f.reason.Misses {
		if miss.Message == message {
			misses[0].Types += miss.Types
		} else {
			misses = append(misses, miss)
		}
	}
	f.reason.Misses = misses
}

func (e *explainer) sieve(f *funnel, passing *target.Set, code reason.Code, message string) {
	left := f.left.And(passing)
	if lost := e.typesIn(f.left) - e.typesIn(left); lost > 0 {
		f.note(code, lost, message)
	}
	f.left = left
}

// typesIn counts those of some offerings of one pool.
func (e *explainer) typesIn(offerings *target.Set) int {
	count, known := e.typeCounts[offerings]
	if !known && !offerings.Empty() {
		seen := bitset.New(len(e.targets.Pool(offerings.First()).Catalog.Types))
		for id := range offerings.All() {
			seen.Add(e.targets.TypeNumber(id))
		}
		count, e.typeCounts[offerings] = seen.Count(), seen.Count()
	}
	return count
}

func (e *explainer) sieveSpecial(f *funnel, preferences compile.Preferences) {
	if f.left.Meets(preferences.Hardware) {
		e.sieve(f, preferences.Hardware.Or(f.left.Minus(e.targets.Previous())), reason.SpecialHardware, "of a previous generation, and not asked for")
		e.sieve(f, preferences.Hardware, reason.SpecialHardware, "burstable, metal or accelerated, and not asked for")
	}
}

func (e *explainer) sieveConditions(f *funnel, conditions target.Conditions) {
	for _, c := range conditions {
		if meeting := e.targets.Meeting(c); f.left.And(meeting) != f.left {
			e.sieve(f, meeting, c.Code, c.Miss())
		}
	}
}

// sieveSize names the resource that the most offerings are short of.
func (e *explainer) sieveSize(f *funnel, size target.Vector) {
	if f.left.Empty() {
		return
	}
	t := e.targets
	fitting, largest, worst, whose := t.Nothing, f.left.Ceiling(), 0, "largest"
	for worst < len(size) && size[worst] <= largest[worst] {
		worst++
	}
	if worst == len(size) {
		short := t.Resources.Zero()
		largest, whose = t.Resources.Zero(), "largest short of it"
		fitting = f.left.Where(func(id target.ID) (fits bool) {
			fits = true
			for d, room := range t.Room(id) {
				if room < size[d] {
					fits, short[d], largest[d] = false, short[d]+1, max(largest[d], room)
				}
			}
			return fits
		})
		worst = slices.Index(short, slices.Max(short))
	}
	name := t.Resources[worst]
	daemons := lo.Ternary(worst != target.Pods && t.Daemons(f.left.First()).Requests.Of(name) > 0, " after daemons", "")
	e.sieve(f, fitting, reason.TooSmall,
		fmt.Sprintf("too small (%s: needs %s, %s has %s%s)", name, readable(name, size[worst]), whose, readable(name, largest[worst]), daemons))
}

// readable rounds down an amount of bytes that has no short exact form.
func readable(name corev1.ResourceName, amount int64) string {
	switch exact := new(kube.Quantity(name, amount)).String(); {
	case name == corev1.ResourceCPU && amount%1000 == 0:
		return strconv.FormatInt(amount/1000, 10) // and not "1k"
	case len(exact) <= len("99999Mi") || amount < 1<<20 || name == corev1.ResourceCPU:
		return exact
	case amount < 100<<30:
		return fmt.Sprintf("%dMi", amount>>20)
	}
	return fmt.Sprintf("%dGi", amount>>30)
}

func (e *explainer) closeFunnel(f funnel, p target.PoolOfferings, fence *compile.Fence, lacksVariety bool) reason.Pool {
	t := e.targets
	if f.left.Empty() {
		return f.reason
	}
	for cause, covered := range t.Shortages() {
		e.sieve(&f, t.All.Minus(covered), cause.Code, cause.Message)
	}
	if fence != nil {
		e.sieve(&f, t.All.Minus(fence.Shunned), fence.Cause.Code, fence.Cause.Message)
	}
	why := whyUnavailable(t, f.left)
	e.sieve(&f, t.Available, reason.NoCapacity, "out of capacity"+why)
	e.sieve(&f, e.onSale.Or(t.All.Minus(t.Reserved)), reason.NoCapacity, "with no reserved capacity left"+why)
	for _, limit := range p.Budgets {
		if left := max(e.layout.ledger.left[limit.Budget], 0); f.left.And(e.onSale) != f.left {
			within := f.left.Where(func(id target.ID) bool {
				return !slices.ContainsFunc(t.Charges(id), func(c cutstock.Charge) bool { return c.Budget == limit.Budget && c.Amount > left })
			})
			e.sieve(&f, within, reason.Limit, fmt.Sprintf("over the pool's limit (%s: %s left of %s)",
				limit.Name, readable(limit.Name, left), readable(limit.Name, e.layout.problem.Cluster.Supply.Budgets[limit.Budget])))
		}
	}
	if lacksVariety {
		wishes := lo.Map(p.MinValues, func(r instancetypes.Requirement, _ int) string { return fmt.Sprintf("%d of %s", r.MinValues, r.Key) })
		e.sieve(&f, t.Nothing, reason.MinValues, "too few for the pool's minValues ("+strings.Join(wishes, ", ")+")"+lo.Ternary(len(p.Budgets) > 0, " within its limits", ""))
	}
	e.sieve(&f, t.Nothing, reason.Topology, "on which it would break a rule of the pods already planned")
	return f.reason
}

// whyUnavailable passes on, in brackets, the first few reasons that the cloud gives for some offerings.
func whyUnavailable(t *target.Table, offerings *target.Set) string {
	const most = 3
	var reasons []string
	for id := range offerings.Minus(t.Available).All() {
		if why := t.Offering(id).UnavailableReason; why != "" && !slices.Contains(reasons, why) {
			reasons = append(reasons, why)
		}
	}
	if len(reasons) == 0 {
		return ""
	}
	slices.Sort(reasons)
	if len(reasons) > most {
		reasons = append(reasons[:most], fmt.Sprintf("and %d more", len(reasons)-most))
	}
	return " (" + strings.Join(reasons, "; ") + ")"
}
