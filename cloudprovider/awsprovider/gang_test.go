package awsprovider_test

import (
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/cloudprovider/awsprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/fake/fakeaws"
	"github.com/fleetpack/fleetpack/fake/fakecluster"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

func TestAJobOfEightP5(t *testing.T) {
	const first, second = "us-east-1a", "us-east-1b"
	limit := func(account *fakeaws.Account, inSecond int) {
		account.LimitCapacity(cloudprovider.Scope{Zone: first}, 5)
		account.LimitCapacity(cloudprovider.Scope{Zone: second}, inSecond)
	}
	for name, test := range map[string]struct {
		topologyKey string
		prepare     func(*fakeaws.Account, *amis.NodeClass, time.Time)
		want        map[string]int
	}{
		"eight in another zone": {corev1.LabelTopologyZone, func(a *fakeaws.Account, _ *amis.NodeClass, _ time.Time) { limit(a, 8) }, map[string]int{second: 8}},
		"none elsewhere":        {corev1.LabelTopologyZone, func(a *fakeaws.Account, _ *amis.NodeClass, _ time.Time) { limit(a, 0) }, map[string]int{}},
		"enough only together":  {corev1.LabelTopologyZone, func(a *fakeaws.Account, _ *amis.NodeClass, _ time.Time) { limit(a, 3) }, map[string]int{}},
		"any zones":             {"", func(a *fakeaws.Account, _ *amis.NodeClass, _ time.Time) { limit(a, 3) }, map[string]int{first: 5, second: 3}},
		"lost replies": {corev1.LabelTopologyZone, func(a *fakeaws.Account, _ *amis.NodeClass, _ time.Time) {
			limit(a, 8)
			a.LoseReply(fakeaws.CreateFleet, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12)
		}, map[string]int{second: 8}},
		"a cluster placement group": {"karpenter.k8s.aws/placement-group-id", func(a *fakeaws.Account, class *amis.NodeClass, _ time.Time) {
			limit(a, 8)
			a.PutPlacementGroup(ec2types.PlacementGroup{GroupName: aws.String("training"), Strategy: ec2types.PlacementStrategyCluster})
			class.PlacementGroup = amis.PlacementGroupSelector{Name: "training"}
		}, map[string]int{second: 8}},
		"a capacity block": {corev1.LabelTopologyZone, func(a *fakeaws.Account, class *amis.NodeClass, now time.Time) {
			a.PutReservation(ec2types.CapacityReservation{
				CapacityReservationId: aws.String("cr-0123"), ReservationType: ec2types.CapacityReservationTypeCapacityBlock, InstanceType: aws.String("p5.48xlarge"),
				AvailabilityZone: aws.String(second), TotalInstanceCount: aws.Int32(8), StartDate: &now, EndDate: aws.Time(now.AddDate(0, 0, 1)),
			})
			class.CapacityReservations = []amis.ReservationSelector{{ID: "cr-0123"}}
		}, map[string]int{second: 8}},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := &fakecluster.Cluster{Pools: []packing.Pool{{Name: "gpu", NodeClass: "gpu", Requirements: instancetypes.Requirements{
				{Key: corev1.LabelInstanceTypeStable, Operator: instancetypes.In, Values: []string{"p5.48xlarge"}},
				{Key: corev1.LabelTopologyZone, Operator: instancetypes.In, Values: []string{first, second}},
			}}}}
			account := lo.Must(fakeaws.New(fakeaws.Options{Now: cluster.Now}))
			class := account.NodeClass("gpu", amis.AL2023)
			test.prepare(account, &class, cluster.Now())
			provider := lo.Must(awsprovider.New(account.Config(), awsprovider.Options{Cluster: account.Cluster(), NodeClasses: []amis.NodeClass{class}, Now: cluster.Now}))
			launched := 0
			cluster.Cloud, cluster.Operator = account, lo.Must(provisioning.New(provider, provider, provisioning.Options{
				Owner: cloudprovider.Owner{Cluster: "fake"}, FirstStart: true, HandOver: true,
				OnEvent: func(e provisioning.Event) { launched += lo.Ternary(e.Kind == provisioning.EventLaunched, 1, 0) },
			}))
			cluster.Scale(fake.Workload{Name: "train", Devices: map[corev1.ResourceName]int64{instancetypes.ResourceNVIDIAGPU: 8}}, 8, func(pod *corev1.Pod) {
				pod.Annotations = map[string]string{
					"kueue.x-k8s.io/pod-group-name": "train", "kueue.x-k8s.io/pod-group-total-count": "8", "fleetpack.io/gang-topology-key": test.topologyKey,
				}
			})
			require.NoError(t, cluster.Run(t.Context(), 20*time.Minute))
			assert.Equal(t, test.want, lo.CountValuesBy(cluster.Nodes, func(node *corev1.Node) string { return node.Labels[corev1.LabelTopologyZone] }))
			assert.Len(t, cluster.Pending(), 8-len(cluster.Nodes))
			assert.Len(t, cluster.Nodes, launched, "nothing was bought in vain")
		})
	}
}
