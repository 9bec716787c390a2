package repocheck_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	module = "github.com/fleetpack/fleetpack"
	root   = "../.."
)

// dependencies returns all that each package of the module links, by its path in the module.
func dependencies(t *testing.T) map[string][]string {
	t.Helper()
	list := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...")
	list.Dir = root
	output, err := list.Output()
	require.NoError(t, err)
	linked := map[string][]string{}
	for line := range strings.Lines(strings.ReplaceAll(string(output), module+"/", "./")) {
		paths := strings.Fields(line)
		linked[paths[0]] = paths[1:]
	}
	require.Contains(t, linked, "./packing")
	return linked
}

func withPrefix(paths []string, prefixes ...string) []string {
	return slices.DeleteFunc(slices.Clone(paths), func(path string) bool {
		return !slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(path, prefix) })
	})
}

func TestHeavyDependenciesStayWhereTheyBelong(t *testing.T) {
	for path, linked := range dependencies(t) {
		assert.Empty(t, withPrefix(linked, "k8s.io/client-go", "sigs.k8s.io/controller-runtime", "sigs.k8s.io/karpenter", "github.com/aws/karpenter", "github.com/google/cel-go"), path)
		if len(withPrefix([]string{path}, "./cloudprovider/awsprovider", "./fake/fakeaws", "./examples/")) == 0 {
			assert.Empty(t, withPrefix(linked, "github.com/aws/"), path)
		}
	}
}

// Each of these may link only those before it.
func TestTheInsideOfPackingImportsOneWay(t *testing.T) {
	linked := dependencies(t)
	var layers []string
	for _, name := range []string{"bitset", "signature", "reason", "cutstock", "rehearsal", "target", "device", "constraint", "compile", "placement", "scaledown"} {
		path := "./packing/internal/" + name
		require.Contains(t, linked, path)
		assert.Subset(t, layers, withPrefix(linked[path], "./packing"), path)
		layers = append(layers, path)
	}
	assert.ElementsMatch(t, layers, withPrefix(linked["./packing"], "./packing"))
	assert.Equal(t, []string{"./internal/nodelabels"}, withPrefix(linked["./internal/kube"], "./"))
}

// The checker is worth something only while it shares no mistake with the packer.
func TestTheCheckerSharesNothingWithThePacker(t *testing.T) {
	list := exec.CommandContext(t.Context(), "go", "list", "-f", `{{join .Imports " "}}`, "./internal/plancheck")
	list.Dir = root
	output, err := list.Output()
	require.NoError(t, err)
	assert.Empty(t, withPrefix(strings.Fields(string(output)), module+"/internal/kube", module+"/internal/admission", module+"/internal/eviction"))
}

func TestPackagesKeepToTheirLayers(t *testing.T) {
	linked := dependencies(t)
	for path, allowed := range map[string][]string{
		"./instancetypes":                   {},
		"./packing":                         {"./instancetypes"},
		"./amis":                            {"./instancetypes"},
		"./cloudprovider":                   {"./instancetypes"},
		"./cloudprovider/awsprovider":       {"./instancetypes", "./amis", "./cloudprovider"},
		"./cloudprovider/cloudprovidertest": {"./instancetypes", "./cloudprovider"},
		"./provisioning":                    {"./instancetypes", "./packing", "./cloudprovider"},
		"./provisioning/manifests":          {"./instancetypes", "./packing", "./amis"},
		"./provisioning/specs":              {"./instancetypes", "./packing", "./amis"},
		"./fake/fakecluster":                {"./instancetypes", "./amis", "./cloudprovider", "./packing", "./provisioning", "./fake"},
		"./fake":                            {"./instancetypes", "./amis", "./cloudprovider"},
		"./fake/fakeaws":                    {"./instancetypes", "./amis", "./cloudprovider", "./fake"},
	} {
		require.Contains(t, linked, path)
		public := slices.DeleteFunc(withPrefix(linked[path], "./"), func(other string) bool { return strings.Contains(other, "/internal/") })
		assert.Subset(t, allowed, public, path)
	}
}
