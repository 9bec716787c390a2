package compile

import (
	"maps"
	"slices"

	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// lessons is what one node shows of its pool's next nodes, beyond what their types say.
type lessons struct {
	// late has the daemons that would run on the node given labels that no plan
	// foresees, such as those of a GPU's feature discovery, and whether they do.
	late []lateDaemon
	// reported has the volume limits that the node's drivers report.
	reported []reportedLimit
	// booting is true while more labels may come.
	booting bool
}

type lateDaemon struct {
	target.LateDaemon
	runs bool
}

type reportedLimit struct {
	driver string
	count  int
}

func (s *Setting) findLateDaemons(n *Node) {
	if n.Pool == nil || n.Type == nil {
		return
	}
	for i := range s.daemons.List {
		d := &s.daemons.List[i]
		if foreseen, late := n.Pool.Foreseeable(d.Conditions); late && n.Suits(foreseen, d.Tolerations) {
			n.late = append(n.late, lateDaemon{target.LateDaemon{Pool: n.Pool.Name, Accelerated: n.Type.Accelerated, Daemon: i}, slices.Contains(n.Daemons, i)})
		}
	}
}

// awaited returns those of the late daemons that have yet to select a node that boots.
func (l *lessons) awaited(late map[target.LateDaemon]bool) (daemons []int) {
	for _, d := range l.late {
		if l.booting && late[d.LateDaemon] && !d.runs {
			daemons = append(daemons, d.Daemon)
		}
	}
	return daemons
}

// learn returns the daemons with what each pool's nodes agree on, and charges the nodes that are still booting for it.
func (c *Cluster) learn(arriving map[int]*kube.Amounts) *target.Daemons {
	late, caps := c.lateDaemons(), c.volumeCaps()
	if len(late) == 0 && len(caps) == 0 {
		return &c.daemons.Daemons
	}
	for i, n := range c.Nodes {
		if !n.booting || n.Pool == nil {
			continue
		}
		if arriving[i] == nil {
			arriving[i] = &kube.Amounts{}
		}
		for _, d := range n.awaited(late) {
			arriving[i].Add(&c.daemons.List[d].Requests)
		}
		for driver, count := range caps[n.Pool.Name] {
			arriving[i].AddAmount(target.Attachments(driver), target.VolumesOver(n.VolumeLimits, driver, count))
		}
	}
	if last := c.daemons.learned; last == nil || !maps.Equal(last.Late, late) || !maps.EqualFunc(last.VolumeCaps, caps, maps.Equal) {
		c.daemons.learned = &target.Daemons{List: c.daemons.List, Late: late, VolumeCaps: caps}
	}
	return c.daemons.learned
}

// lateDaemons returns those that run on some node, and that no node has finished booting without.
func (c *Cluster) lateDaemons() map[target.LateDaemon]bool {
	agreed := map[target.LateDaemon]bool{}
	for _, n := range c.Nodes {
		for _, d := range n.late {
			if so, known := agreed[d.LateDaemon]; !n.booting || d.runs && n.Launching == nil {
				agreed[d.LateDaemon] = d.runs && (so || !known)
			}
		}
	}
	return lo.PickByValues(agreed, []bool{true})
}

// volumeCaps returns, by pool and driver, the limits that all nodes report alike and that
// are below a type's own. Those come from a setting of the driver, which new nodes will have too.
func (c *Cluster) volumeCaps() map[string]map[string]int {
	type key struct {
		pool   *target.Pool
		driver string
	}
	type span struct {
		least, most int
		below       bool
	}
	seen := map[key]span{}
	for _, n := range c.Nodes {
		for _, limit := range lo.Ternary(n.Pool != nil && n.Type != nil, n.reported, nil) {
			r, known := seen[key{n.Pool, limit.driver}]
			if !known {
				r.least = limit.count
			}
			seen[key{n.Pool, limit.driver}] = span{min(r.least, limit.count), max(r.most, limit.count), r.below || target.VolumesOver(n.Type.VolumeLimits, limit.driver, limit.count) > 0}
		}
	}
	caps := map[string]map[string]int{}
	for k, r := range seen {
		if r.below && r.least == r.most {
			caps[k.pool.Name] = lo.Assign(caps[k.pool.Name], map[string]int{k.driver: r.most})
		}
	}
	return caps
}
