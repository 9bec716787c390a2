package provisioning_test

import (
	"context"
	"fmt"
	"log"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

// Spot is sold out, so the same call goes on to on-demand. The next round counts
// the node that is on its way, and buys nothing.
func Example() {
	ctx := context.Background()
	cloud, err := fake.NewCloud(fake.Options{})
	if err != nil {
		log.Fatal(err)
	}
	cloud.NoCapacity(cloudprovider.Scope{CapacityType: instancetypes.Spot})

	provisioner, err := provisioning.New(cloud, cloud, provisioning.Options{
		Owner:      cloudprovider.Owner{Cluster: "demo"},
		FirstStart: true, // Leave this out in an operator, which may be restarted.
	})
	if err != nil {
		log.Fatal(err)
	}
	snapshot := provisioning.Snapshot{
		Cluster: packing.Cluster{Pods: fake.Workload{MilliCPU: 500, MemoryMiB: 512}.Pods(3)},
		Pools:   []packing.Pool{{Name: "general", NodeClass: "default"}},
	}
	for round := 1; round <= 2; round++ {
		result, err := provisioner.Provision(ctx, snapshot)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("round %d launched %d\n", round, len(result.Launched))
		for _, launched := range result.Launched {
			fmt.Printf("  %s, for %d pods\n", launched.Instance.CapacityType, len(launched.Planned.Pods))
		}
	}
	// Output:
	// round 1 launched 1
	//   on-demand, for 3 pods
	// round 2 launched 0
}

// exampleProvisioner returns a provisioner on a new cloud, and a snapshot with one pool.
func exampleProvisioner(options provisioning.Options) (*provisioning.Provisioner, *fake.Cloud, provisioning.Snapshot) {
	cloud, err := fake.NewCloud(fake.Options{})
	if err != nil {
		log.Fatal(err)
	}
	options.Owner, options.FirstStart = cloudprovider.Owner{Cluster: "demo"}, true
	provisioner, err := provisioning.New(cloud, cloud, options)
	if err != nil {
		log.Fatal(err)
	}
	return provisioner, cloud, provisioning.Snapshot{Pools: []packing.Pool{{Name: "general", NodeClass: "default"}}}
}

// A held node is labelled, then gets its pods, and then is opened. Here the
// "client" edits the snapshot, as a unit test of an operator would.
func Example_handOver() {
	ctx := context.Background()
	provisioner, cloud, snapshot := exampleProvisioner(provisioning.Options{HandOver: true})
	cluster := &snapshot.Cluster
	cluster.Pods, snapshot.Now = fake.Workload{Name: "web", MilliCPU: 500}.Pods(1), time.Now()

	for range 4 {
		result, err := provisioner.Provision(ctx, snapshot)
		if err != nil {
			log.Fatal(err)
		}
		if len(result.Launched) > 0 {
			cluster.Nodes = []*corev1.Node{cloud.Machines()[0].Node(fake.Ready, snapshot.Now)}
			fmt.Println("launch")
		}
		for _, update := range result.Actions.UpdateNodes {
			cluster.Nodes[0] = update.New
			fmt.Println("update the node; taints:", len(update.New.Spec.Taints))
		}
		for _, binding := range result.Actions.Bind {
			cluster.Pods[0] = fake.Bind(binding.Pod, binding.NodeName)
			fmt.Println("bind", binding.Pod.Name)
		}
		snapshot.Now = result.Next
	}
	// Output:
	// launch
	// update the node; taints: 1
	// bind web-0
	// update the node; taints: 0
}

// Two arm64 nodes are kept warm under a key, and then released.
func Example_ensure() {
	ctx := context.Background()
	provisioner, _, snapshot := exampleProvisioner(provisioning.Options{})

	snapshot.Ensure = []packing.NodeRequest{{
		Name:  "warm-builders",
		Count: 2,
		Requirements: instancetypes.Requirements{
			{Key: corev1.LabelArchStable, Operator: instancetypes.In, Values: []string{"arm64"}},
		},
	}}
	result, err := provisioner.Provision(ctx, snapshot)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(result.Launched), result.Launched[0].Instance.Architecture)

	snapshot.Ensure[0].Count = 0
	if result, err = provisioner.Provision(ctx, snapshot); err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(result.Actions.Terminate), result.Actions.Terminate[0].Reason)
	// Output:
	// 2 arm64
	// 2 Released
}

func ExampleProvisioner_Plan() {
	ctx := context.Background()
	provisioner, _, snapshot := exampleProvisioner(provisioning.Options{})
	snapshot.Cluster.Pods = fake.Workload{MilliCPU: 1000, OnePerNode: true}.Pods(2)

	plan, err := provisioner.Plan(ctx, snapshot)
	if err != nil {
		log.Fatal(err)
	}
	if plan.MaxCost > 10*instancetypes.Dollar {
		plan.Nodes = nil // Veto them all, or leave some out.
	}
	result, err := provisioner.Launch(ctx, snapshot, plan)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(result.Launched), "launched")
	// Output: 2 launched
}

func ExampleControllerAffinity() {
	affinity := provisioning.ControllerAffinity(cloudprovider.Owner{Cluster: "prod"})
	for _, rule := range affinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0].MatchExpressions {
		fmt.Println(rule.Key, rule.Operator, rule.Values)
	}
	// Output:
	// kubernetes.io/os In [linux]
	// fleetpack.io/owner NotIn [default.prod]
}
