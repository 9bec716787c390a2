package main

import (
	"math/rand/v2"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

// workload is a seeded kind of cluster. The same seed gives the same pods.
type workload struct {
	name string
	pods int
	// next invents one application.
	next func(random) app
}

func workloads() []workload {
	return []workload{
		{"burst", 50, func(r random) app { return service(r, 8) }},
		{"ci-jobs", 2000, ciJob},
		{"services", 5000, func(r random) app { return service(r, 120) }},
		{"constrained", 5000, constrained},
		{"all-different", 2000, oneOfAKind},
		{"gpu", 4000, training},
		{"scale", 100_000, func(r random) app { return service(r, 600) }},
	}
}

func workloadNames() string {
	var names []string
	for _, w := range workloads() {
		names = append(names, w.name)
	}
	return strings.Join(names, ",")
}

func (w workload) generate(seed rand.Source) packing.Input {
	r := random{rand.New(seed)}
	input := packing.Input{Pools: []packing.Pool{generalPool()}, Cluster: packing.Cluster{DaemonSets: daemonSets()}}
	needsGPUs := false
	for number := 0; len(input.Cluster.Pods) < w.pods; number++ {
		a := w.next(r)
		a.replicas = min(a.replicas, w.pods-len(input.Cluster.Pods))
		input.Cluster.Pods = append(input.Cluster.Pods, a.pods(number)...)
		needsGPUs = needsGPUs || a.gpus > 0
	}
	if needsGPUs {
		input.Pools = append(input.Pools, gpuPool())
	}
	return input
}

type random struct{ *rand.Rand }

func (r random) oneOf(values ...int) int { return values[r.IntN(len(values))] }

func (r random) percent(chance int) bool { return r.IntN(100) < chance }

// skewed is from 1 to most and usually small, as the sizes of real deployments are.
func (r random) skewed(most int) int { return 1 + r.IntN(1+r.IntN(1+r.IntN(most))) + r.IntN(1+most/8) }

// sized picks a round CPU request, and from 1 to 8 GiB of memory for each core.
func sized(r random, replicas int, millicores ...int) app {
	cpu := r.oneOf(millicores...)
	return app{replicas: replicas, millicores: cpu, memoryMiB: max(cpu*r.oneOf(1, 2, 2, 4, 4, 8)*1024/1000, 64)}
}

// service is a deployment. Some have amd64 images only, and some spread out.
func service(r random, replicas int) app {
	a := sized(r, r.skewed(replicas), 50, 100, 100, 250, 250, 500, 500, 1000, 2000, 4000)
	a.amd64 = r.percent(45)
	a.spreadZones = r.percent(30)
	a.apart = a.replicas <= 12 && r.percent(30)
	return a
}

// ciJob is a batch of large, short-lived pods with no placement rules.
func ciJob(r random) app {
	a := sized(r, r.skewed(80), 500, 1000, 2000, 2000, 3000, 4000, 6000, 7000, 14_000)
	a.amd64 = r.percent(85)
	return a
}

// constrained nearly always has a rule on zones or hosts.
func constrained(r random) app {
	a := sized(r, r.skewed(90), 100, 250, 250, 500, 500, 1000, 2000)
	switch r.IntN(6) {
	case 0:
		a.spreadZones = true
	case 1:
		a.spreadHosts = true
	case 2:
		a.apart = true
	case 3:
		a.spreadZones, a.apart = true, true
	case 4:
		a.oneZone = true
	}
	return a
}

// oneOfAKind has requests that an autoscaler tuned, so that no two pods are alike.
func oneOfAKind(r random) app {
	return app{replicas: 1, millicores: 20 + r.skewed(3000), memoryMiB: 50 + r.skewed(9000), amd64: r.percent(40)}
}

// training mixes GPU jobs with the CPU jobs that feed them.
func training(r random) app {
	if r.percent(25) {
		return sized(r, r.skewed(200), 2000, 4000, 8000, 12_000, 24_000)
	}
	gpus := r.oneOf(1, 1, 1, 1, 1, 1, 2, 2, 4, 8)
	cores := gpus * r.oneOf(2, 3, 4, 6, 8, 11)
	return app{replicas: r.skewed(200 / gpus), millicores: cores * 1000, memoryMiB: cores * r.oneOf(2, 3, 4, 6) * 1024, gpus: gpus, amd64: true}
}

const nodeClass = "default"

func in(key string, values ...string) instancetypes.Requirement {
	return instancetypes.Requirement{Key: key, Operator: instancetypes.In, Values: values}
}

func generalPool() packing.Pool {
	return packing.Pool{Name: "general", NodeClass: nodeClass, Requirements: instancetypes.Requirements{
		in(instancetypes.LabelCapacityType, string(instancetypes.OnDemand)),
		in(instancetypes.LabelCategory, "c", "m", "r"),
		{Key: instancetypes.LabelGeneration, Operator: instancetypes.Gt, Values: []string{"4"}},
	}}
}

func gpuPool() packing.Pool {
	return packing.Pool{
		Name: "gpu", NodeClass: nodeClass,
		Requirements: instancetypes.Requirements{
			in(instancetypes.LabelCapacityType, string(instancetypes.OnDemand)),
			in(instancetypes.LabelGPUManufacturer, "nvidia"),
		},
		Taints: []corev1.Taint{{Key: string(instancetypes.ResourceNVIDIAGPU), Effect: corev1.TaintEffectNoSchedule}},
	}
}
