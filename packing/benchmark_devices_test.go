package packing_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

// BenchmarkDeviceClaims plans 3,000 GPU pods beside 500 full nodes, as extended resources and as claims.
func BenchmarkDeviceClaims(b *testing.B) {
	for _, kind := range []string{"resources", "claims"} {
		s := newScene(b)
		add := func(name string, pods int, gpus int64) []*corev1.Pod {
			if kind == "claims" {
				s.Cluster.DeviceClasses = fake.DeviceClasses()
				return s.claiming(name, pods, gpus)
			}
			return s.add(fake.Workload{Name: name, MilliCPU: 100, Devices: map[corev1.ResourceName]int64{instancetypes.ResourceNVIDIAGPU: gpus}}, pods)
		}
		for i, pod := range add("running", 500, 4) {
			if name := fmt.Sprint("node-", i); kind == "claims" {
				s.addDriverNode(name, "g5.12xlarge")
				scheduleOn(b, &s.Cluster, name, pod)
			} else {
				*pod = *fake.Bind(pod, s.addNode(name, "g5.12xlarge", zoneA).Name)
			}
		}
		for _, gpus := range []int64{1, 2, 4} {
			add(fmt.Sprint("needs-", gpus), 1000, gpus)
		}
		b.Run(kind, func(b *testing.B) {
			for b.Loop() {
				plan, err := packing.Pack(b.Context(), s.Input)
				require.NoError(b, err)
				b.ReportMetric(plan.Cost.Dollars(), "$/h")
			}
		})
	}
}
