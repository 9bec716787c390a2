package provisioning

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fleetpack/fleetpack/instancetypes"
)

// lessonLife bounds how long a lesson outlives its nodes. A type that once seemed
// too small is not launched again, so nothing else would ever correct it.
const lessonLife = 24 * time.Hour

type typeKey struct{ class, name string }

// lesson is the least that the real nodes of a type had to allocate.
type lesson struct {
	allocatable corev1.ResourceList
	// The lesson holds for as long as this revision is current and the estimate is the same.
	revision instancetypes.Revision
	estimate corev1.ResourceList
	seenAt   time.Time
}

// resolveTypes reads each class's types, and corrects them by the real nodes. A
// class that fails keeps its last good types, and never stalls the others.
func (r *round) resolveTypes(ctx context.Context) {
	r.types = map[string][]instancetypes.InstanceType{}
	asked := map[string]bool{}
	for _, pool := range r.snapshot.Pools {
		class := pool.NodeClass
		if asked[class] {
			continue
		}
		asked[class] = true
		if current, err := r.typeProvider.InstanceTypes(ctx, class); err != nil {
			r.fail(fmt.Sprintf("instance types of node class %q", class), err)
		} else {
			r.lastTypes[class] = current
		}
		if last, known := r.lastTypes[class]; known {
			r.types[class] = last
		}
	}
	r.indexTypes()
	if r.learn(); len(r.learned) > 0 {
		r.applyLessons()
		r.indexTypes()
	}
}

func (r *round) indexTypes() {
	r.typeByName = map[typeKey]*instancetypes.InstanceType{}
	for class, list := range r.types {
		for i := range list {
			r.typeByName[typeKey{class, list[i].Name}] = &list[i]
		}
	}
}

func (r *round) learn() {
	fresh := map[typeKey]lesson{}
	for _, m := range r.sortedMachines() {
		if m.instance == nil || m.node == nil || !nodeReady(m.node) {
			continue
		}
		key := typeKey{m.instance.NodeClass, m.instance.InstanceType}
		estimated, revision := r.typeByName[key], sizingAspects(m.instance.Revision)
		if estimated == nil || len(estimated.Drift(revision)) > 0 {
			continue
		}
		actual := realAllocatable(m.node, estimated.Allocatable)
		if _, known := r.learned[key]; !known && fresh[key].seenAt.IsZero() {
			r.reportShortfall(m, estimated.Allocatable, actual)
		}
		for name, other := range fresh[key].allocatable {
			// A device that one node lacks is broken there, and no trait of the type.
			if less := other.Cmp(actual[name]) < 0; less != isDevice(name) {
				actual[name] = other
			}
		}
		fresh[key] = lesson{allocatable: actual, revision: revision, estimate: estimated.Allocatable, seenAt: r.now}
	}
	maps.Copy(r.learned, fresh)
	maps.DeleteFunc(r.learned, func(key typeKey, l lesson) bool {
		current := r.typeByName[key]
		return r.elapsed(l.seenAt, lessonLife) ||
			current != nil && (len(current.Drift(l.revision)) > 0 || !sameResources(current.Allocatable, l.estimate))
	})
}

// sizingAspects drops the aspects that have no bearing on a node's size.
func sizingAspects(revision instancetypes.Revision) instancetypes.Revision {
	revision = maps.Clone(revision)
	delete(revision, instancetypes.AspectSubnet)
	delete(revision, instancetypes.AspectSecurityGroups)
	return revision
}

// realAllocatable corrects the estimate by what the node reports. A device plugin
// may be yet to start, or be set up for this node alone, so devices are neither
// dropped nor raised.
func realAllocatable(node *corev1.Node, estimate corev1.ResourceList) corev1.ResourceList {
	actual := maps.Clone(estimate)
	for name, estimated := range estimate {
		reported := node.Status.Allocatable[name]
		if fitted := node.Status.Capacity[name]; isDevice(name) && fitted.Cmp(reported) > 0 {
			reported = fitted // Allocatable leaves out the devices that are unhealthy.
		}
		if reported.Sign() > 0 && (!isDevice(name) || reported.Cmp(estimated) < 0) {
			actual[name] = reported
		}
	}
	return actual
}

