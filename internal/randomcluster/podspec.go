package randomcluster

import (
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
)

func (g *generator) podSpec(app, namespace string) corev1.PodSpec {
	spec := corev1.PodSpec{Containers: []corev1.Container{g.container("main", app)}, Affinity: &corev1.Affinity{}}
	switch {
	case g.sometimes(windows, 30):
		spec.NodeSelector = map[string]string{corev1.LabelOSStable: "windows"}
		addLimit(&spec, instancetypes.ResourceWindowsAddress, "1")
	case g.sometimes(richRequests, 60):
		g.enrichRequests(&spec, namespace)
	}
	if g.sometimes(admission, 20) {
		spec.RuntimeClassName = new(sandboxRuntime)
	}
	if g.sometimes(priorities, 60) {
		spec.PriorityClassName = oneOf(g, "low", "high")
	}
	if g.sometimes(taints, 60) {
		spec.Tolerations = []corev1.Toleration{oneOf(g,
			corev1.Toleration{Operator: corev1.TolerationOpExists},
			corev1.Toleration{Key: dedicatedTaint, Operator: corev1.TolerationOpExists},
			corev1.Toleration{Key: dedicatedTaint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule},
			corev1.Toleration{Key: dedicatedTaint, Value: oneOf(g, "a", "b")})}
	}
	if g.sometimes(ports, 35) {
		g.addPort(&spec)
	}
	g.addNodeRules(&spec)
	g.addPodRules(&spec, app)
	if *spec.Affinity == (corev1.Affinity{}) {
		spec.Affinity = nil
	}
	return spec
}

func (g *generator) container(name, image string) corev1.Container {
	container := corev1.Container{Name: name, Image: image}
	// Some sizes fill a node to the last millicore, and some miss by one.
	amounts := resources("cpu", oneOf(g, "100m", "250m", "450m", "500m", "900m", "950m", "951m", "1", "1300m", "1900m", "3"),
		"memory", oneOf(g, "128Mi", "500M", "1Gi", "1750Mi", "3Gi", "7Gi"))
	switch {
	case g.sometimes(admission, 30):
		container.Resources.Limits = amounts
	case g.chance(92):
		container.Resources.Requests = amounts
	}
	return container
}

func (g *generator) enrichRequests(spec *corev1.PodSpec, namespace string) {
	switch g.random.IntN(6) {
	case 0:
		addLimit(spec, instancetypes.ResourceNVIDIAGPU, oneOf(g, "1", "1", "2"))
	case 1:
		spec.Containers[0].Resources = corev1.ResourceRequirements{Requests: resources("cpu", "200m")}
		addLimit(spec, hugePages, oneOf(g, "128Mi", "512Mi"))
	case 2:
		addLimit(spec, corev1.ResourceEphemeralStorage, oneOf(g, "5Gi", "9Gi"))
	case 3:
		if amounts := resources("cpu", oneOf(g, "950m", "2"), "memory", "2Gi"); namespace != limitedNamespace {
			spec.Containers[0].Resources = corev1.ResourceRequirements{Requests: oneOf(g, nil, resources("cpu", "100m"))}
			spec.Resources = &corev1.ResourceRequirements{Requests: amounts}
			if g.sometimes(admission, 50) {
				spec.Resources = &corev1.ResourceRequirements{Limits: amounts}
			}
		}
	default:
		for i := range g.between(1, 3) {
			container := g.container(fmt.Sprintf("init-%d", i), "init")
			if g.chance(50) {
				container.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
			}
			spec.InitContainers = append(spec.InitContainers, container)
		}
	}
}

func addLimit(spec *corev1.PodSpec, name corev1.ResourceName, amount string) {
	limits := resources(string(name), amount)
	maps.Copy(limits, spec.Containers[0].Resources.Limits)
	spec.Containers[0].Resources.Limits = limits
}

func (g *generator) addPort(spec *corev1.PodSpec) {
	number := oneOf[int32](g, 80, 80, 443)
	port := corev1.ContainerPort{ContainerPort: number, HostPort: number,
		Protocol: oneOf(g, "", corev1.ProtocolTCP, corev1.ProtocolUDP), HostIP: oneOf(g, "", "", "0.0.0.0", "127.0.0.1", "127.0.0.2")}
	if g.sometimes(admission, 40) {
		spec.HostNetwork, port.HostPort = true, 0
	}
	holder := &spec.Containers[0]
	if len(spec.InitContainers) > 0 {
		holder = &spec.InitContainers[0]
	}
	holder.Ports = append(holder.Ports, port)
}

