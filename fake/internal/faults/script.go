// Package faults holds the scripted failures that the fake cloud and the fake
// AWS account share, so that a fault of one name means one thing in both.
// Nothing in it is safe for concurrent use: each fake brings its own lock.
package faults

import (
	"math/rand/v2"
	"slices"
)

// Effect is what happens to one call.
type Effect int

// The effects. All but None and LoseReply stop a call before it changes anything.
const (
	None Effect = iota
	LoseRequest
	LoseReply
	Throttle
	Deny
)

// Script decides which calls fail. The zero value fails none.
type Script[Operation comparable] struct {
	rules  []*rule[Operation]
	random *rand.Rand
	share  float64
	// randomOperations is empty when every operation may fail at random.
	randomOperations []Operation
}

type rule[Operation comparable] struct {
	operation Operation
	effect    Effect
	calls     []int
	seen      int
}

// Add gives an effect to the numbered calls of an operation, where the next
// call is 1. With no numbers it gives the effect to every call.
func (s *Script[Operation]) Add(operation Operation, effect Effect, calls []int) {
	s.rules = append(s.rules, &rule[Operation]{operation: operation, effect: effect, calls: slices.Clone(calls)})
}

// Randomize fails a share of the calls of the operations, or of all if none is given.
func (s *Script[Operation]) Randomize(seed uint64, share float64, operations []Operation) {
	s.random, s.share, s.randomOperations = rand.New(rand.NewPCG(seed, 0)), share, slices.Clone(operations)
}

// Next counts a call and returns its effect. The earliest rule for it wins.
func (s *Script[Operation]) Next(operation Operation) Effect {
	effect := None
	for _, r := range s.rules {
		if r.operation != operation {
			continue
		}
		r.seen++
		if effect == None && (len(r.calls) == 0 || slices.Contains(r.calls, r.seen)) {
			effect = r.effect
		}
	}
	if effect != None || s.random == nil || (len(s.randomOperations) > 0 && !slices.Contains(s.randomOperations, operation)) {
		return effect
	}
	if s.random.Float64() >= s.share {
		return None
	}
	// Half of the failures come after the call has taken effect.
	return [...]Effect{LoseRequest, Throttle, LoseReply, LoseReply}[s.random.IntN(4)]
}
