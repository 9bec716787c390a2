package cloudprovider_test

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"pgregory.net/rapid"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/instancetypes"
)

type request = cloudprovider.LaunchRequest

// fullRequest is valid, and at every limit.
func fullRequest() request {
	alternative := func(name string) instancetypes.Alternative {
		return instancetypes.Alternative{InstanceType: &instancetypes.InstanceType{Name: name}, Offerings: []instancetypes.Offering{
			{Zone: "a", CapacityType: instancetypes.Spot}, {Zone: "b", CapacityType: instancetypes.Spot},
		}}
	}
	r := request{
		Owner: cloudprovider.Owner{Cluster: "prod"}, Key: cloudprovider.LaunchKey(strings.Repeat("k", 128)), Count: 1,
		Alternatives: []instancetypes.Alternative{alternative("small"), alternative("large")},
		Labels:       map[string]string{cloudprovider.LabelOwner: "default.prod", "empty": ""},
		Taints:       []corev1.Taint{{Key: "t", Effect: corev1.TaintEffectNoSchedule}, {Key: "t", Effect: corev1.TaintEffectNoExecute}},
		Notes:        map[string]string{strings.Repeat("n", 63): strings.Repeat("é", 128)},
	}
	for i := range 15 {
		r.Notes[fmt.Sprint("note-", i)] = ""
	}
	return r
}

func TestValidateAcceptsTheLimits(t *testing.T) {
	r := fullRequest()
	require.NoError(t, r.Validate())

	r.Alternatives = r.Alternatives[:1]
	r.Alternatives[0].Offerings = []instancetypes.Offering{
		{Zone: "a", CapacityType: instancetypes.Reserved, ReservationID: "one"},
		{Zone: "a", CapacityType: instancetypes.Reserved, ReservationID: "two"},
	}
	require.NoError(t, r.Validate(), "two reservations may share a zone")
}

func TestValidateNamesTheFault(t *testing.T) {
	for want, spoil := range map[string]func(*request){
		"Cluster is empty":             func(r *request) { r.Owner.Cluster = "" },
		`Installation "A"`:             func(r *request) { r.Owner.Installation = "A" },
		"Key is empty":                 func(r *request) { r.Key = "" },
		"Key has 129 bytes":            func(r *request) { r.Key += "k" },
		"wildcards":                    func(r *request) { r.Key = "a*" },
		"Count is -1":                  func(r *request) { r.Count = -1 },
		"Pool holds a control":         func(r *request) { r.Pool = "a\nb" },
		"NodeClass holds a control":    func(r *request) { r.NodeClass = "\xff" },
		"Alternatives is empty":        func(r *request) { r.Alternatives = nil },
		"alternative 1 names no":       func(r *request) { r.Alternatives[1].InstanceType = nil },
		"small is listed twice":        func(r *request) { r.Alternatives[1] = r.Alternatives[0] },
		"large is excluded":            func(r *request) { r.Alternatives[1].InstanceType.Exclusion = &instancetypes.Exclusion{} },
		"small has no offerings":       func(r *request) { r.Alternatives[0].Offerings = nil },
		`unknown capacity type "free"`: func(r *request) { r.Alternatives[0].Offerings[0].CapacityType = "free" },
		`in b is "on-demand"`:          func(r *request) { r.Alternatives[1].Offerings[1].CapacityType = instancetypes.OnDemand },
		"offering 1 has no zone":       func(r *request) { r.Alternatives[1].Offerings[1].Zone = "" },
		"in a is listed twice":         func(r *request) { r.Alternatives[1].Offerings[1].Zone = "a" },
		`ReservationID "cr"`:           func(r *request) { r.Alternatives[1].Offerings[1].ReservationID = "cr" },
		`label "a b": key`:             func(r *request) { r.Labels["a b"] = "" },
		`label "a": value "b,c"`:       func(r *request) { r.Labels["a"] = "b,c" },
		"but the request's owner is":   func(r *request) { r.Owner.Installation = "other" },
		`taint "": key`:                func(r *request) { r.Taints[0].Key = "" },
		`unknown effect ""`:            func(r *request) { r.Taints[0].Effect = "" },
		"twice with effect NoExecute":  func(r *request) { r.Taints[0].Effect = corev1.TaintEffectNoExecute },
		"Notes has 17 entries":         func(r *request) { r.Notes["more"] = "" },
		`note "a_b": a key is`:         func(r *request) { r.Notes = map[string]string{"a_b": ""} },
		`note "note-1" has 257 bytes`:  func(r *request) { r.Notes["note-1"] = strings.Repeat("v", 257) },
	} {
		r := fullRequest()
		spoil(&r)
		err := r.Validate()
		require.ErrorContains(t, err, want)
		var failure *cloudprovider.Failure
		require.ErrorAs(t, err, &failure)
		assert.Equal(t, cloudprovider.ErrConfiguration, failure.Kind)
		assert.Nil(t, failure.Scope, "a bad request makes no offering unavailable")
	}
}

func TestErrorsKeepTheirKindAndCause(t *testing.T) {
	failure := fmt.Errorf("launch: %w", &cloudprovider.Failure{Kind: cloudprovider.ErrQuota, Message: "vCPUs", Cause: io.EOF})
	require.EqualError(t, failure, "launch: quota exceeded: vCPUs")
	require.ErrorIs(t, failure, cloudprovider.ErrQuota)
	require.ErrorIs(t, failure, io.EOF)
	require.NotErrorIs(t, failure, cloudprovider.ErrNoCapacity)

	terminate := errors.Join(&cloudprovider.TerminateError{ProviderID: "x:///1", Cause: cloudprovider.ErrNotOwned})
	require.EqualError(t, terminate, "terminate x:///1: instance has another owner")
	require.ErrorIs(t, terminate, cloudprovider.ErrNotOwned)
}

func TestScopeCovers(t *testing.T) {
	offering := instancetypes.Offering{Zone: "a", CapacityType: instancetypes.Reserved, ReservationID: "cr"}
	for scope, want := range map[cloudprovider.Scope]bool{
		{}: true,
		{NodeClass: "class", InstanceType: "type", Zone: "a", CapacityType: instancetypes.Reserved, ReservationID: "cr"}: true,
		{NodeClass: "other"}:               false,
		{InstanceType: "other", Zone: "a"}: false,
		{Zone: "b"}:                        false,
		{CapacityType: instancetypes.Spot}: false,
		{ReservationID: "other"}:           false,
	} {
		assert.Equal(t, want, scope.Covers("class", "type", offering), "%+v", scope)
	}
}

// The ID is stored on instances and nodes, so it can never change.
func TestOwnerIDOfAnAwkwardName(t *testing.T) {
	assert.Equal(t, "ci_1247b6ff256f0567eee4252319390c07", cloudprovider.Owner{Cluster: "my cluster", Installation: "ci"}.ID())
}

func TestOwnerIDsAreDistinctLabelValues(t *testing.T) {
	owners := rapid.Custom(func(t *rapid.T) cloudprovider.Owner {
		return cloudprovider.Owner{
			Cluster:      rapid.StringMatching(`[ab._ -]{1,3}(x{70})?`).Draw(t, "cluster"),
			Installation: rapid.StringMatching(`[ab](-{28,31}[ab])?`).Draw(t, "installation"),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		one, other := owners.Draw(t, "one"), owners.Draw(t, "other")
		require.NoError(t, one.Validate())
		assert.Empty(t, validation.IsValidLabelValue(one.ID()))
		assert.Equal(t, one == other, one.ID() == other.ID())
	})
}
