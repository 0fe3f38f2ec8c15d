//go:build integration && e2e

package rollout

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/qemu"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/osimage/cpuarch"
)

// One lock, one server and one repository have both architectures.
func TestAnARM64GuestInstallsFromServeAndTakesARelease(t *testing.T) {
	need.ARM64(t)
	s := newSite(t, fmt.Sprintf("name,mac\nbox,%s\n", macOf(1)))
	s.lan.StartDHCP(t, testnet.DHCP{Router: true})
	s.found(t)
	lock, images, builds := filepath.Join(t.TempDir(), "imgbuild.lock"), t.TempDir(), t.TempDir()
	next := filepath.Join(builds, "next.toml")
	must(t, os.WriteFile(next, []byte("version = '2.0.0'"), 0o644))
	for _, arch := range cpuarch.Names {
		need.Run(t, "build", "--role=worker", "--arch", arch, "--lock", lock, "--format=pxe,ostree", "-o", images)
		need.Run(t, "build", "--role=worker", "--arch", arch, "--lock", lock, "--format=ostree", "-o", builds, "--blueprint", next, "--frozen")
	}
	for _, dir := range []string{images, builds} {
		need.Run(t, "release", "create", dir+"/worker-arm64.ostree", dir+"/worker.ostree", "--cluster", s.dir)
	}
	s.serve(t, images, "--install-to", "any", "--releases", filepath.Join(s.dir, "releases"))
	vm := qemu.Start(t, s.lan, qemu.Machine{Arch: cpuarch.ARM64, Firmware: qemu.UEFI, Netboot: true, MAC: macOf(1).String(), Disk: qemu.Blank(t, diskSize), MemoryMiB: 2048})
	vm.WaitConsole(t, "installed: restarting")
	t.Logf("%s is Ready after %v", vm.WaitReady(t), vm.Uptime())
	before := s.api.WaitNode(t, "box", kube.Ready, kube.Labelled(map[string]string{"kubernetes.io/arch": "arm64"}))
	s.waitStage(t, "box", "Ready")

	t.Log(s.run(t, 0, "upgrade apply --role=worker --yes --ready-timeout=25m --timeout=40m --url "+serverURL+"/releases --cluster "+s.dir))
	node := s.api.WaitNode(t, "box", kube.Ready, kube.RebootedSince(before))
	report, err := clusterstate.Decode[clusterstate.NodeRelease](node.Annotations[clusterstate.ReleaseAnnotation])
	if err != nil || report.Running.Sequence != 2 || report.Running.Arch != cpuarch.ARM64 {
		t.Errorf("it runs %+v (%v)", report.Running, err)
	}
}
