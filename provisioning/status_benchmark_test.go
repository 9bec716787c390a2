package provisioning_test

import (
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"
)

func BenchmarkAsking(b *testing.B) {
	w := worldAtRest(b)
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
