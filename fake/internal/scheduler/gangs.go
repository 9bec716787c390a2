package scheduler

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/internal/podgroup"
)

// gang is the pods of a group, as far as they matter to those that wait.
type gang struct {
	*podgroup.Group
	waiting []*pod
	// needed is how many of those must get a node for any to have one.
	needed int
	// home is the domain of the members that have a node.
	home *domain
}

func (s *Scheduler) gangOf(group *podgroup.Group) *gang {
	g, started := &gang{Group: group}, 0
	for _, member := range s.cluster.Pods {
		if member.DeletionTimestamp != nil || member.Status.Phase == corev1.PodFailed || s.groups.Of(member) != group {
			continue
		}
		if member.Spec.NodeName == "" && s.decided[member] == "" && !Finished(member) {
			g.waiting = append(g.waiting, read(member))
			continue
		}
		started++
		if h := s.byName[cmp.Or(member.Spec.NodeName, s.decided[member])]; h != nil && !Finished(member) {
			if d, in := h.domain(g.TopologyKey); in {
				g.home = &d
			}
		}
	}
	if g.needed = g.MinCount - started; g.MinCount == 0 || g.Admitted && g.needed > len(g.waiting) {
		g.needed = len(g.waiting)
	}
	g.waiting = slices.DeleteFunc(g.waiting, func(p *pod) bool { return len(p.Spec.SchedulingGates) > 0 })
	slices.SortStableFunc(g.waiting, func(a, b *pod) int {
		return cmp.Compare(b.requests[corev1.ResourceCPU], a.requests[corev1.ResourceCPU])
	})
	return g
}

// placeGang places enough of the gang in one domain, or nothing. Where spreading the pods
// leaves too many without room it packs them, and then starts with the small ones, as a
// real scheduler's later tries might.
func (s *Scheduler) placeGang(g *gang) {
	if g.Fault != nil || len(g.waiting) < g.needed {
		return
	}
	smallFirst := slices.Clone(g.waiting)
	slices.Reverse(smallFirst)
	for _, try := range []struct {
		pods   []*pod
		choose chooser
	}{{g.waiting, s.best}, {g.waiting, tightest}, {smallFirst, tightest}} {
		for _, hosts := range s.domainsOf(g) {
			mark, claims := len(s.placed), s.devices.Claims
			for _, p := range try.pods {
				s.place(p, hosts, try.choose)
			}
			if len(s.placed)-mark >= max(g.needed, 1) {
				return
			}
			s.forget(mark)
			s.devices.Claims = claims
		}
	}
}

// domainsOf returns the sets of hosts that the gang may choose from.
func (s *Scheduler) domainsOf(g *gang) (domains [][]*host) {
	if g.TopologyKey == "" {
		return [][]*host{s.hosts}
	}
	index := map[domain]int{}
	for _, h := range s.hosts {
		if d, in := h.domain(g.TopologyKey); in && (g.home == nil || d == *g.home) {
			if _, seen := index[d]; !seen {
				index[d], domains = len(domains), append(domains, nil)
			}
			domains[index[d]] = append(domains[index[d]], h)
		}
	}
	return domains
}

func (g *gang) explain() string {
	switch {
	case g.Fault != nil:
		return fmt.Sprintf("gang %s is not valid: %v", g.Name, g.Fault)
	case len(g.waiting) < g.needed:
		return fmt.Sprintf("gang %s needs %d more pods at once, and has %d", g.Name, g.needed, len(g.waiting))
	case g.TopologyKey != "":
		return fmt.Sprintf("gang %s needs room for %d pods at once, in one %s", g.Name, max(g.needed, 1), g.TopologyKey)
	}
	return fmt.Sprintf("gang %s needs room for %d pods at once", g.Name, max(g.needed, 1))
}
