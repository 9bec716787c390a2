package specs_test

import (
	"encoding/json"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/internal/stored"
	"github.com/fleetpack/fleetpack/provisioning/specs"
)

func throughJSON[T any](t *testing.T, value T) *T {
	t.Helper()
	text, err := json.Marshal(value)
	require.NoError(t, err)
	var back T
	require.NoError(t, json.Unmarshal(text, &back))
	return &back
}

func TestPoolsSurviveJSON(t *testing.T) {
	forRandom(t, func(t *testing.T, pool *packing.Pool) {
		form := specs.FromPool(*pool)
		assert.Empty(t, shared(&form, pool))
		back := throughJSON(t, form).ToPool(pool.Name)
		assert.Empty(t, cmp.Diff(*pool, back))
		assert.Equal(t, stored.RevisionOf(pool), stored.RevisionOf(&back))
	})
	forRandom(t, func(t *testing.T, form *specs.Pool) {
		pool := form.ToPool("p")
		assert.Empty(t, shared(form, &pool))
		assert.Empty(t, cmp.Diff(*form, specs.FromPool(pool)))
	})
}

func TestClassesSurviveJSON(t *testing.T) {
	forRandom(t, func(t *testing.T, class *amis.NodeClass) {
		form, err := specs.FromNodeClass(*class)
		require.NoError(t, err)
		assert.Empty(t, shared(&form, class))
		back := throughJSON(t, form).ToNodeClass(class.Name)
		assert.Empty(t, cmp.Diff(*class, back))
		assert.Equal(t, class.SettingsRevision(), back.SettingsRevision())
	})
	forRandom(t, func(t *testing.T, form *specs.NodeClass) {
		class := form.ToNodeClass("c")
		assert.Empty(t, shared(form, &class))
		back, err := specs.FromNodeClass(class)
		require.NoError(t, err)
		assert.Empty(t, cmp.Diff(*form, back))
	})
}

// Dynamic clients and server-side apply do not go through encoding/json.
func TestFormsSurviveUnstructured(t *testing.T) {
	type object struct {
		specs.NodeClass `json:",inline"`
		Pool            specs.Pool `json:"pool"`
	}
	forRandom(t, func(t *testing.T, value *object) {
		tree, err := runtime.DefaultUnstructuredConverter.ToUnstructured(value)
		require.NoError(t, err)
		var back object
		require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(tree, &back))
		assert.Empty(t, cmp.Diff(*value, back))
	})
}

func checkCopies[T any, P interface {
	*T
	DeepCopy() *T
	DeepCopyInto(*T)
}](t *testing.T) {
	assert.Nil(t, P(nil).DeepCopy())
	var used T
	forRandom(t, func(t *testing.T, value *T) {
		P(value).DeepCopyInto(&used)
		for _, copied := range []*T{P(value).DeepCopy(), &used} {
			assert.Empty(t, cmp.Diff(value, copied))
			assert.Empty(t, shared(value, copied))
		}
	})
}

func TestCopiesShareNoMemory(t *testing.T) {
	t.Run("packing.Pool", checkCopies[packing.Pool])
	t.Run("amis.NodeClass", checkCopies[amis.NodeClass])
	t.Run("specs.Pool", checkCopies[specs.Pool])
	t.Run("specs.NodeClass", checkCopies[specs.NodeClass])
}

func TestCopiesKeepFunctions(t *testing.T) {
	class := amis.NodeClass{UserDataFor: func(amis.Bootstrap) (string, error) { return "", nil }}
	assert.Equal(t, class.SettingsRevision(), class.DeepCopy().SettingsRevision())
}

func TestWhatJSONCannotHoldIsRefused(t *testing.T) {
	_, err := specs.FromNodeClass(amis.NodeClass{Name: "zipped", UserData: "\x1f\x8b\x08"})
	require.ErrorContains(t, err, `node class "zipped": UserData: bytes that are not UTF-8`)

	var refused []string
	for field := range reflect.TypeFor[amis.NodeClass]().Fields() {
		if field.Type.Kind() == reflect.Func {
			class := amis.NodeClass{Name: "c"}
			reflect.ValueOf(&class).Elem().FieldByIndex(field.Index).Set(reflect.MakeFunc(field.Type, nil))
			_, err := specs.FromNodeClass(class)
			require.ErrorContains(t, err, `node class "c": `+field.Name+": a function has no JSON form")
			refused = append(refused, field.Name)
		}
	}
	assert.Subset(t, refused, []string{"KubeletFor", "UserDataFor"})
}

