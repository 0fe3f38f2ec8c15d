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

	"imgbuild/internal/atomicfile"
	"imgbuild/internal/bootlayout"
	"imgbuild/internal/command"
	"imgbuild/internal/configarea"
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
	// A mounted partition also stops udev from rereading the table, which would make the
	// partitions vanish for a moment, and stops Ignition from wiping it.
	if err := mount(ctx, boot, bootDir, "-t", "ext4"); err != nil {
		return err
	}
	var ignition ignition
	if firstBoot {
		if ignition, err = prepareFirstBoot(ctx, args, disk); err != nil {
			return err
		}
	}
	if err := mountGrownRoot(ctx, disk); err != nil {
		return err
	}
	if err := enterDeployment(ctx); err != nil {
		return err
	}
	if firstBoot {
		if err := finishFirstBoot(ctx, ignition); err != nil {
			return err
		}
	}
	if err := unix.Unmount(bootDir, 0); err != nil {
		return fmt.Errorf("unmount %s: %w", bootDir, err)
	}
	return mount(ctx, boot, sysroot+"/boot", "-t", "ext4", "-o", "ro")
}

func findBootDisk(ctx context.Context, bootUUID string) (disk, error) {
	err := waitFor(ctx, "the disk that GRUB was started from", func() bool { return exists("/dev/disk/by-uuid/" + bootUUID) })
	if err != nil {
		return disk{}, err
	}
	settle(ctx)
	copies := findVolumes(ctx, "UUID="+bootUUID)
	if len(copies) != 1 {
		return disk{}, fmt.Errorf("cannot tell which of %s was booted, as they are copies of one disk: remove or wipe all but one",
			strings.Join(copies, " and "))
	}
	found, err := readDisk("/sys/class/block", filepath.Base(copies[0]))
	if err != nil {
		return disk{}, err
	}
	if err := os.MkdirAll(filepath.Dir(nodeconfig.ConfigPartitionPath), 0o755); err != nil {
		return disk{}, err
	}
	return found, os.Symlink(found.device(bootlayout.ConfigPartition), nodeconfig.ConfigPartitionPath)
}

// settle waits until udev has dealt with the devices that have appeared. One that hangs
// must not stop the boot.
func settle(ctx context.Context) {
	_ = command.Run(ctx, "udevadm", "settle", "--timeout=60")
}

func checkFilesystem(ctx context.Context, device string) error {
	const leftUncorrected = 4 // lower exit codes mean clean or repaired
	var exit *exec.ExitError
	err := command.Run(ctx, "e2fsck", "-y", device)
	if errors.As(err, &exit) && exit.ExitCode() > 0 && exit.ExitCode() < leftUncorrected {
		return nil
	}
	return err
}

// prepareFirstBoot does the part of a first boot that comes before the root grows.
func prepareFirstBoot(ctx context.Context, args cmdline, disk disk) (ignition, error) {
	if err := disk.renewTable(ctx); err != nil {
		return ignition{}, err
	}
	embedded, err := configarea.ReadPartition(disk.device(bootlayout.ConfigPartition))
	if err != nil {
		return ignition{}, err
	}
	run, err := fetchConfig(ctx, args, embedded)
	if err != nil {
		return ignition{}, err
	}
	if err := run.run(ctx, "kargs"); err != nil {
		return ignition{}, err
	}
	if exists(rebootRequest) {
		say("restarting with the kernel arguments of the Ignition config")
		unix.Sync()
		return ignition{}, unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
	}
	if err := disk.linkAsCoreOSBootDisk(ctx); err != nil {
		return ignition{}, err
	}
	return run, run.run(ctx, "disks")
}

func mountGrownRoot(ctx context.Context, disk disk) error {
	// A root that cannot grow still boots.
	if err := disk.growRootPartition(ctx); err != nil {
		say("cannot grow the root partition: %v", err)
	}
	root := disk.device(bootlayout.RootPartition)
	if err := mount(ctx, root, sysroot, "-t", "ext4"); err != nil {
		return err
	}
	if err := command.Run(ctx, "resize2fs", root); err != nil {
		say("cannot grow the root filesystem: %v", err)
	}
	return nil
}

func finishFirstBoot(ctx context.Context, ignition ignition) error {
	if err := undoPartialProvisioning(ctx); err != nil {
		return err
	}
	if err := provision(ctx, ignition); err != nil {
		return err
	}
	unix.Sync()
	if err := os.RemoveAll(filepath.Join(bootDir, bootlayout.FirstBootFlag)); err != nil {
		return err
	}
	return atomicfile.SyncDir(bootDir)
}

// undoPartialProvisioning takes back what an interrupted Ignition wrote, as Ignition
// refuses to write a file twice. A system that has ever run has a machine ID, and is
// never touched.
func undoPartialProvisioning(ctx context.Context) error {
	const marker = bootDir + "/ignition.started"
	id, _ := os.ReadFile(sysroot + "/etc/machine-id")
	if len(id) > 0 {
		return nil
	}
	if !exists(marker) {
		return atomicfile.Write(marker, nil, 0o644)
	}
	say("the last first boot was cut short: starting it again")
	for _, dir := range []string{sysroot + "/etc", sysroot + sysroot + stateVar} {
		entries, err := os.ReadDir(dir)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if err := os.RemoveAll(filepath.Join(dir, entry.Name())); err != nil {
				return err
			}
		}
	}
	return command.Run(ctx, "cp", "--archive", sysroot+"/usr/etc/.", sysroot+"/etc")
}
