//go:build integration && e2erpm

package rpm

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/qemu"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/testutil/testneed"
)

// processor has x86-64-v2, which CentOS Stream 9 needs.
const processor = "Nehalem"

// A control plane from a disk image, and a worker that the ISO installs. Only osbuild reaches the network.
func TestEachBaseBootsAndJoins(t *testing.T) {
	need.Root(t)
	testneed.Programs(t, "osbuild")
	qemu.Timeout = 45 * time.Minute // The installer unpacks 10 GB, under emulation.
	for _, distro := range distros {
		t.Run(distro, func(t *testing.T) {
			lan, cluster, key, dir := testnet.New(t), need.Cluster(t, "192.168.77.10"), qemu.NewKey(t), t.TempDir()
			lan.StartDHCP(t, testnet.DHCP{Router: true})
			blueprint := filepath.Join(dir, "site.toml")
			must(t, put(blueprint, "[customizations]\ninstallation_device = '/dev/vda'\n"))
			build := func(role, format string) string {
				return need.Build(t, role, format, "--distro", distro, "--blueprint", blueprint, "--lock", filepath.Join(dir, "lock"),
					"--wipe", "--cluster", cluster, "--name", role, "--ssh-key", key.File)
			}
			disk, iso, empty := build("controlplane", "qcow2"), build("worker", "iso"), qemu.Blank(t, 24<<30)

			installer := qemu.Start(t, lan, qemu.Machine{Firmware: qemu.UEFI, Processor: processor, CDROM: iso, Disk: empty, MemoryMiB: 3072})
			installer.WaitConsole(t, "BdsDxe: starting(?s:.*)BdsDxe: starting") // It restarts when it is done.
			installer.PowerOff()
			need.Output(t, exec.Command("sfdisk", "--verify", empty))

			vms := []*qemu.VM{
				qemu.Start(t, lan, qemu.Machine{Firmware: qemu.UEFI, Processor: processor, Disk: disk, MemoryMiB: 4096}),
				qemu.Start(t, lan, qemu.Machine{Firmware: qemu.UEFI, Processor: processor, Disk: empty, MemoryMiB: 2048}),
			}
			for _, vm := range vms {
				t.Logf("%s is Ready after %v", vm.WaitReady(t), vm.Uptime())
			}
			api := kube.Open(t, lan, cluster)
			for _, role := range roles {
				key.Login(t, lan, "root", kubeclient.InternalIP(api.WaitNode(t, role, kube.Ready))).Expect(t, map[string]string{
					"getenforce": "Enforcing", "rpm-ostree status": fmt.Sprintf("imgbuild/amd64/%s", role),
					"systemctl --failed --no-legend | wc -l": "^0", "ls /boot/ignition/config.ign 2>&1": "No such file",
				})
			}
		})
	}
}
