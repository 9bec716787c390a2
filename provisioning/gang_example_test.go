package provisioning_test

import (
	"context"
	"fmt"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

// A job needs eight p5.48xlarge in one zone. While only five can be had it gets none, and says why.
func Example_trainingJob() {
	cloud := lo.Must(fake.NewCloud(fake.Options{}))
	provisioner := lo.Must(provisioning.New(cloud, cloud, provisioning.Options{Owner: cloudprovider.Owner{Cluster: "demo"}, FirstStart: true}))
	workers := fake.Workload{Name: "train", Devices: map[corev1.ResourceName]int64{instancetypes.ResourceNVIDIAGPU: 8}}
	snapshot := provisioning.Snapshot{
		Cluster: packing.Cluster{Pods: workers.Pods(8)},
		Gangs: []packing.Gang{{
			Name: "train", MinCount: 8, TopologyKey: corev1.LabelTopologyZone,
			Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "train"}},
		}},
		Pools: []packing.Pool{{Name: "gpu", NodeClass: "default", Requirements: instancetypes.Requirements{
			{Key: corev1.LabelInstanceTypeStable, Operator: instancetypes.In, Values: []string{"p5.48xlarge"}},
			{Key: corev1.LabelTopologyZone, Operator: instancetypes.In, Values: []string{"us-east-1a", "us-east-1b"}},
		}}},
		Now: metav1.Unix(1_893_456_000, 0).Time,
	}
	cloud.LimitCapacity(cloudprovider.Scope{Zone: "us-east-1a"}, 5)
	cloud.NoCapacity(cloudprovider.Scope{Zone: "us-east-1b"})
	result := lo.Must(provisioner.Provision(context.Background(), snapshot))
	fmt.Println(len(cloud.Machines()), "instances:", result.Unschedulable[0].Reason)

	cloud.Heal()
	cloud.LimitCapacity(cloudprovider.Scope{Zone: "us-east-1a"}, 5)
	snapshot.Now = result.Next
	result = lo.Must(provisioner.Provision(context.Background(), snapshot))
	fmt.Println(len(cloud.Machines()), "instances in", result.Launched[0].Instance.Zone)
	// Output:
	// 0 instances: gang default/train needs 8 pods at once; pool gpu: 1 type, 1 without capacity for 8 nodes at once (next try at 2030-01-01T00:01:00Z)
	// 8 instances in us-east-1b
}
