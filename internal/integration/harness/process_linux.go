package harness

import (
	"os/exec"
	"syscall"
)

// dieWithParent covers the ends that run no clean-up: a timeout, a signal, or a
// panic in another goroutine.
func dieWithParent(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
