package operator

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/cloudprovider"
)

// notices carries interruptions from their source to the next round.
type notices struct {
	source  cloudprovider.InterruptionSource
	waiting chan cloudprovider.Interruption
}

func newNotices(source cloudprovider.InterruptionSource) *notices {
	return &notices{source: source, waiting: make(chan cloudprovider.Interruption, 1000)}
}

// listen reads until the source has no more, or the rounds fall behind.
func (n *notices) listen(ctx context.Context, wake signal) error {
	for len(n.waiting) < cap(n.waiting)/2 {
		received, err := n.source.Interruptions(ctx)
		if err != nil || len(received) == 0 {
			return err
		}
		for _, notice := range received {
			select {
			case n.waiting <- notice:
			default: // It is not acknowledged, so it comes again.
			}
		}
		wake.raise()
	}
	return nil
}

func (n *notices) take() (taken []cloudprovider.Interruption) {
	for range len(n.waiting) {
		taken = append(taken, <-n.waiting)
	}
	return taken
}

// acknowledge leaves a notice to come again if its node's update did not go through.
// Until one does, only this process knows that the instance is about to go.
func (n *notices) acknowledge(ctx context.Context, taken []cloudprovider.Interruption, outdated []*corev1.Node) error {
	handled := slices.DeleteFunc(slices.Clone(taken), func(notice cloudprovider.Interruption) bool {
		return slices.ContainsFunc(outdated, func(node *corev1.Node) bool { return strings.HasSuffix(node.Spec.ProviderID, notice.InstanceID) })
	})
	if len(handled) == 0 {
		return nil
	}
	if err := n.source.Acknowledge(ctx, handled); err != nil {
		return fmt.Errorf("acknowledge interruptions: %w", err)
	}
	return nil
}
