package fakecluster_test

import (
	"slices"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/fake/fakecluster"
	"github.com/fleetpack/fleetpack/internal/plancheck"
	"github.com/fleetpack/fleetpack/internal/randomcluster"
	"github.com/fleetpack/fleetpack/packing"
)

// The plan checker shares no code with the scheduler.
func TestTheSchedulerAgreesWithThePlanChecker(t *testing.T) {
	placed, refused := 0, 0
	for seed := range uint64(150) {
		in := randomcluster.New(seed)
		plan, err := packing.Pack(t.Context(), in)
		require.NoError(t, err)
		world := plancheck.NewWorld(in, plan, plancheck.FirstChoices)
		for _, step := range world.Steps {
			if len(step.Pod.Spec.Volumes)+len(step.Pod.Spec.ResourceClaims) == 0 && step.Pod.Spec.NodeName == "" {
				c := &fakecluster.Cluster{Cluster: packing.Cluster{Namespaces: in.Cluster.Namespaces}}
				for _, host := range world.Hosts {
					node := host.Node.DeepCopy()
					node.Status.Conditions = nil // The checker goes by taints alone.
					c.Nodes = append(c.Nodes, node)
					for _, pod := range host.Pods {
						c.Pods = append(c.Pods, settled(pod, node.Name))
					}
				}
				pod := plancheck.Admit(step.Pod, in.Cluster)
				for _, host := range world.Hosts {
					want := world.Refusal(step.Pod, host)
					require.Equal(t, want == nil, takes(c, pod, host.Node.Name), "seed %d: pod %s on %s: the checker says %v", seed, pod.Name, host, want)
					placed, refused = placed+lo.Ternary(want == nil, 1, 0), refused+lo.Ternary(want == nil, 0, 1)
				}
			}
			world.Bind(step.Pod, step.Host)
		}
	}
	require.Greater(t, min(placed, refused), 1000)
}

// settled returns a pod that stays on the node, whatever its taints.
func settled(pod *corev1.Pod, nodeName string) *corev1.Pod {
	pod = new(*pod)
	pod.Spec.NodeName, pod.Spec.Tolerations, pod.OwnerReferences = nodeName, []corev1.Toleration{{Operator: corev1.TolerationOpExists}}, nil
	if pod.DeletionTimestamp != nil {
		pod.DeletionTimestamp = new(metav1.Unix(1e10, 0))
	}
	return pod
}

// takes reports whether the pod is scheduled when all other nodes are full.
func takes(like *fakecluster.Cluster, pod *corev1.Pod, nodeName string) bool {
	c := &fakecluster.Cluster{Cluster: like.Cluster}
	c.Pods = append(slices.Clip(c.Pods), pod)
	c.Nodes = lo.Map(c.Nodes, func(node *corev1.Node, _ int) *corev1.Node {
		if node = new(*node); node.Name != nodeName {
			node.Status.Allocatable = nil
		}
		return node
	})
	c.Advance(0)
	return len(c.Pending()) == 0
}
