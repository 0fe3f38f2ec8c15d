//go:build integration

package nsnode

import (
	"context"
	"encoding/hex"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/nsnode"
	"imgbuild/internal/testutil/testneed"
)

// Path returns where the test finds a file of a running node. A link to an absolute path
// leads out of the node.
func (n *Node) Path(path string) string {
	return fmt.Sprintf("/proc/%d/root%s", n.boot.PID(), path)
}

// Network returns the network namespace of a running node.
func (n *Node) Network() *testnet.Namespace { return &testnet.Namespace{Namespace: n.boot.Network} }

// Command is exec.CommandContext on a running node.
func (n *Node) Command(ctx context.Context, args ...string) *exec.Cmd {
	enter := []string{"--target", strconv.Itoa(n.boot.PID()), "--mount", "--uts", "--ipc", "--net", "--pid", "--"}
	command := exec.CommandContext(ctx, "nsenter", slices.Concat(enter, args)...)
	command.Env = []string{"PATH=" + nsnode.Path}
	return command
}

// Run runs a command that must succeed on the node, and returns its standard output.
func (n *Node) Run(t testing.TB, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	return need.Output(t, n.Command(ctx, args...))
}

// Shell runs a line of bash on the node, and returns all that it printed.
func (n *Node) Shell(line string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	command := n.Command(ctx, "bash", "-c", line)
	command.WaitDelay = time.Second
	output, err := command.CombinedOutput()
	return string(output), err
}

// ReadFile returns a file of a running node.
func (n *Node) ReadFile(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(n.Path(path))
	testneed.Must(t, err)
	return data
}

// WriteFile puts a whole file on a running node.
func (n *Node) WriteFile(t testing.TB, path string, data []byte) {
	t.Helper()
	target := n.Path(path)
	testneed.Must(t, os.MkdirAll(filepath.Dir(target), 0o755))
	testneed.Must(t, atomicfile.Write(target, data, 0o644))
}

// gather keeps the node's logs, and shows their end.
func (n *Node) gather(t testing.TB) {
	console, _ := os.ReadFile(nsnode.ConsolePath(n.machine.Dir))
	name := "node-" + hex.EncodeToString(n.machine.Hardware.MAC)
	if n.boot != nil {
		logs, _ := n.Shell("journalctl --no-pager; tail -v -n 300 /var/log/pods/*/*/*.log")
		need.Keep(t, name+".log", logs)
		end, _ := n.Shell("journalctl --no-pager --no-hostname --unit=kubelet --lines=10")
		console = append(console, end...)
	}
	t.Logf("the console of %s:\n%s", name, console)
}