func (r *round) reportShortfall(m *machine, estimate, actual corev1.ResourceList) {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(shortfall(estimate, actual))) {
		has, expected := actual[name], estimate[name]
		parts = append(parts, fmt.Sprintf("%s %s, not %s", name, &has, &expected))
	}
	if len(parts) > 0 {
		r.emitFor(m, EventLearned, "", fmt.Sprintf("%s has less than estimated: %s", m.instance.InstanceType, strings.Join(parts, "; ")))
	}
}

func shortfall(estimate, actual corev1.ResourceList) corev1.ResourceList {
	short := corev1.ResourceList{}
	for name, estimated := range estimate {
		missing := estimated.DeepCopy()
		if missing.Sub(actual[name]); missing.Sign() > 0 {
			short[name] = missing
		}
	}
	return short
}

// sizeKey groups the types of a class that nominally have as much of one resource.
type sizeKey struct {
	class    string
	resource corev1.ResourceName
	size     string
}

func sizeOf(class string, t *instancetypes.InstanceType, name corev1.ResourceName) sizeKey {
	// The capacity in memory is itself an estimate, which differs by architecture.
	if nominal := t.Labels[instancetypes.LabelMemory]; name == corev1.ResourceMemory && nominal != "" {
		return sizeKey{class, name, nominal}
	}
	capacity := t.Capacity[name]
	return sizeKey{class, name, capacity.String()}
}

// applyLessons replaces the estimates. A type that has had no node yet is taken to
// lack what the others of its size lack: or else a pod that is just too large
// would try each of them in turn.
func (r *round) applyLessons() {
	lacks := r.shortfallsBySize()
	for class, shared := range r.types {
		corrected := slices.Clone(shared)
		for i := range corrected {
			t := &corrected[i]
			if l, known := r.learned[typeKey{class, t.Name}]; known {
				t.Allocatable = l.allocatable
			} else if len(lacks) > 0 {
				t.Allocatable = reduced(class, t, lacks)
			}
		}
		r.types[class] = corrected
	}
}

func (r *round) shortfallsBySize() map[sizeKey]resource.Quantity {
	lacks := map[sizeKey]resource.Quantity{}
	for key, l := range r.learned {
		t := r.typeByName[key]
		for name, amount := range shortfall(l.estimate, l.allocatable) {
			// Pods and devices hang on the type's own hardware.
			if t == nil || isDevice(name) || name == corev1.ResourcePods {
				continue
			}
			if size := sizeOf(key.class, t, name); amount.Cmp(lacks[size]) > 0 {
				lacks[size] = amount
			}
		}
	}
	return lacks
}

func reduced(class string, t *instancetypes.InstanceType, lacks map[sizeKey]resource.Quantity) corev1.ResourceList {
	rest := t.Allocatable.DeepCopy()
	for name, quantity := range rest {
		if amount, short := lacks[sizeOf(class, t, name)]; short && quantity.Cmp(amount) > 0 {
			quantity.Sub(amount)
			rest[name] = quantity
		}
	}
	return rest
}

// largest returns a new list with the greater amount of each resource.
func largest(a, b corev1.ResourceList) corev1.ResourceList {
	most := corev1.ResourceList{}
	maps.Copy(most, a)
	for name, amount := range b {
		if amount.Cmp(most[name]) > 0 {
			most[name] = amount
		}
	}
	return most
}

func sameResources(a, b corev1.ResourceList) bool {
	return maps.EqualFunc(a, b, resource.Quantity.Equal)
}

// isDevice reports whether something other than the kubelet advertises the resource.
func isDevice(name corev1.ResourceName) bool { return strings.Contains(string(name), "/") }
