package awsprovider_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

// operator runs a Provisioner on the rig, with one pool.
type operator struct {
	*rig
	provisioner *provisioning.Provisioner
	snapshot    provisioning.Snapshot
}

func (r *rig) operate(markets ...string) *operator {
	pool := packing.Pool{Name: "general", NodeClass: "default", Requirements: instancetypes.Requirements{
		{Key: instancetypes.LabelCapacityType, Operator: instancetypes.In, Values: markets},
	}}
	return &operator{
		rig: r, snapshot: provisioning.Snapshot{Pools: []packing.Pool{pool}},
		provisioner: lo.Must(provisioning.New(r, r, provisioning.Options{Owner: owner, FirstStart: true})),
	}
}

func (o *operator) addPod(name string) *corev1.Pod {
	pod := fake.Workload{Name: name, MilliCPU: 1000, MemoryMiB: 512}.Pods(1)[0]
	o.snapshot.Cluster.Pods = append(o.snapshot.Cluster.Pods, pod)
	return pod
}

func (o *operator) round() provisioning.Result {
	o.t.Helper()
	o.advance(time.Second)
	o.snapshot.Now = o.now()
	result, err := o.provisioner.Provision(o.t.Context(), o.snapshot)
	require.NoError(o.t, err)
	return result
}

func TestForbiddenAcceleratorsDoNotStallOtherPods(t *testing.T) {
	o := newRig(t).operate("on-demand")
	o.account.FailOfferings(scope{InstanceType: "g4dn.xlarge"}, "UnauthorizedOperation")
	o.addPod("train").Spec.Containers[0].Resources.Requests[instancetypes.ResourceNVIDIAGPU] = resource.MustParse("1")
	require.Len(t, o.round().Failed, 1)
	o.addPod("web")
	require.Len(t, o.round().Launched, 1)
}

func TestNodeThatFallsIntoAnOpenReservationStaysOnDemand(t *testing.T) {
	r := newRig(t).with(func(class *amis.NodeClass) {
		class.SecurityGroups = nil
		class.LaunchTemplates = []amis.CustomTemplate{{Name: "mine", Architectures: []instancetypes.Architecture{instancetypes.AMD64}}}
	})
	require.NoError(t, r.account.Prepare(r.options.NodeClasses...))
	r.account.PutReservation(ec2types.CapacityReservation{
		InstanceType: aws.String("m5.large"), TotalInstanceCount: aws.Int32(10), InstanceMatchCriteria: ec2types.InstanceMatchCriteriaOpen,
	})
	o := r.operate("on-demand")
	o.addPod("web").Spec.NodeSelector = map[string]string{instancetypes.LabelCapacityType: "on-demand", corev1.LabelTopologyZone: zoneA}
	for range 5 {
		o.round()
	}
	require.Len(t, r.running(), 1)
}

func TestForbiddenTypeDoesNotStallAClassThatHasLaunched(t *testing.T) {
	o := newRig(t).operate("on-demand")
	o.launch(o.request(1, onDemand))
	o.account.FailOfferings(scope{InstanceType: "m5.2xlarge"}, "UnauthorizedOperation")
	o.addPod("pinned").Spec.NodeSelector = map[string]string{corev1.LabelInstanceTypeStable: "m5.2xlarge"}
	require.Len(t, o.round().Failed, 1)
	o.addPod("web")
	require.Len(t, o.round().Launched, 1)
}

func TestPoolWithTooMuchUserDataDoesNotStallItsClass(t *testing.T) {
	o := newRig(t).operate("on-demand")
	wordy := o.snapshot.Pools[0]
	wordy.Name, wordy.Labels = "wordy", map[string]string{}
	for i := range 200 {
		wordy.Labels[fmt.Sprintf("key-%050d", i)] = strings.Repeat("v", 60)
	}
	o.snapshot.Pools = append(o.snapshot.Pools, wordy)
	o.addPod("stuck").Spec.NodeSelector = map[string]string{instancetypes.LabelNodePool: "wordy"}
	failed := o.round().Failed
	require.Len(t, failed, 1)
	require.ErrorIs(t, failed[0].Err, amis.ErrUserDataTooLarge)
	o.addPod("web")
	require.Len(t, o.round().Launched, 1)
}
