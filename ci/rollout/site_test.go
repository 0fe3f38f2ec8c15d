//go:build integration

package rollout

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/qemu"
	"imgbuild/ci/internal/testnet"
)

const (
	endpoint      = "192.168.77.10"
	serverAddress = "192.168.77.2"
	serverURL     = "http://" + serverAddress + ":8069"
	statusURL     = "http://127.0.0.1:8070"
	timeout       = 2 * time.Minute
)

// site is a LAN, a cluster directory, and the operator's machine.
type site struct {
	lan      *testnet.Net
	operator *testnet.Namespace
	dir      string
	api      *kube.Client

	server *exec.Cmd
	log    string
}

func newSite(t testing.TB, inventory string) *site {
	s := &site{lan: testnet.New(t), dir: need.Cluster(t, endpoint, "--nodes", "6000"), log: filepath.Join(t.TempDir(), "serve.log")}
	s.operator = s.lan.Attach(t, net.HardwareAddr{2, 0, 0, 0, 0, 2})
	need.Output(t, s.operator.Command(t.Context(), "sh", "-ec",
		"ip address add "+serverAddress+testnet.PrefixLength+" dev eth0; ip link set eth0 up; ip link set lo up"))
	s.setInventory(t, inventory)
	return s
}

func (s *site) setInventory(t testing.TB, text string) {
	must(t, os.WriteFile(filepath.Join(s.dir, "inventory.csv"), []byte(text), 0o644))
}

// found starts a control plane in namespaces, which costs next to nothing.
func (s *site) found(t testing.TB) {
	nsnode.Start(t, s.lan, nsnode.Build(t, "controlplane", "--cluster", s.dir, "--name", "cp"), nsnode.Options{})
	s.api = kube.Open(t, s.lan, s.dir)
	s.api.WaitFounded(t)
	s.api.Timeout = qemu.Timeout
}

func (s *site) command(ctx context.Context, t testing.TB, args ...string) *exec.Cmd {
	command := s.operator.Command(ctx, need.Imgbuild(t), args...)
	command.Env = append(command.Env, "IMGBUILD_CLUSTER=")
	return command
}

// run needs imgbuild to end with that code, and to say each phrase.
func (s *site) run(t testing.TB, code int, line string, phrases ...string) string {
	t.Helper()
	command := s.command(t.Context(), t, strings.Fields(line)...)
	said, _ := command.CombinedOutput()
	if command.ProcessState.ExitCode() != code {
		t.Fatalf("imgbuild %s: %v\n%s", line, command.ProcessState, said)
	}
	wantPhrases(t, string(said), phrases...)
	return string(said)
}

func wantPhrases(t testing.TB, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("%q is not in:\n%s", phrase, text)
		}
	}
}

// buildPXE returns a folder with an image for each role.
func buildPXE(t testing.TB, roles ...string) string {
	dir := t.TempDir()
	for _, role := range roles {
		need.Run(t, "build", "--role", role, "--format=pxe", "-o", dir)
	}
	return dir
}

// serve ends the last server with SIGKILL, and starts another.
func (s *site) serve(t testing.TB, images string, flags ...string) {
	t.Helper()
	if s.server != nil {
		_, _ = s.server.Process.Kill(), s.server.Wait()
	} else {
		t.Cleanup(func() {
			_, _ = s.server.Process.Kill(), s.server.Wait()
			if t.Failed() {
				need.Keep(t, "serve.log", s.said(t))
			}
		})
	}
	log, err := os.OpenFile(s.log, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
	must(t, err)
	defer log.Close()
	s.server = s.command(t.Context(), t, append([]string{"serve", "--cluster", s.dir, "--interface", "eth0", "--images", images}, flags...)...)
	s.server.Stderr = log
	must(t, s.server.Start())
	need.Eventually(t, timeout/4, "the server", func() error {
		if _, err := get(s.operator, statusURL+"/status.json"); err != nil {
			return fmt.Errorf("%w, and it says:\n%s", err, s.said(t))
		}
		return nil
	})
}

func (s *site) said(t testing.TB) string { return string(readFile(t, s.log)) }

type machineStatus struct {
	Name, Stage, Message, MAC, Serial string
	Fingerprints                      []string
}

type fleetStatus struct {
	Stages                   map[string]int
	Paused                   bool
	APIError, InventoryError string
	Machines                 []machineStatus
}

func (s *site) status(t testing.TB) (status fleetStatus) {
	t.Helper()
	text, err := get(s.operator, statusURL+"/status.json")
	must(t, err)
	must(t, json.Unmarshal([]byte(text), &status))
	return status
}

func (s *site) waitStatus(t testing.TB, what string, holds func(fleetStatus) bool) {
	t.Helper()
	need.Eventually(t, timeout, what, func() error {
		if status := s.status(t); !holds(status) {
			return fmt.Errorf("the status is %.2000s", fmt.Sprintf("%+v", status))
		}
		return nil
	})
}

// waitStage waits for the machine with that name, or for the unknown one with that MAC.
func (s *site) waitStage(t testing.TB, name, stage string) (found machineStatus) {
	t.Helper()
	s.waitStatus(t, name+" to be "+stage, func(status fleetStatus) bool {
		for _, found = range status.Machines {
			if found.Name == name || found.Name == "" && found.MAC == name {
				return found.Stage == stage
			}
		}
		return false
	})
	return found
}

func clientIn(ns *testnet.Namespace) *http.Client {
	return &http.Client{Transport: &http.Transport{DialContext: ns.DialContext, DisableKeepAlives: true}}
}

func get(from *testnet.Namespace, url string) (string, error) {
	response, err := clientIn(from).Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", url, response.Status)
	}
	return string(text), err
}

func readFile(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return data
}

func shell(t testing.TB, script string, args ...string) string {
	t.Helper()
	return strings.TrimSpace(need.Output(t, exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...)))
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
