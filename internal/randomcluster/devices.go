package randomcluster

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/allocator"
	"github.com/fleetpack/fleetpack/internal/dra"
	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing"
)

const (
	nicDriver      = "nic.example.com"
	groupAttribute = "example.com/group"
)

// Claiming is [New] with device claims: GPUs and NICs on some types and their nodes, and pods that
// claim them by count, selector, constraint and choice, alone or together. With a matcher,
// some selectors need it.
func Claiming(seed uint64, matcher packing.DeviceMatcher) packing.Input {
	g := newGenerator(seed)
	g.input()
	g.random, g.in.Options.DeviceMatcher = rand.New(rand.NewPCG(seed, 3)), matcher
	g.addDeviceClasses()
	g.publish(g.addDeviceTemplates())
	g.addClaims()
	g.allocate()
	return g.in
}

func cel(expression string) []resourcev1.DeviceSelector {
	return []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: expression}}}
}

func (g *generator) addDeviceClasses() {
	gpus := dra.StockClasses()[0]
	if g.chance(30) {
		gpus.Spec.ExtendedResourceName = new(string(instancetypes.ResourceNVIDIAGPU))
	}
	g.in.Cluster.DeviceClasses = []*resourcev1.DeviceClass{gpus, {
		ObjectMeta: metav1.ObjectMeta{Name: nicDriver}, Spec: resourcev1.DeviceClassSpec{Selectors: cel("device.driver == '" + nicDriver + "'")},
	}}
}

// addDeviceTemplates returns what each type's nodes publish. The input may leave some of that to be learned.
func (g *generator) addDeviceTemplates() (truth []packing.DeviceTemplate) {
	mixed := g.chance(35)
	for _, t := range g.in.InstanceTypes[linuxClass] {
		for _, driver := range []string{dra.NVIDIA, nicDriver} {
			if !g.chance(lo.If(t.Accelerated, 100).ElseIf(driver == nicDriver, 60).Else(25)) {
				continue
			}
			template := packing.DeviceTemplate{Driver: driver, Requirements: instancetypes.Requirements{in(corev1.LabelInstanceTypeStable, t.Name)}}
			fast, width := g.chance(50), oneOf(g, 1, 2, 2, 4)
			for i := range oneOf(g, 1, 2, 4, 4, 6, 8) {
				template.Devices = append(template.Devices, newDevice(i, i/width, fast != (mixed && g.chance(30))))
			}
			if truth = append(truth, template); g.chance(85) {
				g.in.Options.DeviceTemplates = append(g.in.Options.DeviceTemplates, template)
			}
		}
	}
	return truth
}

func newDevice(index, group int, fast bool) resourcev1.Device {
	return resourcev1.Device{
		Name: fmt.Sprint("device-", index),
		Attributes: map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{
			"type": {StringValue: new("gpu")}, "example.com/fast": {BoolValue: &fast}, groupAttribute: {IntValue: new(int64(group))},
		},
		Capacity: map[resourcev1.QualifiedName]resourcev1.DeviceCapacity{"example.com/memory": {Value: resource.MustParse(lo.Ternary(fast, "80Gi", "24Gi"))}},
	}
}

// publish gives the settled nodes their slices, some beside one that is out of date.
func (g *generator) publish(truth []packing.DeviceTemplate) {
	for _, node := range g.in.Cluster.Nodes {
		for _, t := range truth {
			// A node that may still be booting has all or nothing, since planner and checker differ on how long that lasts.
			if !t.Requirements.Matches(node.Labels) || lo.SomeBy(g.in.Launching, func(l packing.LaunchingNode) bool { return l.ProviderID == node.Spec.ProviderID }) && g.chance(50) {
				continue
			}
			slice := &resourcev1.ResourceSlice{ObjectMeta: metav1.ObjectMeta{Name: node.Name + "-" + t.Driver}, Spec: resourcev1.ResourceSliceSpec{
				Driver: t.Driver, NodeName: &node.Name, Pool: resourcev1.ResourcePool{Name: node.Name, Generation: 2, ResourceSliceCount: 1}, Devices: t.Devices,
			}}
			g.in.Cluster.ResourceSlices = append(g.in.Cluster.ResourceSlices, slice)
			if g.chance(15) {
				stale := slice.DeepCopy()
				stale.Name, stale.Spec.Pool.Generation, stale.Spec.Devices = "stale-"+slice.Name, 1, []resourcev1.Device{newDevice(99, 0, true)}
				g.in.Cluster.ResourceSlices = append(g.in.Cluster.ResourceSlices, stale)
			}
			if t.Driver == dra.NVIDIA && g.in.Cluster.DeviceClasses[0].Spec.ExtendedResourceName != nil {
				node.Status.Allocatable = lo.OmitByKeys(node.Status.Allocatable, []corev1.ResourceName{instancetypes.ResourceNVIDIAGPU})
			}
		}
	}
}

