// Package rehearsal plays a drain the way kube-scheduler would. The scheduler
// follows no plan: it sends each pod to the emptiest node, and so can use up the
// only gap that a later pod fits in.
//
// The model knows CPU, memory, pod counts, node affinity and taints. It can show
// that a plan is too tight, never that one is valid.
package rehearsal

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

// Size is an amount of the resources that every pod needs.
type Size struct{ MilliCPU, Memory, Pods int64 }

// SizeOf reads a resource list.
func SizeOf(list corev1.ResourceList) Size {
	return Size{list.Cpu().MilliValue(), list.Memory().Value(), list.Pods().Value()}
}

// Requests returns what the pod takes of a node.
func Requests(pod *corev1.Pod) Size {
	size := SizeOf(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}))
	size.Pods = 1
	return size
}

// Plus returns the sum.
func (s Size) Plus(t Size) Size {
	return Size{s.MilliCPU + t.MilliCPU, s.Memory + t.Memory, s.Pods + t.Pods}
}

// Minus returns the difference.
func (s Size) Minus(t Size) Size {
	return Size{s.MilliCPU - t.MilliCPU, s.Memory - t.Memory, s.Pods - t.Pods}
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
	Node              *corev1.Node
	Allocatable, Used Size
}

func (h *Host) holds(s Size) bool {
	free := h.Allocatable.Minus(h.Used)
	return s.Pods <= free.Pods && s.MilliCPU <= max(free.MilliCPU, 0) && s.Memory <= max(free.Memory, 0)
}

// load is the scheduler's two resource scores in one, lower being better: how
// full the node would be, and how unevenly.
func (h *Host) load(s Size) int64 {
	used := h.Used.Plus(s)
	return max(share(used.MilliCPU, h.Allocatable.MilliCPU), share(used.Memory, h.Allocatable.Memory))
}

// Guest is a pod to place.
type Guest struct {
	Pod  *corev1.Pod
	Size Size
	// Planned is the index of the host that the plan chose. The pod is taken to suit it.
	Planned int
}

type guest struct {
	Guest
	affinity nodeaffinity.RequiredNodeAffinity
}

func (g *guest) suits(node *corev1.Node) bool {
	for i := range node.Spec.Taints {
		taint := &node.Spec.Taints[i]
		tolerates := func(t corev1.Toleration) bool { return t.ToleratesTaint(klog.Logger{}, taint, false) }
		if taint.Effect != corev1.TaintEffectPreferNoSchedule && !slices.ContainsFunc(g.Pod.Spec.Tolerations, tolerates) {
			return false
		}
	}
	matches, _ := g.affinity.Match(node)
	return matches
}

// Stranded returns a pod that finds no room, or nil. It tries the pods in the
// given order, in reverse, and smallest first, which is the hardest.
func Stranded(hosts []Host, guests []Guest) *corev1.Pod {
	queue := make([]guest, len(guests))
	for i, g := range guests {
		queue[i] = guest{g, nodeaffinity.GetRequiredNodeAffinity(g.Pod)}
	}
	var total Size
	for _, g := range guests {
		total = total.Plus(g.Size)
	}
	if pod := play(hosts, queue); pod != nil {
		return pod
	}
	slices.Reverse(queue)
	if pod := play(hosts, queue); pod != nil {
		return pod
	}
	weight := func(s Size) int64 { return share(s.MilliCPU, total.MilliCPU) + share(s.Memory, total.Memory) }
	slices.SortStableFunc(queue, func(a, b guest) int { return cmp.Compare(weight(a.Size), weight(b.Size)) })
	return play(hosts, queue)
}

// sample is how many suitable nodes are compared for a pod. The scheduler also
// stops early in a large cluster, and goes on from there for the next pod.
const sample = 100

func play(hosts []Host, queue []guest) *corev1.Pod {
	hosts = slices.Clone(hosts)
	next := 0
	for i := range queue {
		g := &queue[i]
		var best *Host
		var least int64
		for seen, found := 0, 0; seen < len(hosts) && found < sample; seen++ {
			at, host := next, &hosts[next]
			next = (next + 1) % len(hosts)
			if !host.holds(g.Size) || at != g.Planned && !g.suits(host.Node) {
				continue
			}
			found++
			if load := host.load(g.Size); best == nil || load < least {
				best, least = host, load
			}
		}
		if best == nil {
			return g.Pod
		}
		best.Used = best.Used.Plus(g.Size)
	}
	return nil
}
