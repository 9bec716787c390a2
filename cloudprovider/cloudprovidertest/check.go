// Package cloudprovidertest checks that a provider, for any cloud, keeps the
// contract of package cloudprovider. Like testing/fstest, it needs no testing.T:
// [Check] returns an error that says which rules were broken, and how.
//
// It launches about 40 of the cheapest instances that the provider offers, a few
// at a time, and terminates them all. Give it a fake of the cloud's API: on a
// real cloud, those instances cost real money.
package cloudprovidertest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/instancetypes"
)

// Subject is a provider to check. Each field that is set beside Provider and
// InstanceTypes lets [Check] test more of the contract.
type Subject struct {
	// Provider may wrap another, to log or count. It is called from several
	// goroutines, with invalid requests too, and must wrap errors with %w.
	Provider cloudprovider.CloudProvider
	// InstanceTypes may be nil when Provider is one too. For a wrapper that has only
	// the three methods of a CloudProvider, give the provider that it wraps.
	InstanceTypes instancetypes.InstanceTypeProvider
	// NodeClass is the class to launch. It must have an on-demand offering.
	NodeClass string
	// Cluster is that of the owners, and empty means "test". Their installations
	// are random, so that no other instance is touched.
	Cluster string

	// Wait lets time pass while an outcome is unknown or a listing lags. With a fake
	// clock, advance that. Nil sleeps for a second. A rule fails when it has
	// waited 600 times for one thing.
	Wait func()

	// Restart returns a new provider for the same cloud, with none of Provider's memory.
	Restart func() (cloudprovider.CloudProvider, error)
	// LoseReplies makes launches take effect and lose their replies, until Heal.
	LoseReplies func()
	// NoCapacity makes launches in the scope fail for lack of capacity, until Heal.
	NoCapacity func(cloudprovider.Scope)
	// LimitCapacity lets only count more instances start in the scope, until Heal. Set
	// it for a provider that honours MinCount.
	LimitCapacity func(scope cloudprovider.Scope, count int)
	// Heal ends these faults. It is required with any of them.
	Heal func()

	// Interruptions is the provider's source of notices, and Interrupt makes the
	// cloud send one about an instance. Set both or neither.
	Interruptions cloudprovider.InterruptionSource
	Interrupt     func(instanceID string, kind cloudprovider.InterruptionKind)
}

// rule is one sentence of the contract.
type rule struct {
	name    string
	check   func(*trial, context.Context) error
	applies bool
}

func (s *Subject) rules() []rule {
	return []rule{
		{"a launch reports what it started, and List agrees", (*trial).launchAndList, true},
		{"only the request's offerings are launched", (*trial).eachOffering, true},
		{"an invalid request starts nothing", (*trial).invalidRequests, true},
		{"a resend starts nothing more", (*trial).resend, true},
		{"concurrent sends of a key start Count in all", (*trial).concurrentSends, true},
		{"a new key starts new instances", (*trial).newKey, true},
		{"a cancelled launch can be sent again", (*trial).cancelledLaunch, true},
		{"Terminate is idempotent, and a resend revives nothing", (*trial).terminateTwice, true},
		{"one bad ID does not stop Terminate", (*trial).terminateBadID, true},
		{"owners are kept apart", (*trial).owners, true},
		{"a restart forgets nothing", (*trial).restart, s.Restart != nil},
		{"a lost reply is not final", (*trial).lostReply, s.LoseReplies != nil},
		{"a lost reply survives a restart", (*trial).lostReplyAndRestart, s.LoseReplies != nil && s.Restart != nil},
		{"a lack of capacity is final, typed and scoped", (*trial).noCapacity, s.NoCapacity != nil},
		{"a launch falls back among its alternatives", (*trial).fallback, s.NoCapacity != nil},
		{"a launch with a minimum is all or nothing, in one zone", (*trial).minimum, s.LimitCapacity != nil},
		{"a notice arrives, and can be acknowledged", (*trial).interruption, s.Interrupt != nil},
	}
}

// Check tests the subject against each rule of the contract in turn. It returns
// nil, or a joined error with one entry for each rule that was broken, also by a
// panic. Even when ctx ends, it first tries for up to a minute to terminate what it launched.
func Check(ctx context.Context, subject Subject) error {
	if subject.InstanceTypes == nil {
		subject.InstanceTypes, _ = subject.Provider.(instancetypes.InstanceTypeProvider)
	}
	if err := subject.validate(); err != nil {
		return fmt.Errorf("cloudprovidertest: %w", err)
	}
	subject.Cluster = cmp.Or(subject.Cluster, "test")
	if subject.Wait == nil {
		subject.Wait = func() { time.Sleep(time.Second) }
	}
	types, err := subject.InstanceTypes.InstanceTypes(ctx, subject.NodeClass)
	if err == nil {
		err = checkTypes(types)
	}
	if err != nil {
		return fmt.Errorf("instance types are well formed: %w", err)
	}
	var broken []error
	for _, r := range subject.rules() {
		if ctx.Err() != nil {
			return errors.Join(append(broken, ctx.Err())...)
		}
		if r.applies {
			t := newTrial(&subject, types)
			if err := cmp.Or(r.check(t, ctx), t.cleanUp(ctx)); err != nil {
				if broken = append(broken, fmt.Errorf("%s: %w", r.name, err)); errors.Is(err, errFlattened) {
					break
				}
			}
		}
	}
	return errors.Join(broken...)
}

func (s *Subject) validate() error {
	switch {
	case s.Provider == nil || s.InstanceTypes == nil:
		return errors.New("a Subject needs a Provider and InstanceTypes, which for a wrapper are those of the provider that it wraps")
	case s.Heal == nil && (s.LoseReplies != nil || s.NoCapacity != nil):
		return errors.New("a Subject with LoseReplies or NoCapacity needs Heal")
	case s.Heal == nil && s.LimitCapacity != nil:
		return errors.New("a Subject with LimitCapacity needs Heal")
	case (s.Interruptions == nil) != (s.Interrupt == nil):
		return errors.New("a Subject needs both of Interruptions and Interrupt, or neither")
	}
	return nil
}
