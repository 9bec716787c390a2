// Package rehearsal plays a drain the way kube-scheduler would. The scheduler
// follows no plan: it sends each pod to the emptiest node, and so can use up the
// only gap that a later pod fits in.
//
// The model knows CPU, memory, pod counts, and which nodes a pod may use. It can show
// that a plan is too tight, never that one is valid.
package rehearsal

import (
	"cmp"
	"math/rand/v2"
	"slices"

	"github.com/fleetpack/fleetpack/internal/kube"
)

// Size is an amount of the resources that every pod needs.
type Size struct{ MilliCPU, Memory, Pods int64 }

// SizeOf leaves out the other resources.
func SizeOf(amounts *kube.Amounts) Size { return Size{amounts.CPU, amounts.Memory, amounts.Pods} }

// Plus returns the sum.
func (s Size) Plus(t Size) Size {
	return Size{s.MilliCPU + t.MilliCPU, s.Memory + t.Memory, s.Pods + t.Pods}
}

// Minus returns the difference.
func (s Size) Minus(t Size) Size {
	return Size{s.MilliCPU - t.MilliCPU, s.Memory - t.Memory, s.Pods - t.Pods}
}

// Within reports whether no amount exceeds that of t.
func (s Size) Within(t Size) bool {
	return s.MilliCPU <= t.MilliCPU && s.Memory <= t.Memory && s.Pods <= t.Pods
}

// Whole is the share of a size in itself.
const Whole = 1 << 16

// Share returns the largest part that s is of any resource of total.
func (s Size) Share(total Size) int64 {
	return max(share(s.MilliCPU, total.MilliCPU), share(s.Memory, total.Memory), share(s.Pods, total.Pods))
}

func share(part, total int64) int64 { return part * Whole / max(total, 1) }

// Host is a node that takes pods.
type Host struct {
	// Kind is what a guest is asked about.
	Kind              int
	Allocatable, Used Size
	// Shunned is the number of taints that ask pods to stay away. Each outweighs any load.
	Shunned int
}

func (h *Host) holds(s Size) bool {
	free := h.Allocatable.Minus(h.Used)
	return s.Pods <= free.Pods && s.MilliCPU <= max(free.MilliCPU, 0) && s.Memory <= max(free.Memory, 0)
}

// load is the scheduler's two resource scores in one, lower being better: how
// full the node would be, and how unevenly.
func (h *Host) load(s Size) int64 {
	used := h.Used.Plus(s)
	return int64(h.Shunned)*Whole + max(share(used.MilliCPU, h.Allocatable.MilliCPU), share(used.Memory, h.Allocatable.Memory))
}

// Guest is a pod to place.
type Guest struct {
	// ID is the caller's.
	ID    int
	Size  Size
	Suits func(kind int) bool
	// Planned is the index of the host that the plan chose. The pod is taken to suit it.
	Planned int
}

// Drain is a set of pods, in several orders in which they might arrive.
type Drain struct{ orders [][]*Guest }

// NewDrain orders the pods smallest first, which is the hardest, as given, in
// reverse, and in two fixed shuffles.
func NewDrain(guests []Guest) Drain {
	var total Size
	forward := make([]*Guest, len(guests))
	for i, g := range guests {
		total, forward[i] = total.Plus(g.Size), &g
	}
	weight := func(s Size) int64 { return share(s.MilliCPU, total.MilliCPU) + share(s.Memory, total.Memory) }
	rising, backward := slices.Clone(forward), slices.Clone(forward)
	slices.SortStableFunc(rising, func(a, b *Guest) int { return cmp.Compare(weight(a.Size), weight(b.Size)) })
	slices.Reverse(backward)
	drain := Drain{[][]*Guest{rising, forward, backward}}
	for seed := range uint64(2) {
		mixed := slices.Clone(forward)
		rand.New(rand.NewPCG(seed, 0)).Shuffle(len(mixed), func(i, j int) { mixed[i], mixed[j] = mixed[j], mixed[i] })
		drain.orders = append(drain.orders, mixed)
	}
	return drain
}

// Stranded returns a pod that finds no room in one of the orders, or nil.
func (d Drain) Stranded(hosts []Host) *Guest {
	for _, queue := range d.orders {
		if left := play(hosts, queue); len(left) > 0 {
			return left[0]
		}
	}
	return nil
}

// MostStranded returns the pods that find no room, in the order that strands the most.
func (d Drain) MostStranded(hosts []Host) (most []*Guest) {
	for _, queue := range d.orders {
		if left := play(hosts, queue); len(left) > len(most) {
			most = left
		}
	}
	return most
}

// Shortfalls returns, for each order, the total size of the pods that find no room.
func (d Drain) Shortfalls(hosts []Host) []Size {
	totals := make([]Size, len(d.orders))
	for i, queue := range d.orders {
		for _, g := range play(hosts, queue) {
			totals[i] = totals[i].Plus(g.Size)
		}
	}
	return totals
}

// sample is how many suitable nodes are compared for a pod. The scheduler also
// stops early in a large cluster, and goes on from there for the next pod.
const sample = 100

// play returns the pods that find no room.
func play(hosts []Host, queue []*Guest) (left []*Guest) {
	hosts = slices.Clone(hosts)
	next := 0
	for _, g := range queue {
		var best *Host
		var least int64
		for seen, found := 0, 0; seen < len(hosts) && found < sample; seen++ {
			at, host := next, &hosts[next]
			if next++; next == len(hosts) {
				next = 0
			}
			if !host.holds(g.Size) || at != g.Planned && !g.Suits(host.Kind) {
				continue
			}
			found++
			if load := host.load(g.Size); best == nil || load < least {
				best, least = host, load
			}
		}
		if best == nil {
			left = append(left, g)
		} else {
			best.Used = best.Used.Plus(g.Size)
		}
	}
	return left
}
