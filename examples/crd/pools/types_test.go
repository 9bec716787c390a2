package pools_test

import (
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/fleetpack/fleetpack/examples/crd/pools"
)

type schema struct {
	Properties map[string]schema
	Items      *schema
}

// The API server drops what a schema lacks. After an upgrade of fleetpack, run go generate.
func TestTheSchemasHaveEveryField(t *testing.T) {
	for plural, kind := range map[string]reflect.Type{"pools": reflect.TypeFor[pools.Pool](), "nodeclasses": reflect.TypeFor[pools.NodeClass]()} {
		text, err := os.ReadFile("../deploy/nodes.example.com_" + plural + ".yaml")
		require.NoError(t, err)
		var crd struct {
			Spec struct {
				Versions []struct {
					Schema struct{ OpenAPIV3Schema schema }
				}
			}
		}
		require.NoError(t, yaml.Unmarshal(text, &crd))
		compare(t, kind, crd.Spec.Versions[0].Schema.OpenAPIV3Schema)
	}
}

func compare(t *testing.T, goType reflect.Type, s schema) {
	if goType.Kind() == reflect.Slice {
		goType, s = goType.Elem(), *s.Items
	}
	if goType.Kind() != reflect.Struct || !strings.Contains(goType.PkgPath(), "fleetpack") {
		return
	}
	for field := range goType.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if !field.Anonymous && assert.Contains(t, slices.Collect(maps.Keys(s.Properties)), name, goType) {
			compare(t, field.Type, s.Properties[name])
		}
	}
}
