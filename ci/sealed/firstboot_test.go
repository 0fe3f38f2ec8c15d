//go:build integration && e2e

package sealed

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/qemu"
	"imgbuild/internal/osimage/bootlayout"
)

func TestPowerCutsDuringTheEncryption(t *testing.T) {
	s := newSite(t)
	volume := write(t, filepath.Join(t.TempDir(), "data.bu"), dataVolume)
	data := qemu.Blank(t, 256<<20)
	vm := qemu.Start(t, s.lan, qemu.Machine{Firmware: qemu.SetupMode, Board: qemu.NewBoard(t), Disk: s.build(t, "worker", "raw", "--butane", volume) + "/worker.raw",
		Others: map[string]string{"virtio-blk-pci,serial=DATA": data}})
	// A boot that is past a step already is cut at the next one that it shows.
	for _, cut := range []struct {
		at    string
		delay time.Duration
	}{
		{"encrypting the disk", time.Second}, {"encrypting the disk", 10 * time.Second},
		{"the disk is sealed to the TPM", 0}, {"running Ignition", 0},
	} {
		s.waitUnattended(t, vm, cut.at+"|running Ignition|"+agentRuns)
		time.Sleep(cut.delay)
		vm.PowerOff()
		t.Logf("cut after %v, at %q", vm.Uptime(), regexp.MustCompile(`imgbuild: .*`).FindAllString(vm.Console(), -1))
		vm.PowerOn(t)
	}
	// This cut loses the key of the data volume.
	need.Eventually(t, 10*time.Minute, "Ignition to make the data volume", func() error {
		return exec.Command("blkid", "--probe", "--match-types=crypto_LUKS", data).Run()
	})
	vm.PowerOff()
	vm.PowerOn(t)
	s.waitUnattended(t, vm, agentRuns)
	s.login(t, boxAddress).Expect(t, map[string]string{
		"lsblk -nro PARTLABEL,FSTYPE /dev/disk/by-id/virtio-" + qemu.DiskSerial + " | grep -v '^ '": "EFI-SYSTEM vfat\nroot crypto_LUKS",
		"findmnt -no SOURCE /var/lib/volumes":                                                       "/dev/mapper/data", "systemctl --failed --plain --no-legend": "", "hostname": boxName,
	})
}

func TestASealedImageNeverFallsBackToPlain(t *testing.T) {
	s := newSite(t)
	image := s.build(t, "worker", "raw") + "/worker.raw"
	root := partitionOf(t, image, bootlayout.RootPartition)
	for name, c := range map[string]struct {
		firmware qemu.Firmware
		hasTPM   bool
		says     string
	}{
		"BIOS":             {qemu.BIOS, true, "stops here, because the machine has booted by BIOS"},
		"no TPM":           {qemu.SetupMode, false, "stops here, because this machine has no TPM 2.0"},
		"no Secure Boot":   {qemu.SecureBootOff, true, "stops here, because Secure Boot is off"},
		"Microsoft's keys": {qemu.SecureBoot, true, "Access Denied"},
	} {
		t.Run(name, func(t *testing.T) {
			machine := qemu.Machine{Firmware: c.firmware, Disk: copyOf(t, image)}
			if c.hasTPM {
				machine.Board = qemu.NewBoard(t)
			}
			vm := qemu.Start(t, s.lan, machine)
			expectLocked(t, vm, c.says)
			vm.PowerOff()
			need.Output(t, exec.Command("cmp", fmt.Sprint("--ignore-initial=", root.start), "--bytes=16M", image, machine.Disk))
		})
	}
	t.Run("a changed system", func(t *testing.T) {
		machine := qemu.Machine{Firmware: qemu.SetupMode, Board: qemu.NewBoard(t), Disk: copyOf(t, image)}
		espOf(t, machine.Disk).write(t, bootlayout.SeedPath, "the thief's")
		vm := qemu.Start(t, s.lan, machine)
		vm.WaitConsole(t, "imgbuild: boot failed.*the system on this disk is not the one that was signed")
	})
}
