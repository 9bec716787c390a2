package provisioning_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
	"github.com/fleetpack/fleetpack/provisioning/internal/stored"
)

// longestHold is the default join timeout, and the time to end an instance when actions are lost and calls fail.
const longestHold = 15*time.Minute + 2*time.Minute

// TestLifeCycleWithGangs is TestLifeCycle with gangs that come and go, and shortages that leave room for part of one.
func TestLifeCycleWithGangs(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.gangs = &simGangs{simulation: s, idleSince: map[*simHost]time.Duration{}}
		for i := range 1 + s.random.IntN(2) {
			s.gangs.add(fmt.Sprint("gang", i))
		}
		if s.random.IntN(3) == 0 {
			s.provider = heedless{s.cloud}
		}
	})
}

type simGangs struct {
	*simulation
	all []*simGang
	// idleSince is when each instance that was bought for a gang began to cost money with no gang started.
	idleSince map[*simHost]time.Duration
}

// simGang's pods are those of ReplicaSets, so that only being a gang protects them.
type simGang struct {
	packing.Gang
	parts []*simWorkload
	sizes []int
	// brittle is a job that starts over when it loses a pod.
	brittle, started bool
	// wholeAt is when it last had started, or had no pod on a node.
	wholeAt time.Duration
}

func (s *simGangs) add(name string) {
	labels := map[string]string{"gang": name}
	g := &simGang{Gang: packing.Gang{Name: name, Selector: &metav1.LabelSelector{MatchLabels: labels}}, brittle: s.random.IntN(2) == 0}
	for i := range 1 + s.random.IntN(3) {
		milliCPU := []int64{500, 1500, 3000, 3500, 7000}[s.random.IntN(5)]
		g.parts = append(g.parts, &simWorkload{Workload: fake.Workload{Name: fmt.Sprint(name, "-part", i), MilliCPU: milliCPU, Labels: labels}})
		g.sizes = append(g.sizes, lo.Ternary(i == 0, 2+s.random.IntN(5), 1+s.random.IntN(2)))
	}
	if g.MinCount = lo.Sum(g.sizes); g.MinCount > 3 && s.random.IntN(4) == 0 {
		g.MinCount -= 2
	}
	if s.random.IntN(2) == 0 {
		g.TopologyKey = corev1.LabelTopologyZone
	}
	s.log("%s: %d of %v, topology %q, brittle %t", name, g.MinCount, g.sizes, g.TopologyKey, g.brittle)
	s.all, s.workloads, s.cluster.Gangs = append(s.all, g), append(s.workloads, g.parts...), append(s.cluster.Gangs, g.Gang)
}

func (g *simGang) submit(on bool) {
	for i, part := range g.parts {
		part.replicas, g.started = lo.Ternary(on, g.sizes[i], 0), false
	}
}

// members returns the gang's pods that are not terminating, with a node and without.
func (g *simGang) members(pods []*corev1.Pod) (bound, pending []*corev1.Pod) {
	live := lo.Filter(pods, func(pod *corev1.Pod, _ int) bool { return pod.Labels["gang"] == g.Name && pod.DeletionTimestamp == nil })
	return lo.FilterReject(live, func(pod *corev1.Pod, _ int) bool { return pod.Spec.NodeName != "" })
}

func (s *simGangs) disturb() {
	g, zone := s.all[s.random.IntN(len(s.all))], []string{"a", "b"}[s.random.IntN(2)]
	if s.random.IntN(4) == 0 {
		room := s.random.IntN(4)
		s.log("zone %s has room for %d more", zone, room)
		s.cloud.LimitCapacity(cloudprovider.Scope{Zone: zone}, room)
		return
	}
	g.submit(g.parts[0].replicas == 0)
	s.log("%s wants %d workers", g.Name, g.parts[0].replicas)
}

// work does what the gangs' controllers do. Once it is calm, a gang finishes when all of it runs.
func (s *simGangs) work() {
	for _, g := range s.all {
		bound, pending := g.members(s.cluster.Pods)
		switch {
		case s.calm && len(pending) == 0 && lo.EveryBy(bound, running):
			g.submit(false)
		case len(bound) >= g.MinCount:
			g.started = true
		case g.started && g.brittle:
			s.log("%s starts over", g.Name)
			g.started = false
			for _, part := range g.parts {
				s.cluster.Scale(part.Workload, 0)
			}
		}
	}
}

// checkActions fails if a node that could have stayed is drained under a gang.
func (s *simGangs) checkActions(a provisioning.Actions) error {
	for _, like := range slices.Concat(a.Evict, a.DeletePods) {
		if pod := s.pod(like); pod != nil && pod.Labels["gang"] != "" {
			if h := s.host(pod.Spec.NodeName); !h.doomed() && voluntary(s.retirement(h)) {
				return fmt.Errorf("%s is taken from its gang: %s", pod.Name, s.retirement(h))
			}
		}
	}
	return nil
}

// checkHolds fails if a gang that has not started holds some of its pods' nodes, or unused ones, for too long.
func (s *simGangs) checkHolds() error {
	waiting := false
	for _, g := range s.all {
		bound, pending := g.members(s.cluster.Pods)
		if waiting = waiting || !g.started && len(pending) > 0; g.started || len(bound) == 0 || len(bound) >= g.MinCount {
			g.wholeAt = s.elapsed
		} else if s.elapsed-g.wholeAt > longestHold {
			return fmt.Errorf("since %s, %s has had only part of its pods bound, and now %d of %d", g.wholeAt, g.Name, len(bound), g.MinCount)
		}
	}
	idleSince := map[*simHost]time.Duration{}
	for _, h := range s.hosts {
		used := slices.ContainsFunc(s.cluster.Pods, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == h.Instance.HostName })
		if h.used = h.used || used; !waiting || h.dead || h.used || !stored.IntentFrom(h.Instance.Notes).Gang {
			continue
		}
		if idleSince[h] = lo.ValueOr(s.idleSince, h, s.elapsed); s.elapsed-idleSince[h] > longestHold {
			return fmt.Errorf("%s has been held since %s for a gang that has not started", h.Instance.ID, idleSince[h])
		}
	}
	s.idleSince = idleSince
	return nil
}
