package provisioning_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

// worldAtRest has 5,000 full nodes of 30 pods.
func worldAtRest(b *testing.B) *world {
	b.Helper()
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
	return w
}

// BenchmarkRoundAtRest decides on scale-down in each round, and sees new versions of one pod in a hundred.
func BenchmarkRoundAtRest(b *testing.B) {
	w := worldAtRest(b)
	random := rand.New(rand.NewPCG(1, 1))
	for b.Loop() {
		b.StopTimer()
		for range len(w.pods) / 100 {
			pod := &w.pods[random.IntN(len(w.pods))]
			*pod = new(**pod)
		}
		w.now = w.now.Add(10 * time.Second)
		b.StartTimer()
		w.provision()
	}
}
