package packing_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/allocator"
	"github.com/fleetpack/fleetpack/packing"
)

const nvidiaClass, neuronClass = "gpu.nvidia.com", "neuron.aws.com"

// deviceScene has the stock classes and, unless others are named, types with no GPU, one T4, four T4s and one A10G.
func deviceScene(t testing.TB, types ...string) *scene {
	s := newScene(t, lo.CoalesceSliceOrEmpty(types, []string{"m5.large", "g4dn.xlarge", "g4dn.12xlarge", "g5.xlarge"})...)
	s.Cluster.DeviceClasses = fake.DeviceClasses()
	return s
}

type claimEdit = func(*resourcev1.DeviceClaim)

// claiming adds pods that each claim some GPUs through a template.
func (s *scene) claiming(name string, pods int, gpus int64, edits ...claimEdit) []*corev1.Pod {
	workload := fake.Workload{Name: name, MilliCPU: 100, Claims: map[string]int64{nvidiaClass: gpus}}
	template := workload.ResourceClaimTemplate()
	for _, edit := range edits {
		edit(&template.Spec.Spec.Devices)
	}
	s.Cluster.ResourceClaimTemplates = append(s.Cluster.ResourceClaimTemplates, template)
	return s.add(workload, pods)
}

// sharedClaim adds the claim "gpu", for one GPU, and returns the edit that has a pod name it.
func (s *scene) sharedClaim() func(*corev1.PodSpec) {
	name := "gpu"
	template := fake.Workload{Name: name, Claims: map[string]int64{nvidiaClass: 1}}.ResourceClaimTemplate()
	s.Cluster.ResourceClaims = append(s.Cluster.ResourceClaims, &resourcev1.ResourceClaim{ObjectMeta: template.ObjectMeta, Spec: template.Spec.Spec})
	return func(spec *corev1.PodSpec) {
		spec.ResourceClaims = append(spec.ResourceClaims, corev1.PodResourceClaim{Name: name, ResourceClaimName: &name})
	}
}

func exactly(edit func(*resourcev1.ExactDeviceRequest)) claimEdit {
	return func(claim *resourcev1.DeviceClaim) { edit(claim.Requests[0].Exactly) }
}

func ofClass(class string) claimEdit {
	return exactly(func(r *resourcev1.ExactDeviceRequest) { r.DeviceClassName = class })
}

func withCEL(expression string) claimEdit {
	return exactly(func(r *resourcev1.ExactDeviceRequest) {
		r.Selectors = []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: expression}}}
	})
}

func withOne(attribute resourcev1.FullyQualifiedName) claimEdit {
	return func(claim *resourcev1.DeviceClaim) {
		claim.Constraints = []resourcev1.DeviceConstraint{{MatchAttribute: &attribute}}
	}
}

func allDevices(r *resourcev1.ExactDeviceRequest) {
	r.AllocationMode, r.Count = resourcev1.DeviceAllocationModeAll, 0
}

// addDriverNode adds a node of the pool that runs the DRA driver, and not the device plugin.
func (s *scene) addDriverNode(name, instanceType string) *resourcev1.ResourceSlice {
	node := s.addNode(name, instanceType, zoneA)
	node.Labels[instancetypes.LabelNodePool] = s.pool().Name
	delete(node.Status.Capacity, instancetypes.ResourceNVIDIAGPU)
	delete(node.Status.Allocatable, instancetypes.ResourceNVIDIAGPU)
	slice := fake.Machine{Instance: cloudprovider.Instance{ID: name}, InstanceType: s.sold(instanceType)}.ResourceSlices()[0]
	s.Cluster.ResourceSlices = append(s.Cluster.ResourceSlices, slice)
	return slice
}

// scheduleOn binds pods as the scheduler does, with their claims allocated.
func scheduleOn(t testing.TB, c *packing.Cluster, node string, pods ...*corev1.Pod) {
	for _, pod := range pods {
		objects := allocator.Objects{Claims: c.ResourceClaims, Templates: c.ResourceClaimTemplates, Slices: c.ResourceSlices, Classes: c.DeviceClasses}
		claims, ok := allocator.Allocate(objects, pod, c.Nodes[slices.IndexFunc(c.Nodes, func(n *corev1.Node) bool { return n.Name == node })])
		require.True(t, ok, "pod %s on %s", pod.Name, node)
		c.ResourceClaims, *pod = allocator.Store(c.ResourceClaims, claims...), *fake.Bind(pod, node)
	}
}

