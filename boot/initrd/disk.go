package initrd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"imgbuild/boot/install"
	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/osimage/configarea"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/sys/guestinfo"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

// bootDir is where /boot is mounted until the root is.
const bootDir = runDir + "/boot"

// bootDisk boots an installed system. The first-boot flag goes last, so a first boot that
// is cut short starts again.
func bootDisk(ctx context.Context, args cmdline, bootUUID string) error {
	disk, err := findBootDisk(ctx, bootUUID)
	if err != nil {
		return err
	}
	boot, root := disk.device(bootlayout.BootPartition), disk.device(bootlayout.RootPartition)
	if err := errors.Join(checkFilesystem(ctx, boot), checkFilesystem(ctx, root)); err != nil {
		return err
	}
	_, firstBoot := args.value(bootlayout.FirstBootArg)
	if firstBoot {
		if err := disk.renewFilesystemIDs(ctx); err != nil {
			return err
		}
	}
	if err := mountBoot(ctx, disk); err != nil {
		return err
	}
	var ignition ignition
	if firstBoot {
		if ignition, err = prepareFirstBoot(ctx, args, disk, plainDisk{disk}); err != nil {
			return err
		}
	}
	if err := mountGrownRoot(ctx, disk); err != nil {
		return err
	}
	if err := disk.keepBootable(); err != nil {
		say("cannot set the MBR's boot flag: %v", err)
	}
	if err := enterDeployment(ctx); err != nil {
		return err
	}
	if firstBoot {
		if err := finishFirstBoot(ctx, ignition); err != nil {
			return err
		}
		if err := configarea.MarkApplied(disk.device(bootlayout.ConfigPartition)); err != nil {
			return err
		}
	}
	// At every boot, since the host writes the OVF environment anew at each power-on.
	if err := guestinfo.EraseIgnition(); err != nil {
		say("cannot erase the Ignition config in VMware's guestinfo: %v", err)
	}
	// Read-only, /boot needs no repair after a power cut. ostree remounts it when it deploys.
	if err := install.Mount(ctx, boot, bootDir, "-o", "remount,ro"); err != nil {
		return err
	}
	return errors.Join(install.Mount(ctx, bootDir, sysroot+"/boot", "--bind"), unix.Unmount(bootDir, 0))
}

// mountBoot also stops udev from rereading the table, which would make the partitions
// vanish for a moment.
func mountBoot(ctx context.Context, disk disk) error {
	return install.Mount(ctx, disk.device(bootlayout.BootPartition), bootDir, "-t", "ext4")
}

// plainDisk is a disk with a boot partition and a config partition.
type plainDisk struct{ disk }

func (d plainDisk) readConfig() ([]byte, error) {
	return configarea.ReadPartition(d.device(bootlayout.ConfigPartition))
}

func (d plainDisk) copyIgnition(ctx context.Context, args cmdline) error {
	if err := install.Mount(ctx, d.device(bootlayout.RootPartition), sysroot, "-t", "ext4", "-o", "ro"); err != nil {
		return err
	}
	return errors.Join(command.Run(ctx, "cp", programIn(sysroot, args), bootlayout.IgnitionInInitramfs), unix.Unmount(sysroot, 0))
}

func (plainDisk) release(context.Context) error {
	if err := unix.Unmount(bootDir, 0); err != nil {
		return fmt.Errorf("unmount %s: %w", bootDir, err)
	}
	return nil
}

func (d plainDisk) resume(ctx context.Context) error { return mountBoot(ctx, d.disk) }

func findBootDisk(ctx context.Context, bootUUID string) (disk, error) {
	found, err := findDisk(ctx, "UUID", bootUUID,
		bootlayout.BIOSPartition, bootlayout.ESPPartition, bootlayout.ConfigPartition, bootlayout.BootPartition, bootlayout.RootPartition)
	if err != nil {
		return disk{}, err
	}
	return found, os.Symlink(found.device(bootlayout.ConfigPartition), nodeconfig.ConfigPartitionPath)
}

// findDisk waits for the disk with a partition whose blkid tag has that value. The disk must have the needed partitions.
func findDisk(ctx context.Context, tag, value string, needed ...int) (disk, error) {
	link := "/dev/disk/by-" + strings.ToLower(tag) + "/" + value
	if err := waitFor(ctx, "the disk that the boot loader was started from", func() bool { return value != "" && exists(link) }); err != nil {
		return disk{}, err
	}
	settle(ctx)
	found, err := diskWithVolume(ctx, "/sys/class/block", tag+"="+value)
	if err != nil {
		return disk{}, err
	}
	if err := errors.Join(found.checkHas(needed...), os.MkdirAll(filepath.Dir(bootlayout.ESPPath), 0o755)); err != nil {
		return disk{}, err
	}
	return found, os.Symlink(found.device(bootlayout.ESPPartition), bootlayout.ESPPath)
}

// diskWithVolume goes by one tag, such as UUID=..., and by no label, as an old installation on another disk has the same labels.
func diskWithVolume(ctx context.Context, blockDir, tag string) (disk, error) {
	copies := findVolumes(ctx, tag)
	if len(copies) != 1 {
		return disk{}, problem.Errorf("cannot tell which of %s was booted, as they are copies of one disk", strings.Join(copies, " and ")).
			WithRemedy("remove or wipe all but one")
	}
	return readDisk(blockDir, filepath.Base(copies[0]))
}

// settle waits until udev has dealt with the devices that have appeared. One that hangs
// must not stop the boot.
func settle(ctx context.Context) {
	_ = command.Run(ctx, "udevadm", "settle", "--timeout=60")
}

// watchDisks has udev follow what is written to disks, which the initramfs's rules otherwise spare it.
func watchDisks(ctx context.Context) error {
	if err := errors.Join(os.MkdirAll(runDir, 0o755), os.WriteFile(runDir+"/watch-disks", nil, 0o644)); err != nil {
		return err
	}
	return command.Run(ctx, "udevadm", "trigger", "--settle", "--subsystem-match=block")
}

func checkFilesystem(ctx context.Context, device string) error {
	const leftUncorrected = 4 // lower exit codes mean clean or repaired
	err := command.Run(ctx, "e2fsck", "-y", device)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() > 0 && exit.ExitCode() < leftUncorrected {
		return nil
	}
	return err
}

func mountGrownRoot(ctx context.Context, disk disk) error {
	// A root that cannot grow still boots.
	if err := disk.growRootPartition(ctx); err != nil {
		say("cannot grow the root partition: %v", err)
	}
	root := disk.device(bootlayout.RootPartition)
	if err := install.Mount(ctx, root, sysroot, "-t", "ext4"); err != nil {
		return err
	}
	growFilesystem(ctx, root)
	return nil
}

func growFilesystem(ctx context.Context, device string) {
	if err := command.Run(ctx, "resize2fs", device); err != nil {
		say("cannot grow the root filesystem: %v", err)
	}
}
