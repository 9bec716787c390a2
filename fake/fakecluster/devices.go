package fakecluster

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/fake/internal/scheduler"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/allocator"
)

// withoutPlugins returns the report of a node that runs DRA drivers in place of device plugins.
func withoutPlugins(report *corev1.Node) *corev1.Node {
	report = report.DeepCopy()
	for _, name := range []corev1.ResourceName{instancetypes.ResourceNVIDIAGPU, instancetypes.ResourceNeuron, instancetypes.ResourceNeuronCore} {
		delete(report.Status.Capacity, name)
		delete(report.Status.Allocatable, name)
	}
	return report
}

// runDriver publishes the machine's devices, once, when its node has been ready for long enough.
func (c *Cluster) runDriver(k *kubelet, machine fake.Machine) {
	if len(c.DeviceClasses) > 0 && !k.published && ready(k.report) && c.Now().Sub(k.reportedAt) >= c.DriverStartup {
		k.published, c.ResourceSlices = true, slices.Concat(c.ResourceSlices, machine.ResourceSlices())
	}
}

func (c *Cluster) addClaimTemplate(template *resourcev1.ResourceClaimTemplate) {
	if template != nil && !slices.ContainsFunc(c.ResourceClaimTemplates, func(other *resourcev1.ResourceClaimTemplate) bool {
		return other.Name == template.Name && scheduler.Namespace(other) == template.Namespace
	}) {
		c.ResourceClaimTemplates = append(slices.Clip(c.ResourceClaimTemplates), template)
	}
}

func (c *Cluster) dropSlices(nodeName string) {
	c.ResourceSlices = slices.DeleteFunc(slices.Clone(c.ResourceSlices), func(slice *resourcev1.ResourceSlice) bool {
		return slice.Spec.NodeName != nil && *slice.Spec.NodeName == nodeName
	})
}

// releaseClaims frees the devices of the pods that have finished or gone.
func (c *Cluster) releaseClaims() {
	if len(c.ResourceClaims) == 0 {
		return
	}
	live := map[types.UID]bool{}
	for _, pod := range c.Pods {
		live[pod.UID] = !scheduler.Finished(pod)
	}
	for _, claim := range c.ResourceClaims {
		for _, user := range claim.Status.ReservedFor {
			if user.Resource == "pods" && !live[user.UID] {
				c.ResourceClaims = allocator.Release(c.ResourceClaims, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: claim.Namespace, Name: user.Name, UID: user.UID}})
			}
		}
	}
}
