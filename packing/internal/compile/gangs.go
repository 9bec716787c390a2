package compile

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/internal/podgroup"
	"github.com/fleetpack/fleetpack/packing/internal/reason"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// Gang is a group with pods to place.
type Gang struct {
	podgroup.Group
	// Pods are its pods to place, of which Need must get a node, or none.
	Pods []PodID
	Need int
	// Homes has the node of each pod that has one, and Promised that of each assignment.
	Homes, Promised []int
	// Shortages hold for this gang alone.
	Shortages []target.Shortage

	// priority is that of its least urgent pod, and since is when its first was made.
	priority int32
	since    time.Time
	// waiting counts the pods to place, done those that have a node, and gated those that are not to be placed yet.
	waiting, done, succeeded, gated int
	started                         bool
	// absence is set if none of its pods is to be placed.
	absence *reason.Reason
}

// GroupOf returns the pod's gang, or nil.
func (c *Cluster) GroupOf(pod *Pod) *podgroup.Group { return c.groups.Resolve(pod.Object, pod.group) }

// gatherGangs finds the gangs among the pods to place, and skips the pods of those that are not all there.
func (p *Problem) gatherGangs() {
	byName, of := map[types.NamespacedName]*Gang{}, []*Gang(nil)
	for id, pod := range p.Pods {
		group := p.Cluster.GroupOf(pod)
		if group == nil {
			continue
		}
		if of == nil {
			of = make([]*Gang, len(p.Pods))
		}
		if of[id] = byName[group.Name]; of[id] == nil {
			of[id] = &Gang{Group: *group, priority: math.MaxInt32, since: pod.Object.CreationTimestamp.Time, Shortages: p.Cluster.Input.GangShortages[group.Name]}
			byName[group.Name], p.Gangs = of[id], append(p.Gangs, of[id])
		}
		of[id].add(pod, group)
		if at, assigned := p.Cluster.Find(p.Change.Assignments[pod.Key()]); assigned && p.Change.States[at] == Open {
			of[id].Promised = append(of[id].Promised, at)
		}
	}
	if of == nil {
		return
	}
	p.countOtherMembers(byName)
	for _, g := range p.Gangs {
		g.settleNeed()
	}
	pods := p.Pods[:0]
	for id, pod := range p.Pods {
		if g := of[id]; g != nil && g.absence != nil {
			p.Skipped = append(p.Skipped, LeftOut{pod, g.absence})
			continue
		} else if g != nil {
			g.Pods = append(g.Pods, PodID(len(pods)))
		}
		pods = append(pods, pod)
	}
	p.Pods, p.Gangs = pods, slices.DeleteFunc(p.Gangs, func(g *Gang) bool { return g.absence != nil })
	slices.SortStableFunc(p.Gangs, compareGangs)
}

// compareGangs puts first the more urgent, then the one that has more to lose, then the older.
func compareGangs(a, b *Gang) int {
	return cmp.Or(cmp.Compare(b.priority, a.priority), min(len(b.Homes), 1)-min(len(a.Homes), 1),
		min(len(b.Promised), 1)-min(len(a.Promised), 1), a.since.Compare(b.since))
}

// add takes the strictest of what the pods say of their gang.
func (g *Gang) add(pod *Pod, group *podgroup.Group) {
	g.MinCount, g.TopologyKey, g.Fault = max(g.MinCount, group.MinCount), cmp.Or(g.TopologyKey, group.TopologyKey), cmp.Or(g.Fault, group.Fault)
	g.waiting, g.started, g.priority = g.waiting+1, g.started || pod.Object.Spec.NodeName != "", min(g.priority, lo.FromPtr(pod.Spec.Priority))
	if created := pod.Object.CreationTimestamp.Time; created.Before(g.since) {
		g.since = created
	}
}

func (p *Problem) countOtherMembers(byName map[types.NamespacedName]*Gang) {
	c := p.Cluster
	gangOf := func(pod *Pod) *Gang {
		if group := c.GroupOf(pod); group != nil && pod.Object.DeletionTimestamp == nil {
			return byName[group.Name]
		}
		return nil
	}
	for _, left := range p.Skipped {
		if g := gangOf(left.Pod); g != nil && left.Reason.Code == reason.Gated {
			g.gated++
		}
	}
	for _, nominated := range p.Nominated {
		if g := gangOf(nominated.Pod); g != nil {
			g.done, g.Homes = g.done+1, append(g.Homes, nominated.Node)
		}
	}
	for _, pod := range c.stored {
		if pod == nil || pod.filed.node == "" {
			continue
		}
		g := gangOf(pod)
		if g == nil {
			continue
		}
		if at, found := c.Find(pod.filed.node); found && p.Change.States[at] < Leaving && !kube.Finished(pod.Object) {
			g.done, g.started, g.Homes = g.done+1, true, append(g.Homes, at)
		} else if pod.Object.Status.Phase == corev1.PodSucceeded {
			g.succeeded++
		}
	}
}

// settleNeed waits for missing pods only before the start. Later they may have ended and been deleted.
func (g *Gang) settleNeed() {
	// With enough pods beside them, those that have succeeded may be an earlier run's.
	if g.succeeded > 0 && g.done+g.waiting < g.MinCount {
		g.done, g.started = g.done+g.succeeded, true
	}
	present, size := g.done+g.waiting, g.MinCount
	if size == 0 || size > present+g.gated && (g.started || g.Admitted) {
		size = present + g.gated
	}
	if g.Need = min(max(size-g.done, 0), g.waiting); present >= size || g.Fault != nil || g.started && g.gated == 0 {
		return
	}
	message := fmt.Sprintf("gang %s has %d of the %d pods that it needs", g.Name, present, size)
	if g.gated > 0 {
		message += fmt.Sprintf(", and %d with a scheduling gate", g.gated)
	}
	g.absence = &reason.Reason{Code: reason.GangIncomplete, Temporary: true, Message: message}
}
