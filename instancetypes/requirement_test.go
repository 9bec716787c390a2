package instancetypes_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/instancetypes"
)

func requirement(operator instancetypes.Operator, values ...string) instancetypes.Requirement {
	return instancetypes.Requirement{Key: "size", Operator: operator, Values: values}
}

func TestRequirementAllows(t *testing.T) {
	for _, c := range []struct {
		requirement instancetypes.Requirement
		// want is for the values 3, 4, 5 and x, and for no label.
		want [5]bool
	}{
		{requirement(instancetypes.In, "4", "x"), [5]bool{1: true, 3: true}},
		{requirement(instancetypes.NotIn, "4", "x"), [5]bool{0: true, 2: true, 4: true}},
		{requirement(instancetypes.Exists), [5]bool{true, true, true, true}},
		{requirement(instancetypes.DoesNotExist), [5]bool{4: true}},
		{requirement(instancetypes.Gt, "4"), [5]bool{2: true}},
		{requirement(instancetypes.Gte, "4"), [5]bool{1: true, 2: true}},
		{requirement(instancetypes.Lt, "4"), [5]bool{0: true}},
		{requirement(instancetypes.Lte, "4"), [5]bool{0: true, 1: true}},
	} {
		r := c.requirement
		require.NoError(t, r.Validate())
		got := [5]bool{r.Allows("3", true), r.Allows("4", true), r.Allows("5", true), r.Allows("x", true), r.Allows("", false)}
		assert.Equal(t, c.want, got, r.String())
	}
}

func TestBadRequirements(t *testing.T) {
	for want, bad := range map[string]instancetypes.Requirement{
		"key:":               {Key: "a b", Operator: instancetypes.Exists},
		"negative":           {Key: "a", Operator: instancetypes.Exists, MinValues: -1},
		"only 1 values":      {Key: "a", Operator: instancetypes.In, Values: []string{"x"}, MinValues: 2},
		"at least one value": requirement(instancetypes.In),
		"takes no values":    requirement(instancetypes.Exists, "x"),
		"exactly one value":  requirement(instancetypes.Gt),
		"a whole number":     requirement(instancetypes.Gt, "1.5"),
		"unknown operator":   requirement("in", "x"),
	} {
		require.ErrorContains(t, bad.Validate(), want)
	}
}

func TestDrift(t *testing.T) {
	it := instancetypes.InstanceType{Revisions: map[instancetypes.Aspect][]string{
		instancetypes.AspectImage: {"new"}, instancetypes.AspectSubnet: {"a", "b"}, instancetypes.AspectSettings: {"1"},
	}}
	assert.Equal(t, []instancetypes.Aspect{instancetypes.AspectImage}, it.Drift(instancetypes.Revision{
		instancetypes.AspectImage: "old", instancetypes.AspectSubnet: "b", instancetypes.AspectSecurityGroups: "unknown",
	}))
}