func (s *scene) onlyReason() packing.Reason {
	s.t.Helper()
	plan := s.planUnchecked()
	require.Len(s.t, plan.Unschedulable, 1)
	return plan.Unschedulable[0].Reason
}

func TestClaimsCostWhatExtendedResourcesDo(t *testing.T) {
	claims, plugins := deviceScene(t), deviceScene(t)
	for name, gpus := range map[string]int64{"one": 1, "two": 2, "three": 3} {
		claims.claiming(name, 3, gpus)
		plugins.add(fake.Workload{Name: name, MilliCPU: 100, Devices: map[corev1.ResourceName]int64{instancetypes.ResourceNVIDIAGPU: gpus}}, 3)
	}
	plan, want := claims.planAll(), plugins.planAll()
	assert.Equal(t, each(want, nodeType), each(plan, nodeType))
	assert.Equal(t, want.LowerBound, plan.LowerBound)
	assert.EqualValues(t, 18, lo.SumBy(plan.Nodes, func(n packing.Node) int64 {
		return n.Requested.Name("deviceclass.resource.kubernetes.io/"+nvidiaClass, resource.DecimalSI).Value()
	}))
}

func TestClaimsGetTheirDevices(t *testing.T) {
	const group4 = "resource.aws.com/devicegroup4_id"
	for name, test := range map[string]struct {
		types []string
		add   func(*scene)
		want  []string
	}{
		"a selector picks the model": {want: []string{"g5.xlarge"}, add: func(s *scene) {
			s.claiming("a", 1, 1, withCEL(`device.attributes["gpu.nvidia.com"].productName == "NVIDIA A10G"`))
		}},
		"selectors that agree share the devices": {types: []string{"g4dn.12xlarge", "g5.xlarge"}, want: []string{"g4dn.12xlarge"}, add: func(s *scene) {
			s.claiming("a", 2, 1, withCEL("device.attributes['gpu.nvidia.com'].architecture == 'Turing'"))
			s.claiming("b", 1, 2)
		}},
		"a capacity is a least": {want: []string{"g5.xlarge"}, add: func(s *scene) {
			s.claiming("a", 1, 1, exactly(func(r *resourcev1.ExactDeviceRequest) {
				r.Capacity = &resourcev1.CapacityRequirements{Requests: map[resourcev1.QualifiedName]resource.Quantity{"memory": resource.MustParse("16Gi")}}
			}))
		}},
		"all is a node's worth": {types: []string{"g4dn.12xlarge"}, want: []string{"g4dn.12xlarge", "g4dn.12xlarge", "g4dn.12xlarge"}, add: func(s *scene) {
			s.claiming("a", 2, 1, exactly(allDevices))
			s.claiming("b", 2, 1)
		}},
		"groups hold one claim of three each": {types: []string{"trn1.32xlarge"}, want: []string{"trn1.32xlarge", "trn1.32xlarge"}, add: func(s *scene) {
			s.claiming("a", 5, 3, ofClass(neuronClass), withOne(group4))
		}},
		"without the constraint five fit": {types: []string{"trn1.32xlarge"}, want: []string{"trn1.32xlarge"}, add: func(s *scene) {
			s.claiming("a", 5, 3, ofClass(neuronClass))
		}},
		"distinct groups": {types: []string{"trn1.32xlarge", "inf2.48xlarge"}, want: []string{"trn1.32xlarge"}, add: func(s *scene) {
			s.claiming("a", 4, 4, ofClass(neuronClass), func(claim *resourcev1.DeviceClaim) {
				claim.Constraints = []resourcev1.DeviceConstraint{{DistinctAttribute: new(resourcev1.FullyQualifiedName(group4))}}
			})
		}},
		"any alternative will do": {types: []string{"g4dn.12xlarge", "inf2.xlarge"}, want: []string{"inf2.xlarge"}, add: func(s *scene) {
			s.claiming("a", 1, 1, func(claim *resourcev1.DeviceClaim) {
				claim.Requests[0] = resourcev1.DeviceRequest{Name: "any", FirstAvailable: []resourcev1.DeviceSubRequest{
					{Name: "gpus", DeviceClassName: nvidiaClass, Count: 2}, {Name: "neuron", DeviceClassName: neuronClass},
				}}
			})
		}},
		"admin access takes nothing": {want: []string{"g4dn.xlarge"}, add: func(s *scene) {
			s.claiming("a", 1, 1)
			s.claiming("b", 3, 1, exactly(func(r *resourcev1.ExactDeviceRequest) { r.AdminAccess = new(true) }))
		}},
		"a daemon takes its own": {want: []string{"g4dn.12xlarge"}, add: func(s *scene) {
			s.claiming("a", 1, 1)
			s.claiming("daemon", 0, 1)
			s.addDaemon(fake.Workload{Name: "daemon", Claims: map[string]int64{nvidiaClass: 1}})
		}},
		"a node runs the driver or the device plugin": {types: []string{"g4dn.12xlarge"}, want: []string{"g4dn.12xlarge", "g4dn.12xlarge"}, add: func(s *scene) {
			s.claiming("a", 1, 1)
			s.add(fake.Workload{Devices: map[corev1.ResourceName]int64{instancetypes.ResourceNVIDIAGPU: 1}}, 1)
		}},
		"manifests may count on the stock classes": {want: []string{"g4dn.xlarge"}, add: func(s *scene) {
			s.claiming("a", 1, 1)
			s.Cluster.DeviceClasses, s.Cluster.ResourceClaimTemplates[0].CreationTimestamp = nil, metav1.Time{}
		}},
		"headroom claims too": {want: []string{"g4dn.xlarge", "g4dn.xlarge"}, add: func(s *scene) {
			s.Templates = []packing.PodTemplate{{Name: "spare", Count: 1, Template: corev1.PodTemplateSpec{Spec: s.claiming("a", 1, 1)[0].Spec}}}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := deviceScene(t, test.types...)
			test.add(s)
			assert.Equal(t, test.want, each(s.planAll(), nodeType))
		})
	}
}

