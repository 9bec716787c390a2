package bitset_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/fleetpack/fleetpack/packing/internal/bitset"
)

func setOf(members ...int) bitset.Set {
	set := bitset.New(200)
	for _, member := range members {
		set.Add(member)
	}
	return set
}

func TestMembersAcrossWords(t *testing.T) {
	set := setOf(199, 0, 64, 63)
	assert.Equal(t, []int{0, 63, 64, 199}, slices.Collect(set.All()))
	assert.Equal(t, []int{63, 64, 199}, slices.Collect(set.From(63)))
	assert.Equal(t, []int{199}, slices.Collect(set.From(65)))
	assert.Equal(t, []int{64, -1}, []int{setOf(64, 70).First(), setOf().First()})
	assert.Equal(t, []bool{true, false}, []bool{set.Has(64), set.Has(65)})
}

func TestOperations(t *testing.T) {
	apply := func(operation func(set, other bitset.Set)) bitset.Set {
		set := setOf(1, 100)
		operation(set, setOf(100, 150))
		return set
	}
	assert.Equal(t, setOf(100), apply(bitset.Set.And))
	assert.Equal(t, setOf(1), apply(bitset.Set.AndNot))
	assert.Equal(t, setOf(1, 100, 150), apply(bitset.Set.Or))
	assert.Equal(t, []bool{true, false}, []bool{setOf(1, 100).Meets(setOf(100)), setOf(1).Meets(setOf(65))})
	assert.Equal(t, []bool{true, false}, []bool{setOf(1, 100).Covers(setOf(100)), setOf(100).Covers(setOf(1, 100))})
}
