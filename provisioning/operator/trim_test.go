package operator_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os/exec"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/fake"
)

const library = "github.com/fleetpack/fleetpack"

func TestPodsLoseOnlyTheirBulk(t *testing.T) {
	r := newRig(t)
	var seen *corev1.Pod
	r.options.Provisioning.Filter = func(pod *corev1.Pod) bool { seen = pod; return false }
	lean := fake.Workload{MilliCPU: 500, SpreadOver: []string{corev1.LabelTopologyZone}}.Pods(1)[0]
	lean.Annotations = map[string]string{"karpenter.sh/do-not-disrupt": "true"}
	lean.Spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: 80}}
	lean.Spec.Volumes = []corev1.Volume{{Name: "token", VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{}}}}
	bulky := lean.DeepCopy()
	bulky.Annotations[corev1.LastAppliedConfigAnnotation] = "{}"
	bulky.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "A", Value: "b"}}
	bulky.Spec.Containers[0].ReadinessProbe = &corev1.Probe{}
	bulky.Spec.Volumes[0].Projected.Sources = []corev1.VolumeProjection{{}}
	r.create(bulky)
	r.round(0)
	assert.Empty(t, cmp.Diff(lean.Spec, seen.Spec, cmpopts.EquateEmpty()))
	assert.Empty(t, cmp.Diff(lean.Status, seen.Status))
	assert.Equal(t, lean.Annotations, seen.Annotations)
}

// A field that the library comes to read must be taken out of trim.go.
func TestTheLibraryNamesNoFieldThatIsTrimmed(t *testing.T) {
	trimmed := map[string]bool{"ManagedFields": true, "GetManagedFields": true, "LastAppliedConfigAnnotation": true}
	inspect(t, "trim.go", func(node ast.Node) {
		if assignment, ok := node.(*ast.AssignStmt); ok {
			for _, target := range assignment.Lhs {
				if field, ok := target.(*ast.SelectorExpr); ok {
					trimmed[field.Sel.Name] = true
				}
			}
		}
	})
	require.Contains(t, trimmed, "Env")

	files := goList(t, `{{if and .Module (eq .Module.Path "`+library+`")}}{{range .GoFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}{{end}}`, library+"/provisioning")
	require.Greater(t, len(files), 100)
	for _, file := range files {
		inspect(t, file, func(node ast.Node) {
			if field, ok := node.(*ast.SelectorExpr); ok {
				assert.False(t, trimmed[field.Sel.Name], "%s reads %s", file, field.Sel.Name)
			}
		})
	}
}

func TestTheAWSSDKIsNotLinked(t *testing.T) {
	for _, path := range goList(t, "{{.ImportPath}}", "./...", library+"/fake") {
		assert.NotContains(t, path, "github.com/aws/")
	}
}

// goList returns the template's lines for the packages and all that they link.
func goList(t *testing.T, template string, packages ...string) []string {
	output, err := exec.CommandContext(t.Context(), "go", append([]string{"list", "-deps", "-f", template}, packages...)...).Output()
	require.NoError(t, err)
	return strings.FieldsFunc(string(output), func(r rune) bool { return r == '\n' })
}

func inspect(t *testing.T, path string, visit func(ast.Node)) {
	file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
	require.NoError(t, err)
	for node := range ast.Preorder(file) {
		visit(node)
	}
}