func TestRunningNodesOfferWhatIsFree(t *testing.T) {
	taint := []resourcev1.DeviceTaint{{Key: "broken", Effect: resourcev1.DeviceTaintEffectNoSchedule}}
	for name, test := range map[string]struct {
		edit func(*scene, *resourcev1.ResourceSlice)
		want int
	}{
		"one of four is allocated":  {func(*scene, *resourcev1.ResourceSlice) {}, 3},
		"its claim is not seen yet": {func(s *scene, _ *resourcev1.ResourceSlice) { s.Cluster.ResourceClaims = nil }, 3},
		"its pod is not seen yet":   {func(s *scene, _ *resourcev1.ResourceSlice) { s.Cluster.Pods = s.Cluster.Pods[1:] }, 3},
		"a device is tainted":       {func(_ *scene, slice *resourcev1.ResourceSlice) { slice.Spec.Devices[3].Taints = taint }, 2},
		"the taint is tolerated": {func(s *scene, slice *resourcev1.ResourceSlice) {
			slice.Spec.Devices[3].Taints = taint
			s.Cluster.ResourceClaimTemplates[1].Spec.Spec.Devices.Requests[0].Exactly.Tolerations = []resourcev1.DeviceToleration{{Key: "broken", Operator: "Exists"}}
		}, 3},
		"a slice is missing": {func(_ *scene, slice *resourcev1.ResourceSlice) { slice.Spec.Pool.ResourceSliceCount = 2 }, 0},
		"a stale slice is left over": {func(s *scene, slice *resourcev1.ResourceSlice) {
			stale := slice.DeepCopy()
			stale.Name = "stale"
			s.Cluster.ResourceSlices = append(s.Cluster.ResourceSlices, stale)
		}, 0},
		"a newer slice has fewer": {func(s *scene, slice *resourcev1.ResourceSlice) {
			newer := slice.DeepCopy()
			newer.Name, newer.Spec.Pool.Generation, newer.Spec.Devices = "newer", 2, newer.Spec.Devices[:2]
			s.Cluster.ResourceSlices = append(s.Cluster.ResourceSlices, newer)
		}, 1},
		"a nominated pod has one": {func(s *scene, _ *resourcev1.ResourceSlice) {
			s.claiming("urgent", 1, 1)[0].Status.NominatedNodeName = "n"
		}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			s := deviceScene(t)
			slice := s.addDriverNode("n", "g4dn.12xlarge")
			scheduleOn(t, &s.Cluster, "n", s.claiming("old", 1, 1)...)
			s.claiming("new", 5, 1)
			test.edit(s, slice)
			assert.Len(t, strings.Fields(onExisting(s.planAll())["n"]), test.want)
		})
	}
}

