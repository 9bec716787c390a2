// Package scheduler is the fake cluster's kube-scheduler. It shares no filter with the
// packer, so that a test on the fake cluster can show the packer to be wrong.
package scheduler

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/fleetpack/fleetpack/internal/allocator"
	"github.com/fleetpack/fleetpack/internal/podgroup"
	"github.com/fleetpack/fleetpack/packing"
)

// Scheduler places pods on one state of a cluster. It changes no object.
type Scheduler struct {
	cluster packing.Cluster
	hosts   []*host
	byName  map[string]*host
	// placed holds the pods on all hosts, and repellers those of them with anti-affinity.
	placed, repellers []*pod
	groups            *podgroup.Directory
	devices           allocator.Objects
	// decided holds the nodes that this scheduler has found for pods.
	decided map[*corev1.Pod]string
}

// amounts are in thousandths for CPU, and otherwise whole.
type amounts map[corev1.ResourceName]int64

type host struct {
	*corev1.Node
	taints     []corev1.Taint
	size, used amounts
	pods       []*pod
}

type pod struct {
	*corev1.Pod
	requests         amounts
	ports            []corev1.ContainerPort
	selector         nodeaffinity.RequiredNodeAffinity
	attracts, repels []term
	host             *host
}

// New reads the cluster's nodes and the pods that are bound to them.
func New(cluster packing.Cluster, gangs []packing.Gang, matcher packing.DeviceMatcher) *Scheduler {
	declared := make([]podgroup.Declaration, len(gangs))
	for i, g := range gangs {
		declared[i] = podgroup.Declaration(g)
	}
	s := &Scheduler{cluster: cluster, byName: map[string]*host{}, groups: podgroup.NewDirectory(cluster.PodGroups, declared), decided: map[*corev1.Pod]string{}}
	s.devices = allocator.Objects{
		Claims: cluster.ResourceClaims, Templates: cluster.ResourceClaimTemplates, Slices: cluster.ResourceSlices, Classes: cluster.DeviceClasses, Match: matcher,
	}
	for _, node := range cluster.Nodes {
		h := &host{Node: node, taints: Taints(node), size: amountsOf(node.Status.Allocatable), used: amounts{}}
		s.hosts, s.byName[node.Name] = append(s.hosts, h), h
	}
	for _, object := range cluster.Pods {
		if h := s.byName[object.Spec.NodeName]; h != nil && !Finished(object) {
			s.assume(read(object), h)
		}
	}
	return s
}

// Finished reports whether the pod has ended, and so holds nothing of its node.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func read(object *corev1.Pod) *pod {
	p := &pod{Pod: object, ports: hostPorts(object), selector: nodeaffinity.GetRequiredNodeAffinity(object)}
	p.requests = amountsOf(resourcehelper.PodRequests(object, resourcehelper.PodResourcesOptions{UseStatusResources: true}))
	p.requests[corev1.ResourcePods] = 1
	p.attracts, p.repels = requiredTerms(object)
	return p
}

func amountsOf(list corev1.ResourceList) amounts {
	result := make(amounts, len(list)+1)
	for name, quantity := range list {
		if result[name] = quantity.Value(); name == corev1.ResourceCPU {
			result[name] = quantity.MilliValue()
		}
	}
	return result
}

func (s *Scheduler) assume(p *pod, h *host) {
	p.host, h.pods, s.placed = h, append(h.pods, p), append(s.placed, p)
	if len(p.repels) > 0 {
		s.repellers = append(s.repellers, p)
	}
	for name, amount := range p.requests {
		h.used[name] += amount
	}
}

// forget takes back all but the first so many placements.
func (s *Scheduler) forget(keep int) {
	for _, p := range slices.Backward(s.placed[keep:]) {
		p.host.pods = p.host.pods[:len(p.host.pods)-1]
		if len(p.repels) > 0 {
			s.repellers = s.repellers[:len(s.repellers)-1]
		}
		for name, amount := range p.requests {
			p.host.used[name] -= amount
		}
		delete(s.decided, p.Pod)
	}
	s.placed = s.placed[:keep]
}

// Schedule takes pending pods of the cluster in order, and returns the nodes of those that get one.
func (s *Scheduler) Schedule(queue []*corev1.Pod) map[*corev1.Pod]string {
	// A pod that is placed can make a place for an earlier one, by affinity or spread.
	for before := -1; before < len(s.decided); {
		before = len(s.decided)
		tried := map[*podgroup.Group]bool{}
		for _, object := range queue {
			switch group := s.groups.Of(object); {
			case s.decided[object] != "" || tried[group]:
			case group == nil:
				s.place(read(object), s.hosts, s.best)
			default:
				tried[group] = true
				s.placeGang(s.gangOf(group))
			}
		}
	}
	return s.decided
}

// chooser picks one of the hosts that would take a pod.
type chooser func(p *pod, feasible []*host) *host

func (s *Scheduler) place(p *pod, among []*host, choose chooser) {
	filter := s.filter(p)
	if feasible := slices.DeleteFunc(slices.Clone(among), func(h *host) bool { return filter(h) != "" }); len(feasible) > 0 {
		s.assume(p, choose(p, feasible))
		s.allocate(p)
		s.decided[p.Pod] = p.host.Name
	}
}

// Admit counts the pod on the named node, which must exist, unless its kubelet would
// reject the pod. Then it says why.
func (s *Scheduler) Admit(object *corev1.Pod, nodeName string) (refusal string) {
	p, h := read(object), s.byName[nodeName]
	if s.needsClaims(p, h) {
		return "no devices for its claims, which only the scheduler allocates"
	}
	if refusal = s.kubeletRefusal(p, h); refusal == "" {
		s.assume(p, h)
	}
	return refusal
}

// Explain counts the nodes by what keeps the pod off them.
func (s *Scheduler) Explain(object *corev1.Pod) string {
	filter, counts := s.filter(read(object)), map[string]int{}
	for _, h := range s.hosts {
		counts[filter(h)]++
	}
	parts := []string{fmt.Sprintf("%d of %d nodes would take it", counts[""], len(s.hosts))}
	if delete(counts, ""); len(s.hosts) == 0 {
		parts[0] = "there is no node"
	}
	for _, refusal := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%d with %s", counts[refusal], refusal))
	}
	if group := s.groups.Of(object); group != nil {
		parts = append(parts, "and "+s.gangOf(group).explain())
	}
	return strings.Join(parts, ", ")
}
