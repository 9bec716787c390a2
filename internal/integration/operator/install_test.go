package operator_test

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/provisioning/operator"
)

const (
	repository     = "github.com/fleetpack/fleetpack"
	operatorModule = repository + "/provisioning/operator"
)

// This installs what is committed, and needs the whole history. If it does not
// build, the operator needs a newer library than it requires: run .ci/pin.
func TestThirtyLinesOutsideTheCheckout(t *testing.T) {
	r := newRig(t)
	program, dir := readFile(t, exampleDir+"/minimal/main.go"), t.TempDir()
	require.LessOrEqual(t, bytes.Count(program, []byte("\n")), 30)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "main.go"), program, 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "pools.yaml"), readFile(t, smallPool), 0o600))
	r.metrics = freeAddress(t)
	cmd := exec.Command(install(t, dir))
	cmd.Dir, cmd.Env = dir, []string{"CLUSTER=fake", "METRICS_ADDRESS=" + r.metrics}
	r.run(cmd)

	r.waitForText(r.metrics, "/metrics", `pool="`) // The first round has run.
	r.deploy(fake.Workload{Name: "web", MilliCPU: 500}, 20)
	r.settle(20)
	code, _ := r.get(r.metrics, operator.StatusPath)
	assert.Equal(t, http.StatusNotFound, code, "the status is served only on request")

	warned := r.account.Machines()[0].Instance.ID
	r.account.Interrupt(warned, cloudprovider.InterruptionSpot)
	r.waitUntil("the interrupted instance is terminated", func() bool {
		machines := r.account.Machines()
		return len(machines) > 0 && machines[0].Instance.ID != warned
	})
	r.settle(20)

	r.scale("web", 0)
	r.waitUntil("no instance is left", func() bool { return len(r.account.Machines()) == 0 })
	r.settle(0)
}

// install makes a module of the folder as a user would, and returns its binary.
func install(t *testing.T, dir string) string {
	remote := t.TempDir()
	checkout := shell{t, ".", nil}.run("git", "rev-parse", "--show-toplevel")
	shell{t, remote, nil}.run("git", "init", "--bare", "--initial-branch=main")
	shell{t, remote, nil}.run("git", "fetch", checkout, "HEAD:refs/heads/main")

	example := shell{t, exampleDir, nil}
	downloads := filepath.Join(example.run("go", "env", "GOMODCACHE"), "cache", "download")
	user := shell{t, dir, []string{
		"GOWORK=off", "GOPRIVATE=" + filepath.Dir(repository), "GIT_ALLOW_PROTOCOL=file",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + remote + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + repository,
		// Our modules go into a cache that ends with the test. The others come from the user's, where it has them.
		"GOMODCACHE=" + t.TempDir(), "GOFLAGS=-modcacherw", "GOSUMDB=off",
		"GOPROXY=file://" + downloads + "," + example.run("go", "env", "GOPROXY"),
	}}
	user.run("go", "mod", "init", "example.com/autoscaler")
	user.run("go", "get", operatorModule)
	// A user would get the latest, which would make the test depend on the day.
	user.run("go", "get", example.run("go", "list", "-m", "-f", "{{.Path}}@{{.Version}}", "github.com/aws/aws-sdk-go-v2/config"))
	user.run("go", "mod", "tidy")
	require.NotContains(t, string(readFile(t, filepath.Join(dir, "go.mod"))), "replace")

	// Go compiles a package again in each new folder, and the EC2 SDK takes minutes. So only
	// our two modules are built from where "go get" put them, and the others from the user's cache.
	builder := shell{t, dir, []string{"GOWORK=off"}}
	replacements := []string{"mod", "edit"}
	for _, module := range []string{repository, operatorModule} {
		replacements = append(replacements, fmt.Sprintf("-replace=%s=%s", module, user.run("go", "list", "-m", "-f", "{{.Dir}}", module)))
	}
	t.Log(user.run("go", "list", "-m", repository, operatorModule))
	builder.run("go", replacements...)
	builder.run("go", "build", "-o", "autoscaler")
	return filepath.Join(dir, "autoscaler")
}

type shell struct {
	t   *testing.T
	dir string
	env []string
}

func (s shell) run(program string, args ...string) string {
	s.t.Helper()
	var complaints bytes.Buffer
	cmd := exec.CommandContext(s.t.Context(), program, args...)
	cmd.Dir, cmd.Stderr = s.dir, &complaints
	cmd.Env = append(cmd.Environ(), s.env...)
	output, err := cmd.Output()
	require.NoError(s.t, err, "%s:\n%s", cmd, &complaints)
	return strings.TrimSpace(string(output))
}
