package fake_test

import (
	"context"
	"fmt"
	"time"

	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

// An operator's unit test: spot has run out and a reply is lost, yet the pods get
// one node, and no more once it has joined.
func Example() {
	ctx, now := context.Background(), time.Date(2026, time.March, 1, 9, 0, 0, 0, time.UTC)
	cloud := lo.Must(fake.NewCloud(fake.Options{Now: func() time.Time { return now }}))
	cloud.NoCapacity(cloudprovider.Scope{CapacityType: instancetypes.Spot})
	cloud.LoseReply(fake.Launch, 2)

	provisioner := lo.Must(provisioning.New(cloud, cloud, provisioning.Options{
		Owner: cloudprovider.Owner{Cluster: "test"}, FirstStart: true,
	}))
	snapshot := provisioning.Snapshot{
		Pools: []packing.Pool{{Name: "general", NodeClass: "default", Requirements: instancetypes.Requirements{
			{Key: "node.kubernetes.io/instance-type", Operator: instancetypes.In, Values: []string{"m7g.xlarge"}},
		}}},
		Cluster: packing.Cluster{Pods: fake.Workload{Name: "web", MilliCPU: 1000, MemoryMiB: 2048}.Pods(3)},
	}
	round := func() {
		snapshot.Now = now
		lo.Must(provisioner.Provision(ctx, snapshot))
		now = now.Add(time.Minute)
	}

	round()
	round()
	for _, machine := range cloud.Machines() {
		snapshot.Cluster.Nodes = append(snapshot.Cluster.Nodes, machine.Node(fake.Ready, now))
	}
	round()

	for _, machine := range cloud.Machines() {
		fmt.Println(machine.Instance.InstanceType, machine.Instance.CapacityType)
	}
	// Output:
	// m7g.xlarge on-demand
}

func ExampleMachine_Node() {
	cloud := lo.Must(fake.NewCloud(fake.Options{}))
	machine := fake.Machine{Instance: cloudprovider.Instance{ID: "i-1", ProviderID: "other:///i-1", Zone: "us-east-1a"}}
	for _, instanceType := range lo.Must(cloud.InstanceTypes(context.Background(), "default")) {
		if instanceType.Name == "m5.large" {
			machine.InstanceType = &instanceType
		}
	}

	for _, state := range []fake.NodeState{fake.Booting, fake.Ready, fake.Undersized} {
		node := machine.Node(state, time.Now())
		fmt.Println("ready:", node.Status.Conditions[0].Status, "cpu:", node.Status.Allocatable.Cpu())
	}
	// Output:
	// ready: False cpu: 1930m
	// ready: True cpu: 1930m
	// ready: True cpu: 1737m
}

func ExampleWorkload() {
	pods := fake.Workload{Name: "web", MilliCPU: 500, MemoryMiB: 1024, SpreadOver: []string{"topology.kubernetes.io/zone"}}.Pods(2)
	pods[0] = fake.Bind(pods[0], "node-1")

	for _, pod := range pods {
		fmt.Println(pod.Name, pod.Status.Phase, pod.Spec.Containers[0].Resources.Requests.Memory())
	}
	// Output:
	// web-0 Running 1Gi
	// web-1 Pending 1Gi
}
