package fakecluster_test

import (
	"context"
	"fmt"

	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/fake/fakecluster"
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
