package randomcluster

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/packing"
)

// list is one slice of an input, whatever its elements are.
type list struct {
	length int
	// keep replaces the slice with a new one that has these of its elements.
	keep func(indexes []int)
}

func listOf[S ~[]T, T any](slice *S) list {
	return list{len(*slice), func(indexes []int) {
		var kept S
		for _, i := range indexes {
			kept = append(kept, (*slice)[i])
		}
		*slice = kept
	}}
}

// lists gives in slices and maps of its own, so that changing them leaves other inputs alone.
func lists(in *packing.Input) []list {
	c := &in.Cluster
	in.Pools = slices.Clone(in.Pools)
	all := []list{
		listOf(&c.Pods), listOf(&in.Templates), listOf(&c.DaemonSets), listOf(&in.Launching), listOf(&c.Nodes),
		listOf(&in.Leaving), listOf(&in.NodeRequests), listOf(&c.CSINodes), listOf(&c.PersistentVolumeClaims), listOf(&c.PersistentVolumes),
		listOf(&c.Namespaces), listOf(&c.StorageClasses), listOf(&c.LimitRanges), listOf(&c.RuntimeClasses), listOf(&c.PriorityClasses),
		listOf(&c.ResourceClaims), listOf(&c.ResourceClaimTemplates), listOf(&c.ResourceSlices), listOf(&c.DeviceClasses),
	}
	for i := range in.Pools {
		all = append(all, listOf(&in.Pools[i].Requirements), listOf(&in.Pools[i].Taints), listOf(&in.Pools[i].StartupTaints))
	}
	all = append(all, listOf(&in.Pools))
	in.InstanceTypes = maps.Clone(in.InstanceTypes)
	for _, class := range slices.Sorted(maps.Keys(in.InstanceTypes)) {
		types := slices.Clone(in.InstanceTypes[class])
		in.InstanceTypes[class] = types
		for i := range types {
			all = append(all, listOf(&types[i].Offerings))
		}
		all = append(all, list{len(types), func(indexes []int) {
			listOf(&types).keep(indexes)
			in.InstanceTypes[class] = types
		}})
	}
	return all
}

// Shrink returns a smaller input for which fails is still true.
func Shrink(in packing.Input, fails func(packing.Input) bool) packing.Input {
	for size := 0; size != len(Describe(in)); {
		size = len(Describe(in))
		in = shrinkLists(in, fails)
		in = simplify(in, fails)
	}
	return in
}

func shrinkLists(in packing.Input, fails func(packing.Input) bool) packing.Input {
	// Backwards, since a list comes after those that lie within its elements.
	for l := len(lists(&in)) - 1; l >= 0; l-- {
		l = min(l, len(lists(&in))-1)
		for drop := lists(&in)[l].length - 1; drop >= 0; drop-- {
			smaller := in
			before := lists(&smaller)
			var indexes []int
			for i := range before[l].length {
				if i != drop {
					indexes = append(indexes, i)
				}
			}
			if before[l].keep(indexes); isCoherent(smaller) && fails(smaller) {
				in = smaller
				l -= len(before) - len(lists(&in))
			}
		}
	}
	return in
}

// isCoherent reports whether nodes still have their pools, and pods their nodes and classes.
func isCoherent(in packing.Input) bool {
	hasPool := func(name string) bool {
		return name == "" || slices.ContainsFunc(in.Pools, func(p packing.Pool) bool { return p.Name == name })
	}
	hasNode := func(name string) bool {
		return name == "" || slices.ContainsFunc(in.Cluster.Nodes, func(n *corev1.Node) bool { return n.Name == name })
	}
	return !slices.ContainsFunc(in.Launching, func(n packing.LaunchingNode) bool { return !hasPool(n.Pool) }) &&
		!slices.ContainsFunc(in.NodeRequests, func(r packing.NodeRequest) bool { return !hasPool(r.Pool) }) &&
		!slices.ContainsFunc(in.Cluster.Pods, func(p *corev1.Pod) bool { return !hasNode(p.Spec.NodeName) || !hasNode(p.Status.NominatedNodeName) }) &&
		!slices.ContainsFunc(podSpecs(&in), func(spec *corev1.PodSpec) bool {
			return spec.RuntimeClassName != nil && len(in.Cluster.RuntimeClasses) == 0 ||
				spec.PriorityClassName != "" && len(in.Cluster.PriorityClasses) < len(Fixtures().PriorityClasses)
		})
}

