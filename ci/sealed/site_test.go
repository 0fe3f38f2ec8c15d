//go:build integration && e2e

package sealed

import (
	"bytes"
	"errors"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/qemu"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/testutil/testneed"
)

const (
	endpoint   = "192.168.77.10"
	boxName    = "box"
	boxAddress = "192.168.77.21"

	asksForKey  = `its recovery code is (\S+)\s`
	sealedAgain = "the disk is unlocked, and sealed to the TPM again"
	agentRuns   = `imgbuild: (Waiting|Joining|Joined|Ready)`
)

// site is a LAN and a cluster directory.
type site struct {
	lan *testnet.Net
	dir string
	key qemu.Key
	// api is set once there is a control plane.
	api *kube.Client
}

func newSite(t testing.TB, flags ...string) *site {
	s := &site{lan: testnet.New(t), dir: need.Cluster(t, endpoint, flags...), key: qemu.NewKey(t)}
	s.lan.StartDHCP(t, testnet.DHCP{Router: true})
	return s
}

func must(t testing.TB, err error) {
	t.Helper()
	testneed.Must(t, err)
}

func write(t testing.TB, path, text string) string {
	t.Helper()
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// build returns the folder with the sealed images of the box.
func (s *site) build(t testing.TB, role, formats string, flags ...string) string {
	t.Helper()
	out := t.TempDir()
	args := []string{"build", "--sealed", "--role", role, "--format", formats, "-o", out, "--cluster", s.dir, "--name", boxName, "--ssh-key", s.key.File}
	if role == "worker" {
		args = append(args, "--address", boxAddress+testnet.PrefixLength, "--gateway", testnet.Host)
	}
	need.Run(t, append(args, flags...)...)
	return out
}

func (s *site) startControlPlane(t testing.TB) {
	nsnode.Start(t, s.lan, nsnode.Build(t, "controlplane", "--cluster", s.dir, "--name", "cp"), nsnode.Options{})
	s.connect(t)
	s.api.WaitFounded(t)
}

func (s *site) connect(t testing.TB) {
	s.api = kube.Open(t, s.lan, s.dir)
	s.api.Timeout = qemu.Timeout
}

// try runs imgbuild on the LAN, and returns all that it says.
func (s *site) try(t testing.TB, args ...string) (string, error) {
	said, err := s.lan.Command(t.Context(), need.Imgbuild(t), append(args, "--cluster", s.dir)...).CombinedOutput()
	return string(said), err
}

// run is try for a command that must succeed. It returns the standard output.
func (s *site) run(t testing.TB, args ...string) string {
	t.Helper()
	return strings.TrimSpace(need.Output(t, s.lan.Command(t.Context(), need.Imgbuild(t), append(args, "--cluster", s.dir)...)))
}

func (s *site) login(t testing.TB, address string) qemu.Shell {
	return s.key.Login(t, s.lan, "root", address)
}

// powerCycle returns once the box is Ready again.
func (s *site) powerCycle(t testing.TB, vm *qemu.VM) {
	t.Helper()
	before := s.api.WaitNode(t, boxName)
	vm.PowerOff()
	vm.PowerOn(t)
	s.waitUnattended(t, vm, `imgbuild: Ready`)
	s.api.WaitNode(t, boxName, kube.RebootedSince(before), kube.Ready)
	t.Logf("Ready %v after the power came back", vm.Uptime())
}

// waitUnattended fails at once if the machine waits for a person.
func (*site) waitUnattended(t testing.TB, vm *qemu.VM, pattern string) {
	t.Helper()
	if said := vm.WaitConsole(t, pattern+"|needs its recovery key|stops here.*")[0]; !regexp.MustCompile(pattern).MatchString(said) {
		t.Fatalf("the console says: %s", said)
	}
}

// brokenKubelet is the part of a blueprint with which the kubelet exits as soon as it has started.
const brokenKubelet = `
[[customizations.files]]
path = "/etc/systemd/system/kubelet.service.d/zz-broken.conf"
data = "[Service]\nEnvironment=GOMEMLIMIT=malformed\n"
`

// releases has the builds of an upgrade, made before a VM takes the processors.
type releases struct{ good, broken string }

func (s *site) buildReleases(t testing.TB, role string) releases {
	build := func(blueprint string) string {
		path := write(t, filepath.Join(t.TempDir(), "next.toml"), blueprint)
		return need.Build(t, role, "ostree", "--sealed", "--blueprint", path, "--sealing-key", filepath.Join(s.dir, "secrets/sealing.key"))
	}
	return releases{build("version = '2.0.0'"), build("version = '3.0.0'" + brokenKubelet)}
}

// upgradeAndRollBack expects the box to take the good release, and to go back to it from the broken one.
func (s *site) upgradeAndRollBack(t *testing.T, vm *qemu.VM, next releases) {
	url := s.lan.Serve(t, http.FileServer(http.Dir(filepath.Join(s.dir, "releases"))))
	apply := []string{"upgrade", "apply", "--yes", "--ready-timeout=25m", "--timeout=45m", "--url", url}
	onGood := kube.Labelled(map[string]string{"imgbuild/version": "2.0.0"})
	need.Run(t, "release", "create", next.good, "--cluster", s.dir)
	t.Log(s.run(t, apply...))
	s.api.WaitNode(t, boxName, kube.Ready, onGood)

	before := s.api.WaitNode(t, boxName)
	need.Run(t, "release", "create", next.broken, "--cluster", s.dir, "--deltas=0")
	if said, err := s.try(t, apply...); err == nil || !strings.Contains(said, "was rolled back, as kubelet.service kept exiting") {
		t.Fatalf("the broken release ended with %v:\n%s", err, said)
	}
	s.api.WaitNode(t, boxName, kube.RebootedSince(before), kube.Ready, onGood)
	if strings.Contains(vm.Console(), "recovery key") {
		t.Error("the box has asked for its recovery key")
	}
}

// foundIn returns those of the texts that a file holds.
func foundIn(t testing.TB, path string, texts ...string) (found []string) {
	t.Helper()
	grep := exec.CommandContext(t.Context(), "grep", "--text", "--only-matching", "--fixed-strings", "--null-data", "--regexp", strings.Join(texts, "\n"), path)
	grep.Env = append(os.Environ(), "LC_ALL=C")
	output, err := grep.Output()
	if exit, failed := errors.AsType[*exec.ExitError](err); !failed || exit.ExitCode() != 1 {
		must(t, err)
	}
	return slices.DeleteFunc(texts, func(text string) bool { return !bytes.Contains(output, []byte(text)) })
}

// secretLine returns a line from the middle of one of the directory's PEM files.
func (s *site) secretLine(t testing.TB, name string) string {
	lines := strings.Split(fileio.Text(s.dir, "secrets", name), "\n")
	if len(lines) < 3 {
		t.Fatalf("%s is no PEM file", name)
	}
	return lines[len(lines)/2]
}

func copyOf(t testing.TB, disk string) string {
	path := filepath.Join(t.TempDir(), "copy.raw")
	need.Output(t, exec.Command("cp", "--sparse=always", disk, path))
	return path
}
