package initrd

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"imgbuild/boot/install"
	"imgbuild/boot/luks"
	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/osimage/configarea"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
)

const espDir = runDir + "/seed"

// isNew reports whether a sealed disk still has its config in the config partition. That is erased before anything
// runs from the root, so the root of such a disk holds no data.
func isNew(d disk) bool {
	if !d.has(bootlayout.ConfigPartition) {
		return false
	}
	file, err := os.Open(d.device(bootlayout.ConfigPartition))
	if err != nil {
		return false
	}
	defer file.Close()
	partition, err := configarea.ParsePartition(file)
	return err == nil && !partition.Booted
}

// encrypt fills the root of a new disk from the seed on its ESP. After a power cut it starts again.
func encrypt(ctx context.Context, d disk, image *bootlayout.Sealed) (*luks.Volume, error) {
	if err := errors.Join(luks.LeavePhase(), setTimeLimit(ctx, installTime)); err != nil {
		return nil, err
	}
	signed, err := configarea.ReadPartition(d.device(bootlayout.ConfigPartition))
	if err != nil {
		return nil, err
	}
	config, err := image.Trust.OpenConfig(signed)
	if err != nil {
		return nil, err
	}
	live, err := readLive()
	if err != nil {
		return nil, err
	}
	say("first boot: checking the system")
	if err := install.Mount(ctx, d.device(bootlayout.ESPPartition), espDir, "-t", "vfat", "-o", "ro"); err != nil {
		return nil, err
	}
	seed, err := localRoot(espDir+bootlayout.SeedPath).path(ctx, nil, true)
	if err != nil {
		return nil, problem.New("the system on this disk is not the one that was signed", "write the image to the disk again")
	}
	if err := mountImage(ctx, seed); err != nil {
		return nil, err
	}
	say("first boot: encrypting the disk")
	volume, err := install.Encrypt(ctx, d.device(bootlayout.RootPartition), image.Trust, live.Role, imageDir, config)
	if err != nil {
		return nil, err
	}
	unix.Sync()
	say("first boot: the disk is sealed to the TPM")
	return volume, errors.Join(command.Run(ctx, "umount", "--detach-loop", imageDir), unix.Unmount(espDir, unix.MNT_DETACH))
}

// removeSeed erases all that an encrypted disk has left in the clear. The config partition goes last, as the sign that this is unfinished.
func removeSeed(ctx context.Context, d disk) error {
	if !d.has(bootlayout.ConfigPartition) {
		return nil
	}
	config := d.device(bootlayout.ConfigPartition)
	// The first write of this is the moment from which the root counts.
	_ = configarea.ErasePartition(config)                             // It fails if the step below has begun.
	_ = command.Run(ctx, "blkdiscard", "--force", "--secure", config) // Few disks can.
	if err := command.Run(ctx, "blkdiscard", "--force", "--zeroout", config); err != nil {
		return err
	}
	if err := install.Mount(ctx, d.device(bootlayout.ESPPartition), espDir, "-t", "vfat"); err != nil {
		return err
	}
	if err := errors.Join(fileio.Remove(espDir+bootlayout.SeedPath), unix.Unmount(espDir, 0)); err != nil {
		return err
	}
	unix.Sync()
	return d.removePartitions(ctx, bootlayout.BIOSPartition, bootlayout.ConfigPartition)
}