// podSpecs gives in pods and templates of its own, and returns their specs.
func podSpecs(in *packing.Input) []*corev1.PodSpec {
	var specs []*corev1.PodSpec
	in.Cluster.Pods, in.Templates = slices.Clone(in.Cluster.Pods), slices.Clone(in.Templates)
	for i, pod := range in.Cluster.Pods {
		in.Cluster.Pods[i] = pod.DeepCopy()
		specs = append(specs, &in.Cluster.Pods[i].Spec)
	}
	for i := range in.Templates {
		in.Templates[i].Template = *in.Templates[i].Template.DeepCopy()
		specs = append(specs, &in.Templates[i].Template.Spec)
	}
	return specs
}

func simplify(in packing.Input, fails func(packing.Input) bool) packing.Input {
	try := func(change func(*packing.Input)) {
		simpler := in
		simpler.Pools, simpler.Templates = slices.Clone(in.Pools), slices.Clone(in.Templates)
		if change(&simpler); fails(simpler) {
			in = simpler
		}
	}
	try(func(in *packing.Input) { in.Options = packing.Options{} })
	for i := range in.Pools {
		try(func(in *packing.Input) { in.Pools[i].Limits = nil })
		try(func(in *packing.Input) { in.Pools[i].Labels = nil })
		try(func(in *packing.Input) { in.Pools[i].MaxPremiumPercent = nil })
		try(func(in *packing.Input) { in.Pools[i].Weight = 0 })
	}
	for i := range in.Templates {
		try(func(in *packing.Input) { in.Templates[i].Count = max(1, in.Templates[i].Count-1) })
	}
	for _, simplification := range specSimplifications() {
		for i := range len(in.Cluster.Pods) + len(in.Templates) {
			try(func(in *packing.Input) { simplification(podSpecs(in)[i]) })
		}
	}
	return in
}

func specSimplifications() []func(*corev1.PodSpec) {
	inAffinity := func(change func(*corev1.Affinity)) func(*corev1.PodSpec) {
		return func(s *corev1.PodSpec) {
			if s.Affinity != nil {
				change(s.Affinity)
			}
		}
	}
	return []func(*corev1.PodSpec){
		func(s *corev1.PodSpec) { s.Affinity = nil },
		inAffinity(func(a *corev1.Affinity) { a.NodeAffinity = nil }),
		inAffinity(func(a *corev1.Affinity) { a.PodAffinity = nil }),
		inAffinity(func(a *corev1.Affinity) { a.PodAntiAffinity = nil }),
		func(s *corev1.PodSpec) {
			s.TopologySpreadConstraints = s.TopologySpreadConstraints[min(1, len(s.TopologySpreadConstraints)):]
		},
		func(s *corev1.PodSpec) {
			s.TopologySpreadConstraints = s.TopologySpreadConstraints[:min(1, len(s.TopologySpreadConstraints))]
		},
		func(s *corev1.PodSpec) { s.NodeSelector = nil },
		func(s *corev1.PodSpec) { s.Tolerations = nil },
		func(s *corev1.PodSpec) { s.Volumes = nil },
		func(s *corev1.PodSpec) { s.InitContainers, s.Resources = nil, nil },
		func(s *corev1.PodSpec) { s.RuntimeClassName, s.Overhead = nil, nil },
		func(s *corev1.PodSpec) { s.PriorityClassName, s.Priority = "", nil },
		func(s *corev1.PodSpec) { s.Containers[0].Ports, s.HostNetwork = nil, false },
		func(s *corev1.PodSpec) { s.Containers[0].Resources = corev1.ResourceRequirements{} },
	}
}
