// Package harness starts real servers for tests: etcd, kube-apiserver and
// kube-scheduler, or any other program. They listen on free loopback ports, and
// stop when their test ends.
//
// A test that lacks a program is skipped, unless FLEETPACK_INTEGRATION is set,
// as .ci/integration does: then it fails.
package harness

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	// startTimeout is generous, since a loaded machine is no reason to fail.
	startTimeout = 5 * time.Minute
	pollInterval = 50 * time.Millisecond
	logTailLines = 25
)

// Binary returns the path of a program on PATH.
func Binary(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil && os.Getenv("FLEETPACK_INTEGRATION") == "" {
		t.Skipf("%s is not on PATH: run .ci/integration, which installs it", name)
	}
	require.NoError(t, err)
	return path
}

// FreePorts returns count different ports that nothing on 127.0.0.1 listens on.
func FreePorts(t testing.TB, count int) []int {
	t.Helper()
	ports := make([]int, count)
	for i := range ports {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer listener.Close()
		ports[i] = listener.Addr().(*net.TCPAddr).Port
	}
	return ports
}

// Process is a running program.
type Process struct {
	cmd     *exec.Cmd
	logPath string
	exited  chan struct{}
}

// Start runs cmd until the test ends, and on Linux no longer than the test
// binary lives. If the test fails, it logs the end of the program's output.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{cmd: cmd, logPath: filepath.Join(t.TempDir(), "output"), exited: make(chan struct{})}
	output, err := os.Create(p.logPath)
	require.NoError(t, err)
	defer output.Close()
	cmd.Stdout, cmd.Stderr = output, output
	dieWithParent(cmd)
	require.NoError(t, cmd.Start())
	go func() {
		_ = cmd.Wait() // The status is in cmd.ProcessState.
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			lines := strings.Split(p.Output(), "\n")
			t.Logf("%s ended with:\n%s", p.name(), strings.Join(lines[max(0, len(lines)-logTailLines):], "\n"))
		}
	})
	return p
}

func (p *Process) name() string { return filepath.Base(p.cmd.Path) }

// Kill ends the process without warning, and waits until it is gone. It is safe
// to call again.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // It fails only for a process that has already ended.
	<-p.exited
}

// Output returns all that the process has written so far.
func (p *Process) Output() string {
	output, err := os.ReadFile(p.logPath)
	if err != nil {
		return err.Error()
	}
	return string(output)
}

// WaitUntil calls ready until it returns nil. It fails the test if the process
// ends first, or if that takes minutes.
func (p *Process) WaitUntil(t testing.TB, ready func(context.Context) error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), startTimeout)
	defer cancel()
	for err := ready(ctx); err != nil; err = ready(ctx) {
		select {
		case <-p.exited:
			t.Fatalf("%s ended before it was ready: %s", p.name(), p.cmd.ProcessState)
		case <-ctx.Done():
			t.Fatalf("%s is not ready: %v", p.name(), err)
		case <-time.After(pollInterval):
		}
	}
}

// WaitForPort waits until the process accepts connections on a loopback port.
func (p *Process) WaitForPort(t testing.TB, port int) {
	t.Helper()
	p.WaitUntil(t, func(context.Context) error {
		conn, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
		if err != nil {
			return err
		}
		return conn.Close()
	})
}
