//go:build integration

package lab

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/testutil/testneed"
)

const timeout = time.Minute

// labName is in the tags of this test program's labs, and of no others on the machine.
var labName = fmt.Sprint("test-", os.Getpid())

// host stands for a user's machine: a network namespace with no route out, and a home for labs.
type host struct {
	lan            *testnet.Net
	program, state string
	// enter comes before each command, and env is added to its environment.
	enter, env []string
}

// newHost has these formats of both roles built, since a lab in here cannot download.
func newHost(t testing.TB, formats string) *host {
	testneed.Programs(t, "ssh")
	h := &host{lan: testnet.New(t), program: need.Imgbuild(t), state: t.TempDir()}
	for _, role := range []string{"controlplane", "worker"} {
		out := t.TempDir()
		need.Run(t, "build", "--role", role, "--format", formats, "-o", out)
		must(t, os.RemoveAll(out))
	}
	h.env = []string{"XDG_STATE_HOME=" + h.state, "IMGBUILD_LAB=", "IMGBUILD_CLUSTER=", "LIBVIRT_DEFAULT_URI="}
	return h
}

func (h *host) command(ctx context.Context, args ...string) *exec.Cmd {
	args = append(append([]string{}, h.enter...), args...)
	command := h.lan.Command(ctx, args[0], args[1:]...)
	command.Env = append(command.Env, h.env...)
	return command
}

// try runs a line of imgbuild's arguments, and returns all that it printed.
func (h *host) try(t testing.TB, line string) (string, error) {
	said, err := h.command(t.Context(), append([]string{h.program}, strings.Fields(line)...)...).CombinedOutput()
	return string(said), err
}

// run needs the line to succeed and to say each phrase.
func (h *host) run(t testing.TB, line string, phrases ...string) string {
	t.Helper()
	said, err := h.try(t, line)
	if err != nil {
		t.Fatalf("imgbuild %s: %v\n%s", line, err, said)
	}
	wantPhrases(t, said, phrases...)
	return said
}

// refused needs the line to fail and to say each phrase.
func (h *host) refused(t testing.TB, line string, phrases ...string) string {
	t.Helper()
	said, err := h.try(t, line)
	if err == nil {
		t.Fatalf("imgbuild %s succeeds:\n%s", line, said)
	}
	wantPhrases(t, said, phrases...)
	return said
}

func wantPhrases(t testing.TB, said string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(said, phrase) {
			t.Errorf("%q is not in:\n%s", phrase, said)
		}
	}
}

// killAt runs the line, and ends it with SIGKILL once it has said the phrase.
func (h *host) killAt(t testing.TB, line, phrase string) {
	t.Helper()
	command := h.command(t.Context(), append([]string{h.program}, strings.Fields(line)...)...)
	progress, err := command.StderrPipe()
	must(t, err)
	must(t, command.Start())
	defer func() { _, _ = command.Process.Kill(), command.Wait() }()
	var said string
	for lines := bufio.NewScanner(progress); lines.Scan(); {
		said += lines.Text() + "\n"
		if strings.Contains(said, phrase) {
			return
		}
	}
	t.Fatalf("imgbuild %s ended without %q:\n%s", line, phrase, said)
}

// tidy takes a lab down when the test ends, and gathers first if it has failed.
func (h *host) tidy(t testing.TB, name string) {
	t.Cleanup(func() {
		if t.Failed() {
			_ = h.command(context.Background(), h.program, "lab", "gather", "--name", name, "-o", need.Evidence(t, name+".tar.gz")).Run()
		}
		if said, err := h.command(context.Background(), h.program, "lab", "down", "--name", name).CombinedOutput(); err != nil {
			t.Errorf("%v: %s", err, said)
		}
	})
}

type labStatus struct {
	Network, Cluster, Kubeconfig string
	KVM                          bool
	Nodes                        []struct{ Name, Address, Machine string }
}

func (h *host) status(t testing.TB, name string) (status labStatus) {
	t.Helper()
	must(t, json.Unmarshal([]byte(h.run(t, "lab status --json --name "+name)), &status))
	return status
}

// wantReady needs the API to list just these nodes, each Ready at this moment.
func (h *host) wantReady(t testing.TB, kubeconfig string, names ...string) *kube.Client {
	t.Helper()
	text, err := os.ReadFile(kubeconfig)
	must(t, err)
	api := kube.New(t, h.lan, text)
	var listed []string
	for _, node := range api.Nodes(t) {
		listed = append(listed, node.Name)
		if kube.Ready(node) != nil {
			t.Errorf("%s is %v", node.Name, kube.Ready(node))
		}
	}
	if fmt.Sprint(listed) != fmt.Sprint(names) {
		t.Fatalf("the nodes are %v, want %v", listed, names)
	}
	return api
}

// traces lists what labs and pools have on this host: files, interfaces, processes and loop devices.
func (h *host) traces(t testing.TB) string {
	t.Helper()
	script := `find "$XDG_STATE_HOME" -mindepth 3 -not -name '*.failed.tar.gz'; ip -brief link | grep -e imglab -e vnet
		grep -lsaF "$XDG_STATE_HOME" /sys/block/loop*/loop/backing_file
		grep -lsa "IMGBUILD_MACHINE=.*owner=lab\.$0" /proc/[0-9]*/environ; true`
	return need.Output(t, h.command(t.Context(), "bash", "-c", script, labName))
}

func (h *host) wantNoTraces(t testing.TB) {
	t.Helper()
	need.Eventually(t, timeout, "nothing to be left", func() error { // The kernel frees a loop device a moment later.
		if left := h.traces(t); left != "" {
			return fmt.Errorf("there is\n%s", left)
		}
		return nil
	})
}

func unpack(t testing.TB, archive string) (names, content string) {
	t.Helper()
	return need.Output(t, exec.Command("tar", "-tzf", archive)), need.Output(t, exec.Command("tar", "-xzOf", archive))
}

func writeTemp(t testing.TB, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
