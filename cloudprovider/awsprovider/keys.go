package awsprovider

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/cloudprovider"
)

// keyMemory is how long an idle launch key is remembered. After that it is
// treated like a key from before a restart.
const keyMemory = time.Hour

// clientToken is a stored format: a later version must derive the same token.
func clientToken(owner cloudprovider.Owner, key cloudprovider.LaunchKey, attempt int) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "fleetpack\n%s\n%s\n%d", owner.ID(), key, attempt)))
}

// keyState is what this process knows of one launch key. The holder of the turn owns it.
type keyState struct {
	turn turn
	// fleet is what is sent, from the first send until the outcome is final.
	fleet   *fleet
	attempt int
	// listedBy is when EC2 will list whatever a send of unknown outcome started.
	// It is zero while there has been no such send.
	listedBy time.Time
	// spent is true once EC2 has shown that it will not replay the key's answer.
	spent   bool
	outcome *outcome

	// users and idleSince belong to launchKeys.
	users     int
	idleSince time.Time
}

func (s *keyState) inDoubt() bool { return !s.listedBy.IsZero() }

// outcome is a key's final answer.
type outcome struct {
	instances []cloudprovider.Instance
	failures  []*cloudprovider.Failure
	// refused is true when the only failure is reported as the call's error.
	refused bool
}

// report returns a copy that the caller may change.
func (o *outcome) report() (cloudprovider.LaunchResult, error) {
	var result cloudprovider.LaunchResult
	for _, instance := range o.instances {
		result.Instances = append(result.Instances, cloneInstance(instance))
	}
	for _, failure := range o.failures {
		clone := *failure
		if clone.Scope != nil {
			clone.Scope = lo.ToPtr(*clone.Scope)
		}
		result.Failures = append(result.Failures, &clone)
	}
	if o.refused {
		return cloudprovider.LaunchResult{}, result.Failures[0]
	}
	return result, nil
}

func cloneInstance(instance cloudprovider.Instance) cloudprovider.Instance {
	instance.Notes, instance.Revision = maps.Clone(instance.Notes), maps.Clone(instance.Revision)
	return instance
}

type ownedKey struct {
	owner string
	key   cloudprovider.LaunchKey
}

// launchKeys holds the state of the keys that were used lately.
type launchKeys struct {
	mu      sync.Mutex
	states  map[ownedKey]*keyState
	sweptAt time.Time
}

// acquire waits for the key's turn. The caller gives it back with release.
func (k *launchKeys) acquire(ctx context.Context, request cloudprovider.LaunchRequest, now func() time.Time) (state *keyState, release func(), err error) {
	state = k.join(ownedKey{request.Owner.ID(), request.Key}, now())
	if err := state.turn.take(ctx); err != nil {
		k.leave(state, now())
		return nil, nil, err
	}
	return state, func() {
		state.turn.release()
		k.leave(state, now())
	}, nil
}

func (k *launchKeys) join(id ownedKey, now time.Time) *keyState {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.states[id] == nil {
		k.states[id] = &keyState{turn: newTurn()}
	}
	k.states[id].users++
	if now.Sub(k.sweptAt) > time.Minute {
		k.sweptAt = now
		maps.DeleteFunc(k.states, func(_ ownedKey, state *keyState) bool {
			return state.users == 0 && now.Sub(state.idleSince) > keyMemory
		})
	}
	return k.states[id]
}

func (k *launchKeys) leave(state *keyState, now time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	state.users--
	state.idleSince = now
}
