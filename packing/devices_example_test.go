package packing_test

import (
	"context"
	"fmt"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

// Pods that claim GPUs get the cheapest nodes that will publish enough of them.
func ExamplePack_deviceClaims() {
	types := lo.Must(lo.Must(instancetypes.Snapshot("us-east-1")).Resolve(instancetypes.Settings{}))
	pool := packing.Pool{Name: "gpus", NodeClass: "default", Requirements: instancetypes.Requirements{
		{Key: instancetypes.LabelFamily, Operator: instancetypes.In, Values: []string{"g5"}},
		{Key: instancetypes.LabelCapacityType, Operator: instancetypes.In, Values: []string{"on-demand"}},
	}}

	train := fake.Workload{Name: "train", MilliCPU: 4000, Claims: map[string]int64{"gpu.nvidia.com": 2}}
	huge := fake.Workload{Name: "huge", MilliCPU: 4000, Claims: map[string]int64{"gpu.nvidia.com": 16}}
	plan := lo.Must(packing.Pack(context.Background(), packing.Input{
		Cluster: packing.Cluster{
			Pods:                   append(train.Pods(2), huge.Pods(1)...),
			ResourceClaimTemplates: []*resourcev1.ResourceClaimTemplate{train.ResourceClaimTemplate(), huge.ResourceClaimTemplate()},
			DeviceClasses:          fake.DeviceClasses(),
		},
		Pools:         []packing.Pool{pool},
		InstanceTypes: map[string][]instancetypes.InstanceType{"default": types},
	}))

	for _, node := range plan.Nodes {
		fmt.Println(node.InstanceType.Name, lo.Map(node.Pods, func(pod *corev1.Pod, _ int) string { return pod.Name }))
	}
	for _, left := range plan.Unschedulable {
		fmt.Printf("%s: %s\n", left.Pod.Name, left.Reason)
	}
	// Output:
	// g5.12xlarge [train-0 train-1]
	// huge-0: pool gpus: 8 types, 8 without 16 devices of class gpu.nvidia.com
}
