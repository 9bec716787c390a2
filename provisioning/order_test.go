package provisioning_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/provisioning"
)

func TestANodeStaysHeldWhileOthersGetTheirPods(t *testing.T) {
	w := newWorld(t, provisioning.Options{HandOver: true})
	w.add(web(8000), 2)
	w.step()
	w.step()
	binds := w.provision().Actions.Bind
	require.Len(t, binds, 2)
	w.carryOut(provisioning.Actions{Bind: binds[:1]})
	assert.Empty(t, w.step().Actions.UpdateNodes)
	assert.Len(t, w.step().Actions.UpdateNodes, 2)
}

func TestTheRoomOfAPodThatMayBeBoundGoesToNoOther(t *testing.T) {
	w := newWorld(t, provisioning.Options{HandOver: true})
	w.add(web(8000), 1)
	w.step()
	w.step()
	require.Len(t, w.provision().Actions.Bind, 1)
	// The snapshot lacks the binding, and the pod now seems not to fit.
	w.pods = append(w.pods, fake.Bind(fake.Workload{Name: "squatter", MilliCPU: 100}.Pods(1)[0], w.nodes[0].Name))
	w.add(fake.Workload{Name: "late", MilliCPU: 1000}, 1)
	assert.Empty(t, w.provision().Actions.Bind)
}
