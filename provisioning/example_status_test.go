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

func ExampleProvisioner_Status() {
	ctx := context.Background()
	provisioner, _, snapshot := exampleProvisioner(provisioning.Options{})
	snapshot.Cluster.Pods = fake.Workload{Name: "web", MilliCPU: 500}.Pods(2)
	if _, err := provisioner.Provision(ctx, snapshot); err != nil {
		log.Fatal(err)
	}

	if _, err := provisioner.LowerBound(ctx); err != nil {
		log.Fatal(err)
	}
	status := provisioner.Status()
	fmt.Println("bill:", status.Bill.Price, "bound:", status.LowerBound.Cost.Price)
	for _, m := range status.Machines {
		for _, blocker := range m.Blockers {
			fmt.Println(m.Phase, m.CapacityType, m.InstanceType, "stays:", blocker.Message)
		}
	}
	for _, pod := range status.Waiting {
		fmt.Println(pod.Name, "waits:", pod.Message)
	}
	// Output:
	// bill: $0.0272/h bound: $0.0272/h
	// Launched spot c6g.large stays: its Node has yet to register
	// web-0 waits: its node is on its way
	// web-1 waits: its node is on its way
}

// The packer and the cloud, with no Provisioner. One request lets the cloud choose either architecture.
func ExampleNewLaunchRequest() {
	ctx := context.Background()
	cloud, err := fake.NewCloud(fake.Options{})
	if err != nil {
		log.Fatal(err)
	}
	types, err := cloud.InstanceTypes(ctx, "default")
	if err != nil {
		log.Fatal(err)
	}
	pool := packing.Pool{Name: "ci", NodeClass: "default", Taints: []corev1.Taint{{Key: "ci", Effect: corev1.TaintEffectNoSchedule}}}
	builds := fake.Workload{MilliCPU: 1000, Tolerations: []corev1.Toleration{{Key: "ci", Operator: corev1.TolerationOpExists}}}
	plan, err := packing.Pack(ctx, packing.Input{
		Cluster:       packing.Cluster{Pods: builds.Pods(3)},
		Pools:         []packing.Pool{pool},
		InstanceTypes: map[string][]instancetypes.InstanceType{"default": types},
	})
	if err != nil {
		log.Fatal(err)
	}

	for _, node := range plan.Nodes {
		request, err := provisioning.NewLaunchRequest(cloudprovider.Owner{Cluster: "demo"}, pool, node)
		if err != nil {
			log.Fatal(err)
		}
		result, err := cloud.Launch(ctx, request)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(len(result.Instances), "instance, tainted", request.Taints[0].ToString())
	}
	// Output: 1 instance, tainted ci:NoSchedule
}

// A request for two workers is provisioned once their nodes are ready. Here the
// "client" edits the snapshot, as a unit test of an operator would.
func ExampleProvisioningRequest() {
	ctx := context.Background()
	provisioner, cloud, snapshot := exampleProvisioner(provisioning.Options{})
	worker := fake.Workload{Name: "worker", MilliCPU: 3000, OnePerNode: true}.DaemonSet().Spec.Template
	snapshot.Now = time.Now()
	snapshot.ProvisioningRequests = []provisioning.ProvisioningRequest{{
		Name:    "train",
		Class:   provisioning.ClassAtomicScaleUp,
		PodSets: []provisioning.PodSet{{Template: &worker, Count: 2}},
	}}

	for range 4 {
		result, err := provisioner.Provision(ctx, snapshot)
		if err != nil {
			log.Fatal(err)
		}
		for _, update := range result.Actions.UpdateRequests {
			snapshot.ProvisioningRequests[0].Conditions = update.Conditions
			last := update.Conditions[len(update.Conditions)-1]
			fmt.Printf("%d nodes, %s=%s: %s\n", len(snapshot.Cluster.Nodes), last.Type, last.Status, last.Message)
		}
		if snapshot.Cluster.Nodes == nil {
			for _, machine := range cloud.Machines() {
				snapshot.Cluster.Nodes = append(snapshot.Cluster.Nodes, machine.Node(fake.Ready, snapshot.Now))
			}
		}
		for i, update := range result.Actions.UpdateNodes {
			snapshot.Cluster.Nodes[i] = update.New
		}
		snapshot.Now = result.Next
	}
	// Output:
	// 0 nodes, Provisioned=False: waiting for the nodes to be ready
	// 2 nodes, Provisioned=True: ready nodes have room for all the pods
}
