package fakecluster_test

import (
	"slices"
	"testing"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/fake/fakecluster"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

const zone = corev1.LabelTopologyZone

// withNodes returns a cluster with no cloud, and nodes of four CPUs. A node's zone is the first letter of its name.
func withNodes(names ...string) *fakecluster.Cluster {
	c := &fakecluster.Cluster{}
	for _, name := range names {
		addNode(c, name, 4)
	}
	return c
}

func addNode(c *fakecluster.Cluster, name string, cpus int64) {
	size := corev1.ResourceList{
		corev1.ResourceCPU: *resource.NewQuantity(cpus, resource.DecimalSI), corev1.ResourceMemory: resource.MustParse("8Gi"), corev1.ResourcePods: resource.MustParse("10"),
	}
	node := fake.Node(name, &instancetypes.InstanceType{Capacity: size, Allocatable: size}, instancetypes.Offering{Zone: name[:1]}, c.Now())
	c.Nodes = append(c.Nodes, node)
}

// places returns the sorted nodes of an app's pods, with "-" for a pending pod.
func places(c *fakecluster.Cluster, app string) []string {
	return slices.Sorted(slices.Values(lo.FilterMap(c.Pods, func(pod *corev1.Pod, _ int) (string, bool) {
		return lo.CoalesceOrEmpty(pod.Spec.NodeName, "-"), pod.Labels["app"] == app
	})))
}

func podNames(pods []*corev1.Pod) []string {
	return lo.Map(pods, func(pod *corev1.Pod, _ int) string { return pod.Name })
}

func selecting(app string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}
}

func protect(c *fakecluster.Cluster, spec policyv1.PodDisruptionBudgetSpec) {
	spec.Selector = selecting("web")
	c.PodDisruptionBudgets = append(c.PodDisruptionBudgets, &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Name: "web", Generation: 1}, Spec: spec})
}

func web(milliCPU int64) fake.Workload {
	return fake.Workload{Name: "web", MilliCPU: milliCPU, MemoryMiB: 64}
}

func smallCatalog() *instancetypes.Catalog {
	catalog := lo.Must(instancetypes.Snapshot("us-east-1"))
	catalog.Hardware = slices.DeleteFunc(catalog.Hardware, func(h instancetypes.Hardware) bool {
		return !slices.Contains([]string{"m5.large", "m5.xlarge", "m5.2xlarge", "g4dn.xlarge"}, h.Name)
	})
	return catalog
}

// m5large is what an m5.large costs on demand.
const m5large = 96_000 * instancetypes.Price(1)

func onDemand() []packing.Pool {
	return []packing.Pool{{Name: "general", NodeClass: "default", Requirements: instancetypes.Requirements{
		{Key: instancetypes.LabelCapacityType, Operator: instancetypes.In, Values: []string{"on-demand"}},
	}}}
}

func scalingDown() provisioning.Options {
	return provisioning.Options{Owner: cloudprovider.Owner{Cluster: "fake"}, ScaleDown: &packing.ScaleDownOptions{}}
}

// operated returns a cluster on a fake cloud of four types, with a Provisioner.
func operated(t testing.TB, options provisioning.Options) (*fakecluster.Cluster, *fake.Cloud) {
	t.Helper()
	c := &fakecluster.Cluster{Pools: onDemand()}
	cloud := lo.Must(fake.NewCloud(fake.Options{Now: c.Now, Catalog: smallCatalog()}))
	c.Cloud, c.Operator = cloud, lo.Must(provisioning.New(cloud, cloud, options))
	return c, cloud
}
