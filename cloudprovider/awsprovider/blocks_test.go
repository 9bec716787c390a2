package awsprovider_test

import (
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake/fakeaws"
	"github.com/fleetpack/fleetpack/instancetypes"
)

// block reserves m5.large for a day, from some time after now.
func (r *rig) block(count int32, after time.Duration) string {
	return r.reserve(count, func(c *ec2types.CapacityReservation) {
		c.ReservationType, c.StartDate, c.EndDate = "capacity-block", aws.Time(r.now().Add(after)), aws.Time(r.now().Add(after+24*time.Hour))
	})
}

func interruptible(c *ec2types.CapacityReservation) { c.Interruptible = aws.Bool(true) }

func TestABlockFromItsPurchaseToItsEnd(t *testing.T) {
	r := newRig(t)
	id := r.block(2, time.Hour)
	o := r.operate("reserved")
	o.addPod("train").Spec.NodeSelector = map[string]string{instancetypes.LabelReservationType: "capacity-block"}
	waiting := o.round().Unschedulable
	require.Len(t, waiting, 1)
	assert.Contains(t, waiting[0].Reason.String(), "capacity block "+id+" starts at 2026-09-01T01:00:00Z")
	assert.Zero(t, r.calls(fakeaws.CreateFleet))

	r.advance(time.Hour)
	require.Len(t, o.round().Launched, 1)
	assert.Nil(t, r.lastFleet().OnDemandOptions)
	instance := r.restart().list()[0]
	assert.Equal(t, instancetypes.Reserved, instance.CapacityType)
	assert.Equal(t, instancetypes.CapacityBlock, instance.ReservationKind)
	assert.Equal(t, time.Date(2026, 9, 2, 0, 30, 0, 0, time.UTC), instance.ReclaimAt.UTC())

	r.advance(instance.ReclaimAt.Sub(r.now()) - 21*time.Minute)
	assert.False(t, r.reserved()[0].Unavailable)
	r.advance(time.Minute)
	assert.Equal(t, "capacity block "+id+" ends at 2026-09-02T01:00:00Z", r.reserved()[0].UnavailableReason)
	r.advance(20*time.Minute - time.Second)
	assert.Len(t, r.running(), 1)
	r.advance(time.Second)
	assert.Empty(t, r.running(), "EC2 takes it at the time that was announced")
}

func TestABlockComesBeforeOnDemand(t *testing.T) {
	r := newRig(t)
	r.block(1, 0)
	o := r.operate("reserved", "on-demand")
	o.addPod("first")
	o.addPod("second")
	o.round()
	assert.ElementsMatch(t, []instancetypes.CapacityType{instancetypes.Reserved, onDemand},
		lo.Map(r.list(), func(i cloudprovider.Instance, _ int) instancetypes.CapacityType { return i.CapacityType }))
}

func TestABlockIsFollowedOnceItsClassHasLetGo(t *testing.T) {
	r := newRig(t)
	id := r.block(1, 0)
	r.launch(r.request(1, instancetypes.Reserved, "m5.large"))
	r.options.NodeClasses[0].CapacityReservations = nil
	extended := r.now().Add(48 * time.Hour)
	r.account.PutReservation(ec2types.CapacityReservation{CapacityReservationId: &id, InstanceType: aws.String("m5.large"), ReservationType: "capacity-block", EndDate: &extended})
	assert.Equal(t, extended.Add(-30*time.Minute), r.restart().list()[0].ReclaimAt.UTC())

	r.account.Deny(fakeaws.DescribeCapacityReservations)
	assert.Zero(t, r.restart().list()[0].ReclaimAt, "and listing goes on without the right")
}

func TestAnInterruptibleReservationIsTakenBack(t *testing.T) {
	r := newRig(t)
	id := r.reserve(2, interruptible)
	instance, late := r.launch(r.request(1, instancetypes.Reserved, "m5.large"))[0], r.request(1, instancetypes.Reserved, "m5.large")
	assert.Equal(t, instancetypes.InterruptibleReservation, instance.ReservationKind)

	require.NoError(t, r.account.EndReservation(id))
	notices := lo.Must(r.Interruptions(t.Context()))
	require.Len(t, notices, 1)
	assert.Equal(t, instance.ID, notices[0].InstanceID)
	failure := r.failures(late)[0]
	require.ErrorIs(t, failure, cloudprovider.ErrNoCapacity)
	assert.Equal(t, id, failure.Scope.ReservationID)
	assert.Empty(t, r.reserved())
	r.advance(2 * time.Minute)
	assert.Empty(t, r.running())
}

func TestAFleetTakesOneKindOfReservation(t *testing.T) {
	r := newRig(t)
	first := r.block(1, 0)
	r.reserve(1, func(c *ec2types.CapacityReservation) { c.AvailabilityZone = aws.String(zoneB) })
	r.reserve(5, interruptible)
	assert.Equal(t, first, r.launch(r.request(1, instancetypes.Reserved, "m5.large"))[0].ReservationID)
}

func TestAMinimumInEachMarket(t *testing.T) {
	for name, limit := range map[string]func(*rig) instancetypes.CapacityType{
		"spot": func(r *rig) instancetypes.CapacityType { r.account.LimitCapacity(scope{}, 5); return spot },
		"quota": func(r *rig) instancetypes.CapacityType {
			r.account.LimitVCPUs("m5.large", onDemand, 10)
			return onDemand
		},
		"reservation":   func(r *rig) instancetypes.CapacityType { r.reserve(5, nil); return instancetypes.Reserved },
		"block":         func(r *rig) instancetypes.CapacityType { r.block(5, 0); return instancetypes.Reserved },
		"interruptible": func(r *rig) instancetypes.CapacityType { r.reserve(5, interruptible); return instancetypes.Reserved },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			market := limit(r)
			eight := r.request(8, market, "m5.large")
			eight.MinCount = 8
			failures := r.failures(eight)
			require.Len(t, failures, 1)
			assert.Nil(t, failures[0].Scope)
			assert.Contains(t, failures[0].Message, "8 instances cannot start together")
			assert.Empty(t, r.running())

			// The resend finds the room used up by its own first send.
			five := r.request(5, market, "m5.large")
			five.MinCount = 5
			r.account.LoseReply(fakeaws.CreateFleet)
			require.Error(t, r.unknown(five))
			r.account.Heal()
			r.restart().launch(resent(five))
			assert.Len(t, r.running(), 5)
		})
	}
}

func TestAMinimumFindsTheZoneWithRoom(t *testing.T) {
	r := newRig(t)
	r.account.LimitCapacity(scope{Zone: zoneA}, 5)
	request := r.request(8, onDemand, "m5.large")
	request.MinCount = 8
	for _, instance := range r.launch(request) {
		assert.Equal(t, zoneB, instance.Zone)
	}
	assert.Len(t, r.running(), 8)
}
