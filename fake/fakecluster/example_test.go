package fakecluster_test

import (
	"context"
	"fmt"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/fake/fakecluster"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

// A workload goes from pending to running, and is scaled down in two steps.
func Example() {
	cluster := &fakecluster.Cluster{Pools: []packing.Pool{{Name: "general", NodeClass: "default"}}}
	cloud := lo.Must(fake.NewCloud(fake.Options{Now: cluster.Now}))
	options := provisioning.Options{Owner: cloudprovider.Owner{Cluster: "test"}, ScaleDown: &packing.ScaleDownOptions{}}
	cluster.Cloud, cluster.Operator = cloud, lo.Must(provisioning.New(cloud, cloud, options))

	for _, replicas := range []int{40, 4, 0} {
		cluster.Scale(fake.Workload{Name: "web", MilliCPU: 1000, MemoryMiB: 2048}, replicas)
		pending := len(cluster.Pending())
		lo.Must0(cluster.Settle(context.Background()))
		fmt.Printf("pending: %d, then running: %d, nodes: %d, bill: %s\n", pending, len(cluster.Pods), len(cluster.Nodes), cluster.Bill())
	}
	// Output:
	// pending: 40, then running: 40, nodes: 1, bill: $0.6528/h
	// pending: 0, then running: 4, nodes: 2, bill: $0.0816/h
	// pending: 0, then running: 0, nodes: 0, bill: $0.00/h
}

// A new image replaces every node, while a fifth of the cloud's calls fail and a
// budget lets one pod go at a time. The operator is restarted halfway.
func ExampleCluster_Run() {
	ctx := context.Background()
	cluster := &fakecluster.Cluster{Pools: []packing.Pool{{Name: "general", NodeClass: "default"}}, PodStartup: 30 * time.Second}
	cloud := lo.Must(fake.NewCloud(fake.Options{Now: cluster.Now}))
	options := provisioning.Options{Owner: cloudprovider.Owner{Cluster: "test"}, ScaleDown: &packing.ScaleDownOptions{}}
	cluster.Cloud, cluster.Operator = cloud, lo.Must(provisioning.New(cloud, cloud, options))

	cluster.Scale(fake.Workload{Name: "db", MilliCPU: 1500, OnePerNode: true}, 3)
	cluster.PodDisruptionBudgets = []*policyv1.PodDisruptionBudget{{
		ObjectMeta: metav1.ObjectMeta{Name: "db"},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}, MinAvailable: new(intstr.FromInt32(2))},
	}}
	lo.Must0(cluster.Settle(ctx))

	old := cluster.Nodes
	cloud.FailRandomly(1, 0.2)
	lo.Must0(cloud.Revise("default", instancetypes.AspectImage))
	_ = cluster.Run(ctx, 3*time.Minute) // Its last round may meet a fault.
	cluster.Operator = lo.Must(provisioning.New(cloud, cloud, options))
	lo.Must0(cluster.Settle(ctx))

	stays := func(node *corev1.Node) bool {
		return lo.ContainsBy(cluster.Nodes, func(now *corev1.Node) bool { return now.Name == node.Name })
	}
	fmt.Println("old nodes:", lo.CountBy(old, stays), "instances:", len(cloud.Machines()))
	// Output: old nodes: 0 instances: 3
}

// A loop of the test's own, which refuses a plan that costs too much.
func ExampleCluster_Apply() {
	ctx := context.Background()
	cluster := &fakecluster.Cluster{Pools: []packing.Pool{{Name: "general", NodeClass: "default"}}}
	cloud := lo.Must(fake.NewCloud(fake.Options{Now: cluster.Now}))
	provisioner := lo.Must(provisioning.New(cloud, cloud, provisioning.Options{Owner: cloudprovider.Owner{Cluster: "test"}}))
	cluster.Cloud = cloud

	for _, replicas := range []int{2, 500} {
		cluster.Scale(fake.Workload{Name: "web", MilliCPU: 1000}, replicas)
		for range 12 {
			cluster.Advance(10 * time.Second)
			snapshot := cluster.Snapshot()
			plan := lo.Must(provisioner.Plan(ctx, snapshot))
			if plan.Cost > instancetypes.Dollar {
				plan.Nodes = nil
			}
			result := lo.Must(provisioner.Launch(ctx, snapshot, plan))
			lo.Must0(cluster.Apply(result.Actions))
			lo.Must0(provisioner.Terminate(ctx, result.Actions.Terminate))
		}
		fmt.Println("all run:", len(cluster.Pending()) == 0)
	}
	// Output:
	// all run: true
	// all run: false
}

func ExampleCluster_Settle() {
	cluster := &fakecluster.Cluster{Pools: []packing.Pool{{Name: "general", NodeClass: "default"}}}
	catalog := lo.Must(instancetypes.Snapshot("us-east-1"))
	catalog.Hardware = lo.Filter(catalog.Hardware, func(h instancetypes.Hardware, _ int) bool { return h.Name == "m5.large" })
	cloud := lo.Must(fake.NewCloud(fake.Options{Now: cluster.Now, Catalog: catalog}))
	cluster.Cloud, cluster.Operator = cloud, lo.Must(provisioning.New(cloud, cloud, provisioning.Options{Owner: cloudprovider.Owner{Cluster: "test"}}))

	cluster.Scale(fake.Workload{Name: "huge", MilliCPU: 4000}, 1)
	fmt.Println(cluster.Settle(context.Background()))
	// Output:
	// fake cluster: the cluster does not settle in 2h0m0s
	//   pod default/huge-0 waits: there is no node; the operator says: pool general: 1 type, 1 too small (cpu: needs 4, largest has 1930m)
}
