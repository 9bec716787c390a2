package awsprovider_test

import (
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake/fakeaws"
)

const maintenanceOfTwo = `{"source":"aws.health","detail-type":"AWS Health Event","time":"soon","detail":{"service":"EC2",
	"eventTypeCategory":"scheduledChange","affectedEntities":[{"entityValue":"i-01"},{"entityValue":"vol-03"},{"entityValue":"i-02"},{"entityValue":"i-01"}]}}`

// harmless are messages that call for no action.
var harmless = []string{
	`{"source":"aws.ec2","detail-type":"EC2 Instance Rebalance Recommendation","detail":{"instance-id":"i-01"}}`,
	`{"source":"aws.ec2","detail-type":"EC2 Instance State-change Notification","detail":{"instance-id":"i-01","state":"running"}}`,
	`{"source":"my.app","detail-type":"EC2 Spot Instance Interruption Warning","detail":{"instance-id":"i-01"}}`,
	`{"source":"aws.ec2","detail-type":"EC2 Spot Instance Interruption Warning","detail":{"instance-id":"*"}}`,
	`{"source":"aws.ec2","detail-type":"EC2 Spot Instance Interruption Warning","detail":"i-01"}`,
	`{"source":"aws.health","detail-type":"AWS Health Event","resources":["i-01"],"detail":{"service":"EC2","eventTypeCategory":"issue"}}`,
	`{"source":"aws.health","detail-type":"AWS Health Event","resources":["i-01"],"detail":{"service":"EC2","eventTypeCategory":"scheduledChange","statusCode":"closed"}}`,
	`null`, `not JSON`, strings.Repeat("[", 20_000),
}

func TestNoticesComeUntilAcknowledged(t *testing.T) {
	r := newRig(t)
	for _, kind := range []cloudprovider.InterruptionKind{
		cloudprovider.InterruptionSpot, cloudprovider.InterruptionReservation, cloudprovider.InterruptionMaintenance, cloudprovider.InterruptionStopped,
	} {
		sent := r.now()
		r.account.Interrupt("i-0abc", kind)
		first := lo.Must(r.Interruptions(t.Context()))
		r.advance(31 * time.Second)
		again := lo.Must(r.Interruptions(t.Context()))
		require.Len(t, again, 1)
		assert.Equal(t, []cloudprovider.Interruption{{Kind: kind, InstanceID: "i-0abc", Time: sent, Receipt: first[0].Receipt}}, first)
		require.NoError(t, r.Acknowledge(t.Context(), append(first, again[0], again[0])))
		assert.Empty(t, r.account.Messages())
	}
}

func TestMessageStaysUntilAllItsInstancesAreHandled(t *testing.T) {
	r := newRig(t)
	r.options.InterruptionQueue = r.account.QueueURL()
	r.account.SendMessage(maintenanceOfTwo)
	notices := lo.Must(r.restart().Interruptions(t.Context()))
	require.Len(t, notices, 2)
	assert.Equal(t, r.now(), notices[0].Time)
	require.NoError(t, r.Acknowledge(t.Context(), notices[:1]))
	assert.Len(t, r.account.Messages(), 1)
	require.NoError(t, r.Acknowledge(t.Context(), notices[1:]))
	assert.Empty(t, r.account.Messages())
	assert.Zero(t, r.calls(fakeaws.GetQueueURL))

	require.NoError(t, r.Preflight(t.Context(), owner))
	r.options.InterruptionQueue += "-gone"
	assert.ErrorContains(t, r.restart().Preflight(t.Context(), owner), "there is no queue")
}

func TestOtherMessagesAreDeleted(t *testing.T) {
	r := newRig(t)
	for _, body := range harmless {
		r.account.SendMessage(body)
		assert.Empty(t, lo.Must(r.Interruptions(t.Context())), body)
		assert.Empty(t, r.account.Messages())
	}
}

func TestQueueErrors(t *testing.T) {
	r := newRig(t)
	r.account.Interrupt("i-01", cloudprovider.InterruptionSpot)
	notices := lo.Must(r.Interruptions(t.Context()))
	r.account.Deny(fakeaws.DeleteMessage)
	require.ErrorContains(t, r.Acknowledge(t.Context(), notices), "not allowed to call sqs:DeleteMessage")
	r.account.Deny(fakeaws.ReceiveMessage)
	_, err := r.Interruptions(t.Context())
	require.ErrorIs(t, err, cloudprovider.ErrPermission)
	for queue, want := range map[string]string{"": "InterruptionQueue is empty", "missing": "queue missing"} {
		r.options.InterruptionQueue = queue
		_, err = r.restart().Interruptions(t.Context())
		require.ErrorContains(t, err, want)
		require.ErrorIs(t, err, cloudprovider.ErrConfiguration)
	}
}

// Whatever a message holds, it is read without an error and leaves the queue.
func FuzzQueueMessage(f *testing.F) {
	for _, body := range append([]string{
		maintenanceOfTwo, "\xb9",
		`{"source":"aws.ec2","detail-type":"EC2 Spot Instance Interruption Warning","time":"2026-09-01T00:00:00Z","detail":{"instance-id":"i-01"}}`,
		`{"source":"aws.health","detail-type":"AWS Health Event","resources":["i-01"],"detail":{"service":"EC2","eventTypeCategory":"scheduledChange"}}`,
	}, harmless...) {
		f.Add(body)
	}
	f.Fuzz(func(t *testing.T, body string) {
		r := newRig(t)
		// SQS takes only Unicode text.
		r.account.SendMessage(strings.ToValidUTF8(body, "\uFFFD"))
		notices, err := r.Interruptions(t.Context())
		require.NoError(t, err)
		for _, notice := range notices {
			assert.Regexp(t, `^i-\w+$`, notice.InstanceID)
			assert.NotEmpty(t, notice.Kind)
			assert.False(t, notice.Time.IsZero())
		}
		require.NoError(t, r.Acknowledge(t.Context(), notices))
		assert.Empty(t, r.account.Messages())
	})
}
