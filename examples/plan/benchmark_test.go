//go:build linux

package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/examples/plan/internal/testdump"
	"github.com/fleetpack/fleetpack/instancetypes"
)

const benchmarkPools = `
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: general}
spec:
  template:
    metadata: {labels: {workload: general}}
    spec:
      nodeClassRef: {name: default}
      requirements:
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
      - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
      - {key: karpenter.k8s.aws/instance-cpu, operator: Lte, values: ["32"]}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: batch}
spec:
  template:
    metadata: {labels: {workload: batch}}
    spec:
      nodeClassRef: {name: default}
      taints: [{key: batch, effect: NoSchedule}]
      requirements:
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand, spot]}
      - {key: kubernetes.io/arch, operator: In, values: [amd64]}
`

// BenchmarkReport runs the built command on a dump of 1,000 nodes, 30,000 pods and their
// 2,000 daemons, so that the CPU time and the peak memory are those of the command alone.
func BenchmarkReport(b *testing.B) {
	folder := b.TempDir()
	program, dump, pools := filepath.Join(folder, "plan"), filepath.Join(folder, "dump.json"), filepath.Join(folder, "pools.yaml")
	require.NoError(b, exec.CommandContext(b.Context(), "go", "build", "-o", program, ".").Run())
	require.NoError(b, os.WriteFile(pools, []byte(benchmarkPools), 0o600))
	types := lo.Filter(lo.Must(lo.Must(instancetypes.Snapshot("us-east-1")).Resolve(instancetypes.Settings{})), func(t instancetypes.InstanceType, _ int) bool {
		return slices.Contains([]string{"m5.2xlarge", "m5.4xlarge", "c5.4xlarge", "r5.2xlarge", "m6i.4xlarge", "m6i.8xlarge"}, t.Name)
	})
	for _, name := range []string{"NodePools", "NodeGroups"} {
		b.Run(name, func(b *testing.B) {
			shape, args := testdump.Shape{Nodes: 1000, Pods: 30_000, Types: types, NodeGroups: name == "NodeGroups"}, []string{"-o", "json", "-f", dump}
			if !shape.NodeGroups {
				args = append(args, "-f", pools)
			}
			// A few pods that cannot move make every fresh plan take a second attempt.
			cluster := testdump.New(shape)
			for _, pod := range cluster.Pods[len(cluster.Pods)-10:] {
				pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: pod.Spec.NodeName}
			}
			file := lo.Must(os.Create(dump))
			require.NoError(b, testdump.Write(file, cluster))
			require.NoError(b, file.Close())
			for b.Loop() {
				command := exec.CommandContext(b.Context(), program, args...)
				output, err := command.Output()
				require.NoError(b, err)
				out := report{launch: new(launch)}
				require.NoError(b, json.Unmarshal(output, &out))
				require.Equal(b, shape.Pods, out.Report.Pods)
				require.True(b, out.Report.ScaleDown.Rested)
				state := command.ProcessState
				b.ReportMetric((state.UserTime() + state.SystemTime()).Seconds(), "cpu-s/op")
				b.ReportMetric(float64(state.SysUsage().(*syscall.Rusage).Maxrss)/1024, "peak-MiB")
				b.ReportMetric(float64(out.Report.ScaleDown.Decisions), "decisions")
			}
		})
	}
}