func TestAPodWithAnAllocatedClaimGoesToItsDevices(t *testing.T) {
	s := deviceScene(t)
	s.addDriverNode("a", "g4dn.xlarge")
	s.addDriverNode("b", "g4dn.xlarge")
	pod := s.claiming("train", 1, 1)[0]
	scheduleOn(t, &s.Cluster, "b", new(*pod))
	assert.Equal(t, map[string]string{"b": "train-0"}, onExisting(s.planAll()), "the pod's status has yet to name the claim")

	claim := s.Cluster.ResourceClaims[0]
	claim.OwnerReferences, pod.Status.ResourceClaimStatuses = nil, []corev1.PodResourceClaimStatus{{Name: "devices", ResourceClaimName: &claim.Name}}
	assert.Equal(t, map[string]string{"b": "train-0"}, onExisting(s.planUnchecked()))

	claim.Status.Allocation.NodeSelector.NodeSelectorTerms = []corev1.NodeSelectorTerm{{
		MatchExpressions: []corev1.NodeSelectorRequirement{{Key: zoneKey, Operator: corev1.NodeSelectorOpIn, Values: []string{zoneC}}},
	}}
	plan := s.planUnchecked()
	assert.Equal(t, []string{"m5.large", zoneC}, slices.Concat(each(plan, nodeType), each(plan, nodeZone)), "the devices are on the network")
}

func TestPodsThatShareAClaimShareANode(t *testing.T) {
	s := deviceScene(t, "m5.large", "g4dn.xlarge", "g4dn.2xlarge")
	shared := s.sharedClaim()
	pods := slices.Concat(s.add(app("a", 2000), 2, shared), s.add(app("b", 2000), 1, shared))
	plan := s.planAll()
	assert.Equal(t, []string{"a-0 a-1 b-0"}, each(plan, nodePods))
	assert.Equal(t, []string{"g4dn.2xlarge"}, each(plan, nodeType), "one GPU, and the cores of all three")

	s.addDriverNode("idle", "g4dn.2xlarge")
	s.addDriverNode("n", "g4dn.2xlarge")
	scheduleOn(t, &s.Cluster, "n", pods[2])
	assert.Equal(t, map[string]string{"n": "a-0 a-1"}, onExisting(s.planAll()))

	s.Leaving = []string{"n"}
	assert.Equal(t, map[string]string{"idle": "a-0 a-1 b-0"}, onExisting(s.planAll()), "the allocation ends with its node")

	s.Leaving = nil
	s.add(app("c", 2000), 1, shared)
	assert.Equal(t, packing.ReasonDevice, s.onlyReason().Code, "the node is full, and no other has the device")
}

func TestAClaimServesAtMost256Pods(t *testing.T) {
	s := deviceScene(t, "g4dn.16xlarge")
	s.sold("g4dn.16xlarge").Allocatable = lo.Assign(s.sold("g4dn.16xlarge").Allocatable, resources("pods", "500"))
	s.add(app("a", 10), 257, s.sharedClaim())
	assert.Equal(t, "resource claim gpu has the 256 pods that one claim can serve", s.onlyReason().Message)
}

func TestAClassMeetsRequestsForItsExtendedResource(t *testing.T) {
	s := deviceScene(t, "g4dn.12xlarge")
	s.Cluster.DeviceClasses[0].Spec.ExtendedResourceName = new(string(instancetypes.ResourceNVIDIAGPU))
	asking := func(name corev1.ResourceName) fake.Workload {
		return fake.Workload{Name: string(name[:3]), Devices: map[corev1.ResourceName]int64{name: 1}}
	}
	s.addDriverNode("driver", "g4dn.12xlarge")
	s.addNode("plugin", "g4dn.12xlarge", zoneA)
	pods := s.add(asking(instancetypes.ResourceNVIDIAGPU), 8)
	scheduleOn(t, &s.Cluster, "driver", pods[0])
	assert.Empty(t, s.planAll().Nodes, "either kind of node will do")

	s.claiming("claim", 2, 1)
	s.add(asking("deviceclass.resource.kubernetes.io/"+nvidiaClass), 2)
	assert.Len(t, s.planAll().Nodes, 1, "all three draw on the same devices")
	s.claiming("more", 1, 1)
	assert.Len(t, s.planAll().Nodes, 2)
}