func (g *generator) subRequest(name string) resourcev1.DeviceSubRequest {
	r := resourcev1.DeviceSubRequest{
		Name: name, DeviceClassName: oneOf(g, dra.NVIDIA, nicDriver), AllocationMode: resourcev1.DeviceAllocationModeExactCount, Count: oneOf[int64](g, 1, 1, 1, 2, 2, 3),
	}
	if g.chance(8) {
		r.AllocationMode, r.Count = resourcev1.DeviceAllocationModeAll, 0
	}
	selectors := []string{"device.attributes['example.com'].fast == true", `device.attributes["example.com"].fast != true`, "device.attributes['example.com'].group == 0"}
	if g.in.Options.DeviceMatcher != nil {
		selectors = append(selectors, "device.capacity['example.com'].memory.compareTo(quantity('40Gi')) >= 0", "device.attributes['example.com'].group in [1, 2]")
	}
	if g.chance(35) {
		r.Selectors = cel(oneOf(g, selectors...))
	}
	return r
}

func (g *generator) claimSpec() (spec resourcev1.ResourceClaimSpec) {
	for i := range oneOf(g, 1, 1, 1, 2) {
		request, sub := resourcev1.DeviceRequest{Name: fmt.Sprint("r", i)}, g.subRequest("first")
		if g.chance(15) {
			request.FirstAvailable = []resourcev1.DeviceSubRequest{sub, g.subRequest("second")}
		} else {
			request.Exactly = &resourcev1.ExactDeviceRequest{DeviceClassName: sub.DeviceClassName, Selectors: sub.Selectors, AllocationMode: sub.AllocationMode, Count: sub.Count}
		}
		spec.Devices.Requests = append(spec.Devices.Requests, request)
	}
	if g.chance(20) {
		spec.Devices.Constraints = []resourcev1.DeviceConstraint{{MatchAttribute: new(resourcev1.FullyQualifiedName(groupAttribute)), Requests: oneOf(g, nil, []string{"r0"})}}
	}
	return spec
}

// addClaims gives most workloads a template or a claim that their pods share, and a few both.
func (g *generator) addClaims() {
	c, entries := &g.in.Cluster, map[string][]corev1.PodResourceClaim{}
	claim := func(namespace, name string, spec *corev1.PodSpec, chance int) {
		meta := metav1.ObjectMeta{Namespace: kube.Namespace(namespace), Name: name, CreationTimestamp: now()}
		key := meta.Namespace + "/" + name
		if _, decided := entries[key]; !decided {
			if entries[key] = nil; g.chance(chance) {
				c.ResourceClaimTemplates = append(c.ResourceClaimTemplates, &resourcev1.ResourceClaimTemplate{ObjectMeta: meta, Spec: resourcev1.ResourceClaimTemplateSpec{Spec: g.claimSpec()}})
				entries[key] = append(entries[key], corev1.PodResourceClaim{Name: "own", ResourceClaimTemplateName: &name})
			}
			if !strings.HasPrefix(name, "daemon") && g.chance(20) {
				c.ResourceClaims = append(c.ResourceClaims, &resourcev1.ResourceClaim{ObjectMeta: meta, Spec: g.claimSpec()})
				entries[key] = append(entries[key], corev1.PodResourceClaim{Name: "shared", ResourceClaimName: &name})
			}
		}
		spec.ResourceClaims = entries[key]
	}
	for _, pod := range c.Pods {
		if app := pod.Labels["app"]; slices.Contains(g.apps, app) && !kube.PartOfNode(pod) {
			claim(pod.Namespace, app, &pod.Spec, 65)
		}
	}
	for i := range g.in.Templates {
		claim(g.in.Templates[i].Namespace, g.in.Templates[i].Name, &g.in.Templates[i].Template.Spec, 65)
	}
}

// allocate gives the pods that have a node their devices. One that finds none loses its claims.
func (g *generator) allocate() {
	c := &g.in.Cluster
	for _, pod := range c.Pods {
		node, placed := lo.Find(c.Nodes, func(node *corev1.Node) bool {
			return node.Name == pod.Spec.NodeName || node.Name == pod.Status.NominatedNodeName
		})
		if !placed || kube.Finished(pod) {
			continue
		}
		o := allocator.Objects{Claims: c.ResourceClaims, Templates: c.ResourceClaimTemplates, Slices: c.ResourceSlices, Classes: c.DeviceClasses, Match: g.in.Options.DeviceMatcher}
		claims, ok := allocator.Allocate(o, pod, node)
		if !ok || pod.Spec.NodeName == "" {
			pod.Spec.ResourceClaims = nil
			claims, ok = allocator.Allocate(o, pod, node)
		}
		if ok && pod.Spec.NodeName != "" {
			c.ResourceClaims = allocator.Store(c.ResourceClaims, claims...)
		}
	}
}
