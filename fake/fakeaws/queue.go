package fakeaws

import (
	"cmp"
	"context"
	"crypto/md5"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/cloudprovider"
)

// maxPollWait keeps a client's loop from spinning, and is too short to slow a test.
const maxPollWait = 100 * time.Millisecond

type queue struct {
	messages []*message
	// arrived is closed, and replaced, to wake the long polls.
	arrived chan struct{}
}

type message struct {
	id, body    string
	receives    int
	hiddenUntil time.Time
}

func (m *message) receipt() string { return fmt.Sprintf("%s#%d", m.id, m.receives) }

type receiveRequest struct {
	QueueURL            string `json:"QueueUrl"`
	MaxNumberOfMessages int
	VisibilityTimeout   int
	WaitTimeSeconds     int
}

// QueueURL returns the URL of the interruption queue.
func (a *Account) QueueURL() string { return endpoint + "/" + accountID + "/" + a.cluster.Name }

// SendMessage puts any text on the interruption queue.
func (a *Account) SendMessage(body string) {
	a.change(func() {
		a.queue.messages = append(a.queue.messages, &message{id: a.newID("message"), body: body})
		close(a.queue.arrived)
		a.queue.arrived = make(chan struct{})
	})
}

// Interrupt puts on the queue the event that EventBridge sends about an instance,
// which keeps running until [Account.Reclaim]. The id is an instance ID or a
// provider ID, and need not be the account's. An unknown kind becomes the
// detail-type of the event.
func (a *Account) Interrupt(id string, kind cloudprovider.InterruptionKind) {
	id = instanceID(id)
	source, detailType := "aws.ec2", string(kind)
	detail := object{"instance-id": id, "instance-action": "terminate"}
	switch kind {
	case cloudprovider.InterruptionSpot:
		detailType = "EC2 Spot Instance Interruption Warning"
	case cloudprovider.InterruptionReservation:
		detailType = "EC2 Capacity Reservation Instance Interruption Warning"
	case cloudprovider.InterruptionRebalance:
		detailType, detail = "EC2 Instance Rebalance Recommendation", object{"instance-id": id}
	case cloudprovider.InterruptionStopped:
		detailType, detail = "EC2 Instance State-change Notification", object{"instance-id": id, "state": "stopping"}
	case cloudprovider.InterruptionMaintenance:
		source, detailType = "aws.health", "AWS Health Event"
		detail = object{
			"service": "EC2", "eventTypeCategory": "scheduledChange", "eventTypeCode": "AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED",
			"affectedEntities": []object{{"entityValue": id}},
		}
	}
	var eventID string
	a.change(func() { eventID = a.newID("event") })
	event, _ := json.Marshal(object{ // Maps of strings always encode.
		"version": "0", "id": eventID, "source": source, "detail-type": detailType, "detail": detail,
		"account": accountID, "region": a.region, "time": a.now().UTC().Format(time.RFC3339),
		"resources": []string{a.arn("ec2", "instance/"+id)},
	})
	a.SendMessage(string(event))
}

// Messages returns the bodies of the messages that nobody has deleted, oldest first.
func (a *Account) Messages() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return lo.Map(a.queue.messages, func(m *message, _ int) string { return m.body })
}

// PendingNotices counts the messages that a receive would get now. It does not wait,
// and is not a recorded call.
func (a *Account) PendingNotices() int {
	now := a.now()
	a.mu.Lock()
	defer a.mu.Unlock()
	return lo.CountBy(a.queue.messages, func(m *message) bool { return !now.Before(m.hiddenUntil) })
}

// afterLongPoll waits a little for a message, outside the lock, if the request asks to.
func afterLongPoll(receive operation) operation {
	return func(ctx context.Context, a *Account, x *exchange) ([]byte, error) {
		var in receiveRequest
		if json.Unmarshal(x.body, &in) != nil || in.WaitTimeSeconds <= 0 {
			return receive(ctx, a, x)
		}
		now := a.now()
		a.mu.Lock()
		ready := slices.ContainsFunc(a.queue.messages, func(m *message) bool { return !now.Before(m.hiddenUntil) })
		arrived := a.queue.arrived
		a.mu.Unlock()
		if !ready {
			select {
			case <-ctx.Done():
				return nil, ctx.Err()
			case <-arrived:
			case <-time.After(maxPollWait):
			}
		}
		return receive(ctx, a, x)
	}
}

func checkQueue(exists bool) error {
	if !exists {
		return refusal("QueueDoesNotExist", "The specified queue does not exist.")
	}
	return nil
}

func (a *Account) getQueueURL(_ *exchange, in *struct{ QueueName string }) (*object, error) {
	return &object{"QueueUrl": a.QueueURL()}, checkQueue(in.QueueName == a.cluster.Name)
}

func (a *Account) receiveMessage(x *exchange, in *receiveRequest) (*object, error) {
	if err := checkQueue(in.QueueURL == a.QueueURL()); err != nil {
		return nil, err
	}
	if in.MaxNumberOfMessages < 0 || in.MaxNumberOfMessages > 10 || in.WaitTimeSeconds < 0 || in.WaitTimeSeconds > 20 {
		return nil, invalidValue("MaxNumberOfMessages must be from 1 to 10, and WaitTimeSeconds from 0 to 20")
	}
	received := []object{}
	for _, m := range a.queue.messages {
		if len(received) < max(in.MaxNumberOfMessages, 1) && !x.At.Before(m.hiddenUntil) {
			m.receives++
			m.hiddenUntil = x.At.Add(time.Duration(cmp.Or(in.VisibilityTimeout, 30)) * time.Second)
			received = append(received, object{
				"MessageId": m.id, "ReceiptHandle": m.receipt(), "Body": m.body, "MD5OfBody": fmt.Sprintf("%x", md5.Sum([]byte(m.body))),
			})
		}
	}
	return &object{"Messages": received}, nil
}

// deleteMessage, like SQS, accepts the handle of an earlier receive but may keep the message.
func (a *Account) deleteMessage(_ *exchange, in *struct{ QueueURL, ReceiptHandle string }) (*object, error) {
	if err := checkQueue(in.QueueURL == a.QueueURL()); err != nil {
		return nil, err
	}
	if !strings.HasPrefix(in.ReceiptHandle, "message-") || !strings.Contains(in.ReceiptHandle, "#") {
		return nil, refusal("ReceiptHandleIsInvalid", "The input receipt handle %q is not valid.", in.ReceiptHandle)
	}
	a.queue.messages = slices.DeleteFunc(a.queue.messages, func(m *message) bool { return m.receipt() == in.ReceiptHandle })
	return &object{}, nil
}
