package packing_test

import (
	"context"
	"fmt"
	"log"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/packing"
)

func ExampleScaleDown() {
	cluster := newEstate()
	cluster.node("idle", "medium")
	cluster.node("roomy", "large", 1500)
	cluster.node("builder", "small")
	cluster.pod("builder", fake.Workload{Name: "build", MilliCPU: 1000}).OwnerReferences[0].Kind = "Job"
	ctx, input := context.Background(), cluster.Input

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
	// idle is Empty and saves $0.18/h
	// roomy is Underutilized and saves $0.22/h
	// builder stays: pod default/build-2 runs to completion
}
