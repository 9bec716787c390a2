package fake

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/fleetpack/fleetpack/cloudprovider"
)

// pollWait keeps a caller's loop from spinning, and is too short to slow a test.
const pollWait = 20 * time.Millisecond

// Interrupt sends a notice about an instance, which keeps running until
// [Cloud.Reclaim]. The id is an instance ID or a provider ID. One that the cloud
// does not know is sent as it is, like a notice about a stranger's instance.
func (c *Cloud) Interrupt(id string, kind cloudprovider.InterruptionKind) {
	now := c.now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if target := c.byID[id]; target != nil {
		id = target.Instance.ID
	}
	c.notify(id, kind, now)
}

func (c *Cloud) notify(id string, kind cloudprovider.InterruptionKind, now time.Time) {
	c.noticesSent++
	c.notices = append(c.notices, cloudprovider.Interruption{
		Kind: kind, InstanceID: id, Time: now, Receipt: "receipt-" + strconv.Itoa(c.noticesSent),
	})
	close(c.noticeSent)
	c.noticeSent = make(chan struct{})
}

// Interruptions returns the notices that have not been acknowledged. When there
// is none, it waits for one for 20 ms of real time.
func (c *Cloud) Interruptions(ctx context.Context) ([]cloudprovider.Interruption, error) {
	c.mu.Lock()
	waiting, sent := len(c.notices), c.noticeSent
	c.mu.Unlock()
	if waiting == 0 {
		select {
		case <-sent:
		case <-ctx.Done():
		case <-time.After(pollWait):
		}
	}
	return serve(ctx, c, &Call{Operation: Interruptions}, func() ([]cloudprovider.Interruption, error) {
		return slices.Clone(c.notices), nil
	})
}

// Acknowledge ends the notices. One that has ended already is no error.
func (c *Cloud) Acknowledge(ctx context.Context, handled []cloudprovider.Interruption) error {
	_, err := serve(ctx, c, &Call{Operation: Acknowledge, Handled: slices.Clone(handled)}, func() (struct{}, error) {
		for _, done := range handled {
			c.notices = slices.DeleteFunc(c.notices, func(notice cloudprovider.Interruption) bool { return notice.Receipt == done.Receipt })
		}
		return struct{}{}, nil
	})
	return err
}

// PendingNotices counts the notices that have not been acknowledged. It does not wait,
// and is not a recorded call.
func (c *Cloud) PendingNotices() int {
	now := c.now()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.keepTime(now)
	return len(c.notices)
}
