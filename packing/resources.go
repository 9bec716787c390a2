package packing

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/fleetpack/fleetpack/packing/internal/cutstock"
)

// vector holds an amount of each of the plan's resources: millicores for CPU,
// and whole units for the rest, as in the scheduler.
type vector = cutstock.Vector

// Every vector starts with these resources.
const (
	cpuIndex = iota
	memoryIndex
	podsIndex
	commonResources
)

// unlimited is the largest amount. It is 4 PiB, which leaves room to add up
// thousands of amounts with no overflow.
const unlimited int64 = 1 << 52

// attachmentPrefix makes a resource of each CSI driver's volume attachments.
const attachmentPrefix = "volumes of "

// amountOf converts a quantity, holding it between zero and unlimited.
func amountOf(name corev1.ResourceName, quantity resource.Quantity) int64 {
	scale, most := resource.Scale(0), float64(unlimited)
	if name == corev1.ResourceCPU {
		scale, most = resource.Milli, most/1000
	}
	switch {
	case quantity.Sign() <= 0:
		return 0
	case quantity.AsApproximateFloat64() >= most:
		return unlimited
	}
	return quantity.ScaledValue(scale)
}

func quantityOf(name corev1.ResourceName, amount int64) resource.Quantity {
	switch {
	case name == corev1.ResourceCPU:
		return *resource.NewMilliQuantity(amount, resource.DecimalSI)
	case name == corev1.ResourceMemory, name == corev1.ResourceEphemeralStorage, strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix):
		return *resource.NewQuantity(amount, resource.BinarySI)
	}
	return *resource.NewQuantity(amount, resource.DecimalSI)
}

// demand is a pod's effective requests, before the plan's resources are numbered.
type demand struct {
	cpu, memory int64
	others      []namedAmount // sorted by name
	// invalid names a resource whose request is negative or too large.
	invalid corev1.ResourceName
}

type namedAmount struct {
	name   corev1.ResourceName
	amount int64
}

// measure sets d to the requests of a pod, reusing its memory.
func (d *demand) measure(spec *corev1.PodSpec, status *corev1.PodStatus) {
	*d = demand{others: d.others[:0]}
	if len(spec.InitContainers) > 0 || spec.Resources != nil || isResizing(spec, status) {
		d.addList(resourcehelper.PodRequests(&corev1.Pod{Spec: *spec, Status: *status}, resourcehelper.PodResourcesOptions{UseStatusResources: true}))
		return
	}
	// The helper allocates several maps, which would be most of the time spent on a plain pod.
	for i := range spec.Containers {
		d.addList(spec.Containers[i].Resources.Requests)
	}
	d.addList(spec.Overhead)
}

// isResizing reports whether a container may hold something other than what its spec asks for.
func isResizing(spec *corev1.PodSpec, status *corev1.PodStatus) bool {
	for i := range status.ContainerStatuses {
		actual := &status.ContainerStatuses[i]
		if actual.Resources == nil {
			continue
		}
		if i >= len(spec.Containers) || spec.Containers[i].Name != actual.Name {
			return true
		}
		for _, name := range [...]corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
			wanted := spec.Containers[i].Resources.Requests[name]
			if allocated, set := actual.AllocatedResources[name]; !wanted.Equal(actual.Resources.Requests[name]) || set && !wanted.Equal(allocated) {
				return true
			}
		}
	}
	return false
}

func (d *demand) addList(list corev1.ResourceList) {
	for name, quantity := range list {
		amount := amountOf(name, quantity)
		if (amount == unlimited || quantity.Sign() < 0) && (d.invalid == "" || name < d.invalid) {
			d.invalid = name
		}
		d.add(name, amount)
	}
}

func (d *demand) add(name corev1.ResourceName, amount int64) {
	switch {
	case amount == 0:
	case name == corev1.ResourceCPU:
		d.cpu = min(d.cpu+amount, unlimited)
	case name == corev1.ResourceMemory:
		d.memory = min(d.memory+amount, unlimited)
	default:
		at, found := slices.BinarySearchFunc(d.others, name, func(a namedAmount, name corev1.ResourceName) int { return cmp.Compare(a.name, name) })
		if !found {
			d.others = slices.Insert(d.others, at, namedAmount{name: name})
		}
		d.others[at].amount = min(d.others[at].amount+amount, unlimited)
	}
}

func (d *demand) check() error {
	if d.invalid != "" {
		return fmt.Errorf("resources: the request for %s is negative or too large", d.invalid)
	}
	return nil
}

func (d *demand) clone() demand {
	copied := *d
	copied.others = slices.Clone(d.others)
	return copied
}

// resourceTable numbers the resources that a plan deals in.
type resourceTable []corev1.ResourceName

func newResourceTable(demands []*demand) resourceTable {
	var others []corev1.ResourceName
	for _, d := range demands {
		for _, other := range d.others {
			if other.name != corev1.ResourcePods && !slices.Contains(others, other.name) {
				others = append(others, other.name)
			}
		}
	}
	slices.Sort(others)
	return append(resourceTable{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourcePods}, others...)
}

func (t resourceTable) zero() vector { return make(vector, len(t)) }

// addPod adds one pod's demand to sum, leaving out resources that the plan does not deal in.
func (t resourceTable) addPod(sum vector, d *demand) vector {
	sum[cpuIndex] = min(sum[cpuIndex]+d.cpu, unlimited)
	sum[memoryIndex] = min(sum[memoryIndex]+d.memory, unlimited)
	sum[podsIndex]++
	for _, other := range d.others {
		if i := slices.Index(t, other.name); i >= commonResources {
			sum[i] = min(sum[i]+other.amount, unlimited)
		}
	}
	return sum
}

// supply returns what a node offers to pods.
func (t resourceTable) supply(allocatable corev1.ResourceList, volumeLimits map[string]int) vector {
	room := t.zero()
	for i, name := range t {
		driver, isAttachment := strings.CutPrefix(string(name), attachmentPrefix)
		if !isAttachment {
			room[i] = amountOf(name, allocatable[name])
		} else if limit, limited := volumeLimits[driver]; limited {
			room[i] = int64(max(limit, 0))
		} else {
			room[i] = unlimited
		}
	}
	return room
}

func (t resourceTable) list(amounts vector) corev1.ResourceList {
	list := make(corev1.ResourceList, len(t))
	for i, name := range t {
		if amounts[i] > 0 && !strings.HasPrefix(string(name), attachmentPrefix) {
			list[name] = quantityOf(name, amounts[i])
		}
	}
	return list
}
