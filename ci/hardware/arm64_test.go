//go:build integration && e2e

package hardware

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/qemu"
	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/testutil/testneed"
)

func TestAnARM64WorkerJoinsAnAMD64Cluster(t *testing.T) {
	need.ARM64(t)
	s := newSite(t)
	disk := s.build(t, "qcow2", "--arch=arm64")
	other := nsnode.Start(t, s.lan, nsnode.Build(t, "worker", "--cluster", s.dir, "--name=x86"), nsnode.Options{})
	shell := s.login(t, qemu.Start(t, s.lan, qemu.Machine{Arch: cpuarch.ARM64, Firmware: qemu.SecureBoot, Disk: disk}))
	shell.Expect(t, map[string]string{
		"uname -m": "aarch64", "od -An -tu1 -j4 /sys/firmware/efi/efivars/SecureBoot-*": "1", "systemctl --failed --plain --no-legend": "",
	})
	s.api.WaitNode(t, boxName, kube.Labelled(map[string]string{"kubernetes.io/arch": "arm64"}))
	s.api.WaitNode(t, "x86", kube.Ready, kube.Labelled(map[string]string{"kubernetes.io/arch": "amd64"}))
	s.api.CheckNetwork(t, s.controlPlane.Shell, kube.Machine{Name: boxName, Shell: shell.Try}, kube.Machine{Name: "x86", Shell: other.Shell})
}

func TestTheRaspberryPiCardHasItsFirmware(t *testing.T) {
	need.ARM64(t)
	card := need.Build(t, "worker", "raw", "--arch=arm64", "--blueprint", testneed.Built(t, "blueprints/examples/raspberry-pi-4.toml"))
	esp := fmt.Sprint(card, "@@", bootlayout.ForSystem(0).Partitions[bootlayout.ESPPartition].Start)
	files := need.Output(t, exec.Command("mdir", "-/", "-b", "-i", esp, "::"))
	for _, name := range []string{"config.txt", "start4.elf", "fixup4.dat", "u-boot.bin", "bcm2711-rpi-4-b.dtb", "EFI/BOOT/BOOTAA64.EFI", "EFI/BOOT/mmaa64.efi"} {
		if !strings.Contains(files, "::/"+name+"\n") {
			t.Errorf("the ESP lacks %s:\n%s", name, files)
		}
	}
}
