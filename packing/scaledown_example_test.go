package packing_test

import (
	"context"
	"fmt"
	"log"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

func ExampleScaleDown() {
	ctx := context.Background()
	catalog, err := instancetypes.Snapshot("us-east-1")
	if err != nil {
		log.Fatal(err)
	}
	types, err := catalog.Resolve(instancetypes.Settings{})
	if err != nil {
		log.Fatal(err)
	}
	input := packing.Input{
		Pools:         []packing.Pool{{Name: "general", NodeClass: "default"}},
		InstanceTypes: map[string][]instancetypes.InstanceType{"default": types},
		Now:           time.Now(),
	}
	for _, name := range []string{"builder", "idle"} {
		input.Cluster.Nodes = append(input.Cluster.Nodes, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
			instancetypes.LabelNodePool: "general", instancetypes.LabelCapacityType: "on-demand",
			corev1.LabelInstanceTypeStable: "m5.large", corev1.LabelTopologyZone: "us-east-1a",
		}}})
	}
	build := fake.Bind(fake.Workload{Name: "build"}.Pods(1)[0], "builder")
	build.Spec.RestartPolicy = corev1.RestartPolicyNever
	input.Cluster.Pods = []*corev1.Pod{build}

	plan, err := packing.ScaleDown(ctx, packing.ScaleDownInput{Input: input})
	if err != nil {
		log.Fatal(err)
	}
	for _, proposal := range plan.Proposals {
		fmt.Println(proposal.Nodes[0].Name, "is", proposal.Reason, "and saves", proposal.Saving)
	}
	for _, kept := range plan.Kept {
		fmt.Println(kept.Name, "stays:", kept.Blockers[0].Message)
	}
	// Output:
	// idle is Empty and saves $0.096/h
	// builder stays: pod default/build-0 runs to completion
}
