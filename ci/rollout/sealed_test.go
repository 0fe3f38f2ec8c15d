//go:build integration && e2e

package rollout

import (
	"fmt"
	"net/http"
	"path/filepath"
	"testing"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/qemu"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/api/clusterstate"
)

// The first network boot enrols the keys, and the second runs with Secure Boot on.
func TestSealedWorkerInstallsFromServe(t *testing.T) {
	s := newSite(t, fmt.Sprintf("name,mac,install_to\nbox,%s,any\n", macOf(1)))
	s.lan.StartDHCP(t, testnet.DHCP{Router: true})
	images := filepath.Dir(need.Build(t, "worker", "pxe", "--sealed", "--sealing-key", filepath.Join(s.dir, "secrets/sealing.key")))
	s.found(t)
	s.serve(t, images)
	vm := qemu.Start(t, s.lan, qemu.Machine{
		Netboot: true, Firmware: qemu.SetupMode, Board: qemu.NewBoard(t), MAC: macOf(1).String(), Disk: qemu.Blank(t, diskSize), MemoryMiB: 2048,
	})
	vm.WaitConsole(t, "imgbuild: Ready|recovery key|stops here")
	wantPhrases(t, vm.Console(), "the keys are enrolled", "installed: restarting", "booting from disk", "imgbuild: Ready")
	t.Logf("Ready after %v", vm.Uptime())
	if s.api.WaitNode(t, "box").Annotations[clusterstate.RecoveryCodeAnnotation] == "" {
		t.Error("the Node has no recovery code")
	}
}

func TestSealedPXEImageBehindDnsmasq(t *testing.T) {
	s := newSite(t, "name\n")
	images := filepath.Dir(need.Build(t, "worker", "pxe", "--sealed", "--cluster", s.dir, "--name", "thin"))
	s.found(t)
	s.startDnsmasqOfManual(t, images, s.lan.Serve(t, http.FileServer(http.Dir(images))))
	vm := qemu.Start(t, s.lan, qemu.Machine{Netboot: true, Firmware: qemu.SetupMode, Board: qemu.NewBoard(t), MemoryMiB: 2048})
	t.Logf("%s is Ready after %v", vm.WaitReady(t), vm.Uptime())
	s.api.WaitNode(t, "thin", kube.Ready)
}