func TestALimitCountsTheGPUsOfANodeThatDoesNotAdvertiseThem(t *testing.T) {
	for _, name := range []string{string(instancetypes.ResourceNVIDIAGPU), resourcev1.ResourceDeviceClassPrefix + nvidiaClass} {
		s := deviceScene(t, "g4dn.xlarge")
		s.pool().Limits = resources(name, "2")
		s.addDriverNode("n", "g4dn.xlarge")
		s.claiming("a", 3, 1)
		reason := s.onlyReason()
		assert.Equal(t, packing.ReasonLimit, reason.Code)
		assert.Contains(t, reason.String(), name+": 0 left of 2")
	}
}

func TestALimitCountsTheGPUsOfANodeWhosePluginIsDown(t *testing.T) {
	s := newScene(t, "g4dn.xlarge")
	s.pool().Limits = resources(string(instancetypes.ResourceNVIDIAGPU), "2")
	s.addDriverNode("n", "g4dn.xlarge")
	s.Cluster.ResourceSlices = nil
	s.add(fake.Workload{Devices: map[corev1.ResourceName]int64{instancetypes.ResourceNVIDIAGPU: 1}}, 2)
	assert.Len(t, s.plan().Nodes, 1)
	assert.Equal(t, packing.ReasonLimit, s.onlyReason().Code)
}

func TestALimitCountsNoEFAOfANodeThatHasNone(t *testing.T) {
	s := newScene(t, "c5n.18xlarge")
	s.pool().Limits = resources(string(instancetypes.ResourceEFA), "1")
	node := s.addNode("n", "c5n.18xlarge", zoneA)
	node.Labels[instancetypes.LabelNodePool] = s.pool().Name
	delete(node.Status.Capacity, instancetypes.ResourceEFA)
	delete(node.Status.Allocatable, instancetypes.ResourceEFA)
	s.add(fake.Workload{Devices: map[corev1.ResourceName]int64{instancetypes.ResourceEFA: 1}}, 2)
	assert.Len(t, s.plan().Nodes, 1)
}

func TestNewNodesHaveWhatTheCallerSaysOrTheirLikesShow(t *testing.T) {
	s := deviceScene(t, "g4dn.xlarge")
	s.claiming("a", 6, 1)
	assert.Len(t, s.planAll().Nodes, 6, "by the catalog")

	slice := s.addDriverNode("n", "g4dn.xlarge")
	s.Cluster.Nodes[0].Spec.Unschedulable = true
	slice.Spec.Devices = lo.Times(3, func(i int) resourcev1.Device {
		device := *slice.Spec.Devices[0].DeepCopy()
		device.Name, device.Attributes["uuid"] = fmt.Sprint("part-", i), resourcev1.DeviceAttribute{StringValue: new(fmt.Sprint("GPU-", i))}
		return device
	})
	assert.Len(t, s.planAll().Nodes, 2, "by the node")

	s.Options.DeviceTemplates = []packing.DeviceTemplate{
		{Driver: nvidiaClass, Requirements: instancetypes.Requirements{{Key: instancetypes.LabelNodePool, Operator: instancetypes.In, Values: []string{"other"}}}},
		{Driver: nvidiaClass, Devices: slice.Spec.Devices[:2]}, {Driver: nvidiaClass},
	}
	assert.Len(t, s.planAll().Nodes, 3, "by the first template that selects it")

	s.Options.DeviceTemplates, s.Cluster.Pods = nil, nil
	s.claiming("that-one", 1, 1, withCEL("device.attributes['gpu.nvidia.com'].uuid == 'GPU-1'"))
	assert.Equal(t, packing.ReasonDevice, s.onlyReason().Code, "no new node has the very same device")
}

func TestAPoolThatRunsTheDevicePluginIsNotBoughtForClaims(t *testing.T) {
	s := deviceScene(t, "g4dn.xlarge")
	s.addNode("n", "g4dn.xlarge", zoneA).Labels[instancetypes.LabelNodePool] = "general"
	s.addPool("claims", -1, "g4dn.xlarge")
	s.claiming("a", 1, 1)
	assert.Equal(t, []string{"claims"}, each(s.planAll(), nodePool))
}