func TestZeroValuesAreLeftOut(t *testing.T) {
	for _, form := range []any{specs.Pool{}, specs.NodeClass{}} {
		text, err := json.Marshal(form)
		require.NoError(t, err)
		assert.Equal(t, "{}", string(text))
	}
	text, err := json.Marshal(specs.Pool{Replicas: new(0)})
	require.NoError(t, err)
	assert.JSONEq(t, `{"replicas": 0}`, string(text), "a static pool of no nodes is not one that grows")
}

// Users store these names, so none may change. A new field needs a line in the file.
func TestEveryFieldKeepsItsName(t *testing.T) {
	var all struct {
		Pool      specs.Pool      `json:"pool"`
		NodeClass specs.NodeClass `json:"nodeClass"`
	}
	text, err := os.ReadFile("testdata/every-field.yaml")
	require.NoError(t, err)
	require.NoError(t, yaml.UnmarshalStrict(text, &all))
	want, err := yaml.YAMLToJSON(text)
	require.NoError(t, err)
	got, err := json.Marshal(all)
	require.NoError(t, err)
	assert.JSONEq(t, string(want), string(got))

	var check func(v reflect.Value)
	check = func(v reflect.Value) {
		if v.Kind() == reflect.Slice {
			v = v.Index(0)
		}
		if v.Kind() == reflect.Struct && v.Type().PkgPath() == reflect.TypeFor[specs.Pool]().PkgPath() {
			for field, value := range v.Fields() {
				assert.Regexp(t, `^[a-z][a-zA-Z0-9]*(,|$)`, field.Tag.Get("json"), field.Name)
				require.False(t, value.IsZero(), "the file lacks %s.%s", v.Type(), field.Name)
				check(value)
			}
		}
	}
	check(reflect.ValueOf(all.Pool))
	check(reflect.ValueOf(all.NodeClass))
}

// The files are what encoding/json made of the first release's types. It could not write
// a NodeClass, for its functions, but could write each other field, and read the whole.
func TestTheJSONOfTheFirstReleaseStaysAsItWas(t *testing.T) {
	text, err := os.ReadFile("testdata/released-pool.json")
	require.NoError(t, err)
	var pool packing.Pool
	require.NoError(t, json.Unmarshal(text, &pool))
	assert.Equal(t, 90*time.Second, pool.Disruption.ConsolidateAfter)
	again, err := json.Marshal(pool)
	require.NoError(t, err)
	var then, now map[string]any
	require.NoError(t, json.Unmarshal(text, &then))
	require.NoError(t, json.Unmarshal(again, &now))
	assert.Subset(t, now, then)

	text, err = os.ReadFile("testdata/released-class.json")
	require.NoError(t, err)
	var class amis.NodeClass
	require.NoError(t, json.Unmarshal(text, &class))
	form, err := specs.FromNodeClass(class)
	require.NoError(t, err)
	class = throughJSON(t, form).ToNodeClass(class.Name)
	assert.Equal(t, "395ec5b1dcccadc480dd0016c3327adf", class.SettingsRevision())
}

func TestDurations(t *testing.T) {
	source, err := os.ReadFile("duration.go")
	require.NoError(t, err)
	pattern := regexp.MustCompile(string(regexp.MustCompile("Pattern=`(.*)`").FindSubmatch(source)[1]))

	for _, text := range []string{"0s", "500ms", "1.5s", "30s", "10m", "1m30s", "1h", "1h10m", "1h0m10s", "720h", "999999h59m59.5s"} {
		var d specs.Duration
		require.NoError(t, json.Unmarshal([]byte(`"`+text+`"`), &d))
		assert.Equal(t, text, d.String())
		assert.Regexp(t, pattern, text)
	}
	// One object that the API server takes and a client cannot read would stop its whole informer.
	for _, value := range []string{`30`, `"30"`, `"30d"`, `"Never"`, `""`, `"30 s"`, `"9999999h"`, `"999999h999999h999999h"`, `true`} {
		assert.NotRegexp(t, pattern, strings.Trim(value, `"`))
		err := json.Unmarshal([]byte(`{"disruption": {"expireAfter": `+value+`}}`), &specs.Pool{})
		require.ErrorContains(t, err, value+` (write a duration as "30s"`)
		require.ErrorContains(t, err, "disruption.expireAfter")
	}
	var form specs.Disruption
	require.NoError(t, yaml.Unmarshal([]byte("expireAfter:\n"), &form))
	assert.Zero(t, form)
}