func (g *generator) addNodeRules(spec *corev1.PodSpec) {
	if spec.NodeSelector == nil && (g.sometimes(selectors, 25) || g.sometimes(customLabels, 15)) {
		spec.NodeSelector = oneOf(g,
			map[string]string{corev1.LabelArchStable: oneOf(g, "amd64", "arm64")},
			map[string]string{oneOf(g, corev1.LabelTopologyZone, ebsZoneLabel): oneOf(g, zones()...)},
			map[string]string{instancetypes.LabelNodePool: oneOf(g, g.in.Pools...).Name})
		if g.sometimes(customLabels, 60) {
			spec.NodeSelector = map[string]string{rackLabel: oneOf(g, racks()...)}
		}
	}
	var rules corev1.NodeAffinity
	if g.sometimes(selectors, 45) {
		required := &corev1.NodeSelector{}
		for range oneOf(g, 1, 1, 2) {
			required.NodeSelectorTerms = append(required.NodeSelectorTerms, g.nodeTerm())
		}
		rules.RequiredDuringSchedulingIgnoredDuringExecution, spec.Affinity.NodeAffinity = required, &rules
	}
	for g.sometimes(preferences, 30) {
		rules.PreferredDuringSchedulingIgnoredDuringExecution = append(rules.PreferredDuringSchedulingIgnoredDuringExecution,
			corev1.PreferredSchedulingTerm{Weight: int32(g.between(1, 100)), Preference: g.nodeTerm()})
		spec.Affinity.NodeAffinity = &rules
	}
}

func (g *generator) nodeTerm() corev1.NodeSelectorTerm {
	var term corev1.NodeSelectorTerm
	for range oneOf(g, 1, 1, 2) {
		term.MatchExpressions = append(term.MatchExpressions, g.nodeExpression())
	}
	if nodes := g.in.Cluster.Nodes; len(nodes) > 0 && g.chance(20) {
		key, operator, name := "metadata.name", oneOf(g, corev1.NodeSelectorOpIn, corev1.NodeSelectorOpNotIn), oneOf(g, nodes...).Name
		if g.chance(50) {
			term.MatchFields = []corev1.NodeSelectorRequirement{{Key: key, Operator: operator, Values: []string{name}}}
		} else {
			term.MatchExpressions[0] = corev1.NodeSelectorRequirement{Key: corev1.LabelHostname, Operator: operator, Values: []string{name}}
		}
	}
	return term
}

func (g *generator) nodeExpression() corev1.NodeSelectorRequirement {
	among := func(key string, values ...string) corev1.NodeSelectorRequirement {
		return corev1.NodeSelectorRequirement{Key: key, Operator: oneOf(g, corev1.NodeSelectorOpIn, corev1.NodeSelectorOpNotIn), Values: values}
	}
	if g.sometimes(customLabels, 35) {
		return oneOf(g, among(rackLabel, someOf(g, racks()...)...), among(tierLabel, "gold"), corev1.NodeSelectorRequirement{
			Key: oneOf(g, rackLabel, tierLabel), Operator: oneOf(g, corev1.NodeSelectorOpExists, corev1.NodeSelectorOpDoesNotExist),
		})
	}
	if g.sometimes(markets, 20) {
		return among(instancetypes.LabelCapacityType, oneOf(g, "spot", "on-demand"))
	}
	return oneOf(g,
		among(oneOf(g, corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone, ebsZoneLabel), someOf(g, zones()[:2]...)...),
		among(instancetypes.LabelZoneID, "az2"),
		among(oneOf(g, corev1.LabelArchStable, betaArchLabel), oneOf(g, "amd64", "arm64")),
		among(instancetypes.LabelFamily, someOf(g, "c", "cg", "m", "t")...),
		among(oneOf(g, corev1.LabelInstanceTypeStable, corev1.LabelInstanceType), someOf(g, "c.04", "m.08", "mg.02", "metal.32")...),
		corev1.NodeSelectorRequirement{Key: instancetypes.LabelCPU, Operator: oneOf(g, corev1.NodeSelectorOpGt, corev1.NodeSelectorOpLt), Values: []string{oneOf(g, "2", "8")}},
	)
}
