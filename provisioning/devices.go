package provisioning

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/dra"
	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing"
)

// devices says what a snapshot's device claims mean for a new node. Only a round with such a node reads them.
type devices struct{ index func() *dra.Index }

func readDevices(c *packing.Cluster, matcher packing.DeviceMatcher) devices {
	objects := dra.Objects{Claims: c.ResourceClaims, Templates: c.ResourceClaimTemplates, Slices: c.ResourceSlices, Classes: c.DeviceClasses}
	return devices{sync.OnceValue(func() *dra.Index { return dra.NewIndex(objects, matcher) })}
}

// provides reports whether a node advertises an extended resource, or has published devices that stand in for it.
func (d devices) provides(node *corev1.Node, name corev1.ResourceName) bool {
	if amount := node.Status.Allocatable[name]; amount.Sign() > 0 {
		return true
	}
	x := d.index()
	class, implicit := strings.CutPrefix(string(name), resourcev1.ResourceDeviceClassPrefix)
	if x == nil {
		return implicit // A snapshot that has stopped showing devices says nothing against the node.
	}
	return x.Offers(node.Name, lo.Ternary(implicit, x.Class(class, true), x.ClassFor(name)))
}

// unpublished names a class of which a node has yet to publish the devices that some pods claim, or returns "".
func (d devices) unpublished(node *corev1.Node, pods []*corev1.Pod) string {
	for _, pod := range pods {
		if len(pod.Spec.ResourceClaims) == 0 || d.index() == nil {
			continue
		}
		uses, _ := d.index().Uses(pod, true) // The plan reports a claim that is missing.
		for _, use := range uses {
			if allocation := use.Allocation(); allocation != nil && dra.NodeOf(allocation) == "" {
				continue // its devices belong to no node
			}
			for i := range use.Spec.Requests {
				alternatives := dra.Alternatives(&use.Spec.Requests[i])
				if len(alternatives) > 0 && !slices.ContainsFunc(alternatives, func(r resourcev1.DeviceSubRequest) bool {
					return d.provides(node, dra.ClassResource(r.DeviceClassName))
				}) {
					return alternatives[0].DeviceClassName
				}
			}
		}
	}
	return ""
}

// needAllocation reports whether only the scheduler can bind the pod to a node, which may be
// nil. The kubelet starts no pod whose claims the scheduler has not allocated and reserved.
func (d devices) needAllocation(pod *corev1.Pod, node *corev1.Node) bool {
	return len(pod.Spec.ResourceClaims) > 0 || slices.ContainsFunc(devicesIn(kube.Requests(pod)), func(name corev1.ResourceName) bool {
		advertised := lo.FromPtr(node).Status.Allocatable[name]
		return advertised.Sign() <= 0 && d.index() != nil && d.index().ClassFor(name) != nil
	})
}

// checkDeviceLimits reports the limits that name a class's devices and cannot count them.
func checkDeviceLimits(v *view, out *report) {
	if len(v.cluster.DeviceClasses) == 0 {
		return
	}
	for _, pool := range v.poolList {
		for _, name := range slices.Sorted(maps.Keys(pool.Limits)) {
			has := func(t instancetypes.InstanceType) bool { return lo.HasKey(t.Capacity, name) }
			if err := dra.CheckLimit(name, v.cluster.DeviceClasses); err != nil && v.types.Has(pool.NodeClass) && !slices.ContainsFunc(v.types.Types()[pool.NodeClass], has) {
				out.fail("snapshot", fmt.Errorf("pool %q: limits: %s: %w", pool.Name, name, err))
			}
		}
	}
}

func describeMissing(name corev1.ResourceName) string {
	if class, implicit := strings.CutPrefix(string(name), resourcev1.ResourceDeviceClassPrefix); implicit {
		return "has no complete ResourceSlices for device class " + class
	}
	return "does not advertise " + string(name)
}
