//go:build e2e

package builder

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"imgbuild/ci/internal/need"
)

// uncached returns a blueprint whose system no cache holds.
func uncached(t *testing.T) string {
	t.Helper()
	return writeBlueprint(t, fmt.Sprintf("[[customizations.files]]\npath = '/etc/unique'\ndata = '%s'\n", rand.Text()))
}

// signalAt runs command, and signals it as soon as its progress mentions step.
func signalAt(t *testing.T, command *exec.Cmd, step string, signal syscall.Signal) {
	t.Helper()
	progress, err := command.StderrPipe()
	must(t, errors.Join(err, command.Start()))
	for lines := bufio.NewScanner(progress); lines.Scan() && !strings.Contains(lines.Text(), step); {
		t.Log(lines.Text())
	}
	must(t, command.Process.Signal(signal))
	_, _ = io.Copy(io.Discard, progress)
	if command.Wait() == nil {
		t.Fatalf("the build finished in spite of %v", signal)
	}
}

func TestInterruptedBuildsLeaveNothingAndTwoShareTheCache(t *testing.T) {
	blueprint, first, second := uncached(t), t.TempDir(), t.TempDir()
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		signalAt(t, build(t, first, "--blueprint", blueprint), "Composing", signal)
		wantEmpty(t, first)
	}

	var progress [2]strings.Builder
	one, other := build(t, first, "--blueprint", blueprint), build(t, second, "--blueprint", blueprint)
	one.Stderr, other.Stderr = &progress[0], &progress[1]
	err := errors.Join(one.Start(), other.Start(), one.Wait(), other.Wait())
	both := progress[0].String() + progress[1].String()
	if err != nil || strings.Count(both, "Composing the worker system ...") != 1 {
		t.Fatalf("want one system for the two builds: %v\n%s", err, both)
	}
	need.Output(t, exec.Command("cmp", first+"/worker.iso", second+"/worker.iso"))
}