func pluginUser() fake.Workload {
	return fake.Workload{Name: "legacy", MilliCPU: 100, Devices: map[corev1.ResourceName]int64{instancetypes.ResourceNVIDIAGPU: 1}}
}

func TestAPoolThatRunsTheDriverIsNotBoughtForTheDevicePlugin(t *testing.T) {
	s := deviceScene(t, "g4dn.xlarge", "g5.xlarge")
	s.addDriverNode("n", "g4dn.xlarge")
	s.add(pluginUser(), 2)
	plan := s.planUnchecked()
	require.Len(t, plan.Unschedulable, 2)
	assert.Equal(t, "pool general: 2 types, 2 with the DRA driver gpu.nvidia.com in place of the device plugin", plan.Unschedulable[0].Reason.String())

	s.addPool("plugins", -1, "g4dn.xlarge")
	assert.Equal(t, []string{"plugins", "plugins"}, each(s.planAll(), nodePool))

	s.Options.DeviceTemplates = []packing.DeviceTemplate{{Driver: nvidiaClass}}
	assert.Equal(t, []string{"general", "general"}, each(s.planAll(), nodePool), "the caller knows better")

	s.Options.DeviceTemplates = nil
	s.addNode("plugin", "g4dn.xlarge", zoneA).Labels[instancetypes.LabelNodePool] = "general"
	assert.Equal(t, []string{"general"}, each(s.planAll(), nodePool), "the pool has nodes of both kinds")
}

func TestAPodOfTheDevicePluginIsNotMovedToAYoungNodeWithTheDriver(t *testing.T) {
	s := deviceScene(t, "g4dn.xlarge")
	s.addDriverNode("driver", "g4dn.xlarge")
	s.addNode("plugin", "g4dn.xlarge", zoneA).Labels[instancetypes.LabelNodePool] = "general"
	pod := s.add(pluginUser(), 1)[0]
	*pod, s.Now, s.Leaving = *fake.Bind(pod, "plugin"), sceneStart, []string{"plugin"}
	plan := s.planUnchecked()
	assert.Empty(t, onExisting(plan))
	assert.Len(t, plan.Nodes, 1)
}

func TestOneNodeThatIsDividedDoesNotSpeakForItsType(t *testing.T) {
	s := deviceScene(t, "g4dn.xlarge")
	part := resourcev1.Device{Attributes: map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{"type": {StringValue: new("mig")}}}
	s.addDriverNode("divided", "g4dn.xlarge").Spec.Devices = []resourcev1.Device{part, part}
	s.addDriverNode("a", "g4dn.xlarge")
	s.addDriverNode("b", "g4dn.xlarge")
	s.claiming("whole", 3, 1)
	assert.Len(t, s.planUnchecked().Nodes, 1)
}

func TestABootingNodeIsExpectedToPublish(t *testing.T) {
	s := deviceScene(t)
	slice := s.addDriverNode("n", "g4dn.12xlarge")
	slice.Spec.Devices, slice.Spec.Pool.ResourceSliceCount = slice.Spec.Devices[:1], 2
	s.claiming("a", 4, 1)
	assert.Len(t, s.planAll().Nodes, 4, "an old node has had its time")
	s.Now = sceneStart
	assert.Empty(t, s.planAll().Nodes)
	s.Opened = []string{"n"}
	assert.Len(t, s.planUnchecked().Nodes, 4, "an opened node is taken as it is")
}

