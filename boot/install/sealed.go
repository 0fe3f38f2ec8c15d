package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"imgbuild/boot/firmware"
	"imgbuild/boot/luks"
	"imgbuild/internal/api/sealing"
	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/osimage/uki"
	"imgbuild/internal/sys/blockdev"
	"imgbuild/internal/sys/command"
	"imgbuild/pkg/nodeconfig"
)

// ConfigFile, in the /boot of a sealed root, holds the Ignition config until the first boot has applied it.
const ConfigFile = "config.ign"

// Encrypt makes a device a sealed root with a copy of dir, ready for its first boot. It leaves the volume unlocked.
func Encrypt(ctx context.Context, device string, trust sealing.Trust, role nodeconfig.Role, dir string, ignition []byte) (*luks.Volume, error) {
	_ = command.Run(ctx, "blkdiscard", "--force", device) // It drops what an earlier system has left, where the disk can.
	volume, err := luks.Create(ctx, device, trust, role)
	if err != nil {
		return nil, err
	}
	if err := command.Run(ctx, "mkfs.ext4", "-q", "-F", "-L", "root", "-b", "4096", "-m", "1", "-E", "nodiscard", "-d", dir, luks.Path); err != nil {
		return nil, err
	}
	err = withMounted(ctx, luks.Path, "ext4", func(root string) error {
		return errors.Join(
			os.WriteFile(filepath.Join(root, "boot", ConfigFile), ignition, 0o600),
			os.WriteFile(filepath.Join(root, "boot", bootlayout.FirstBootFlag), nil, 0o644))
	})
	if err != nil {
		return nil, err
	}
	return volume, volume.Seal(ctx)
}

func withMounted(ctx context.Context, device, filesystem string, work func(dir string) error) error {
	if err := Mount(ctx, device, scratchDir, "-t", filesystem); err != nil {
		return err
	}
	return errors.Join(work(scratchDir), unix.Unmount(scratchDir, 0))
}

// withLoop gives work a device for a partition that is not yet in the table.
func withLoop(ctx context.Context, disk blockdev.Disk, p bootlayout.Partition, work func(device string) error) error {
	output, err := command.Output(exec.CommandContext(ctx, "losetup", "--find", "--show", fmt.Sprint("--offset=", p.Start), fmt.Sprint("--sizelimit=", p.Size),
		fmt.Sprint("--sector-size=", disk.SectorSize), disk.Path()))
	if err != nil {
		return err
	}
	device := strings.TrimSpace(output)
	return errors.Join(work(device), command.Run(ctx, "losetup", "--detach", device))
}

// writeSealed writes both partitions. The config goes straight into the encrypted one.
func (p Plan) writeSealed(ctx context.Context, disk blockdev.Disk, layout bootlayout.Disk, dir string) error {
	err := withLoop(ctx, disk, layout.Partitions[bootlayout.ESPPartition], func(device string) error {
		if err := command.Run(ctx, "mkfs.fat", "-I", "-n", "EFI-SYSTEM", device); err != nil {
			return err
		}
		return withMounted(ctx, device, "vfat", func(esp string) error { return p.fillESP(esp, dir) })
	})
	if err != nil {
		return err
	}
	return withLoop(ctx, disk, layout.Partitions[bootlayout.RootPartition], func(device string) error {
		volume, err := Encrypt(ctx, device, p.Sealed.Trust, p.Live.Role, dir, p.Ignition)
		if err != nil {
			return err
		}
		return volume.Close(ctx)
	})
}

func (p Plan) fillESP(esp, dir string) error {
	locate := func(path string) (string, error) { return dir + bootlayout.FirstDeployment(p.Live.Commit) + path, nil }
	if err := uki.ESP(esp).Init(p.Sealed.Loader, p.Live.Commit, func(out io.Writer) error { return p.Sealed.Installed.Fill(out, locate) }); err != nil {
		return err
	}
	return os.WriteFile(esp+bootlayout.ReceiptPath(p.Installation), nil, 0o644)
}

// readSealedSystem counts every sealed root as one that has booted, since nobody can look inside.
func readSealedSystem(disk blockdev.Disk) (found system, ok bool) {
	root := disk.Partition(bootlayout.RootPartition)
	if root == "" {
		return found, false
	}
	tags, _ := blockdev.Probe(context.Background(), "blkid", root) // What blkid cannot tell is not ours.
	return system{role: nodeconfig.Role(tags["SUBSYSTEM"]), booted: true, sealed: true}, tags["TYPE"] == "crypto_LUKS" && tags["LABEL"] == bootlayout.SealedLabel
}

// startByFirmware restarts into the disk. The TPM unlocks it only for an image that the firmware has started.
func startByFirmware(ctx context.Context, disk blockdev.Disk) error {
	partition, err := espOf(ctx, disk)
	if err != nil {
		return err
	}
	if err := firmware.BootNext(partition, uki.LoaderPath); err != nil {
		return err
	}
	return unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
}
