// Quickstart is the README's program: it plans and launches nodes for some
// pending pods, on a cloud in memory.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

func main() {
	cloud, err := fake.NewCloud(fake.Options{}) // or awsprovider.New
	if err != nil {
		log.Fatal(err)
	}
	options := provisioning.Options{Owner: cloudprovider.Owner{Cluster: "demo"}, FirstStart: true}
	provisioner, err := provisioning.New(cloud, cloud, options)
	if err != nil {
		log.Fatal(err)
	}
	result, err := provisioner.Provision(context.Background(), provisioning.Snapshot{
		Cluster: packing.Cluster{Pods: fake.Workload{MilliCPU: 500, MemoryMiB: 1536}.Pods(15)},
		Pools:   []packing.Pool{{Name: "general", NodeClass: "default"}},
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, node := range result.Launched {
		fmt.Println(node.Instance.InstanceType, node.Price, "for", len(node.Planned.Pods), "pods")
	}
}
