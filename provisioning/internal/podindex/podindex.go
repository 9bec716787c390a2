// Package podindex finds a snapshot's pods by name and by node. Pods are replaced and
// never edited, so it reads only those whose pointers it has not seen.
package podindex

import (
	"cmp"
	"hash/maphash"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/internal/kube"
)

// ID tells a pod from an earlier one of the same name.
type ID struct {
	types.NamespacedName
	UID types.UID
}

// IDOf returns the pod's ID.
func IDOf(pod *corev1.Pod) ID { return ID{kube.Name(pod), pod.UID} }

// Compare orders pods by namespace and name.
func Compare(a, b *corev1.Pod) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

// Index depends on the latest list alone, so a preview may share it with real rounds.
// The zero value is empty.
type Index struct {
	seed       maphash.Seed
	list, came []*corev1.Pod
	entries    map[*corev1.Pod]entry
	byName     map[types.NamespacedName]*corev1.Pod
	byNode     map[string]*residents
	unbound    map[*corev1.Pod]bool
	// byRequest has the pods that consume each ProvisioningRequest.
	byRequest map[types.NamespacedName]map[*corev1.Pod]bool
}

type entry struct {
	// listed counts the places in the list that hold the pod.
	listed int
	name   types.NamespacedName
	node   string
	// request is the name of the ProvisioningRequest that it consumes, or empty.
	request string
	// share is the pod's part of its node's digest.
	share uint64
}

func (e entry) requestKey() types.NamespacedName {
	return types.NamespacedName{Namespace: e.name.Namespace, Name: e.request}
}

type residents struct {
	pods   []*corev1.Pod
	digest uint64
}

// Update makes the index that of the pods. It leaves out those that are nil, and all
// but the newest of each name, and returns the names that were listed twice.
func (x *Index) Update(pods []*corev1.Pod) (twice []types.NamespacedName) {
	if x.entries == nil {
		x.seed = maphash.MakeSeed()
		x.reset()
	}
	if x.follow(pods) {
		return nil
	}
	x.reset()
	pods, twice = distinct(pods)
	x.follow(pods)
	return twice
}

func (x *Index) reset() {
	*x = Index{
		seed: x.seed, entries: map[*corev1.Pod]entry{}, byName: map[types.NamespacedName]*corev1.Pod{},
		byNode: map[string]*residents{}, unbound: map[*corev1.Pod]bool{}, byRequest: map[types.NamespacedName]map[*corev1.Pod]bool{},
	}
}

// follow gives up at a pod that is nil or listed twice.
func (x *Index) follow(pods []*corev1.Pod) bool {
	if len(pods) == 0 && len(x.list) > 0 {
		x.reset()
	}
	var came []*corev1.Pod
	for i, pod := range pods {
		if pod == nil {
			return false
		}
		if i >= len(x.list) || x.list[i] != pod {
			e := x.entries[pod]
			if e.listed++; e.listed == 1 {
				came = append(came, pod)
			}
			x.entries[pod] = e
		}
	}
	for i, pod := range x.list {
		if i >= len(pods) || pods[i] != pod {
			x.release(pod)
		}
	}
	clear(x.list[min(len(pods), len(x.list)):])
	x.list, x.came = append(x.list[:0], pods...), came
	return len(x.entries) == len(pods) && !slices.ContainsFunc(came, func(pod *corev1.Pod) bool { return !x.add(pod) })
}

func (x *Index) add(pod *corev1.Pod) bool {
	e := entry{listed: 1, name: kube.Name(pod), node: pod.Spec.NodeName}
	if x.byName[e.name] != nil {
		return false
	}
	if e.node == "" {
		x.unbound[pod] = true
	} else {
		if kube.Drainable(pod) {
			e.share = maphash.Comparable(x.seed, ID{e.name, pod.UID})
		}
		on := x.byNode[e.node]
		if on == nil {
			on = &residents{}
			x.byNode[e.node] = on
		}
		on.pods, on.digest = append(on.pods, pod), on.digest+e.share
	}
	if e.request = kube.ConsumedRequest(pod); e.request != "" {
		if x.byRequest[e.requestKey()] == nil {
			x.byRequest[e.requestKey()] = map[*corev1.Pod]bool{}
		}
		x.byRequest[e.requestKey()][pod] = true
	}
	x.entries[pod], x.byName[e.name] = e, pod
	return true
}

func (x *Index) release(pod *corev1.Pod) {
	e := x.entries[pod]
	if e.listed--; e.listed > 0 {
		x.entries[pod] = e
		return
	}
	delete(x.entries, pod)
	delete(x.byName, e.name)
	delete(x.unbound, pod)
	if e.request != "" {
		if delete(x.byRequest[e.requestKey()], pod); len(x.byRequest[e.requestKey()]) == 0 {
			delete(x.byRequest, e.requestKey())
		}
	}
	if on := x.byNode[e.node]; on != nil {
		at := slices.Index(on.pods, pod)
		if on.pods, on.digest = slices.Delete(on.pods, at, at+1), on.digest-e.share; len(on.pods) == 0 {
			delete(x.byNode, e.node)
		}
	}
}

func distinct(pods []*corev1.Pod) (kept []*corev1.Pod, twice []types.NamespacedName) {
	places := make(map[types.NamespacedName]int, len(pods))
	for _, pod := range pods {
		if pod == nil {
			continue
		}
		at, seen := places[kube.Name(pod)]
		if !seen {
			places[kube.Name(pod)], kept = len(kept), append(kept, pod)
			continue
		}
		twice = append(twice, kube.Name(pod))
		// Of two versions of one pod, the one that is bound is the later.
		if cmp.Or(pod.CreationTimestamp.Compare(kept[at].CreationTimestamp.Time), cmp.Compare(pod.Spec.NodeName, kept[at].Spec.NodeName)) > 0 {
			kept[at] = pod
		}
	}
	return kept, twice
}

// All returns the pods in the snapshot's order. It is good until the next update.
func (x *Index) All() []*corev1.Pod { return x.list }

// New returns the pods that the last update had not seen before.
func (x *Index) New() []*corev1.Pod { return x.came }

// Named returns the pod of that name, or nil.
func (x *Index) Named(name types.NamespacedName) *corev1.Pod { return x.byName[name] }

// Get returns the pod with that ID, or nil.
func (x *Index) Get(id ID) *corev1.Pod {
	if pod := x.byName[id.NamespacedName]; pod != nil && pod.UID == id.UID {
		return pod
	}
	return nil
}

// Unbound returns the pods that have no node, by name.
func (x *Index) Unbound() []*corev1.Pod { return slices.SortedFunc(maps.Keys(x.unbound), Compare) }

// Consumers returns the pods that consume a ProvisioningRequest, by name.
func (x *Index) Consumers(request types.NamespacedName) []*corev1.Pod {
	return slices.SortedFunc(maps.Keys(x.byRequest[request]), Compare)
}

// On returns a node's pods, by name, in a new slice.
func (x *Index) On(node string) []*corev1.Pod {
	if on := x.byNode[node]; on != nil {
		return slices.SortedFunc(slices.Values(on.pods), Compare)
	}
	return nil
}

// Digest changes when a pod that a drain would evict comes to the node or goes.
func (x *Index) Digest(node string) uint64 {
	if on := x.byNode[node]; on != nil {
		return on.digest
	}
	return 0
}

// Occupied reports whether a drain of the node would have a pod to evict.
func (x *Index) Occupied(node string) bool { return x.Digest(node) != 0 }
