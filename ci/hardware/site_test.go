//go:build integration && e2e

package hardware

import (
	"os"
	"path/filepath"
	"testing"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/qemu"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/testutil/testneed"
)

const (
	endpoint = "192.168.77.10"
	boxName  = "box"
	diskSize = 8 << 30
)

var must = testneed.Must

// site is a LAN with DHCP, and a control plane in namespaces.
type site struct {
	lan          *testnet.Net
	dir          string
	api          *kube.Client
	controlPlane *nsnode.Node
	key          qemu.Key
}

func newSite(t *testing.T) *site {
	s := &site{lan: testnet.New(t), dir: need.Cluster(t, endpoint), key: qemu.NewKey(t)}
	s.lan.StartDHCP(t, testnet.DHCP{Router: true})
	s.controlPlane = nsnode.Start(t, s.lan, nsnode.Build(t, "controlplane", "--cluster", s.dir, "--name=cp"), nsnode.Options{})
	s.api = kube.Open(t, s.lan, s.dir)
	s.api.Timeout = qemu.Timeout
	return s
}

func (s *site) build(t *testing.T, format string, flags ...string) string {
	return need.Build(t, "worker", format, append(flags, "--cluster", s.dir, "--name", boxName, "--ssh-key", s.key.File)...)
}

// login waits for the machine to be Ready.
func (s *site) login(t *testing.T, vm *qemu.VM) qemu.Shell {
	t.Logf("%s is Ready after %v", vm.WaitReady(t), vm.Uptime())
	return s.key.Login(t, s.lan, "root", kubeclient.InternalIP(s.api.WaitNode(t, boxName, kube.Ready)))
}

func (s *site) run(t *testing.T, args ...string) string {
	return need.Output(t, s.lan.Command(t.Context(), need.Imgbuild(t), append(args, "--cluster", s.dir)...))
}

func writeTemp(t *testing.T, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}
