package provisioning_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

// BenchmarkAsking has the cluster of BenchmarkRoundAtRest.
func BenchmarkAsking(b *testing.B) {
	w := newWorld(b, provisioning.Options{ScaleDown: &packing.ScaleDownOptions{}})
	for i := range 5000 {
		w.add(fake.Workload{Name: fmt.Sprint("app", i), MilliCPU: 266}, 30)
	}
	launched := lo.KeyBy(w.provision().Launched, func(l provisioning.Launched) string { return l.Instance.ID })
	w.pods = nil
	for _, m := range w.cloud.Machines() {
		w.nodes = append(w.nodes, m.Node(fake.Ready, w.now))
		for _, pod := range launched[m.Instance.ID].Planned.Pods {
			w.pods = append(w.pods, fake.Bind(pod, m.Instance.HostName))
		}
	}
	for range 3 {
		w.carryOut(w.provision().Actions)
		w.now = w.now.Add(10 * time.Minute)
	}
	b.Run("Status", func(b *testing.B) {
		for b.Loop() {
			w.p.Status()
		}
	})
	b.Run("LowerBound", func(b *testing.B) {
		for b.Loop() {
			b.StopTimer()
			w.now = w.now.Add(10 * time.Minute)
			w.provision()
			b.StartTimer()
			require.Equal(b, len(w.pods), lo.Must(w.p.LowerBound(b.Context())).Pods)
		}
	})
}