func TestClaimsThatCannotBeMetSayWhy(t *testing.T) {
	other := func(edit func(*resourcev1.ResourceSliceSpec)) func(*scene) {
		return func(s *scene) {
			s.claiming("a", 1, 1, withCEL("device.attributes['gpu.nvidia.com'].architecture == 'Other'"))
			spec := &s.addDriverNode("n", "g4dn.xlarge").Spec
			spec.Devices[0].Attributes["architecture"] = resourcev1.DeviceAttribute{StringValue: new("Other")}
			edit(spec)
		}
	}
	claim := func(count int64, edits ...claimEdit) func(*scene) {
		return func(s *scene) { s.claiming("a", 1, count, edits...) }
	}
	for want, test := range map[string]struct {
		code packing.ReasonCode
		add  func(*scene)
	}{
		"pool general: 4 types, 4 without 5 devices of class gpu.nvidia.com": {packing.ReasonDevice, claim(5)},
		"4 without 2 devices of class gpu.nvidia.com with one a.io/root":     {packing.ReasonDevice, claim(2, withOne("a.io/root"))},
		"without 1 selected device of class gpu.nvidia.com (a selector fails on what is known of new nodes: no such key: brand)": {
			packing.ReasonDevice, claim(1, withCEL("device.attributes['gpu.nvidia.com'].brand == 'Tesla'")),
		},
		`resource claim template a: request devices-0: the selector "1 < 2" is not supported without a CEL evaluator`: {packing.ReasonUnsupported, claim(1, withCEL("1 < 2"))},
		`device class "tpu" does not exist`: {packing.ReasonDevice, claim(1, ofClass("tpu"))},
		"All under a constraint":            {packing.ReasonUnsupported, claim(1, exactly(allDevices), withOne("a.io/root"))},
		"or in firstAvailable is not supported": {packing.ReasonUnsupported, claim(1, func(c *resourcev1.DeviceClaim) {
			c.Requests[0] = resourcev1.DeviceRequest{FirstAvailable: []resourcev1.DeviceSubRequest{{DeviceClassName: nvidiaClass, AllocationMode: "All"}}}
		})},
		`a constraint names the request "typo", which does not exist`: {packing.ReasonDevice, claim(2, withOne("a.io/root"), func(c *resourcev1.DeviceClaim) {
			c.Constraints[0].Requests = []string{"devices-0", "typo"}
		})},
		`device class gpu.nvidia.com, which stands for nvidia.com/gpu: the selector "1 < 2" is not supported`: {packing.ReasonUnsupported, func(s *scene) {
			spec := &s.Cluster.DeviceClasses[0].Spec
			spec.ExtendedResourceName, spec.Selectors[0].CEL.Expression = new(string(instancetypes.ResourceNVIDIAGPU)), "1 < 2"
			s.add(pluginUser(), 1)
		}},
		"count is negative":                           {packing.ReasonDevice, claim(-1)},
		"it asks for over 32 devices":                 {packing.ReasonDevice, claim(1 << 40)},
		`allocationMode "all" is not supported`:       {packing.ReasonUnsupported, claim(1, exactly(func(r *resourcev1.ExactDeviceRequest) { r.AllocationMode = "all" }))},
		"must have one of exactly and firstAvailable": {packing.ReasonDevice, claim(1, func(c *resourcev1.DeviceClaim) { c.Requests[0].Exactly = nil })},
		"a constraint without matchAttribute":         {packing.ReasonUnsupported, claim(1, func(c *resourcev1.DeviceClaim) { c.Constraints = []resourcev1.DeviceConstraint{{}} })},
		"resource claim template a does not exist":    {packing.ReasonDevice, func(s *scene) { s.claiming("a", 1, 1); s.Cluster.ResourceClaimTemplates = nil }},
		"resource claim gpu does not exist":           {packing.ReasonDevice, func(s *scene) { s.add(app("a", 1), 1, s.sharedClaim()); s.Cluster.ResourceClaims = nil }},
		"resource claim gpu is being deleted": {packing.ReasonDevice, func(s *scene) {
			s.add(app("a", 1), 1, s.sharedClaim())
			s.Cluster.ResourceClaims[0].DeletionTimestamp = &metav1.Time{}
		}},
		`"" must have one of resourceClaimName and resourceClaimTemplateName`: {packing.ReasonDevice, func(s *scene) {
			s.add(app("a", 1), 1)[0].Spec.ResourceClaims = []corev1.PodResourceClaim{{}}
		}},
		"that belong to no one node is not supported": {packing.ReasonUnsupported, other(func(spec *resourcev1.ResourceSliceSpec) { spec.NodeName, spec.AllNodes = nil, new(true) })},
		"allow multiple allocations is not supported": {packing.ReasonUnsupported, other(func(spec *resourcev1.ResourceSliceSpec) { spec.Devices[0].AllowMultipleAllocations = new(true) })},
	} {
		s := deviceScene(t)
		test.add(s)
		reason := s.onlyReason()
		assert.Contains(t, reason.String(), want)
		assert.Equal(t, test.code, reason.Code, want)
	}
}

// matcherFunc cannot be compared, which a cache must not mind.
type matcherFunc func(expression string, device *resourcev1.Device) bool

