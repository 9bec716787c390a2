package instancetypes_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fleetpack/fleetpack/instancetypes"
)

// catalogOf returns some types of the us-east-1 snapshot.
func catalogOf(t testing.TB, names ...string) *instancetypes.Catalog {
	t.Helper()
	catalog, err := instancetypes.Snapshot("us-east-1")
	require.NoError(t, err)
	catalog.Hardware = slices.DeleteFunc(catalog.Hardware, func(h instancetypes.Hardware) bool { return !slices.Contains(names, h.Name) })
	require.Len(t, catalog.Hardware, len(names))
	return catalog
}

func resolveOne(t testing.TB, name string, settings instancetypes.Settings) instancetypes.InstanceType {
	t.Helper()
	types, err := catalogOf(t, name).Resolve(settings)
	require.NoError(t, err)
	return types[0]
}

type amounts = map[corev1.ResourceName]string

func resources(a amounts) corev1.ResourceList {
	list := corev1.ResourceList{}
	for name, amount := range a {
		list[name] = resource.MustParse(amount)
	}
	return list
}

// printed gives the resources of list that want names, with "" for a missing one.
func printed(list corev1.ResourceList, want amounts) amounts {
	got := amounts{}
	for name := range want {
		got[name] = ""
		if amount, ok := list[name]; ok {
			got[name] = amount.String()
		}
	}
	return got
}

func in(key string, values ...string) instancetypes.Requirements {
	return instancetypes.Requirements{{Key: key, Operator: instancetypes.In, Values: values}}
}
