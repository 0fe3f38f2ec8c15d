package install

import (
	"context"
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"imgbuild/internal/osimage/bootcount"
	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/osimage/bootmenu"
	"imgbuild/internal/sys/blockdev"
	"imgbuild/internal/text/problem"
)

// Start runs the disk's own kernel, as its GRUB would. A restart would only lead back to the
// medium that is first in the boot order.
func Start(ctx context.Context, disk blockdev.Disk) error {
	start := startKernel
	if found, _ := readSystem(disk); found.sealed {
		start = startByFirmware
	}
	return problem.Errorf("%s is installed and cannot be started from here (%w)", disk, start(ctx, disk)).
		WithRemedy("take the installer out, or put that disk first in the boot order")
}

// startKernel returns only if it fails.
func startKernel(ctx context.Context, disk blockdev.Disk) error {
	boot := disk.Partition(bootlayout.BootPartition)
	index, onTrial := countBoot(ctx, disk)
	found, err := blockdev.Probe(ctx, "blkid", boot)
	if err == nil {
		err = Mount(ctx, boot, scratchDir, "-t", "ext4", "-o", "ro")
	}
	if err == nil {
		err = errors.Join(loadKernel(found["UUID"], index, onTrial), unix.Unmount(scratchDir, 0))
	}
	if err == nil {
		err = unix.Reboot(unix.LINUX_REBOOT_CMD_KEXEC)
	}
	return err
}

// countBoot lets a bad release fall back on a machine whose installer stays plugged in. Like GRUB, it
// boots the first entry if it cannot count.
func countBoot(ctx context.Context, disk blockdev.Disk) (entry int, onTrial bool) {
	if Mount(ctx, disk.Partition(bootlayout.ESPPartition), scratchDir, "-t", "vfat") == nil {
		entry, onTrial, _ = bootcount.Take(scratchDir)
		_ = unix.Unmount(scratchDir, 0)
	}
	return entry, onTrial
}

func loadKernel(bootUUID string, index int, onTrial bool) error {
	entries, err := bootmenu.Read(scratchDir + "/loader")
	if err != nil {
		return err
	}
	entry := entries[min(index, len(entries)-1)]
	args := append(entry.Args, bootlayout.BootArg+"="+bootUUID)
	if onTrial {
		args = append(args, bootlayout.TrialArg, "oops=panic")
	}
	if _, err := os.Stat(scratchDir + "/" + bootlayout.FirstBootFlag); err == nil {
		args = append(args, bootlayout.FirstBootArg)
	}
	kernel, err := os.Open(scratchDir + entry.Kernel)
	if err != nil {
		return err
	}
	defer kernel.Close()
	initramfs, err := os.Open(scratchDir + entry.Initramfs)
	if err != nil {
		return err
	}
	defer initramfs.Close()
	return unix.KexecFileLoad(int(kernel.Fd()), int(initramfs.Fd()), strings.Join(args, " "), 0)
}