func (f matcherFunc) MatchDevice(expression, _ string, device *resourcev1.Device) (bool, error) {
	return f(expression, device), nil
}

func TestTheCallersMatcherEvaluatesEverySelector(t *testing.T) {
	s := deviceScene(t)
	s.Cache = &packing.Cache{}
	s.claiming("a", 1, 1, withCEL("the right one"))
	for architecture, want := range map[string]string{"Ampere": "g5.xlarge", "Turing": "g4dn.xlarge"} {
		s.Options.DeviceMatcher = matcherFunc(func(expression string, device *resourcev1.Device) bool {
			return expression != "the right one" || *device.Attributes["architecture"].StringValue == architecture
		})
		assert.Equal(t, []string{want}, each(s.planAll(), nodeType))
	}
}

func TestAHopelessSearchForDevicesEnds(t *testing.T) {
	s := deviceScene(t, "m5.large")
	s.Options.DeviceTemplates = []packing.DeviceTemplate{{Driver: neuronClass, Devices: make([]resourcev1.Device, 48)}}
	pod := s.claiming("a", 1, 25, ofClass(neuronClass))[0]
	pod.Spec.ResourceClaims = append(pod.Spec.ResourceClaims, corev1.PodResourceClaim{Name: "again", ResourceClaimTemplateName: new("a")})
	assert.Equal(t, packing.ReasonDevice, s.onlyReason().Code)
}

func TestBadDeviceTemplatesAreErrors(t *testing.T) {
	for want, template := range map[string]packing.DeviceTemplate{
		"it has no Driver":     {},
		"the limit is 1024":    {Driver: "a", Devices: make([]resourcev1.Device, 1025)},
		"operator":             {Driver: "a", Requirements: instancetypes.Requirements{{Key: "a", Operator: "Near"}}},
		"depends on more than": {Driver: "a", Requirements: instancetypes.Requirements{{Key: zoneKey, Operator: instancetypes.Exists}}},
	} {
		_, err := packing.Pack(t.Context(), packing.Input{Options: packing.Options{DeviceTemplates: []packing.DeviceTemplate{template}}})
		require.ErrorContains(t, err, "DeviceTemplates[0]")
		assert.ErrorContains(t, err, want)
	}
}

func TestOneNodeTeachesTheOtherTypesOfItsModel(t *testing.T) {
	s := deviceScene(t)
	device := &s.addDriverNode("n", "g4dn.xlarge").Spec.Devices[0]
	device.Attributes["brand"], device.Attributes["a.io/root"] = resourcev1.DeviceAttribute{StringValue: new("Tesla")}, resourcev1.DeviceAttribute{IntValue: new(int64(1))}
	s.claiming("a", 1, 4, withCEL("device.attributes['gpu.nvidia.com'].brand == 'Tesla'"))
	s.claiming("b", 1, 4, withOne("a.io/root"))
	plan := s.planUnchecked()
	assert.Equal(t, []string{"a-0"}, each(plan, nodePods), "where a GPU sits is no trait of its model")

	device.ConsumesCounters = []resourcev1.DeviceCounterConsumption{{CounterSet: "gpu-0"}}
	plan = s.planUnchecked()
	assert.Empty(t, plan.Nodes, "the pool's driver divides its GPUs")
	assert.Equal(t, packing.ReasonUnsupported, plan.Unschedulable[0].Reason.Code)
}

func TestOneNodeThatLostAGPUSaysNothingOfItsType(t *testing.T) {
	s := deviceScene(t)
	s.claiming("a", 1, 4)
	short := func(name string) {
		slice := s.addDriverNode(name, "g4dn.12xlarge")
		slice.Spec.Devices = slice.Spec.Devices[1:]
	}
	short("first")
	assert.Len(t, s.planAll().Nodes, 1)
	short("second")
	assert.Equal(t, packing.ReasonDevice, s.onlyReason().Code)
}

func TestAGangThatClaimsDevicesIsPlacedWholeOrNotAtAll(t *testing.T) {
	s := deviceScene(t, "g4dn.12xlarge")
	s.claiming("train", 4, 2)
	s.Gangs = []packing.Gang{{Name: "train", MinCount: 4, TopologyKey: zoneKey, Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "train"}}}}
	assert.Len(t, s.planAll().Nodes, 2)
	s.pool().Limits = resources("nodes", "1")
	assert.Empty(t, s.plan().Nodes)
}
