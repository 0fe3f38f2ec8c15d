//go:build integration && e2e

package hardware

import (
	"fmt"
	"os"
	"os/exec"
	"testing"

	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/qemu"
)

func TestA4KnDiskInstallsAndBootsFromItsOwnEntry(t *testing.T) {
	s := newSite(t)
	machine := qemu.Machine{
		Firmware: qemu.SecureBoot, Board: qemu.NewBoard(t), NoBootOrder: true, CDROM: s.build(t, "iso", "--install-to", "any"),
		Disk: qemu.Blank(t, diskSize), DiskDevice: qemu.NVMe + ",logical_block_size=4096,physical_block_size=4096",
	}
	vm := qemu.Start(t, s.lan, machine)
	vm.WaitConsole(t, "installed: restarting")
	vm.PowerOff()
	machine.CDROM = ""
	vm = qemu.Start(t, s.lan, machine)
	const ownEntry = `starting Boot\w+ "imgbuild" from HD\(2,GPT`
	vm.WaitConsole(t, ownEntry)
	s.login(t, vm).Run(t, "sync")
	// The first boot has written the partition table again, and the entry has to outlast that.
	vm.PowerOff()
	vm.PowerOn(t)
	vm.WaitConsole(t, ownEntry)
	shell := s.login(t, vm)
	shell.Expect(t, map[string]string{
		"cat /sys/block/nvme0n1/queue/logical_block_size": "4096", "df --output=size -BG /var | tail -n 1": "[78]G",
		"mount /run/imgbuild/disk/esp /mnt && ls /mnt/EFI/BOOT | xargs; umount /mnt": "BOOTX64.EFI BUILT.TXT grubx64.efi mmx64.efi",
	})
}

// SeaBIOS does not ask for the flag, so this only shows that it is there, and stays through the first boot.
func TestADiskKeepsItsBootFlagOnBIOS(t *testing.T) {
	s := newSite(t)
	disk := s.build(t, "raw")
	must(t, os.Truncate(disk, diskSize))
	const flags = "od -An -tx1 -j446 -w16 -N32 %s | cut -c2-3 | xargs"
	if got := need.Output(t, exec.Command("sh", "-c", fmt.Sprintf(flags, disk))); got != "00 80\n" {
		t.Errorf("the image's entries have the flags %s", got)
	}
	s.login(t, qemu.Start(t, s.lan, qemu.Machine{Disk: disk})).Expect(t, map[string]string{fmt.Sprintf(flags, "/dev/vda"): "00 80"})
}
