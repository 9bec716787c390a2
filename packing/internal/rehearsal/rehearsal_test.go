package rehearsal_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/packing/internal/rehearsal"
)

func TestStranded(t *testing.T) {
	host := func(free int64) rehearsal.Host {
		size := rehearsal.Size{MilliCPU: 8000, Memory: 1 << 30, Pods: 10}
		return rehearsal.Host{Node: &corev1.Node{}, Allocatable: size, Used: rehearsal.Size{MilliCPU: 8000 - free}}
	}
	guest := func(milliCPU int64, planned int) rehearsal.Guest {
		pod := fake.Workload{MilliCPU: milliCPU}.Pods(1)[0]
		return rehearsal.Guest{Pod: pod, Size: rehearsal.Requests(pod), Planned: planned}
	}
	guests := []rehearsal.Guest{guest(3000, 0), guest(1000, 1)}
	assert.Same(t, guests[0].Pod, rehearsal.Stranded([]rehearsal.Host{host(3000), host(1000)}, guests))
	assert.Nil(t, rehearsal.Stranded([]rehearsal.Host{host(4000), host(1000)}, guests))

	hosts := []rehearsal.Host{host(3000), host(1000)}
	hosts[0].Node.Spec.Taints = []corev1.Taint{{Key: "big", Effect: corev1.TaintEffectNoSchedule}}
	assert.Nil(t, rehearsal.Stranded(hosts, guests), "the small pod cannot take a gap that it does not tolerate")

	hosts[0] = host(3000)
	guests[1].Pod.Spec.NodeSelector = map[string]string{"size": "small"}
	assert.Nil(t, rehearsal.Stranded(hosts, guests), "nor one that it does not select")
}

func TestShare(t *testing.T) {
	total := rehearsal.Size{MilliCPU: 4000, Memory: 1 << 40, Pods: 100}
	assert.EqualValues(t, rehearsal.Whole/2, total.Minus(rehearsal.Size{MilliCPU: 3000, Memory: 1 << 39, Pods: 99}).Share(total))
}
