package scheduling_test

import (
	"fmt"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/fleetpack/fleetpack/internal/plancheck"
	"github.com/fleetpack/fleetpack/packing"
)

// replay submits a world's pods in order, and returns the scheduler's first refusal.
func (r *rig) replay(in packing.Input, w *plancheck.World) error {
	r.load(in, w)
	for _, step := range w.Steps {
		if v := r.ask(in, w, step.Pod, step.Host.Node.Name); v.pod.Spec.NodeName != step.Host.Node.Name {
			return fmt.Errorf("pod %s on %s: %s", step.Pod.Name, step.Host, v.refusal)
		}
		before := len(w.Volumes)
		w.Bind(step.Pod, step.Host)
		r.provision(w, w.Volumes[before:])
	}
	return nil
}

// ask offers a pod for a node, or for none. On the way it holds the checker to
// the real components: the two must agree on the pod's requests, and on every node.
func (r *rig) ask(in packing.Input, w *plancheck.World, pod *corev1.Pod, node string) verdict {
	var expected []string
	refusals := map[string]error{}
	for _, host := range w.Hosts {
		if refusals[host.Node.Name] = w.Refusal(pod, host); refusals[host.Node.Name] == nil {
			expected = append(expected, host.Node.Name)
		}
	}
	slices.Sort(expected)

	fresh := r.submittable(w, pod)
	v := r.offer(fresh, node, expected)
	// The scheduler hears of nodes, volumes and pods on separate watches, so one may lag.
	lags := func() bool {
		return !slices.Equal(v.feasible, expected) || slices.Contains(expected, node) && v.pod.Spec.NodeName != node
	}
	for pause := 10 * time.Millisecond; lags() && pause < 10*time.Second; pause *= 2 {
		time.Sleep(pause)
		v = r.offer(fresh, node, expected)
	}
	require.Equal(r.t, expected, v.feasible, "the nodes for pod %s\nchecker: %v\nscheduler: %s", pod.Name, refusals, v.refusal)

	want, got := plancheck.Requests(plancheck.Admit(pod, in.Cluster)), plancheck.Requests(v.pod)
	require.True(r.t, equality.Semantic.DeepEqual(want, got), "pod %s: the checker admits %v, the API server %v", pod.Name, want, got)
	return v
}
